//! The intake: a queue in front of the log, for callers that cannot batch.
//!
//! A message leaves the queue only after its records, or its dead letter, are in the log. So a record is written at
//! least once, and in no set order.

mod drain;
mod message;

use async_trait::async_trait;
use wadi_api::produce::{Append, Payload};
use wadi_api::{Error, Result, json, limits};
use wadi_core::Log;

pub use drain::{DEAD_LETTER_TOPIC, Drain, Drained};
pub use message::{Event, Message};

/// The queue, as its senders see it.
#[async_trait]
pub trait Intake: Send + Sync {
    /// Returns once the queue holds the message. An error says whether it may.
    async fn send(&self, body: String) -> Result<()>;
}

/// Validates the records and queues them. Gives their number, or `None` if they need an ordinary write.
pub async fn accept(log: &Log, intake: &dyn Intake, append: &Append) -> Result<Option<usize>> {
    let (Payload::Records(records), []) = (&append.payload, &append.expected_offsets[..]) else { return Ok(None) };
    let bytes: usize = records.iter().map(|(_, record)| record.size() + 1).sum();
    if bytes > limits::INTAKE_BYTES || !records.iter().all(|(_, record)| message::has_room_for_id(record)) {
        return Ok(None);
    }
    let body = json::write_request(records, &[])?;
    // These two are the only characters of JSON that SQS refuses.
    if body.len() > limits::INTAKE_BYTES || body.contains(['\u{fffe}', '\u{ffff}']) {
        return Ok(None);
    }
    log.validate(append).await.map_err(Error::not_written)?;
    intake.send(body).await.map(|()| Some(records.len()))
}
