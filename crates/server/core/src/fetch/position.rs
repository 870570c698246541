//! Where each partition of a fetch stands.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use wadi_api::fetch::{Fetched, PartitionRequest, Position};
use wadi_api::{Code, Error, Result};

use super::PARALLEL_LOOKUPS;
use crate::format::{JournalId, TopicId};
use crate::journal::{Counters, Journal};
use crate::topics::Topic;
use crate::{Log, concurrently};

/// One partition's progress through a fetch.
pub(super) struct FetchPosition {
    pub journal: Arc<Journal>,
    pub fetched: Fetched,
}

pub(super) struct PartitionFetch<'a> {
    pub asked: &'a PartitionRequest,
    pub topic_id: Option<TopicId>,
    pub position: Result<FetchPosition>,
}

impl PartitionFetch<'_> {
    /// Takes in the journal's latest counters, and says whether there are records to read.
    pub fn has_data(&mut self) -> bool {
        let Ok(FetchPosition { journal, fetched }) = &mut self.position else { return false };
        let PartitionRequest { topic, partition, position } = self.asked;
        let counters = journal.counters(*partition);
        if !matches!(position, Position::Offset(_)) && fetched.next_offset < counters.start_offset {
            (fetched.offset, fetched.next_offset) = (counters.start_offset, counters.start_offset);
        }
        fetched.start_offset = counters.start_offset;
        fetched.end_offset = fetched.end_offset.max(counters.next_offset);
        let (offset, end_offset) = (fetched.next_offset, fetched.end_offset);
        if journal.is_dead() {
            self.position = Err(Error::unknown_topic(topic));
        } else if !(counters.start_offset..=end_offset).contains(&offset) {
            self.position = Err(out_of_range(topic, *partition, offset, &counters));
        }
        self.position.is_ok() && offset < end_offset
    }
}

/// Whether any partition has records or an error to report.
pub(super) fn is_ready(fetches: &mut [PartitionFetch]) -> bool {
    // Every reading must take in its counters, so this does not stop at the first.
    fetches.iter_mut().fold(false, |ready, fetch| fetch.has_data() | fetch.position.is_err() | ready)
}

pub(crate) fn out_of_range(topic: &str, partition: u32, offset: u64, counters: &Counters) -> Error {
    let (start, end) = (counters.start_offset, counters.next_offset);
    let detail = format!(
        "offset {offset} is outside partition {partition} of {topic:?}, which starts at {start} and ends at {end}"
    );
    Error::new(Code::OffsetOutOfRange, detail).at(topic, partition).with(|facts| {
        facts.start_offset = Some(start);
        facts.end_offset = Some(end);
    })
}

/// It holds its journals, since one that left the cache would come back empty. Each can fail on its own.
pub(super) struct OpenTopic {
    topic: Arc<Topic>,
    journals: BTreeMap<JournalId, Result<Arc<Journal>>>,
}

impl OpenTopic {
    /// Of a partition that it was opened for.
    pub fn journal(&self, partition: u32) -> Result<Arc<Journal>> {
        self.topic.check_partition(partition)?;
        self.journals[&self.topic.journal_of(partition)].clone()
    }
}

impl Log {
    /// The live topic of this name, with the journals of these partitions up to date.
    pub(super) async fn open_topic(&self, name: &str, partitions: &[u32]) -> Result<OpenTopic> {
        let mut topic = self.topic(name).await?;
        let mut reloaded = false;
        loop {
            let complete = partitions.iter().all(|partition| *partition < topic.config.partitions);
            if complete || reloaded {
                let ids: BTreeSet<_> = partitions.iter().map(|partition| topic.journal_of(*partition)).collect();
                let journals: Vec<_> = ids.into_iter().map(|id| self.journal(id)).collect();
                let refreshed = concurrently(PARALLEL_LOOKUPS, journals.iter().map(|journal| journal.refresh())).await;
                if reloaded || !journals.iter().any(|journal| journal.is_dead()) {
                    let journals =
                        journals.into_iter().zip(refreshed).map(|(one, read)| (one.id(), read.map(|()| one)));
                    return Ok(OpenTopic { topic, journals: journals.collect() });
                }
            }
            (topic, reloaded) = (self.reload_topic(name).await?, true);
        }
    }

    pub(super) async fn start_fetches<'a>(&self, asked: &'a [PartitionRequest]) -> Vec<PartitionFetch<'a>> {
        let mut wanted: BTreeMap<&str, Vec<u32>> = BTreeMap::new();
        asked.iter().for_each(|one| wanted.entry(&one.topic).or_default().push(one.partition));
        let opens = wanted.iter().map(|(name, partitions)| self.open_topic(name, partitions));
        let topics: BTreeMap<_, _> = wanted.keys().copied().zip(concurrently(PARALLEL_LOOKUPS, opens).await).collect();
        let start = async |asked: &'a PartitionRequest| {
            let topic = &topics[&*asked.topic];
            let topic_id = topic.as_ref().ok().map(|open| open.topic.id);
            PartitionFetch { asked, topic_id, position: self.start_position(topic, asked).await }
        };
        concurrently(PARALLEL_LOOKUPS, asked.iter().map(start)).await
    }

    async fn start_position(&self, topic: &Result<OpenTopic>, asked: &PartitionRequest) -> Result<FetchPosition> {
        let journal = topic.as_ref().map_err(Clone::clone)?.journal(asked.partition)?;
        let offset = match asked.position {
            Position::Offset(offset) => offset,
            Position::Earliest => journal.counters(asked.partition).start_offset,
            Position::Latest => journal.counters(asked.partition).next_offset,
            Position::Timestamp(time) => self.seek(&journal, asked.partition, time).await?,
        };
        // An offset from the index may be ahead of what this instance has applied.
        if offset > journal.counters(asked.partition).next_offset {
            journal.refresh().await?;
        }
        Ok(FetchPosition { journal, fetched: Fetched { offset, next_offset: offset, ..Fetched::default() } })
    }
}
