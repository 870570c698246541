//! One deployment's stores, and a test's controls over them.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hasher};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use parking_lot::{Mutex, MutexGuard};
use tokio::time::Instant;
use wadi_core::env::Env;
use wadi_core::store::{Item, Key};

use crate::table::TableState;
use crate::{Bucket, Call, Faults, Gate, Instance, Latency, Limits, Usage, Verdict};

/// The wall time at which every world starts: 2026-01-01T00:00:00Z.
pub const EPOCH_MS: i64 = 1_767_225_600_000;

type Hook = Box<dyn FnMut(&Call) -> Verdict + Send>;

#[derive(Clone)]
pub struct World(Arc<Shared>);

struct Shared {
    /// Set on first use, so that a world can be made outside its runtime.
    start: OnceLock<Instant>,
    state: Mutex<State>,
    /// Apart from the state, so that a hook can inspect the world.
    hooks: Mutex<Vec<Hook>>,
}

#[derive(Default)]
pub(crate) struct State {
    pub rng: fastrand::Rng,
    pub latency: Latency,
    pub limits: Limits,
    pub faults: Faults,
    pub usage: Usage,
    pub trace: DefaultHasher,
    pub buckets: BTreeMap<Bucket, BTreeMap<String, Bytes>>,
    pub lost: BTreeSet<Bucket>,
    pub table: TableState,
    instances: u64,
}

impl State {
    pub fn chance(&mut self, rate: f64) -> bool {
        rate > 0.0 && self.rng.f64() < rate
    }

    /// Every order of magnitude from a millisecond to `most` is equally likely.
    pub fn span(&mut self, most: Duration) -> Duration {
        Duration::from_millis((most.as_millis() as f64).powf(self.rng.f64()) as u64)
    }

    /// How many entries a page may hold. A short page can hold none.
    pub fn page_limit(&mut self, limit: usize) -> usize {
        if !self.chance(self.faults.short_page) {
            return limit;
        }
        self.usage.faults.short_pages += 1;
        self.rng.usize(..limit.min(4))
    }
}

impl World {
    /// Empty stores with no latency, limits or faults.
    pub fn new(seed: u64) -> Self {
        let state = Mutex::new(State { rng: fastrand::Rng::with_seed(seed), ..State::default() });
        Self(Arc::new(Shared { start: OnceLock::new(), state, hooks: Mutex::default() }))
    }

    /// The environment of a new instance.
    pub fn env(&self) -> Env {
        self.instance().env()
    }

    pub fn instance(&self) -> Instance {
        let mut state = self.state();
        state.instances += 1;
        let skew_max = state.faults.skew_max.as_millis() as i64;
        Instance::new(self.clone(), state.instances, state.rng.u64(..), state.rng.i64(-skew_max..=skew_max))
    }

    /// The true wall time.
    pub fn now_ms(&self) -> i64 {
        EPOCH_MS + self.0.start.get_or_init(Instant::now).elapsed().as_millis() as i64
    }

    pub fn set_latency(&self, latency: Latency) {
        self.state().latency = latency;
    }

    pub fn set_limits(&self, limits: Limits) {
        self.state().limits = limits;
    }

    pub fn set_faults(&self, faults: Faults) {
        self.state().faults = faults;
    }

    /// Fails every call to that zone's express bucket.
    pub fn lose_zone(&self, zone: usize) {
        self.state().lost.insert(Bucket::Express(zone));
    }

    /// Brings a zone back, with the objects that it held.
    pub fn restore_zone(&self, zone: usize) {
        self.state().lost.remove(&Bucket::Express(zone));
    }

    /// Shows `hook` each call. Hooks run in the order added, until one says other than [`Verdict::Pass`].
    pub fn hook(&self, hook: impl FnMut(&Call) -> Verdict + Send + 'static) {
        self.0.hooks.lock().push(Box::new(hook));
    }

    pub fn clear_hooks(&self) {
        self.0.hooks.lock().clear();
    }

    /// Gives `verdict` to the next call that matches.
    pub fn once(&self, mut matches: impl FnMut(&Call) -> bool + Send + 'static, verdict: Verdict) {
        let mut verdict = Some(verdict);
        self.hook(move |call| verdict.take_if(|_| matches(call)).unwrap_or(Verdict::Pass));
    }

    /// Holds the next call that matches, before it takes effect.
    pub fn hold(&self, matches: impl FnMut(&Call) -> bool + Send + 'static) -> Gate {
        let gate = Gate::new();
        self.once(matches, Verdict::Hold(gate.clone()));
        gate
    }

    pub fn usage(&self) -> Usage {
        self.state().usage
    }

    /// A hash of every call so far, with its caller and time. Equal for two runs of one seed.
    pub fn trace_hash(&self) -> u64 {
        self.state().trace.finish()
    }

    /// Like the other means of inspection and tampering below, this is neither counted nor subject to faults.
    pub fn objects(&self, bucket: Bucket) -> BTreeMap<String, Bytes> {
        self.state().buckets.get(&bucket).cloned().unwrap_or_default()
    }

    pub fn object(&self, bucket: Bucket, key: &str) -> Option<Bytes> {
        self.state().buckets.get(&bucket)?.get(key).cloned()
    }

    pub fn set_object(&self, bucket: Bucket, key: &str, body: impl Into<Bytes>) {
        self.state().buckets.entry(bucket).or_default().insert(key.into(), body.into());
    }

    pub fn remove_object(&self, bucket: Bucket, key: &str) -> Option<Bytes> {
        self.state().buckets.get_mut(&bucket)?.remove(key)
    }

    pub fn items(&self) -> BTreeMap<Key, Item> {
        self.state().table.items.clone()
    }

    pub fn item(&self, key: &Key) -> Option<Item> {
        self.state().table.items.get(key).cloned()
    }

    pub fn set_item(&self, key: &Key, item: Item) {
        self.state().table.items.insert(key.clone(), item);
    }

    pub fn remove_item(&self, key: &Key) -> Option<Item> {
        self.state().table.items.remove(key)
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        self.0.state.lock()
    }

    pub(crate) fn scripted(&self, call: &Call) -> Option<Verdict> {
        self.0.hooks.lock().iter_mut().map(|hook| hook(call)).find(|verdict| !matches!(verdict, Verdict::Pass))
    }
}
