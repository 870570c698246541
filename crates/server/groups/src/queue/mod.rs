//! Queues: many workers on one partition, each record locked to one of them until it is finished.
//!
//! A partition's locks are one item. A record leaves it only when it is accepted, is in the dead-letter topic, or
//! is gone from the log.

mod dead;
mod locks;
mod read;
mod receive;
mod settle;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use wadi_api::group::Start;
use wadi_api::queue::{
    DEFAULT_LOCK_MS, DEFAULT_MAX_DELIVERIES, QueueDescription, QueuePartition, QueueSettings, QueueSummary,
    default_dead_letter_topic,
};
use wadi_api::topic::{TopicSettings, check_name};
use wadi_api::{Code, Error, Result, limits};
use wadi_core::env::Env;
use wadi_core::format::{Stored, TopicId, keys};
use wadi_core::store::{Action, Condition, Item, Key, Query, Versioned};
use wadi_core::topics::Topic;
use wadi_core::{Log, concurrently};

use crate::cas::CasRetry;
use crate::check_lease;
use crate::start::{if_readable, live_topic, resolve};
use locks::{Locks, State};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Config {
    /// Random, so that a deleted and recreated name never meets old locks.
    id: u64,
    topic: String,
    lock_ms: i64,
    max_deliveries: u8,
    dead_letter_topic: String,
    /// Where it began in the topic as it was then. Later partitions, and a later topic, are read from their start.
    began: Option<(TopicId, Vec<u64>)>,
}

impl Stored for Config {}

/// A queue's settings as they were just read.
#[derive(Clone, Debug)]
pub struct Queue {
    name: String,
    config: Config,
}

impl Queue {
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
    log: Log,
}

impl Queues {
    pub fn new(log: Log) -> Self {
        Self { log }
    }

    fn env(&self) -> &Env {
        self.log.env()
    }

    pub async fn get(&self, name: &str) -> Result<Queue> {
        check_name("queue", name)?;
        let config = self.log.in_time(Versioned::<Config>::read(self.env(), keys::queue(name))).await?;
        config.exists().then(|| Queue { name: name.into(), config: config.value }).ok_or_else(|| unknown_queue(name))
    }

    /// Creates a queue or changes its settings, and says whether it is new.
    ///
    /// `may_produce` is asked about the dead-letter topic whenever that is set.
    pub async fn put(
        &self,
        name: &str,
        settings: &QueueSettings,
        may_produce: impl Fn(&str) -> Result<()>,
    ) -> Result<(Queue, bool)> {
        check_name("queue", name)?;
        check_name("topic", &settings.topic)?;
        let put = async {
            let (env, mut tried_id) = (self.env(), None);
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
                let queue = Queue { name: name.into(), config: apply(name, settings, config)? };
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

    async fn new_config(&self, name: &str, settings: &QueueSettings) -> Result<Config> {
        let topic = self.log.reload_topic(&settings.topic).await?;
        let began = match settings.from {
            Start::Earliest => None,
            from => Some((topic.id, resolve(&self.log, &topic, from).await?.into_iter().map(|(_, at)| at).collect())),
        };
        Ok(Config {
            id: self.env().random.next_u64(),
            topic: topic.name.clone(),
            lock_ms: DEFAULT_LOCK_MS as i64,
            max_deliveries: DEFAULT_MAX_DELIVERIES,
            dead_letter_topic: default_dead_letter_topic(name),
            began,
        })
    }

    /// The default one is made when it is missing. Any other must exist.
    async fn ensure_dead_letter_topic(&self, queue: &Queue) -> Result<()> {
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

    /// The queues whose names `is_wanted` accepts, by name. One that cannot be read is left out.
    pub async fn list(&self, is_wanted: impl Fn(&str) -> bool) -> Result<Vec<QueueSummary>> {
        let list = async {
            let listed = self.env().query_items(Query::all(keys::QUEUES)).await?;
            let names: Vec<String> = listed.into_iter().map(|(key, _)| key.sk).filter(|name| is_wanted(name)).collect();
            let queues = concurrently(32, names.iter().map(|name| self.get(name))).await.into_iter();
            let queues = queues.filter(|queue| !queue.as_ref().is_err_and(|error| error.code == Code::UnknownQueue));
            queues.filter_map(|queue| if_readable(queue.map(|queue| queue.summary())).transpose()).collect()
        };
        self.log.in_time(list).await
    }

    pub async fn describe(&self, queue: &Queue) -> Result<QueueDescription> {
        let describe = async {
            let topic = self.log.reload_topic(queue.topic()).await?;
            let all = self.all_locks(queue, &topic).await?;
            let (bounds, now_ms) = (resolve(&self.log, &topic, Start::Earliest).await?, self.env().now_ms());
            let count = |(mut locks, (bounds, _)): (Versioned<Locks>, (wadi_api::topic::PartitionOffsets, u64))| {
                locks.value.start_at(bounds.start_offset);
                locks.value.expire(now_ms, queue.config.max_deliveries);
                let mut counts = QueuePartition {
                    partition: bounds.partition,
                    offset: locks.ranges.first().map_or(locks.next_offset, |range| range.first),
                    end_offset: bounds.end_offset,
                    waiting: bounds.end_offset.saturating_sub(locks.next_offset),
                    ..QueuePartition::default()
                };
                for range in &locks.ranges {
                    match range.state {
                        State::Waiting => counts.waiting += range.count,
                        State::Locked { .. } => counts.locked += range.count,
                        State::DeadLettering { .. } => counts.dying += range.count,
                    }
                }
                counts
            };
            let partitions = all.into_iter().zip(bounds).map(count).collect();
            Ok(QueueDescription { summary: queue.summary(), partitions })
        };
        self.log.in_time(describe).await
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
            // Nothing can reach these any more, so one that is left behind only takes up space.
            let items = env.query_items(keys::all_locks(id)).await.unwrap_or_default();
            concurrently(32, items.iter().map(|(key, _)| env.delete_item(key))).await;
            Ok(())
        };
        self.log.in_time(delete).await
    }

    /// By partition.
    async fn all_locks(&self, queue: &Queue, topic: &Topic) -> Result<Vec<Versioned<Locks>>> {
        let query = keys::all_locks(queue.config.id).from(queue.key(topic, 0).sk);
        let items = self.env().query_items(query.to(queue.key(topic, limits::PARTITIONS).sk)).await?;
        let items: BTreeMap<Key, Item> = items.into_iter().collect();
        let parse = |partition| queue.parse_locks(topic, partition, items.get(&queue.key(topic, partition)));
        (0..topic.config.partitions).map(parse).collect()
    }

    /// Lets `change` act on a partition's locks until what it changed is stored. It may meet its own earlier work.
    async fn update_locks<T>(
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
type QueuePartitionRef<'a> = (&'a Queue, &'a Topic, u32);

fn apply(name: &str, settings: &QueueSettings, mut config: Config) -> Result<Config> {
    if config.topic != settings.topic {
        return Err(Error::new(Code::AlreadyExists, format!("queue {name:?} exists, and reads {:?}", config.topic)));
    }
    config.lock_ms = settings.lock_ms.map_or(Ok(config.lock_ms), |ms| check_lease("lock_ms", ms))?;
    config.max_deliveries = settings.max_deliveries.unwrap_or(config.max_deliveries);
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
