//! What a pass did.

use serde::Serialize;
use wadi_api::Error;

#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Report {
    pub journals: u64,
    pub slots_merged: u64,
    pub segments_written: u64,
    pub bytes_written: u64,
    /// Offsets that retention deleted.
    pub offsets_expired: u64,
    pub records_compacted: u64,
    pub objects_deleted: u64,
    pub items_deleted: u64,
    pub topics_purged: u64,
    /// The age of the oldest slot that was found unmerged.
    pub merge_lag_ms: i64,
    /// Journals left to another maintainer that was at work on them.
    pub yielded: u64,
    /// Time ran out with work left. The next pass takes it up.
    pub unfinished: bool,
    /// Each says what it held up. None stopped the rest of the pass.
    pub failures: Vec<Error>,
}
