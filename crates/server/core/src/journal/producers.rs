//! The state machine's memory of idempotent producers.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use wadi_api::produce::{BATCHES_REMEMBERED, ProducerId, SEQUENCE_MODULUS, next_sequence};

use super::{Outcome, Rejection};
use crate::format::{BatchRef, Rules, Stored};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Producers {
    /// By producer id and partition.
    sequences: BTreeMap<(u64, u32), Sequences>,
    /// The highest epoch of each named producer, which fences it in every partition.
    epochs: BTreeMap<u64, Epoch>,
    next_expiry_ms: i64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Sequences {
    epoch: u32,
    used_ms: i64,
    /// Oldest first.
    batches: Vec<Remembered>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Remembered {
    sequence: u32,
    records: u32,
    base_offset: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Epoch {
    epoch: u32,
    used_ms: i64,
}

/// What one slot pushed out of the state's memory of one producer, by partition.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Evicted {
    pub producer: ProducerId,
    sequences: BTreeMap<u32, Sequences>,
}

impl Stored for Evicted {}

/// How many are left after an eviction.
fn kept(rules: &Rules) -> usize {
    (rules.sequences_max - rules.sequences_max / 8) as usize
}

impl Producers {
    pub fn len(&self) -> usize {
        self.sequences.len() + self.epochs.len()
    }

    /// For each batch, the offset that it already has, or `None` if it is new and in turn.
    pub fn judge(&self, producer: ProducerId, batches: &[BatchRef]) -> Result<Vec<Option<u64>>, Rejection> {
        let fenced = self.epochs.get(&producer.id).is_some_and(|known| known.epoch > producer.epoch);
        let mut expected_next = BTreeMap::new();
        let judge_one = |batch: &BatchRef| {
            let (partition, sequence) = (batch.partition, batch.sequence);
            let known = self.sequences.get(&(producer.id, partition));
            let remembered =
                known.filter(|known| known.epoch == producer.epoch).map_or(&[][..], |known| &known.batches);
            if let Some(first) = remembered.iter().find(|old| (old.sequence, old.records) == (sequence, batch.records))
            {
                return Ok(Some(first.base_offset));
            }
            if fenced || known.is_some_and(|known| known.epoch > producer.epoch) {
                return Err(Rejection::Fenced);
            }
            let after_last = remembered.last().map(|last| next_sequence(last.sequence, last.records));
            match expected_next.insert(partition, next_sequence(sequence, batch.records)).or(after_last) {
                None if sequence == 0 => Ok(None),
                None => Err(Rejection::UnknownProducer { partition, sequence }),
                Some(expected) if sequence == expected => Ok(None),
                Some(expected) if sequence.wrapping_sub(expected) % SEQUENCE_MODULUS < SEQUENCE_MODULUS / 2 => {
                    Err(Rejection::TooEarly { partition, sequence, expected })
                }
                Some(expected) => Err(Rejection::TooOld { partition, sequence, expected }),
            }
        };
        batches.iter().map(judge_one).collect()
    }

    pub fn remember(&mut self, producer: ProducerId, batch: &BatchRef, base_offset: u64, time_ms: i64) {
        let fresh = || Sequences { epoch: producer.epoch, used_ms: time_ms, batches: Vec::new() };
        let known = self.sequences.entry((producer.id, batch.partition)).or_insert_with(fresh);
        if known.epoch != producer.epoch {
            *known = fresh();
        }
        if known.batches.len() >= BATCHES_REMEMBERED {
            known.batches.remove(0);
        }
        known.batches.push(Remembered { sequence: batch.sequence, records: batch.records, base_offset });
        known.used_ms = time_ms;
        self.fence(producer, time_ms);
    }

    pub fn fence(&mut self, producer: ProducerId, time_ms: i64) {
        if producer.is_named() {
            let known = self.epochs.entry(producer.id).or_insert(Epoch { epoch: 0, used_ms: 0 });
            *known = Epoch { epoch: known.epoch.max(producer.epoch), used_ms: time_ms };
        }
    }

    /// Forgets the silent, and past the cap evicts the least recently used. Both happen in bulk, to stay cheap.
    pub fn forget(&mut self, rules: &Rules, time_ms: i64) -> Vec<Evicted> {
        if time_ms >= self.next_expiry_ms {
            let oldest_ms = time_ms.saturating_sub(rules.producer_expiry_ms);
            self.sequences.retain(|_, known| known.used_ms >= oldest_ms);
            self.epochs.retain(|_, known| known.used_ms >= oldest_ms);
            self.next_expiry_ms = time_ms.saturating_add(rules.producer_expiry_ms / 24);
        }
        cap(&mut self.epochs, rules, |known| known.used_ms);
        let mut evicted: BTreeMap<_, BTreeMap<_, _>> = BTreeMap::new();
        for ((id, partition), known) in cap(&mut self.sequences, rules, |known| known.used_ms) {
            evicted.entry(ProducerId { id, epoch: known.epoch }).or_default().insert(partition, known);
        }
        evicted.into_iter().map(|(producer, sequences)| Evicted { producer, sequences }).collect()
    }

    /// Only expiry takes it below what an eviction leaves, and by then all that was evicted has expired too.
    pub fn may_have_evicted(&self, rules: &Rules) -> bool {
        self.sequences.len() >= kept(rules)
    }

    pub fn may_have_evicted_epochs(&self, rules: &Rules) -> bool {
        self.epochs.len() >= kept(rules)
    }

    /// How many more batches or fences can be remembered before the first of them could be evicted.
    pub fn headroom(&self, rules: &Rules, time_ms: i64) -> usize {
        let used =
            self.sequences.values().map(|known| known.used_ms).chain(self.epochs.values().map(|known| known.used_ms));
        kept(rules).saturating_sub(used.filter(|used_ms| *used_ms >= time_ms).count())
    }

    pub fn knows(&self, producer: ProducerId, partition: u32) -> bool {
        self.sequences.get(&(producer.id, partition)).is_some_and(|known| known.epoch == producer.epoch)
    }

    /// All that concerns one producer.
    pub fn of(&self, id: u64) -> Self {
        let sequences = self.sequences.range((id, 0)..=(id, u32::MAX)).map(|(key, known)| (*key, known.clone()));
        let epochs = self.epochs.get(&id).map(|known| (id, *known)).into_iter().collect();
        Self { sequences: sequences.collect(), epochs, next_expiry_ms: 0 }
    }

    /// Takes back what was evicted, unless it knows something later of the same epoch.
    pub fn restore(&mut self, evicted: Evicted) {
        let last_offset = |known: &Sequences| known.batches.last().map(|batch| batch.base_offset);
        for (partition, old) in evicted.sequences {
            let known = self.sequences.entry((evicted.producer.id, partition)).or_insert_with(|| old.clone());
            if known.epoch != old.epoch || last_offset(known) < last_offset(&old) {
                *known = old;
            }
        }
    }

    /// The answer to batches of which some are written, or may be. `None` if all are certainly absent.
    pub fn answer_resend(&self, producer: ProducerId, batches: &[BatchRef]) -> Option<Outcome> {
        let verdicts: Vec<_> = batches.chunks(1).map(|batch| self.judge(producer, batch).map(|one| one[0])).collect();
        if let Some(base_offsets) = verdicts.iter().map(|verdict| verdict.ok().flatten()).collect() {
            return Some(Ok(base_offsets));
        }
        let in_doubt = batches.iter().zip(verdicts).find_map(|(batch, verdict)| match verdict {
            Ok(Some(_)) => {
                let (partition, sequence) = (batch.partition, batch.sequence);
                Some(Rejection::TooOld { partition, sequence, expected: next_sequence(sequence, batch.records) })
            }
            verdict => verdict.err().filter(|rejection| matches!(rejection, Rejection::TooOld { .. })),
        });
        in_doubt.map(Err)
    }
}

/// Gives what it takes out.
fn cap<K: Ord + Copy, V>(map: &mut BTreeMap<K, V>, rules: &Rules, used_ms: impl Fn(&V) -> i64) -> Vec<(K, V)> {
    if map.len() <= rules.sequences_max as usize {
        return Vec::new();
    }
    let mut by_age: Vec<(i64, K)> = map.iter().map(|(key, value)| (used_ms(value), *key)).collect();
    by_age.sort_unstable();
    by_age[..map.len() - kept(rules)].iter().filter_map(|(_, key)| map.remove_entry(key)).collect()
}
