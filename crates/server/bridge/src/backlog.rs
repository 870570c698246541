//! Finding topics with records to publish, and looking after cursors.

use std::collections::{BTreeMap, BTreeSet};

use wadi_api::Result;
use wadi_core::format::keys;
use wadi_core::store::{Item, Key, Query};
use wadi_core::topics::Topic;
use wadi_core::{concurrently, try_concurrently};

use crate::Bridge;
use crate::cursor::{self, Cursor};

const PARALLEL_CALLS: usize = 16;
/// Looks grow rarer as topics grow in number, which keeps their cost near 50 read units a second.
const MS_PER_TOPIC: i64 = 4;
const MS_PER_PUSHED_TOPIC: i64 = 50;

pub struct BacklogScan {
    /// Topics that seem to need a publisher.
    pub behind: Vec<String>,
    /// How long to leave before the next.
    pub rest_ms: i64,
}

impl Bridge {
    /// `busy` topics are passed over.
    pub(crate) async fn scan_backlog(&self, busy: BTreeSet<String>, sweep: bool) -> Result<BacklogScan> {
        let (env, stream) = (self.log.env(), self.sink.name());
        // Cursors first: one whose topic is missing from a later listing is certainly an orphan.
        let cursors: BTreeMap<Key, Item> = env.query_items(keys::bridge_cursors(stream)).await?.into_iter().collect();
        let catalog = self.log.in_time(async { Ok(env.query_items(Query::all(keys::TOPICS)).await?) }).await?;
        let mut topics: Vec<Topic> = catalog.iter().filter_map(|(key, item)| Topic::parse(key, item).ok()).collect();
        let is_whole = topics.len() == catalog.len();
        topics.retain(|topic| topic.deleted_ms.is_none());
        if sweep && let Err(error) = self.sweep(&cursors, &topics, is_whole).await {
            tracing::warn!(%error, "cannot sweep the bridge's cursors");
        }
        let pushed: Vec<&Topic> = topics.iter().filter(|topic| topic.config.fanout).collect();
        let rest_ms = MS_PER_TOPIC * topics.len() as i64 + MS_PER_PUSHED_TOPIC * pushed.len() as i64;
        let looks = pushed.into_iter().filter(|topic| !busy.contains(&topic.name)).map(|topic| {
            let key = keys::bridge_cursor(stream, topic.id);
            let cursor = Cursor::parse(key.clone(), cursors.get(&key));
            async move {
                // A failure is left for the topic's own publisher to meet and report.
                let needs_publisher = match cursor {
                    Ok(cursor) if cursor.is_leased(env) => false,
                    Ok(cursor) => self.log.describe_topic(&topic.name).await.map_or(true, |it| cursor.is_behind(&it)),
                    Err(_) => true,
                };
                needs_publisher.then(|| topic.name.clone())
            }
        });
        Ok(BacklogScan { behind: concurrently(PARALLEL_CALLS, looks).await.into_iter().flatten().collect(), rest_ms })
    }

    /// A topic whose fan-out is off keeps its place. Unless the listing is whole, any cursor may be that of a topic
    /// that cannot be read.
    async fn sweep(&self, cursors: &BTreeMap<Key, Item>, topics: &[Topic], is_whole: bool) -> Result<()> {
        let env = self.log.env();
        let live: &BTreeSet<Key> =
            &topics.iter().map(|topic| keys::bridge_cursor(self.sink.name(), topic.id)).collect();
        let calls = cursors.iter().map(|(key, item)| async move {
            match live.contains(key) || !is_whole {
                true => cursor::keep(env, key, item).await,
                false => Ok(env.delete_item(key).await?),
            }
        });
        try_concurrently(PARALLEL_CALLS, calls).await.map(drop)
    }
}
