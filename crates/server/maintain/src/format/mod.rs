//! What maintenance stores. [`wadi_core::format::keys`] says where.
//!
//! A segment is the object `segments/JOURNAL/TIME-RANDOM`: `"WADS" | header length (4 bytes) | sealed header | runs`.

mod progress;

use serde::{Deserialize, Serialize};
use wadi_core::format::{JournalId, SegmentId, Stored};

pub use progress::{Merging, PartitionSet, Progress, Waiting};

/// Readers go by the index alone. This says whose a stray object is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SegmentHeader {
    pub journal: JournalId,
}

impl SegmentHeader {
    pub fn start_object(&self) -> Vec<u8> {
        let sealed = self.seal();
        [b"WADS", &(sealed.len() as u32).to_be_bytes(), &sealed[..]].concat()
    }
}

/// A segment without one was never published.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Manifest {
    /// The partition and last offset of each run. A run is live while that index item names the segment.
    pub runs: Vec<(u32, u64)>,
    /// When it was found to have no live run.
    pub retired_ms: Option<i64>,
}

/// Segments that may hold deleted bytes. It is written in the transaction that takes a run out of them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SegmentGcTask {
    pub segments: Vec<SegmentId>,
    /// Their live runs have been waited for, and are now to be moved.
    pub evacuate: bool,
}

/// An index item's attribute that says how large its records were as sent, which is what `retention_bytes` counts.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OriginalSizes {
    /// All that was sent to the partition before this run.
    pub before: u64,
    pub chunks: Vec<u64>,
}

/// How far a partition is compacted.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Compaction {
    /// No key occurs twice below this offset.
    pub clean_offset: u64,
    pub clean_bytes: u64,
    /// The last round kept new tombstones. Their delay starts once it is known to be committed.
    pub has_new_tombstones: bool,
    /// Offsets below which tombstones no longer hide anything.
    pub tombstones: Waiting,
    pub round: Option<Round>,
}

/// A round of compaction that is under way.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Round {
    /// It applies the keys from the clean offset up to this one.
    pub end_offset: u64,
    /// It drops the tombstones below this.
    pub tombstones_below: u64,
    pub done_offset: u64,
    pub kept_bytes: u64,
    pub kept_tombstones: bool,
}

/// Where the sweeps stand. It only saves work, so it is written without a condition.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sweeps {
    pub standard: WalSweep,
    pub express: WalSweep,
    pub orphans: OrphanSweep,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct WalSweep {
    pub started_ms: i64,
    /// Set while a listing is unfinished.
    pub token: Option<String>,
    pub left_objects: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct OrphanSweep {
    pub started_ms: i64,
    pub walked: u64,
    pub next: Option<OrphanStep>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum OrphanStep {
    Table(Option<(String, String)>),
    States(Option<String>),
    Segments(Option<String>),
}

impl Stored for SegmentHeader {}
impl Stored for Manifest {}
impl Stored for SegmentGcTask {}
impl Stored for OriginalSizes {}
impl Stored for Compaction {}
impl Stored for Sweeps {}
