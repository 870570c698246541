//! The batches of a run of slots, by partition.

use std::collections::{BTreeMap, VecDeque};

use super::{Applied, Counters, Extent, Location};

/// The most that one lookup gives.
const EXTENTS_MAX: usize = 2048;

/// What a reader is looking for in a partition.
#[derive(Clone, Copy, Debug)]
pub enum Target {
    Offset(u64),
    /// The first batch that ever reached this timestamp.
    Time(i64),
}

impl Target {
    /// How far the target lies beyond these counters. Negative if it was appended before them.
    pub(super) fn beyond(self, counters: &Counters) -> i128 {
        match self {
            Self::Offset(offset) => i128::from(offset) - i128::from(counters.next_offset),
            Self::Time(time) => i128::from(time) - i128::from(counters.max_timestamp) - 1,
        }
    }

    fn is_before(self, extent: &Extent) -> bool {
        match self {
            Self::Offset(offset) => offset < extent.first_offset,
            Self::Time(time) => time <= extent.timestamp_before,
        }
    }

    pub(super) fn is_after(self, extent: &Extent) -> bool {
        match self {
            Self::Offset(offset) => offset >= extent.next_offset,
            Self::Time(time) => time > extent.timestamp_before.max(extent.max_timestamp),
        }
    }
}

#[derive(Default)]
pub(super) struct Window {
    partitions: BTreeMap<u32, VecDeque<(u64, Extent)>>,
    first_slot: u64,
    pub bytes: usize,
}

/// A list that grows by doubling may have room for twice its extents.
fn memory_of(extent: &Extent) -> usize {
    2 * size_of::<(u64, Extent)>()
        + if matches!(extent.location, Location::Inline { .. }) { extent.bytes as usize } else { 0 }
}

impl Window {
    /// Takes the extents out of `applied`.
    pub fn add(&mut self, applied: &mut Applied) {
        if self.bytes == 0 {
            self.first_slot = applied.slot;
        }
        for (partition, extent) in std::mem::take(&mut applied.extents) {
            self.bytes += memory_of(&extent);
            self.partitions.entry(partition).or_default().push_back((applied.slot, extent));
        }
    }

    pub fn drop_below(&mut self, slot: u64) {
        if slot <= self.first_slot {
            return;
        }
        self.first_slot = slot;
        self.partitions.retain(|_, extents| {
            while let Some((_, dropped)) = extents.pop_front_if(|(at, _)| *at < slot) {
                self.bytes -= memory_of(&dropped);
            }
            extents.shrink_to(2 * extents.len());
            !extents.is_empty()
        });
    }

    /// Drops the oldest slots until about `bytes` of memory are left.
    pub fn shrink_to(&mut self, bytes: usize, next_slot: u64) {
        while self.bytes > bytes {
            self.drop_below(self.first_slot + (next_slot - self.first_slot).div_ceil(4));
        }
    }

    /// The extent that holds the target, and those after it up to about `bytes`.
    pub fn find(&self, partition: u32, target: Target, bytes: usize) -> Option<Vec<Extent>> {
        let extents = self.partitions.get(&partition)?;
        let first = extents.partition_point(|(_, extent)| target.is_after(extent));
        if target.is_before(&extents.get(first)?.1) {
            return None;
        }
        let mut taken = 0;
        let within_budget = |extent: &&Extent| {
            let before = taken;
            taken += extent.bytes as usize;
            before <= bytes
        };
        let following = extents.range(first..).map(|(_, extent)| extent);
        Some(following.take_while(within_budget).take(EXTENTS_MAX).cloned().collect())
    }
}
