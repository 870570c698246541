//! Store calls with the short retries and paging that every caller wants.

use std::ops::Range;

use bytes::Bytes;
use futures::StreamExt;
use futures::stream::FuturesUnordered;

use crate::env::{Env, Metric};
use crate::store::{Consistency, Item, Key, ObjectError, ObjectStore, Query, TableError};

const TABLE_ATTEMPTS: u32 = 4;
const OBJECT_ATTEMPTS: u32 = 2;

/// Runs at most `limit` futures at a time, and gives their outputs in order.
pub fn concurrently<F: Future, I: IntoIterator<Item = F>>(
    limit: usize,
    futures: I,
) -> impl Future<Output = Vec<F::Output>> + use<F, I> {
    in_order(limit, futures.into_iter().collect::<Vec<F>>())
}

/// A slow future holds its own place only. `buffered` would start no more until it had finished.
async fn in_order<F: Future>(limit: usize, futures: Vec<F>) -> Vec<F::Output> {
    let (mut running, mut outputs) = (FuturesUnordered::new(), Vec::with_capacity(futures.len()));
    for (index, future) in futures.into_iter().enumerate() {
        if running.len() >= limit {
            outputs.extend(running.next().await);
        }
        running.push(async move { (index, future.await) });
    }
    while let Some(output) = running.next().await {
        outputs.push(output);
    }
    outputs.sort_unstable_by_key(|(index, _)| *index);
    outputs.into_iter().map(|(_, output)| output).collect()
}

/// Jittered pauses that grow by half each time.
pub struct Backoff {
    next_ms: i64,
    most_ms: i64,
}

impl Backoff {
    pub fn new(first_ms: i64, most_ms: i64) -> Self {
        Self { next_ms: first_ms, most_ms }
    }

    pub async fn pause(&mut self, env: &Env) {
        let ms = self.next_ms;
        self.next_ms = (ms + ms / 2 + 1).min(self.most_ms);
        env.sleep_about_ms(ms).await;
    }
}

impl Env {
    /// Repeats a table call that is safe to repeat, a few times.
    pub async fn retry<T, F>(&self, mut call: impl FnMut() -> F) -> Result<T, TableError>
    where
        F: Future<Output = Result<T, TableError>>,
    {
        let mut backoff = Backoff::new(20, 200);
        for _ in 1..TABLE_ATTEMPTS {
            match call().await {
                Err(TableError::Throttled) => self.metrics.record(Metric::Throttles, 1.0),
                Err(error) if error.is_transient() => {}
                settled => return settled,
            }
            backoff.pause(self).await;
        }
        call().await
    }

    /// A strongly consistent read.
    pub async fn get_item(&self, key: &Key) -> Result<Option<Item>, TableError> {
        self.retry(|| self.table.get(key, Consistency::Strong)).await
    }

    /// Follows pages to the end of the range, or until the query's limit is reached in all.
    pub async fn query_items(&self, mut query: Query) -> Result<Vec<(Key, Item)>, TableError> {
        let mut items = Vec::new();
        loop {
            let page = self.retry(|| self.table.query(&query)).await?;
            query.limit = query.limit.map(|limit| limit.saturating_sub(page.items.len()));
            query.after = page.next;
            items.extend(page.items);
            if query.after.is_none() || query.limit == Some(0) {
                return Ok(items);
            }
        }
    }

    pub async fn put_object(&self, store: &dyn ObjectStore, key: &str, body: Bytes) -> Result<(), ObjectError> {
        self.retry_object(OBJECT_ATTEMPTS, || store.put(key, body.clone())).await
    }

    pub async fn get_object(
        &self,
        store: &dyn ObjectStore,
        key: &str,
        range: Option<Range<u64>>,
    ) -> Result<Bytes, ObjectError> {
        self.retry_object(OBJECT_ATTEMPTS, || store.get(key, range.clone())).await
    }

    pub async fn retry_object<T, F>(&self, attempts: u32, mut call: impl FnMut() -> F) -> Result<T, ObjectError>
    where
        F: Future<Output = Result<T, ObjectError>>,
    {
        for _ in 1..attempts {
            match call().await {
                Err(ObjectError::Throttled) => self.metrics.record(Metric::Throttles, 1.0),
                Err(ObjectError::Failed(_)) => {}
                settled => return settled,
            }
            self.sleep_about_ms(50).await;
        }
        call().await
    }
}
