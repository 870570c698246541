//! Encoding a response.

use anyhow::{Context, Result};
use futures::future::BoxFuture;
use kafka_protocol::messages::{ApiKey, ResponseHeader};
use kafka_protocol::protocol::Encodable;

/// Gives the response, if one is due. An error closes the connection.
pub type ResponseFuture<'a> = BoxFuture<'a, Result<Option<Vec<u8>>>>;

/// All that a response needs of its request.
#[derive(Clone, Copy)]
pub struct Responder {
    pub(super) key: ApiKey,
    pub version: i16,
    pub(super) correlation_id: i32,
}

impl Responder {
    pub fn reply(self, response: impl Encodable) -> Result<Vec<u8>> {
        self.reply_with(|out| {
            out.reserve(response.compute_size(self.version)?);
            response.encode(out, self.version)
        })
    }

    /// A whole frame, its length included.
    pub fn reply_with(self, write_body: impl FnOnce(&mut Vec<u8>) -> Result<()>) -> Result<Vec<u8>> {
        let mut out = vec![0; 4];
        let header = ResponseHeader::default().with_correlation_id(self.correlation_id);
        header.encode(&mut out, self.key.response_header_version(self.version))?;
        write_body(&mut out).with_context(|| format!("cannot encode a {:?} response", self.key))?;
        let length = i32::try_from(out.len() - 4)?;
        out[..4].copy_from_slice(&length.to_be_bytes());
        Ok(out)
    }
}
