//! Store calls with the short retries and paging that every caller wants.
//!
//! This is the only layer of retries. A store sends each call once, so the simulation sees what a deployment does.

use std::ops::Range;

use bytes::Bytes;
use futures::FutureExt;
use wadi_api::Result;

use crate::env::{Env, Metric};
use crate::store::{
    Condition, Consistency, Item, Key, ObjectError, ObjectPage, ObjectStore, Query, StoreError, TableError, Update,
};
use crate::{Backoff, concurrently};

const ATTEMPTS: u32 = 4;

/// Runs every call to its end, `limit` at a time, and gives their values in order, or the first error.
pub fn try_concurrently<T, E, F: Future<Output = Result<T, E>>, I: IntoIterator<Item = F>>(
    limit: usize,
    calls: I,
) -> impl Future<Output = Result<Vec<T>, E>> + use<T, E, F, I> {
    concurrently(limit, calls).map(Result::from_iter)
}

impl Env {
    /// Repeats a store call that is safe to repeat, a few times.
    pub async fn retry<T, E: StoreError, F>(&self, mut call: impl FnMut() -> F) -> Result<T, E>
    where
        F: Future<Output = Result<T, E>>,
    {
        let (mut backoff, mut attempts, mut in_doubt) = (Backoff::new(E::FIRST_PAUSE_MS, 200), 0, None);
        loop {
            let error = match call().await {
                Err(error) if error.is_transient() => error,
                settled => return settled,
            };
            attempts += 1;
            if attempts == ATTEMPTS {
                // Any other error would promise that no attempt took effect.
                return Err(in_doubt.unwrap_or(error));
            }
            if error.is_throttling() {
                self.metrics.record(Metric::Throttles, 1.0);
            } else if error.may_have_applied() {
                in_doubt = Some(error);
            }
            self.pause(&mut backoff).await;
        }
    }

    /// A strongly consistent read.
    pub async fn get_item(&self, key: &Key) -> Result<Option<Item>, TableError> {
        self.retry(|| self.table.get(key, Consistency::Strong)).await
    }

    pub async fn put_item(&self, key: &Key, item: Item) -> Result<(), TableError> {
        self.retry(|| self.table.put(key, item.clone(), Condition::Always)).await
    }

    /// Gives the item as updated.
    pub(crate) async fn update_item(&self, key: &Key, update: Update, when: Condition) -> Result<Item, TableError> {
        self.retry(|| self.table.update(key, update.clone(), when.clone())).await
    }

    /// A condition that fails is no error: the update is then not needed.
    pub async fn update_item_if(&self, key: &Key, update: Update, condition: Condition) -> Result<(), TableError> {
        match self.update_item(key, update, condition).await {
            Ok(_) | Err(TableError::ConditionFailed(_)) => Ok(()),
            Err(error) => Err(error),
        }
    }

    pub async fn delete_item(&self, key: &Key) -> Result<(), TableError> {
        self.retry(|| self.table.delete(key, Condition::Always)).await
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
        self.retry(|| store.put(key, body.clone())).await
    }

    pub async fn list_objects(&self, from: &dyn ObjectStore, prefix: &str, next: Option<String>) -> Result<ObjectPage> {
        self.retry(|| from.list(prefix, next.clone())).await.map_err(|error| error.about(prefix))
    }

    pub async fn get_object(
        &self,
        store: &dyn ObjectStore,
        key: &str,
        range: Option<Range<u64>>,
    ) -> Result<Bytes, ObjectError> {
        self.retry(|| store.get(key, range.clone())).await
    }
}
