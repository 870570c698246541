//! What has been fetched from a partition and not yet handed out. It stays compressed until then.

use std::collections::VecDeque;

use wadi_api::batch::RecordReader;
use wadi_api::fetch::Fetched;
use wadi_api::{Record, Result};

/// Each fetch's batches, with the offset before which their records count.
#[derive(Default)]
pub struct Unread(VecDeque<(RecordReader, u64)>);

impl Unread {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn push(&mut self, fetched: Fetched, end: u64) {
        self.0.push_back((RecordReader::starting_at(fetched.offset, fetched.batches), fetched.next_offset.min(end)));
    }

    /// The first record from `next_offset` on, which then moves past it, or past a gap that ends the fetch.
    pub fn next_record(&mut self, next_offset: &mut u64) -> Result<Option<Record>> {
        while let Some((reader, end)) = self.0.front_mut() {
            let record = if *next_offset < *end { reader.next_record()? } else { None };
            let record = record.filter(|record| record.offset < *end);
            if record.as_ref().is_some_and(|record| record.offset < *next_offset) {
                continue;
            }
            let after = record.as_ref().filter(|_| !reader.is_empty()).map_or(*end, |record| record.offset + 1);
            *next_offset = after.max(*next_offset);
            if after == *end {
                self.0.pop_front();
            }
            if record.is_some() {
                return Ok(record);
            }
        }
        Ok(None)
    }
}
