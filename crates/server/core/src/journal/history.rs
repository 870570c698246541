//! Slots that are behind this instance's window but not yet trimmed.

use std::ops::Range;

use wadi_api::{Code, Error, Result};

use super::follow::{PARALLEL_BLOCKS, parse_slot};
use super::window::Window;
use super::{Applied, Checkpoint, Extent, Journal, State, Target};
use crate::format::keys::{self, BLOCK_SLOTS};
use crate::store::Consistency;
use crate::try_concurrently;

const REPLAYS_KEPT: usize = 4;
/// A lagging reader will want the slots that follow, so this many checkpoint intervals are replayed at once.
const REPLAY_INTERVALS: u64 = 4;
/// Steady traffic is found in two or three guesses. After these, the search bisects.
const INTERPOLATIONS: u32 = 4;

pub struct Replay {
    pub applied: Vec<Applied>,
    /// The state after the last of them.
    pub state: State,
}

impl Journal {
    /// Applies settled slots again, checking each checkpoint on the way. `None` if they are trimmed.
    pub async fn replay(&self, slots: Range<u64>) -> Result<Option<Replay>> {
        let mut applied = Vec::new();
        let state = self.replay_each(slots, |one| applied.push(one)).await?;
        Ok(state.map(|state| Replay { applied, state }))
    }

    /// The same, keeping only what `visit` does.
    pub async fn replay_each(&self, slots: Range<u64>, mut visit: impl FnMut(Applied)) -> Result<Option<State>> {
        let Some(head) = self.fresh_head().await?.filter(|head| head.trim <= slots.start) else { return Ok(None) };
        let start = self.restore(head.trim, head.trim..=slots.start).await?.unwrap_or_default();
        if start.next_slot < head.trim {
            return Err(match self.read_head().await? {
                Some(now) if now.trim == head.trim && !now.sealed => {
                    Error::damaged(keys::checkpoint(self.id, head.trim), "it is missing")
                }
                _ => Error::unavailable("the journal was trimmed while it was being read"),
            });
        }
        let passed = self.checkpoints(start.next_slot + 1..=slots.end).await?;
        let visit = |applied: Applied| {
            if applied.slot >= slots.start {
                visit(applied);
            }
        };
        self.replay_from(start, slots.end, &passed, visit).await
    }

    /// What became of a slot whose ticket has been taken, once it is settled. `None` if it is trimmed.
    pub(crate) async fn applied(&self, slot: u64) -> Result<Option<Applied>> {
        self.settle(slot + 1).await?;
        if let Some(applied) = self.tail.lock().applied(slot) {
            return Ok(Some(applied.clone()));
        }
        Ok(self.replay(slot..slot + 1).await?.and_then(|mut replay| replay.applied.pop()))
    }

    /// The batch that holds the target and some that follow, if they are in memory.
    pub(crate) fn find_recent(&self, partition: u32, target: Target, bytes: usize) -> Option<Vec<Extent>> {
        self.tail.lock().window.find(partition, target, bytes)
    }

    /// The same, from the table. The target must have been applied; `None` if it is trimmed.
    pub(crate) async fn find_older(&self, partition: u32, target: Target, bytes: usize) -> Result<Option<Vec<Extent>>> {
        let mut replayed = self.replayed.lock().await;
        let merged = self.known_head().merged;
        replayed.iter_mut().for_each(|(window, _)| window.drop_below(merged));
        if let Some(extents) = replayed.iter().find_map(|(window, _)| window.find(partition, target, bytes)) {
            return Ok(Some(extents));
        }
        let Some((start, end)) = self.search(partition, target).await? else { return Ok(None) };
        let first = start.next_slot;
        let end = end.max(first + REPLAY_INTERVALS * self.options.checkpoint_slots).min(self.next_slot());
        let state = match self.state_of(start).await {
            Err(error) if error.code == Code::Damaged => self.replay_each(first..first, drop).await?,
            state => state?,
        };
        let Some(state) = state else { return Ok(None) };

        // Other partitions' readers are likely to be near. Past the limit, only this one's batches are kept.
        let (limit, budget) = {
            let tail = self.tail.lock();
            (tail.window_limit(), tail.charge.budget.clone())
        };
        let (mut window, mut is_found) = (Window::default(), false);
        let keep = |mut applied: Applied| {
            if is_found && window.bytes > limit {
                applied.extents.retain(|(at, _)| *at == partition && window.bytes <= limit + limit / 2);
            } else if !is_found {
                window.shrink_to(limit / 4, applied.slot);
            }
            is_found |= applied.extents.iter().any(|(at, extent)| *at == partition && !target.is_after(extent));
            window.add(&mut applied);
        };
        let Some(_) = self.replay_from(state, end, &[], keep).await? else { return Ok(None) };
        let extents = window.find(partition, target, bytes);
        let mut room = (2 * limit).saturating_sub(window.bytes);
        replayed.truncate(REPLAYS_KEPT - 1);
        replayed.retain(|(older, _)| room.checked_sub(older.bytes).inspect(|left| room = *left).is_some());
        let charge = budget.charge(window.bytes);
        replayed.push_front((window, charge));
        Ok(extents)
    }

    /// A checkpoint shortly before the target, and a slot after it.
    async fn search(&self, partition: u32, target: Target) -> Result<Option<(Checkpoint, u64)>> {
        let trim = self.known_head().trim;
        let first = match self.checkpoints(trim.max(1)..=trim).await?.pop() {
            None if trim == 0 => Some(Checkpoint::of(State::default())),
            None => self.restore(trim, trim..=trim).await?.map(Checkpoint::of),
            first => first,
        };
        let Some(mut low) = first.filter(|first| target.beyond(&first.counters(partition)) >= 0) else {
            return Ok(None);
        };
        let (mut high_slot, mut high) = self.inspect(|state| (state.next_slot, state.counters(partition)));
        for round in 0.. {
            let span = high_slot.saturating_sub(low.next_slot);
            if span <= REPLAY_INTERVALS * self.options.checkpoint_slots {
                break;
            }
            let (above, below) = (target.beyond(&low.counters(partition)) as f64, -target.beyond(&high) as f64);
            let share = if round < INTERPOLATIONS { above / (above + below).max(1.0) } else { 0.5 };
            let guess = low.next_slot + ((span as f64 * share) as u64).min(span - 1);
            let between = match self.last_checkpoint(low.next_slot + 1..=guess).await? {
                None => self.first_checkpoint(guess + 1..=high_slot - 1).await?,
                found => found,
            };
            match between {
                Some(found) if target.beyond(&found.counters(partition)) >= 0 => low = found,
                Some(found) => (high_slot, high) = (found.next_slot, found.counters(partition)),
                None => break,
            }
        }
        Ok(Some((low, high_slot)))
    }

    async fn replay_from(
        &self,
        mut state: State,
        end: u64,
        passed: &[Checkpoint],
        mut visit: impl FnMut(Applied),
    ) -> Result<Option<State>> {
        let mut passed = passed.iter().peekable();
        loop {
            let first = state.next_slot;
            let reach = end.min((first / BLOCK_SLOTS + PARALLEL_BLOCKS as u64) * BLOCK_SLOTS);
            let spans = (first / BLOCK_SLOTS..reach.div_ceil(BLOCK_SLOTS))
                .map(|block| first.max(block * BLOCK_SLOTS)..reach.min((block + 1) * BLOCK_SLOTS))
                .filter(|span| !span.is_empty());
            let reads = spans.map(|span| self.read_block(span, Consistency::Strong));
            let blocks = try_concurrently(PARALLEL_BLOCKS, reads).await;
            if self.fresh_head().await?.is_none_or(|head| head.trim > first) {
                return Ok(None);
            }
            for item in blocks?.into_iter().flatten() {
                let (slot, entry) = parse_slot(&item)?;
                if slot != state.next_slot {
                    break;
                }
                visit(state.apply(&entry));
                if let Some(checkpoint) = passed.next_if(|checkpoint| checkpoint.next_slot == state.next_slot) {
                    checkpoint.check_against(self.id, &state)?;
                }
            }
            if state.next_slot < reach {
                return Err(Error::damaged(keys::slot(self.id, state.next_slot), "it is missing"));
            }
            if reach == end {
                return Ok(Some(state));
            }
        }
    }
}
