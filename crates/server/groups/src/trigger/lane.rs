//! One delivery from end to end: lock a batch, read it, send it, and settle it.

use std::ops::Range;
use std::sync::Arc;

use futures::lock::Mutex;
use sha2::{Digest, Sha256};
use wadi_api::{Code, Error, Record, Result, limits};
use wadi_core::env::Metric;
use wadi_core::topics::Topic;

use super::batch::{self, Outcome};
use super::{Delivery, Failure, Reply, Trigger, Worker, filter};
use crate::queue::QueuePartitionRef;
use crate::queue::dead::RANGES_MAX;
use crate::queue::locks::{LockRange, Locks};
use crate::queue::read::{Budget, ReadRecords};
use crate::start::age_ms;

/// What a lock lasts beyond the trigger's timeout, to read its records and settle them.
pub const SPARE_MS: i64 = 20_000;
/// The records that all of a trigger's lanes hold together.
const LANES_BYTES: usize = 16 << 20;
/// Errors are stored in an item that is read every minute.
const ERROR_CHARS: usize = 240;
/// An unordered trigger finds new records whatever fails, so each lane rests after a failure, for at most this long.
const REST_MS: u64 = 5_000;
/// How long dead letters wait when their topic is missing. A shorter wait would keep a worker running for ever.
const NO_TOPIC_MS: i64 = 5 * 60_000;

pub struct Lane {
    pub trigger: Arc<Trigger>,
    pub topic: Arc<Topic>,
    pub partition: u32,
    /// The offsets that it may take.
    pub log: Range<u64>,
    /// Lanes of one partition take turns at its item, where they would otherwise cancel each other's writes.
    pub turn: Arc<Mutex<()>>,
}

pub struct LaneEnd {
    /// The partition's, as the lane left them.
    pub locks: Locks,
    pub has_locked: bool,
    /// `None` if nothing was sent.
    pub reply: Option<Reply>,
    pub dead_letter_error: Option<Error>,
}

pub fn shorten(text: &str) -> String {
    text.chars().take(ERROR_CHARS).map(|c| if c.is_control() { ' ' } else { c }).collect()
}

fn tidy(mut reply: Reply, sent: &[u64], is_ordered: bool) -> Reply {
    if let Reply::Partial(_, failure) | Reply::Failed(failure) | Reply::Unavailable(failure) = &mut reply {
        failure.reason = shorten(&failure.reason);
        failure.retry_after_ms = failure.retry_after_ms.min(limits::DELAY_MS);
    }
    match reply {
        Reply::Partial(failed, _) if failed.is_empty() => Reply::Accepted,
        // It cannot have meant that all of ours are accepted.
        Reply::Partial(failed, failure) if failed.iter().any(|offset| sent.binary_search(offset).is_err()) => {
            Reply::Failed(failure)
        }
        Reply::Partial(mut failed, failure) => {
            failed.sort_unstable();
            failed.dedup();
            if is_ordered {
                failed.truncate(1);
            }
            Reply::Partial(failed, failure)
        }
        reply => reply,
    }
}

fn delivery_id((queue, topic, partition): QueuePartitionRef, locked: &[LockRange], records: &[Record]) -> String {
    let redrive = locked.iter().map(|range| range.redrive).max().unwrap_or(0);
    let mut hash = Sha256::new_with_prefix(format!("{:x} {} {partition} {redrive} ", queue.config.id, topic.id));
    records.iter().for_each(|record| hash.update(record.offset.to_be_bytes()));
    format!("msg_{}", hex::encode(&hash.finalize()[..16]))
}

impl Worker {
    pub(super) async fn run_lane(&self, lane: Lane) -> Result<LaneEnd> {
        let (env, log, queues) = (self.triggers.env(), self.triggers.log(), &self.triggers.queues);
        let (queue, config) = (lane.trigger.queue(), &lane.trigger.config);
        let (source, lock) = ((&queue, &*lane.topic, lane.partition), queues.new_lock());

        let turn = lane.turn.lock().await;
        let until_ms = env.now_ms() + config.timeout_ms as i64 + SPARE_MS;
        let claim =
            |locks: &mut Locks| (batch::claim(locks, config, &lane.log, (lock, until_ms), env.now_ms()), locks.clone());
        let (claim, mut locks) = log.in_time(queues.update_locks(source, None, claim)).await?;
        drop(turn);

        let (mut dying, mut reply) = (claim.dying, None);
        if let Some(first) = claim.locked.first() {
            let deliver = Box::pin(self.deliver(&lane.trigger, source, &claim.locked, until_ms));
            let age = log.in_time(age_ms(log, queue.topic(), lane.partition, first.first));
            let (delivered, lag_ms) = futures::join!(deliver, age);
            env.metrics.record(Metric::TriggerLagMs, lag_ms.unwrap_or(0) as f64);
            let outcome = delivered.unwrap_or_else(|error| {
                let reply = Reply::Unavailable(Failure::new(shorten(&error.detail)));
                Outcome { sent: Vec::new(), next_offset: 0, reply }
            });
            let random = env.random.next_u64();
            let settle = |locks: &mut Locks| {
                let died = batch::settle(locks, config, lock, &outcome, (env.now_ms(), random));
                (died, locks.claim_dead_letters(env.now_ms(), RANGES_MAX), locks.clone())
            };
            let _turn = lane.turn.lock().await;
            let (died, more, settled) = log.in_time(queues.update_locks(source, None, settle)).await?;
            env.metrics.record(Metric::TriggerDeadLetters, died as f64);
            dying.extend(more);
            locks = settled;
            reply = Some(outcome.reply).filter(|reply| *reply != Reply::Accepted || !outcome.sent.is_empty());
        }
        let dead_letter = queues.dead_letter(&queue, &lane.topic, vec![(lane.partition, &dying)]);
        let dead_letter_error = env.until(log.deadline_ms(), dead_letter).await.flatten();
        if dead_letter_error.as_ref().is_some_and(|error| error.code == Code::UnknownTopic) {
            let put_off = |locks: &mut Locks| {
                locks.retry_dead_letters_at(env.now_ms() + NO_TOPIC_MS);
                locks.clone()
            };
            let _turn = lane.turn.lock().await;
            locks = log.in_time(queues.update_locks(source, None, put_off)).await?;
        }
        let is_whole_failure = |reply: &Reply| matches!(reply, Reply::Failed(_) | Reply::Partial(..));
        if !config.ordered && reply.as_ref().is_some_and(is_whole_failure) {
            env.sleep_about_ms(config.backoff_ms.min(REST_MS) as i64).await;
        }
        Ok(LaneEnd { locks, has_locked: !claim.locked.is_empty(), reply, dead_letter_error })
    }

    async fn deliver(
        &self,
        trigger: &Trigger,
        source: QueuePartitionRef<'_>,
        locked: &[LockRange],
        lock_until_ms: i64,
    ) -> Result<Outcome> {
        let (env, config) = (self.triggers.env(), &trigger.config);
        self.allowed.check(&config.target)?;
        let budget = Budget::new(limits::TRIGGER_BATCH_BYTES.min(LANES_BYTES / config.concurrency as usize), 1);
        let read = self.triggers.log().in_time(self.triggers.queues.read_ranges(source, locked, &budget)).await?;
        let ReadRecords { mut records, unreadable, mut next_offset } = read;

        records.retain(|record| filter::passes(&config.filter, record));
        next_offset = records.get(config.batch_size as usize).map_or(next_offset, |record| record.offset);
        if let Some(damaged) = unreadable.first().filter(|damaged| damaged.start < next_offset) {
            next_offset = damaged.start;
            if records.first().is_none_or(|record| record.offset > damaged.start) {
                let sent: Vec<_> =
                    locked.iter().flat_map(LockRange::offsets).filter(|at| damaged.contains(at)).collect();
                let reply = Reply::Partial(sent.clone(), Failure::new("the records are damaged, and cannot be read"));
                return Ok(Outcome { next_offset: sent.last().map_or(next_offset, |last| last + 1), sent, reply });
            }
        }
        records.retain(|record| record.offset < next_offset);
        let sent: Vec<u64> = records.iter().map(|record| record.offset).collect();
        if sent.is_empty() {
            return Ok(Outcome { sent, next_offset, reply: Reply::Accepted });
        }

        // Once the lock has run out, another worker may be sending what follows.
        let (time_ms, timeout_ms) = (env.now_ms(), config.timeout_ms as i64);
        if time_ms + timeout_ms > lock_until_ms {
            return Err(Error::unavailable("reading the records took too long"));
        }
        let id = &delivery_id(source, locked, &records);
        let send = self.sender.send(Delivery { trigger, partition: source.2, records: &records, id, time_ms });
        let reply = env.until(time_ms + timeout_ms, send).await.unwrap_or_else(|| {
            Reply::Failed(Failure::new(format!("the target did not answer within timeout_ms, {timeout_ms}")))
        });
        Ok(Outcome { reply: tidy(reply, &sent, config.ordered), sent, next_offset })
    }
}
