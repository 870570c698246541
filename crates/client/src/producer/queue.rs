//! One journal's queue of appends, and the sequences that keep them in order and free of duplicates.
//!
//! An append gets its sequences when it is first sent, and every retry carries the same ones. Its records get others
//! only once it is certain that the first can never be written. When an append that has sequences will not be written,
//! the queue starts no new one, waits until it is idle, and its topic then routes the unwritten records afresh.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;
use wadi_api::produce::{ProducerId, next_sequence};
use wadi_api::{Code, Error, Result, Written};

use super::ProducerOptions;
use super::delivery::{Outcome, OutcomeSender};
use super::pending::{BatchInfo, OpenAppend, PendingAppend};
use super::tracker::DeliveryTracker;
use crate::Client;

/// A producer id, and the first sequence of each of an append's batches.
pub(super) type Sequences = (ProducerId, Vec<u32>);

/// Whether newer settings could explain the refusal of a record that the producer had accepted.
pub(super) fn is_routing_error(code: Code) -> bool {
    matches!(code, Code::WrongPartition | Code::KeyRefused | Code::UnknownPartition)
}

#[derive(Debug)]
pub(super) enum Status {
    Queued,
    /// `first` if all before it had been written when it left, so that it cannot be out of order.
    InFlight {
        first: bool,
    },
    BackingOff {
        until: Instant,
    },
    /// Not written, now or later. Its records will be routed again.
    Reroute,
    Written,
    Failed(Written),
}

pub(super) struct Entry {
    pub pending: Arc<PendingAppend>,
    pub sender: Option<OutcomeSender>,
    pub status: Status,
    pub sequences: Option<Sequences>,
    pub last_error: Option<Error>,
    /// Shares no request, because one that it shared was refused whole.
    pub alone: bool,
    /// Some attempt may have been written.
    in_doubt: bool,
    failures: u32,
    sealed_at: Instant,
}

impl Entry {
    fn last_code(&self) -> Option<Code> {
        self.last_error.as_ref().map(|error| error.code)
    }

    fn was_out_of_order(&self) -> bool {
        matches!(self.last_code(), Some(Code::OutOfOrderSequence | Code::UnknownProducer))
    }

    fn complete(&mut self, status: Status, outcome: Outcome, tracker: &mut DeliveryTracker) {
        self.status = status;
        if let Some(sender) = self.sender.take() {
            tracker.complete(&self.pending, sender, outcome);
        }
    }

    pub fn fail(&mut self, mut error: Error, tracker: &mut DeliveryTracker) {
        let written = if self.in_doubt { Written::Maybe } else { Written::No };
        error.written = Some(written);
        self.complete(Status::Failed(written), Outcome::Failed(error), tracker);
    }
}

pub(super) struct JournalQueue {
    pub open: Option<OpenAppend>,
    pub entries: VecDeque<Entry>,
    pub needs_reroute: bool,
    /// Its sequences cannot go on: the server has forgotten them, or an attempt that was given up may yet land.
    pub needs_new_epoch: bool,
    producer: Option<ProducerId>,
    /// By partition, the next sequence to assign, and the one after the last that is known to be written.
    next: BTreeMap<u32, u32>,
    written: BTreeMap<u32, u32>,
}

impl JournalQueue {
    pub fn new(producer: Option<ProducerId>) -> Self {
        let (open, entries, next, written) = Default::default();
        Self { open, entries, needs_reroute: false, needs_new_epoch: false, producer, next, written }
    }

    pub fn seal(&mut self) {
        let Some((pending, sender)) = self.open.take().map(OpenAppend::seal) else { return };
        self.entries.push_back(Entry {
            pending,
            sender: Some(sender),
            status: Status::Queued,
            sequences: None,
            last_error: None,
            alone: false,
            in_doubt: false,
            failures: 0,
            sealed_at: Instant::now(),
        });
    }

    pub fn is_idle(&self) -> bool {
        !self.entries.iter().any(|entry| matches!(entry.status, Status::InFlight { .. } | Status::BackingOff { .. }))
    }

    /// Fails what has run out of time, and marks what must be routed again. Gives the next deadline.
    pub fn expire(
        &mut self,
        now: Instant,
        linger: Duration,
        options: &ProducerOptions,
        tracker: &mut DeliveryTracker,
    ) -> Option<Instant> {
        // The partitions where a sequence will never be written, and whether old routing rules out all that follows.
        let mut gaps: BTreeMap<u32, bool> = BTreeMap::new();
        let mut next_deadline = None;
        for entry in &mut self.entries {
            let gap = entry.pending.partitions.keys().filter(|_| !gaps.is_empty()).filter_map(|at| gaps.get(at)).max();
            let gap = gap.copied().filter(|_| self.producer.is_some());
            let deadline = entry.sealed_at.min(entry.pending.since + linger) + options.delivery_timeout;
            match (&entry.status, gap) {
                (Status::BackingOff { .. }, Some(stale)) => {
                    self.needs_new_epoch |= entry.in_doubt && !stale;
                    (entry.status, entry.in_doubt) = (Status::Reroute, false);
                }
                (Status::BackingOff { .. }, None)
                    if self.needs_new_epoch && entry.was_out_of_order() && !entry.in_doubt =>
                {
                    entry.status = Status::Reroute;
                }
                (Status::Queued | Status::BackingOff { .. }, _) if now >= deadline => {
                    let mut error = entry.last_error.clone().unwrap_or(Error::unavailable("its turn did not come"));
                    error.detail = format!("gave up after {:?}: {}", options.delivery_timeout, error.detail);
                    self.needs_reroute |= entry.sequences.is_some();
                    self.needs_new_epoch |= entry.in_doubt;
                    entry.fail(error, tracker);
                }
                (Status::Queued | Status::BackingOff { .. }, _) => next_deadline = next_deadline.or(Some(deadline)),
                _ => {}
            }
            if entry.sequences.is_some() && matches!(entry.status, Status::Reroute | Status::Failed(Written::No)) {
                let stale = gap == Some(true) || entry.last_code() == Some(Code::StaleRouting);
                entry.pending.partitions.keys().for_each(|partition| *gaps.entry(*partition).or_default() |= stale);
            }
        }
        // Complete appends behind an incomplete one stay: they count against what the server remembers.
        while self.entries.front().is_some_and(|entry| match entry.status {
            Status::Written => true,
            Status::Failed(_) => entry.sequences.is_none(),
            _ => false,
        }) {
            self.entries.pop_front();
        }
        next_deadline
    }

    /// Starts the next append that may leave, or says when one may. New ones leave only if `may_start_new`.
    pub fn start_next(&mut self, now: Instant, window: usize, may_start_new: bool) -> Result<&Entry, Option<Instant>> {
        let mut first = true;
        for entry in self.entries.iter_mut().take(window) {
            match entry.status {
                // Whatever follows would only be out of order, and add to the load.
                Status::BackingOff { until } if now < until => return Err(Some(until)),
                Status::BackingOff { .. } => {}
                Status::Queued if may_start_new => {
                    let take = |(partition, info): (&u32, &BatchInfo)| {
                        let next = self.next.entry(*partition).or_default();
                        std::mem::replace(next, next_sequence(*next, info.records.len() as u32))
                    };
                    entry.sequences = self.producer.map(|id| (id, entry.pending.partitions.iter().map(take).collect()));
                }
                Status::Written => continue,
                _ => {
                    first &= matches!(entry.status, Status::Failed(_)) && entry.sequences.is_none();
                    continue;
                }
            }
            entry.status = Status::InFlight { first };
            return Ok(entry);
        }
        Err(None)
    }

    /// Takes the answer to an attempt: base offsets by partition, or an error with `written` set.
    pub fn handle_response(
        &mut self,
        first_serial: u64,
        answer: Result<BTreeMap<u32, u64>>,
        client: &Client,
        tracker: &mut DeliveryTracker,
    ) {
        let index = self.entries.iter().position(|entry| entry.pending.first_serial == first_serial);
        let index = index.expect("an append in flight stays in its queue");
        match answer {
            Ok(base_offsets) => self.handle_success(index, base_offsets, tracker),
            Err(error) => self.handle_error(index, error, client, tracker),
        }
    }

    fn handle_success(&mut self, index: usize, base_offsets: BTreeMap<u32, u64>, tracker: &mut DeliveryTracker) {
        self.entries[index].complete(Status::Written, Outcome::Written(base_offsets), tracker);
        // Answers come in any order, so go over all that are still here, oldest first.
        for entry in &mut self.entries {
            match (&entry.status, &entry.sequences) {
                (Status::Written, Some((_, bases))) => {
                    for ((partition, info), sequence) in entry.pending.partitions.iter().zip(bases) {
                        self.written.insert(*partition, next_sequence(*sequence, info.records.len() as u32));
                    }
                }
                (Status::BackingOff { .. }, _) if entry.was_out_of_order() => {
                    entry.status = Status::BackingOff { until: Instant::now() };
                }
                _ => {}
            }
        }
    }

    fn handle_error(&mut self, index: usize, error: Error, client: &Client, tracker: &mut DeliveryTracker) {
        let entry = &mut self.entries[index];
        entry.failures += 1;
        entry.in_doubt |= error.written != Some(Written::No);
        entry.last_error = Some(error.clone());
        let first = matches!(entry.status, Status::InFlight { first: true });
        let forgotten = first && error.code == Code::UnknownProducer;
        match error.code {
            // The server gives this only once no attempt at the append can ever be written.
            Code::StaleRouting if error.written == Some(Written::No) && self.producer.is_some() => {
                (entry.status, entry.in_doubt) = (Status::Reroute, false);
            }
            code if (code == Code::StaleRouting || is_routing_error(code)) && !entry.in_doubt => {
                entry.status = Status::Reroute;
            }
            Code::UnknownProducer | Code::OutOfOrderSequence if first && !entry.in_doubt => {
                (entry.status, self.needs_new_epoch) = (Status::Reroute, true);
            }
            _ if error.retriable && !forgotten && (self.producer.is_some() || !entry.in_doubt) => {
                entry.status = Status::BackingOff { until: Instant::now() + client.backoff(entry.failures, &error) };
                return;
            }
            _ => {
                self.needs_new_epoch |= entry.in_doubt || error.code == Code::SequenceTooOld;
                entry.fail(error, tracker);
            }
        }
        self.needs_reroute |= entry.sequences.is_some() || matches!(entry.status, Status::Reroute);
    }

    /// Starts an idle queue on a higher epoch, which also keeps a late attempt from landing behind new records.
    pub fn start_epoch(&mut self, producer: Option<ProducerId>) {
        (self.producer, self.needs_new_epoch) = (producer, false);
        self.next.clear();
        self.written.clear();
    }

    /// Makes an idle queue ready for new sequences, and gives up its entries.
    pub fn reset(&mut self) -> VecDeque<Entry> {
        self.seal();
        // A named producer has been given its next epoch by now, or has halted.
        if self.needs_new_epoch {
            self.start_epoch(self.producer.map(|producer| ProducerId { epoch: producer.epoch + 1, ..producer }));
        }
        self.next.clone_from(&self.written);
        self.needs_reroute = false;
        std::mem::take(&mut self.entries)
    }
}
