//! One store over buckets in several zones, for S3 Express One Zone.
//!
//! A key's hash orders the zones. A put goes to the first two and a get to the first; the next zone is asked only
//! when one fails or is slow. So an object costs two PUTs, and any two zones may hold it.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures::StreamExt;
use futures::future::{BoxFuture, join_all};
use futures::stream::FuturesUnordered;
use parking_lot::Mutex;

use super::latency::{LatencyTracker, SLOW_BYTES_PER_MS, Transfer};
use super::{ObjectError, ObjectInfo, ObjectPage, ObjectStore};
use crate::env::Clock;

const COPIES: usize = 2;
const FIRST_SLOW_MS: i64 = 50;
/// A zone that failed or was outrun this many times in a row is asked last, for a while.
const STRIKES_MAX: u32 = 3;
const SUSPECT_MS: i64 = 10_000;

/// A listing names an object once in a page, but may name it again in another.
pub struct Quorum {
    zones: Vec<Zone>,
    clock: Arc<dyn Clock>,
    latency: LatencyTracker,
    moving_bytes: AtomicU64,
}

/// Counts a transfer's bytes as moving, until it is dropped.
struct Moving<'a>(&'a AtomicU64, u64);

impl Drop for Moving<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(self.1, Ordering::Relaxed);
    }
}

struct Zone {
    store: Arc<dyn ObjectStore>,
    /// How many in a row, and when the last was.
    strikes: Mutex<(u32, i64)>,
}

impl Zone {
    fn strike(&self, now_ms: i64) {
        let mut strikes = self.strikes.lock();
        *strikes = (strikes.0.saturating_add(1), now_ms);
    }

    fn clear(&self) {
        self.strikes.lock().0 = 0;
    }

    fn is_suspect(&self, now_ms: i64) -> bool {
        let (count, last_ms) = *self.strikes.lock();
        count >= STRIKES_MAX && (0..SUSPECT_MS).contains(&(now_ms - last_ms))
    }
}

/// The zones that gave no answer, and why.
type Missed = Vec<(usize, ObjectError)>;

fn failure(what: &str, mut missed: Missed) -> ObjectError {
    missed.sort_by_key(|(zone, _)| *zone);
    let causes = missed.iter().map(|(zone, error)| format!("; zone {}: {error}", zone + 1));
    ObjectError::Failed(format!("{what}{}", causes.collect::<String>()))
}

impl Quorum {
    /// Takes one bucket for each zone. Reads outlive a zone with two, and writes with three.
    pub fn new(zones: Vec<Arc<dyn ObjectStore>>, clock: Arc<dyn Clock>) -> Self {
        let zones = zones.into_iter().map(|store| Zone { store, strikes: Mutex::default() }).collect();
        Self { zones, clock, latency: LatencyTracker::new(FIRST_SLOW_MS), moving_bytes: AtomicU64::new(0) }
    }

    fn order(&self, key: &str) -> Vec<usize> {
        let (count, now_ms) = (self.zones.len(), self.clock.now_ms());
        let hash = wadi_api::batch::crc32c(key.as_bytes()) as usize;
        let mut order: Vec<_> = (0..count).map(|step| (hash % count + step) % count).collect();
        order.sort_by_cached_key(|zone| self.zones[*zone].is_suspect(now_ms));
        order
    }

    /// Asks zones until `wanted` have answered, and gives the last answer. Otherwise every zone was heard from.
    async fn gather<'a, T>(
        &'a self,
        key: &str,
        wanted: usize,
        transfer: Transfer,
        call: impl Fn(&'a dyn ObjectStore) -> BoxFuture<'a, Result<T, ObjectError>>,
    ) -> Result<Result<T, ObjectError>, Missed> {
        let ask = |zone: usize| {
            let (start_ms, reply) = (self.clock.now_ms(), call(&*self.zones[zone].store));
            async move { (zone, start_ms, reply.await) }
        };
        let order = self.order(key);
        let mut spares = order.iter().copied();
        let mut running: FuturesUnordered<_> = spares.by_ref().take(wanted).map(ask).collect();
        // Transfers share the instance's link, and a second copy of one that is only queued would slow them all.
        let own = Moving(&self.moving_bytes, transfer.bytes().min(1 << 30));
        let queued_ms = self.moving_bytes.fetch_add(own.1, Ordering::Relaxed) / SLOW_BYTES_PER_MS;
        let slow_after = Duration::from_millis(self.latency.slow_ms(transfer) + queued_ms);
        let mut slow = self.clock.sleep(slow_after);
        let (mut heard, mut missed) = (Vec::new(), Missed::new());
        loop {
            let reply = tokio::select! {
                biased;
                reply = running.next() => reply,
                () = &mut slow, if spares.len() > 0 => {
                    running.extend(spares.next().map(ask));
                    slow = self.clock.sleep(slow_after);
                    continue;
                }
            };
            let Some((zone, start_ms, outcome)) = reply else { return Err(missed) };
            let now_ms = self.clock.now_ms();
            heard.push(zone);
            match &outcome {
                Err(ObjectError::Failed(_) | ObjectError::Throttled) => self.zones[zone].strike(now_ms),
                _ => self.zones[zone].clear(),
            }
            if outcome.is_ok() {
                self.latency.observe(transfer, now_ms - start_ms);
            }
            match outcome {
                // A bad range is an answer: only a zone that holds the object can give it.
                Err(error) if error != ObjectError::BadRange => {
                    missed.push((zone, error));
                    running.extend(spares.next().map(ask));
                }
                answer if heard.len() - missed.len() == wanted => {
                    let outrun = order.iter().take_while(|asked| **asked != zone).filter(|zone| !heard.contains(zone));
                    outrun.for_each(|zone| self.zones[*zone].strike(now_ms));
                    return Ok(answer);
                }
                _ => {}
            }
        }
    }
}

#[async_trait]
impl ObjectStore for Quorum {
    async fn put(&self, key: &str, body: Bytes) -> Result<(), ObjectError> {
        let gathered = self.gather(key, COPIES, Transfer::Put(body.len() as u64), |zone| zone.put(key, body.clone()));
        gathered.await.unwrap_or_else(|missed| {
            let throttled = missed.iter().filter(|(_, error)| *error == ObjectError::Throttled).count();
            Err(if throttled == self.zones.len() {
                ObjectError::Throttled
            } else {
                failure(&format!("fewer than {COPIES} of {} zones took the object", self.zones.len()), missed)
            })
        })
    }

    async fn get(&self, key: &str, range: Option<Range<u64>>) -> Result<Bytes, ObjectError> {
        let gathered = self.gather(key, 1, Transfer::get(range.as_ref()), |zone| zone.get(key, range.clone()));
        gathered.await.unwrap_or_else(|mut missed| {
            // A zone can come back empty, so a silent one may hold the last copy.
            missed.retain(|(_, error)| *error != ObjectError::NotFound);
            Err(if missed.is_empty() {
                ObjectError::NotFound
            } else if missed.iter().all(|(_, error)| *error == ObjectError::Throttled) {
                ObjectError::Throttled
            } else {
                failure("no zone that answered holds the object", missed)
            })
        })
    }

    async fn delete(&self, keys: &[String]) -> Result<(), ObjectError> {
        let outcomes = join_all(self.zones.iter().map(|zone| zone.store.delete(keys))).await;
        let missed: Missed =
            outcomes.into_iter().enumerate().filter_map(|(zone, got)| Some((zone, got.err()?))).collect();
        if missed.is_empty() { Ok(()) } else { Err(failure("copies may remain", missed)) }
    }

    /// The token holds a token for each zone that has more to list.
    async fn list(&self, prefix: &str, token: Option<String>) -> Result<ObjectPage, ObjectError> {
        let tokens: Vec<(usize, Option<String>)> = match token {
            None => (0..self.zones.len()).map(|zone| (zone, None)).collect(),
            Some(token) => serde_json::from_str(&token)
                .ok()
                .filter(|tokens: &Vec<(usize, _)>| tokens.iter().all(|(zone, _)| *zone < self.zones.len()))
                .ok_or_else(|| ObjectError::Failed("the listing's token is not from these zones".into()))?,
        };
        let list = async |(zone, token): (usize, _)| (zone, self.zones[zone].store.list(prefix, token).await);
        let (mut sizes, mut rest, mut missed) = (BTreeMap::new(), Vec::new(), Missed::new());
        for (zone, page) in join_all(tokens.into_iter().map(list)).await {
            match page {
                Ok(page) => {
                    sizes.extend(page.objects.into_iter().map(|object| (object.key, object.size)));
                    rest.extend(page.next.map(|token| (zone, token)));
                }
                Err(error) => missed.push((zone, error)),
            }
        }
        if !missed.is_empty() {
            return Err(failure("the listing would be incomplete", missed));
        }
        let objects = sizes.into_iter().map(|(key, size)| ObjectInfo { key, size }).collect();
        Ok(ObjectPage { objects, next: (!rest.is_empty()).then(|| serde_json::json!(rest).to_string()) })
    }
}
