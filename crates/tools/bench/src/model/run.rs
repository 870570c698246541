//! One load, from an empty deployment to the last delivery.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::Serialize;
use tokio::task::JoinSet;
use wadi_api::batch::Batch;
use wadi_api::fetch::{FetchRequest, PartitionRequest, Position};
use wadi_api::{Written, limits};
use wadi_core::{Log, Options};
use wadi_cost::Invocations;
use wadi_sim::{Latency, Limits, Usage, World};

use super::function::{Function, sleep_until};
use super::load::{Load, Sender, TOPIC};
use crate::Percentiles;

/// Lambda's default for an account.
const CONCURRENCY: usize = 1_000;
/// How long after the load a consumer may take to catch up.
const DRAIN_MS: i64 = 120_000;

/// Rates and times leave out the warm-up; usage and billing do not.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Outcome {
    pub offered_per_second: f64,
    pub acknowledged_per_second: f64,
    pub acknowledged: usize,
    pub writers: usize,
    /// From a request's arrival to its acknowledgement.
    pub produce_ms: Percentiles,
    /// From asking for a ticket to knowing the offsets.
    pub commit_ms: Percentiles,
    /// From a request's arrival to a consumer's having its records.
    pub end_to_end_ms: Percentiles,
    #[serde(skip)]
    pub usage: Usage,
    #[serde(skip)]
    pub produce: Invocations,
    #[serde(skip)]
    pub fetch: Invocations,
    #[serde(skip)]
    pub maintain: Invocations,
}

struct Deployment {
    load: Load,
    batch: Batch,
    world: World,
    produce: Function,
    fetch: Function,
    maintain: Function,
    start_ms: i64,
    traffic: Mutex<Traffic>,
}

/// A partition and an offset.
type RecordAt = (u32, u64);

#[derive(Default)]
struct Traffic {
    /// By journal.
    idle_senders: BTreeMap<u32, Vec<Sender>>,
    /// When each acknowledged request arrived and was answered.
    acknowledged: Vec<(i64, i64)>,
    arrived_ms: BTreeMap<RecordAt, i64>,
    delivered_ms: Vec<(RecordAt, i64)>,
    /// The end of each partition, once the load is over.
    ends: Option<BTreeMap<u32, u64>>,
}

/// Panics unless every reader gets every acknowledged batch.
pub fn run(load: &Load) -> Outcome {
    wadi_sim::run(async {
        let world = World::new(load.seed);
        let admin = Log::new(world.env(), Options::default());
        admin.create_topic(TOPIC, &load.settings()).await.expect("the load's settings are valid");
        world.set_latency(Latency::aws());
        world.set_limits(Limits::aws());
        let before = world.usage();
        let deployment = Arc::new(Deployment {
            load: load.clone(),
            batch: load.batch(),
            produce: Function::new(&world, load, load.writers.unwrap_or(CONCURRENCY)),
            fetch: Function::new(&world, load, usize::MAX),
            maintain: Function::new(&world, load, usize::MAX),
            start_ms: world.now_ms(),
            traffic: Mutex::default(),
            world,
        });
        if load.writers.is_some() {
            deployment.produce.start_all();
        }
        let mut others = JoinSet::new();
        others.spawn(deployment.clone().maintain());
        for consumer in (0..load.readers).flat_map(|_| 0..load.consumers_per_reader) {
            others.spawn(deployment.clone().consume(consumer));
        }
        let offered = deployment.clone().offer().await;
        others.join_all().await;
        deployment.outcome(offered, deployment.world.usage() - before)
    })
}

impl Deployment {
    fn measured_ms(&self) -> Range<i64> {
        let start_ms = self.start_ms + i64::from(self.load.warm_up_seconds) * 1000;
        start_ms..start_ms + i64::from(self.load.seconds) * 1000
    }

    /// Gives the number of requests that arrived after the warm-up.
    async fn offer(self: Arc<Self>) -> usize {
        let (mut rng, measured) = (fastrand::Rng::with_seed(self.load.seed), self.measured_ms());
        // A Poisson process, held to its exact count.
        let mut arrivals = Vec::new();
        for span in [self.start_ms..measured.start, measured.clone()] {
            let count = (self.load.requests_per_second * (span.end - span.start) as f64 / 1000.0).round() as usize;
            arrivals.extend((0..count).map(|_| rng.i64(span.clone())));
        }
        arrivals.sort_unstable();
        let mut requests = JoinSet::new();
        for arrival_ms in &arrivals {
            sleep_until(&self.world, *arrival_ms).await;
            requests.spawn(self.clone().send(rng.u32(..self.load.journals), rng.u64(..)));
        }
        requests.join_all().await;
        sleep_until(&self.world, measured.end).await;
        let traffic = &mut *self.traffic.lock();
        traffic.ends = Some(traffic.arrived_ms.keys().map(|(partition, offset)| (*partition, offset + 1)).collect());
        arrivals.iter().filter(|arrival_ms| measured.contains(arrival_ms)).count()
    }

    async fn send(self: Arc<Self>, journal: u32, random: u64) {
        let arrived_ms = self.world.now_ms();
        let idle = self.traffic.lock().idle_senders.entry(journal).or_default().pop();
        let mut sender = idle.unwrap_or_else(|| Sender::new(random));
        let append = sender.request(&self.load, journal, &self.batch);
        let answer = self.produce.invoke(|log| async move { log.produce(&append).await }).await;
        let mut traffic = self.traffic.lock();
        match answer {
            Ok(reply) => {
                traffic.acknowledged.push((arrived_ms, self.world.now_ms()));
                for ack in reply.batches {
                    sender.acknowledge(ack.partition, ack.count);
                    traffic.arrived_ms.insert((ack.partition, ack.base_offset), arrived_ms);
                }
            }
            Err(error) if !error.retriable => panic!("a request failed for good: {error}"),
            Err(error) if error.written == Some(Written::No) => {}
            // Its sequences are in doubt.
            Err(_) => return,
        }
        traffic.idle_senders.entry(journal).or_default().push(sender);
    }

    async fn consume(self: Arc<Self>, consumer: u32) {
        let partitions = (consumer..self.load.partitions).step_by(self.load.consumers_per_reader as usize);
        let mut offsets: BTreeMap<u32, u64> = partitions.map(|partition| (partition, 0)).collect();
        loop {
            let is_read = |ends: &BTreeMap<u32, u64>| offsets.iter().all(|(at, offset)| ends.get(at) <= Some(offset));
            let left_ms = self.measured_ms().end - self.world.now_ms();
            if self.traffic.lock().ends.as_ref().is_some_and(is_read) {
                return;
            }
            assert!(left_ms > -DRAIN_MS, "a consumer did not catch up");
            let ask = |(partition, offset): (&u32, &u64)| PartitionRequest {
                topic: TOPIC.into(),
                partition: *partition,
                position: Position::Offset(*offset),
            };
            let wait_ms = (left_ms.max(100) as u64).min(limits::WAIT_MS);
            let request = FetchRequest { wait_ms, ..FetchRequest::new(offsets.iter().map(ask).collect()) };
            let replies = self.fetch.invoke(|log| async move { log.fetch(&request).await }).await;
            let (mut traffic, now_ms) = (self.traffic.lock(), self.world.now_ms());
            for reply in replies.into_iter().flatten() {
                let Ok(fetched) = reply.result else { continue };
                let places = fetched.batches.iter().map(|batch| (reply.partition, batch.base_offset()));
                traffic.delivered_ms.extend(places.map(|place| (place, now_ms)));
                offsets.insert(reply.partition, fetched.next_offset);
            }
        }
    }

    async fn maintain(self: Arc<Self>) {
        self.maintain.maintain(self.load.maintain_seconds).await;
    }

    fn outcome(&self, offered: usize, usage: Usage) -> Outcome {
        let (traffic, measured, seconds) = (self.traffic.lock(), self.measured_ms(), f64::from(self.load.seconds));
        let deliveries: Vec<(i64, i64)> = traffic
            .delivered_ms
            .iter()
            .filter_map(|(place, at_ms)| Some((*traffic.arrived_ms.get(place)?, *at_ms)))
            .collect();
        assert_eq!(deliveries.len(), traffic.arrived_ms.len() * self.load.readers as usize, "deliveries");
        let times = |spans: &[(i64, i64)]| {
            spans
                .iter()
                .filter(|(from_ms, _)| measured.contains(from_ms))
                .map(|(from, to)| (to - from) as f64)
                .collect()
        };
        let answered = traffic.acknowledged.iter().filter(|(_, answered_ms)| measured.contains(answered_ms)).count();
        let commits = self.produce.commits().into_iter().filter(|(from_ms, _)| measured.contains(from_ms));
        Outcome {
            offered_per_second: offered as f64 / seconds,
            acknowledged_per_second: answered as f64 / seconds,
            acknowledged: traffic.acknowledged.len(),
            writers: self.produce.instances(),
            produce_ms: times(&traffic.acknowledged),
            commit_ms: commits.map(|(_, ms)| ms).collect(),
            end_to_end_ms: times(&deliveries),
            usage,
            produce: self.produce.billed(),
            fetch: self.fetch.billed(),
            maintain: self.maintain.billed(),
        }
    }
}
