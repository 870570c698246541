//! A consumer's position in one partition.

use std::sync::Arc;

use tokio::time::Instant;
use wadi_api::batch::RecordReader;
use wadi_api::fetch::{Fetched, PartitionReply, Position};
use wadi_api::record::ConsumedRecord;
use wadi_api::{Error, Result};

/// A topic and a partition.
pub(super) type Key = (Arc<str>, u32);

pub(super) struct PartitionState {
    /// The topic that the offsets belong to, once it is known.
    pub topic_id: Option<String>,
    /// Whether a reply has come from a later topic of that name.
    pub is_replaced: bool,
    /// Where the next fetch starts.
    pub fetch_from: Position,
    /// The next offset to hand to the caller, once it is known.
    pub position: Option<u64>,
    /// As the last reply gave it.
    pub end_offset: Option<u64>,
    pub stop_at: Option<u64>,
    pub fetching: bool,
    /// When an unbroken run of failures began, and how many there have been.
    pub failing: Option<(Instant, u32)>,
    pub not_before: Option<Instant>,
    /// Fetched, and decoded only as they are handed out: a reply can be a thousand times larger once decompressed.
    reader: RecordReader,
}

impl PartitionState {
    pub fn new(from: Position) -> Self {
        Self {
            topic_id: None,
            is_replaced: false,
            fetch_from: from,
            position: if let Position::Offset(offset) = from { Some(offset) } else { None },
            end_offset: None,
            stop_at: None,
            fetching: false,
            failing: None,
            not_before: None,
            reader: RecordReader::new(),
        }
    }

    fn has_fetched(&self, up_to: Option<u64>) -> bool {
        let reached = matches!((self.fetch_from, up_to), (Position::Offset(next), Some(end)) if next >= end);
        reached && self.end_offset.is_some()
    }

    pub fn is_behind(&self) -> bool {
        !self.has_fetched(self.end_offset)
    }

    pub fn wants_more(&self) -> bool {
        !self.has_fetched(self.stop_at)
    }

    pub fn has_records(&self) -> bool {
        !self.reader.is_empty()
    }

    /// Refuses a reply from another topic of the same name.
    pub fn verify(&mut self, reply: PartitionReply) -> Result<Fetched> {
        if self.topic_id.as_ref().is_some_and(|id| reply.is_from_another(id)) {
            self.is_replaced = true;
            return Err(Error::replaced_topic(&reply.topic));
        }
        self.topic_id = self.topic_id.take().or(reply.topic_id);
        reply.result
    }

    pub fn accept(&mut self, fetched: Fetched, stop_at_end: bool) {
        self.stop_at = self.stop_at.or(stop_at_end.then_some(fetched.end_offset));
        self.position = Some(fetched.offset);
        self.fetch_from = Position::Offset(fetched.next_offset);
        (self.end_offset, self.failing, self.not_before) = (Some(fetched.end_offset), None, None);
        self.reader = fetched.reader();
        self.skip_gap();
    }

    /// Decodes one record into `out`, and gives its memory.
    pub fn drain(&mut self, (topic, partition): &Key, out: &mut Vec<ConsumedRecord>) -> Result<usize> {
        let record = self.reader.next_record().map_err(|error| error.at(topic, *partition))?;
        let mut bytes = 0;
        match record.filter(|record| self.stop_at.is_none_or(|end| record.offset < end)) {
            Some(record) => {
                (self.position, bytes) = (Some(record.offset + 1), record.memory());
                out.push(ConsumedRecord { topic: topic.clone(), partition: *partition, record });
            }
            None => self.reader = RecordReader::new(),
        }
        self.skip_gap();
        Ok(bytes)
    }

    /// Compaction can leave offsets with no record after the last batch.
    fn skip_gap(&mut self) {
        if let (Position::Offset(next), false) = (self.fetch_from, self.has_records()) {
            self.position = self.position.max(Some(next.min(self.stop_at.unwrap_or(next))));
        }
    }
}
