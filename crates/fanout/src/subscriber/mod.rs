//! Turns a stream's copy of the log back into each record once, in order.
//!
//! Offsets alone decide. A pushed record is given if it is its partition's next, and dropped if it is behind. Any
//! other is a sign to fetch, as is a record that the log has held for a while and the stream has not brought. So the
//! stream is joined at its latest record, and everything older comes from the log.

mod bookmark;
mod feed;
mod patience;
mod pull;
mod register;
mod shard;
mod topic;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};
use wadi_api::fetch::{FetchRequest, PartitionRequest, Position};
use wadi_api::record::ConsumedRecord;
use wadi_api::topic::TopicDescription;
use wadi_api::{Code, Error, Result};

pub use bookmark::Bookmark;
pub use pull::Origin;

use crate::aggregate;
use crate::envelope::Envelope;
use crate::stream::Source;
use feed::Feed;
use pull::{Check, Pulled};
use shard::Note;
use topic::{Place, Topic, Verdict};

#[derive(Clone, Debug)]
#[must_use]
pub struct SubscriberOptions {
    check_every: Duration,
}

impl Default for SubscriberOptions {
    fn default() -> Self {
        Self { check_every: Duration::from_secs(10) }
    }
}

impl SubscriberOptions {
    /// How often the log is asked for its end offsets. A record that the stream fails to bring is fetched within two
    /// such periods. The default is 10 s.
    pub fn check_every(mut self, period: Duration) -> Self {
        self.check_every = period.clamp(Duration::from_millis(100), Duration::from_secs(24 * 60 * 60));
        self
    }
}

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
    feed: Option<Feed>,
    topics: BTreeMap<String, Topic>,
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
            feed: None,
            topics: BTreeMap::new(),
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
        let places = match from {
            Position::Earliest => partitions.map(|offsets| Place::earliest(offsets.start_offset)).collect(),
            Position::Latest => partitions.map(|offsets| Place::at(offsets.end_offset)).collect(),
            position => self.locate(&described, position).await?,
        };
        self.add(&described, places).await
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
        self.add(&described, bookmark.offsets.iter().copied().map(Place::at).collect()).await
    }

    pub fn unsubscribe(&mut self, topic: &str) {
        self.topics.remove(topic);
        self.checks.remove(topic);
        self.ready.retain(|consumed| *consumed.topic != *topic);
        if self.pulled == topic {
            self.pulling = JoinSet::new();
        }
    }

    /// The place after all that `poll` has given. `None` if the topic is not subscribed.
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
            return Err(Error::invalid(format!(
                "topic {topic:?} is not pushed; turn its fanout setting on, or pull it"
            )));
        }
        Ok(described)
    }

    async fn locate(&self, described: &TopicDescription, position: Position) -> Result<Vec<Place>> {
        let ask = |partition| PartitionRequest { topic: described.summary.name.clone(), partition, position };
        let partitions = described.partitions.iter().map(|offsets| ask(offsets.partition)).collect();
        let request = FetchRequest { max_records: 0, ..FetchRequest::new(partitions) };
        pull::fetch(&*self.origin, &request)
            .await?
            .into_iter()
            .map(|reply| Ok(Place::at(reply.result?.offset)))
            .collect()
    }

    async fn add(&mut self, described: &TopicDescription, places: Vec<Place>) -> Result<()> {
        let name = &described.summary.name;
        let mut topic = Topic::new(described, places);
        topic.confirm(described)?;
        self.connect().await?;
        self.unsubscribe(name);
        self.topics.insert(name.clone(), topic);
        self.ask(name.clone(), Check::CatchUp);
        Ok(())
    }

    async fn connect(&mut self) -> Result<&mut Feed> {
        let feed = match self.feed.take() {
            Some(feed) => feed,
            None => {
                let feed = Feed::open(self.source.clone(), &self.consumer).await?;
                self.ask_all(Check::CatchUp);
                feed
            }
        };
        Ok(self.feed.insert(feed))
    }

    fn ask(&mut self, topic: String, check: Check) {
        let asked = self.checks.entry(topic).or_insert(check);
        *asked = check.max(*asked);
    }

    fn ask_all(&mut self, check: Check) {
        self.topics.keys().cloned().collect::<Vec<_>>().into_iter().for_each(|topic| self.ask(topic, check));
    }

    /// Pushed records wait while a fetch runs. They then follow on from it, and so a catch-up ends.
    async fn step(&mut self) -> Result<()> {
        if let Some(joined) = self.pulling.join_next().await {
            let (check, pulled) =
                joined.map_err(|error| Error::new(Code::Internal, format!("a fetch did not finish: {error}")))?;
            let pulled = pulled.inspect_err(|_| self.ask(self.pulled.clone(), check))?;
            return self.absorb(check, pulled);
        }
        for topic in self.topics.values_mut() {
            if let Some(records) = topic.next_fetched()? {
                self.arrivals.fetched += records.len() as u64;
                self.ready.extend(records);
                return Ok(());
            }
        }
        // Only those that wait now, so that a busy stream cannot put off a fetch for ever.
        for _ in 0..self.connect().await?.notes.len() {
            let note = self.feed.as_mut().and_then(|feed| feed.notes.try_recv().ok());
            self.take(note)?;
        }
        if Instant::now() >= self.next_check {
            self.next_check = Instant::now() + self.options.check_every;
            self.ask_all(Check::Routine);
        }
        if self.start_pull() || !self.ready.is_empty() {
            return Ok(());
        }
        let next_check = self.next_check;
        let notes = &mut self.connect().await?.notes;
        tokio::select! {
            biased;
            note = notes.recv() => self.take(note),
            () = sleep_until(next_check) => Ok(()),
        }
    }

    fn take(&mut self, note: Option<Note>) -> Result<()> {
        match note.unwrap_or_else(|| Note::Failed(feed::stopped())) {
            Note::Records(records) => records.into_iter().for_each(|data| self.unpack(data)),
            Note::Joined(_) => self.ask_all(Check::CatchUp),
            Note::Struggling(error) => tracing::warn!("{error}; fetching until the stream is back"),
            Note::Failed(error) => {
                self.feed = None;
                return Err(error);
            }
        }
        Ok(())
    }

    fn unpack(&mut self, data: Bytes) {
        let parts = aggregate::unpack(data).unwrap_or_else(|error| {
            self.note_unreadable(&error);
            Vec::new()
        });
        for part in parts {
            match Envelope::parse(&part) {
                Ok(envelope) => self.judge(envelope),
                Err(error) => self.note_unreadable(&error),
            }
        }
    }

    fn judge(&mut self, envelope: Envelope) {
        let Some((name, topic)) = self.topics.iter_mut().find(|(name, _)| **name == envelope.topic) else { return };
        match topic.judge(envelope) {
            Verdict::Next(consumed) => {
                self.ready.push_back(consumed);
                self.arrivals.pushed += 1;
                self.warned_overdue = false;
            }
            Verdict::Duplicate => self.arrivals.duplicates += 1,
            Verdict::Deferred => {}
            Verdict::Stranger => drop(self.checks.entry(name.clone()).or_insert(Check::Identity)),
        }
    }

    /// If it was one of ours, its offset will be missed and fetched.
    fn note_unreadable(&mut self, error: &Error) {
        if self.arrivals.unreadable == 0 {
            tracing::warn!("passing over a record in stream {:?}: {error}", self.source.name());
        }
        self.arrivals.unreadable += 1;
    }

    fn start_pull(&mut self) -> bool {
        let (earlier, later): (Vec<_>, Vec<_>) = self.topics.iter().partition(|(name, _)| **name <= self.pulled);
        for (name, topic) in later.into_iter().chain(earlier) {
            let (wanted, check) = (topic.wanted(), self.checks.remove(name));
            if check.is_some() || !wanted.is_empty() {
                let (check, request) = (check.unwrap_or(Check::Identity), FetchRequest::new(wanted));
                let pulled = pull::pull(self.origin.clone(), name.clone(), request);
                self.pulling.spawn(async move { (check, pulled.await) });
                self.pulled.clone_from(name);
                return true;
            }
        }
        false
    }

    fn absorb(&mut self, check: Check, Pulled { topic: name, replies, described }: Pulled) -> Result<()> {
        let Some(topic) = self.topics.get_mut(&name) else { return Ok(()) };
        topic.confirm(&described)?;
        match check {
            Check::Identity => {}
            Check::CatchUp => topic.fetch_to_end(&described),
            Check::Routine => {
                if topic.fetch_overdue(&described) && !std::mem::replace(&mut self.warned_overdue, true) {
                    tracing::warn!(
                        "stream {:?} is late with records of {name:?}, so they are fetched; if this lasts, check that \
                         the topic's fanout is on and that the bridge writes to this stream",
                        self.source.name()
                    );
                }
            }
        }
        let progressed = pull::has_progress(&replies);
        let mut outcome = Ok(());
        for reply in replies {
            match reply.result {
                Ok(fetched) => topic.accept(reply.partition, fetched),
                Err(error) if error.retriable && progressed => {}
                Err(error) => outcome = outcome.and(Err(error.at(&name, reply.partition))),
            }
        }
        outcome
    }
}
