use std::collections::BTreeMap;
use std::time::Duration;

use wadi_api::fetch::{FetchRequest, Position};
use wadi_api::group::{Membership, Poll};
use wadi_api::produce::Append;
use wadi_api::topic::{AlterOptions, TopicSettings};
use wadi_api::{Code, NewRecord, Record, Result};
use wadi_core::{Log, Options};
use wadi_groups::{Groups, Polled, Queues, Transactions};
use wadi_sim::World;

pub fn instance(world: &World) -> Groups {
    Groups::new(Log::new(world.env(), Options::default()))
}

/// The other services of the same instance.
pub trait Services {
    fn queues(&self) -> Queues;
    fn transactions(&self) -> Transactions;
}

impl Services for Groups {
    fn queues(&self) -> Queues {
        Queues::new(self.log().clone())
    }

    fn transactions(&self) -> Transactions {
        Transactions::new(self.log().clone())
    }
}

/// A world with topic `t`, and one instance.
pub async fn setup(partitions: u32) -> (World, Groups) {
    let world = World::new(1);
    let groups = instance(&world);
    create(&groups, "t", partitions).await;
    (world, groups)
}

pub async fn setup_at_level_2(partitions: u32) -> (World, Groups) {
    let (world, groups) = setup(partitions).await;
    groups.log().raise_format_level(2).await.unwrap();
    (world, groups)
}

pub async fn create(groups: &Groups, topic: &str, partitions: u32) {
    groups.log().create_topic(topic, &TopicSettings::with_partitions(partitions)).await.unwrap();
}

pub async fn grow(groups: &Groups, topic: &str, partitions: u32) -> Result<()> {
    let options = AlterOptions { force: true, dry_run: false };
    groups.log().alter_topic(topic, &TopicSettings::with_partitions(partitions), options).await.map(drop)
}

/// Writes `count` records to each of these partitions.
pub async fn fill(groups: &Groups, topic: &str, partitions: impl IntoIterator<Item = u32>, count: usize) {
    let records =
        |partition| (0..count).map(move |number| NewRecord::new(number.to_string()).with_partition(partition));
    groups.log().produce(&Append::records(topic, partitions.into_iter().flat_map(records))).await.unwrap();
}

/// By partition.
pub async fn read(groups: &Groups, topic: &str) -> Vec<Vec<Record>> {
    let mut all = Vec::new();
    for bounds in groups.log().describe_topic(topic).await.unwrap().partitions {
        let (mut records, mut offset) = (Vec::new(), bounds.start_offset);
        while offset < bounds.end_offset {
            let request = FetchRequest::one(topic, bounds.partition, Position::Offset(offset));
            let fetched = groups.log().fetch(&request).await.unwrap().remove(0).result.unwrap();
            records.extend(fetched.records().unwrap());
            offset = fetched.next_offset;
        }
        all.push(records);
    }
    all
}

pub fn text(record: &Record) -> String {
    String::from_utf8(record.value.clone().unwrap().into()).unwrap()
}

pub fn header(record: &Record, key: &str) -> Option<String> {
    let value = record.headers.iter().rfind(|header| header.key == key)?.value.clone()?;
    Some(String::from_utf8(value.into()).unwrap())
}

pub async fn sleep_ms(ms: u64) {
    #[allow(clippy::disallowed_methods, reason = "the test itself runs on the runtime's paused clock")]
    tokio::time::sleep(Duration::from_millis(ms)).await;
}

#[track_caller]
pub fn fails<T>(result: Result<T>, code: Code, saying: &str) {
    let Err(error) = result else { panic!("expected {code:?}") };
    assert!(error.code == code && error.detail.contains(saying), "{error:?}");
}

/// The committed offsets of group `g`, in order of topic and partition.
pub async fn committed(groups: &Groups) -> Vec<u64> {
    groups.offsets("g").await.unwrap().iter().map(|one| one.offset).collect()
}

/// The offsets that a poll delivers, by topic and partition.
pub fn delivered(polled: &Polled) -> BTreeMap<(String, u32), Vec<u64>> {
    let read = polled.partitions.iter().filter_map(|reply| {
        let fetched = reply.result.as_ref().ok()?;
        let offsets = fetched.records().unwrap().into_iter().map(|record| record.offset);
        Some(((reply.topic.clone(), reply.partition), offsets.filter(|offset| *offset < fetched.next_offset).collect()))
    });
    read.collect()
}

/// A member of group `g` that polls as a curl loop does.
#[derive(Clone)]
pub struct Member {
    pub request: Poll,
    pub last: Membership,
    pub lost: Vec<u32>,
}

impl Member {
    pub fn of(topics: &[&str]) -> Self {
        let topics = topics.iter().map(|topic| topic.to_string()).collect();
        Self { request: Poll { topics, ..Poll::default() }, last: Membership::default(), lost: Vec::new() }
    }

    pub fn with(mut self, change: impl FnOnce(&mut Poll)) -> Self {
        change(&mut self.request);
        self
    }

    /// Commits only when told to.
    pub fn manual(self) -> Self {
        self.with(|poll| poll.commit = Some(Vec::new()))
    }

    /// Gives the partition and offset of each record, in order.
    pub async fn try_poll(&mut self, groups: &Groups) -> Result<Vec<(u32, u64)>> {
        Ok(self.take(groups.poll("g", &self.request).await?))
    }

    pub fn take(&mut self, mut polled: Polled) -> Vec<(u32, u64)> {
        polled.limit_records();
        self.lost = polled.lost.iter().flat_map(|lost| lost.partitions.clone()).collect();
        self.last = polled.membership();
        self.request.cursor = Some(self.last.cursor.clone());
        let all = delivered(&polled).into_iter();
        all.flat_map(|((_, partition), offsets)| offsets.into_iter().map(move |at| (partition, at))).collect()
    }

    pub async fn poll(&mut self, groups: &Groups) -> Vec<(u32, u64)> {
        self.try_poll(groups).await.unwrap()
    }

    pub fn owned(&self, topic: &str) -> Vec<u32> {
        self.last.assignment.iter().filter(|one| one.topic == topic).flat_map(|one| one.partitions.clone()).collect()
    }
}

/// Lets everyone poll until nothing is on the move.
pub async fn settle(groups: &Groups, members: &mut [Member]) {
    for _ in 0..3 {
        for member in &mut *members {
            member.poll(groups).await;
        }
    }
    assert!(!groups.describe("g").await.unwrap().rebalancing);
}
