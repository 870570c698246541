//! A whole deployment behind the real client: the routers on functions or in one `serve`, and the intake.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use axum::Router;
use axum::body::{Body, to_bytes};
use bytes::Bytes;
use http::{Request, Response};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::{Instant, interval_at, sleep};
use tower::ServiceExt;
use wadi_client::{Client, Endpoints};
use wadi_core::{Log, Options};
use wadi_cost::{Invocations, Usage, Via, Workload};
use wadi_http::{Access, Config};
use wadi_intake::{Drain, Intake};
use wadi_sim::World;

use super::Load;
use super::bill::store_calls;
use super::dispatcher::Dispatcher;
use super::function::Function;

/// Assumed, as the cost model does.
const SEND: Duration = Duration::from_millis(16);
/// The template's mapping.
const WINDOW: Duration = Duration::from_secs(5);
pub(super) const DRAINS: u32 = 2;

pub(super) struct Stack {
    pub world: World,
    pub maintain: Function,
    pub dispatcher: Arc<Dispatcher>,
    admin: Router,
    produce: Function,
    /// Each consumer has instances of its own, so none finds another's reads in a cache.
    fetch: Vec<Function>,
    drain: Function,
    serve: Option<Router>,
    served: Mutex<f64>,
    queue: Option<Arc<Queue>>,
    long_polls: bool,
}

/// Deals its messages in turn to the batches that Lambda is filling.
#[derive(Default)]
struct Queue {
    sent_and_batches: Mutex<(usize, [Vec<Value>; DRAINS as usize])>,
}

#[async_trait]
impl Intake for Queue {
    async fn send(&self, body: String) -> wadi_api::Result<()> {
        sleep(SEND).await;
        let (sent, batches) = &mut *self.sent_and_batches.lock();
        batches[*sent % DRAINS as usize].push(json!({ "messageId": sent.to_string(), "body": body }));
        *sent += 1;
        Ok(())
    }
}

async fn answer(router: Router, request: Request<Bytes>) -> Response<Bytes> {
    let Ok(response) = router.oneshot(request.map(Body::from)).await;
    let (head, body) = response.into_parts();
    Response::from_parts(head, to_bytes(body, usize::MAX).await.expect("the body is in memory"))
}

impl Stack {
    pub async fn new(workload: &Workload, load: &Load) -> Arc<Self> {
        let world = World::new(load.seed);
        let options = Options { pace_ms: (workload.pace_seconds * 1000.0) as u64, ..Options::default() };
        let function = |options| Function::new(&world, load, usize::MAX).with(options);
        let router = |log| wadi_http::all(log, Config::new(Access::Open));
        let admin = Log::new(world.env(), options);
        admin.register().await.expect("the stores are new");
        let serve = function(Options { held_writes_max: usize::MAX, cache_uploads: true, ..options });
        Arc::new(Self {
            admin: router(admin),
            maintain: function(options),
            dispatcher: Dispatcher::new(&world, workload, load, options),
            produce: function(options),
            fetch: (0..workload.consumers.max(1)).map(|_| function(options)).collect(),
            drain: function(options),
            serve: (workload.via == Via::Serve).then(|| router(serve.start())),
            served: Mutex::default(),
            queue: (workload.via == Via::Intake).then(Arc::default),
            long_polls: options.pace_ms == 0,
            world,
        })
    }

    pub fn client(self: &Arc<Self>, seed: u64, consumer: u32) -> Client {
        let mut endpoints = Endpoints::all_at("http://admin");
        endpoints.produce = "http://produce".into();
        endpoints.fetch = "http://fetch".into();
        endpoints.groups = "http://groups".into();
        let (stack, world) = (self.clone(), self.world.clone());
        let transport = move |request| {
            let stack = stack.clone();
            async move { Ok(stack.call(request, consumer).await) }
        };
        let builder = Client::builder("http://admin").endpoints(endpoints).transport(transport);
        builder.seed(seed).clock(move || world.now_ms()).build().expect("the URLs are valid")
    }

    pub async fn call(&self, request: Request<Bytes>, consumer: u32) -> Response<Bytes> {
        let (function, router): (_, fn(Log, Config) -> Router) = match (request.uri().host(), &self.serve) {
            (Some("admin"), _) => return answer(self.admin.clone(), request).await,
            (_, Some(serve)) => {
                *self.served.lock() += 1.0;
                return answer(serve.clone(), request).await;
            }
            (Some("produce"), _) => (&self.produce, wadi_http::produce),
            (Some("fetch"), _) => (&self.fetch[consumer as usize], wadi_http::fetch),
            _ => (&self.fetch[consumer as usize], wadi_http::groups),
        };
        let mut config = Config::new(Access::Open);
        config.intake = self.queue.clone().map(|queue| queue as _);
        let invoked = function.invoke(|log| async move { Ok(answer(router(log, config), request).await) });
        invoked.await.expect("there is no limit on instances")
    }

    /// One of Lambda's pollers. It never ends while there is an intake.
    pub async fn drain(self: Arc<Self>, index: u32) {
        let Some(queue) = &self.queue else { return };
        let mut windows = interval_at(Instant::now() + WINDOW * index / DRAINS, WINDOW);
        loop {
            windows.tick().await;
            let messages = std::mem::take(&mut queue.sent_and_batches.lock().1[index as usize]);
            if !messages.is_empty() {
                let event = serde_json::from_value(json!({ "Records": messages })).expect("it is an event");
                let drained = self.drain.invoke(|log| async move { Ok(Drain::new(log, None).run(&event).await) }).await;
                assert!(drained.is_ok_and(|drained| drained.unwritten().next().is_none()), "a drain failed");
            }
        }
    }

    /// All that has been used so far, but for the bytes that each function handled.
    pub fn usage(&self) -> Usage {
        let fetch = self.fetch.iter().fold(Invocations::default(), |sum, function| sum + function.billed());
        let share = |is_whole: bool| fetch * f64::from(is_whole);
        Usage {
            produce: self.produce.billed(),
            drain: self.drain.billed(),
            fetch: share(!self.long_polls),
            long_polls: share(self.long_polls),
            serve: Invocations { count: *self.served.lock(), ..Invocations::default() },
            maintain: self.maintain.billed(),
            intake_messages: self.queue.as_ref().map_or(0.0, |queue| queue.sent_and_batches.lock().0 as f64),
            ..store_calls(self.world.usage()) + self.dispatcher.usage()
        }
    }
}
