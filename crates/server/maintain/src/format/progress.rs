//! How far one journal's maintenance has come.

use serde::{Deserialize, Serialize};
use wadi_core::format::Stored;

/// Keeps a progress item within one write unit.
pub(crate) const WAITING_MAX: usize = 8;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    /// The slots below this are in the index, their receipts are complete, and it has a checkpoint.
    pub merged: u64,
    pub merging: Option<Merging>,
    /// Merge points that the head has shown. Each becomes the trim point a grace period later.
    pub untrimmed: Waiting,
    pub trim: u64,
    /// Trim points that the head has shown. The slots below each go a grace period later.
    pub undeleted: Waiting,
    pub deleted: u64,

    /// The time of the newest WAL object that is known to wait for this journal.
    pub wal_ms: i64,
    pub floor_ms: i64,
    /// Upload floors, each with the number of tickets that had been taken when it held.
    pub floors: Vec<(i64, u64)>,
    /// The journal needs no WAL object of this time or earlier, and never will.
    pub released_ms: i64,

    /// The version of the topic's settings that the due times follow.
    pub version: u64,
    /// Partitions that retention and compaction have yet to look at.
    pub unclean: PartitionSet,
    /// When all of them need a look.
    pub clean_ms: Option<i64>,
    pub gc_ms: Option<i64>,
    pub was_compacted: bool,
    /// When the trim point of a deleted topic was known to be at its end.
    pub trimmed_to_end_ms: Option<i64>,
}

impl Stored for Progress {
    const REVISION: &str = "revision";
}

/// A merge that is partly published. It goes by partition and offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Merging {
    pub end_slot: u64,
    pub partition: u32,
    pub next_offset: u64,
}

/// Rising values, each with the time since which it has held.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Waiting(Vec<(u64, i64)>);

impl Waiting {
    /// When it is full, the last value waits again together with this one.
    pub fn push(&mut self, value: u64, now_ms: i64) {
        if self.last().is_none_or(|last| last < value) {
            self.0.truncate(WAITING_MAX - 1);
            self.0.push((value, now_ms));
        }
    }

    pub fn last(&self) -> Option<u64> {
        self.0.last().map(|(value, _)| *value)
    }

    /// The greatest value that has waited this long.
    pub fn ripe(&self, now_ms: i64, wait_ms: i64) -> Option<u64> {
        let ripe = self.0.iter().take_while(|(_, since_ms)| since_ms.saturating_add(wait_ms) <= now_ms);
        ripe.last().map(|(value, _)| *value)
    }

    pub fn due_ms(&self, wait_ms: i64) -> Option<i64> {
        self.0.first().map(|(_, since_ms)| since_ms.saturating_add(wait_ms))
    }

    pub fn forget_through(&mut self, done: u64) {
        self.0.retain(|(value, _)| *value > done);
    }
}

/// One bit for each partition.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PartitionSet(Vec<u8>);

impl PartitionSet {
    pub fn insert(&mut self, partition: u32) {
        let byte = partition as usize / 8;
        self.0.resize(self.0.len().max(byte + 1), 0);
        self.0[byte] |= 1 << (partition % 8);
    }

    pub fn remove(&mut self, partition: u32) {
        if let Some(byte) = self.0.get_mut(partition as usize / 8) {
            *byte &= !(1 << (partition % 8));
        }
        while self.0.pop_if(|byte| *byte == 0).is_some() {}
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn to_vec(&self) -> Vec<u32> {
        (0..self.0.len() as u32 * 8).filter(|bit| self.0[*bit as usize / 8] & (1 << (bit % 8)) != 0).collect()
    }
}

impl Progress {
    /// When the upload floor is next worth raising.
    pub(crate) fn floor_due_ms(&self, grace_ms: i64) -> Option<i64> {
        let wanted = self.floor_ms < self.wal_ms && self.floors.len() < WAITING_MAX;
        wanted.then(|| self.wal_ms.min(self.floor_ms.saturating_add(grace_ms / 2)).saturating_add(grace_ms))
    }

    /// Whether there is work even if nothing new was committed.
    pub(crate) fn has_work(&self, now_ms: i64, grace_ms: i64) -> bool {
        let marks = [self.untrimmed.due_ms(grace_ms), self.undeleted.due_ms(grace_ms), self.floor_due_ms(grace_ms)];
        marks.into_iter().chain([self.clean_ms, self.gc_ms]).flatten().any(|due_ms| due_ms <= now_ms)
            || self.untrimmed.last().unwrap_or(self.trim) < self.merged
            || !self.unclean.is_empty()
    }
}
