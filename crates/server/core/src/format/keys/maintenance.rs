//! The keys of maintenance's items and objects.

use super::sortable;
use crate::format::WalId;
use crate::format::{JournalId, SegmentId};
use crate::store::Key;

pub const MAINTAIN: &str = "maintain";
pub const HOLDS: &str = "maintain-held";
pub const SEGMENT_PREFIX: &str = "segments/";
pub const PAIRING_PREFIX: &str = "table/";
pub(super) const PROGRESS: &str = "ledger#";

pub fn deployment() -> Key {
    Key::new(MAINTAIN, "bucket")
}

pub fn maintenance_status() -> Key {
    Key::new(MAINTAIN, "status")
}

pub fn sweeps() -> Key {
    Key::new(MAINTAIN, "sweeps")
}

pub fn progress(journal: JournalId) -> Key {
    Key::new(MAINTAIN, format!("{PROGRESS}{journal}"))
}

pub fn manifests(journal: JournalId) -> String {
    format!("{MAINTAIN}-manifest#{journal}")
}

pub fn manifest(journal: JournalId, segment: SegmentId) -> Key {
    Key::new(manifests(journal), segment_name(segment))
}

pub fn gc_tasks(journal: JournalId) -> String {
    format!("{MAINTAIN}-review#{journal}")
}

pub fn gc_task(journal: JournalId, due_ms: i64, random: u64) -> Key {
    Key::new(gc_tasks(journal), sortable(due_ms.max(0) as u64) + &sortable(random))
}

pub fn compactions(journal: JournalId) -> String {
    format!("{MAINTAIN}-compaction#{journal}")
}

pub fn compaction(journal: JournalId, partition: u32) -> Key {
    Key::new(compactions(journal), sortable(partition.into()))
}

pub fn hold(object: WalId, journal: JournalId, partition: u32, last_offset: u64) -> Key {
    Key::new(HOLDS, format!("{}#{journal}#{partition}#{last_offset}", object.key()))
}

pub fn segments(journal: JournalId) -> String {
    format!("{SEGMENT_PREFIX}{journal}/")
}

pub fn segment(journal: JournalId, segment: SegmentId) -> String {
    segments(journal) + &segment_name(segment)
}

fn segment_name(segment: SegmentId) -> String {
    format!("{}-{}", segment.time_ms, sortable(segment.random))
}
