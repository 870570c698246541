//! One process: its clock, its randomness and its connections to the stores.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;
use wadi_core::env::{Clock, Env, NoMetrics, SeededRandom};
use wadi_core::store::{
    Action, Condition, Consistency, Item, Key, ObjectError, ObjectPage, ObjectStore, Page, Query, Table, TableError,
    Update,
};

use crate::call::Outcome;
use crate::server::{self, pause};
use crate::{Bucket, EXPRESS_ZONES, Request, World};

#[derive(Clone)]
pub struct Instance {
    pub(crate) world: World,
    id: u64,
    random: Arc<SeededRandom>,
    status: Arc<Mutex<Status>>,
}

#[derive(Default)]
struct Status {
    skew_ms: i64,
    thaw_ms: i64,
    killed: bool,
    link_free_ms: f64,
}

impl Instance {
    pub(crate) fn new(world: World, id: u64, seed: u64, skew_ms: i64) -> Self {
        let status = Arc::new(Mutex::new(Status { skew_ms, ..Status::default() }));
        Self { world, id, random: Arc::new(SeededRandom::new(seed)), status }
    }

    pub fn id(&self) -> u64 {
        self.id
    }

    /// Its `express` store is the bucket in zone 0. For a quorum, build one on [`Self::express_zones`].
    pub fn env(&self) -> Env {
        Env {
            objects: self.bucket(Bucket::Standard),
            express: Some(self.bucket(Bucket::Express(0))),
            table: Arc::new(self.clone()),
            clock: Arc::new(self.clone()),
            random: self.random.clone(),
            metrics: Arc::new(NoMetrics),
        }
    }

    pub fn bucket(&self, bucket: Bucket) -> Arc<dyn ObjectStore> {
        Arc::new(Objects { instance: self.clone(), bucket })
    }

    pub fn express_zones(&self) -> Vec<Arc<dyn ObjectStore>> {
        (0..EXPRESS_ZONES).map(|zone| self.bucket(Bucket::Express(zone))).collect()
    }

    /// Sets how far its clock is ahead of the world's.
    pub fn set_skew_ms(&self, skew_ms: i64) {
        self.status.lock().skew_ms = skew_ms;
    }

    /// For this long its calls and sleeps neither start nor return. Calls already sent still land.
    pub fn freeze(&self, duration: Duration) {
        self.world.state().usage.faults.freezes += 1;
        let mut status = self.status.lock();
        status.thaw_ms = status.thaw_ms.max(self.world.now_ms().saturating_add(duration.as_millis() as i64));
    }

    /// None of its calls or sleeps ever starts or returns again. Calls already sent still land.
    pub fn kill(&self) {
        self.world.state().usage.faults.kills += 1;
        self.status.lock().killed = true;
    }

    /// Returns when the instance is neither frozen nor dead.
    pub async fn running(&self) {
        loop {
            if self.status.lock().killed {
                return std::future::pending().await;
            }
            let left_ms = self.status.lock().thaw_ms - self.world.now_ms();
            if left_ms <= 0 {
                return;
            }
            pause(left_ms as u64).await;
        }
    }

    /// Queues `bytes` on the instance's link, and says how many milliseconds from now they are through.
    pub(crate) fn transfer_ms(&self, bytes: usize) -> u64 {
        let Some(rate) = self.world.state().latency.network_bytes_per_second else { return 0 };
        let now_ms = self.world.now_ms() as f64;
        let mut status = self.status.lock();
        status.link_free_ms = status.link_free_ms.max(now_ms) + bytes as f64 * 1000.0 / rate;
        (status.link_free_ms - now_ms).round() as u64
    }

    async fn call(&self, request: Request) -> Outcome {
        self.running().await;
        let outcome = server::send(self, request).await;
        self.running().await;
        outcome
    }
}

#[async_trait]
impl Clock for Instance {
    fn now_ms(&self) -> i64 {
        self.world.now_ms() + self.status.lock().skew_ms
    }

    async fn sleep(&self, duration: Duration) {
        self.running().await;
        tokio::time::sleep(duration).await;
        self.running().await;
    }
}

#[async_trait]
impl Table for Instance {
    async fn get(&self, key: &Key, consistency: Consistency) -> Result<Option<Item>, TableError> {
        Ok(self.call(Request::Get(key.clone(), consistency)).await?.item)
    }

    async fn put(&self, key: &Key, item: Item, condition: Condition) -> Result<(), TableError> {
        self.call(Request::Write(Action::Put(key.clone(), item, condition))).await?;
        Ok(())
    }

    async fn update(&self, key: &Key, update: Update, condition: Condition) -> Result<Item, TableError> {
        Ok(self.call(Request::Write(Action::Update(key.clone(), update, condition))).await?.item.unwrap_or_default())
    }

    async fn delete(&self, key: &Key, condition: Condition) -> Result<(), TableError> {
        self.call(Request::Write(Action::Delete(key.clone(), condition))).await?;
        Ok(())
    }

    async fn query(&self, query: &Query) -> Result<Page, TableError> {
        Ok(self.call(Request::Query(query.clone())).await?.page)
    }

    async fn transact(&self, actions: Vec<Action>) -> Result<(), TableError> {
        self.call(Request::Transact(actions)).await?;
        Ok(())
    }

    async fn scan(&self, after: Option<Key>) -> Result<Page, TableError> {
        Ok(self.call(Request::Scan(after)).await?.page)
    }
}

struct Objects {
    instance: Instance,
    bucket: Bucket,
}

#[async_trait]
impl ObjectStore for Objects {
    async fn put(&self, key: &str, body: Bytes) -> Result<(), ObjectError> {
        self.instance.call(Request::PutObject { bucket: self.bucket, key: key.into(), body }).await?;
        Ok(())
    }

    async fn get(&self, key: &str, range: Option<Range<u64>>) -> Result<Bytes, ObjectError> {
        Ok(self.instance.call(Request::GetObject { bucket: self.bucket, key: key.into(), range }).await?.body)
    }

    async fn delete(&self, keys: &[String]) -> Result<(), ObjectError> {
        for keys in keys.chunks(1000) {
            self.instance.call(Request::DeleteObjects { bucket: self.bucket, keys: keys.to_vec() }).await?;
        }
        Ok(())
    }

    async fn list(&self, prefix: &str, token: Option<String>) -> Result<ObjectPage, ObjectError> {
        Ok(self
            .instance
            .call(Request::ListObjects { bucket: self.bucket, prefix: prefix.into(), token })
            .await?
            .listing)
    }
}
