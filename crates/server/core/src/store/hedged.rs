//! A second try for a slow PUT or GET, while the first runs on.
//!
//! The loser is dropped. If it is a PUT it may still land, with the same content.

use std::ops::Range;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures::future::{Either, select};
use parking_lot::Mutex;

use super::latency::{LatencyTracker, Transfer};
use super::{ObjectError, ObjectPage, ObjectStore};
use crate::env::Clock;

/// Each call earns one credit, so hedges add at most 5% to the calls, after the first few.
const HEDGE_CREDITS: u32 = 20;
const CREDITS_AT_FIRST: u32 = 2 * HEDGE_CREDITS;
const CREDITS_MAX: u32 = 10 * HEDGE_CREDITS;
/// A larger transfer is bound by the network, which a second one would only share.
const HEDGED_BYTES_MAX: u64 = 16 << 20;
const FIRST_SLOW_MS: i64 = 300;

pub struct Hedged {
    store: Arc<dyn ObjectStore>,
    clock: Arc<dyn Clock>,
    latency: LatencyTracker,
    credits: Mutex<u32>,
}

impl Hedged {
    pub fn new(store: Arc<dyn ObjectStore>, clock: Arc<dyn Clock>) -> Self {
        Self { store, clock, latency: LatencyTracker::new(FIRST_SLOW_MS), credits: Mutex::new(CREDITS_AT_FIRST) }
    }

    fn earn(&self) {
        let mut credits = self.credits.lock();
        *credits = (*credits + 1).min(CREDITS_MAX);
    }

    fn spend(&self) -> bool {
        let mut credits = self.credits.lock();
        credits.checked_sub(HEDGE_CREDITS).map(|left| *credits = left).is_some()
    }

    async fn hedge<T, F>(&self, transfer: Transfer, call: impl Fn() -> F) -> Result<T, ObjectError>
    where
        F: Future<Output = Result<T, ObjectError>>,
    {
        if transfer.bytes() > HEDGED_BYTES_MAX {
            return call().await;
        }
        self.earn();
        let start_ms = self.clock.now_ms();
        let slow = self.clock.sleep(Duration::from_millis(self.latency.slow_ms(transfer)));
        let outcome = match select(pin!(call()), slow).await {
            Either::Left((outcome, _)) => outcome,
            Either::Right(((), first)) if self.spend() => match select(first, pin!(call())).await.factor_first() {
                // Throttling says that nothing was written, which holds only if both say it.
                (Err(failed @ ObjectError::Failed(_)), other) => {
                    other.await.map_err(|error| if error == ObjectError::Throttled { failed } else { error })
                }
                (Err(ObjectError::Throttled), other) => other.await,
                (answer, _) => answer,
            },
            Either::Right(((), first)) => first.await,
        };
        if outcome.is_ok() {
            self.latency.observe(transfer, self.clock.now_ms() - start_ms);
        }
        outcome
    }
}

#[async_trait]
impl ObjectStore for Hedged {
    async fn put(&self, key: &str, body: Bytes) -> Result<(), ObjectError> {
        self.hedge(Transfer::Put(body.len() as u64), || self.store.put(key, body.clone())).await
    }

    async fn get(&self, key: &str, range: Option<Range<u64>>) -> Result<Bytes, ObjectError> {
        self.hedge(Transfer::get(range.as_ref()), || self.store.get(key, range.clone())).await
    }

    async fn delete(&self, keys: &[String]) -> Result<(), ObjectError> {
        self.store.delete(keys).await
    }

    async fn list(&self, prefix: &str, token: Option<String>) -> Result<ObjectPage, ObjectError> {
        self.store.list(prefix, token).await
    }
}
