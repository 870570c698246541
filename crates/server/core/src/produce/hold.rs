//! Holding writes that overlap, so that a journal takes one commit a pace however many callers it has.
//!
//! Holds end on multiples of the pace, so journals with the same pace share an upload. Whatever leaves for a journal
//! takes all that is held for it along, so no write waits behind a later one.

use std::collections::{BTreeMap, BTreeSet};

use super::batcher::{OBJECT_BYTES, PendingWrite};
use super::prepare::Part;
use crate::Log;
use crate::format::JournalId;

/// Leaves most of an operation's time for the write itself.
const HOLD_MS_MAX: u64 = 10_000;
/// A request this large is worth a commit of its own.
const WORTHWHILE_BYTES: usize = 512 << 10;
/// Callers that were answered together come back one by one. The first waits this part of a pace for the others.
const STRAGGLER_SHARE: i64 = 8;

/// A journal, and the producer that writes to it. Requests of one producer are one caller, and any other is its own.
pub(super) type Writer = (JournalId, Option<u64>);

impl Part {
    pub fn writer(&self) -> Writer {
        (self.journal, self.producer.map(|producer| producer.id))
    }
}

/// Requests that are linked by their journals, and so leave together.
struct Hold {
    /// Those of any one journal are in order of arrival.
    writes: Vec<PendingWrite>,
    /// Each with whether several callers are held for it.
    journals: BTreeMap<JournalId, bool>,
    requests: usize,
    /// The shortest of its topics'.
    pace_ms: i64,
    /// Whether any of its requests overlapped another. If not, it waits only to see whether others come.
    has_overlap: bool,
    due_ms: i64,
    /// Any later, and one of its requests would have too little time left.
    latest_ms: i64,
}

/// Asks for a call of [`Holds::release_due`].
pub(super) struct Alarm {
    pub due_ms: i64,
    pub after_ms: i64,
}

#[derive(Default)]
pub(super) struct Holds {
    holds: BTreeMap<u64, Hold>,
    next_id: u64,
    hold_of: BTreeMap<JournalId, u64>,
    held_requests: usize,
    held_bytes: usize,
    /// How many parts of each writer are held, queued or being flushed.
    active: BTreeMap<Writer, usize>,
    /// For a journal whose last commit was shared, until when more of those callers are expected.
    crowded: BTreeMap<JournalId, i64>,
    /// The times for which a timer is running, each with the holds that may then be due.
    alarms: BTreeMap<i64, BTreeSet<u64>>,
    is_stopped: bool,
}

fn bytes(writes: &[PendingWrite]) -> usize {
    writes.iter().map(|write| write.bytes).sum()
}

impl Hold {
    fn absorb(&mut self, other: Self) {
        self.writes.extend(other.writes);
        for (journal, is_shared) in other.journals {
            self.journals.entry(journal).and_modify(|both| *both |= other.has_overlap).or_insert(is_shared);
        }
        self.requests += other.requests;
        self.pace_ms = self.pace_ms.min(other.pace_ms);
        self.latest_ms = self.latest_ms.min(other.latest_ms);
        // One that waited to see whether others come now leaves with them.
        self.due_ms = match (self.has_overlap, other.has_overlap) {
            (true, false) => self.due_ms,
            (false, true) => other.due_ms,
            _ => self.due_ms.min(other.due_ms),
        };
        self.has_overlap |= other.has_overlap;
    }
}

impl Holds {
    /// Takes one request, and gives the writes that leave now.
    pub fn arrive(&mut self, log: &Log, writes: Vec<PendingWrite>) -> (Vec<PendingWrite>, Option<Alarm>) {
        let (now_ms, parts) = (log.env().now_ms(), || writes.iter().flat_map(|write| &write.parts));
        let pace_ms = parts().map(|part| log.pace_ms(&part.topic.config)).min().unwrap_or(0).min(HOLD_MS_MAX) as i64;
        let journals: BTreeMap<_, _> = parts().map(|part| (part.journal, false)).collect();
        let has_overlap = parts().any(|part| self.has_other_than(part.writer()));
        let is_crowded = journals.keys().any(|id| self.crowded.get(id).is_some_and(|until_ms| now_ms < *until_ms));
        parts().for_each(|part| *self.active.entry(part.writer()).or_default() += 1);

        let (size, time_left_ms) = (bytes(&writes), writes.iter().map(|write| write.deadline_ms - now_ms).min());
        let is_held = pace_ms > 0 && (has_overlap || is_crowded) && size < WORTHWHILE_BYTES && !self.is_stopped;
        let due_ms = if has_overlap { i64::MAX } else { now_ms + pace_ms / STRAGGLER_SHARE };
        let latest_ms = now_ms + time_left_ms.unwrap_or(0) / 2;
        (self.held_requests, self.held_bytes) = (self.held_requests + 1, self.held_bytes + size);
        let (id, mut hold) = self.join(Hold { writes, journals, requests: 1, pace_ms, has_overlap, due_ms, latest_ms });
        if !is_held {
            return (self.release(hold, now_ms), None);
        }

        if has_overlap {
            hold.due_ms = hold.due_ms.min(now_ms - now_ms.rem_euclid(hold.pace_ms) + hold.pace_ms);
        }
        hold.due_ms = hold.due_ms.min(hold.latest_ms);
        let due_ms = hold.due_ms;
        self.holds.insert(id, hold);
        if self.held_requests > log.options().held_writes_max || self.held_bytes >= OBJECT_BYTES {
            return (self.release_all(now_ms), None);
        }
        let is_new = !self.alarms.contains_key(&due_ms);
        self.alarms.entry(due_ms).or_default().insert(id);
        (Vec::new(), is_new.then_some(Alarm { due_ms, after_ms: due_ms - now_ms }))
    }

    fn has_other_than(&self, (journal, producer): Writer) -> bool {
        let mut writers = self.active.range((journal, None)..=(journal, Some(u64::MAX)));
        writers.any(|((_, other), _)| producer.is_none() || *other != producer)
    }

    /// Takes out the holds of a request's journals, and makes one of them all. The largest is the one not moved.
    fn join(&mut self, request: Hold) -> (u64, Hold) {
        let ids = request.journals.keys().filter_map(|journal| self.hold_of.get(journal));
        let mut found: Vec<_> = ids.filter_map(|id| self.holds.remove_entry(id)).collect();
        found.sort_by_key(|(_, hold)| std::cmp::Reverse(hold.writes.len() + hold.journals.len()));
        found.push((self.next_id, request));
        self.next_id += 1;
        let (id, mut joined) = found.remove(0);
        let moved = if found.is_empty() { vec![&joined] } else { found.iter().map(|(_, hold)| hold).collect() };
        self.hold_of.extend(moved.iter().flat_map(|hold| hold.journals.keys()).map(|journal| (*journal, id)));
        found.into_iter().for_each(|(_, hold)| joined.absorb(hold));
        (id, joined)
    }

    /// It goes by the timer and not by the clock, so a clock that jumps strands nothing.
    pub fn release_due(&mut self, due_ms: i64, now_ms: i64) -> Vec<PendingWrite> {
        self.crowded.retain(|_, until_ms| now_ms < *until_ms);
        let mut ids = self.alarms.remove(&due_ms).unwrap_or_default();
        ids.retain(|id| self.holds.get(id).is_some_and(|hold| hold.due_ms <= due_ms));
        let due: Vec<_> = ids.iter().filter_map(|id| self.holds.remove(id)).collect();
        due.into_iter().flat_map(|hold| self.release(hold, now_ms)).collect()
    }

    pub fn stop(&mut self, now_ms: i64) -> Vec<PendingWrite> {
        self.is_stopped = true;
        self.release_all(now_ms)
    }

    fn release_all(&mut self, now_ms: i64) -> Vec<PendingWrite> {
        std::mem::take(&mut self.holds).into_values().flat_map(|hold| self.release(hold, now_ms)).collect()
    }

    fn release(&mut self, hold: Hold, now_ms: i64) -> Vec<PendingWrite> {
        for (journal, is_shared) in hold.journals {
            self.hold_of.remove(&journal);
            match is_shared {
                true => self.crowded.insert(journal, now_ms + hold.pace_ms),
                false => self.crowded.remove(&journal),
            };
        }
        self.held_requests -= hold.requests;
        self.held_bytes -= bytes(&hold.writes);
        hold.writes
    }

    /// Their write has been answered.
    pub fn finish(&mut self, writers: &[Writer]) {
        for writer in writers {
            if let Some(count) = self.active.remove(writer).filter(|count| *count > 1) {
                self.active.insert(*writer, count - 1);
            }
        }
    }
}
