//! A deployment with the topic `t`, and ways to look at it.

use std::collections::BTreeSet;
use std::time::Duration;

use bytes::Bytes;
use tokio::task::JoinHandle;
use wadi_api::batch::Batch;
use wadi_api::fetch::{FetchRequest, Fetched, Position};
use wadi_api::produce::Append;
use wadi_api::{NewRecord, Record, Result};
use wadi_core::format::JournalId;
use wadi_core::journal::Head;
use wadi_core::store::Action;
use wadi_core::{Log, Options};
use wadi_maintain::{Maintainer, Report, Settings};
use wadi_sim::{Bucket, Call, Request, World};

pub const GRACE_MS: i64 = 600_000;
pub const HOUR_MS: i64 = 3_600_000;
pub const DAY_MS: i64 = 24 * HOUR_MS;

pub async fn sleep(ms: i64) {
    #[allow(clippy::disallowed_methods, reason = "time is virtual here")]
    tokio::time::sleep(Duration::from_millis(ms as u64)).await;
}

pub fn to(partition: u32, value: &str) -> NewRecord {
    NewRecord::new(value.to_owned()).with_partition(partition)
}

pub fn keyed(key: &str, value: Option<&str>) -> NewRecord {
    NewRecord { value: value.map(|value| value.to_owned().into()), ..NewRecord::default() }.with_key(key.to_owned())
}

/// A value that does not compress.
pub fn noise(seed: u64, bytes: usize) -> Bytes {
    let mut value = vec![0; bytes];
    fastrand::Rng::with_seed(seed).fill(&mut value);
    value.into()
}

pub fn text(bytes: &Option<Bytes>) -> String {
    String::from_utf8_lossy(bytes.as_deref().unwrap_or(b"-")).into()
}

pub fn uploads(prefix: &'static str) -> impl FnMut(&Call) -> bool + Send {
    move |call| matches!(&call.request, Request::PutObject { key, .. } if key.starts_with(prefix))
}

pub fn puts(prefix: &'static str) -> impl FnMut(&Call) -> bool + Send {
    move |call| {
        call.request.actions().iter().any(|one| matches!(one, Action::Put(key, ..) if key.pk.starts_with(prefix)))
    }
}

pub async fn fetch(log: &Log, topic: &str, partition: u32, position: Position) -> Result<Fetched> {
    log.fetch(&FetchRequest::one(topic, partition, position)).await?.remove(0).result
}

pub async fn read_all(log: &Log, topic: &str, partition: u32) -> Vec<Record> {
    let (mut records, mut position) = (Vec::new(), Position::Earliest);
    loop {
        let fetched = fetch(log, topic, partition, position).await.unwrap();
        records.extend(fetched.records().unwrap());
        if fetched.next_offset == fetched.end_offset {
            return records;
        }
        position = Position::Offset(fetched.next_offset);
    }
}

pub fn set_format_level(world: &World, level: u32) {
    let item = wadi_core::store::Item::default().with("format_level", i64::from(level));
    world.set_item(&wadi_core::format::keys::deployment(), item);
}

/// Every record in every WAL object and segment, found without the index.
pub fn records_in_buckets(world: &World) -> Vec<Record> {
    let mut records = Vec::new();
    let buckets = [Bucket::Standard, Bucket::Express(0), Bucket::Express(1), Bucket::Express(2)];
    for (_, body) in
        buckets.into_iter().flat_map(|bucket| world.objects(bucket)).filter(|(key, _)| !key.starts_with("state/"))
    {
        let header_bytes = 8 + u32::from_be_bytes(body[4..8].try_into().unwrap()) as usize;
        for batch in Batch::parse_all(body.slice(header_bytes..)).unwrap() {
            records.extend(batch.records().unwrap());
        }
    }
    records
}

#[derive(Clone)]
pub struct Stack {
    pub world: World,
    /// A warm instance.
    pub log: Log,
    pub settings: Settings,
}

impl Stack {
    pub fn on(world: World) -> Self {
        Self { log: Log::new(world.env(), Options::default()), world, settings: Settings::default() }
    }

    pub async fn new(settings: &str) -> Self {
        let stack = Self::on(World::new(1));
        stack.create("t", settings).await;
        stack
    }

    pub async fn create(&self, topic: &str, settings: &str) {
        self.log.create_topic(topic, &serde_json::from_str(settings).unwrap()).await.unwrap();
    }

    pub async fn alter(&self, settings: &str) {
        self.log.alter_topic("t", &serde_json::from_str(settings).unwrap(), Default::default()).await.unwrap();
    }

    pub fn cold(&self) -> Log {
        Log::new(self.world.env(), Options::default())
    }

    pub async fn produce(&self, records: impl IntoIterator<Item = NewRecord>) {
        self.log.produce(&Append::records("t", records)).await.unwrap();
    }

    /// On a new instance, with time to outlast any stall.
    pub fn start_pass(&self) -> JoinHandle<Report> {
        let (maintainer, deadline_ms) =
            (Maintainer::new(self.cold(), self.settings), self.world.now_ms() + 1000 * DAY_MS);
        tokio::spawn(async move { maintainer.run(deadline_ms).await.unwrap() })
    }

    pub async fn pass(&self) -> Report {
        let report = self.start_pass().await.unwrap();
        assert!(report.failures.is_empty() && !report.unfinished, "{report:?}");
        report
    }

    /// Waits until a merge is due, and makes a pass.
    pub async fn merge(&self) -> Report {
        sleep(GRACE_MS / 2).await;
        self.pass().await
    }

    /// A pass every five minutes.
    pub async fn maintain_for(&self, ms: i64) {
        for _ in 0..ms / (GRACE_MS / 2) {
            self.merge().await;
        }
    }

    /// Maintains until all garbage must be gone, and checks that it is.
    pub async fn come_to_rest(&self) {
        self.maintain_for(4 * HOUR_MS).await;
        let findings = wadi_maintain::check(&self.log).await.unwrap();
        assert!(findings.is_clean() && findings.objects_awaiting_deletion == 0, "{findings:#?}");
    }

    pub async fn records(&self, partition: u32) -> Vec<Record> {
        read_all(&self.cold(), "t", partition).await
    }

    pub async fn values(&self, partition: u32) -> Vec<String> {
        self.records(partition).await.iter().map(|record| text(&record.value)).collect()
    }

    pub async fn start_offset(&self, partition: u32) -> u64 {
        self.log.describe_topic("t").await.unwrap().partitions[partition as usize].start_offset
    }

    pub async fn journal(&self) -> JournalId {
        self.log.topic("t").await.unwrap().journal_of(0)
    }

    pub async fn head(&self) -> Head {
        self.cold().journal(self.journal().await).read_head().await.unwrap().unwrap()
    }

    pub fn objects(&self, prefix: &str) -> Vec<String> {
        self.world.objects(Bucket::Standard).into_keys().filter(|key| key.starts_with(prefix)).collect()
    }

    pub fn items(&self, prefix: &str) -> usize {
        self.world.items().keys().filter(|key| key.pk.starts_with(prefix)).count()
    }

    pub fn stored_values(&self) -> BTreeSet<String> {
        records_in_buckets(&self.world).iter().map(|record| text(&record.value)).collect()
    }
}
