//! Bulk calls to the stores.

use wadi_api::Result;
use wadi_core::concurrently;
use wadi_core::env::Env;
use wadi_core::store::{Key, ObjectStore, Pages, Query};

pub const PARALLEL_CALLS: usize = 32;

const DELETED_AT_ONCE: usize = 512;

/// Runs the calls side by side, and gives their values in order, or the first error.
pub fn all<T, F: Future<Output = Result<T>>>(calls: Vec<F>) -> impl Future<Output = Result<Vec<T>>> {
    let outcomes = concurrently(PARALLEL_CALLS, calls);
    async { outcomes.await.into_iter().collect() }
}

/// Like the other deletions, it says how many it deleted.
pub async fn delete_objects(env: &Env, store: &dyn ObjectStore, keys: &[String]) -> Result<u64> {
    if let Some(first) = keys.first() {
        env.retry(|| store.delete(keys)).await.map_err(|error| error.about(first))?;
    }
    Ok(keys.len() as u64)
}

pub async fn delete_prefix(env: &Env, prefix: &str) -> Result<u64> {
    let (mut pages, mut deleted) = (Pages::new(env, &*env.objects, prefix), 0);
    while let Some(objects) = pages.next().await? {
        let keys: Vec<String> = objects.into_iter().map(|object| object.key).collect();
        deleted += delete_objects(env, &*env.objects, &keys).await?;
    }
    Ok(deleted)
}

pub async fn delete_items(env: &Env, keys: Vec<Key>) -> Result<u64> {
    let deletions = keys.into_iter().map(|key| async move { Ok(env.delete_item(&key).await?) });
    Ok(all(deletions.collect()).await?.len() as u64)
}

pub async fn delete_range(env: &Env, range: Query) -> Result<u64> {
    let mut deleted = 0;
    loop {
        let items = env.query_items(range.clone().limit(DELETED_AT_ONCE)).await?;
        let count = delete_items(env, items.into_iter().map(|(key, _)| key).collect()).await?;
        deleted += count;
        if count < DELETED_AT_ONCE as u64 {
            return Ok(deleted);
        }
    }
}
