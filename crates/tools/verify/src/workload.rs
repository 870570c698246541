//! Writers of every kind and readers, all at once, keeping one history.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use futures::future::join_all;
use parking_lot::Mutex;
use wadi_api::fetch::{FetchRequest, PartitionReply};
use wadi_api::produce::{Append, ProduceReply, ProducerId, StartProducer};
use wadi_api::{Error, Result};

use crate::{History, Partition};

/// A log under test. Each call is one attempt; a lost reply is a retriable error that says `written: maybe`.
#[async_trait]
pub trait Target: Send + Sync {
    async fn produce(&self, append: &Append, idempotency_key: Option<&str>) -> Result<ProduceReply>;
    async fn start_producer(&self, start: &StartProducer) -> Result<ProducerId>;
    async fn fetch(&self, request: &FetchRequest) -> Result<Vec<PartitionReply>>;
}

/// It must exist and be empty, and nothing may delete its records.
#[derive(Clone, Debug)]
pub struct TopicPlan {
    pub name: String,
    pub partitions: u32,
    pub journals: u32,
}

#[derive(Clone, Debug)]
pub struct Plan {
    pub seed: u64,
    pub topics: Vec<TopicPlan>,
    /// They take the five kinds in turn: plain, idempotency key, producer, named producer, conditional.
    pub writers: usize,
    pub readers: usize,
    pub duration: Duration,
    /// The longest that a client rests between operations.
    pub pause: Duration,
}

pub struct Workload<'a> {
    pub(crate) plan: Plan,
    pub(crate) target: &'a dyn Target,
    pub(crate) history: Mutex<History>,
    pub(crate) rng: Mutex<fastrand::Rng>,
    counter: AtomicU64,
    stopping: AtomicBool,
}

impl<'a> Workload<'a> {
    pub fn new(plan: Plan, target: &'a dyn Target) -> Self {
        let rng = Mutex::new(fastrand::Rng::with_seed(plan.seed));
        Self {
            plan,
            target,
            history: Mutex::default(),
            rng,
            counter: AtomicU64::new(1),
            stopping: AtomicBool::new(false),
        }
    }

    /// Runs for the plan's duration, and until every operation has ended. Faults are welcome meanwhile.
    pub async fn run(&self) {
        let timer = async {
            tokio::time::sleep(self.plan.duration).await;
            self.stopping.store(true, Ordering::SeqCst);
        };
        let writers = join_all((0..self.plan.writers).map(|writer| self.write(writer)));
        let readers = join_all((0..self.plan.readers).map(|_| self.read()));
        futures::future::join3(timer, writers, readers).await;
    }

    /// Once faults have stopped: every partition must take a write, and is then read whole.
    pub async fn finish(self) -> History {
        self.write_everywhere().await;
        self.read_everything().await;
        self.history.into_inner()
    }

    pub(crate) fn is_running(&self) -> bool {
        !self.stopping.load(Ordering::SeqCst)
    }

    /// A number never given before: a time, a value or an id.
    pub(crate) fn tick(&self) -> u64 {
        self.counter.fetch_add(1, Ordering::SeqCst)
    }

    pub(crate) fn below(&self, bound: u64) -> u64 {
        self.rng.lock().u64(..bound.max(1))
    }

    pub(crate) async fn rest(&self) {
        tokio::time::sleep(Duration::from_millis(1 + self.below(self.plan.pause.as_millis() as u64))).await;
    }

    pub(crate) fn partitions(&self) -> Vec<Partition> {
        let topics = self.plan.topics.iter().enumerate();
        topics.flat_map(|(topic, plan)| (0..plan.partitions).map(move |index| Partition { topic, index })).collect()
    }

    pub(crate) fn any_partition(&self) -> Partition {
        let partitions = self.partitions();
        partitions[self.below(partitions.len() as u64) as usize]
    }

    pub(crate) fn name(&self, partition: Partition) -> &str {
        &self.plan.topics[partition.topic].name
    }

    pub(crate) fn complain_if_final(&self, doing: &str, error: &Error) {
        if !error.retriable {
            self.complain(doing, error);
        }
    }

    pub(crate) fn complain(&self, doing: &str, error: &Error) {
        self.history.lock().errors.push(format!("{doing}: {} ({error})", error.code.name()));
    }
}
