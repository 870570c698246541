//! Reading records: bring the journals up to date, wait if there is nothing, locate, share the budget, read.

mod budget;
mod cache;
mod fill;
mod locate;
mod position;
mod read;

use std::collections::BTreeMap;

use wadi_api::fetch::{FetchRequest, PartitionReply};
use wadi_api::{Error, Result, limits};

pub(crate) use cache::RangeCache;
pub(crate) use position::out_of_range;
pub use read::ReadError;

use crate::env::Metric;
use crate::{Backoff, Log, concurrently};
use position::{PartitionFetch, is_ready};

const PARALLEL_LOOKUPS: usize = 32;

impl Log {
    /// Sees every record acknowledged before the call. Each partition fails on its own.
    pub async fn fetch(&self, request: &FetchRequest) -> Result<Vec<PartitionReply>> {
        if request.partitions.len() > limits::FETCH_PARTITIONS {
            return Err(Error::too_large(format!("a fetch may name {} partitions", limits::FETCH_PARTITIONS)));
        }
        let env = self.env();
        let wait_until_ms = env.now_ms() + request.wait_ms.min(limits::WAIT_MS) as i64;
        self.in_time(async {
            let mut fetches = self.start_fetches(&request.partitions).await;
            if !is_ready(&mut fetches) && request.wait_ms > 0 {
                env.until(wait_until_ms, self.wait_for_data(&mut fetches)).await;
            }
            let started_ms = env.now_ms();
            let _turn = self.0.reads.acquire().await;
            if request.max_records > 0 && self.fill(&mut fetches, request).await {
                env.metrics.record(Metric::ReadMs, (env.now_ms() - started_ms) as f64);
            }
            let reply = |PartitionFetch { asked, topic_id, position }| PartitionReply {
                topic: asked.topic.clone(),
                topic_id: topic_id.map(|id| id.to_string()),
                partition: asked.partition,
                result: position.map(|position| position.fetched),
            };
            Ok(fetches.into_iter().map(reply).collect())
        })
        .await
    }

    /// Wakes at once for this process's own writes, and polls less and less often for others'.
    async fn wait_for_data(&self, fetches: &mut [PartitionFetch<'_>]) {
        let positions = fetches.iter().flat_map(|fetch| &fetch.position);
        let journals: BTreeMap<_, _> = positions.map(|at| (at.journal.id(), at.journal.clone())).collect();
        let polling = async {
            let mut backoff = Backoff::new(30, 200);
            loop {
                self.env().pause(&mut backoff).await;
                // A failed look is a missed one: the next fetch reports whatever lasts.
                concurrently(PARALLEL_LOOKUPS, journals.values().map(|journal| journal.refresh_eventually())).await;
            }
        };
        let watching = async {
            loop {
                let advances: Vec<_> = journals.values().map(|journal| Box::pin(journal.advanced())).collect();
                if is_ready(fetches) {
                    break;
                }
                futures::future::select_all(advances).await;
            }
        };
        if !journals.is_empty() {
            tokio::select! { biased; () = watching => {}, _ = polling => {} }
        }
    }
}
