//! A Lambda function: instances that each serve one request at a time, and share nothing.

use std::sync::Arc;

use parking_lot::Mutex;
use wadi_api::topic::Tier;
use wadi_api::{Code, Error, Result};
use wadi_core::env::{Metric, Metrics};
use wadi_core::store::{Hedged, Quorum};
use wadi_core::{Log, Options};
use wadi_cost::Invocations;
use wadi_sim::World;

use super::Load;

pub(super) struct Function {
    world: World,
    has_express: bool,
    instances_max: usize,
    state: Mutex<State>,
    commits: Arc<Commits>,
}

#[derive(Default)]
struct State {
    idle: Vec<Log>,
    started: usize,
    invocations: u64,
    billed_ms: u64,
    rng: fastrand::Rng,
}

/// When each commit began, and how long it took.
struct Commits(World, Mutex<Vec<(i64, f64)>>);

impl Metrics for Commits {
    fn record(&self, metric: Metric, ms: f64) {
        if metric == Metric::CommitMs {
            self.1.lock().push((self.0.now_ms() - ms as i64, ms));
        }
    }
}

impl Function {
    pub fn new(world: &World, load: &Load, instances_max: usize) -> Self {
        let state = Mutex::new(State { rng: fastrand::Rng::with_seed(load.seed), ..State::default() });
        Self {
            world: world.clone(),
            has_express: load.tier == Tier::Express,
            instances_max,
            state,
            commits: Arc::new(Commits(world.clone(), Mutex::default())),
        }
    }

    /// Starts every instance now, so that all of them take their share of the requests.
    pub fn start_all(&self) {
        let mut state = self.state.lock();
        state.idle = (0..self.instances_max).map(|_| self.start()).collect();
        state.started = self.instances_max;
    }

    /// Wired as the deployed functions are.
    fn start(&self) -> Log {
        let instance = self.world.instance();
        let mut env = instance.env();
        env.objects = Arc::new(Hedged::new(env.objects, env.clock.clone()));
        env.express = self.has_express.then(|| Arc::new(Quorum::new(instance.express_zones(), env.clock.clone())) as _);
        env.metrics = self.commits.clone();
        Log::new(env, Options::default())
    }

    /// Any idle instance may get the request, whatever it has cached. With none, a cold one starts.
    pub async fn invoke<T, F: Future<Output = Result<T>>>(&self, handle: impl FnOnce(Log) -> F) -> Result<T> {
        let log = {
            let state = &mut *self.state.lock();
            if !state.idle.is_empty() {
                state.idle.swap_remove(state.rng.usize(..state.idle.len()))
            } else if state.started < self.instances_max {
                state.started += 1;
                self.start()
            } else {
                return Err(Error::new(Code::Overloaded, "every instance is busy").not_written());
            }
        };
        let started_ms = self.world.now_ms();
        let answer = handle(log.clone()).await;
        let mut state = self.state.lock();
        state.invocations += 1;
        state.billed_ms += (self.world.now_ms() - started_ms).max(1) as u64;
        state.idle.push(log);
        answer
    }

    pub fn instances(&self) -> usize {
        self.state.lock().started
    }

    pub fn billed(&self) -> Invocations {
        let state = self.state.lock();
        Invocations { count: state.invocations as f64, seconds: state.billed_ms as f64 / 1000.0, bytes: 0.0 }
    }

    pub fn commits(&self) -> Vec<(i64, f64)> {
        self.commits.1.lock().clone()
    }
}
