//! A subscriber's place in one topic, and what it must fetch. No I/O.

use std::collections::VecDeque;
use std::sync::Arc;

use wadi_api::batch::Batch;
use wadi_api::fetch::{Fetched, PartitionRequest, Position};
use wadi_api::record::ConsumedRecord;
use wadi_api::topic::TopicDescription;
use wadi_api::{Error, Record, Result};

use crate::envelope::Envelope;

#[derive(Default)]
pub struct Place {
    /// Every record below it has been accepted.
    next: u64,
    /// It has had no record, and takes whichever is the log's first.
    from_earliest: bool,
    /// The stream will not bring the records below this.
    fetch_to: u64,
    /// The end at the last routine check.
    due: u64,
    /// Fetched and not yet decoded, with the offset after them.
    fetched: Option<(VecDeque<Batch>, u64)>,
}

impl Place {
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

pub enum Verdict {
    Next(ConsumedRecord),
    Duplicate,
    /// It is a pointer or follows a gap, and will be fetched.
    Deferred,
    /// It is of another topic of this name, or of a partition that is news.
    Stranger,
}

pub struct Topic {
    name: Arc<str>,
    pub id: String,
    places: Vec<Place>,
}

impl Topic {
    /// Partitions beyond `places` are read from their start.
    pub fn new(described: &TopicDescription, places: Vec<Place>) -> Self {
        Self { name: described.summary.name.as_str().into(), id: described.summary.id.clone(), places }
    }

    pub fn offsets(&self) -> Vec<u64> {
        self.places.iter().map(|place| place.next).collect()
    }

    pub fn judge(&mut self, envelope: Envelope) -> Verdict {
        let Envelope { topic_id, partition, skipped, pointer, record, .. } = envelope;
        let Some(place) = self.places.get_mut(partition as usize).filter(|_| topic_id == self.id) else {
            return Verdict::Stranger;
        };
        if record.offset < place.next {
            return Verdict::Duplicate;
        }
        if pointer || record.offset - skipped > place.next {
            place.fetch_to = place.fetch_to.max(record.offset + 1);
            return Verdict::Deferred;
        }
        place.advance(record.offset + 1);
        Verdict::Next(ConsumedRecord { topic: self.name.clone(), partition, record })
    }

    /// Makes sure that the name still means this topic, and takes on any new partitions.
    pub fn confirm(&mut self, described: &TopicDescription) -> Result<()> {
        if described.summary.id != self.id {
            return Err(Error::replaced_topic(&self.name));
        }
        let added = described.partitions.iter().skip(self.places.len());
        // The stream may already have brought their first records, while they were strangers.
        let place = |start_offset, fetch_to| Place { fetch_to, ..Place::earliest(start_offset) };
        self.places.extend(added.map(|offsets| place(offsets.start_offset, offsets.end_offset)));
        Ok(())
    }

    pub fn fetch_to_end(&mut self, described: &TopicDescription) {
        for (place, offsets) in self.places.iter_mut().zip(&described.partitions) {
            place.fetch_to = place.fetch_to.max(offsets.end_offset);
        }
    }

    /// Gives up on records that the log already held at the last check. Says whether there are any.
    pub fn fetch_overdue(&mut self, described: &TopicDescription) -> bool {
        let mut overdue = false;
        for (place, offsets) in self.places.iter_mut().zip(&described.partitions) {
            overdue |= place.due > place.next.max(place.fetch_to);
            (place.fetch_to, place.due) = (place.fetch_to.max(place.due), offsets.end_offset);
        }
        overdue
    }

    pub fn wanted(&self) -> Vec<PartitionRequest> {
        let behind = (0..).zip(&self.places).filter(|(_, place)| place.next < place.fetch_to);
        let request = |(partition, place): (u32, &Place)| PartitionRequest {
            topic: self.name.to_string(),
            partition,
            position: if place.from_earliest { Position::Earliest } else { Position::Offset(place.next) },
        };
        behind.map(request).collect()
    }

    pub fn accept(&mut self, partition: u32, fetched: Fetched) {
        let Some(place) = self.places.get_mut(partition as usize) else { return };
        place.next = place.next.max(fetched.offset);
        // Anyone who can write to the stream can name an offset that the log will never reach.
        place.fetch_to = place.fetch_to.min(fetched.end_offset);
        place.fetched = Some((fetched.batches.into(), fetched.next_offset));
    }

    /// Decodes one fetched batch, since a whole reply can be huge once decompressed. `None` if there is no more.
    pub fn next_fetched(&mut self) -> Result<Option<Vec<ConsumedRecord>>> {
        for (partition, place) in (0..).zip(&mut self.places) {
            let Some((batches, next_offset)) = &mut place.fetched else { continue };
            let Some(batch) = batches.front() else {
                let next_offset = *next_offset;
                place.fetched = None;
                place.advance(next_offset);
                continue;
            };
            let mut records = batch.records().map_err(|error| error.at(&self.name, partition))?;
            let next_offset = batch.next_offset();
            batches.pop_front();
            records.retain(|record| record.offset >= place.next);
            place.advance(next_offset);
            let consumed = |record: Record| ConsumedRecord { topic: self.name.clone(), partition, record };
            return Ok(Some(records.into_iter().map(consumed).collect()));
        }
        Ok(None)
    }
}
