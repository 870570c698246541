//! Writing a batch of messages to the log, in as few objects and commits as it can.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::Serialize;
use wadi_api::produce::Append;
use wadi_api::routing::Turn;
use wadi_api::topic::{TopicSettings, UNLIMITED};
use wadi_api::{Code, Error, NewRecord, Result, limits};
use wadi_core::env::Metric;
use wadi_core::topics::Topic;
use wadi_core::{Log, concurrently};

use crate::message::Records;
use crate::{Event, Message};

/// Takes the messages that can never be written. It is made when the first one comes, and keeps them for ever.
pub const DEAD_LETTER_TOPIC: &str = "intake.dead";
const PARALLEL_LOOKUPS: usize = 32;
/// How many records are gathered before they are written. With one more message's, they still fit in a request.
const GATHERED_RECORDS: usize = limits::REQUEST_RECORDS / 2;

type Topics = BTreeMap<Arc<str>, Result<Arc<Topic>>>;

#[derive(Clone)]
pub struct Drain {
    log: Log,
    default_topic: Option<String>,
}

/// The reply that Lambda expects. The messages that it names stay in the queue, and all others are deleted.
#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Drained {
    batch_item_failures: Vec<Failure>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
struct Failure {
    item_identifier: String,
}

impl Drained {
    pub fn unwritten(&self) -> impl Iterator<Item = &str> {
        self.batch_item_failures.iter().map(|failure| &*failure.item_identifier)
    }
}

/// One invocation's work.
#[derive(Default)]
struct Gathered<'a> {
    /// As read during this invocation, so that nothing is dead-lettered by old settings.
    topics: Topics,
    dead_letter_topic: Option<Result<Arc<Topic>>>,
    /// For each topic, its records and the messages that they came from.
    appends: BTreeMap<Arc<str>, (Vec<NewRecord>, Vec<&'a str>)>,
    records: usize,
    unwritten: BTreeSet<&'a str>,
    /// Logged once each, since one outage fails thousands of messages.
    causes: BTreeMap<&'static str, Error>,
}

impl<'a> Gathered<'a> {
    fn leave(&mut self, ids: impl IntoIterator<Item = &'a str>, why: Error) {
        self.unwritten.extend(ids);
        self.causes.insert(why.code.name(), why);
    }
}

impl Drain {
    /// `default_topic` takes the messages that name none.
    pub fn new(log: Log, default_topic: Option<String>) -> Self {
        Self { log, default_topic }
    }

    pub async fn run(&self, event: &Event) -> Drained {
        let parsed: Vec<_> = event.messages.iter().map(|one| one.records(self.default_topic.as_deref())).collect();
        let mut gathered = Gathered { topics: self.read_topics(&parsed).await, ..Gathered::default() };
        for (message, records) in event.messages.iter().zip(parsed) {
            let id = message.message_id.as_str();
            let records = match records.and_then(|records| check(records, &gathered.topics)) {
                Err(error) if error.code.status() < 500 && !error.retriable => {
                    self.dead_letter(message, &error, &mut gathered).await
                }
                checked => checked,
            };
            let Ok(records) = records.map_err(|error| gathered.leave([id], error)) else { continue };
            if gathered.records + records.len() > GATHERED_RECORDS {
                self.write(&mut gathered).await;
            }
            gathered.records += records.len();
            for (topic, record) in records {
                let (records, sources) = gathered.appends.entry(topic).or_default();
                records.push(record);
                sources.extend((sources.last() != Some(&id)).then_some(id));
            }
        }
        self.write(&mut gathered).await;
        for (code, error) in gathered.causes {
            // The detail of a sender's mistake can quote a record.
            let detail = if error.code.status() < 500 { "" } else { &error.detail };
            tracing::warn!(code, detail, messages = gathered.unwritten.len(), "messages stay in the intake");
        }
        let failures = gathered.unwritten.into_iter().map(|id| Failure { item_identifier: id.into() });
        Drained { batch_item_failures: failures.collect() }
    }

    /// Reads each message's topics up to the first that fails, for all the messages side by side.
    ///
    /// A sender may name a new topic in every record. Reading those in turn, or all of them, would outlast each
    /// invocation, and the good messages of its batch would never be written.
    async fn read_topics(&self, parsed: &[Result<Records>]) -> Topics {
        let mut unread: Vec<_> = parsed.iter().flatten().map(|records| records.iter().peekable()).collect();
        let mut topics = Topics::new();
        while !unread.is_empty() {
            let mut names = BTreeSet::new();
            unread.retain_mut(|rest| {
                while rest.next_if(|(name, _)| topics.get(name).is_some_and(Result::is_ok)).is_some() {}
                let next = rest.peek().map(|(name, _)| name).filter(|name| !topics.contains_key(*name));
                names.extend(next.cloned());
                next.is_some()
            });
            let reads = names.iter().map(|name| self.log.in_time(self.log.reload_topic_for_produce(name)));
            let read = concurrently(PARALLEL_LOOKUPS, reads).await;
            topics.extend(names.into_iter().zip(read));
        }
        topics
    }

    async fn dead_letter(&self, message: &Message, why: &Error, gathered: &mut Gathered<'_>) -> Result<Records> {
        let topic = match &gathered.dead_letter_topic {
            Some(topic) => topic,
            None => gathered.dead_letter_topic.insert(self.dead_letter_topic().await),
        };
        let letter = message.dead_letter(why);
        topic.as_ref().map_err(Clone::clone)?.place(&letter, &mut Turn::new(0))?;
        self.log.env().metrics.record(Metric::DeadLetters, 1.0);
        Ok(vec![(DEAD_LETTER_TOPIC.into(), letter)])
    }

    async fn dead_letter_topic(&self) -> Result<Arc<Topic>> {
        let read = || self.log.in_time(self.log.reload_topic(DEAD_LETTER_TOPIC));
        match read().await {
            Err(error) if error.code == Code::UnknownTopic => {
                let settings = TopicSettings { retention_ms: Some(UNLIMITED), ..TopicSettings::default() };
                self.log.create_topic(DEAD_LETTER_TOPIC, &settings).await?;
                read().await
            }
            found => found,
        }
    }

    /// Whatever the failure, the messages come again. If it lasts, the check then finds out whose fault it is.
    async fn write(&self, gathered: &mut Gathered<'_>) {
        let split =
            |(topic, (records, sources)): (Arc<str>, (Vec<_>, Vec<_>))| (Append::records(&topic, records), sources);
        let (appends, sources): (Vec<_>, Vec<_>) = std::mem::take(&mut gathered.appends).into_iter().map(split).unzip();
        for (written, sources) in self.log.produce_each(&appends).await.into_iter().zip(sources) {
            if let Err(error) = written {
                gathered.leave(sources, error);
            }
        }
        gathered.records = 0;
    }
}

/// The message's records, if their topics take every one. One bad message must not fail its neighbours' write.
fn check(records: Records, topics: &Topics) -> Result<Records> {
    for (index, (name, record)) in records.iter().enumerate() {
        let topic = topics[name].as_ref().map_err(Clone::clone)?;
        topic.place(record, &mut Turn::new(0)).map_err(|error| error.in_record(index))?;
    }
    Ok(records)
}
