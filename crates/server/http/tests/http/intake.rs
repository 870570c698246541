//! Writes that are marked async.

use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Value, json};
use wadi_api::batch::Compression;
use wadi_api::{Error, Result, limits};
use wadi_core::{Log, Options};
use wadi_http::{Access, Config};
use wadi_intake::{Drain, Intake};
use wadi_sim::run;

use crate::support::{ADMIN_KEY, Server, append, batch, each};

const ASYNC: &str = "/v1/topics/orders/records?async=true";

#[derive(Default)]
struct Queue {
    bodies: Mutex<Vec<String>>,
    failure: Mutex<Option<Error>>,
}

#[async_trait::async_trait]
impl Intake for Queue {
    async fn send(&self, body: String) -> Result<()> {
        self.failure.lock().take().map_or(Ok(()), Err)?;
        self.bodies.lock().push(body);
        Ok(())
    }
}

async fn with_intake() -> (Server, Arc<Queue>) {
    let (queue, mut config) = (Arc::new(Queue::default()), Config::new(Access::KeysAndAdmin(ADMIN_KEY.into())));
    config.intake = Some(queue.clone());
    let server = Server::with(config).using(ADMIN_KEY);
    server.create("orders", 1).await;
    (server, queue)
}

async fn drain(server: &Server, queue: &Queue) {
    let message = |(id, body): (usize, String)| json!({"messageId": format!("m{id}"), "body": body});
    let messages: Vec<_> = queue.bodies.lock().drain(..).enumerate().map(message).collect();
    let drain = Drain::new(Log::new(server.world.env(), Options::default()), None);
    let drained = drain.run(&serde_json::from_value(json!({"Records": messages})).unwrap()).await;
    assert_eq!(drained.unwritten().count(), 0);
}

fn one(value: impl Into<Value>) -> Value {
    json!({"records": [{"value": value.into()}]})
}

#[test]
fn every_route_and_way_of_asking_is_answered_202_and_writes_only_when_drained() {
    run(async {
        let (server, queue) = with_intake().await;
        let (writes, post) = (server.writes(), |path| server.call("POST", path));
        let named = json!({"records": [{"topic": "orders", "value": 3}]});
        let proxied = |path, value| post(path).body("application/vnd.kafka.json.v2+json", one(value).to_string());
        for call in [
            post(ASYNC).json(one(0)),
            post("/v1/topics/orders/records").header("prefer", "wait=5, Respond-Async; x=y").json(one(1)),
            post(ASYNC).body("application/x-ndjson", "2\n"),
            post("/v1/records?async=true").json(named),
            proxied("/topics/orders?async=true", 4),
            proxied("/short/topics/orders/partitions/0", 5).header("prefer", "respond-async"),
        ] {
            let reply = call.send().await;
            assert_eq!(reply.is(202), json!({"accepted": 1}));
            assert_eq!(reply.headers["preference-applied"], "respond-async");
        }
        assert_eq!(server.writes(), writes);
        drain(&server, &queue).await;
        assert_eq!(each(&server.read("orders", 0, "").await["records"], "value"), json!([0, 1, 2, 3, 4, 5]));
    });
}

#[test]
fn a_record_comes_through_as_an_ordinary_write_would_store_it_with_an_id_added() {
    run(async {
        let (server, queue) = with_intake().await;
        let body = r#"{"records": [
            {"key": "", "value": { "a" :1.50 }, "timestamp": 5, "headers": [{"key": "h", "value": null}]},
            {"key_base64": "/w==", "value_base64": "AP8=", "timestamp": -1, "headers": {"\u0000": "é"}},
            {"value": null, "partition": 0, "timestamp": 0}, {"value_text": " null\n", "timestamp": 7},
            {"value_text": "null", "timestamp": 7}, {"value_text": "", "partition_key": "p", "timestamp": 7}]}"#;
        server.call("POST", "/v1/topics/orders/records").body("application/json", body).send().await.is(200);
        assert_eq!(server.call("POST", ASYNC).body("application/json", body).send().await.is(202)["accepted"], 6);
        drain(&server, &queue).await;
        let read = server.read("orders", 0, "format=base64").await;
        let (ordinary, queued) = read["records"].as_array().unwrap().split_at(6);
        assert_eq!(queued.len(), 6);
        for (index, (ordinary, queued)) in ordinary.iter().zip(queued).enumerate() {
            let mut queued = queued.clone();
            assert_eq!(queued["headers"].as_array_mut().unwrap().pop().unwrap()["key"], "wadi-id");
            queued["offset"] = index.into();
            assert_eq!(&queued, ordinary);
        }
    });
}

#[test]
fn an_async_write_is_validated_and_authorised_before_it_is_queued() {
    run(async {
        let (server, queue) = with_intake().await;
        let other = server.allowed("other", &["produce:other"]).await;
        server.anonymous().post(ASYNC, one(1)).await.is(401);
        other.post(ASYNC, one(1)).await.is(403);
        let second_is_bad = json!({"records": [{"value": 1}, {"value": 2, "partition": 9}]});
        assert_eq!(
            server.post(ASYNC, second_is_bad).await.fails(404, "unknown_partition", "records[1]")["written"],
            "no"
        );
        server.post("/v1/topics/none/records?async=true", one(1)).await.fails(404, "unknown_topic", "none");
        server.post(ASYNC, json!({"records": []})).await.fails(422, "invalid", "no records");
        server.post("/v1/topics/orders/records?async=soon", one(1)).await.fails(422, "invalid", "async");
        let frame = [append("orders", 0, batch(["1"], Compression::None))];
        server.call("POST", "/v1/appends?async=soon").frame(&frame).send().await.fails(422, "invalid", "async");
        assert_eq!(*queue.bodies.lock(), [""; 0]);
    });
}

#[test]
fn what_the_intake_cannot_take_is_an_ordinary_write() {
    run(async {
        let (server, queue) = with_intake().await;
        let headers = vec![json!({"key": "h", "value": ""}); limits::RECORD_HEADERS];
        let post = || server.call("POST", ASYNC);
        let calls = [
            post().json(json!({"records": [{"value": 1}], "expected_offsets": [{"partition": 0, "offset": 0}]})),
            post().json(one(1)).header("idempotency-key", "once"),
            post().json(one("x".repeat(limits::INTAKE_BYTES))),
            // It grows past the limit as base64.
            post().json(json!({"records": [{"value_text": "x".repeat(limits::INTAKE_BYTES - 1000)}]})),
            post().json(one("\u{ffff}")),
            post().json(json!({"records": [{"value": 1, "headers": headers}]})),
            post().frame(&[append("orders", 0, batch(["1"], Compression::None))]),
        ];
        for (offset, call) in calls.into_iter().enumerate() {
            let reply = call.send().await.is(200);
            assert_eq!((&reply["batches"][0]["base_offset"], &reply["accepted"]), (&json!(offset), &json!(1)));
        }
        let refused = server.call("POST", "/v1/topics/orders/records?async=false").header("prefer", "respond-async");
        assert_eq!(refused.json(one(1)).send().await.is(200).get("accepted"), None);
        assert_eq!(*queue.bodies.lock(), [""; 0]);
    });
}

#[test]
fn with_no_intake_an_async_write_is_an_ordinary_one() {
    run(async {
        let server = Server::open();
        server.create("orders", 1).await;
        assert_eq!(server.post(ASYNC, one(1)).await.is(200)["accepted"], 1);
        assert_eq!(each(&server.read("orders", 0, "").await["records"], "value"), json!([1]));
    });
}

#[test]
fn a_queue_that_fails_is_never_answered_202() {
    run(async {
        let (server, queue) = with_intake().await;
        *queue.failure.lock() = Some(Error::unavailable("no answer").maybe_written());
        assert_eq!(server.post(ASYNC, one(1)).await.fails(503, "unavailable", "")["written"], "maybe");
    });
}

#[test]
fn an_ingested_body_keeps_its_bytes_and_its_headers_through_the_queue() {
    run(async {
        let (server, queue) = with_intake().await;
        let path = "/v1/topics/orders/ingest?async=true&keep_headers=x-event";
        let sent = server.call("POST", path).header("x-event", "push").body("application/json", "{ \"a\": 1.50 }\n");
        assert_eq!(sent.send().await.is(202), json!({"accepted": 1}));
        drain(&server, &queue).await;
        let record = &server.read("orders", 0, "format=text").await["records"][0];
        assert_eq!(record["value_text"], "{ \"a\": 1.50 }\n");
        assert_eq!(each(&record["headers"], "key"), json!(["content-type", "x-event", "wadi-id"]));
    });
}
