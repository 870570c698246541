//! A ticketed journal: write-once slots, handed out by a counter.
//!
//! A [`Journal`] is one instance's view. It applies only what the table confirmed, and never sees past an empty
//! slot. Its futures can be dropped, and the process frozen, at any point.

mod checkpoint;
mod commit;
mod evicted;
mod follow;
mod head;
mod history;
mod outcome;
mod producers;
mod state;
mod tail;
mod trim;
mod window;

use crate::memory::{Budget, Charge};
use std::collections::VecDeque;
use std::sync::atomic::{AtomicI64, AtomicU64};

use parking_lot::Mutex;
use tokio::sync::futures::Notified;
use tokio::sync::{Notify, Semaphore};
use wadi_api::{Code, Error};

pub use checkpoint::Checkpoint;
pub use commit::{CommitError, NOTIFY, Refusal, TicketConditions, WAKE};
pub use head::{Head, Mark};
pub use history::Replay;
pub use outcome::{Applied, Extent, Location, Outcome, Rejection};
pub use producers::Evicted;
pub use state::{Counters, State};
pub use window::Target;

use crate::Options;
use crate::env::Env;
use crate::format::JournalId;

pub struct Journal {
    id: JournalId,
    env: Env,
    options: Options,
    tail: Mutex<tail::Tail>,
    advanced: Notify,
    /// Held while reading the tail. It guards the number of the last refresh that finished.
    reading: tokio::sync::Mutex<u64>,
    refreshes_started: AtomicU64,
    /// Runs of older slots, replayed for readers that lag.
    replayed: tokio::sync::Mutex<VecDeque<(window::Window, Charge)>>,
    throttled_ms: AtomicI64,
    transactions: Semaphore,
}

impl Journal {
    pub(crate) fn new(id: JournalId, env: Env, options: Options, budget: &Budget) -> Self {
        Self {
            id,
            env,
            options,
            tail: Mutex::new(tail::Tail::new(budget, options.journal_cache_bytes / 12)),
            advanced: Notify::new(),
            reading: tokio::sync::Mutex::default(),
            refreshes_started: AtomicU64::new(0),
            replayed: tokio::sync::Mutex::default(),
            throttled_ms: AtomicI64::new(i64::MIN),
            transactions: Semaphore::new(trim::PARALLEL_TRANSACTIONS),
        }
    }

    pub fn id(&self) -> JournalId {
        self.id
    }

    /// Looks at the state as far as this instance has applied it.
    pub fn inspect<T>(&self, look: impl FnOnce(&State) -> T) -> T {
        look(&self.tail.lock().state)
    }

    pub fn counters(&self, partition: u32) -> Counters {
        self.inspect(|state| state.counters(partition))
    }

    /// The head as last seen.
    pub fn known_head(&self) -> Head {
        self.tail.lock().head
    }

    /// Whether the topic is known to be deleted.
    pub fn is_dead(&self) -> bool {
        let tail = self.tail.lock();
        tail.gone || tail.head.sealed || tail.state.sealed
    }

    /// Completes when this instance next applies a slot. It counts from this call, not from the first poll.
    pub fn advanced(&self) -> Notified<'_> {
        self.advanced.notified()
    }

    fn next_slot(&self) -> u64 {
        self.tail.lock().next_slot()
    }
}

fn deleted() -> Error {
    Error::new(Code::UnknownTopic, "the topic has been deleted")
}
