//! Runs: reading them from the index, and writing them into segments.

mod index;
mod salvage;
mod writer;

use std::ops::Range;

use bytes::Bytes;
use wadi_api::Result;
use wadi_api::batch::Batch;
use wadi_core::Log;
use wadi_core::format::{JournalId, SegmentId, keys};
use wadi_core::journal::Extent;

pub use index::{Index, Run, neighbours, pieces_from};
pub use salvage::salvage;
pub use writer::{RUN_CHUNKS, RunWriter, record_weights};

use crate::format::SegmentHeader;

/// A segment in memory.
pub struct Segment {
    pub id: SegmentId,
    key: String,
    bytes: Vec<u8>,
}

impl Segment {
    pub fn new(journal: JournalId, id: SegmentId) -> Self {
        Self { id, key: keys::segment(journal, id), bytes: SegmentHeader { journal }.start_object() }
    }

    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    pub fn reserve(&mut self, bytes: usize) {
        crate::memory::reserve(&mut self.bytes, bytes);
    }

    /// Takes back what was written since it had this size.
    pub fn truncate(&mut self, size: usize) {
        self.bytes.truncate(size);
    }

    pub fn finish(self) -> (String, Bytes) {
        (self.key, self.bytes.into())
    }
}

/// A batch of the journal or a chunk of a segment, with what must outlast its rewriting.
pub struct Piece {
    pub extent: Extent,

    /// Its place among all the bytes ever sent to the partition.
    pub sent: Range<u64>,
}

/// The batches of each extent.
pub async fn read(log: &Log, extents: Vec<Extent>) -> Result<Vec<Vec<Batch>>> {
    log.read_extents(&extents).await.into_iter().map(|batches| Ok(batches?)).collect()
}
