//! Triggers as a stack hosts them: a dispatcher on the table's stream and on a schedule, and its workers.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::sync::{mpsc, watch};
use tokio::time::{interval, sleep};
use wadi_api::trigger::{Target, TriggerOptions};
use wadi_core::journal::NOTIFY;
use wadi_core::store::Action;
use wadi_core::{Log, Options};
use wadi_cost::{Usage, Workload};
use wadi_groups::trigger::{AllowedTargets, Delivery, Reply, Sender, TriggerRef, Triggers, Worker};
use wadi_sim::{LogNormal, Verdict, World};

use super::Load;
use super::function::Function;

/// From a write to its function's start, in Bite-Sized Serverless's "Serverless Messaging: Latency Compared" (2022).
const STREAM: LogNormal = LogNormal { p50_ms: 213.0, p99_ms: 552.0, ms_per_unit: 0.0 };
/// The same study's time through SNS, of which an asynchronous invocation is only a part.
const ASYNC_INVOKE: LogNormal = LogNormal { p50_ms: 73.0, p99_ms: 225.0, ms_per_unit: 0.0 };
const STREAM_POLL: Duration = Duration::from_millis(250);
/// Assumed, as the cost model does, for a call to Lambda.
const INVOKE: Duration = Duration::from_millis(20);
/// The cost model's 2 ms of a core, at 128 MB and 256 MB. They pass before an invocation, since it bills them itself.
const DISPATCHER_COMPUTING: Duration = Duration::from_millis(28);
const WORKER_COMPUTING: Duration = Duration::from_millis(14);
const SCHEDULE: Duration = Duration::from_secs(60);
const WORKER_MS: i64 = 15 * 60_000;

pub(super) struct Dispatcher {
    world: World,
    function: Function,
    workers: Function,
    rng: Mutex<fastrand::Rng>,
    batch_size: u32,
    pub handler: Arc<Handler>,
}

/// A warm function that accepts everything.
pub(super) struct Handler {
    world: World,
    time: Duration,
    calls: Mutex<f64>,
    /// When each record reached it.
    pub arrivals_ms: watch::Sender<Vec<i64>>,
}

#[async_trait]
impl Sender for Handler {
    async fn send(&self, delivery: Delivery<'_>) -> Reply {
        sleep(INVOKE).await;
        *self.calls.lock() += 1.0;
        self.arrivals_ms.send_modify(|times| times.extend(delivery.records.iter().map(|_| self.world.now_ms())));
        sleep(self.time).await;
        Reply::Accepted
    }
}

impl Dispatcher {
    pub fn new(world: &World, workload: &Workload, load: &Load, options: Options) -> Arc<Self> {
        let function = || Function::new(world, load, usize::MAX).with(options);
        let time = Duration::from_secs_f64(workload.handler_seconds);
        let handler = Handler { world: world.clone(), time, calls: Mutex::default(), arrivals_ms: Default::default() };
        Arc::new(Self {
            world: world.clone(),
            function: function(),
            workers: function(),
            rng: Mutex::new(fastrand::Rng::with_seed(!load.seed)),
            batch_size: workload.batch_size,
            handler: Arc::new(handler),
        })
    }

    pub async fn create_trigger(&self, name: &str, topic: &str) {
        let mut options = TriggerOptions::new(topic, Target::url("https://handler.example/"));
        options.batch_size = Some(self.batch_size);
        let (triggers, allowed) = (Triggers::new(self.function.start()), AllowedTargets::any());
        triggers.create(name, &options, &allowed, |_| Ok(())).await.expect("the settings are valid");
    }

    fn sample(&self, delay: LogNormal) -> Duration {
        Duration::from_millis(delay.sample_ms(0.0, &mut self.rng.lock()).round() as u64)
    }

    /// Opens the stream at once, and gives what serves it and the schedule for ever.
    pub fn run(self: Arc<Self>) -> impl Future<Output = ()> {
        let (this, (stream, mut arrived)) = (Arc::downgrade(&self), mpsc::unbounded_channel());
        self.world.hook(move |call| {
            for action in call.request.actions() {
                let (Action::Put(_, item, _), Some(this)) = (action, this.upgrade()) else { continue };
                let Some(topic) = item.text(NOTIFY).map(String::from) else { continue };
                let (stream, delay) = (stream.clone(), this.sample(STREAM));
                tokio::spawn(async move {
                    sleep(delay).await;
                    stream.send(topic)
                });
            }
            Verdict::Pass
        });
        async move {
            let mapping = async {
                let mut topics = Vec::new();
                while arrived.recv_many(&mut topics, usize::MAX).await > 0 {
                    tokio::join!(self.dispatch(Some(topics.drain(..).collect())), sleep(STREAM_POLL));
                }
            };
            let schedule = async {
                let mut minutes = interval(SCHEDULE);
                loop {
                    minutes.tick().await;
                    self.dispatch(None).await;
                }
            };
            tokio::join!(biased; mapping, schedule);
        }
    }

    /// The stream names topics, and the schedule does not.
    async fn dispatch(self: &Arc<Self>, topics: Option<BTreeSet<String>>) {
        sleep(DISPATCHER_COMPUTING).await;
        let dispatch = |log: Log| async move {
            let due = match topics {
                Some(topics) => Triggers::new(log).woken(&topics).await?,
                None => Triggers::new(log).scheduled().await?,
            };
            let invoke = |trigger| {
                tokio::spawn(self.clone().work(trigger));
                sleep(INVOKE)
            };
            futures::future::join_all(due.into_iter().map(invoke)).await;
            Ok(())
        };
        self.function.invoke(dispatch).await.expect("the stores have no faults");
    }

    async fn work(self: Arc<Self>, trigger: TriggerRef) {
        sleep(self.sample(ASYNC_INVOKE) + WORKER_COMPUTING).await;
        let (handler, until_ms) = (self.handler.clone(), self.world.now_ms() + WORKER_MS);
        let work = |log| async move { Worker::new(log, handler, AllowedTargets::any()).run(&trigger, until_ms).await };
        self.workers.invoke(work).await.expect("the stores have no faults");
    }

    /// Its functions' share, without their calls to the stores.
    pub fn usage(&self) -> Usage {
        let deliveries = *self.handler.calls.lock();
        Usage { dispatcher: self.function.billed(), worker: self.workers.billed(), deliveries, ..Usage::default() }
    }
}
