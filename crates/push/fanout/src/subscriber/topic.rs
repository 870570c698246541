//! A subscriber's position in one topic, and what it must fetch. No I/O.

use std::sync::Arc;

use wadi_api::batch::RecordReader;
use wadi_api::fetch::{Fetched, PartitionRequest, Position};
use wadi_api::record::ConsumedRecord;
use wadi_api::topic::TopicDescription;
use wadi_api::{Error, Result};

use super::POLL_BYTES;
use crate::envelope::Envelope;

#[derive(Default)]
pub struct PartitionState {
    /// Every record below it has been accepted.
    next: u64,
    /// It has had no record, and takes whichever is the log's first.
    from_earliest: bool,
    /// The stream will not bring the records below this.
    fetch_to: u64,
    /// The end at the last routine check.
    due: u64,
    /// Fetched and not yet decoded, with the offset after them.
    fetched: Option<(RecordReader, u64)>,
}

impl PartitionState {
    pub fn at(next: u64) -> Self {
        Self { next, ..Self::default() }
    }

    pub fn earliest(start_offset: u64) -> Self {
        Self { from_earliest: true, ..Self::at(start_offset) }
    }

    fn advance(&mut self, next: u64) {
        self.from_earliest &= next <= self.next;
        self.next = self.next.max(next);
    }
}

pub enum Disposition {
    Next(ConsumedRecord),
    Duplicate,
    /// It is a pointer or follows a gap, and will be fetched.
    Deferred,
    /// It is of another topic of this name, or of a partition that is new.
    Unknown,
}

pub struct Topic {
    name: Arc<str>,
    pub id: String,
    states: Vec<PartitionState>,
}

impl Topic {
    /// Partitions beyond `states` are read from their start.
    pub fn new(described: &TopicDescription, states: Vec<PartitionState>) -> Self {
        Self { name: described.summary.name.as_str().into(), id: described.summary.id.clone(), states }
    }

    pub fn offsets(&self) -> Vec<u64> {
        self.states.iter().map(|state| state.next).collect()
    }

    pub fn receive(&mut self, envelope: Envelope) -> Disposition {
        let Envelope { topic_id, partition, skipped, pointer, record, .. } = envelope;
        let Some(state) = self.states.get_mut(partition as usize).filter(|_| topic_id == self.id) else {
            return Disposition::Unknown;
        };
        if record.offset < state.next {
            return Disposition::Duplicate;
        }
        if pointer || record.offset - skipped > state.next {
            state.fetch_to = state.fetch_to.max(record.offset + 1);
            return Disposition::Deferred;
        }
        state.advance(record.offset + 1);
        Disposition::Next(ConsumedRecord { topic: self.name.clone(), partition, record })
    }

    /// Makes sure that the name still means this topic, and takes on any new partitions.
    pub fn confirm(&mut self, described: &TopicDescription) -> Result<()> {
        if described.summary.id != self.id {
            return Err(Error::replaced_topic(&self.name));
        }
        let added = described.partitions.iter().skip(self.states.len());
        // The stream may already have brought their first records, while they were unknown.
        let state = |start_offset, fetch_to| PartitionState { fetch_to, ..PartitionState::earliest(start_offset) };
        self.states.extend(added.map(|offsets| state(offsets.start_offset, offsets.end_offset)));
        Ok(())
    }

    pub fn fetch_to_end(&mut self, described: &TopicDescription) {
        for (state, offsets) in self.states.iter_mut().zip(&described.partitions) {
            state.fetch_to = state.fetch_to.max(offsets.end_offset);
        }
    }

    /// Gives up on records that the log already held at the last check. Says whether there are any.
    pub fn fetch_overdue(&mut self, described: &TopicDescription) -> bool {
        let mut overdue = false;
        for (state, offsets) in self.states.iter_mut().zip(&described.partitions) {
            overdue |= state.due > state.next.max(state.fetch_to);
            (state.fetch_to, state.due) = (state.fetch_to.max(state.due), offsets.end_offset);
        }
        overdue
    }

    pub fn wanted(&self) -> Vec<PartitionRequest> {
        let behind = (0..).zip(&self.states).filter(|(_, state)| state.next < state.fetch_to);
        let request = |(partition, state): (u32, &PartitionState)| PartitionRequest {
            topic: self.name.to_string(),
            partition,
            position: if state.from_earliest { Position::Earliest } else { Position::Offset(state.next) },
        };
        behind.map(request).collect()
    }

    pub fn accept(&mut self, partition: u32, fetched: Fetched) {
        let Some(state) = self.states.get_mut(partition as usize) else { return };
        state.next = state.next.max(fetched.offset);
        // Anyone who can write to the stream can name an offset that the log will never reach.
        state.fetch_to = state.fetch_to.min(fetched.end_offset);
        state.fetched = Some((RecordReader::starting_at(state.next, fetched.batches), fetched.next_offset));
    }

    /// Decodes a poll's worth of what was fetched, since a whole reply can be huge once decompressed.
    pub fn next_fetched(&mut self) -> Result<Vec<ConsumedRecord>> {
        let (mut records, mut bytes) = (Vec::new(), 0);
        for (partition, state) in (0..).zip(&mut self.states) {
            while let Some((reader, next_offset)) = state.fetched.as_mut().filter(|_| bytes < POLL_BYTES) {
                let mut next = *next_offset;
                match reader.next_record() {
                    Ok(Some(record)) => {
                        (next, bytes) = (record.offset + 1, bytes + record.memory());
                        records.push(ConsumedRecord { topic: self.name.clone(), partition, record });
                    }
                    Ok(None) => state.fetched = None,
                    Err(error) if records.is_empty() => return Err(error.at(&self.name, partition)),
                    Err(_) => return Ok(records),
                }
                state.advance(next);
            }
        }
        Ok(records)
    }
}
