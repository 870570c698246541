//! Receiving: lock offsets first, then read them, then give back what did not fit.
//!
//! Reading first would have every worker read the same records, and all but one of them in vain.

use std::ops::Range;

use wadi_api::fetch::{FetchRequest, Fetched, Position};
use wadi_api::queue::{DEFAULT_MAX_RECORDS, Delivered, Receive};
use wadi_api::{Code, Error, Record, Result, json, limits};
use wadi_core::concurrently;
use wadi_core::env::Metric;
use wadi_core::store::Versioned;
use wadi_core::topics::Topic;

use super::locks::{Allowance, LockRange, Locks, State, range_at};
use super::settle::ReceiptHandle;
use super::{Queue, QueuePartitionRef, Queues};
use crate::start::{fetch_from, partition_request, resolve};

/// Each costs a write.
const PARTITIONS_MAX: usize = 8;
/// How often a waiting receive looks for released records.
const WATCH_MS: i64 = 1_000;
/// Kept free at the end of a call.
const REPLY_MS: i64 = 1_000;
/// What a record's topic, partition, delivery count and receipt add to a reply, beside the topic's name.
const ENVELOPE_BYTES: usize = 128;

/// What one call has taken of one partition.
struct Taken {
    partition: u32,
    locked: Vec<LockRange>,
    dying: Vec<LockRange>,
}

/// Records read from a partition, and the offset up to which there are no others.
#[derive(Default)]
pub struct ReadRecords {
    pub records: Vec<Record>,
    pub next_offset: u64,
}

impl Queues {
    pub async fn receive(&self, queue: &Queue, receive: &Receive) -> Result<Vec<Delivered>> {
        let lock_ms = queue.lock_ms(receive.lock_ms)?;
        if receive.max_records.is_some_and(|most| !(1..=limits::QUEUE_RECORDS).contains(&most)) {
            return Err(Error::invalid(format!("max_records must be 1 to {}", limits::QUEUE_RECORDS)));
        }
        self.log.in_time(Box::pin(self.receive_now(queue, receive, lock_ms))).await
    }

    async fn receive_now(&self, queue: &Queue, receive: &Receive, lock_ms: i64) -> Result<Vec<Delivered>> {
        let (env, deadline_ms) = (self.env(), self.log.deadline_ms());
        let until_ms = env.now_ms() + receive.wait_ms.min(limits::WAIT_MS) as i64;
        let topic = self.log.reload_topic(queue.topic()).await?;
        loop {
            let all = self.all_locks(queue, &topic).await?;
            let bounds = resolve(&self.log, &topic, wadi_api::group::Start::Earliest).await?;
            let bounds: Vec<_> = bounds.iter().map(|(bounds, _)| bounds.start_offset..bounds.end_offset).collect();
            let unread = all.iter().zip(&bounds).map(|(locks, log)| {
                log.end.saturating_sub(locks.next_offset.max(log.start)) + limits::QUEUE_UNFINISHED - locks.room()
            });
            env.metrics.record(Metric::GroupLagRecords, unread.sum::<u64>() as f64);

            let lock = env.random.next_u64() as u32;
            let taken = self.take(queue, &topic, &all, &bounds, (lock, lock_ms), receive).await?;
            let dead_letters = taken.iter().map(|one| self.dead_letter((queue, &topic, one.partition), &one.dying));
            // Dead letters can wait for another call. Records that are locked meanwhile cannot.
            let spare_ms = if taken.iter().all(|one| one.locked.is_empty()) { i64::MAX / 2 } else { lock_ms / 2 };
            let dead_letter_until_ms = (env.now_ms() + spare_ms).min(deadline_ms - REPLY_MS);
            let dead_letters = env.until(dead_letter_until_ms, concurrently(PARTITIONS_MAX, dead_letters));
            let (delivered, _) = futures::join!(self.deliver(queue, &topic, &taken, lock, receive), dead_letters);
            let delivered = delivered?;
            if !delivered.is_empty() || env.now_ms() >= until_ms {
                return Ok(delivered);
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
        let has_work = |partition: &usize| {
            let (locks, log) = (&all[*partition], &bounds[*partition]);
            let has_new = locks.next_offset.max(log.start) < log.end && locks.room() > 0;
            has_new || locks.ranges.iter().any(|range| range.due_ms() <= env.now_ms())
        };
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
        let reads = taken.iter().map(|one| self.read_ranges((queue, topic, one.partition), &one.locked, max_bytes));
        let spans = concurrently(PARTITIONS_MAX, reads).await;

        let (mut delivered, mut bytes, mut scratch, mut failure) = (Vec::new(), 0, Vec::new(), None);
        let mut corrections = Vec::new();
        for (one, span) in taken.iter().zip(spans) {
            let ReadRecords { records, mut next_offset } = span.unwrap_or_else(|error| {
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
            let unsent =
                one.locked.iter().flat_map(LockRange::offsets).filter(|offset| sent.binary_search(offset).is_err());
            let unsent: Vec<_> = unsent.map(|offset| (offset, lock)).collect();
            corrections.push(self.give_back((queue, topic, one.partition), unsent, next_offset));
        }
        concurrently(PARTITIONS_MAX, corrections).await;
        failure.filter(|_| delivered.is_empty()).map_or(Ok(delivered), Err)
    }

    /// Unlocks records that were not sent. Those before `next_offset` are not in the log, and so are finished.
    async fn give_back(&self, source: QueuePartitionRef<'_>, unsent: Vec<(u64, u32)>, next_offset: u64) {
        let undo = |_, range: LockRange| {
            let waiting = LockRange { deliveries: range.deliveries - 1, state: State::Waiting, ..range };
            (range.first >= next_offset).then_some(waiting)
        };
        if !unsent.is_empty()
            && let Err(error) = self.update_locks(source, None, |locks| locks.change(&unsent, undo)).await
        {
            tracing::warn!(%error, queue = source.0.name, "unsent records stay locked until their locks expire");
        }
    }

    /// Reads the records of these ranges, in order, until they come to `max_bytes`.
    pub(super) async fn read_ranges(
        &self,
        (_, topic, partition): QueuePartitionRef<'_>,
        ranges: &[LockRange],
        max_bytes: usize,
    ) -> Result<ReadRecords> {
        let (mut span, mut bytes) = (ReadRecords::default(), 0);
        let is_wanted = |offset| range_at(ranges, offset).is_some();
        while let Some(range) = ranges.iter().find(|range| range.offsets().end > span.next_offset) {
            let offset = range.first.max(span.next_offset);
            let fetch = FetchRequest::one(&topic.name, partition, Position::Offset(offset));
            let fetch = FetchRequest { max_records: (range.offsets().end - offset) as usize, ..fetch };
            let reply = fetch_from(&self.log, topic, &fetch).await?.pop().map(|reply| reply.result);
            let fetched = match reply.unwrap_or_else(|| Ok(Fetched::default())) {
                Err(error) if error.code == Code::OffsetOutOfRange && error.facts.start_offset > Some(offset) => {
                    Fetched { next_offset: error.facts.start_offset.unwrap_or(0), ..Fetched::default() }
                }
                fetched => fetched?,
            };
            if fetched.next_offset <= offset {
                return Err(Error::unavailable(format!("offset {offset} could not be read")).at(&topic.name, partition));
            }
            for batch in &fetched.batches {
                for record in batch.records()?.into_iter().filter(|one| one.offset >= offset && is_wanted(one.offset)) {
                    if bytes > max_bytes {
                        return Ok(ReadRecords { next_offset: record.offset, ..span });
                    }
                    bytes += record.size();
                    span.records.push(record);
                }
            }
            span.next_offset = fetched.next_offset;
        }
        Ok(span)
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
