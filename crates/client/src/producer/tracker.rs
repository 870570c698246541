//! What a producer owes its callers: the records that are incomplete, the memory that they take, and what has failed.

use std::collections::BTreeSet;
use std::sync::Arc;

use wadi_api::{Code, Error, Result, Written};

use super::delivery::{Outcome, OutcomeSender};
use super::pending::{PendingAppend, RecordInfo, RequestSize};

#[derive(Default)]
pub(super) struct DeliveryTracker {
    pub next_serial: u64,
    /// The first serial of each incomplete append.
    pub incomplete: BTreeSet<u64>,
    pub buffered_bytes: usize,
    /// Why the producer takes no more records.
    pub halted: Option<Error>,
    pub halt_on_failure: bool,
    pub failures_reported: u64,
    failures: u64,
    failure: Option<Error>,
}

pub(super) fn memory(size: RequestSize) -> usize {
    size.bytes + size.records * size_of::<RecordInfo>()
}

impl DeliveryTracker {
    pub fn release(&mut self, pending: &PendingAppend) {
        self.incomplete.remove(&pending.first_serial);
        self.buffered_bytes -= memory(pending.size);
    }

    pub fn complete(&mut self, pending: &PendingAppend, sender: OutcomeSender, outcome: Outcome) {
        self.release(pending);
        if let Outcome::Failed(error) = &outcome {
            self.note_failure(error);
        }
        // Nobody need be listening.
        let _ = sender.send(Arc::new(outcome));
    }

    pub fn note_failure(&mut self, error: &Error) {
        match &mut self.failure {
            Some(first) if self.failures > self.failures_reported => {
                first.written = error.written.filter(|written| *written == Written::Maybe).or(first.written);
            }
            failure => *failure = Some(error.clone()),
        }
        self.failures += 1;
        if self.halt_on_failure || error.code == Code::Fenced {
            self.halt(error.clone());
        }
    }

    pub fn halt(&mut self, mut error: Error) {
        (error.written, error.retriable) = (Some(Written::No), false);
        self.halted.get_or_insert(error);
    }

    /// The first failure beyond the `reported` that were known when a flush began.
    pub fn report(&mut self, reported: u64) -> Result<()> {
        self.failures_reported = self.failures;
        self.failure.clone().filter(|_| self.failures > reported).or_else(|| self.halted.clone()).map_or(Ok(()), Err)
    }
}
