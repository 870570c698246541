//! A topic's pace: its own, or else the deployment's.

use wadi_api::Result;
use wadi_api::topic::TopicConfig;

use crate::{Log, concurrently};

/// How long a reader's instance goes by a pace that it has read. A write finds out about a change at once.
const FRESH_MS: i64 = 30_000;
const PARALLEL_LOOKUPS: usize = 16;

impl Log {
    pub fn pace_ms(&self, config: &TopicConfig) -> u64 {
        config.pace_ms.unwrap_or(self.options().pace_ms)
    }

    /// The settings, with the deployment's pace where they name none.
    pub(super) fn in_force(&self, config: &TopicConfig) -> TopicConfig {
        let mut in_force = config.clone();
        in_force.pace_ms = Some(self.pace_ms(config));
        in_force
    }

    /// The shortest pace of topics that a request has just used. One that cannot be read has no say.
    pub async fn shortest_pace_ms<'a>(&self, names: impl IntoIterator<Item = &'a str>) -> u64 {
        let mut names: Vec<&str> = names.into_iter().collect();
        names.sort_unstable();
        names.dedup();
        self.refresh_topics(&names).await;
        let mut cache = self.0.topics.lock();
        let paces = names.iter().filter_map(|name| Some(self.pace_ms(&cache.get(name)?.config)));
        paces.min().unwrap_or(self.options().pace_ms)
    }

    /// Reads again those of the cached topics that are old. After a failure, the old copy stays.
    pub(crate) async fn refresh_topics(&self, names: &[&str]) {
        let is_old =
            |name: &&&str| self.0.topics.lock().read_ms(name).is_some_and(|ms| !self.env().within(ms, FRESH_MS));
        let reloads: Vec<_> = names.iter().filter(is_old).map(|name| self.reload_topic(name)).collect();
        self.env().until(self.env().now_ms() + 1_000, concurrently(PARALLEL_LOOKUPS, reloads)).await;
    }

    /// Below level 2 no pace can be stored, but a caller may still name the deployment's.
    pub(super) async fn admit_pace(&self, config: &mut TopicConfig) -> Result<()> {
        if config.pace_ms.is_none() {
            return Ok(());
        }
        if config.pace_ms == Some(self.options().pace_ms) && self.deployment().await?.format_level < 2 {
            config.pace_ms = None;
            return Ok(());
        }
        self.require_level(2, "a topic's own pace").await
    }
}
