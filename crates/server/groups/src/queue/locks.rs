//! One partition of a queue: which records are unfinished, and who holds them. Nothing here does I/O.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use wadi_api::limits;

/// How long whoever began to dead-letter a range has before another call takes over.
const TAKEOVER_MS: i64 = 10_000;
/// A range that expired may never have fitted a reply, so it is dead-lettered in pieces that fit in memory.
const EXPIRED_RANGE_RECORDS: u64 = 16;
/// Keeps the item within the table's limit. Only a dead-letter topic that cannot be written lets so many gather.
const REASONS_MAX: usize = 64;
/// The lock of a record that waits out a delay. Nobody holds it, and the first release lets it expire like any other.
pub const DELAYED: u32 = 0;

/// A record before `next_offset` that no range covers is finished.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Locks {
    /// Nothing from here on has been delivered.
    pub next_offset: u64,
    /// In order, and apart.
    pub ranges: Vec<LockRange>,
    /// How many redrives have brought records back.
    pub redrives: u32,
    /// Why ranges are dying: each text, with their first offsets.
    pub reasons: Vec<(String, Vec<u64>)>,
}

/// A range that one call is to dead-letter.
#[derive(Clone, Debug)]
pub struct Dying {
    pub range: LockRange,
    pub reason: Option<String>,
}

/// What a redrive can do for one record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Revival {
    Revived,
    /// It will be delivered as it is.
    Unfinished,
    /// There is no room, or its letter is not yet known to be written.
    Later,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LockRange {
    pub first: u64,
    pub count: u64,
    pub deliveries: u8,
    pub state: State,
    /// The redrive that brought it back, or 0. With `first`, it names the write of its letters.
    pub redrive: u32,
    /// The largest batch that a trigger may send it in, or 0 for any.
    pub batch_size: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum State {
    Waiting,
    /// It stays its holder's after `until_ms`, until another call takes it.
    Locked {
        lock: u32,
        until_ms: i64,
    },
    /// Bound for the dead-letter topic. Such a range is never split or joined, so its first offset names its write.
    DeadLettering {
        rejected: bool,
        retry_ms: i64,
    },
}

impl State {
    pub fn dying(rejected: bool) -> Self {
        Self::DeadLettering { rejected, retry_ms: 0 }
    }

    pub fn delayed(now_ms: i64, delay_ms: i64) -> Self {
        if delay_ms > 0 { Self::Locked { lock: DELAYED, until_ms: now_ms + delay_ms } } else { Self::Waiting }
    }

    pub fn is_dying(self) -> bool {
        matches!(self, Self::DeadLettering { .. })
    }
}

impl LockRange {
    pub fn new(offsets: Range<u64>, deliveries: u8, state: State) -> Self {
        Self { first: 0, count: 0, deliveries, state, redrive: 0, batch_size: 0 }.part(offsets)
    }

    pub fn offsets(&self) -> Range<u64> {
        self.first..self.first + self.count
    }

    pub fn part(&self, offsets: Range<u64>) -> Self {
        Self { first: offsets.start, count: offsets.end.saturating_sub(offsets.start), ..*self }
    }

    pub fn is_held_by(&self, holder: u32) -> bool {
        matches!(self.state, State::Locked { lock, .. } if lock == holder && lock != DELAYED)
    }

    pub fn is_delayed(&self) -> bool {
        matches!(self.state, State::Locked { lock: DELAYED, .. })
    }

    /// When a receive can next do something with it.
    pub fn due_ms(&self) -> i64 {
        match self.state {
            State::Waiting => 0,
            State::Locked { until_ms: due_ms, .. } | State::DeadLettering { retry_ms: due_ms, .. } => due_ms,
        }
    }
}

/// How many records one receive may still take. It shrinks as records that have failed before join.
#[derive(Clone, Copy, Debug)]
pub struct Allowance {
    asked: u64,
    most: u64,
    taken: u64,
    max_deliveries: u8,
}

impl Allowance {
    pub fn new(records: usize, max_deliveries: u8) -> Self {
        Self { asked: records as u64, most: records as u64, taken: 0, max_deliveries }
    }

    pub fn is_spent(&self) -> bool {
        self.taken >= self.most
    }

    /// From half the limit on, a record's company halves with each delivery, and its last is alone.
    pub fn take(&mut self, count: u64, delivery: u8) -> u64 {
        let company = match delivery {
            1 => self.asked,
            _ if delivery >= self.max_deliveries => 1,
            _ => (self.asked >> delivery.saturating_sub(self.max_deliveries / 2).min(63)).max(1),
        };
        let count = count.min(self.most.min(company).saturating_sub(self.taken));
        if count > 0 {
            (self.most, self.taken) = (self.most.min(company), self.taken + count);
        }
        count
    }
}

/// The one of these ranges, in order and apart, that holds an offset.
pub fn range_at(ranges: &[LockRange], offset: u64) -> Option<&LockRange> {
    ranges.get(ranges.partition_point(|range| range.offsets().end <= offset)).filter(|range| range.first <= offset)
}

impl Locks {
    pub fn room(&self) -> u64 {
        limits::QUEUE_UNFINISHED.saturating_sub(self.ranges.iter().map(|range| range.count).sum())
    }

    pub fn held_by(&self, lock: u32) -> Vec<LockRange> {
        self.ranges.iter().filter(|range| range.is_held_by(lock)).copied().collect()
    }

    /// Forgets records that the log has deleted.
    pub fn start_at(&mut self, start_offset: u64) {
        self.next_offset = self.next_offset.max(start_offset);
        self.ranges.retain(|range| range.offsets().end > start_offset);
        if let Some(range) = self.ranges.first_mut().filter(|range| !range.state.is_dying()) {
            *range = range.part(range.first.max(start_offset)..range.offsets().end);
        }
        self.drop_spent_reasons();
    }

    /// Takes back locks that have run out.
    pub fn expire(&mut self, now_ms: i64, max_deliveries: u8) {
        for mut range in std::mem::take(&mut self.ranges) {
            if matches!(range.state, State::Locked { until_ms, .. } if until_ms <= now_ms) {
                range.state = State::Waiting;
            }
            if range.state == State::Waiting && range.deliveries >= max_deliveries {
                range.state = State::dying(false);
                let piece = |first: u64| range.part(first..range.offsets().end.min(first + EXPIRED_RANGE_RECORDS));
                self.ranges.extend(range.offsets().step_by(EXPIRED_RANGE_RECORDS as usize).map(piece));
            } else {
                self.push(range);
            }
        }
    }

    /// Locks waiting records, oldest first, and then new ones up to `end_offset`.
    pub fn acquire(&mut self, locked: State, end_offset: u64, allowance: &mut Allowance) {
        let fresh = end_offset.saturating_sub(self.next_offset).min(self.room());
        for range in std::mem::take(&mut self.ranges) {
            let deliveries = range.deliveries.saturating_add(1);
            let count = if range.state == State::Waiting { allowance.take(range.count, deliveries) } else { 0 };
            self.push(LockRange { count, deliveries, state: locked, ..range });
            self.push(range.part(range.first + count..range.offsets().end));
        }
        let count = allowance.take(fresh, 1);
        self.push(LockRange::new(self.next_offset..self.next_offset + count, 1, locked));
        self.next_offset += count;
    }

    /// Counts a failed delivery for all that wait at these unreadable offsets, so that they use up theirs together.
    pub fn fail(&mut self, offsets: &Range<u64>, locked: State, max_deliveries: u8) {
        if offsets.contains(&self.next_offset) {
            let count = (offsets.end - self.next_offset).min(self.room());
            self.push(LockRange::new(self.next_offset..self.next_offset + count, 0, State::Waiting));
            self.next_offset += count;
        }
        for range in std::mem::take(&mut self.ranges) {
            if range.state != State::Waiting || range.deliveries >= max_deliveries {
                self.push(range);
                continue;
            }
            let all = range.offsets();
            let [first, end] = [offsets.start, offsets.end].map(|offset| offset.clamp(all.start, all.end));
            self.push(range.part(all.start..first));
            self.push(LockRange { deliveries: range.deliveries + 1, state: locked, ..range.part(first..end) });
            self.push(range.part(end..all.end));
        }
    }

    /// Lets `change` replace or finish each of these records that `lock` holds. `offsets` rise.
    pub fn change(&mut self, offsets: &[(u64, u32)], mut change: impl FnMut(usize, LockRange) -> Option<LockRange>) {
        let mut wanted = offsets.iter().enumerate().peekable();
        let mut last_died = false;
        for range in std::mem::take(&mut self.ranges) {
            let mut rest = range.offsets();
            while let Some((index, (offset, lock))) = wanted.next_if(|(_, (offset, _))| *offset < rest.end) {
                if *offset < rest.start || !range.is_held_by(*lock) {
                    continue;
                }
                last_died &= *offset == rest.start && *offset > range.first;
                self.push(range.part(rest.start..*offset));
                rest.start = offset + 1;
                let changed = change(index, range.part(*offset..offset + 1));
                // Neighbours that were delivered together and die together make one run.
                match (changed, self.ranges.last_mut()) {
                    (Some(next), Some(last)) if last_died && last.state == next.state => last.count += 1,
                    (Some(next), _) => self.push(next),
                    (None, _) => {}
                }
                last_died = changed.is_some_and(|next| next.state.is_dying());
            }
            self.push(range.part(rest));
        }
    }

    /// Keeps the reason for which the records at these rising offsets have just begun to die.
    pub fn explain(&mut self, offsets: &[u64], reason: &str) {
        let firsts = self.ranges.iter().map(|range| range.first).filter(|first| offsets.binary_search(first).is_ok());
        let firsts: Vec<u64> = firsts.collect();
        if let Some((_, known)) = self.reasons.iter_mut().find(|(text, _)| text == reason) {
            known.extend(firsts);
        } else if !firsts.is_empty() && self.reasons.len() < REASONS_MAX {
            self.reasons.push((reason.into(), firsts));
        }
    }

    /// Takes on up to `most` of the dying ranges that nobody else is seeing to.
    pub fn claim_dead_letters(&mut self, now_ms: i64, most: usize) -> Vec<Dying> {
        let claim = |range: &mut LockRange| match &mut range.state {
            State::DeadLettering { retry_ms, .. } if *retry_ms <= now_ms => {
                *retry_ms = now_ms + TAKEOVER_MS;
                let reason = self.reasons.iter().find(|(_, firsts)| firsts.contains(&range.first));
                Some(Dying { range: *range, reason: reason.map(|(text, _)| text.clone()) })
            }
            _ => None,
        };
        self.ranges.iter_mut().filter_map(claim).take(most).collect()
    }

    /// Sets when every dying range is next taken on.
    pub fn retry_dead_letters_at(&mut self, time_ms: i64) {
        for range in &mut self.ranges {
            if let State::DeadLettering { retry_ms, .. } = &mut range.state {
                *retry_ms = time_ms;
            }
        }
    }

    /// Finishes dying ranges whose letters are written. A late call must spare what a redrive has since brought back.
    pub fn forget(&mut self, written: &[LockRange]) {
        let is_written = |range: &LockRange| {
            range.state.is_dying() && written.iter().any(|one| (one.first, one.redrive) == (range.first, range.redrive))
        };
        self.ranges.retain(|range| !is_written(range));
        self.drop_spent_reasons();
    }

    fn drop_spent_reasons(&mut self) {
        self.reasons.retain_mut(|(_, firsts)| {
            firsts.retain(|first| range_at(&self.ranges, *first).is_some_and(|range| range.state.is_dying()));
            !firsts.is_empty()
        });
    }

    /// Makes finished records wait again, with no deliveries counted, and says what became of each.
    pub fn revive(&mut self, offsets: &[u64]) -> Vec<Revival> {
        let (mut room, redrive) = (self.room(), self.redrives.wrapping_add(1).max(1));
        let revive = |&offset: &u64| match range_at(&self.ranges, offset) {
            Some(range) if range.state.is_dying() => Revival::Later,
            Some(_) => Revival::Unfinished,
            None if offset >= self.next_offset => Revival::Unfinished,
            None if room == 0 => Revival::Later,
            None => {
                let range = LockRange { redrive, ..LockRange::new(offset..offset + 1, 0, State::Waiting) };
                self.ranges.insert(self.ranges.partition_point(|range| range.first < offset), range);
                (room, self.redrives) = (room - 1, redrive);
                Revival::Revived
            }
        };
        let revivals = offsets.iter().map(revive).collect();
        std::mem::take(&mut self.ranges).into_iter().for_each(|range| self.push(range));
        revivals
    }

    /// Adds a range after all the others.
    pub fn push(&mut self, range: LockRange) {
        let joins = |last: &LockRange| {
            last.offsets().end == range.first && last.part(range.offsets()) == range && !range.state.is_dying()
        };
        match self.ranges.last_mut() {
            _ if range.count == 0 => {}
            Some(last) if joins(last) => last.count += range.count,
            _ => self.ranges.push(range),
        }
    }
}
