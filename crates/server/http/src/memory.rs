//! The memory that bodies take, in a process that serves many requests at once.

use std::sync::Arc;

use axum::body::{Body, HttpBody};
use axum::response::Response;
use bytes::Bytes;
use http_body_util::BodyExt;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use wadi_api::{Code, Error, Result};

/// Smaller bodies are bounded by the number of connections, and must get through while large ones are refused.
const FREE_BYTES: usize = 16 * 1024;

pub(crate) struct BodyMemory {
    free: Arc<Semaphore>,
    total: usize,
}

/// What one request has taken. It is given back when it is dropped.
pub(crate) type Reservation = Option<OwnedSemaphorePermit>;

struct ReservedBytes {
    bytes: Bytes,
    _reservation: Reservation,
}

impl AsRef<[u8]> for ReservedBytes {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl BodyMemory {
    pub fn new(bytes: Option<usize>) -> Self {
        let total = bytes.unwrap_or(usize::MAX).min(Semaphore::MAX_PERMITS);
        Self { free: Arc::new(Semaphore::new(total)), total }
    }

    /// A request that wants more than there is takes it all, or it would be told to try again for ever.
    pub fn reserve(&self, held: &mut Reservation, bytes: usize) -> Result<()> {
        if bytes <= FREE_BYTES {
            return Ok(());
        }
        let wanted = bytes.min(self.total - held.as_ref().map_or(0, OwnedSemaphorePermit::num_permits));
        let more = self.free.clone().try_acquire_many_owned(wanted.try_into().unwrap_or(u32::MAX));
        let more = more.map_err(|_| Error::new(Code::Overloaded, "this server has no memory to spare just now"))?;
        match held {
            Some(held) => held.merge(more),
            None => *held = Some(more),
        }
        Ok(())
    }

    /// Counts a reply until the caller has taken all of it.
    pub async fn hold(&self, response: Response) -> Result<Response> {
        let Some(size) = response.body().size_hint().exact().filter(|size| *size > FREE_BYTES as u64) else {
            return Ok(response);
        };
        let (head, body) = response.into_parts();
        let bytes = body.collect().await.map_err(|error| Error::new(Code::Internal, error.to_string()))?.to_bytes();
        let mut reservation = None;
        self.reserve(&mut reservation, size as usize)?;
        let reserved = ReservedBytes { bytes, _reservation: reservation };
        Ok(Response::from_parts(head, Body::from(Bytes::from_owner(reserved))))
    }
}
