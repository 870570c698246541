//! Recognising a resend whose producer the state has evicted.
//!
//! The state machine takes sequence 0 of an unknown producer for new, so a writer looks before it fills its slot.
//! Evictions in merged slots are in the table, where maintenance puts them. Later ones are found by replaying.

use super::tail::Tail;
use futures::future::BoxFuture;
use std::collections::BTreeMap;

use wadi_api::produce::ProducerId;
use wadi_api::{Code, Error, Result};

use super::producers::Producers;
use super::{Applied, Evicted, Journal, Outcome, Rejection, deleted};
use crate::format::{AppendCommand, Command, EPOCH, Rules, Stored, keys};
use crate::store::{EXPIRES, Query};
use crate::try_concurrently;

const INDEXED_SLOTS_AT_ONCE: u64 = 4096;

/// Which producers the unmerged slots evicted, from slot `first_slot` on.
#[derive(Default)]
pub(super) struct EvictionIndex {
    first_slot: u64,
    /// Each list is sorted.
    by_slot: BTreeMap<u64, Vec<ProducerId>>,
}

impl EvictionIndex {
    pub fn add(&mut self, applied: &Applied) {
        if !applied.evicted.is_empty() {
            self.by_slot.insert(applied.slot, applied.evicted.iter().map(|evicted| evicted.producer).collect());
        }
    }

    pub fn drop_below(&mut self, slot: u64) {
        if slot > self.first_slot {
            (self.first_slot, self.by_slot) = (slot, self.by_slot.split_off(&slot));
        }
    }

    pub fn bytes(&self) -> usize {
        self.by_slot.values().map(|producers| size_of_val(&producers[..])).sum()
    }

    fn slots_of(&self, producer: ProducerId) -> impl Iterator<Item = u64> {
        self.by_slot.iter().filter(move |(_, all)| all.binary_search(&producer).is_ok()).map(|(slot, _)| *slot)
    }
}

/// What is known of one append's producer.
pub(crate) struct Recalled {
    /// The state's memory of it, and what was evicted.
    pub producers: Producers,
    /// The partitions of the append that it was evicted from.
    pub evicted: Vec<u32>,
}

/// What had become of some first batches by a slot, and for how long that is enough to know.
pub(super) struct Clearance {
    /// While the head's count of batches is at most this, a copy that has landed since cannot be evicted.
    pub batches_max: Option<u64>,
    next_slot: u64,
    /// For each command, its answer if the state has evicted what it would need to give that.
    answers: Vec<Option<Outcome>>,
}

/// The append, if the state machine could take it for new without knowing its producer.
fn first_batches(command: &Command) -> Option<(&AppendCommand, ProducerId, Vec<u32>)> {
    let Command::Append(append) = command else { return None };
    let producer = append.producer?;
    let partitions = Vec::from_iter(append.batches.iter().filter(|one| one.sequence == 0).map(|one| one.partition));
    (!partitions.is_empty()).then_some((append, producer, partitions))
}

impl Journal {
    /// It holds at least what the slots that this instance has applied say of these partitions.
    pub(crate) async fn recall(&self, producer: ProducerId, partitions: &[u32]) -> Result<Recalled> {
        loop {
            match self.recall_untrimmed(producer, partitions).await? {
                Some(recalled) => return Ok(recalled),
                None if self.is_dead() => return Err(deleted()),
                None => {}
            }
        }
    }

    /// `None` if a slot that it needed was trimmed. The instance has then learnt of the merge before that.
    async fn recall_untrimmed(&self, producer: ProducerId, partitions: &[u32]) -> Result<Option<Recalled>> {
        let (mut producers, missing, slots) = loop {
            {
                let tail = self.tail.lock();
                let (state, index) = (&tail.state, &tail.evictions);
                let producers = state.producers.of(producer.id);
                let missing = Vec::from_iter(partitions.iter().copied().filter(|at| !producers.knows(producer, *at)));
                if missing.is_empty() || !state.producers.may_have_evicted(&state.rules) {
                    return Ok(Some(Recalled { producers, evicted: Vec::new() }));
                }
                if index.first_slot <= tail.head.merged {
                    let slots = || index.slots_of(producer).filter(|slot| *slot >= tail.head.merged);
                    break (producers, missing, slots().min().zip(slots().max()));
                }
            }
            self.index_older_evictions().await?;
        };
        // This follows the reading of the merge point, so it has every eviction below that.
        for (key, item) in self.env.query_items(Query::all(keys::evicted(self.id, producer, 0).pk)).await? {
            producers.restore(Evicted::from_item(&key, &item)?);
        }
        if let Some((first, last)) = slots {
            let restore = |applied: Applied| {
                applied
                    .evicted
                    .into_iter()
                    .filter(|one| one.producer == producer)
                    .for_each(|one| producers.restore(one))
            };
            let Some(_) = self.replay_each(first..last + 1, restore).await? else { return Ok(None) };
        }
        let evicted = missing.into_iter().filter(|partition| producers.knows(producer, *partition)).collect();
        Ok(Some(Recalled { producers, evicted }))
    }

    /// Takes the index a step back towards the merge point, over slots that this instance jumped.
    async fn index_older_evictions(&self) -> Result<()> {
        let _replaying = self.replayed.lock().await;
        let merged = self.read_head().await?.filter(|head| !head.sealed).ok_or_else(deleted)?.merged;
        let end = self.tail.lock().evictions.first_slot;
        let first_slot = merged.max(end.saturating_sub(INDEXED_SLOTS_AT_ONCE));
        let mut older = EvictionIndex::default();
        if first_slot < end && self.replay_each(first_slot..end, |applied| older.add(&applied)).await?.is_some() {
            let index = &mut self.tail.lock().evictions;
            if index.first_slot == end {
                index.first_slot = first_slot;
                index.by_slot.append(&mut older.by_slot);
            }
        }
        Ok(())
    }

    /// `None` if the commands hold no first batch.
    pub(super) fn clear<'a>(&'a self, commands: &'a [Command]) -> BoxFuture<'a, Result<Option<Clearance>>> {
        // Boxed, since it is large, and every commit would otherwise carry it.
        Box::pin(self.look_up(commands))
    }

    async fn look_up<'a>(&self, commands: &'a [Command]) -> Result<Option<Clearance>> {
        let firsts: Vec<_> = commands.iter().map(first_batches).collect();
        if firsts.iter().all(Option::is_none) {
            return Ok(None);
        }
        if self.next_slot() == 0 {
            self.refresh().await?;
        }
        let (next_slot, batches_max) = {
            let tail = self.tail.lock();
            let headroom = tail.state.producers.headroom(&tail.state.rules, tail.state.time_ms);
            (tail.next_slot(), tail.batches_applied + headroom as u64)
        };
        let look = |first: Option<(&'a AppendCommand, ProducerId, Vec<u32>)>| async move {
            let Some((append, producer, partitions)) = first else { return Ok((true, None)) };
            let Recalled { producers, evicted } = match self.recall(producer, &append.partitions()).await {
                // It may be a resend, and the entry's other commands need not suffer for it.
                Err(error) if error.code == Code::Damaged => {
                    tracing::warn!(%error, "an evicted producer cannot be recalled");
                    let partition = partitions[0];
                    return Ok((false, Some(Err(Rejection::TooOld { partition, sequence: 0, expected: 0 }))));
                }
                recalled => recalled?,
            };
            let is_new = !partitions.iter().any(|partition| producers.knows(producer, *partition));
            let is_evicted = partitions.iter().any(|partition| evicted.contains(partition));
            let answer = producers.answer_resend(producer, &append.batches);
            if answer.is_none() && self.has_evicted_successor(producer).await? {
                return Ok((false, Some(Err(Rejection::Fenced))));
            }
            Ok::<_, Error>((is_new, answer.filter(|_| is_evicted)))
        };
        let looks: Vec<_> = firsts.into_iter().map(look).collect();
        let (are_new, answers): (Vec<bool>, _) = try_concurrently(16, looks).await?.into_iter().unzip();
        Ok(Some(Clearance { batches_max: (!are_new.contains(&false)).then_some(batches_max), next_slot, answers }))
    }

    /// Whether a named producer has started again, if the state may no longer know.
    async fn has_evicted_successor(&self, producer: ProducerId) -> Result<bool> {
        if !producer.is_named() || !self.inspect(|state| state.producers.may_have_evicted_epochs(&state.rules)) {
            return Ok(false);
        }
        let item = self.env.get_item(&keys::producer(producer.id)).await?;
        Ok(item.and_then(|item| item.number(EPOCH)) > Some(producer.epoch.into()))
    }

    /// For each command, its answer if it must be kept out of this slot. It waits for the slots before it.
    pub(super) async fn answer_evicted(
        &self,
        commands: &[Command],
        earlier: Clearance,
        slot: u64,
    ) -> Result<Vec<Option<Outcome>>> {
        self.settle(slot).await?;
        let is_current = {
            let Tail { evictions: index, state, .. } = &*self.tail.lock();
            index.first_slot <= earlier.next_slot
                && index.by_slot.range(earlier.next_slot..).next().is_none()
                && !state.producers.may_have_evicted_epochs(&state.rules)
        };
        Ok(if is_current { earlier } else { self.clear(commands).await?.unwrap_or(earlier) }.answers)
    }

    /// Keeps what these slots evicted. The merge point must not pass them before this returns.
    pub async fn save_evicted(&self, slots: &[Applied]) -> Result<()> {
        let mut puts = Vec::new();
        for applied in slots {
            let expires = applied.time_ms.saturating_add(Rules::default().producer_expiry_ms) / 1000;
            for evicted in &applied.evicted {
                let key = keys::evicted(self.id, evicted.producer, applied.slot);
                puts.push(async move { self.env.put_item(&key, evicted.to_item().with(EXPIRES, expires)).await });
            }
        }
        Ok(try_concurrently(32, puts).await.map(drop)?)
    }
}
