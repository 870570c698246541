//! Turns batches into owned records, one at a time.

use std::collections::VecDeque;

use bytes::Bytes;

use super::decode::{Cursor, to_record};
use super::{Batch, Compression, Decoded};
use crate::{Record, Result};

/// Holds batches as they were fetched, and decompresses one at a time.
///
/// A small batch can hold millions of records, so a reader takes only those that it is about to deliver. While it is
/// stopped inside a batch it keeps that batch decompressed, so finish one reader before starting the next.
#[derive(Clone, Debug, Default)]
pub struct RecordReader {
    batches: VecDeque<Batch>,
    /// The first batch, once it has been begun.
    open: Option<(Decoded, Cursor)>,
    from: u64,
}

impl RecordReader {
    pub fn new() -> Self {
        Self::default()
    }

    /// A reader of `batches` that leaves out the records before `offset`.
    pub fn starting_at(offset: u64, batches: impl IntoIterator<Item = Batch>) -> Self {
        Self { batches: batches.into_iter().collect(), open: None, from: offset }
    }

    pub fn push(&mut self, batch: Batch) {
        self.batches.push_back(batch);
    }

    /// Whether every batch has been read to its end. One that is left may still turn out to have no record to give.
    pub fn is_empty(&self) -> bool {
        self.batches.is_empty()
    }

    /// Whether it has stopped inside a batch, and so holds it decompressed.
    pub fn is_inside_batch(&self) -> bool {
        self.open.is_some()
    }

    /// What cannot be read stays and fails every later call, so that it is never passed over unseen.
    pub fn next_record(&mut self) -> Result<Option<Record>> {
        while let Some(batch) = self.batches.front() {
            let (decoded, cursor) = match &mut self.open {
                Some(open) => open,
                None => self.open.insert((batch.decode()?, Cursor::default())),
            };
            // A record that shared a decompressed buffer would keep all of it alive.
            let shares = batch.compression()? == Compression::None;
            let own =
                |bytes: &[u8]| if shares { decoded.payload.slice_ref(bytes) } else { Bytes::copy_from_slice(bytes) };
            let wanted = decoded.next_at(cursor)?.filter(|record| record.offset >= self.from);
            let record = wanted.map(|record| to_record(&record, own));
            if decoded.ends_at(cursor) {
                self.open = None;
                self.batches.pop_front();
            }
            if record.is_some() {
                return Ok(record);
            }
        }
        Ok(None)
    }
}
