//! The budget for bodies, in a process that serves many requests at once.

use std::convert::Infallible;

use axum::body::Body;
use bytes::Bytes;
use serde_json::{Value, json};
use wadi_http::{Access, Config};
use wadi_sim::run;

use crate::support::Server;

const WRITE: &str = "/v1/topics/orders/records";
const READ: &str = "/v1/topics/orders/partitions/0/records?max_records=1";
const BUDGET: usize = 1 << 20;

async fn server() -> Server {
    let mut config = Config::new(Access::Open);
    config.body_memory = Some(BUDGET);
    let server = Server::with(config);
    server.create("orders", 1).await;
    server
}

fn record_of(bytes: usize) -> Value {
    json!({"records": [{"value": "x".repeat(bytes)}]})
}

#[test]
fn a_write_under_way_keeps_large_ones_out_until_it_ends_and_lets_small_ones_through() {
    run(async {
        let server = server().await;
        let gate = server.world.hold(|call| call.request.bucket().is_some() && call.request.is_write());
        let first = tokio::spawn(server.call("POST", WRITE).json(record_of(100_000)).send());
        gate.reached().await;
        let refused = server.post(WRITE, record_of(100_000)).await;
        assert_eq!(refused.fails(429, "overloaded", "memory")["written"], "no");
        assert!(refused.headers.contains_key("retry-after"));
        server.post(WRITE, record_of(100)).await.is(200);
        gate.release();
        first.await.unwrap().is(200);
        assert_eq!(server.post(WRITE, record_of(100_000)).await.is(200)["batches"][0]["base_offset"], 2);
    });
}

#[test]
fn a_reply_counts_until_its_caller_has_taken_it() {
    run(async {
        let server = server().await;
        server.post(WRITE, record_of(BUDGET * 3 / 4)).await.is(200);
        let unread = server.call("GET", READ).start().await;
        assert_eq!(unread.status(), 200);
        server.get(READ).await.fails(429, "overloaded", "memory");
        drop(unread);
        server.get(READ).await.is(200);
    });
}

#[test]
fn a_lone_request_gets_through_however_small_the_budget_and_a_failed_one_gives_its_share_back() {
    run(async {
        let server = server().await;
        server.call("POST", WRITE).body("application/json", "x".repeat(2 * BUDGET)).send().await.is(400);
        let chunks = futures::stream::iter([Ok::<_, Infallible>(Bytes::from(record_of(500_000).to_string()))]);
        server.call("POST", WRITE).body("application/json", Body::from_stream(chunks)).send().await.is(200);
    });
}
