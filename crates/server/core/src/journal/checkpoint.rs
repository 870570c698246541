//! Checkpoints: where a cold start begins, and the sparse index from an offset or a time to a slot.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use wadi_api::{Code, Error, Result};

use super::{Counters, Journal, State};
use crate::format::{JournalId, Stored, keys};
use crate::store::{Condition, Item, Key, ObjectError, Query, TableError};

/// Past about 8 KB of them, one PUT costs less than the item's write units.
const INLINE_PRODUCERS_MAX: usize = 150;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Checkpoint {
    pub next_slot: u64,
    /// Of the sealed state, as its writer sealed it.
    hash: [u8; 16],
    body: Body,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
enum Body {
    Inline(State),
    /// The counters stay in the item, so that a search reads no object.
    InObject(BTreeMap<u32, Counters>),
}

impl Stored for Checkpoint {}

type Refine = fn(Query) -> Query;

fn hash(sealed: &[u8]) -> [u8; 16] {
    let digest = Sha256::digest(sealed);
    std::array::from_fn(|at| digest[at])
}

impl Checkpoint {
    /// One that is never stored.
    pub(super) fn of(state: State) -> Self {
        Self { next_slot: state.next_slot, hash: [0; 16], body: Body::Inline(state) }
    }

    pub fn counters(&self, partition: u32) -> Counters {
        let (Body::Inline(State { partitions, .. }) | Body::InObject(partitions)) = &self.body;
        partitions.get(&partition).copied().unwrap_or_default()
    }

    /// Whether its state is at [`keys::state_object`].
    pub fn has_object(&self) -> bool {
        matches!(self.body, Body::InObject(_))
    }

    /// Fails if whoever wrote the checkpoint made something else of the same entries, as far as its item shows.
    pub(super) fn check_against(&self, journal: JournalId, state: &State) -> Result<()> {
        let agrees = match &self.body {
            Body::Inline(stored) => stored == state,
            Body::InObject(partitions) => *partitions == state.partitions,
        };
        if agrees { Ok(()) } else { Err(disagrees(journal, self.next_slot)) }
    }
}

fn disagrees(journal: JournalId, next_slot: u64) -> Error {
    Error::damaged(keys::checkpoint(journal, next_slot), "it disagrees with the entries before it")
}

impl Journal {
    /// It replaces one that is damaged.
    pub async fn write_checkpoint(&self, state: &State) -> Result<()> {
        let sealed = state.seal();
        let hash = hash(&sealed);
        let body = if state.producers.len() <= INLINE_PRODUCERS_MAX {
            Body::Inline(state.clone())
        } else {
            let key = keys::state_object(self.id, state.next_slot);
            self.env.put_object(&*self.env.objects, &key, sealed).await.map_err(|error| error.about(&key))?;
            Body::InObject(state.partitions.clone())
        };
        let key = keys::checkpoint(self.id, state.next_slot);
        let item = Checkpoint { next_slot: state.next_slot, hash, body }.to_item();
        match self.env.retry(|| self.env.table.put(&key, item.clone(), Condition::Absent)).await {
            Err(TableError::ConditionFailed(Some(stored))) => match self.open_checkpoint(&key, &stored).await {
                Ok(Some(stored)) if stored != *state => Err(disagrees(self.id, state.next_slot)),
                Err(error) if error.code == Code::Damaged => Ok(self.env.put_item(&key, item).await?),
                opened => opened.map(drop),
            },
            written => Ok(written?),
        }
    }

    /// Where the trim point comes to rest, no slots are left to fall back on, so that state is stored twice.
    pub async fn write_spare(&self, state: &State) -> Result<()> {
        let key = keys::spare_state(self.id, state.next_slot);
        self.env.put_object(&*self.env.objects, &key, state.seal()).await.map_err(|error| error.about(&key))
    }

    pub async fn read_spare(&self, next_slot: u64) -> Result<Option<State>> {
        let key = keys::spare_state(self.id, next_slot);
        match self.env.get_object(&*self.env.objects, &key, None).await {
            Ok(sealed) => State::open(&sealed, format_args!("object {key}")).map(Some),
            Err(ObjectError::NotFound) => Ok(None),
            Err(error) => Err(error.about(&key)),
        }
    }

    /// The state of the last checkpoint among these slots that is not damaged. They start at `trim` or later.
    pub(super) async fn restore(&self, trim: u64, mut slots: RangeInclusive<u64>) -> Result<Option<State>> {
        let (has_spare, mut damage) = (trim > 0 && slots.contains(&trim), None);
        while let Some((key, item)) = self.query_checkpoints(&slots, |query| query.descending().limit(1)).await?.pop() {
            match self.open_checkpoint(&key, &item).await {
                Err(error) if error.code == Code::Damaged => {
                    tracing::warn!(%error, "falling back to an earlier checkpoint");
                    damage = Some(error);
                }
                opened => return opened,
            }
            let Some(before) = keys::number_in(&key).and_then(|slot| slot.checked_sub(1)) else { break };
            slots = *slots.start()..=before;
        }
        match (if has_spare { self.read_spare(trim).await? } else { None }, damage) {
            // The spare is deleted once the trim point has moved on, and then the damage no longer matters.
            (None, Some(damage)) if has_spare => match self.read_head().await? {
                Some(head) if head.trim == trim && !head.sealed => Err(damage),
                _ => Ok(None),
            },
            (spare, _) => Ok(spare),
        }
    }

    /// Like [`Self::state_of`], from the checkpoint's item.
    pub async fn open_checkpoint(&self, key: &Key, item: &Item) -> Result<Option<State>> {
        self.state_of(Checkpoint::from_item(key, item)?).await
    }

    /// In slot order. It leaves out those that cannot be read, since a checkpoint only saves work.
    pub async fn checkpoints(&self, slots: RangeInclusive<u64>) -> Result<Vec<Checkpoint>> {
        self.readable_checkpoints(slots, |query| query).await
    }

    pub(super) async fn first_checkpoint(&self, slots: RangeInclusive<u64>) -> Result<Option<Checkpoint>> {
        Ok(self.readable_checkpoints(slots, |query| query.limit(1)).await?.pop())
    }

    pub(super) async fn last_checkpoint(&self, slots: RangeInclusive<u64>) -> Result<Option<Checkpoint>> {
        Ok(self.readable_checkpoints(slots, |query| query.descending().limit(1)).await?.pop())
    }

    async fn readable_checkpoints(&self, slots: RangeInclusive<u64>, refine: Refine) -> Result<Vec<Checkpoint>> {
        let items = self.query_checkpoints(&slots, refine).await?;
        Ok(items.iter().flat_map(|(key, item)| Checkpoint::from_item(key, item)).collect())
    }

    async fn query_checkpoints(&self, slots: &RangeInclusive<u64>, refine: Refine) -> Result<Vec<(Key, Item)>> {
        if slots.is_empty() {
            return Ok(Vec::new());
        }
        let query =
            refine(Query::starting_at(keys::checkpoint(self.id, *slots.start())).to(keys::sortable(*slots.end())));
        Ok(self.env.query_items(query).await?)
    }

    /// `None` if the checkpoint has been trimmed since it was read.
    pub async fn state_of(&self, checkpoint: Checkpoint) -> Result<Option<State>> {
        if let Body::Inline(state) = checkpoint.body {
            return Ok(Some(state));
        }
        let key = keys::state_object(self.id, checkpoint.next_slot);
        let (slot, what) = (checkpoint.next_slot, format!("object {key}"));
        match self.env.get_object(&*self.env.objects, &key, None).await {
            Ok(sealed) if hash(&sealed) == checkpoint.hash => State::open(&sealed, what).map(Some),
            Ok(_) => Err(Error::damaged(what, "it is not the state that its checkpoint names")),
            Err(ObjectError::NotFound) if self.read_head().await?.is_none_or(|head| head.trim > slot) => Ok(None),
            Err(error) => Err(error.about(&key)),
        }
    }
}
