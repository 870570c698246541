//! Queues: many workers on one partition, each record locked to one of them until it is finished.
//!
//! A partition's locks are one item. A record leaves it only when it is accepted, is in the dead-letter topic, or
//! is gone from the log.

mod backlog;
pub(crate) mod dead;
pub(crate) mod locks;
pub(crate) mod read;
mod receive;
mod redrive;
mod settle;
mod stored;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use wadi_api::group::Start;
use wadi_api::queue::{
    DEFAULT_LOCK_MS, DEFAULT_MAX_DELIVERIES, QueueOptions, QueueSettings, QueueStatus, QueueSummary,
    default_dead_letter_topic, headers,
};
use wadi_api::topic::{TopicSettings, check_name};
use wadi_api::{Code, Error, Result, limits};
use wadi_core::env::Env;
use wadi_core::format::{TopicId, keys};
use wadi_core::store::{Action, Condition, Item, Key, Versioned};
use wadi_core::topics::Topic;
use wadi_core::{Log, concurrently};

use crate::cas::CasRetry;
use crate::start::{live_topic, resolve};
use crate::{check_delay, check_lease};
use locks::{DELAYED, Locks};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Config {
    /// Random, so that a deleted and recreated name never meets old locks.
    pub id: u64,
    pub topic: String,
    pub lock_ms: i64,
    pub max_deliveries: u8,
    pub dead_letter_topic: String,
    pub began: Began,
    pub backoff_ms: u64,
}

/// Where a queue began in the topic as it was then. Later partitions, and a later topic, are read from their start.
pub(crate) type Began = Option<(TopicId, Vec<u64>)>;

/// A queue's settings as they were just read. A trigger has one too, which is in no listing.
#[derive(Clone, Debug)]
pub struct Queue {
    pub(crate) name: String,
    /// The header by which its dead letters name it.
    pub(crate) name_header: &'static str,
    pub(crate) config: Config,
}

impl Queue {
    fn new(name: &str, config: Config) -> Self {
        Self { name: name.into(), name_header: headers::QUEUE, config }
    }

    pub fn topic(&self) -> &str {
        &self.config.topic
    }

    pub fn summary(&self) -> QueueSummary {
        QueueSummary {
            name: self.name.clone(),
            topic: self.config.topic.clone(),
            lock_ms: self.config.lock_ms as u64,
            max_deliveries: self.config.max_deliveries,
            dead_letter_topic: self.config.dead_letter_topic.clone(),
        }
    }

    /// Its settings, without its backlog.
    pub fn status(&self) -> QueueStatus {
        let mut status = QueueStatus::default();
        (status.summary, status.backoff_ms) = (self.summary(), self.config.backoff_ms);
        status
    }

    fn lock_ms(&self, asked: Option<u64>) -> Result<i64> {
        asked.map_or(Ok(self.config.lock_ms), |ms| check_lease("lock_ms", ms))
    }

    fn key(&self, topic: &Topic, partition: u32) -> Key {
        keys::locks(self.config.id, topic.id, partition)
    }

    fn parse_locks(&self, topic: &Topic, partition: u32, item: Option<&Item>) -> Result<Versioned<Locks>> {
        let mut locks = Versioned::<Locks>::parse(self.key(topic, partition), item)?;
        if !locks.exists() {
            let began = self.config.began.as_ref().filter(|(id, _)| *id == topic.id);
            locks.value.next_offset = began.and_then(|(_, at)| at.get(partition as usize).copied()).unwrap_or(0);
        }
        Ok(locks)
    }
}

fn unknown_queue(name: &str) -> Error {
    Error::new(Code::UnknownQueue, format!("queue {name:?} does not exist"))
}

#[derive(Clone)]
pub struct Queues {
    pub(crate) log: Log,
}

impl Queues {
    pub fn new(log: Log) -> Self {
        Self { log }
    }

    fn env(&self) -> &Env {
        self.log.env()
    }

    pub(crate) fn new_lock(&self) -> u32 {
        (self.env().random.next_u64() as u32).max(DELAYED + 1)
    }

    pub async fn get(&self, name: &str) -> Result<Queue> {
        check_name("queue", name)?;
        let config = self.log.in_time(Versioned::<Config>::read(self.env(), keys::queue(name))).await?;
        config.exists().then(|| Queue::new(name, config.value)).ok_or_else(|| unknown_queue(name))
    }

    pub async fn put(
        &self,
        name: &str,
        settings: &QueueSettings,
        may_produce: impl Fn(&str) -> Result<()>,
    ) -> Result<(Queue, bool)> {
        self.put_with(name, &settings.clone().into(), may_produce).await
    }

    /// Creates a queue or changes its settings, and says whether it is new.
    ///
    /// `may_produce` is asked about the dead-letter topic whenever that is set.
    pub async fn put_with(
        &self,
        name: &str,
        settings: &QueueOptions,
        may_produce: impl Fn(&str) -> Result<()>,
    ) -> Result<(Queue, bool)> {
        check_name("queue", name)?;
        check_name("topic", &settings.topic)?;
        let put = async {
            let (env, mut tried_id) = (self.env(), None);
            if settings.backoff_ms.is_some_and(|ms| ms > 0) {
                self.log.require_level(2, "a queue's backoff").await?;
            }
            let mut retry = CasRetry::new(env);
            loop {
                let mut stored = Versioned::<Config>::read(env, keys::queue(name)).await?;
                let mut config = stored.value.clone();
                let mut actions = Vec::new();
                if !stored.exists() {
                    config = self.new_config(name, settings).await?;
                    tried_id = Some(config.id);
                    actions.push(Action::Put(keys::queue_name(name), Item::default(), Condition::Always));
                }
                let queue = Queue::new(name, apply(name, settings, config)?);
                if queue.config.dead_letter_topic != stored.dead_letter_topic {
                    may_produce(&queue.config.dead_letter_topic)?;
                    self.ensure_dead_letter_topic(&queue).await?;
                }
                if queue.config != *stored {
                    actions.push(stored.replace(env, queue.config.clone()));
                }
                if retry.write(actions).await? {
                    let is_new = tried_id == Some(queue.config.id);
                    return Ok((queue, is_new));
                }
            }
        };
        self.log.in_time(put).await
    }

    /// Fails if there is no such topic.
    pub(crate) async fn begin(&self, topic: &str, from: Start) -> Result<Began> {
        let topic = self.log.reload_topic(topic).await?;
        Ok(match from {
            Start::Earliest => None,
            from => Some((topic.id, resolve(&self.log, &topic, from).await?.into_iter().map(|(_, at)| at).collect())),
        })
    }

    async fn new_config(&self, name: &str, settings: &QueueOptions) -> Result<Config> {
        let began = self.begin(&settings.topic, settings.from).await?;
        Ok(Config {
            id: self.env().random.next_u64(),
            topic: settings.topic.clone(),
            lock_ms: DEFAULT_LOCK_MS as i64,
            max_deliveries: DEFAULT_MAX_DELIVERIES,
            dead_letter_topic: default_dead_letter_topic(name),
            began,
            backoff_ms: 0,
        })
    }

    /// The default one is made when it is missing. Any other must exist.
    pub(crate) async fn ensure_dead_letter_topic(&self, queue: &Queue) -> Result<()> {
        let name = &queue.config.dead_letter_topic;
        if live_topic(&self.log, name).await?.is_some() {
            return Ok(());
        }
        if *name != default_dead_letter_topic(&queue.name) {
            return Err(Error::unknown_topic(name));
        }
        match self.log.create_topic(name, &TopicSettings::default()).await {
            Err(error) if error.code != Code::AlreadyExists => Err(error),
            _ => Ok(()),
        }
    }

    /// Leaves the dead-letter topic.
    pub async fn delete(&self, name: &str) -> Result<()> {
        let (env, id) = (self.env(), self.get(name).await?.config.id);
        let delete = async {
            let mut retry = CasRetry::new(env);
            loop {
                let stored = Versioned::<Config>::read(env, keys::queue(name)).await?;
                let unlist = Action::Delete(keys::queue_name(name), Condition::Always);
                if !stored.exists() || stored.id != id || retry.write(vec![stored.delete(), unlist]).await? {
                    break;
                }
            }
            self.delete_locks(id).await;
            Ok(())
        };
        self.log.in_time(delete).await
    }

    /// Nothing can reach these any more, so one that is left behind only takes up space.
    pub(crate) async fn delete_locks(&self, id: u64) {
        let items = self.env().query_items(keys::all_locks(id)).await.unwrap_or_default();
        concurrently(32, items.iter().map(|(key, _)| self.env().delete_item(key))).await;
    }

    /// By partition.
    pub(crate) async fn all_locks(&self, queue: &Queue, topic: &Topic) -> Result<Vec<Versioned<Locks>>> {
        let query = keys::all_locks(queue.config.id).from(queue.key(topic, 0).sk);
        let items = self.env().query_items(query.to(queue.key(topic, limits::PARTITIONS).sk)).await?;
        let items: BTreeMap<Key, Item> = items.into_iter().collect();
        let parse = |partition| queue.parse_locks(topic, partition, items.get(&queue.key(topic, partition)));
        (0..topic.config.partitions).map(parse).collect()
    }

    /// Lets `change` act on a partition's locks until what it changed is stored. It may meet its own earlier work.
    pub(crate) async fn update_locks<T>(
        &self,
        (queue, topic, partition): QueuePartitionRef<'_>,
        mut seen: Option<Versioned<Locks>>,
        mut change: impl FnMut(&mut Locks) -> T,
    ) -> Result<T> {
        let (env, key) = (self.env(), queue.key(topic, partition));
        let mut retry = CasRetry::new(env);
        loop {
            let mut locks = match seen.take() {
                Some(locks) => locks,
                None => queue.parse_locks(topic, partition, env.get_item(&key).await?.as_ref())?,
            };
            let mut next = locks.value.clone();
            let outcome = change(&mut next);
            if next == *locks || retry.write(vec![locks.replace(env, next)]).await? {
                return Ok(outcome);
            }
        }
    }
}

/// One partition of a queue's topic.
pub(crate) type QueuePartitionRef<'a> = (&'a Queue, &'a Topic, u32);

fn apply(name: &str, settings: &QueueOptions, mut config: Config) -> Result<Config> {
    if config.topic != settings.topic {
        return Err(Error::new(Code::AlreadyExists, format!("queue {name:?} exists, and reads {:?}", config.topic)));
    }
    config.lock_ms = settings.lock_ms.map_or(Ok(config.lock_ms), |ms| check_lease("lock_ms", ms))?;
    config.max_deliveries = settings.max_deliveries.unwrap_or(config.max_deliveries);
    config.backoff_ms = settings.backoff_ms.unwrap_or(config.backoff_ms);
    check_delay("backoff_ms", config.backoff_ms)?;
    config.dead_letter_topic = settings.dead_letter_topic.clone().unwrap_or(config.dead_letter_topic);
    check_name("dead-letter topic", &config.dead_letter_topic)?;
    if !(1..=limits::QUEUE_DELIVERIES).contains(&config.max_deliveries) {
        return Err(Error::invalid(format!("max_deliveries must be 1 to {}", limits::QUEUE_DELIVERIES)));
    }
    if config.dead_letter_topic == config.topic {
        return Err(Error::invalid("dead_letter_topic cannot be the topic that the queue reads"));
    }
    Ok(config)
}
