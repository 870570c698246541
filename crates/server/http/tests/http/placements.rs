//! Each record's partition and offset, and sending a fetched record on.

use serde_json::{Value, json};
use wadi_sim::run;

use crate::support::{Server, each};

const PATH: &str = "/v1/topics/t/records?offsets=true";

fn mixed() -> Value {
    let record = |number: u32| match number % 4 {
        0 => json!({"value": number}),
        1 => json!({"value": number, "key": "hot"}),
        _ => json!({"value": number, "key": number.to_string()}),
    };
    json!({"records": (0..40).map(record).collect::<Vec<_>>()})
}

#[test]
fn each_record_is_where_the_reply_says_and_a_repeat_says_the_same() {
    run(async {
        let server = Server::open();
        let settings = json!({"partitions": 5, "journals": 2, "key_rules": [{"key": "hot", "action": "spread"}]});
        server.call("PUT", "/v1/topics/t").json(settings).send().await.is(201);
        let once = || server.call("POST", PATH).header("idempotency-key", "k").json(mixed()).send();
        let (plain, first) = (server.post(PATH, mixed()).await.is(200), once().await.is(200));
        assert_eq!(once().await.is(200), first);
        for reply in [plain, first.clone()] {
            assert_eq!(reply["records"].as_array().unwrap().len(), 40);
            for (number, at) in reply["records"].as_array().unwrap().iter().enumerate() {
                let read = server
                    .read("t", at["partition"].as_u64().unwrap() as u32, &format!("offset={}", at["offset"]))
                    .await;
                assert_eq!(read["records"][0]["value"], number);
            }
        }
        server.call("PATCH", "/v1/topics/t?force=true").json(json!({"partitions": 9})).send().await.is(200);
        assert_eq!(once().await.is(200), json!({"batches": first["batches"]}), "no offset is better than a wrong one");
    });
}

#[test]
fn a_record_from_a_fetch_or_a_queue_can_be_sent_on_as_it_came() {
    run(async {
        let server = Server::open();
        server.create("from", 4).await;
        server.create("t", 1).await;
        let headers = json!([{"key": "h", "value_base64": "/w=="}]);
        let record = json!({"partition": 3, "key": "k", "value_base64": "AP8=", "timestamp": 7, "headers": headers});
        server.post("/v1/topics/from/records", json!({"records": [record]})).await.is(200);
        server.call("PUT", "/v1/queues/q").json(json!({"topic": "from"})).send().await.is(201);
        let (fetched, received) =
            (server.read("from", 3, "").await, server.post("/v1/queues/q/receive", json!({})).await.is(200));
        for reply in [&fetched, &received] {
            server.post(PATH, json!({"records": reply["records"]})).await.is(200);
        }
        let copies = server.read("t", 0, "").await;
        for field in ["key", "value_base64", "timestamp", "headers"] {
            assert_eq!(each(&copies["records"], field), json!([record[field], record[field]]));
        }
    });
}
