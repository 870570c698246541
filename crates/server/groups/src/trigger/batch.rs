//! Choosing a partition's next batch, and deciding what becomes of it. Nothing here does I/O.
//!
//! A batch that fails as a whole comes back in halves, until the cause is alone. A record uses up an attempt only when
//! it fails alone or by name, so its neighbours never do, and nor does a worker's crash. Where order matters, only the
//! first name counts, since the records behind it may have failed for its sake.

use std::ops::Range;

use wadi_api::trigger::{Filter, TriggerConfig};

use super::Reply;
use crate::backoff_ms;
use crate::queue::dead::RANGES_MAX;
use crate::queue::locks::{Dying, LockRange, Locks, State};

/// How far an ordered batch reaches at least when it has a filter, so that rare matches do not cost many writes.
const FILTERED_OFFSETS: u32 = 1_000;

/// What one lane has taken of a partition.
#[derive(Default)]
pub struct Claim {
    pub locked: Vec<LockRange>,
    pub dying: Vec<Dying>,
}

impl Claim {
    pub fn is_empty(&self) -> bool {
        self.locked.is_empty() && self.dying.is_empty()
    }
}

/// Locks the next batch among the offsets of `log`, and takes on dead letters that nobody is writing.
pub fn claim(
    locks: &mut Locks,
    config: &TriggerConfig,
    log: &Range<u64>,
    (lock, until_ms): (u32, i64),
    now_ms: i64,
) -> Claim {
    // Otherwise an earlier try took effect after all.
    if locks.held_by(lock).is_empty() {
        locks.start_at(log.start);
        locks.expire(now_ms, config.max_attempts);
        if !(config.ordered && locks.ranges.iter().any(|range| matches!(range.state, State::Locked { .. }))) {
            lock_lowest(locks, config, log.end, State::Locked { lock, until_ms });
        }
    }
    Claim { locked: locks.held_by(lock), dying: locks.claim_dead_letters(now_ms, RANGES_MAX) }
}

/// Takes waiting records and then new ones, up to the first that belongs in a batch of another size.
fn lock_lowest(locks: &mut Locks, config: &TriggerConfig, end_offset: u64, locked: State) {
    let size = locks.ranges.iter().find(|range| range.state == State::Waiting).map_or(0, |range| range.batch_size);
    let mut left = u64::from(match size {
        0 if config.ordered && config.filter != Filter::default() => config.batch_size.max(FILTERED_OFFSETS),
        0 => config.batch_size,
        size => size,
    });
    let fresh = if size == 0 { end_offset.saturating_sub(locks.next_offset).min(locks.room()) } else { 0 };
    for range in std::mem::take(&mut locks.ranges) {
        let is_waiting = range.state == State::Waiting;
        left = if is_waiting && range.batch_size != size { 0 } else { left };
        let count = if is_waiting { left.min(range.count) } else { 0 };
        left -= count;
        locks.push(LockRange { count, state: locked, ..range });
        locks.push(range.part(range.first + count..range.offsets().end));
    }
    let taken = locks.next_offset..locks.next_offset + left.min(fresh);
    locks.next_offset = taken.end;
    locks.push(LockRange::new(taken, 0, locked));
}

/// How a batch went.
pub struct Outcome {
    /// The offsets that the reply is about, rising.
    pub sent: Vec<u64>,
    /// Any other locked offset before this is filtered out or is not in the log. Those from here on were not reached.
    pub next_offset: u64,
    pub reply: Reply,
}

/// Unlocks a batch by its outcome, and says how many records it has condemned.
pub fn settle(
    locks: &mut Locks,
    config: &TriggerConfig,
    lock: u32,
    Outcome { sent, next_offset, reply }: &Outcome,
    (now_ms, random): (i64, u64),
) -> usize {
    let held: Vec<_> = locks.held_by(lock).iter().flat_map(LockRange::offsets).map(|offset| (offset, lock)).collect();
    let (failed, failure) = match reply {
        Reply::Accepted => (&[][..], None),
        Reply::Partial(failed, failure) => (&failed[..], Some(failure)),
        Reply::Failed(failure) | Reply::Unavailable(failure) => (&sent[..], Some(failure)),
    };
    let retry_after_ms = failure.map_or(0, |failure| failure.retry_after_ms as i64);
    let delayed = |failures: u8| {
        State::delayed(now_ms, backoff_ms(config.backoff_ms, failures.into(), random).max(retry_after_ms))
    };
    let (mut died, mut is_behind_failure) = (Vec::new(), false);
    locks.change(&held, |_, range| {
        let waiting = LockRange { state: State::Waiting, ..range };
        let has_failed = failed.binary_search(&range.first).is_ok();
        match reply {
            _ if range.first >= *next_offset => Some(waiting),
            _ if sent.binary_search(&range.first).is_err() => None,
            Reply::Unavailable(_) => Some(waiting),
            Reply::Failed(_) if sent.len() > 1 => {
                Some(LockRange { state: delayed(1), batch_size: sent.len().div_ceil(2) as u32, ..range })
            }
            // Order means that the target sees these again, after the record that failed.
            _ if is_behind_failure && !has_failed => Some(waiting),
            _ if !has_failed => None,
            _ => {
                is_behind_failure = config.ordered;
                let deliveries = range.deliveries.saturating_add(1);
                let state = if deliveries < config.max_attempts { delayed(deliveries) } else { State::dying(false) };
                died.extend(state.is_dying().then_some(range.first));
                let batch_size = if failed.len() == 1 { 1 } else { range.batch_size };
                Some(LockRange { deliveries, state, batch_size, ..range })
            }
        }
    });
    if let Some(failure) = failure {
        locks.explain(&died, &failure.reason);
    }
    if !held.is_empty() {
        // This passes the rest of a gap in one step.
        locks.next_offset = locks.next_offset.max(*next_offset);
    }
    died.len()
}
