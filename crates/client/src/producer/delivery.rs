//! What became of a record. The records of one request share one channel, so a record costs no allocation.

use std::collections::BTreeMap;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, ready};

use futures::FutureExt;
use futures::channel::oneshot;
use futures::future::Shared;
use tokio::sync::Notify;
use wadi_api::{Code, Error, Result};

/// Where a record is in the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Ack {
    pub partition: u32,
    pub offset: u64,
}

#[derive(Debug)]
pub(super) enum Outcome {
    /// Base offsets by partition.
    Written(BTreeMap<u32, u64>),
    Failed(Error),
    /// The records were routed again, into other requests. By partition, then position in the batch.
    Rerouted(BTreeMap<u32, Vec<Result<Delivery>>>),
}

pub(super) type OutcomeSender = oneshot::Sender<Arc<Outcome>>;
pub(super) type OutcomeReceiver = Shared<oneshot::Receiver<Arc<Outcome>>>;

/// Tells the driver that somebody is waiting for an append.
#[derive(Debug)]
pub(super) struct Hurry {
    is_awaited: AtomicBool,
    driver: Arc<Notify>,
}

impl Hurry {
    pub fn new(driver: Arc<Notify>) -> Arc<Self> {
        Arc::new(Self { is_awaited: AtomicBool::new(false), driver })
    }

    pub fn is_awaited(&self) -> bool {
        self.is_awaited.load(Ordering::SeqCst)
    }
}

/// Resolves once a record is durable or has failed. Dropping it does not stop the record.
///
/// Awaiting it sends the record without waiting for the topic's pace, as soon as no other request is on its way.
#[derive(Clone, Debug)]
pub struct Delivery {
    pub(super) outcome: OutcomeReceiver,
    pub(super) hurry: Option<Arc<Hurry>>,
    pub(super) partition: u32,
    pub(super) position: u32,
}

impl Delivery {
    /// The result, if there is one yet.
    pub fn peek(&self) -> Option<Result<Ack>> {
        self.clone().unhurried().now_or_never()
    }

    /// The same delivery, for a caller that only watches results: awaiting it leaves the record to its pace.
    #[must_use]
    pub fn unhurried(self) -> Self {
        Self { hurry: None, ..self }
    }
}

impl Future for Delivery {
    type Output = Result<Ack>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Result<Ack>> {
        if let Some(hurry) = self.hurry.take().filter(|hurry| !hurry.is_awaited.swap(true, Ordering::SeqCst)) {
            hurry.driver.notify_one();
        }
        loop {
            let ended = |_| Error::new(Code::Internal, "the producer's runtime has ended").maybe_written();
            let outcome = ready!(self.outcome.poll_unpin(context)).map_err(ended)?;
            let (partition, position) = (self.partition, self.position);
            match &*outcome {
                Outcome::Written(bases) => {
                    return Poll::Ready(Ok(Ack { partition, offset: bases[&partition] + u64::from(position) }));
                }
                Outcome::Failed(error) => return Poll::Ready(Err(error.clone())),
                Outcome::Rerouted(rerouted) => *self = rerouted[&partition][position as usize].clone()?,
            }
        }
    }
}
