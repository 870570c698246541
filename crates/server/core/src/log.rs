//! One instance: its stores, its settings and its caches.

use std::sync::Arc;

use futures::FutureExt;
use lru::LruCache;
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use wadi_api::{Error, Result};

use crate::Deployment;
use crate::env::Env;
use crate::fetch::RangeCache;
use crate::format::JournalId;
use crate::journal::Journal;
use crate::memory::Budget;
use crate::produce::UploadBatcher;
use crate::topics::TopicCache;

/// How many fetches read records at once, which bounds the memory of a process that serves many.
const PARALLEL_READS: usize = 32;

/// How an instance behaves. Nothing here changes what a journal's entries mean.
#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// How long an operation may take. It leaves time to answer within a function's 30 s.
    pub timeout_ms: i64,
    /// The least time between deleting something logically and physically. [`Log::deployment`] checks it.
    pub grace_ms: i64,
    /// How long a slot may stay empty after its ticket is known to be taken.
    pub hole_ms: i64,
    pub checkpoint_slots: u64,
    /// The size of the cache of object ranges.
    pub cache_bytes: usize,
    /// What is kept of all journals together. One may keep a twelfth of it in recent slots, and topics a sixth.
    pub journal_cache_bytes: usize,
    /// Keep uploads in the cache of ranges, for a process that serves fetches too.
    pub cache_uploads: bool,
    /// Create a topic when it is first produced to, with this many partitions.
    pub create_topics: Option<u32>,
    /// The pace of topics that name none.
    pub pace_ms: u64,
    /// How many overlapping writes may be held for their topic's pace at once. With zero, none ever is.
    pub held_writes_max: usize,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            timeout_ms: 25_000,
            grace_ms: 10 * 60_000,
            hole_ms: 200,
            checkpoint_slots: 128,
            cache_bytes: 24 << 20,
            journal_cache_bytes: 48 << 20,
            cache_uploads: false,
            create_topics: None,
            pace_ms: 0,
            held_writes_max: 0,
        }
    }
}

/// Cloning it shares the caches.
#[derive(Clone)]
pub struct Log(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    env: Env,
    options: Options,
    journals: Mutex<LruCache<JournalId, Arc<Journal>>>,
    journal_budget: Budget,
    pub topics: Mutex<TopicCache>,
    pub ranges: RangeCache,
    pub reads: Semaphore,
    pub batcher: UploadBatcher,
    /// With the time from before it was read.
    pub deployment: Mutex<Option<(i64, Deployment)>>,
}

impl Log {
    pub fn new(env: Env, options: Options) -> Self {
        Self(Arc::new(Shared {
            env,
            options,
            journals: Mutex::new(LruCache::unbounded()),
            journal_budget: Budget::new(options.journal_cache_bytes),
            topics: Mutex::new(TopicCache::new(options.journal_cache_bytes / 6)),
            ranges: RangeCache::new(options.cache_bytes),
            reads: Semaphore::new(PARALLEL_READS),
            batcher: UploadBatcher::default(),
            deployment: Mutex::default(),
        }))
    }

    pub fn env(&self) -> &Env {
        &self.0.env
    }

    pub fn options(&self) -> &Options {
        &self.0.options
    }

    /// A journal stays cached for as long as someone holds it.
    pub fn journal(&self, id: JournalId) -> Arc<Journal> {
        let (mut journals, budget) = (self.0.journals.lock(), &self.0.journal_budget);
        let open = || Arc::new(Journal::new(id, self.env().clone(), self.0.options, budget));
        let journal = journals.get_or_insert(id, open).clone();
        while budget.is_exceeded()
            && let Some((&idle, _)) = journals.iter().rfind(|(_, journal)| Arc::strong_count(journal) == 1)
        {
            journals.pop(&idle);
        }
        journal
    }

    /// About what this instance keeps of journals.
    pub fn cached_journal_bytes(&self) -> usize {
        self.0.journal_budget.used()
    }

    /// The time by which an operation that starts now must end.
    pub fn deadline_ms(&self) -> i64 {
        self.env().now_ms() + self.0.options.timeout_ms
    }

    /// Gives `work` one operation's time, from now.
    pub fn in_time<T>(&self, work: impl Future<Output = Result<T>>) -> impl Future<Output = Result<T>> {
        self.env().until(self.deadline_ms(), work).map(|done| done.unwrap_or_else(|| Err(out_of_time())))
    }
}

pub(crate) fn out_of_time() -> Error {
    Error::unavailable("the stores did not answer in time")
}
