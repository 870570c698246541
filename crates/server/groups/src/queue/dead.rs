//! Dead-lettering, exactly once: mark a range as dying, write it under a key of its own, and only then forget it.
//!
//! A call that stops half-way leaves the mark, and a later one repeats the write, which the key makes harmless.

use futures::lock::Mutex;
use wadi_api::produce::Append;
use wadi_api::queue::headers;
use wadi_api::routing::Turn;
use wadi_api::{Code, Error, Header, NewRecord, Record, Result};
use wadi_core::concurrently;
use wadi_core::produce::IdempotencyToken;
use wadi_core::topics::Topic;

use super::locks::{Dying, LockRange, Locks, State};
use super::read::Budget;
use super::{Queue, QueuePartitionRef, Queues};

/// How many ranges one call takes on. Later calls see to the rest.
pub const RANGES_MAX: usize = 64;
const PARALLEL_RANGES: usize = 8;
/// A range can hold 16 MiB, and writing it takes several times that. Those above this size go one at a time.
const SMALL_BYTES: usize = 256 * 1024;
/// A slow dead-letter topic must not use up the locks of the records that the same call delivers.
const DEAD_LETTER_MS: i64 = 3_000;

impl Queues {
    /// Gives one of its failures, if any. Those ranges stay marked, and their neighbours carry on.
    pub(crate) async fn dead_letter(&self, queue: &Queue, topic: &Topic, dying: Vec<(u32, &[Dying])>) -> Option<Error> {
        let (env, large) = (self.env(), &Mutex::new(()));
        let until_ms = env.now_ms() + DEAD_LETTER_MS;
        let write = |(partition, dying): (u32, Dying)| async move {
            if env.now_ms() >= until_ms {
                return None;
            }
            let letters = Box::pin(self.write_letters((queue, topic, partition), &dying, large));
            let outcome = env.until(until_ms + DEAD_LETTER_MS, letters).await?;
            let outcome = outcome.inspect_err(|error| tracing::warn!(%error, queue = queue.name, "cannot dead-letter"));
            Some(outcome.map(|()| (partition, dying.range)))
        };
        let mut ranges = Vec::new();
        for (partition, own) in dying {
            ranges.extend(own.iter().map(|dying| (partition, dying.clone())));
        }
        let written = concurrently(PARALLEL_RANGES, ranges.into_iter().map(write)).await;
        let failure = written.iter().flatten().find_map(|outcome| outcome.clone().err());
        let written: Vec<(u32, LockRange)> = written.into_iter().flatten().flatten().collect();
        let mut partitions: Vec<u32> = written.iter().map(|(partition, _)| *partition).collect();
        partitions.dedup();
        let written = &written;
        let unmark = |partition: u32| async move {
            let own: Vec<_> = written.iter().filter(|(at, _)| *at == partition).map(|(_, range)| *range).collect();
            let forget = |locks: &mut Locks| locks.forget(&own);
            if let Err(error) = self.update_locks((queue, topic, partition), None, forget).await {
                tracing::warn!(%error, queue = queue.name, "dead letters are written, and still marked as dying");
            }
        };
        concurrently(16, partitions.into_iter().map(unmark)).await;
        failure
    }

    async fn write_letters(&self, source: QueuePartitionRef<'_>, dying: &Dying, large: &Mutex<()>) -> Result<()> {
        let ((queue, topic, partition), range) = (source, &dying.range);
        let budget = Budget::new(SMALL_BYTES, 1);
        let mut read = self.read_ranges(source, &[*range], &budget).await?;
        let _turn;
        if budget.is_spent() {
            drop(read);
            _turn = large.lock().await;
            read = self.read_ranges(source, &[*range], &Budget::new(usize::MAX, 1)).await?;
        }
        if read.records.is_empty() && read.unreadable.is_empty() {
            return Ok(());
        }
        let redrive = if range.redrive == 0 { String::new() } else { format!(" {}", range.redrive) };
        let key = format!("{:x} {} {partition} {}{redrive}", queue.config.id, topic.id, range.first);
        let token = IdempotencyToken::new("dead letters", key.as_bytes(), &[]);
        self.ensure_dead_letter_topic(queue).await?;
        let destination = self.log.reload_topic(&queue.config.dead_letter_topic).await?;
        let letters = range.offsets().filter_map(|offset| {
            let origin = |timestamp| origin(source, dying, offset, timestamp);
            let (timestamp, why) = match read.records.binary_search_by_key(&offset, |record| record.offset) {
                Ok(index) => {
                    let record = &read.records[index];
                    match letter(record, origin(Some(record.timestamp)), &destination) {
                        Ok(letter) => return Some(letter),
                        Err(error) => (Some(record.timestamp), error.code),
                    }
                }
                Err(_) if read.unreadable.iter().any(|offsets| offsets.contains(&offset)) => (None, Code::Damaged),
                Err(_) => return None,
            };
            Some(pointer(format!("{}/{partition}/{offset}", topic.name), origin(timestamp), why))
        });
        self.log.produce_once(&Append::records(&destination.name, letters), token).await.map(drop)
    }
}

fn origin(
    (queue, topic, partition): QueuePartitionRef,
    Dying { range, reason }: &Dying,
    offset: u64,
    timestamp: Option<i64>,
) -> Vec<Header> {
    let is_rejected = matches!(range.state, State::DeadLettering { rejected: true, .. });
    let facts = [
        (queue.name_header, queue.name.clone()),
        (headers::TOPIC, topic.name.clone()),
        (headers::TOPIC_ID, topic.id.to_string()),
        (headers::PARTITION, partition.to_string()),
        (headers::OFFSET, offset.to_string()),
        (headers::TIMESTAMP, timestamp.map_or(String::new(), |ms| ms.to_string())),
        (headers::DELIVERIES, range.deliveries.to_string()),
        (headers::REASON, if is_rejected { "rejected" } else { "delivery_limit" }.into()),
        (headers::ERROR, reason.clone().unwrap_or_default()),
    ];
    let known = facts.into_iter().filter(|(_, value)| !value.is_empty());
    known.map(|(key, value)| Header { key: key.into(), value: Some(value.into()) }).collect()
}

/// Fails if the topic would refuse it, as a compacted one does without a key.
fn letter(record: &Record, origin: Vec<Header>, destination: &Topic) -> Result<NewRecord> {
    let headers = record.headers.iter().cloned().chain(origin).collect();
    let letter = NewRecord { key: record.key.clone(), value: record.value.clone(), headers, ..NewRecord::default() };
    destination.place(&letter, &mut Turn::new(0)).map(|_| letter)
}

/// Only says where its record is, so that one which cannot be copied does not stay dying for ever.
fn pointer(key: String, mut headers: Vec<Header>, why: Code) -> NewRecord {
    headers.push(Header { key: headers::OMITTED.into(), value: Some(why.name().into()) });
    NewRecord { headers, ..NewRecord::new("").with_key(key) }
}
