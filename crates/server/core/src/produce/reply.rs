//! From the offsets of batches to the reply of a request.

use serde::{Deserialize, Serialize};
use wadi_api::produce::{BatchAck, ProduceReply};

/// What a reply needs to know of a batch, besides its offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct BatchSummary {
    pub partition: u32,
    pub records: u32,
    /// The batch's position in the request, unless the server made it from records.
    pub position: Option<u32>,
}

/// Takes each batch with its topic and base offset.
pub(super) fn reply<'a>(batches: impl Iterator<Item = (&'a str, BatchSummary, u64)>) -> ProduceReply {
    let mut batches: Vec<_> = batches.collect();
    batches.sort_by_key(|(topic, summary, base_offset)| (summary.position, *topic, summary.partition, *base_offset));
    let mut acks: Vec<BatchAck> = Vec::new();
    for (topic, BatchSummary { partition, records, position }, base_offset) in batches {
        let end_of = |ack: &BatchAck| (ack.partition, ack.base_offset + u64::from(ack.count));
        match acks.last_mut().filter(|last| position.is_none() && last.topic == topic) {
            Some(last) if end_of(last) == (partition, base_offset) => last.count += records,
            _ => acks.push(BatchAck { topic: topic.into(), partition, base_offset, count: records }),
        }
    }
    ProduceReply { batches: acks }
}
