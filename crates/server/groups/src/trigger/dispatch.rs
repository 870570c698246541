//! Finding the triggers that need a worker. It only reads, so a slow target cannot hold it up.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use wadi_api::routing::murmur2;
use wadi_api::{Error, Result};
use wadi_core::format::{JournalId, keys};
use wadi_core::store::{Consistency, Query, Versioned};
use wadi_core::{concurrently, try_concurrently};

use super::Triggers;
use super::activity::Activity;
use super::lane::shorten;
use super::look::needs_watching;
use crate::start::{if_readable, live_topic};

/// The schedule checks each quiet trigger's topic this often, in case a wake-up was lost.
pub const SWEEP_MINUTES: u32 = 15;

/// What a worker is started with.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TriggerRef {
    pub topic: String,
    pub name: String,
}

impl Triggers {
    /// One that cannot be read is left out.
    pub(super) async fn activities(&self, query: Query) -> Result<Vec<(TriggerRef, Activity)>> {
        let mut found = Vec::new();
        for (key, item) in self.env().query_items(query).await? {
            let Some((topic, name)) = keys::parse_trigger_activity(&key) else { continue };
            let trigger = TriggerRef { topic: topic.into(), name: name.into() };
            found.extend(if_readable(Versioned::parse(key, Some(&item)))?.map(|activity| (trigger, activity.value)));
        }
        Ok(found)
    }

    /// The triggers that need a worker because the table's stream has named these topics.
    ///
    /// One that has a worker is left to it, since a worker looks again after letting go of its lease.
    pub async fn woken(&self, topics: &BTreeSet<String>) -> Result<Vec<TriggerRef>> {
        let reads: Vec<_> = topics.iter().map(|topic| self.activities(keys::triggers_of(topic))).collect();
        let found = self.log().in_time(try_concurrently(32, reads)).await?.into_iter().flatten();
        let now_ms = self.env().now_ms();
        Ok(found.filter(|(_, activity)| activity.can_start(now_ms)).map(|(trigger, _)| trigger).collect())
    }

    /// For the schedule, once a minute: the triggers whose retry is near, whose worker died, or that missed a wake-up.
    pub async fn scheduled(&self) -> Result<Vec<TriggerRef>> {
        let turn = (self.env().now_ms() / 60_000) as u32 % SWEEP_MINUTES;
        self.due(|trigger| murmur2(trigger.name.as_bytes()) % SWEEP_MINUTES == turn).await
    }

    /// Only for the triggers that `is_swept` accepts does it look for new records.
    pub(super) async fn due(&self, is_swept: impl Fn(&TriggerRef) -> bool) -> Result<Vec<TriggerRef>> {
        let due = async {
            let all = self.activities(Query::all(keys::TRIGGERS).consistency(Consistency::Eventual)).await?;
            let (now_ms, mut checks) = (self.env().now_ms(), Vec::new());
            for (trigger, activity) in all.into_iter().filter(|(_, activity)| activity.can_start(now_ms)) {
                let is_swept = is_swept(&trigger);
                checks.push(async move {
                    let is_due = activity.is_due(now_ms) || is_swept && self.has_news(&activity).await;
                    (is_due && !self.still_lacks(&trigger.topic, &activity).await).then_some(trigger)
                });
            }
            Ok(concurrently(32, checks).await.into_iter().flatten().collect())
        };
        self.log().in_time(due).await
    }

    /// Whether a worker has reported the topic missing, and another could only do the same.
    async fn still_lacks(&self, topic: &str, Activity { notes, .. }: &Activity) -> bool {
        let missing = shorten(&Error::unknown_topic(topic).detail);
        notes.outages > 0
            && notes.last_error.as_ref().is_some_and(|(_, detail)| *detail == missing)
            && matches!(live_topic(self.log(), topic).await, Ok(None))
    }

    /// Whether the topic has changed since a worker last looked. If that cannot be read, a worker will say why.
    pub(super) async fn has_news(&self, activity: &Activity) -> bool {
        let Some((topic, tickets)) = &activity.tickets else { return true };
        let is_unchanged = |(index, tickets): (u32, u64)| async move {
            let head = self.log().journal(JournalId { topic: *topic, index }).read_head().await.ok().flatten();
            head.is_some_and(|head| head.next == tickets && !needs_watching(&head, self.env().now_ms()))
        };
        let reads: Vec<_> = (0..).zip(tickets.iter().copied()).map(is_unchanged).collect();
        concurrently(32, reads).await.contains(&false)
    }
}
