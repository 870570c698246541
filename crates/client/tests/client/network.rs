//! A deployment of several instances, behind a network that a test can make as bad as it likes.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use bytes::Bytes;
use http::{Request, Response};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};
use tower::ServiceExt;
use wadi_api::produce::{Payload, ProducerId, RoutedBatch};
use wadi_api::topic::{AlterOptions, TopicSettings};
use wadi_client::transport::TransportError;
use wadi_client::{Client, ClientBuilder, ConsumedRecord, ConsumerOptions, Error, NewRecord, Position};
use wadi_core::{Log, Options};
use wadi_http::{Access, Config};
use wadi_sim::World;

pub const URL: &str = "http://wadi.test";

pub enum Fault {
    None,
    Unreachable,
    LoseRequest,
    LoseReply,
    /// Waits, then delivers.
    Delay(Duration),
    /// The caller hears nothing at once, and the request arrives this much later.
    DeliverLate(Duration),
    Answer(Response<Bytes>),
}

#[derive(Clone)]
pub struct SeenRequest {
    pub at: Instant,
    pub path: String,
    pub body: Bytes,
}

impl SeenRequest {
    pub fn is_append(&self) -> bool {
        self.path.ends_with("/records") || self.path.ends_with("/appends")
    }

    pub fn appends(&self) -> Vec<(Option<ProducerId>, Vec<RoutedBatch>)> {
        let appends = wadi_api::frame::decode_appends(&self.body).unwrap().into_iter();
        let open = |payload| match payload {
            Payload::Batches { producer, batches } => (producer, batches),
            Payload::Records(_) => unreachable!("a frame holds batches"),
        };
        appends.map(|append| open(append.payload)).collect()
    }
}

type Script = Box<dyn FnMut(&SeenRequest) -> Fault + Send>;

#[derive(Clone)]
pub struct Network {
    pub world: World,
    instances: Arc<Vec<Router>>,
    script: Arc<Mutex<Script>>,
    seen: Arc<Mutex<Vec<SeenRequest>>>,
    rng: Arc<Mutex<fastrand::Rng>>,
}

impl Network {
    pub fn new(seed: u64) -> Self {
        let world = World::new(seed);
        let instance = |_| {
            let mut config = Config::new(Access::Open);
            config.trigger_targets.patterns = vec!["https://hook.test".into()];
            wadi_http::all(Log::new(world.env(), Options::default()), config)
        };
        let instances = (0..3).map(instance).collect();
        Self {
            world,
            instances: Arc::new(instances),
            script: Arc::new(Mutex::new(Box::new(|_| Fault::None))),
            seen: Arc::default(),
            rng: Arc::new(Mutex::new(fastrand::Rng::with_seed(seed))),
        }
    }

    /// A network with one topic, `t`.
    pub async fn with_topic(partitions: u32) -> Self {
        let network = Self::new(1);
        network.admin().create_topic("t", &TopicSettings::with_partitions(partitions)).await.unwrap();
        network
    }

    fn builder(&self) -> ClientBuilder {
        let world = self.world.clone();
        Client::builder(URL).seed(self.rng.lock().u64(..)).clock(move || world.now_ms())
    }

    /// A client whose requests are recorded, and meet the script.
    pub fn client(&self) -> Client {
        let network = self.clone();
        self.builder().transport(move |request| network.clone().carry(request)).build().unwrap()
    }

    /// A client on a perfect network.
    pub fn admin(&self) -> Client {
        let network = self.clone();
        self.builder().transport(move |request| network.clone().serve(request)).build().unwrap()
    }

    pub fn script(&self, script: impl FnMut(&SeenRequest) -> Fault + Send + 'static) {
        *self.script.lock() = Box::new(script);
    }

    /// Gives the next appends these faults, and delivers all else.
    pub fn next_appends(&self, faults: impl IntoIterator<Item = Fault, IntoIter: Send + 'static>) {
        let mut faults = faults.into_iter();
        self.script(move |seen| seen.is_append().then(|| faults.next()).flatten().unwrap_or(Fault::None));
    }

    pub fn heal(&self) {
        self.script(|_| Fault::None);
    }

    pub fn appends(&self) -> Vec<SeenRequest> {
        self.seen.lock().iter().filter(|seen| seen.is_append()).cloned().collect()
    }

    pub fn requests(&self, path: &str) -> Vec<SeenRequest> {
        self.seen.lock().iter().filter(|seen| seen.path == path).cloned().collect()
    }

    async fn serve(self, request: Request<Bytes>) -> Result<Response<Bytes>, TransportError> {
        let instance = self.instances[self.rng.lock().usize(..self.instances.len())].clone();
        // A server goes on with a request whose caller has gone.
        let reply = tokio::spawn(instance.oneshot(request.map(axum::body::Body::from))).await.unwrap().unwrap();
        let (head, body) = reply.into_parts();
        Ok(Response::from_parts(head, axum::body::to_bytes(body, usize::MAX).await.unwrap()))
    }

    async fn carry(self, request: Request<Bytes>) -> Result<Response<Bytes>, TransportError> {
        let seen = SeenRequest { at: Instant::now(), path: request.uri().path().into(), body: request.body().clone() };
        let fault = self.script.lock()(&seen);
        self.seen.lock().push(seen);
        match fault {
            Fault::None => return self.serve(request).await,
            Fault::Answer(response) => return Ok(response),
            Fault::Unreachable => return Err(TransportError::NotSent("connection refused".into())),
            Fault::Delay(time) => {
                sleep(time).await;
                return self.serve(request).await;
            }
            Fault::LoseRequest => {}
            Fault::LoseReply => drop(self.serve(request).await),
            Fault::DeliverLate(time) => drop(tokio::spawn(async move {
                sleep(time).await;
                self.serve(request).await
            })),
        }
        Err(TransportError::NoReply("connection reset".into()))
    }

    pub async fn alter(&self, settings: TopicSettings) {
        self.admin().alter_topic("t", &settings, AlterOptions { force: true, dry_run: false }).await.unwrap();
    }

    pub async fn read(&self, topic: &str) -> Vec<ConsumedRecord> {
        let mut consumer = self.admin().consumer(ConsumerOptions::default().stop_at_end(true));
        consumer.subscribe(topic, Position::Earliest).await.unwrap();
        let mut records = Vec::new();
        while !consumer.is_finished() {
            records.extend(consumer.poll().await.unwrap());
        }
        records.sort_by_key(|read| (read.partition, read.record.offset));
        records
    }

    /// The numbers in topic `t`, by partition and offset.
    pub async fn numbers(&self) -> Vec<u32> {
        self.read("t").await.iter().map(number).collect()
    }
}

pub fn numbered(number: u32) -> NewRecord {
    NewRecord::new(number.to_string())
}

pub fn number(read: &ConsumedRecord) -> u32 {
    std::str::from_utf8(read.record.value.as_deref().unwrap()).unwrap().parse().unwrap()
}

pub fn assert_ordered_by_key(records: &[ConsumedRecord], context: &str) {
    let mut last = BTreeMap::new();
    for read in records {
        let before = last.insert((read.partition, &read.record.key), number(read));
        assert!(before < Some(number(read)), "{context}: {} follows {before:?}", number(read));
    }
}

pub fn refusal(error: Error) -> Fault {
    let body = serde_json::to_vec(&error).unwrap();
    Fault::Answer(Response::builder().status(error.code.status()).body(body.into()).unwrap())
}

/// As Lambda's front door answers, with nothing of Wadi's.
pub fn foreign(status: u16, retry_after: Option<u64>) -> Fault {
    let response = retry_after.into_iter().fold(Response::builder(), |reply, after| reply.header("retry-after", after));
    Fault::Answer(response.status(status).body(r#"{"Message":null}"#.into()).unwrap())
}

pub fn ms(ms: u64) -> Duration {
    Duration::from_millis(ms)
}
