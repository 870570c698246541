//! How far a topic has been published to a stream, and who is at it.
//!
//! | Partition key | Sort key | Holds | Until |
//! |---|---|---|---|
//! | `bridge#STREAM` | topic id | each partition's next offset, and a lease | a sweep finds its topic gone, or none has run for 15 days |

use serde::{Deserialize, Serialize};
use wadi_api::Result;
use wadi_api::topic::TopicDescription;
use wadi_core::env::Env;
use wadi_core::format::{Stored, TopicId};
use wadi_core::store::{Condition, EXPIRES, Item, Key, Query, TableError, Update};

/// Starts the partition key of every cursor.
pub const PREFIX: &str = "bridge#";
pub const LEASE_MS: i64 = 10_000;
const KEEP_SECONDS: i64 = 30 * 24 * 60 * 60;
/// A random number that changes when the lease is taken or released, so that the last holder's late writes fail.
const TERM: &str = "term";
/// When the holder last renewed the lease. A free cursor has none.
const RENEWED: &str = "renewed_ms";

#[derive(Serialize, Deserialize)]
struct StoredCursor {
    offsets: Vec<u64>,
}

impl Stored for StoredCursor {
    const VERSION: u8 = 1;
}

#[derive(Clone, Debug)]
pub struct Cursor {
    key: Key,
    /// A partition beyond these has had nothing published.
    pub offsets: Vec<u64>,
    /// `None` if there is no item.
    term: Option<i64>,
    renewed_ms: Option<i64>,
}

pub fn key(stream: &str, topic: TopicId) -> Key {
    Key::new(format!("{PREFIX}{stream}"), topic.to_string())
}

pub async fn list(env: &Env, stream: &str) -> Result<Vec<(Key, Item)>> {
    Ok(env.query_items(Query::all(format!("{PREFIX}{stream}"))).await?)
}

/// Puts off the expiry of a live topic's cursor, if that is near.
pub async fn keep(env: &Env, key: &Key, item: &Item) -> Result<()> {
    if item.number(EXPIRES).is_some_and(|expires| expires > expiry(env) - KEEP_SECONDS / 2) {
        return Ok(());
    }
    match env.retry(|| env.table.update(key, Update::default().set(EXPIRES, expiry(env)), Condition::Exists)).await {
        Ok(_) | Err(TableError::ConditionFailed(_)) => Ok(()),
        Err(error) => Err(error.into()),
    }
}

fn expiry(env: &Env) -> i64 {
    env.now_ms() / 1000 + KEEP_SECONDS
}

impl Cursor {
    pub fn parse(key: Key, item: Option<&Item>) -> Result<Self> {
        let Some(item) = item else { return Ok(Self { key, offsets: Vec::new(), term: None, renewed_ms: None }) };
        let StoredCursor { offsets } = StoredCursor::from_item(&key, item)?;
        Ok(Self { key, offsets, term: item.number(TERM), renewed_ms: item.number(RENEWED) })
    }

    pub async fn read(env: &Env, key: Key) -> Result<Self> {
        let item = env.get_item(&key).await?;
        Self::parse(key, item.as_ref())
    }

    /// The holder's clock may be ahead of this one.
    pub fn is_leased(&self, env: &Env) -> bool {
        self.renewed_ms.is_some_and(|renewed_ms| env.now_ms().abs_diff(renewed_ms) < LEASE_MS as u64)
    }

    pub fn is_behind(&self, described: &TopicDescription) -> bool {
        let published = |partition: u32| self.offsets.get(partition as usize).copied().unwrap_or(0);
        described.partitions.iter().any(|offsets| published(offsets.partition) < offsets.end_offset)
    }

    /// False if another bridge came first.
    pub async fn take(&mut self, env: &Env) -> Result<bool> {
        self.write(env, new_term(env), Some(env.now_ms())).await
    }

    /// Saves the offsets. False if the lease was lost.
    pub async fn renew(&mut self, env: &Env) -> Result<bool> {
        self.write(env, self.term.unwrap_or_default(), Some(env.now_ms())).await
    }

    /// Saves the offsets. False if the lease was lost.
    pub async fn release(&mut self, env: &Env) -> Result<bool> {
        self.write(env, new_term(env), None).await
    }

    async fn write(&mut self, env: &Env, term: i64, renewed_ms: Option<i64>) -> Result<bool> {
        let stored = StoredCursor { offsets: self.offsets.clone() };
        let mut item = stored.to_item().with(TERM, term).with(EXPIRES, expiry(env));
        if let Some(renewed_ms) = renewed_ms {
            item = item.with(RENEWED, renewed_ms);
        }
        let unchanged = self.term.map_or(Condition::Lacks(TERM), |term| Condition::Equals(TERM, term.into()));
        match env.retry(|| env.table.put(&self.key, item.clone(), unchanged.clone())).await {
            Ok(()) => {}
            // An earlier attempt at this very write.
            Err(TableError::ConditionFailed(Some(found))) if found.number(TERM) == Some(term) => {}
            Err(TableError::ConditionFailed(_)) => return Ok(false),
            Err(error) => return Err(error.into()),
        }
        (self.term, self.renewed_ms) = (Some(term), renewed_ms);
        Ok(true)
    }
}

fn new_term(env: &Env) -> i64 {
    (env.random.next_u64() >> 1) as i64
}
