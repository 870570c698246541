//! What the state machine says of a command, and where it put the records.

use super::Evicted;
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use wadi_api::{Code, Error};

use crate::format::{IndexItem, ReceiptId, Stored, WalId};

/// The base offset of each of an append's batches; empty for other commands.
pub type Outcome = Result<Vec<u64>, Rejection>;

/// Receipts keep the outcomes of slots that are trimmed.
impl Stored for Vec<Outcome> {}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Rejection {
    Fenced,
    TooEarly { partition: u32, sequence: u32, expected: u32 },
    TooOld { partition: u32, sequence: u32, expected: u32 },
    UnknownProducer { partition: u32, sequence: u32 },
    OffsetMismatch { partition: u32, expected: u64, actual: u64 },
}

impl Rejection {
    /// Whether an earlier request, still on its way, could make the command acceptable.
    pub fn is_early(self) -> bool {
        matches!(self, Self::TooEarly { .. } | Self::UnknownProducer { .. })
    }

    pub fn in_topic(self, topic: &str) -> Error {
        let error = |code, partition, detail: String| {
            Error::new(code, format!("partition {partition} of {topic:?} {detail}")).at(topic, partition)
        };
        match self {
            Self::Fenced => Error::new(Code::Fenced, "this producer has started again with a higher epoch"),
            Self::TooEarly { partition, sequence, expected } => {
                error(Code::OutOfOrderSequence, partition, format!("expects sequence {expected} before {sequence}"))
            }
            Self::TooOld { partition, sequence, expected } => {
                let detail = format!("is at sequence {expected}, and no longer has the offsets of sequence {sequence}");
                error(Code::SequenceTooOld, partition, detail).maybe_written()
            }
            Self::UnknownProducer { partition, sequence } => {
                let detail = format!("does not know this producer, so it expects sequence 0, not {sequence}");
                error(Code::UnknownProducer, partition, detail)
            }
            Self::OffsetMismatch { partition, expected, actual } => {
                error(Code::OffsetMismatch, partition, format!("has next offset {actual}, not {expected}"))
                    .with(|facts| facts.actual_offset = Some(actual))
            }
        }
        .not_written()
    }
}

/// One slot, applied.
#[derive(Clone, Debug)]
pub struct Applied {
    pub slot: u64,
    /// Zero for a void.
    pub writer: u64,
    /// Journal time: the greatest time of any entry so far.
    pub time_ms: i64,
    /// One for each command.
    pub outcomes: Vec<Outcome>,
    pub receipts: Vec<ReceiptId>,
    /// The batches that were appended, each with its partition.
    pub extents: Vec<(u32, Extent)>,
    /// What the state had no more room for after this slot.
    pub evicted: Vec<Evicted>,
}

/// A run of one partition's offsets, and where its bytes are: a batch of the journal, or a chunk of a segment.
#[derive(Clone, Debug)]
pub struct Extent {
    pub first_offset: u64,
    pub next_offset: u64,
    pub bytes: u32,
    pub max_timestamp: i64,
    /// No earlier record of the partition has a greater timestamp.
    pub timestamp_before: i64,
    /// The journal time of its first record, and of its last.
    pub append_ms: i64,
    pub last_append_ms: i64,
    pub location: Location,
}

#[derive(Clone, Debug)]
pub enum Location {
    Wal { id: WalId, position: u64 },
    Inline { slot: u64, batch: Bytes },
    Segment { key: Arc<str>, position: u64, crc: u32 },
}

impl IndexItem {
    /// The WAL object that the run still lies in, if a merge could not read it. It is then a single batch.
    pub fn wal_id(&self) -> Option<WalId> {
        WalId::from_key(&self.segment)
    }

    /// One for each chunk.
    pub fn extents(&self) -> Vec<Extent> {
        let (key, wal_id) = (Arc::<str>::from(self.segment.as_str()), self.wal_id());
        let (mut first_offset, mut position, mut timestamp_before) =
            (self.first_offset, self.position, self.timestamp_before);
        let mut extents = Vec::with_capacity(self.chunks.len());
        for chunk in &self.chunks {
            extents.push(Extent {
                first_offset,
                next_offset: chunk.next_offset,
                bytes: chunk.bytes,
                max_timestamp: chunk.max_timestamp,
                timestamp_before,
                append_ms: chunk.first_append_ms,
                last_append_ms: chunk.last_append_ms,
                location: match wal_id {
                    Some(id) => Location::Wal { id, position },
                    None => Location::Segment { key: key.clone(), position, crc: chunk.crc },
                },
            });
            first_offset = chunk.next_offset;
            position = position.saturating_add(chunk.bytes.into());
            timestamp_before = timestamp_before.max(chunk.max_timestamp);
        }
        extents
    }
}
