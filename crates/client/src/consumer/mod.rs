//! Reads partitions in order, fetching the next records while the caller handles the last.

mod cursor;
mod options;

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};
use wadi_api::fetch::{FetchRequest, PartitionReply, PartitionRequest, Position};
use wadi_api::record::ConsumedRecord;
use wadi_api::topic::TopicDescription;
use wadi_api::{Code, Error, Result, limits};

pub use options::{ConsumerOptions, OutOfRange};

use crate::Client;
use cursor::{Cursor, Key};

/// `poll` decodes no further batch once it holds this much.
const POLL_BYTES: usize = 1024 * 1024;

struct Answer {
    keys: Vec<Key>,
    long_poll: bool,
    replies: Result<Vec<PartitionReply>>,
}

/// Reads the partitions that it is told to. It stores no offsets and shares nothing with other consumers.
pub struct Consumer {
    client: Client,
    options: ConsumerOptions,
    cursors: BTreeMap<Key, Cursor>,
    /// The id and partition count of each subscribed topic.
    subscribed: BTreeMap<String, (String, u32)>,
    fetches: JoinSet<Answer>,
    refreshes: JoinSet<(String, Result<TopicDescription>)>,
    /// Running fetches that will not wait for records.
    catching_up: usize,
    /// Whether the last reply was so full that more fetches at once would be worth their price.
    backlog: bool,
}

impl Client {
    pub fn consumer(&self, options: ConsumerOptions) -> Consumer {
        let (cursors, subscribed, fetches, refreshes) = Default::default();
        Consumer {
            client: self.clone(),
            options,
            cursors,
            subscribed,
            fetches,
            refreshes,
            catching_up: 0,
            backlog: false,
        }
    }
}

impl Consumer {
    /// Reads every partition of a topic from `from`, and any that it gains later from their start.
    pub async fn subscribe(&mut self, topic: &str, from: Position) -> Result<()> {
        let described = self.client.offsets(topic).await?;
        let name: Arc<str> = topic.into();
        self.cursors.retain(|key, _| key.0 != name);
        for offsets in &described.partitions {
            let mut cursor =
                Cursor::new(if from == Position::Latest { Position::Offset(offsets.end_offset) } else { from });
            cursor.topic_id = Some(described.summary.id.clone());
            cursor.stop_at = self.options.stop_at_end.then_some(offsets.end_offset);
            self.cursors.insert((name.clone(), offsets.partition), cursor);
        }
        self.cancel_fetches();
        let known = (described.summary.id, described.summary.config.partitions);
        if !self.options.stop_at_end && self.subscribed.insert(topic.into(), known).is_none() {
            self.schedule_refresh(topic.into());
        }
        Ok(())
    }

    /// Starts reading a partition, or moves to another place in it.
    pub fn assign(&mut self, topic: &str, partition: u32, from: Position) {
        let key = (topic.into(), partition);
        let mut cursor = Cursor::new(from);
        // Only an offset can belong to a deleted topic, so any other position starts afresh once that is seen.
        if let Some(old) = self.cursors.remove(&key).filter(|old| !old.is_replaced || cursor.position.is_some()) {
            (cursor.topic_id, cursor.stop_at) = (old.topic_id, old.stop_at);
        }
        cursor.topic_id = self.subscribed.get(topic).map(|(id, _)| id.clone()).or(cursor.topic_id);
        self.cursors.insert(key, cursor);
        self.cancel_fetches();
    }

    pub fn unassign(&mut self, topic: &str, partition: u32) {
        self.cursors.remove(&(topic.into(), partition));
        self.cancel_fetches();
    }

    /// The offset after all that `poll` has given, if the starting point has been resolved.
    pub fn position(&self, topic: &str, partition: u32) -> Option<u64> {
        self.cursors.get(&(topic.into(), partition))?.position
    }

    /// Every partition that is being read, with its [position](Self::position).
    pub fn positions(&self) -> impl Iterator<Item = (&str, u32, Option<u64>)> {
        self.cursors.iter().map(|((topic, partition), cursor)| (&**topic, *partition, cursor.position))
    }

    /// Offsets left to read, as of the last replies.
    pub fn lag(&self) -> u64 {
        let lag = |cursor: &Cursor| Some(cursor.stop_at.or(cursor.end_offset)?.saturating_sub(cursor.position?));
        self.cursors.values().filter_map(lag).sum()
    }

    /// Whether `poll` has given everything up to the [end](ConsumerOptions::stop_at_end).
    pub fn is_finished(&self) -> bool {
        self.options.stop_at_end && self.cursors.values().all(|cursor| !cursor.wants_more() && !cursor.has_records())
    }

    /// The next records, in order within each partition. There are none if a long poll ends with none, or at the
    /// [end](Self::is_finished). Cancelling the call loses nothing, and after an error it can be made again.
    pub async fn poll(&mut self) -> Result<Vec<ConsumedRecord>> {
        loop {
            let records = self.hand_out()?;
            if !records.is_empty() || self.is_finished() {
                return Ok(records);
            }
            if self.cursors.values().any(Cursor::has_records) {
                continue;
            }
            self.launch();
            tokio::select! {
                biased;
                Some(Ok((topic, described))) = self.refreshes.join_next() => self.refresh(topic, described),
                answer = self.fetches.join_next() => {
                    let Some(answer) = answer else {
                        sleep(self.options.wait).await;
                        return Ok(Vec::new());
                    };
                    let answer = answer.map_err(|error| {
                        self.cancel_fetches();
                        Error::new(Code::Internal, format!("a fetch did not finish: {error}"))
                    })?;
                    let long_poll = answer.long_poll;
                    self.absorb(answer)?;
                    if self.cursors.values().any(Cursor::has_records) {
                        self.launch();
                    } else if long_poll {
                        return Ok(Vec::new());
                    }
                }
            }
        }
    }

    fn hand_out(&mut self) -> Result<Vec<ConsumedRecord>> {
        let (mut records, mut bytes) = (Vec::new(), 0);
        for (key, cursor) in &mut self.cursors {
            while cursor.has_records() && bytes < POLL_BYTES {
                match cursor.hand_out(key, &mut records) {
                    Ok(size) => bytes += size,
                    Err(error) if records.is_empty() => return Err(error),
                    Err(_) => return Ok(records),
                }
            }
        }
        Ok(records)
    }

    /// Starts fetches for the partitions that have none running.
    fn launch(&mut self) {
        let idle = self.cursors.iter().filter(|(_, cursor)| !cursor.fetching && cursor.wants_more());
        let (behind, current): (Vec<_>, Vec<_>) = idle.partition(|(_, cursor)| cursor.is_behind());
        // Partitions at the end wait for the others, or each group would be left with a long poll of its own.
        if behind.is_empty() && (current.is_empty() || self.catching_up > 0) {
            return;
        }
        let spare = if self.backlog { self.options.parallel_fetches.saturating_sub(self.catching_up) } else { 1 };
        let needed = (behind.len() + current.len()).div_ceil(limits::FETCH_PARTITIONS);
        let mut groups = vec![Vec::new(); spare.min(behind.len()).max(needed)];
        let (count, long_poll) = (groups.len(), behind.is_empty());
        for (index, (key, _)) in behind.into_iter().chain(current).enumerate() {
            groups[index % count].push(key.clone());
        }
        groups.into_iter().for_each(|keys| self.fetch(keys, long_poll));
    }

    fn fetch(&mut self, mut keys: Vec<Key>, long_poll: bool) {
        // No partition is always last, however the server shares out a reply.
        let turn = self.client.random() as usize % keys.len();
        keys.rotate_left(turn);
        let (mut request, mut not_before) = (FetchRequest::new(Vec::new()), None);
        for key in &keys {
            let cursor = self.cursors.get_mut(key).expect("the keys are those of cursors");
            (cursor.fetching, not_before) = (true, not_before.max(cursor.not_before));
            request.partitions.push(PartitionRequest {
                topic: key.0.to_string(),
                partition: key.1,
                position: cursor.fetch_from,
            });
        }
        request.max_bytes = self.options.fetch_bytes;
        request.wait_ms = if long_poll { self.options.wait.as_millis() as u64 } else { 0 };
        self.catching_up += usize::from(!long_poll);
        let client = self.client.clone();
        self.fetches.spawn(async move {
            if let Some(time) = not_before {
                sleep_until(time).await;
            }
            Answer { keys, long_poll, replies: client.fetch(&request).await }
        });
    }

    fn cancel_fetches(&mut self) {
        (self.fetches, self.catching_up) = (JoinSet::new(), 0);
        self.cursors.values_mut().for_each(|cursor| cursor.fetching = false);
    }

    /// Keeps what came for every partition, and gives the first error that the caller must see.
    fn absorb(&mut self, answer: Answer) -> Result<()> {
        self.catching_up -= usize::from(!answer.long_poll);
        for key in &answer.keys {
            self.cursors.entry(key.clone()).and_modify(|cursor| cursor.fetching = false);
        }
        let replies = answer.replies?;
        let batches = replies.iter().flat_map(|reply| &reply.result).flat_map(|fetched| &fetched.batches);
        self.backlog = batches.map(|batch| batch.size()).sum::<usize>() >= self.options.fetch_bytes / 4;
        let absorbed = answer.keys.iter().zip(replies).map(|(key, reply)| self.absorb_one(key, reply));
        absorbed.fold(Ok(()), Result::and)
    }

    fn absorb_one(&mut self, key: &Key, reply: PartitionReply) -> Result<()> {
        let cursor = self.cursors.get_mut(key).expect("a change of assignment cancels every fetch");
        let error = match cursor.verify(reply) {
            Ok(fetched) => {
                cursor.accept(fetched, self.options.stop_at_end);
                return Ok(());
            }
            Err(error) => error.at(&key.0, key.1),
        };
        let reset = match self.options.out_of_range {
            OutOfRange::Fail => None,
            OutOfRange::Earliest => Some(Position::Earliest),
            OutOfRange::Latest => Some(Position::Latest),
        };
        if let Some(from) = reset.filter(|_| error.code == Code::OffsetOutOfRange) {
            tracing::warn!(topic = %key.0, partition = key.1, "{error}; moving to {from:?}");
            (cursor.fetch_from, cursor.position) = (from, None);
            return Ok(());
        }
        let (since, failures) = cursor.failing.get_or_insert((Instant::now(), 0));
        *failures += 1;
        cursor.not_before = Some(Instant::now() + self.client.backoff(*failures, &error));
        if error.retriable && since.elapsed() < self.client.retry_for { Ok(()) } else { Err(error) }
    }

    fn schedule_refresh(&mut self, topic: String) {
        let (client, period) = (self.client.clone(), self.options.refresh_every);
        self.refreshes.spawn(async move {
            sleep(period).await;
            let described = client.offsets(&topic).await;
            (topic, described)
        });
    }

    fn refresh(&mut self, topic: String, described: Result<TopicDescription>) {
        self.schedule_refresh(topic.clone());
        // Whatever is wrong, the fetches will report it.
        let (Ok(described), Some((id, count))) = (described, self.subscribed.get_mut(&topic)) else { return };
        if described.summary.id != *id {
            return;
        }
        let added = *count..described.summary.config.partitions;
        *count = added.end.max(*count);
        for partition in added {
            if !self.cursors.contains_key(&(topic.as_str().into(), partition)) {
                self.assign(&topic, partition, Position::Earliest);
            }
        }
    }
}
