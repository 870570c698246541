//! One invocation: a publisher for each topic that needs one, side by side.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicUsize, Ordering};

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use wadi_api::{Code, Error, Result, limits};
use wadi_core::format::keys;
use wadi_core::topics::Topic;

use crate::Bridge;
use crate::cursor::Cursor;
use crate::publisher::{PUT_MS, TopicPublisher};
use crate::room::{LONG_POLLS, Room};

/// After tailing ends, what is already in the log is published for this long.
const WIND_DOWN_MS: i64 = 2_000;
/// A run ends at most this long after the time that it was given: the wind-down, a last put and a last save.
pub const OVERRUN_MS: i64 = WIND_DOWN_MS + PUT_MS + 2_000;
/// How long a topic that failed is left before the same run tries it again.
const REST_MS: i64 = 5_000;
/// One fetch of every busy topic together.
const FETCH_BYTES: usize = 16 << 20;
const FETCH_BYTES_LEAST: usize = 64 << 10;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Wake {
    /// These topics were written to.
    Topics(BTreeSet<String>),
    /// Any topic may have been. This also looks after the cursors.
    Schedule,
}

#[derive(Clone, Debug, Default)]
pub struct Report {
    /// By topic, why its last publisher failed. A later run goes on from its cursor.
    pub failures: BTreeMap<String, Error>,
}

/// What the publishers of one run share.
pub(crate) struct RunBudget {
    /// No publisher waits for new records after this.
    pub until_ms: i64,
    pub room: Room,
    busy: AtomicUsize,
}

impl RunBudget {
    pub fn stop_ms(&self) -> i64 {
        self.until_ms + WIND_DOWN_MS
    }

    pub fn is_crowded(&self) -> bool {
        self.busy.load(Ordering::Relaxed) > LONG_POLLS
    }

    pub fn fetch_bytes(&self) -> usize {
        (FETCH_BYTES / self.busy.load(Ordering::Relaxed).max(1)).clamp(FETCH_BYTES_LEAST, limits::FETCH_BYTES)
    }
}

impl Bridge {
    /// Publishes until the topics fall quiet, or until `until_ms` and [a little more](OVERRUN_MS).
    ///
    /// Wake-ups queue behind a run, so while it lasts it looks for other topics by itself.
    pub async fn run(&self, wake: Wake, until_ms: i64) -> Result<Report> {
        let (budget, mut report) =
            (RunBudget { until_ms, room: Room::new(), busy: AtomicUsize::new(0) }, Report::default());
        let work = self.log.env().until(until_ms + OVERRUN_MS, self.work(wake, &budget, &mut report));
        work.await.unwrap_or_else(|| Err(Error::unavailable("the bridge's stores did not answer in time")))?;
        Ok(report)
    }

    /// Runs again and again, for a process that has no wake-ups.
    pub async fn serve(&self) -> std::convert::Infallible {
        const RUN_MS: i64 = 60 * 60_000;
        let env = self.log.env();
        loop {
            let outcome = self.run(Wake::Schedule, env.now_ms() + RUN_MS).await;
            let failed = outcome.inspect_err(|error| tracing::warn!(%error, "the bridge cannot list topics"));
            let healthy = failed.is_ok_and(|report| report.failures.is_empty());
            env.sleep_ms(if healthy { self.options.look_ms } else { REST_MS }).await;
        }
    }

    async fn work(&self, wake: Wake, budget: &RunBudget, report: &mut Report) -> Result<()> {
        let env = self.log.env();
        let (mut wanted, mut rest_ms) = match wake {
            Wake::Topics(topics) => (Vec::from_iter(topics), 0),
            Wake::Schedule => self.scan_backlog(BTreeSet::new(), true).await.map(|scan| (scan.behind, scan.rest_ms))?,
        };
        let (mut publishers, mut looks) = (FuturesUnordered::new(), FuturesUnordered::new());
        let (mut busy, mut failed_ms) = (BTreeSet::new(), BTreeMap::new());
        loop {
            for topic in wanted.drain(..) {
                let rested = failed_ms.get(&topic).is_none_or(|since_ms| !env.within(*since_ms, REST_MS));
                if rested && busy.insert(topic.clone()) {
                    publishers.push(async move { (self.publish_topic(&topic, budget).await, topic) });
                }
            }
            budget.busy.store(busy.len(), Ordering::Relaxed);
            if busy.is_empty() {
                return Ok(());
            }
            if looks.is_empty() && env.now_ms() < budget.until_ms {
                let (busy, pause_ms) = (busy.clone(), rest_ms.max(self.options.look_ms));
                looks.push(async move {
                    env.sleep_ms(pause_ms).await;
                    self.scan_backlog(busy, false).await
                });
            }
            tokio::select! {
                biased;
                Some((outcome, topic)) = publishers.next() => {
                    busy.remove(&topic);
                    report.failures.remove(&topic);
                    if let Some(error) = outcome.err().filter(|error| error.code != Code::UnknownTopic) {
                        tracing::error!(topic, %error, "cannot publish");
                        failed_ms.insert(topic.clone(), env.now_ms());
                        report.failures.insert(topic, error);
                    }
                }
                Some(scan) = looks.next() => match scan {
                    Ok(scan) => (wanted, rest_ms) = (scan.behind, scan.rest_ms),
                    Err(error) => tracing::warn!(%error, "cannot look for other topics"),
                },
            }
        }
    }

    /// A bridge that finds the lease taken leaves its wake-up to the holder, who therefore looks again after letting go.
    async fn publish_topic(&self, name: &str, budget: &RunBudget) -> Result<()> {
        let env = self.log.env();
        while env.now_ms() < budget.stop_ms() {
            let topic = self.log.reload_topic(name).await?;
            if !topic.config.fanout {
                break;
            }
            let mut cursor = Cursor::read(env, keys::bridge_cursor(self.sink.name(), topic.id)).await?;
            if cursor.is_leased(env) || !self.is_behind(&topic, &cursor).await? || !cursor.lease(env).await? {
                break;
            }
            let published = TopicPublisher::new(self, budget, topic, &mut cursor).publish().await;
            let released = cursor.release(env).await;
            published.and(released)?;
        }
        Ok(())
    }

    async fn is_behind(&self, topic: &Topic, cursor: &Cursor) -> Result<bool> {
        match self.log.describe_topic(&topic.name).await {
            Ok(described) if !cursor.is_behind(&described) => {}
            Err(error) if error.code != Code::Damaged => return Err(error),
            // A publisher reports a damaged journal, and goes on with the partitions of the others.
            _ => return Ok(true),
        }
        // The entry that woke us may lie beyond a hole, and the void that frees it wakes nobody.
        let settle = async |id| {
            let journal = self.log.journal(id);
            match journal.read_head().await? {
                Some(head) => self.log.in_time(journal.settle(head.next)).await.map(|()| journal),
                None => Err(Error::unknown_topic(&topic.name)),
            }
        };
        let journals = futures::future::try_join_all(topic.journal_ids().map(settle)).await?;
        Ok((0..topic.config.partitions).any(|partition| {
            let journal = &journals[topic.config.journal_of(partition) as usize];
            journal.counters(partition).next_offset > cursor.published(partition)
        }))
    }
}
