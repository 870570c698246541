//! Filling a reply: locate each partition's records, share the budget, read.

use wadi_api::Code;
use wadi_api::batch::Batch;
use wadi_api::fetch::FetchRequest;
use wadi_api::{Error, Result, limits};

use super::locate::{LOOKS, not_found};
use super::position::{FetchPosition, PartitionFetch};
use super::{PARALLEL_LOOKUPS, ReadError, budget};
use crate::env::Metric;
use crate::journal::{Extent, Target};
use crate::{Log, concurrently};

/// At most this many partitions are looked up in the table for one reply. They can fill it; the rest have their turn.
const LOOKUPS_MAX: usize = 64;

/// Says where the damage ends, for a reader that works around it.
fn unreadable(error: Error, extent: &Extent) -> Error {
    let next_offset = (error.code == Code::Damaged).then_some(extent.next_offset);
    error.with(|facts| facts.next_offset = next_offset)
}

impl Log {
    /// Reads until some partition has records, or none has any left. Says whether any has.
    pub(super) async fn fill(&self, fetches: &mut [PartitionFetch<'_>], request: &FetchRequest) -> bool {
        let mut looks = 0;
        loop {
            // A random first partition, so that large batches in one cannot starve the others.
            let mut behind: Vec<&mut PartitionFetch> =
                fetches.iter_mut().filter_map(|fetch| fetch.has_data().then_some(fetch)).collect();
            if behind.is_empty() {
                return false;
            }
            self.env().rotate_randomly(&mut behind);
            let moved = self.read_some(&mut behind, request).await;
            let mut positions = behind.iter().flat_map(|fetch| &fetch.position);
            if moved.is_empty() && positions.any(|position| !position.fetched.batches.is_empty()) {
                return true;
            }
            looks += usize::from(!moved.is_empty());
            for (index, failure) in moved {
                let Ok(position) = &behind[index].position else { continue };
                let looked = if looks < LOOKS { self.look_again(&position.journal).await } else { Err(failure) };
                if let Err(error) = looked {
                    behind[index].position = Err(error);
                }
            }
        }
    }

    /// Gives the partitions whose records were not where this instance believed, each with the error if that lasts.
    ///
    /// If there are any, no partition is given records.
    async fn read_some(&self, behind: &mut [&mut PartitionFetch<'_>], request: &FetchRequest) -> Vec<(usize, Error)> {
        let bytes = request.max_bytes.min(limits::FETCH_BYTES);
        let mut lookups = 0;
        let located = behind
            .iter()
            .flat_map(|fetch| fetch.position.iter().map(|position| (fetch.asked.partition, position)))
            .map(|(partition, position)| {
                let offset = position.fetched.next_offset;
                let recent = position.journal.find_recent(partition, Target::Offset(offset), bytes);
                lookups += usize::from(recent.is_none());
                let has_turn = lookups <= LOOKUPS_MAX;
                async move {
                    match recent {
                        None if has_turn => self.locate(&position.journal, partition, offset, bytes).await,
                        recent => Ok(Some(recent.unwrap_or_default())),
                    }
                }
            });
        let located = concurrently(PARALLEL_LOOKUPS, located).await;

        let (mut lists, mut moved) = (Vec::new(), Vec::new());
        for (index, (fetch, extents)) in behind.iter_mut().zip(located).enumerate() {
            let offset = fetch.position.as_ref().map_or(0, |position| position.fetched.next_offset);
            lists.push((offset, Vec::new()));
            match (extents, &fetch.position) {
                (Ok(Some(extents)), _) => lists[index].1 = extents,
                (Ok(None), Ok(position)) => {
                    moved.push((index, not_found(&position.journal, fetch.asked.partition, offset)))
                }
                (Ok(None), Err(_)) => {}
                (Err(error), _) => fetch.position = Err(error),
            }
        }
        if !moved.is_empty() {
            return moved;
        }

        let counts = budget::share(&lists, bytes, request.max_records as u64);
        let extents: Vec<_> =
            lists.into_iter().zip(&counts).flat_map(|((_, extents), count)| extents.into_iter().take(*count)).collect();
        let mut reads = extents.iter().zip(self.read_cached(&extents).await);
        let reads: Vec<Vec<_>> = counts.iter().map(|count| reads.by_ref().take(*count).collect()).collect();
        for (index, reads) in reads.iter().enumerate() {
            if let Some((extent, Err(gone @ ReadError::Gone(_)))) = reads.first() {
                moved.push((index, unreadable(gone.clone().into(), extent)));
            }
        }
        if moved.is_empty() {
            behind.iter_mut().zip(reads).for_each(|(fetch, reads)| self.deliver(fetch, reads));
        }
        moved
    }

    /// A failure after some records only cuts the reply short. The next fetch starts there, and reports it.
    fn deliver(&self, fetch: &mut PartitionFetch, reads: Vec<(&Extent, Result<Vec<Batch>, ReadError>)>) {
        let Ok(FetchPosition { fetched, .. }) = &mut fetch.position else { return };
        let metrics = &self.env().metrics;
        if let Some((first, Ok(_))) = reads.first() {
            metrics.record(Metric::AppendToFetchMs, (self.env().now_ms() - first.append_ms).max(0) as f64);
        }
        for (extent, read) in reads {
            let batches = match read {
                Ok(batches) => batches,
                Err(ReadError::Failed(error)) if fetched.batches.is_empty() => {
                    return fetch.position = Err(unreadable(error, extent));
                }
                Err(_) => break,
            };
            fetched.batches.extend(batches.into_iter().filter(|batch| batch.next_offset() > fetched.next_offset));
            fetched.next_offset = extent.next_offset;
            fetched.end_offset = fetched.end_offset.max(extent.next_offset);
        }
        metrics.record(Metric::BytesOut, fetched.batches.iter().map(|batch| batch.size() as f64).sum());
    }
}
