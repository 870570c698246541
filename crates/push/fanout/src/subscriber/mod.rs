//! Turns a stream's copy of the log back into each record once, in order.
//!
//! Offsets alone decide. A pushed record is given if it is its partition's next, and dropped if it is behind. Any
//! other is a sign to fetch, as is a record that the log has held for a while and the stream has not brought. So the
//! stream is joined at its latest record, and everything older comes from the log.

mod bookmark;
mod options;
mod pull;
mod reader;
mod receive;
mod register;
mod retry;
mod shard;
mod topic;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use bytes::Bytes;
use tokio::task::JoinSet;
use tokio::time::Instant;
use wadi_api::fetch::{FetchRequest, PartitionRequest, Position};
use wadi_api::record::ConsumedRecord;
use wadi_api::topic::TopicDescription;
use wadi_api::{Code, Error, Result};

pub use bookmark::Bookmark;
pub use options::SubscriberOptions;
pub use pull::Origin;

use crate::stream::Source;
use pull::{Check, Pulled};
use reader::StreamReader;
use topic::{PartitionState, Topic};

/// No further record is decoded once this much is ready.
const POLL_BYTES: usize = 1024 * 1024;

/// How a subscriber's records have come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Arrivals {
    /// Taken from the stream.
    pub pushed: u64,
    /// Taken from the log: a backlog, a pointer or a gap.
    pub fetched: u64,
    /// Dropped, because they had come before.
    pub duplicates: u64,
    /// Dropped, because they are not envelopes that this release can read.
    pub unreadable: u64,
}

/// Receives topics through one registered consumer of a stream.
pub struct Subscriber {
    origin: Arc<dyn Origin>,
    source: Arc<dyn Source>,
    consumer: String,
    options: SubscriberOptions,
    reader: Option<StreamReader>,
    topics: BTreeMap<String, Topic>,
    /// The stream's records, taken from the reader and not yet unpacked.
    pushed: VecDeque<Bytes>,
    ready: VecDeque<ConsumedRecord>,
    checks: BTreeMap<String, Check>,
    next_check: Instant,
    /// At most one task, so that a cancelled `poll` loses no work.
    pulling: JoinSet<(Check, Result<Pulled>)>,
    /// The last topic that was pulled, so that each has its turn.
    pulled: String,
    /// Whether the warning has been given since the last pushed record.
    warned_overdue: bool,
    arrivals: Arrivals,
}

impl Subscriber {
    /// Makes no call. The first subscription registers `consumer` unless it exists, and waits until it is active.
    pub fn new(origin: Arc<dyn Origin>, source: Arc<dyn Source>, consumer: &str, options: SubscriberOptions) -> Self {
        Self {
            origin,
            source,
            consumer: consumer.into(),
            next_check: Instant::now() + options.check_every,
            options,
            reader: None,
            topics: BTreeMap::new(),
            pushed: VecDeque::new(),
            ready: VecDeque::new(),
            checks: BTreeMap::new(),
            pulling: JoinSet::new(),
            pulled: String::new(),
            warned_overdue: false,
            arrivals: Arrivals::default(),
        }
    }

    /// Receives every partition of a topic from `from`, and any that it gains later from their start.
    pub async fn subscribe(&mut self, topic: &str, from: Position) -> Result<()> {
        let described = self.describe(topic).await?;
        let partitions = described.partitions.iter();
        let states = match from {
            Position::Earliest => partitions.map(|offsets| PartitionState::earliest(offsets.start_offset)).collect(),
            Position::Latest => partitions.map(|offsets| PartitionState::at(offsets.end_offset)).collect(),
            position => self.locate(&described, position).await?,
        };
        self.add(&described, states).await
    }

    /// Goes on from a [bookmark](Self::bookmark).
    pub async fn resume(&mut self, bookmark: &Bookmark) -> Result<()> {
        let described = self.describe(&bookmark.topic).await?;
        if described.summary.id != bookmark.topic_id {
            return Err(Error::replaced_topic(&bookmark.topic));
        }
        for (partition, offset) in (0..).zip(&bookmark.offsets) {
            if described.partitions.get(partition as usize).is_none_or(|offsets| *offset > offsets.end_offset) {
                let detail = format!("the bookmark is past the end of partition {partition} of {:?}", bookmark.topic);
                return Err(Error::new(Code::OffsetOutOfRange, detail).at(&bookmark.topic, partition));
            }
        }
        self.add(&described, bookmark.offsets.iter().copied().map(PartitionState::at).collect()).await
    }

    pub fn unsubscribe(&mut self, topic: &str) {
        self.topics.remove(topic);
        self.checks.remove(topic);
        self.ready.retain(|consumed| *consumed.topic != *topic);
        if self.pulled == topic {
            self.pulling = JoinSet::new();
        }
    }

    /// The position after all that `poll` has given. `None` if the topic is not subscribed.
    pub fn bookmark(&self, topic: &str) -> Option<Bookmark> {
        let known = self.topics.get(topic)?;
        let mut offsets = known.offsets();
        for consumed in self.ready.iter().rev().filter(|consumed| *consumed.topic == *topic) {
            offsets[consumed.partition as usize] = consumed.record.offset;
        }
        Some(Bookmark::new(topic, &known.id, offsets))
    }

    pub fn arrivals(&self) -> Arrivals {
        self.arrivals
    }

    /// Waits for the next records, which are in order within each partition.
    ///
    /// Cancelling the call loses nothing, and after an error it can be made again. After `fenced` that takes the
    /// consumer back from whoever took it over.
    pub async fn poll(&mut self) -> Result<Vec<ConsumedRecord>> {
        self.poll_at_most(usize::MAX).await
    }

    /// [`Self::poll`], which keeps whatever is beyond `most` records for the next call.
    pub async fn poll_at_most(&mut self, most: usize) -> Result<Vec<ConsumedRecord>> {
        if self.topics.is_empty() {
            return Err(Error::invalid("subscribe to a topic before polling"));
        }
        while self.ready.is_empty() && most > 0 {
            self.step().await?;
        }
        Ok(self.ready.drain(..most.min(self.ready.len())).collect())
    }

    async fn describe(&self, topic: &str) -> Result<TopicDescription> {
        register::check_name(&self.consumer)?;
        let described = self.origin.offsets(topic).await?;
        if !described.summary.config.fanout {
            let detail = format!("topic {topic:?} is not pushed; turn its fanout setting on, or pull it");
            return Err(Error::invalid(detail));
        }
        Ok(described)
    }

    async fn locate(&self, described: &TopicDescription, position: Position) -> Result<Vec<PartitionState>> {
        let wanted = |partition| PartitionRequest { topic: described.summary.name.clone(), partition, position };
        let partitions = described.partitions.iter().map(|offsets| wanted(offsets.partition)).collect();
        let request = FetchRequest { max_records: 0, ..FetchRequest::new(partitions) };
        let replies = pull::fetch(&*self.origin, &request).await?;
        replies.into_iter().map(|reply| Ok(PartitionState::at(reply.result?.offset))).collect()
    }

    async fn add(&mut self, described: &TopicDescription, states: Vec<PartitionState>) -> Result<()> {
        let name = &described.summary.name;
        let mut topic = Topic::new(described, states);
        topic.confirm(described)?;
        self.connect().await?;
        self.unsubscribe(name);
        self.topics.insert(name.clone(), topic);
        self.schedule_check(name.clone(), Check::CatchUp);
        Ok(())
    }
}
