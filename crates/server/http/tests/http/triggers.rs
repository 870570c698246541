//! Triggers' routes, and the rights that they need.

use serde_json::{Value, json};
use wadi_groups::trigger::AllowedTargets;
use wadi_http::{Access, Config};
use wadi_sim::run;

use crate::support::{ADMIN_KEY, Reply, Server};

const PATH: &str = "/v1/triggers/billing";

async fn server() -> Server {
    let mut config = Config::new(Access::KeysAndAdmin(ADMIN_KEY.into()));
    config.trigger_targets = AllowedTargets { patterns: vec!["https://hooks.example".into()], ..Default::default() };
    let server = Server::with(config).using(ADMIN_KEY);
    server.create("orders", 2).await;
    server
}

async fn send(server: &Server, method: &str, body: Value) -> Reply {
    server.call(method, PATH).json(body).send().await
}

fn billing() -> Value {
    json!({"topic": "orders", "target": {"url": "https://hooks.example/in?token=hush"}})
}

#[test]
fn a_trigger_is_made_changed_described_and_deleted_and_shows_no_secret() {
    run(async {
        let server = server().await;
        server.write("orders", 1, [1, 2, 3]).await;
        let made = send(&server, "PUT", billing()).await.is(201);
        let secret = made["secret"].as_str().unwrap();
        assert_eq!((&made["from"], &made["dead_letter_topic"]), (&json!("earliest"), &json!("billing.dead")));
        let replies = [
            send(&server, "PUT", billing()).await.is(200),
            send(&server, "PATCH", json!({"paused": true, "batch_size": 7})).await.is(200),
            server.get(PATH).await.is(200),
            server.get("/v1/triggers").await.is(200)["triggers"][0].clone(),
        ];
        assert!(replies.iter().map(Value::to_string).all(|text| !text.contains(secret) && !text.contains("hush")));
        for shown in &replies[2..] {
            let facts = [&shown["paused"], &shown["batch_size"], &shown["backlog"]["lag_records"]];
            assert_eq!(facts, [&json!(true), &json!(7), &json!(3)]);
        }
        for unknown in [json!({"batch": 1}), json!({"filter": {"value": 1}}), json!({"target": {"sns": "x"}})] {
            assert!(send(&server, "PATCH", unknown).await.text().contains("unknown field"));
        }
        server.call("DELETE", PATH).send().await.is(204);
        assert_eq!(server.get(PATH).await.is(404)["code"], "unknown_trigger");
    });
}

#[test]
fn only_a_reader_of_its_topic_may_touch_a_trigger_and_only_an_allowed_target_is_taken() {
    run(async {
        let server = server().await;
        let blind = server.allowed("blind", &["group:*", "produce:*", "consume:other"]).await;
        let mute = server.allowed("mute", &["group:*", "consume:*"]).await;
        let owner = server.allowed("owner", &["group:billing", "consume:orders", "produce:billing.dead"]).await;
        for (caller, lacking) in [(&blind, "consume:orders"), (&mute, "produce:billing.dead")] {
            assert!(send(caller, "PUT", billing()).await.is(403).to_string().contains(lacking));
        }
        send(&owner, "PUT", billing()).await.is(201);
        for method in ["GET", "PATCH", "DELETE"] {
            send(&blind, method, json!({})).await.is(403);
        }
        blind.post(&format!("{PATH}/redrive"), json!({})).await.is(403);
        assert_eq!(blind.get("/v1/triggers").await.is(200), json!({"triggers": []}));
        send(&server, "PATCH", json!({"target": {"url": "https://other.example"}})).await.is(403);
        send(&owner, "PATCH", json!({"dead_letter_topic": "payroll"})).await.is(403);
    });
}
