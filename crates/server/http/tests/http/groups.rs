//! What the routes add to groups, transactions and queues: JSON, its limits, and access.

use serde_json::{Value, json};
use wadi_api::limits;
use wadi_sim::run;

use crate::support::{Server, each};

#[test]
fn a_loop_that_passes_the_cursor_back_gets_every_record_once_however_replies_are_cut() {
    for limit in [json!({"max_records": 4}), json!({"max_bytes": 1})] {
        run(async {
            let server = Server::open();
            server.create("orders", 2).await;
            server.write("orders", 0, 0..5).await;
            server.write("orders", 1, 5..10).await;
            let (mut poll, mut values) = (limit, Vec::new());
            poll["topics"] = json!(["orders"]);
            for _ in 0..11 {
                let reply = server.post("/v1/groups/g/poll", poll.clone()).await.is(200);
                let records = reply["partitions"].as_array().unwrap().iter().flat_map(|one| one["records"].as_array());
                let polled: Vec<_> = records.flatten().map(|record| record["value"].as_u64().unwrap()).collect();
                assert!(polled.len() <= 4);
                values.extend(polled);
                poll["cursor"] = reply["cursor"].clone();
            }
            values.sort_unstable();
            assert_eq!(values, Vec::from_iter(0..10));
            assert_eq!(each(&server.get("/v1/groups/g/offsets").await.is(200)["offsets"], "offset"), json!([5, 5]));
        });
    }
}

#[test]
fn a_json_poll_is_small_by_default_and_says_what_was_lost() {
    run(async {
        let server = Server::open();
        server.create("orders", 1).await;
        server.write("orders", 0, 0..300).await;
        let mut poll = json!({"topics": ["orders"], "member": "m"});
        let first = server.post("/v1/groups/g/poll", poll.clone()).await.is(200);
        assert_eq!((&first["partitions"][0]["next_offset"], &first["lost"]), (&json!(100), &json!([])));
        server.post("/v1/groups/g/leave", json!({"member": "m"})).await.is(200);
        poll["cursor"] = first["cursor"].clone();
        let second = server.post("/v1/groups/g/poll", poll).await.is(200);
        assert_eq!(second["lost"], json!([{"topic": "orders", "partitions": [0]}]));
    });
}

#[test]
fn replies_of_records_that_grow_in_json_fit_lambda() {
    run(async {
        let server = Server::open();
        server.create("orders", 1).await;
        for _ in 0..4 {
            server.write("orders", 0, ["x".repeat(limits::RECORD_BYTES - 1024)]).await;
        }
        server.call("PUT", "/v1/queues/q").json(json!({"topic": "orders"})).send().await.is(201);
        let poll = server.post("/v1/groups/g/poll", json!({"topics": ["orders"], "format": "base64"})).await;
        let receive = server.post("/v1/queues/q/receive", json!({"format": "base64"})).await;
        for reply in [poll, receive] {
            assert!((2 * limits::RECORD_BYTES..=limits::FETCH_BYTES + 1024).contains(&reply.body.len()));
        }
    });
}

#[test]
fn a_poll_that_refuses_the_largest_commit_still_fits_lambda() {
    run(async {
        let (server, topic) = (Server::open(), "t".repeat(limits::NAME_BYTES));
        server.create(&topic, 1).await;
        for _ in 0..5 {
            server.write(&topic, 0, ["x".repeat(limits::RECORD_BYTES - 1024)]).await;
        }
        let cursor = server.post("/v1/groups/g/poll", json!({"topics": [topic], "max_records": 0})).await.is(200);
        let unowned = (1..=limits::GROUP_PARTITIONS).map(|at| json!({"topic": topic, "partition": at, "offset": 1}));
        let poll = json!({"topics": [topic], "cursor": cursor["cursor"], "commit": Value::from_iter(unowned)});
        for media_type in ["application/json", wadi_api::frame::MEDIA_TYPE] {
            let call = server.call("POST", "/v1/groups/g/poll").header("accept", media_type);
            let bytes = call.json(poll.clone()).send().await.body.len();
            assert!(bytes > 3 * limits::RECORD_BYTES && bytes * 4 / 3 < limits::LAMBDA_PAYLOAD_BYTES, "{bytes}");
        }
    });
}

#[test]
fn a_group_grant_reaches_no_topic_by_itself() {
    run(async {
        let admin = Server::keyed();
        for topic in ["orders", "private"] {
            admin.create(topic, 1).await;
        }
        admin.call("PUT", "/v1/queues/jobs").json(json!({"topic": "private"})).send().await.is(201);
        let cursor = admin.post("/v1/groups/g/poll", json!({"topics": ["private"]})).await.is(200)["cursor"].take();
        let user = admin.allowed("user", &["group:g", "group:jobs", "consume:orders", "produce:orders"]).await;

        let record = |topic: &str| json!([{"topic": topic, "value": 1}]);
        let refused: [(&str, Value, &str); 8] = [
            ("/v1/groups/g/poll", json!({"topics": ["orders", "private"]}), "consume:private"),
            (
                "/v1/groups/g/commit",
                json!({"offsets": [{"topic": "private", "partition": 0, "offset": 0}]}),
                "consume:",
            ),
            ("/v1/groups/g/reset", json!({"to": "latest", "topic": "private"}), "consume:private"),
            ("/v1/queues/jobs/receive", json!({}), "consume:private"),
            ("/v1/transactions/g.1/stage", json!({"records": record("private")}), "produce:private"),
            ("/v1/transactions/g.1/commit", json!({"records": record("private")}), "produce:private"),
            ("/v1/transactions/g.1/commit", json!({"group": "other", "offsets": []}), "group:other"),
            ("/v1/transactions/other.1/commit", json!({"records": record("orders")}), "group:other.1"),
        ];
        for (path, body, needs) in refused {
            user.post(path, body).await.fails(403, "forbidden", needs);
        }
        let borrowed = json!({"topics": ["orders"], "cursor": cursor});
        user.post("/v1/groups/g/poll", borrowed).await.fails(422, "invalid", "topics differs");
        let into_private = json!({"topic": "orders", "dead_letter_topic": "private"});
        user.call("PUT", "/v1/queues/g").json(into_private).send().await.fails(403, "forbidden", "produce:private");
        user.post("/v1/transactions/g.1/commit", json!({"records": record("orders")})).await.is(200);
    });
}

#[test]
fn a_transaction_with_one_bad_record_names_it_and_writes_nothing() {
    run(async {
        let server = Server::open();
        server.create("orders", 1).await;
        let records = json!([{"topic": "orders", "value": 1}, {"value": 2}]);
        let reply = server.post("/v1/transactions/x/commit", json!({"records": records})).await;
        assert_eq!(reply.fails(422, "invalid", "records[1]")["written"], "no");
        server.post("/v1/transactions/x/commit", json!({"cursor": "c"})).await.fails(422, "invalid", "need a group");
        assert_eq!(server.read("orders", 0, "").await["end_offset"], 0);
    });
}

#[test]
fn a_body_that_is_documented_as_required_is() {
    run(async {
        for mut operation in crate::document::operations() {
            if operation.spec["requestBody"].take()["required"] == true {
                let server = Server::open();
                server.create("orders", 1).await;
                server.call("PUT", "/v1/queues/emails").json(json!({"topic": "orders"})).send().await.is(201);
                let status = operation.example(&server).send().await.status;
                assert!(matches!(status, 400 | 415 | 422), "{} {}: {status}", operation.method, operation.path);
            }
        }
    });
}

#[test]
fn a_reset_that_names_no_topic_needs_to_consume_them_all() {
    run(async {
        let server = Server::keyed();
        server.create("orders", 1).await;
        let reset = json!({"to": "earliest"});
        server.post("/v1/groups/g/reset", json!({"topic": "orders", "to": "latest"})).await.is(200);
        server.allowed("some", &["group:g"]).await.post("/v1/groups/g/reset", reset.clone()).await.is(403);
        server.allowed("all", &["group:g", "consume:orders"]).await.post("/v1/groups/g/reset", reset).await.is(200);
    });
}
