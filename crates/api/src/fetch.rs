//! What a fetch call carries and answers.

use serde::{Deserialize, Serialize};

use crate::batch::{Batch, RecordReader};
use crate::{Record, Result, limits};

/// Where to start reading.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Position {
    Offset(u64),
    Earliest,
    Latest,
    /// The first record with this timestamp or a later one, else the end.
    Timestamp(i64),
}

/// Picks `value`, `value_text` or `value_base64` in a JSON reply. What does not fit the format comes as base64.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Format {
    #[default]
    Json,
    Text,
    Base64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PartitionRequest {
    pub topic: String,
    pub partition: u32,
    pub position: Position,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FetchRequest {
    pub partitions: Vec<PartitionRequest>,
    /// Shared among the partitions. A reply with data behind it holds some, whatever this says.
    pub max_bytes: usize,
    /// Shared among the partitions. Zero asks for offsets alone.
    pub max_records: usize,
    pub wait_ms: u64,
}

impl FetchRequest {
    pub fn new(partitions: Vec<PartitionRequest>) -> Self {
        Self { partitions, max_bytes: limits::FETCH_BYTES, max_records: usize::MAX, wait_ms: 0 }
    }

    pub fn one(topic: &str, partition: u32, position: Position) -> Self {
        Self::new(vec![PartitionRequest { topic: topic.into(), partition, position }])
    }
}

/// What was read from one partition.
#[derive(Clone, Debug, Default)]
pub struct Fetched {
    /// The offset that the requested position came to.
    pub offset: u64,
    /// Whole batches, so the first may begin before `offset`.
    pub batches: Vec<Batch>,
    /// Where to go on after all of `batches`. Compaction can leave a gap before it.
    pub next_offset: u64,
    pub start_offset: u64,
    pub end_offset: u64,
}

impl Fetched {
    /// The records from `offset` on, decoded one at a time.
    pub fn reader(&self) -> RecordReader {
        RecordReader::starting_at(self.offset, self.batches.iter().cloned())
    }

    /// Decodes all the records from `offset` on, which can take a thousand times the size of the batches.
    pub fn records(&self) -> Result<Vec<Record>> {
        let mut records = Vec::new();
        for batch in &self.batches {
            records.extend(batch.records()?.into_iter().filter(|record| record.offset >= self.offset));
        }
        Ok(records)
    }
}

/// One element of a fetch reply. Replies are in request order, and each partition fails on its own.
#[derive(Clone, Debug)]
pub struct PartitionReply {
    pub topic: String,
    /// Which topic of that name answered. An error may have none.
    pub topic_id: Option<String>,
    pub partition: u32,
    pub result: Result<Fetched>,
}

impl PartitionReply {
    /// Whether the name now belongs to another topic than `topic_id`, so that offsets kept for it mean nothing.
    pub fn is_from_another(&self, topic_id: &str) -> bool {
        self.topic_id.as_deref().is_some_and(|answered| answered != topic_id)
    }
}
