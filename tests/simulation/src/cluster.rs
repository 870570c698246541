//! Many instances behind one address, as a client meets them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;
use wadi_maintain::Settings;

use async_trait::async_trait;
use parking_lot::Mutex;
use wadi_api::fetch::{FetchRequest, PartitionReply};
use wadi_api::produce::{Append, Payload, ProduceReply, ProducerId, StartProducer};
use wadi_api::{Error, Result};
use wadi_core::produce::IdempotencyToken;
use wadi_core::store::Quorum;
use wadi_core::{Log, Options};
use wadi_sim::{Instance, World};
use wadi_verify::Target;

const CLIENT_TIMEOUT: Duration = Duration::from_secs(30);

fn lost_reply() -> Error {
    Error::unavailable("the reply never came").maybe_written()
}

pub struct Cluster {
    pub world: World,
    pub options: Options,
    pub maintenance: Settings,
    /// Whether some instances hold writes, as `wadi serve` does, beside others that hold none, as functions do.
    pub has_holds: bool,
    pub has_damage: AtomicBool,
    /// How many writes were acknowledged by instances that hold none, and by those that hold some.
    pub acknowledged: [AtomicUsize; 2],
    pub rng: Mutex<fastrand::Rng>,
    /// Those that take requests. The last ones seldom get any, so their caches go stale.
    serving: Mutex<Vec<(Instance, Log)>>,
}

impl Cluster {
    pub fn new(world: World, options: Options, has_holds: bool, instances: usize, seed: u64) -> Self {
        let cluster = Self {
            world,
            options,
            maintenance: Settings::default(),
            has_holds,
            has_damage: AtomicBool::new(false),
            acknowledged: Default::default(),
            rng: Mutex::new(fastrand::Rng::with_seed(seed)),
            serving: Mutex::default(),
        };
        *cluster.serving.lock() = (0..instances).map(|_| cluster.start()).collect();
        cluster
    }

    pub fn start(&self) -> (Instance, Log) {
        let instance = self.world.instance();
        let mut env = instance.env();
        env.express = Some(Arc::new(Quorum::new(instance.express_zones(), env.clock.clone())));
        let held_writes_max = if self.has_holds { [0, 4, 1_000, 1_000][self.below(4) as usize] } else { 0 };
        (instance, Log::new(env, Options { held_writes_max, ..self.options }))
    }

    pub fn below(&self, bound: u64) -> u64 {
        self.rng.lock().u64(..bound)
    }

    pub async fn rest(&self, most_ms: u64) {
        tokio::time::sleep(Duration::from_millis(1 + self.below(most_ms))).await;
    }

    fn pick(&self) -> usize {
        let count = self.serving.lock().len() as u64;
        self.below(count).min(self.below(count)).min(self.below(2 * count)) as usize
    }

    pub fn any_instance(&self) -> Instance {
        let index = self.pick();
        self.serving.lock()[index].0.clone()
    }

    /// Puts a cold instance in the place of one, which it gives back with its requests still running.
    pub fn replace_one(&self) -> Instance {
        let (index, new) = (self.pick(), self.start());
        std::mem::replace(&mut self.serving.lock()[index], new).0
    }

    /// The work goes on when its client has given up, as it does on a real server.
    pub async fn call<T, F>(&self, work: impl FnOnce(Log) -> F) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let index = self.pick();
        let (instance, log) = self.serving.lock()[index].clone();
        let work = work(log);
        let task = tokio::spawn(async move {
            instance.running().await;
            let reply = work.await;
            instance.running().await;
            reply
        });
        match tokio::time::timeout(CLIENT_TIMEOUT, task).await {
            Ok(reply) => reply.expect("a request panicked"),
            Err(_) => Err(lost_reply()),
        }
    }
}

#[async_trait]
impl Target for Cluster {
    async fn produce(&self, append: &Append, idempotency_key: Option<&str>) -> Result<ProduceReply> {
        let once = idempotency_key.map(|key| IdempotencyToken::new("simulation", key.as_bytes(), &[]));
        let (append, is_repeatable) =
            (append.clone(), once.is_some() || matches!(append.payload, Payload::Batches { .. }));
        // Any write may have a key that is never used again. That brings enough of them together to share entries.
        let gains_key = self.has_holds && !is_repeatable && self.below(3) > 0;
        let new_key = || IdempotencyToken::new("unrepeated", &self.below(u64::MAX).to_be_bytes(), &[]);
        let once = once.or_else(|| gains_key.then(new_key));
        // Unlike a function, `wadi serve` drops the work of a caller that hangs up.
        let hang_up = (self.below(20) == 0).then(|| Duration::from_millis(1 << self.below(11)));
        let reply = self.call(|log| async move {
            let is_holding = log.options().held_writes_max > 0;
            let write = async {
                match once {
                    Some(once) => log.produce_once(&append, once).await,
                    None => log.produce(&append).await,
                }
            };
            let reply = match hang_up.filter(|_| is_holding) {
                Some(after) => tokio::time::timeout(after, write).await.unwrap_or_else(|_| Err(lost_reply())),
                None => write.await,
            };
            Ok((reply?, is_holding))
        });
        match reply.await? {
            _ if is_repeatable && self.below(10) == 0 => Err(lost_reply()),
            (reply, is_holding) => {
                self.acknowledged[usize::from(is_holding)].fetch_add(1, Ordering::SeqCst);
                Ok(reply)
            }
        }
    }

    async fn start_producer(&self, start: &StartProducer) -> Result<ProducerId> {
        let start = start.clone();
        self.call(|log| async move { log.start_producer(&start).await }).await
    }

    async fn fetch(&self, request: &FetchRequest) -> Result<Vec<PartitionReply>> {
        let request = request.clone();
        self.call(|log| async move { log.fetch(&request).await }).await
    }
}
