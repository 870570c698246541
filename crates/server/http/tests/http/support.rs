//! Routers on simulated stores, called without a socket.

use axum::Router;
use axum::body::Body;
use axum::response::Response;
use bytes::Bytes;
use http::{HeaderMap, Request};
use http_body_util::BodyExt;
use serde_json::{Value, json};
use tower::ServiceExt;
use wadi_api::batch::{Batch, BatchBuilder, Compression};
use wadi_api::produce::{Append, Payload, RoutedBatch};
use wadi_api::{NewRecord, frame};
use wadi_core::{Log, Options};
use wadi_http::{Access, Config};
use wadi_sim::World;

pub const ADMIN_KEY: &str = "the admin's secret";

#[derive(Clone)]
pub struct Server {
    pub world: World,
    router: Router,
    key: Option<String>,
}

impl Server {
    pub fn open() -> Self {
        Self::with(Config::new(Access::Open))
    }

    /// Calls as the admin.
    pub fn keyed() -> Self {
        Self::with(Config::new(Access::KeysAndAdmin(ADMIN_KEY.into()))).using(ADMIN_KEY)
    }

    pub fn with(config: Config) -> Self {
        Self::instance(&World::new(1), wadi_http::all, config)
    }

    pub fn instance(world: &World, function: fn(Log, Config) -> Router, config: Config) -> Self {
        Self::of(world, function(Log::new(world.env(), Options::default()), config))
    }

    pub fn of(world: &World, router: Router) -> Self {
        Self { world: world.clone(), router, key: None }
    }

    pub fn using(&self, key: &str) -> Self {
        Self { key: Some(key.into()), ..self.clone() }
    }

    pub fn anonymous(&self) -> Self {
        Self { key: None, ..self.clone() }
    }

    pub fn call(&self, method: &str, path: &str) -> Outgoing {
        let request = Request::builder().method(method).uri(path).body(Body::empty()).unwrap();
        let call = Outgoing { router: self.router.clone(), request };
        match &self.key {
            Some(key) => call.header("authorization", &format!("Bearer {key}")),
            None => call,
        }
    }

    pub async fn get(&self, path: &str) -> Reply {
        self.call("GET", path).send().await
    }

    pub async fn post(&self, path: &str, body: Value) -> Reply {
        self.call("POST", path).json(body).send().await
    }

    pub async fn create(&self, topic: &str, partitions: u32) {
        self.call("PUT", &format!("/v1/topics/{topic}")).json(json!({"partitions": partitions})).send().await.is(201);
    }

    pub async fn write(&self, topic: &str, partition: u32, values: impl IntoIterator<Item = impl Into<Value>>) {
        let record = |value: Value| json!({"partition": partition, "value": value});
        let records: Vec<_> = values.into_iter().map(Into::into).map(record).collect();
        self.post(&format!("/v1/topics/{topic}/records"), json!({"records": records})).await.is(200);
    }

    pub async fn read(&self, topic: &str, partition: u32, query: &str) -> Value {
        self.get(&format!("/v1/topics/{topic}/partitions/{partition}/records?{query}")).await.is(200)
    }

    pub async fn make_key(&self, name: &str, allow: &[&str]) -> String {
        self.post("/v1/keys", json!({"name": name, "allow": allow})).await.is(201)["key"].as_str().unwrap().into()
    }

    /// The same server, called with a new key.
    pub async fn allowed(&self, name: &str, allow: &[&str]) -> Self {
        self.using(&self.make_key(name, allow).await)
    }

    /// How many writes have reached either store.
    pub fn writes(&self) -> u64 {
        let usage = self.world.usage();
        usage.standard.puts + usage.table.write_units
    }
}

pub struct Outgoing {
    router: Router,
    pub request: Request<Body>,
}

impl Outgoing {
    pub fn header(mut self, name: &'static str, value: &str) -> Self {
        self.request.headers_mut().insert(name, value.try_into().unwrap());
        self
    }

    pub fn extension(mut self, extension: impl Clone + Send + Sync + 'static) -> Self {
        self.request.extensions_mut().insert(extension);
        self
    }

    pub fn body(mut self, content_type: &str, body: impl Into<Body>) -> Self {
        *self.request.body_mut() = body.into();
        self.header("content-type", content_type)
    }

    pub fn json(self, body: Value) -> Self {
        self.body("application/json", body.to_string())
    }

    pub fn frame(self, appends: &[Append]) -> Self {
        self.body(frame::MEDIA_TYPE, frame::encode_appends(appends).unwrap())
    }

    pub async fn start(self) -> Response {
        self.router.oneshot(self.request).await.unwrap()
    }

    pub async fn send(self) -> Reply {
        let (head, body) = self.start().await.into_parts();
        Reply { status: head.status.as_u16(), headers: head.headers, body: body.collect().await.unwrap().to_bytes() }
    }
}

pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Reply {
    pub fn text(&self) -> &str {
        std::str::from_utf8(&self.body).unwrap()
    }

    /// The body, or null if there is none.
    #[track_caller]
    pub fn is(&self, status: u16) -> Value {
        assert_eq!(self.status, status, "{:.500}", String::from_utf8_lossy(&self.body));
        if self.body.is_empty() { Value::Null } else { serde_json::from_slice(&self.body).unwrap() }
    }

    #[track_caller]
    pub fn fails(&self, status: u16, code: &str, detail: &str) -> Value {
        let problem = self.is(status);
        assert_eq!(self.headers["content-type"], "application/problem+json");
        assert_eq!((&problem["code"], &problem["status"]), (&json!(code), &json!(status)), "{problem}");
        assert!(problem["detail"].as_str().unwrap().contains(detail), "{problem} should say {detail:?}");
        assert_eq!(problem["request_id"], self.headers["x-request-id"].to_str().unwrap());
        problem
    }
}

pub fn batch(values: impl IntoIterator<Item = impl Into<Bytes>>, compression: Compression) -> Batch {
    let mut builder = BatchBuilder::default();
    values.into_iter().for_each(|value| builder.push_new(&NewRecord::new(value), 1));
    builder.finish(compression).unwrap()
}

pub fn append(topic: &str, partition: u32, batch: Batch) -> Append {
    Payload::Batches { producer: None, batches: vec![RoutedBatch::new(topic, partition, batch)] }.into()
}

/// One field of each element of a list.
pub fn each(list: &Value, field: &str) -> Value {
    list.as_array().unwrap().iter().map(|element| element[field].clone()).collect()
}
