//! The segment index: where merged records lie, by offset and by time.
//!
//! A partition's index items cover its merged offsets with no gap. While a run is rewritten, items may overlap;
//! a reader takes any that covers its offset.

use serde::{Deserialize, Serialize};

use super::{Stored, TopicId, keys};
use crate::store::Key;

/// A run of one partition's offsets, lying end to end in one segment.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct IndexItem {
    /// The segment's key in the standard store, or that of a WAL object which could not be read.
    pub segment: String,
    /// Where the first chunk starts in the segment.
    pub position: u64,
    pub first_offset: u64,
    /// The greatest timestamp that the partition had ever had before this run, or -1.
    pub timestamp_before: i64,
    /// The same after this run. Compaction does not lower it.
    pub timestamp_after: i64,
    /// Not empty.
    pub chunks: Vec<Chunk>,
}

impl Stored for IndexItem {}

/// The least that a reader fetches: whole batches, each with its real base offset.
///
/// It holds at most `limits::FETCH_BYTES`. One of no bytes stands for offsets that compaction emptied.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Chunk {
    /// The chunk covers the offsets from the previous chunk's up to this one.
    pub next_offset: u64,
    pub bytes: u32,
    /// CRC-32C of all its bytes, since a batch's own CRC leaves out its base offset.
    pub crc: u32,
    pub max_timestamp: i64,
    /// The journal time of its first and last records.
    pub first_append_ms: i64,
    pub last_append_ms: i64,
}

impl IndexItem {
    pub fn next_offset(&self) -> u64 {
        self.chunks.last().map_or(self.first_offset, |chunk| chunk.next_offset)
    }

    pub fn key(&self, topic: TopicId, partition: u32) -> Key {
        keys::index(topic, partition, self.next_offset().saturating_sub(1))
    }

    /// Every index item has one, written and deleted with it.
    pub fn time_item(&self, topic: TopicId, partition: u32) -> (Key, TimeItem) {
        let key = keys::time(topic, partition, self.timestamp_after, self.next_offset().saturating_sub(1));
        (key, TimeItem { first_offset: self.first_offset, timestamp_before: self.timestamp_before })
    }
}

/// Says that no record before `first_offset` has a timestamp above `timestamp_before`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TimeItem {
    pub first_offset: u64,
    pub timestamp_before: i64,
}

impl Stored for TimeItem {}
