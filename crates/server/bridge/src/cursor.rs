//! How far a topic has been published to a stream, and who is at it.

use serde::{Deserialize, Serialize};
use wadi_api::Result;
use wadi_api::topic::TopicDescription;
use wadi_core::env::Env;
use wadi_core::format::Stored;
use wadi_core::store::{Condition, EXPIRES, Item, Key, Update, Versioned};

pub const LEASE_MS: i64 = 10_000;
const KEEP_SECONDS: i64 = 30 * 24 * 60 * 60;
/// When the holder last renewed the lease. A free cursor has none.
const RENEWED: &str = "renewed_ms";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct StoredCursor {
    offsets: Vec<u64>,
}

impl Stored for StoredCursor {
    const REVISION: &str = "term";
}

#[derive(Clone, Debug)]
pub struct Cursor {
    /// A partition beyond these has had nothing published.
    pub offsets: Vec<u64>,
    saved: Versioned<StoredCursor>,
    renewed_ms: Option<i64>,
}

/// Puts off the expiry of a live topic's cursor, if that is near.
pub async fn keep(env: &Env, key: &Key, item: &Item) -> Result<()> {
    if item.number(EXPIRES).is_some_and(|expires| expires > expiry(env) - KEEP_SECONDS / 2) {
        return Ok(());
    }
    Ok(env.update_item_if(key, Update::default().set(EXPIRES, expiry(env)), Condition::Exists).await?)
}

fn expiry(env: &Env) -> i64 {
    env.now_ms() / 1000 + KEEP_SECONDS
}

impl Cursor {
    pub fn parse(key: Key, item: Option<&Item>) -> Result<Self> {
        let saved = Versioned::<StoredCursor>::parse(key, item)?;
        Ok(Self { offsets: saved.offsets.clone(), saved, renewed_ms: item.and_then(|item| item.number(RENEWED)) })
    }

    pub async fn read(env: &Env, key: Key) -> Result<Self> {
        let item = env.get_item(&key).await?;
        Self::parse(key, item.as_ref())
    }

    /// The holder's clock may be ahead of this one.
    pub fn is_leased(&self, env: &Env) -> bool {
        self.renewed_ms.is_some_and(|renewed_ms| env.now_ms().abs_diff(renewed_ms) < LEASE_MS as u64)
    }

    pub fn published(&self, partition: u32) -> u64 {
        self.offsets.get(partition as usize).copied().unwrap_or(0)
    }

    pub fn is_behind(&self, described: &TopicDescription) -> bool {
        described.partitions.iter().any(|offsets| self.published(offsets.partition) < offsets.end_offset)
    }

    /// Saves the offsets, and takes or renews the lease. False if another bridge has written since.
    pub async fn lease(&mut self, env: &Env) -> Result<bool> {
        self.write(env, Item::default().with(RENEWED, env.now_ms())).await
    }

    /// Saves the offsets. False if the lease was lost.
    pub async fn release(&mut self, env: &Env) -> Result<bool> {
        self.write(env, Item::default()).await
    }

    async fn write(&mut self, env: &Env, lease: Item) -> Result<bool> {
        let (mut saved, renewed_ms) = (self.saved.clone(), lease.number(RENEWED));
        let value = StoredCursor { offsets: self.offsets.clone() };
        let is_written =
            env.compare_and_set(&[saved.replace_with(env, value, lease.with(EXPIRES, expiry(env)))]).await?;
        if is_written {
            (self.saved, self.renewed_ms) = (saved, renewed_ms);
        }
        Ok(is_written)
    }
}
