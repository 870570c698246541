//! The state machine: offsets as a pure function of the entries in slot order.
//!
//! Its behaviour is part of the stored format. Every release must reach the same state from the same entries.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::producers::Producers;
use super::{Applied, Extent, Location, Outcome, Rejection};
use crate::format::{AppendCommand, Command, Entry, Rules, Source, Stored};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counters {
    pub start_offset: u64,
    pub next_offset: u64,
    /// All that was ever appended, as sent.
    pub bytes: u64,
    /// Of all that was ever appended, or -1.
    pub max_timestamp: i64,
}

impl Default for Counters {
    fn default() -> Self {
        Self { start_offset: 0, next_offset: 0, bytes: 0, max_timestamp: -1 }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct State {
    pub next_slot: u64,
    pub time_ms: i64,
    pub sealed: bool,
    /// Whether any record ever had a key.
    pub keyed: bool,
    /// Only those that have had a record.
    pub partitions: BTreeMap<u32, Counters>,
    pub(super) rules: Rules,
    pub(super) producers: Producers,
}

impl Stored for State {}

impl State {
    pub fn counters(&self, partition: u32) -> Counters {
        self.partitions.get(&partition).copied().unwrap_or_default()
    }

    pub fn apply(&mut self, entry: &Entry) -> Applied {
        self.time_ms = self.time_ms.max(entry.time_ms);
        let mut applied = Applied {
            slot: self.next_slot,
            writer: entry.writer,
            time_ms: self.time_ms,
            outcomes: Vec::with_capacity(entry.commands.len()),
            receipts: Vec::new(),
            extents: Vec::new(),
            evicted: Vec::new(),
        };
        for command in &entry.commands {
            let mut outcome = Ok(Vec::new());
            match command {
                Command::Append(append) => {
                    let is_new = |id: &_| applied.receipts.last() != Some(id);
                    applied.receipts.extend(append.receipt.filter(is_new));
                    outcome = self.append(append, &mut applied.extents);
                }
                Command::Truncate { partition, before } => {
                    if let Some(counters) = self.partitions.get_mut(partition) {
                        counters.start_offset = counters.start_offset.max(counters.next_offset.min(*before));
                    }
                }
                Command::Fence(producer) => self.producers.fence(*producer, self.time_ms),
                Command::SetRules(rules) => self.rules = *rules,
                Command::Seal => self.sealed = true,
            }
            applied.outcomes.push(outcome);
        }
        applied.evicted = self.producers.forget(&self.rules, self.time_ms);
        self.next_slot += 1;
        applied
    }

    /// What would become of the append now: for each batch, the offset that it already has, or `None` if it is new.
    pub fn judge(&self, append: &AppendCommand) -> Result<Vec<Option<u64>>, Rejection> {
        let verdicts = match append.producer {
            Some(producer) => self.producers.judge(producer, &append.batches)?,
            None => vec![None; append.batches.len()],
        };
        // A repeat of a conditional append finds the offset moved by its own first attempt.
        if verdicts.contains(&None) {
            for &(partition, expected) in &append.expected {
                let actual = self.counters(partition).next_offset;
                if actual != expected {
                    return Err(Rejection::OffsetMismatch { partition, expected, actual });
                }
            }
        }
        Ok(verdicts)
    }

    fn append(&mut self, append: &AppendCommand, extents: &mut Vec<(u32, Extent)>) -> Outcome {
        let verdicts = self.judge(append)?;
        self.keyed |= append.keyed;
        let mut base_offsets = Vec::with_capacity(verdicts.len());
        let mut end = 0;
        for (batch, verdict) in append.batches.iter().zip(verdicts) {
            let position = end + u64::from(batch.gap);
            end = position + u64::from(batch.bytes);
            if let Some(first_offset) = verdict {
                base_offsets.push(first_offset);
                continue;
            }
            let counters = self.partitions.entry(batch.partition).or_default();
            let extent = Extent {
                first_offset: counters.next_offset,
                next_offset: counters.next_offset.saturating_add(batch.records.into()),
                bytes: batch.bytes,
                max_timestamp: append.base_timestamp.saturating_add(batch.timestamp_delta),
                timestamp_before: counters.max_timestamp,
                append_ms: self.time_ms,
                last_append_ms: self.time_ms,
                location: match &append.source {
                    Source::Object(id) => Location::Wal { id: *id, position },
                    Source::Inline(bytes) => {
                        // A range outside the bytes becomes a short batch, which its reader reports.
                        let clip = |at: u64| bytes.len().min(at as usize);
                        Location::Inline { slot: self.next_slot, batch: bytes.slice(clip(position)..clip(end)) }
                    }
                },
            };
            counters.next_offset = extent.next_offset;
            counters.bytes = counters.bytes.saturating_add(batch.bytes.into());
            counters.max_timestamp = counters.max_timestamp.max(extent.max_timestamp);
            if let Some(producer) = append.producer {
                self.producers.remember(producer, batch, extent.first_offset, self.time_ms);
            }
            base_offsets.push(extent.first_offset);
            extents.push((batch.partition, extent));
        }
        Ok(base_offsets)
    }
}
