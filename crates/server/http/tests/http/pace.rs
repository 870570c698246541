//! A topic's pace, and how callers learn it.

use serde_json::{Value, json};
use wadi_api::batch::Compression;
use wadi_core::{Log, Options};
use wadi_http::{Access, Config};
use wadi_sim::{World, run};

use crate::support::{Reply, Server, append, batch};

/// An instance of a deployment whose pace is a second.
fn instance(world: &World) -> Server {
    let log = Log::new(world.env(), Options { pace_ms: 1000, ..Options::default() });
    Server::of(world, wadi_http::all(log, Config::new(Access::Open)))
}

async fn deployment() -> Server {
    let server = instance(&World::new(1));
    Log::new(server.world.env(), Options::default()).raise_format_level(2).await.unwrap();
    server.create("orders", 1).await;
    server
}

async fn set_pace(server: &Server, topic: &str, pace_ms: Value) -> Reply {
    server.call("PATCH", &format!("/v1/topics/{topic}")).json(json!({"pace_ms": pace_ms})).send().await
}

#[track_caller]
fn pace(reply: Reply) -> String {
    reply.is(200);
    reply.headers["wadi-pace-ms"].to_str().unwrap().into()
}

#[test]
fn every_route_that_writes_or_reads_records_gives_the_pace_in_force() {
    run(async {
        let server = deployment().await;
        server.call("PUT", "/v1/queues/q").json(json!({"topic": "orders"})).send().await.is(201);
        for (setting, in_force) in [(json!(null), 1000), (json!(0), 0), (json!(250), 250), (json!(null), 1000)] {
            set_pace(&server, "orders", setting.clone()).await.is(200);
            let frame = [append("orders", 0, batch(["1"], Compression::None))];
            for reply in [
                server.post("/v1/topics/orders/records", json!({"records": [{"value": 1}]})).await,
                server.call("POST", "/v1/appends").frame(&frame).send().await,
                server.get("/v1/topics/orders/routing").await,
                server.get("/v1/topics/orders/partitions/0/records").await,
                server.post("/v1/fetch", json!({"partitions": [{"topic": "orders", "partition": 0}]})).await,
                server.post("/v1/groups/g/poll", json!({"topics": ["orders"], "member": "m"})).await,
                server.post("/v1/queues/q/receive", json!({})).await,
            ] {
                assert_eq!(pace(reply), in_force.to_string());
            }
            for path in ["/v1/topics/orders", "/v1/topics/orders/routing", "/v1/topics/orders/offsets"] {
                assert_eq!(server.get(path).await.is(200)["config"]["pace_ms"], setting, "{path}");
            }
            assert_eq!(server.get("/v1/topics").await.is(200)["topics"][0]["config"]["pace_ms"], setting);
        }
    });
}

#[test]
fn a_request_for_several_topics_gets_the_shortest_and_another_instance_learns_of_a_change() {
    run(async {
        let server = deployment().await;
        server.call("PUT", "/v1/topics/slow").json(json!({"pace_ms": 5000})).send().await.is(201);
        let reader = instance(&server.world);
        let both = json!({"partitions": [{"topic": "slow", "partition": 0}, {"topic": "orders", "partition": 0}]});
        assert_eq!(pace(reader.post("/v1/fetch", both.clone()).await), "1000");
        set_pace(&server, "orders", json!(9000)).await.is(200);
        server.world.env().sleep_ms(31_000).await;
        assert_eq!(pace(reader.post("/v1/fetch", both).await), "5000");
    });
}

#[test]
fn a_bad_pace_is_refused() {
    run(async {
        let server = deployment().await;
        for bad in [json!(60_001), json!(-1), json!(0.5), json!("1s")] {
            set_pace(&server, "orders", bad).await.fails(422, "invalid", "pace_ms");
        }
        set_pace(&server, "orders", json!(60_000)).await.is(200);
    });
}

#[test]
fn a_poll_and_a_receive_say_whether_there_is_a_backlog() {
    run(async {
        let server = deployment().await;
        server.call("PUT", "/v1/queues/q").json(json!({"topic": "orders"})).send().await.is(201);
        server.write("orders", 0, 0..5).await;
        let mut poll = json!({"topics": ["orders"], "max_records": 2});
        for more in [true, true, false, false] {
            let polled = server.post("/v1/groups/g/poll", poll.clone()).await.is(200);
            poll["cursor"] = polled["cursor"].clone();
            let received = server.post("/v1/queues/q/receive", json!({"max_records": 2})).await.is(200);
            assert_eq!((&polled["more"], &received["more"]), (&json!(more), &json!(more)));
        }
    });
}
