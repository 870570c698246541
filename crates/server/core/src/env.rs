//! Everything through which the log reaches the world.

use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use async_trait::async_trait;
use parking_lot::Mutex;
use wadi_util::{Backoff, jitter_ms};

use crate::store::{ObjectStore, Table};

#[async_trait]
pub trait Clock: Send + Sync {
    /// Wall-clock milliseconds since the epoch. Instances may disagree, and it runs on through a freeze.
    fn now_ms(&self) -> i64;
    async fn sleep(&self, duration: Duration);
}

pub trait Random: Send + Sync {
    /// Ids and secrets come from here, so outside a simulation it is unpredictable.
    fn next_u64(&self) -> u64;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Metric {
    UploadMs,
    CommitMs,
    ReadMs,
    BytesIn,
    BytesOut,
    Holes,
    Throttles,
    MergeLagMs,
    BridgeLagMs,
    GroupLagRecords,
    AppendToFetchMs,
    DeadLetters,
    TriggerLagMs,
    TriggerErrors,
    TriggerDeadLetters,
    TriggerLoops,
}

pub trait Metrics: Send + Sync {
    fn record(&self, metric: Metric, value: f64);
}

#[derive(Clone)]
pub struct Env {
    pub objects: Arc<dyn ObjectStore>,
    /// Takes the WAL objects of `express` topics, if the deployment has such buckets.
    pub express: Option<Arc<dyn ObjectStore>>,
    pub table: Arc<dyn Table>,
    pub clock: Arc<dyn Clock>,
    pub random: Arc<dyn Random>,
    pub metrics: Arc<dyn Metrics>,
}

impl Env {
    /// These stores, with the system's clock and randomness, and no metrics.
    pub fn system(objects: Arc<dyn ObjectStore>, table: Arc<dyn Table>) -> Self {
        Self {
            objects,
            express: None,
            table,
            clock: Arc::new(SystemClock),
            random: Arc::new(SystemRandom),
            metrics: Arc::new(NoMetrics),
        }
    }

    pub fn now_ms(&self) -> i64 {
        self.clock.now_ms()
    }

    pub async fn sleep_ms(&self, ms: i64) {
        self.clock.sleep(Duration::from_millis(ms.max(0) as u64)).await;
    }

    /// Sleeps for between half of `ms` and all of it, so that rivals drift apart.
    pub async fn sleep_about_ms(&self, ms: i64) {
        self.sleep_ms(jitter_ms(ms.max(0) as u64, self.random.next_u64()) as i64).await;
    }

    pub async fn pause(&self, backoff: &mut Backoff) {
        self.clock.sleep(backoff.next(self.random.next_u64())).await;
    }

    /// Whether `since_ms` is less than `span_ms` ago. A clock that went backwards says no.
    pub fn within(&self, since_ms: i64, span_ms: i64) -> bool {
        (0..span_ms).contains(&self.now_ms().saturating_sub(since_ms))
    }

    /// Gives up on `work` at a wall-clock deadline.
    pub fn until<T>(&self, deadline_ms: i64, work: impl Future<Output = T>) -> impl Future<Output = Option<T>> {
        // Held inline, the work would take twice its size at each level of nesting, and overflow stacks.
        let work = Box::pin(work);
        async move {
            tokio::select! {
                biased;
                done = work => Some(done),
                () = self.sleep_ms(deadline_ms.saturating_sub(self.now_ms())) => None,
            }
        }
    }

    /// Puts a random item first, and keeps the others in turn.
    pub fn rotate_randomly<T>(&self, items: &mut [T]) {
        items.rotate_left(self.random.next_u64() as usize % items.len().max(1));
    }

    pub fn random_bytes<const N: usize>(&self) -> [u8; N] {
        let mut bytes = [0; N];
        for chunk in bytes.chunks_mut(8) {
            chunk.copy_from_slice(&self.random.next_u64().to_le_bytes()[..chunk.len()]);
        }
        bytes
    }
}

pub struct SystemClock;

#[async_trait]
#[allow(clippy::disallowed_methods, reason = "this is the seam")]
impl Clock for SystemClock {
    fn now_ms(&self) -> i64 {
        SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as i64)
    }

    async fn sleep(&self, duration: Duration) {
        tokio::time::sleep(duration).await;
    }
}

pub struct SystemRandom;

impl Random for SystemRandom {
    fn next_u64(&self) -> u64 {
        getrandom::u64().expect("the operating system provides randomness")
    }
}

/// Repeatable randomness, for simulations.
pub struct SeededRandom(Mutex<fastrand::Rng>);

impl SeededRandom {
    pub fn new(seed: u64) -> Self {
        Self(Mutex::new(fastrand::Rng::with_seed(seed)))
    }
}

impl Random for SeededRandom {
    fn next_u64(&self) -> u64 {
        self.0.lock().u64(..)
    }
}

pub struct NoMetrics;

impl Metrics for NoMetrics {
    fn record(&self, _: Metric, _: f64) {}
}
