//! Readers that follow some partitions, and now and then start over elsewhere.

use std::collections::BTreeMap;
use std::time::Duration;

use wadi_api::Result;
use wadi_api::fetch::{FetchRequest, Fetched, PartitionRequest, Position};

use crate::{Partition, Poll, Workload};

const FINAL_FAILURES_MAX: usize = 20;

struct Assignment {
    id: u64,
    positions: BTreeMap<Partition, u64>,
    is_final: bool,
}

/// Offsets and values. One that is not a number becomes 0, which nobody sends.
fn values(fetched: &Fetched) -> Result<Vec<(u64, u64)>> {
    let number = |bytes: &[u8]| std::str::from_utf8(bytes).ok()?.trim_end().parse().ok();
    Ok(fetched
        .records()?
        .iter()
        .map(|record| (record.offset, record.value.as_deref().and_then(number).unwrap_or(0)))
        .collect())
}

impl Workload<'_> {
    pub(crate) async fn read(&self) {
        let mut reached: BTreeMap<Partition, u64> = BTreeMap::new();
        while self.is_running() {
            let chosen = (0..=self.below(4)).map(|_| self.any_partition());
            let positions =
                chosen.map(|partition| (partition, self.below(reached.get(&partition).map_or(0, |end| end + 1))));
            let mut assignment = Assignment { id: self.tick(), positions: positions.collect(), is_final: false };
            while self.is_running() && self.below(16) > 0 {
                let (max_bytes, wait_ms) = (1 << self.below(20), self.below(2) * self.below(600));
                // Passing failures are expected here, and `poll` has recorded the others.
                let _ = self.poll(&mut assignment, max_bytes, wait_ms).await;
                self.rest().await;
            }
            reached.extend(assignment.positions);
        }
    }

    /// Ends only when a fetch finds nothing new anywhere, so that it cannot catch half of a late write.
    pub(crate) async fn read_everything(&self) {
        let positions = self.partitions().into_iter().map(|partition| (partition, 0)).collect();
        let mut assignment = Assignment { id: self.tick(), positions, is_final: true };
        let mut failures = 0;
        loop {
            let before = assignment.positions.clone();
            match self.poll(&mut assignment, usize::MAX, 500).await {
                Ok(()) if assignment.positions == before => return,
                Ok(()) => {}
                Err(error) if failures == FINAL_FAILURES_MAX || !error.retriable => {
                    return self.complain("reading after the faults had stopped", &error);
                }
                Err(_) => {
                    failures += 1;
                    tokio::time::sleep(Duration::from_millis(500)).await;
                }
            }
        }
    }

    async fn poll(&self, assignment: &mut Assignment, max_bytes: usize, wait_ms: u64) -> Result<()> {
        let partitions = assignment.positions.iter().map(|(partition, offset)| PartitionRequest {
            topic: self.name(*partition).into(),
            partition: partition.index,
            position: Position::Offset(*offset),
        });
        let mut request = FetchRequest { wait_ms, ..FetchRequest::new(partitions.collect()) };
        request.max_bytes = request.max_bytes.min(max_bytes);
        let invoked = self.tick();
        let replies =
            self.target.fetch(&request).await.inspect_err(|error| self.complain_if_final("fetching", error))?;
        let completed = self.tick();
        let mut outcome = Ok(());
        for ((partition, position), reply) in assignment.positions.iter_mut().zip(replies) {
            match reply.result.and_then(|fetched| Ok((values(&fetched)?, fetched))) {
                Ok((records, Fetched { next_offset, end_offset, .. })) => {
                    let (from, is_final) = (std::mem::replace(position, next_offset), assignment.is_final);
                    let poll = Poll {
                        assignment: assignment.id,
                        partition: *partition,
                        from,
                        records,
                        end_offset,
                        invoked,
                        completed,
                        is_final,
                    };
                    self.history.lock().polls.push(poll);
                }
                Err(error) => {
                    self.complain_if_final("fetching", &error);
                    outcome = Err(error);
                }
            }
        }
        outcome
    }
}
