//! A deployment with a stream, and what must hold of it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::task::JoinHandle;
use wadi_api::fetch::{FetchRequest, PartitionReply, Position};
use wadi_api::produce::Append;
use wadi_api::record::ConsumedRecord;
use wadi_api::topic::{AlterOptions, TopicDescription, TopicSettings};
use wadi_api::{NewRecord, Record, Result};
use wadi_bridge::{Bridge, Report, Wake};
use wadi_core::env::{Metric, Metrics};
use wadi_core::{Log, Options};
use wadi_fanout::aggregate::unpack;
use wadi_fanout::envelope::Envelope;
use wadi_fanout::subscriber::{Origin, Subscriber, SubscriberOptions};
use wadi_sim::{Instance, Latency, World};

use crate::kinesis::Kinesis;

pub const RUN_MS: i64 = 59_000;

/// Records by partition.
pub type Partitions = BTreeMap<u32, Vec<Record>>;

#[derive(Clone)]
pub struct Rig {
    pub world: World,
    pub kinesis: Kinesis,
    pub log: Log,
    pub lags: Arc<Lags>,
}

#[derive(Default)]
pub struct Lags(pub Mutex<Vec<f64>>);

impl Metrics for Lags {
    fn record(&self, metric: Metric, value: f64) {
        self.0.lock().extend((metric == Metric::BridgeLagMs).then_some(value));
    }
}

pub async fn pass_ms(ms: u64) {
    tokio::time::sleep(Duration::from_millis(ms)).await;
}

pub fn fanout(on: bool) -> TopicSettings {
    TopicSettings { fanout: Some(on), ..TopicSettings::default() }
}

pub fn woken(topic: &str) -> Wake {
    Wake::Topics([topic.to_string()].into())
}

pub fn by_partition(records: impl IntoIterator<Item = ConsumedRecord>) -> Partitions {
    let mut partitions = Partitions::new();
    records.into_iter().for_each(|consumed| partitions.entry(consumed.partition).or_default().push(consumed.record));
    partitions
}

impl Rig {
    pub fn new(seed: u64, shards: u128) -> Self {
        let world = World::new(seed);
        world.set_latency(Latency::aws());
        let log = Log::new(world.env(), Options::default());
        Self { world, kinesis: Kinesis::new(seed, shards), log, lags: Arc::default() }
    }

    /// With one topic, `t`, whose fan-out is on.
    pub async fn with_topic(partitions: u32, shards: u128) -> Self {
        let rig = Self::new(1, shards);
        rig.create("t", partitions).await;
        rig
    }

    pub async fn create(&self, topic: &str, partitions: u32) {
        self.log.create_topic(topic, &TopicSettings { partitions: Some(partitions), ..fanout(true) }).await.unwrap();
    }

    pub async fn alter(&self, topic: &str, settings: TopicSettings) {
        self.log.alter_topic(topic, &settings, AlterOptions { force: true, dry_run: false }).await.unwrap();
    }

    pub async fn append(&self, topic: &str, records: impl IntoIterator<Item = NewRecord>) {
        self.log.produce(&Append::records(topic, records)).await.unwrap();
    }

    /// Gives each partition `count` values of about `bytes`, all different.
    pub async fn produce(&self, topic: &str, count: usize, bytes: usize) {
        let (partitions, now_ms) = (self.log.reload_topic(topic).await.unwrap().config.partitions, self.world.now_ms());
        let record = |partition, index| {
            NewRecord::new(format!("[{now_ms},{partition},{index},\"{}\"]", "x".repeat(bytes)))
                .with_partition(partition)
        };
        self.append(topic, (0..partitions).flat_map(|partition| (0..count).map(move |index| record(partition, index))))
            .await;
    }

    /// Produces often enough to keep a run tailing.
    pub async fn trickle(&self, topic: &str, times: usize) {
        for _ in 0..times {
            self.produce(topic, 1, 10).await;
            pass_ms(250).await;
        }
    }

    pub fn bridge(&self) -> (Instance, Bridge) {
        let instance = self.world.instance();
        let mut env = instance.env();
        env.metrics = self.lags.clone();
        let sink = Arc::new(self.kinesis.called_by(&instance));
        (instance, Bridge::new(Log::new(env, Options::default()), sink, wadi_bridge::Options::default()))
    }

    pub fn start(&self, bridge: &Bridge, wake: Wake) -> JoinHandle<Result<Report>> {
        let (bridge, until_ms) = (bridge.clone(), self.world.now_ms() + RUN_MS);
        tokio::spawn(async move { bridge.run(wake, until_ms).await })
    }

    /// One run on a new instance.
    pub async fn run(&self, wake: Wake) -> Report {
        self.start(&self.bridge().1, wake).await.unwrap().unwrap()
    }

    pub async fn publish(&self) {
        assert_eq!(self.run(Wake::Schedule).await.failures, BTreeMap::new());
    }

    pub fn subscriber(&self, consumer: &str) -> Subscriber {
        let origin = Arc::new(Direct(Log::new(self.world.env(), Options::default())));
        Subscriber::new(origin, Arc::new(self.kinesis.clone()), consumer, SubscriberOptions::default())
    }

    /// All that the log holds.
    pub async fn truth(&self, topic: &str) -> Partitions {
        let mut partitions = Partitions::new();
        for offsets in self.log.describe_topic(topic).await.unwrap().partitions {
            let mut next = offsets.start_offset;
            while next < offsets.end_offset {
                let request = FetchRequest::one(topic, offsets.partition, Position::Offset(next));
                let fetched = self.log.fetch(&request).await.unwrap().remove(0).result.unwrap();
                partitions.entry(offsets.partition).or_default().extend(fetched.records().unwrap());
                next = fetched.next_offset;
            }
        }
        partitions
    }

    /// With repeats, in the order of their landing.
    pub fn envelopes(&self, topic: &str) -> Vec<Envelope> {
        let landed = self.kinesis.state().landed.clone();
        let parts = landed.into_iter().flat_map(|entry| unpack(entry.data).unwrap());
        parts.map(|part| Envelope::parse(&part).unwrap()).filter(|envelope| envelope.topic == topic).collect()
    }

    /// Checks that the first appearances are the log's records in order, and gives how many repeats there are.
    pub async fn assert_published(&self, topic: &str) -> usize {
        let truth = self.truth(topic).await;
        let id = self.log.reload_topic(topic).await.unwrap().id.to_string();
        let (mut counts, mut repeats) = (BTreeMap::<u32, usize>::new(), 0);
        for Envelope { partition, pointer, record, .. } in
            self.envelopes(topic).into_iter().filter(|it| it.topic_id == id)
        {
            let index = truth[&partition].binary_search_by_key(&record.offset, |record| record.offset).unwrap();
            assert!(pointer || truth[&partition][index] == record, "{topic}/{partition}@{} differs", record.offset);
            let count = counts.entry(partition).or_default();
            assert!(index <= *count, "{topic}/{partition}@{} came before an earlier record", record.offset);
            if index == *count { *count += 1 } else { repeats += 1 }
        }
        assert_eq!(counts, truth.iter().map(|(partition, records)| (*partition, records.len())).collect());
        assert_eq!(self.kinesis.state().counts.misuses, 0);
        repeats
    }
}

/// All that comes in this long.
pub async fn receive(subscriber: &mut Subscriber, ms: u64) -> Result<Vec<ConsumedRecord>> {
    let (mut all, until) = (Vec::new(), tokio::time::Instant::now() + Duration::from_millis(ms));
    while let Ok(records) = tokio::time::timeout_at(until, subscriber.poll()).await {
        all.extend(records?);
    }
    Ok(all)
}

/// The log, with the retries that the client would add.
struct Direct(Log);

async fn retried<T, F: Future<Output = Result<T>>>(call: impl Fn() -> F) -> Result<T> {
    loop {
        match call().await {
            Err(error) if error.retriable => pass_ms(200).await,
            settled => return settled,
        }
    }
}

#[async_trait]
impl Origin for Direct {
    async fn offsets(&self, topic: &str) -> Result<TopicDescription> {
        retried(|| self.0.describe_topic(topic)).await
    }

    async fn fetch(&self, request: &FetchRequest) -> Result<Vec<PartitionReply>> {
        retried(|| self.0.fetch(request)).await
    }
}
