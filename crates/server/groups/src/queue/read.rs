//! Reading the records of lock ranges. Only those are copied, since a shared record would keep its whole batch.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};

use wadi_api::batch::{Batch, RecordRef};
use wadi_api::fetch::{FetchRequest, Fetched, Position};
use wadi_api::{Code, Error, Header, Record, Result, limits};

use super::locks::{LockRange, range_at};
use super::{QueuePartitionRef, Queues};
use crate::start::fetch_from;

/// Keeps a small budget from costing a fetch for each batch.
const FETCH_BYTES_MIN: usize = 256 * 1024;
/// Scattered ranges cost a fetch each, and thousands would outlast their lock. None is begun after this long.
const READ_MS: i64 = 2_000;

#[derive(Default)]
pub struct ReadRecords {
    pub records: Vec<Record>,
    /// They may reach past the ranges.
    pub unreadable: Vec<Range<u64>>,
    /// The ranges have no other records before this offset. If it lies past them, neither has the log in between.
    pub next_offset: u64,
}

/// The memory that some reads share. The record that uses it up is still taken.
pub struct Budget {
    bytes: usize,
    fetch_bytes: usize,
    used: AtomicUsize,
}

impl Budget {
    pub fn new(bytes: usize, reads: usize) -> Self {
        Self { bytes, fetch_bytes: bytes.min(limits::FETCH_BYTES) / reads.max(1), used: AtomicUsize::new(0) }
    }

    pub fn is_spent(&self) -> bool {
        self.used.load(Ordering::Relaxed) > self.bytes
    }

    fn admits(&self, record: &RecordRef) -> bool {
        let memory = record.size() + record.headers.iter().count() * size_of::<Header>();
        self.used.fetch_add(memory, Ordering::Relaxed) <= self.bytes
    }
}

fn copy(record: &RecordRef) -> Record {
    let owned = |bytes: Option<&[u8]>| bytes.map(|bytes| bytes.to_vec().into());
    let headers = record.headers.iter().map(|(key, value)| Header { key: key.into(), value: owned(value) }).collect();
    let RecordRef { offset, timestamp, key, value, .. } = *record;
    Record { offset, timestamp, key: owned(key), value: owned(value), headers }
}

/// The first of these ranges, in order and apart, that reaches past an offset.
fn range_from(ranges: &[LockRange], offset: u64) -> Option<&LockRange> {
    ranges.get(ranges.partition_point(|range| range.offsets().end <= offset))
}

impl ReadRecords {
    /// Takes the wanted records from `next_offset` on, and says whether a later batch may have more.
    fn take(&mut self, batch: &Batch, ranges: &[LockRange], budget: &Budget) -> Result<bool> {
        let end = ranges.last().map_or(0, |range| range.offsets().end);
        self.next_offset = self.next_offset.max(batch.base_offset());
        let Some(range) = range_from(ranges, self.next_offset) else { return Ok(false) };
        if range.first >= batch.next_offset() {
            return Ok(true);
        }
        let decoded = batch.decode()?;
        for record in decoded.records() {
            let record = record?;
            if record.offset < self.next_offset {
                continue;
            }
            self.next_offset = record.offset;
            let is_wanted = range_at(ranges, record.offset).is_some();
            if record.offset >= end || is_wanted && !budget.admits(&record) {
                return Ok(false);
            }
            self.records.extend(is_wanted.then(|| copy(&record)));
            self.next_offset += 1;
        }
        Ok(true)
    }

    fn pass_unreadable(&mut self, next_offset: u64, end: u64) {
        self.unreadable.push(self.next_offset..next_offset);
        self.next_offset = next_offset.min(end);
    }
}

impl Queues {
    /// Reads the records of these ranges, in order, while the budget and the time last.
    pub(crate) async fn read_ranges(
        &self,
        (queue, topic, partition): QueuePartitionRef<'_>,
        ranges: &[LockRange],
        budget: &Budget,
    ) -> Result<ReadRecords> {
        let (mut read, end) = (ReadRecords::default(), ranges.last().map_or(0, |range| range.offsets().end));
        let until_ms = self.env().now_ms() + READ_MS;
        while let Some(range) = range_from(ranges, read.next_offset) {
            let offset = range.first.max(read.next_offset);
            read.next_offset = offset;
            if range.first > ranges[0].first && self.env().now_ms() >= until_ms {
                break;
            }
            let fetch = FetchRequest::one(&topic.name, partition, Position::Offset(offset));
            let max_records = (range.offsets().end - offset) as usize;
            let fetch = FetchRequest { max_records, max_bytes: budget.fetch_bytes.max(FETCH_BYTES_MIN), ..fetch };
            let reply = fetch_from(&self.log, topic, &fetch).await?.pop().map(|reply| reply.result);
            let fetched = match reply.unwrap_or_else(|| Ok(Fetched::default())) {
                Err(error) if error.code == Code::OffsetOutOfRange && error.facts.start_offset > Some(offset) => {
                    Fetched { next_offset: error.facts.start_offset.unwrap_or(0), ..Fetched::default() }
                }
                Err(error) if error.code == Code::Damaged && error.facts.next_offset > Some(offset) => {
                    tracing::warn!(%error, queue = queue.name, "records cannot be read");
                    read.pass_unreadable(error.facts.next_offset.unwrap_or(0), end);
                    continue;
                }
                fetched => fetched?,
            };
            if fetched.next_offset <= offset {
                return Err(Error::unavailable(format!("offset {offset} could not be read")).at(&topic.name, partition));
            }
            for batch in &fetched.batches {
                match read.take(batch, ranges, budget) {
                    Ok(true) => {}
                    Ok(false) => return Ok(read),
                    Err(error) => {
                        tracing::warn!(%error, queue = queue.name, "records cannot be decoded");
                        read.pass_unreadable(batch.next_offset(), end);
                        if read.next_offset == end {
                            return Ok(read);
                        }
                    }
                }
            }
            read.next_offset = fetched.next_offset;
        }
        Ok(read)
    }
}
