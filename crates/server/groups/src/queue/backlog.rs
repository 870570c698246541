//! Listing and describing queues.

use wadi_api::group::Start;
use wadi_api::queue::{Backlog, QueueDescription, QueuePartition, QueueStatus};
use wadi_api::{Code, Result};
use wadi_core::format::keys;
use wadi_core::store::Query;
use wadi_core::{concurrently, try_concurrently};

use super::locks::{DELAYED, State};
use super::{Queue, Queues};
use crate::start::{age_ms, if_readable, resolve};

/// A listing that would take longer leaves out the backlogs that it has not reached.
const LISTING_MS: i64 = 10_000;

impl Queues {
    /// The queues whose names `is_wanted` accepts, by name. One that cannot be read is left out.
    pub async fn list(&self, is_wanted: impl Fn(&str) -> bool) -> Result<Vec<QueueStatus>> {
        let list = async {
            let listed = self.env().query_items(Query::all(keys::QUEUES)).await?;
            let names: Vec<String> = listed.into_iter().map(|(key, _)| key.sk).filter(|name| is_wanted(name)).collect();
            let found = concurrently(32, names.iter().map(|name| self.get(name))).await.into_iter();
            let found = found.filter(|queue| !queue.as_ref().is_err_and(|error| error.code == Code::UnknownQueue));
            let queues: Vec<Queue> = found.filter_map(|queue| if_readable(queue).transpose()).collect::<Result<_>>()?;
            let mut statuses: Vec<_> = queues.iter().map(Queue::status).collect();
            statuses.iter_mut().zip(self.backlogs(&queues).await).for_each(|(status, one)| status.backlog = one);
            Ok(statuses)
        };
        self.log.in_time(list).await
    }

    /// For a listing, which one queue's trouble must not fail.
    pub(crate) async fn backlogs(&self, queues: &[Queue]) -> Vec<Option<Backlog>> {
        let (env, until_ms) = (self.env(), self.env().now_ms() + LISTING_MS);
        let mut reads = Vec::new();
        for queue in queues {
            reads.push(async move {
                let read = (env.now_ms() < until_ms).then(|| env.until(until_ms, self.backlog(queue)))?;
                Some(read.await?.ok()?.0)
            });
        }
        concurrently(16, reads).await
    }

    pub async fn describe(&self, queue: &Queue) -> Result<QueueDescription> {
        let QueueStatus { summary, partitions, .. } = self.status(queue).await?;
        Ok(QueueDescription { summary, partitions })
    }

    pub async fn status(&self, queue: &Queue) -> Result<QueueStatus> {
        let (backlog, partitions) = self.log.in_time(self.backlog(queue)).await?;
        let mut status = queue.status();
        (status.backlog, status.partitions) = (Some(backlog), partitions);
        Ok(status)
    }

    pub(crate) async fn backlog(&self, queue: &Queue) -> Result<(Backlog, Vec<QueuePartition>)> {
        let topic = self.log.reload_topic(queue.topic()).await?;
        let all = self.all_locks(queue, &topic).await?;
        let (bounds, now_ms) = (resolve(&self.log, &topic, Start::Earliest).await?, self.env().now_ms());
        let (mut backlog, mut partitions) = (Backlog::default(), Vec::new());
        for (mut locks, (bounds, _)) in all.into_iter().map(|locks| locks.value).zip(bounds) {
            locks.start_at(bounds.start_offset);
            locks.expire(now_ms, queue.config.max_deliveries);
            let mut counts = QueuePartition {
                partition: bounds.partition,
                offset: locks.ranges.first().map_or(locks.next_offset, |range| range.first),
                end_offset: bounds.end_offset,
                waiting: bounds.end_offset.saturating_sub(locks.next_offset),
                ..QueuePartition::default()
            };
            for range in &locks.ranges {
                match range.state {
                    State::Waiting | State::Locked { lock: DELAYED, .. } => counts.waiting += range.count,
                    State::Locked { .. } => counts.locked += range.count,
                    State::DeadLettering { .. } => counts.dying += range.count,
                }
                backlog.delayed += if range.is_delayed() { range.count } else { 0 };
            }
            backlog.locked += counts.locked;
            backlog.lag_records += counts.waiting + counts.locked + counts.dying;
            partitions.push(counts);
        }
        let behind = partitions.iter().filter(|counts| counts.offset < counts.end_offset);
        let ages: Vec<_> =
            behind.map(|counts| age_ms(&self.log, queue.topic(), counts.partition, counts.offset)).collect();
        backlog.lag_ms = try_concurrently(64, ages).await?.into_iter().max().unwrap_or(0);
        let unread = if_readable(self.unread_letters(queue).await)?.flatten();
        backlog.dead_letters = unread.map_or(0, |letters| letters.count());
        Ok((backlog, partitions))
    }
}
