//! Receiving: lock offsets first, then read them, then give back what did not fit.
//!
//! Reading first would have every worker read the same records, and all but one of them in vain.

use std::ops::Range;

use futures::FutureExt;
use wadi_api::fetch::{FetchRequest, Position};
use wadi_api::queue::{DEFAULT_MAX_RECORDS, Delivered, Receive};
use wadi_api::{Error, Result, json, limits};
use wadi_core::concurrently;
use wadi_core::env::Metric;
use wadi_core::store::Versioned;
use wadi_core::topics::Topic;

use super::locks::{Allowance, Dying, LockRange, Locks, State, range_at};
use super::read::{Budget, ReadRecords};
use super::settle::ReceiptHandle;
use super::{Queue, Queues};
use crate::start::{partition_request, resolve};

/// Each costs a write.
const PARTITIONS_MAX: usize = 8;
/// How often a waiting receive looks for released records.
const WATCH_MS: i64 = 1_000;
/// How often a receive that has met only gaps or damage looks again after its wait is over.
const EXTRA_LOOKS: u32 = 8;
/// Kept free at the end of a call.
const REPLY_MS: i64 = 1_000;
/// What a record's topic, partition, delivery count and receipt add to a reply, beside the topic's name.
const ENVELOPE_BYTES: usize = 128;

/// What one call has taken of one partition.
struct Taken {
    partition: u32,
    locked: Vec<LockRange>,
    dying: Vec<Dying>,
}

/// How many of a partition's offsets could be locked or dead-lettered now.
fn count_ready(locks: &Locks, log: &Range<u64>, now_ms: i64) -> u64 {
    let due = locks.ranges.iter().filter(|range| range.due_ms() <= now_ms).map(|range| range.count);
    log.end.saturating_sub(locks.next_offset.max(log.start)).min(locks.room()) + due.sum::<u64>()
}

impl Queues {
    pub async fn receive(&self, queue: &Queue, receive: &Receive) -> Result<Vec<Delivered>> {
        Ok(self.receive_with_more(queue, receive).await?.0)
    }

    /// Also says whether more records were ready than it gives.
    pub async fn receive_with_more(&self, queue: &Queue, receive: &Receive) -> Result<(Vec<Delivered>, bool)> {
        let lock_ms = queue.lock_ms(receive.lock_ms)?;
        if receive.max_records.is_some_and(|most| !(1..=limits::QUEUE_RECORDS).contains(&most)) {
            return Err(Error::invalid(format!("max_records must be 1 to {}", limits::QUEUE_RECORDS)));
        }
        self.log.in_time(self.receive_now(queue, receive, lock_ms).boxed()).await
    }

    async fn receive_now(&self, queue: &Queue, receive: &Receive, lock_ms: i64) -> Result<(Vec<Delivered>, bool)> {
        let (env, deadline_ms) = (self.env(), self.log.deadline_ms());
        let until_ms = env.now_ms() + receive.wait_ms.min(limits::WAIT_MS) as i64;
        let topic = self.log.reload_topic(queue.topic()).await?;
        let mut extra_looks = 0;
        loop {
            let all = self.all_locks(queue, &topic).await?;
            let bounds = resolve(&self.log, &topic, wadi_api::group::Start::Earliest).await?;
            let bounds: Vec<_> = bounds.iter().map(|(bounds, _)| bounds.start_offset..bounds.end_offset).collect();
            let unread = all.iter().zip(&bounds).map(|(locks, log)| {
                log.end.saturating_sub(locks.next_offset.max(log.start)) + limits::QUEUE_UNFINISHED - locks.room()
            });
            env.metrics.record(Metric::GroupLagRecords, unread.sum::<u64>() as f64);

            let lock = self.new_lock();
            let taken = self.take(queue, &topic, &all, &bounds, (lock, lock_ms), receive).await?;
            let dying = taken.iter().map(|one| (one.partition, &one.dying[..])).collect();
            let has_locked = taken.iter().any(|one| !one.locked.is_empty());
            // Dead letters can wait for another call. Records that are locked meanwhile cannot.
            let spare_ms = if !has_locked { i64::MAX / 2 } else { lock_ms / 2 };
            let dead_letter_until_ms = (env.now_ms() + spare_ms).min(deadline_ms - REPLY_MS);
            let dead_letters = env.until(dead_letter_until_ms, self.dead_letter(queue, &topic, dying));
            let (delivered, _) = futures::join!(self.deliver(queue, &topic, &taken, lock, receive), dead_letters);
            let delivered = delivered?;
            extra_looks += u32::from(env.now_ms() >= until_ms);
            let looks_again = has_locked && extra_looks <= EXTRA_LOOKS && env.now_ms() < deadline_ms - 3 * REPLY_MS;
            if !delivered.is_empty() || extra_looks > 0 && !looks_again {
                let ready: u64 =
                    all.iter().zip(&bounds).map(|(locks, log)| count_ready(locks, log, env.now_ms())).sum();
                let has_more = has_locked && ready > delivered.len() as u64;
                return Ok((delivered, has_more));
            }
            if taken.is_empty() {
                self.wait_for_work(&topic, &all, &bounds, until_ms).await;
            }
        }
    }

    async fn take(
        &self,
        queue: &Queue,
        topic: &Topic,
        all: &[Versioned<Locks>],
        bounds: &[Range<u64>],
        (lock, lock_ms): (u32, i64),
        receive: &Receive,
    ) -> Result<Vec<Taken>> {
        let (env, max_deliveries) = (self.env(), queue.config.max_deliveries);
        let has_work = |partition: &usize| count_ready(&all[*partition], &bounds[*partition], env.now_ms()) > 0;
        let mut partitions: Vec<usize> = (0..all.len()).filter(has_work).collect();
        env.rotate_randomly(&mut partitions);

        let mut allowance = Allowance::new(receive.max_records.unwrap_or(DEFAULT_MAX_RECORDS), max_deliveries);
        let mut taken = Vec::new();
        for index in partitions {
            if allowance.is_spent() || taken.len() == PARTITIONS_MAX {
                break;
            }
            let (partition, log) = (index as u32, &bounds[index]);
            let acquire = |locks: &mut Locks| {
                let (now_ms, mut left) = (env.now_ms(), allowance);
                let mut dying = Vec::new();
                match &locks.held_by(lock)[..] {
                    [] => {
                        locks.start_at(log.start);
                        locks.expire(now_ms, max_deliveries);
                        locks.acquire(State::Locked { lock, until_ms: now_ms + lock_ms }, log.end, &mut left);
                        dying = locks.claim_dead_letters(now_ms, super::dead::RANGES_MAX);
                    }
                    // An earlier try took effect after all.
                    held => held.iter().for_each(|range| _ = left.take(range.count, range.deliveries)),
                }
                (Taken { partition, locked: locks.held_by(lock), dying }, left)
            };
            match self.update_locks((queue, topic, partition), Some(all[index].clone()), acquire).await {
                Ok((one, left)) => {
                    allowance = left;
                    taken.extend((!one.locked.is_empty() || !one.dying.is_empty()).then_some(one));
                }
                Err(error) if taken.is_empty() => return Err(error),
                Err(_) => break,
            }
        }
        Ok(taken)
    }

    async fn deliver(
        &self,
        queue: &Queue,
        topic: &Topic,
        taken: &[Taken],
        lock: u32,
        receive: &Receive,
    ) -> Result<Vec<Delivered>> {
        let max_bytes = receive.max_bytes.unwrap_or(limits::FETCH_BYTES).min(limits::FETCH_BYTES);
        let budget = Budget::new(max_bytes, taken.len());
        let reads = taken.iter().map(|one| self.read_ranges((queue, topic, one.partition), &one.locked, &budget));
        let spans = concurrently(PARTITIONS_MAX, reads).await;

        let (mut delivered, mut bytes, mut scratch, mut failure) = (Vec::new(), 0, Vec::new(), None);
        let mut corrections = Vec::new();
        for (one, span) in taken.iter().zip(spans) {
            let ReadRecords { records, unreadable, mut next_offset } = span.unwrap_or_else(|error| {
                failure = Some(error);
                ReadRecords::default()
            });
            let mut sent = Vec::new();
            for record in records {
                scratch.clear();
                json::write_record(&mut scratch, &(&record).into(), receive.format);
                bytes += scratch.len() + topic.name.len() + ENVELOPE_BYTES;
                if bytes > max_bytes && !delivered.is_empty() {
                    next_offset = record.offset;
                    break;
                }
                let receipt = ReceiptHandle { partition: one.partition, offset: record.offset, lock }.to_string();
                sent.push(record.offset);
                let deliveries = range_at(&one.locked, record.offset).map_or(1, |range| range.deliveries);
                delivered.push(Delivered { partition: one.partition, record, deliveries, receipt });
            }
            // Unreadable records stay locked, as after any delivery that failed.
            let stays = |offset: &u64| {
                sent.binary_search(offset).is_ok() || unreadable.iter().any(|offsets| offsets.contains(offset))
            };
            let unsent = one.locked.iter().flat_map(LockRange::offsets).filter(|offset| !stays(offset));
            let unsent: Vec<_> = unsent.map(|offset| (offset, lock)).collect();
            corrections.push(self.give_back((queue, topic), one, unsent, unreadable, next_offset));
        }
        concurrently(PARTITIONS_MAX, corrections).await;
        failure.filter(|_| delivered.is_empty()).map_or(Ok(delivered), Err)
    }

    /// Unlocks records that were not sent. Those before `next_offset` are not in the log, and so are finished.
    async fn give_back(
        &self,
        (queue, topic): (&Queue, &Topic),
        taken: &Taken,
        unsent: Vec<(u64, u32)>,
        unreadable: Vec<Range<u64>>,
        next_offset: u64,
    ) {
        let Some(last) = taken.locked.last().filter(|_| !unsent.is_empty() || !unreadable.is_empty()) else { return };
        let undo = |_, range: LockRange| {
            let waiting = LockRange { deliveries: range.deliveries - 1, state: State::Waiting, ..range };
            (range.first >= next_offset).then_some(waiting)
        };
        let correct = |locks: &mut Locks| {
            locks.change(&unsent, undo);
            unreadable.iter().for_each(|offsets| locks.fail(offsets, last.state, queue.config.max_deliveries));
            // This passes the rest of a gap in one step.
            locks.next_offset = locks.next_offset.max(next_offset);
        };
        if let Err(error) = self.update_locks((queue, topic, taken.partition), None, correct).await {
            tracing::warn!(%error, queue = queue.name, "unsent records stay locked until their locks expire");
        }
    }

    /// Returns when there may be new records, when a lock runs out, or after a while.
    async fn wait_for_work(&self, topic: &Topic, all: &[Versioned<Locks>], bounds: &[Range<u64>], until_ms: i64) {
        let env = self.env();
        let now_ms = env.now_ms();
        let due = all.iter().flat_map(|locks| &locks.ranges).map(LockRange::due_ms).filter(|due_ms| *due_ms > now_ms);
        let until_ms = due.fold(until_ms.min(now_ms + WATCH_MS), i64::min);
        let end_of = |(at, log): (u32, &Range<u64>)| partition_request(&topic.name, at, Position::Offset(log.end));
        let ends = (0..).zip(bounds).map(end_of);
        let probe = FetchRequest { max_records: 0, wait_ms: limits::WAIT_MS, ..FetchRequest::new(ends.collect()) };
        // A failure here is met again, and reported, by the look that follows.
        env.until(until_ms, self.log.fetch(&probe)).await;
    }
}
