//! What one instance knows of the end of a journal. No I/O happens here.

use super::evicted::EvictionIndex;
use crate::memory::{Budget, Charge};
use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use super::window::Window;
use super::{Applied, Head, State};
use crate::format::Entry;
use crate::format::keys::BLOCK_SLOTS;

/// About what an empty journal takes, and the state's entry for a producer's partition and for a partition.
const JOURNAL_BYTES: usize = 4096;
const PRODUCER_BYTES: usize = 192;
const PARTITION_BYTES: usize = 64;
const OUTCOMES_KEPT: usize = 256;
/// An entry this old proves that the tickets below it were taken long ago, whatever the clocks' skew.
const OLD_ENTRY_MS: i64 = 10_000;

pub(super) struct Tail {
    pub state: State,
    pub window: Window,
    window_bytes: usize,
    pub evictions: EvictionIndex,
    pub head: Head,
    /// The head's count of batches at some slot that has been applied, and the reading that is to follow it.
    pub batches_applied: u64,
    unapplied_head: Head,
    pub charge: Charge,
    /// The topic is deleted, and its slots are going or gone.
    pub gone: bool,
    head_read_ms: Option<i64>,
    /// Entries read beyond a hole.
    ahead: BTreeMap<u64, Entry>,
    /// For each bound, since when every ticket below it has been known to be taken.
    taken: BTreeMap<u64, i64>,
    /// The last slots applied, without their extents.
    recent: VecDeque<Applied>,
    recent_bytes: usize,
}

fn memory_of(applied: &Applied) -> usize {
    let offsets = applied.outcomes.iter().flatten().map(|offsets| size_of_val(&offsets[..]));
    size_of::<Applied>() + size_of_val(&applied.outcomes[..]) + offsets.sum::<usize>()
}

impl Tail {
    pub fn new(budget: &Budget, window_bytes: usize) -> Self {
        let (state, window, evictions, head, ahead, taken, recent) = Default::default();
        let (charge, unapplied_head) = (budget.charge(JOURNAL_BYTES), Head::default());
        Self {
            state,
            window,
            window_bytes,
            evictions,
            head,
            batches_applied: 0,
            unapplied_head,
            charge,
            gone: false,
            head_read_ms: None,
            ahead,
            taken,
            recent,
            recent_bytes: 0,
        }
    }

    /// Journals that are in use cannot be evicted, so when there are too many they each keep less.
    pub fn window_limit(&self) -> usize {
        if self.charge.budget.is_exceeded() { self.window_bytes / 16 } else { self.window_bytes }
    }
    pub fn next_slot(&self) -> u64 {
        self.state.next_slot
    }

    /// Every ticket below this is known to be taken.
    pub fn taken_below(&self) -> u64 {
        self.taken.last_key_value().map_or(0, |(bound, _)| *bound).max(self.next_slot())
    }

    pub fn note_head(&mut self, head: Option<Head>, read_ms: i64, now_ms: i64) {
        let Some(head) = head else {
            self.gone = true;
            return;
        };
        self.head = self.head.or_later(head);
        // A topic can show in the catalog a moment before its heads do.
        self.gone &= self.head.sealed;
        self.head_read_ms = Some(read_ms);
        self.note_taken(head.next, now_ms);
        self.learn(Vec::new(), now_ms);
    }

    pub fn head_since(&self, is_recent: impl Fn(i64) -> bool) -> Option<Head> {
        (!self.gone && self.head_read_ms.is_some_and(is_recent)).then_some(self.head)
    }

    fn note_taken(&mut self, bound: u64, since_ms: i64) {
        if bound > self.next_slot() {
            let known_ms = self.taken.entry(bound).or_insert(since_ms);
            *known_ms = since_ms.min(*known_ms);
        }
    }

    /// Takes entries that the table confirmed, and applies as many as follow on. The head must be fresh.
    pub fn learn(&mut self, entries: Vec<(u64, Entry)>, now_ms: i64) {
        let trusted_from = self.head.trim.max(self.next_slot());
        for (slot, entry) in entries.into_iter().filter(|(slot, _)| *slot >= trusted_from) {
            let is_old = !entry.is_void() && now_ms.saturating_sub(entry.time_ms) > OLD_ENTRY_MS;
            self.note_taken(slot, if is_old { now_ms - OLD_ENTRY_MS } else { now_ms });
            self.ahead.insert(slot, entry);
        }
        while let Some(entry) = self.ahead.remove(&self.state.next_slot) {
            let mut applied = self.state.apply(&entry);
            self.window.add(&mut applied);
            self.window.shrink_to(self.window_limit(), self.state.next_slot);
            self.evictions.add(&applied);
            applied.evicted = Vec::new();
            while self.recent.len() >= OUTCOMES_KEPT || self.recent_bytes > self.window_bytes / 4 {
                self.recent_bytes -= self.recent.pop_front().as_ref().map_or(0, memory_of);
            }
            self.recent_bytes += memory_of(&applied);
            self.recent.push_back(applied);
        }
        for head in [self.unapplied_head, self.head] {
            if head.next <= self.state.next_slot {
                (self.batches_applied, self.unapplied_head) = (head.batches, self.head);
            }
        }
        self.taken = self.taken.split_off(&(self.next_slot() + 1));
        // Compaction may have changed merged records, so they are read through the index.
        self.window.drop_below(self.head.merged.min(self.state.next_slot));
        self.evictions.drop_below(self.head.merged.min(self.state.next_slot));
        let state_bytes = self.state.producers.len() * PRODUCER_BYTES + self.state.partitions.len() * PARTITION_BYTES;
        self.charge.set(JOURNAL_BYTES + state_bytes + self.window.bytes + self.recent_bytes + self.evictions.bytes());
    }

    /// Moves ahead to a checkpoint's state.
    pub fn jump(&mut self, state: State) {
        if state.next_slot > self.next_slot() {
            self.ahead = self.ahead.split_off(&state.next_slot);
            self.evictions.drop_below(state.next_slot);
            self.state = state;
            self.window = Window::default();
            (self.recent, self.recent_bytes) = (VecDeque::new(), 0);
            self.learn(Vec::new(), 0);
        }
    }

    pub fn applied(&self, slot: u64) -> Option<&Applied> {
        self.recent.get(slot.checked_sub(self.recent.front()?.slot)? as usize)
    }

    /// Who filled the slot, if that is known.
    pub fn writer_of(&self, slot: u64) -> Option<u64> {
        self.ahead.get(&slot).map(|entry| entry.writer).or_else(|| Some(self.applied(slot)?.writer))
    }

    fn missing(&self, end: u64) -> impl Iterator<Item = u64> {
        (self.next_slot()..end).filter(|slot| !self.ahead.contains_key(slot))
    }

    /// For each block, the span of the slots below `end` that are still to be read.
    pub fn unread(&self, end: u64) -> Vec<Range<u64>> {
        let mut spans: Vec<Range<u64>> = Vec::new();
        for slot in self.missing(end) {
            match spans.last_mut() {
                Some(span) if span.start / BLOCK_SLOTS == slot / BLOCK_SLOTS => span.end = slot + 1,
                _ => spans.push(slot..slot + 1),
            }
        }
        spans
    }

    /// The empty slots below `end` whose tickets have been out for too long.
    pub fn holes(&self, end: u64, is_expired: impl Fn(i64) -> bool) -> Vec<u64> {
        let expired = self.taken.iter().rev().find(|(_, since_ms)| is_expired(**since_ms));
        self.missing(expired.map_or(0, |(bound, _)| end.min(*bound))).collect()
    }
}
