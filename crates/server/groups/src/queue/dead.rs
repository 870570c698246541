//! Dead-lettering, exactly once: mark a range as dying, write it under a key of its own, and only then forget it.
//!
//! A call that stops half-way leaves the mark, and a later one repeats the write, which the key makes harmless.

use wadi_api::produce::Append;
use wadi_api::queue::headers;
use wadi_api::routing::Turn;
use wadi_api::{Header, NewRecord, Record, Result};
use wadi_core::concurrently;
use wadi_core::produce::IdempotencyToken;
use wadi_core::topics::Topic;

use super::locks::{LockRange, Locks, State};
use super::{QueuePartitionRef, Queues};

/// How many ranges one call takes on. Later calls see to the rest.
pub const RANGES_MAX: usize = 64;
const PARALLEL_RANGES: usize = 4;
/// A slow dead-letter topic must not use up the locks of the records that the same call delivers.
const DEAD_LETTER_MS: i64 = 3_000;

impl Queues {
    /// A failure is only logged: the ranges stay marked, and their neighbours carry on.
    pub(super) async fn dead_letter(&self, source: QueuePartitionRef<'_>, ranges: &[LockRange]) {
        let env = self.env();
        let until_ms = env.now_ms() + DEAD_LETTER_MS;
        let writes = ranges.iter().map(|range| async move {
            if env.now_ms() >= until_ms {
                return None;
            }
            let outcome = env.until(until_ms + DEAD_LETTER_MS, Box::pin(self.write_letters(source, range))).await?;
            outcome.inspect_err(|error| tracing::warn!(%error, queue = source.0.name, "cannot dead-letter")).ok()?;
            Some(range.first)
        });
        let written: Vec<u64> = concurrently(PARALLEL_RANGES, writes).await.into_iter().flatten().collect();
        let forget = |locks: &mut Locks| locks.ranges.retain(|range| !written.contains(&range.first));
        if !written.is_empty()
            && let Err(error) = self.update_locks(source, None, forget).await
        {
            tracing::warn!(%error, queue = source.0.name, "dead letters are written, and still marked as dying");
        }
    }

    async fn write_letters(&self, source: QueuePartitionRef<'_>, range: &LockRange) -> Result<()> {
        let (queue, topic, partition) = source;
        let records = self.read_ranges(source, &[*range], usize::MAX).await?.records;
        if records.is_empty() {
            return Ok(());
        }
        let key = format!("{:x} {} {partition} {}", queue.config.id, topic.id, range.first);
        let token = IdempotencyToken::new("dead letters", key.as_bytes(), &[]);
        self.ensure_dead_letter_topic(queue).await?;
        let destination = self.log.reload_topic(&queue.config.dead_letter_topic).await?;
        let letters = records.iter().map(|record| letter(source, range, record, &destination));
        self.log.produce_once(&Append::records(&destination.name, letters), token).await.map(drop)
    }
}

fn origin((queue, topic, partition): QueuePartitionRef, range: &LockRange, record: &Record) -> Vec<Header> {
    let is_rejected = matches!(range.state, State::DeadLettering { rejected: true, .. });
    let facts = [
        (headers::QUEUE, queue.name.clone()),
        (headers::TOPIC, topic.name.clone()),
        (headers::PARTITION, partition.to_string()),
        (headers::OFFSET, record.offset.to_string()),
        (headers::TIMESTAMP, record.timestamp.to_string()),
        (headers::DELIVERIES, range.deliveries.to_string()),
        (headers::REASON, if is_rejected { "rejected" } else { "delivery_limit" }.into()),
    ];
    facts.into_iter().map(|(key, value)| Header { key: key.into(), value: Some(value.into()) }).collect()
}

/// A record that the topic refuses, as a compacted one does without a key, must not stay dying for ever.
fn letter(source: QueuePartitionRef, range: &LockRange, record: &Record, destination: &Topic) -> NewRecord {
    let headers = record.headers.iter().cloned().chain(origin(source, range, record)).collect();
    let letter = NewRecord { key: record.key.clone(), value: record.value.clone(), headers, ..NewRecord::default() };
    match destination.place(&letter, &mut Turn::new(0)) {
        Ok(_) => letter,
        // This letter only says where its record is.
        Err(error) => {
            let mut headers = origin(source, range, record);
            headers.push(Header { key: headers::OMITTED.into(), value: Some(error.code.name().into()) });
            let key = format!("{}/{}/{}", source.1.name, source.2, record.offset);
            NewRecord { headers, ..NewRecord::new("").with_key(key) }
        }
    }
}
