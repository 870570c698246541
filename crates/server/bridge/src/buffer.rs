//! One partition on its way to the stream. No I/O.

use std::collections::VecDeque;

use wadi_api::batch::Batch;
use wadi_api::fetch::Fetched;
use wadi_api::{Error, Result};
use wadi_core::Backoff;
use wadi_core::topics::Topic;
use wadi_fanout::aggregate::{Aggregate, PART_BYTES};
use wadi_fanout::envelope::Writer;
use wadi_fanout::stream::{Entry, Route};

/// With one in flight, this fills a shard at four puts a second, and leaves room for its other partitions.
const AGGREGATE_BYTES: usize = 256 * 1024;
const BACKOFF: Backoff = Backoff::doubling(50, 1_000);

pub struct PartitionBuffer {
    /// The stream has confirmed every record below it.
    pub next: u64,
    /// The log's end, as last seen.
    pub end: u64,
    /// When it last moved, or had nothing to publish.
    pub moved_ms: i64,
    pub not_before_ms: i64,
    /// It is left alone until its publisher ends.
    pub broken: Option<Error>,
    backoff: Backoff,
    /// How many offsets just below `next` hold no record.
    skipped: u64,
    /// Decoded anew for each aggregate: kept decoded, a thousand buffers could take gigabytes.
    batches: VecDeque<Batch>,
    fetched_to: u64,
    route: Route,
    writer: Writer,
}

/// An aggregate, and the offset that its confirmation brings the buffer to.
pub struct PackedAggregate {
    pub entry: Entry,
    pub next: u64,
}

impl PartitionBuffer {
    pub fn new(topic: &Topic, partition: u32, next: u64, now_ms: i64) -> Self {
        Self {
            next,
            end: next,
            moved_ms: now_ms,
            not_before_ms: i64::MIN,
            broken: None,
            backoff: BACKOFF,
            skipped: 0,
            batches: VecDeque::new(),
            fetched_to: next,
            route: Route::of(&topic.name, partition),
            writer: Writer::new(&topic.name, &topic.id.to_string(), partition),
        }
    }

    pub fn has_records(&self) -> bool {
        !self.batches.is_empty()
    }

    pub fn held_bytes(&self) -> usize {
        self.batches.iter().map(Batch::size).sum()
    }

    pub fn accept(&mut self, fetched: Fetched, now_ms: i64) {
        if self.next >= self.end {
            self.moved_ms = now_ms;
        }
        (self.batches, self.fetched_to, self.end) = (fetched.batches.into(), fetched.next_offset, fetched.end_offset);
        if !self.has_records() {
            self.pass_gap();
        }
    }

    /// Passes records that the log dropped before they were published. No envelope vouches for that gap.
    pub fn jump(&mut self, start_offset: u64, end_offset: u64) {
        (self.next, self.end, self.skipped) = (start_offset, end_offset, 0);
    }

    /// The records from `next` on, as many as fit one aggregate.
    pub fn pack(&mut self) -> Option<PackedAggregate> {
        match self.gather() {
            Ok((aggregate, next)) if !aggregate.is_empty() => {
                return Some(PackedAggregate { entry: aggregate.finish(&self.route), next });
            }
            Ok(_) => self.pass_gap(),
            Err(error) => self.break_off(error),
        }
        None
    }

    fn gather(&self) -> Result<(Aggregate, u64)> {
        let (mut aggregate, mut next, mut skipped) = (Aggregate::default(), self.next, self.skipped);
        let mut fill = || {
            for batch in &self.batches {
                for record in batch.decode()?.records() {
                    let record = record?;
                    if record.offset >= next {
                        let envelope = self.writer.write(&record, skipped + (record.offset - next), PART_BYTES);
                        if !aggregate.push(envelope, AGGREGATE_BYTES) {
                            return Ok(());
                        }
                        (next, skipped) = (record.offset + 1, 0);
                    }
                }
            }
            Ok(())
        };
        match fill() {
            // The records before a damaged one still go.
            Err(error) if aggregate.is_empty() => Err(error),
            _ => Ok((aggregate, next)),
        }
    }

    /// Compaction can leave offsets with no record after the last batch.
    fn pass_gap(&mut self) {
        self.batches.clear();
        self.skipped += self.fetched_to.saturating_sub(self.next);
        self.next = self.next.max(self.fetched_to);
    }

    pub fn confirm(&mut self, next: u64, now_ms: i64) {
        (self.next, self.skipped, self.moved_ms, self.backoff) = (next, 0, now_ms, BACKOFF);
        while self.batches.pop_front_if(|batch| batch.next_offset() <= next).is_some() {}
    }

    pub fn back_off(&mut self, now_ms: i64, random: u64) {
        self.not_before_ms = now_ms + self.backoff.next(random).as_millis() as i64;
    }

    pub fn break_off(&mut self, error: Error) {
        self.batches.clear();
        self.broken = Some(error);
    }
}
