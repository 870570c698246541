//! Publishing one topic for as long as its lease is held: fetch, put, move the cursor.

use std::sync::Arc;

use wadi_api::fetch::{FetchRequest, PartitionReply, PartitionRequest, Position};
use wadi_api::{Code, Error, Result};
use wadi_core::env::{Env, Metric};
use wadi_core::topics::Topic;
use wadi_fanout::stream::{PUT_BYTES, PUT_RECORDS};

use crate::Bridge;
use crate::buffer::PartitionBuffer;
use crate::cursor::Cursor;
use crate::room::Share;
use crate::run::RunBudget;

/// A crash repeats about this much.
const SAVE_MS: i64 = 2_000;
const WAIT_MS: i64 = 1_000;
/// The time between looks at a quiet topic, when too many are busy for long polls.
const CROWDED_WAIT_MS: u64 = 100;
pub const PUT_MS: i64 = 4_000;
/// After this long with only failures, the topic is left to a later run.
const STUCK_MS: i64 = 10_000;
const LAG_EVERY_MS: i64 = 1_000;
/// Stops fetching once this many fetches' worth waits for the stream.
const FETCHES_HELD: usize = 4;

pub struct TopicPublisher<'a> {
    bridge: &'a Bridge,
    env: &'a Env,
    budget: &'a RunBudget,
    topic: Arc<Topic>,
    cursor: &'a mut Cursor,
    buffers: Vec<PartitionBuffer>,
    share: Share<'a>,
    /// When the stream last confirmed something, or else the start.
    active_ms: i64,
    lag_ms: i64,
    /// When an unbroken run of passing failures began, and the last of them.
    failure: Option<(i64, Error)>,
}

impl<'a> TopicPublisher<'a> {
    pub fn new(bridge: &'a Bridge, budget: &'a RunBudget, topic: Arc<Topic>, cursor: &'a mut Cursor) -> Self {
        let env = bridge.log.env();
        let (buffers, active_ms) = (Vec::new(), env.now_ms());
        Self {
            bridge,
            env,
            budget,
            topic,
            cursor,
            buffers,
            share: budget.room.share(),
            active_ms,
            lag_ms: i64::MIN,
            failure: None,
        }
    }

    /// Leaves the confirmed offsets in the cursor, for the caller to save as it releases the lease.
    pub async fn publish(mut self) -> Result<()> {
        self.add_buffers();
        let outcome = self.env.until(self.budget.stop_ms() + PUT_MS, self.tail()).await.unwrap_or(Ok(()));
        self.cursor.offsets = self.offsets();
        let outcome = outcome.and(self.buffers.iter().find_map(|buffer| buffer.broken.clone()).map_or(Ok(()), Err));
        if outcome.is_err() {
            self.record_lag(self.longest_waiting()).await;
        }
        outcome
    }

    async fn tail(&mut self) -> Result<()> {
        let mut saved_ms = self.env.now_ms();
        while self.env.now_ms() < self.budget.stop_ms() {
            if !self.fetch().await? {
                break;
            }
            // Between the fetch and the put, so that an instance that was frozen finds its lease gone.
            if !self.env.within(saved_ms, SAVE_MS) {
                (saved_ms, self.cursor.offsets) = (self.env.now_ms(), self.offsets());
                if !self.cursor.lease(self.env).await? {
                    break;
                }
            }
            self.put().await?;

            let mut working = self.buffers.iter().filter(|buffer| buffer.broken.is_none());
            let behind = working.any(|buffer| buffer.next < buffer.end);
            match &self.failure {
                Some((since_ms, error)) if !self.env.within(*since_ms, STUCK_MS) => return Err(error.clone()),
                None if !behind && self.idle_left_ms() == 0 => break,
                _ => {}
            }
        }
        Ok(())
    }

    /// How much longer to wait for new records.
    fn idle_left_ms(&self) -> i64 {
        ((self.active_ms + self.bridge.options.idle_ms).min(self.budget.until_ms) - self.env.now_ms()).max(0)
    }

    fn offsets(&self) -> Vec<u64> {
        self.buffers.iter().map(|buffer| buffer.next).collect()
    }

    fn add_buffers(&mut self) {
        for partition in self.buffers.len() as u32..self.topic.config.partitions {
            let next = self.cursor.published(partition);
            self.buffers.push(PartitionBuffer::new(&self.topic, partition, next, self.env.now_ms()));
        }
    }

    /// Refills the empty buffers, or waits for one that is backing off. False if there is no more to do.
    async fn fetch(&mut self) -> Result<bool> {
        let now_ms = self.env.now_ms();
        let due = |buffer: &PartitionBuffer| buffer.not_before_ms <= now_ms;
        let working = || (0..).zip(&self.buffers).filter(|(_, buffer)| buffer.broken.is_none());
        let waiting = working().filter(|(_, buffer)| buffer.has_records() || !due(buffer));
        let next_turn_ms = waiting.map(|(_, buffer)| buffer.not_before_ms.max(now_ms) - now_ms).min();
        let ask = |(partition, buffer): (u32, &PartitionBuffer)| PartitionRequest {
            topic: self.topic.name.clone(),
            partition,
            position: Position::Offset(buffer.next),
        };
        let empty = working().filter(|(_, buffer)| !buffer.has_records() && due(buffer));
        let mut request = FetchRequest {
            max_bytes: self.budget.fetch_bytes(),
            wait_ms: next_turn_ms.unwrap_or(self.idle_left_ms()).min(WAIT_MS) as u64,
            ..FetchRequest::new(empty.map(ask).collect())
        };
        let held = self.release_room();
        if request.partitions.is_empty() || held >= FETCHES_HELD * request.max_bytes || !self.share.grow().await {
            let Some(next_turn_ms) = next_turn_ms else { return Ok(false) };
            self.env.sleep_ms(next_turn_ms.min(WAIT_MS)).await;
            return Ok(true);
        }

        let pause_ms = if self.budget.is_crowded() { std::mem::take(&mut request.wait_ms) } else { 0 };
        let log = &self.bridge.log;
        // A look afterwards shows whether the topic has been replaced, has grown, or is no longer pushed.
        let fetched = async {
            Ok::<_, Error>((self.bridge.log.fetch(&request).await?, log.reload_topic(&self.topic.name).await?))
        };
        match fetched.await {
            Ok((replies, topic)) if topic.id == self.topic.id && topic.config.fanout => {
                self.topic = topic;
                self.add_buffers();
                self.failure.take_if(|_| next_turn_ms.is_none() && replies.iter().all(|reply| reply.result.is_ok()));
                replies.into_iter().for_each(|reply| self.accept(reply));
            }
            Ok(_) => return Ok(false),
            Err(error) if error.retriable => {
                request.partitions.iter().for_each(|asked| self.back_off(asked.partition as usize, &error));
            }
            Err(error) => return Err(error),
        }
        if self.release_room() == 0 && pause_ms > 0 {
            self.env.sleep_ms(pause_ms.min(CROWDED_WAIT_MS) as i64).await;
        }
        Ok(true)
    }

    /// Gives back the room that the buffers do not need, and says how much they hold.
    fn release_room(&mut self) -> usize {
        let held = self.buffers.iter().map(PartitionBuffer::held_bytes).sum();
        self.share.shrink_to(held);
        held
    }

    fn accept(&mut self, PartitionReply { topic, partition, result, .. }: PartitionReply) {
        let buffer = &mut self.buffers[partition as usize];
        let error = match result {
            Ok(fetched) => return buffer.accept(fetched, self.env.now_ms()),
            Err(error) => error,
        };
        match error.facts.start_offset.zip(error.facts.end_offset) {
            Some((start, end)) if error.code == Code::OffsetOutOfRange && start > buffer.next => {
                let from = buffer.next;
                tracing::warn!(topic, partition, from, to = start, "records were deleted before they were published");
                buffer.jump(start, end);
            }
            _ if error.retriable => self.back_off(partition as usize, &error),
            _ => buffer.break_off(error.at(&topic, partition)),
        }
    }

    fn back_off(&mut self, partition: usize, error: &Error) {
        self.buffers[partition].back_off(self.env.now_ms(), self.env.random.next_u64());
        let since_ms = self.failure.as_ref().map_or(self.env.now_ms(), |(since_ms, _)| *since_ms);
        self.failure = Some((since_ms, error.clone()));
    }

    /// Sends at most one aggregate of each partition, since one call keeps no order.
    async fn put(&mut self) -> Result<()> {
        let now_ms = self.env.now_ms();
        let is_ready = |buffer: &PartitionBuffer| buffer.has_records() && buffer.not_before_ms <= now_ms;
        let mut turns: Vec<usize> = (0..self.buffers.len()).filter(|at| is_ready(&self.buffers[*at])).collect();
        turns.sort_by_key(|partition| self.buffers[*partition].moved_ms);
        let (mut entries, mut sent, mut room) = (Vec::new(), Vec::new(), self.budget.fetch_bytes().min(PUT_BYTES));
        for partition in turns.into_iter().take(PUT_RECORDS) {
            let Some(packed) = self.buffers[partition].pack() else { continue };
            if packed.entry.size() > room && !entries.is_empty() {
                break;
            }
            room = room.saturating_sub(packed.entry.size());
            entries.push(packed.entry);
            sent.push((partition, packed.next));
        }
        if entries.is_empty() {
            return Ok(());
        }

        let longest_waiting = self.longest_waiting();
        let reply = self.env.until(self.env.now_ms() + PUT_MS, self.bridge.sink.put(entries)).await;
        let results = match reply.unwrap_or_else(|| Err(Error::unavailable("the stream did not answer in time"))) {
            Ok(results) => results,
            Err(error) if error.retriable => vec![Err(error); sent.len()],
            Err(error) => return Err(error),
        };
        for ((partition, next), result) in sent.into_iter().zip(results) {
            match result {
                Ok(()) => {
                    (self.active_ms, self.failure) = (self.env.now_ms(), None);
                    self.buffers[partition].confirm(next, self.active_ms);
                }
                Err(error) => self.back_off(partition, &error),
            }
        }
        if !self.env.within(self.lag_ms, LAG_EVERY_MS) {
            self.record_lag(longest_waiting).await;
        }
        Ok(())
    }

    /// The partition that has gone longest without moving, and its first unpublished offset.
    fn longest_waiting(&self) -> Option<(u32, u64)> {
        let behind = (0..).zip(&self.buffers).filter(|(_, buffer)| buffer.next < buffer.end || buffer.broken.is_some());
        behind.min_by_key(|(_, buffer)| buffer.moved_ms).map(|(partition, buffer)| (partition, buffer.next))
    }

    async fn record_lag(&mut self, record: Option<(u32, u64)>) {
        let Some((partition, offset)) = record else { return };
        self.lag_ms = self.env.now_ms();
        let appended = self.bridge.log.append_time(&self.topic.name, partition, offset);
        if let Some(Ok(Some(append_ms))) = self.env.until(self.lag_ms + LAG_EVERY_MS, appended).await {
            self.env.metrics.record(Metric::BridgeLagMs, (self.lag_ms - append_ms).max(0) as f64);
        }
    }
}
