//! What one instance knows of the end of a journal. No I/O happens here.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use super::window::Window;
use super::{Applied, Head, State};
use crate::format::Entry;
use crate::format::keys::BLOCK_SLOTS;

const WINDOW_BYTES: usize = 4 << 20;
const OUTCOMES_KEPT: usize = 256;
/// An entry this old proves that the tickets below it were taken long ago, whatever the clocks' skew.
const OLD_ENTRY_MS: i64 = 10_000;

#[derive(Default)]
pub(super) struct Tail {
    pub state: State,
    pub window: Window,
    pub head: Head,
    /// The topic is deleted, and its slots are going or gone.
    pub gone: bool,
    head_read_ms: Option<i64>,
    /// Entries read beyond a hole.
    ahead: BTreeMap<u64, Entry>,
    /// For each bound, since when every ticket below it has been known to be taken.
    taken: BTreeMap<u64, i64>,
    /// The last slots applied, without their extents.
    recent: VecDeque<Applied>,
}

impl Tail {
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
        // Compaction may have changed merged records, so they are read through the index.
        self.window.drop_below(self.head.merged);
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
            if self.recent.len() == OUTCOMES_KEPT {
                self.recent.pop_front();
            }
            self.recent.push_back(applied);
        }
        self.taken = self.taken.split_off(&(self.next_slot() + 1));
        self.window.drop_below(self.head.merged.min(self.state.next_slot));
        self.window.shrink_to(WINDOW_BYTES, self.state.next_slot);
    }

    /// Moves ahead to a checkpoint's state.
    pub fn jump(&mut self, state: State) {
        if state.next_slot > self.next_slot() {
            self.ahead = self.ahead.split_off(&state.next_slot);
            self.state = state;
            self.window = Window::default();
            self.recent.clear();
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
