use serde_json::{Value, json};
use wadi_api::batch::Compression;
use wadi_api::{frame, limits};
use wadi_sim::run;

use crate::support::{Reply, Server, append, batch, each};

fn wanted(offsets: &[u64]) -> Value {
    let one = |(partition, offset)| json!({"topic": "t", "partition": partition, "offset": offset});
    offsets.iter().enumerate().map(one).collect()
}

fn counts(reply: &Value) -> Vec<usize> {
    reply["partitions"].as_array().unwrap().iter().map(|one| one["records"].as_array().unwrap().len()).collect()
}

#[track_caller]
fn fitting_lambda(reply: &Reply) -> Value {
    assert!(reply.body.len().div_ceil(3) * 4 + 4096 < limits::LAMBDA_PAYLOAD_BYTES, "{} bytes", reply.body.len());
    reply.is(200)
}

/// Reads to the ends, checking that no offset is passed over. Gives how many replies that took.
async fn drain(server: &Server, ends: &[u64], mut request: Value) -> usize {
    let (mut offsets, mut replies) = (vec![0; ends.len()], 0);
    while offsets != ends {
        request["partitions"] = wanted(&offsets);
        let reply = fitting_lambda(&server.post("/v1/fetch", request.clone()).await);
        let count = counts(&reply).iter().sum::<usize>() as u64;
        assert!((1..=request["max_records"].as_u64().unwrap_or(u64::MAX)).contains(&count), "{count} for {request}");
        for (offset, partition) in offsets.iter_mut().zip(reply["partitions"].as_array().unwrap()) {
            let next = partition["next_offset"].as_u64().unwrap();
            assert_eq!(each(&partition["records"], "offset"), (*offset..next).collect::<Value>());
            *offset = next;
        }
        replies += 1;
    }
    replies
}

#[test]
fn a_partition_is_read_from_an_offset_a_time_or_either_end() {
    run(async {
        let server = Server::open();
        server.create("t", 1).await;
        let records: Value = (0..5).map(|n| json!({"value": n, "timestamp": 10 * n})).collect();
        server.post("/v1/topics/t/records", json!({"records": records})).await.is(200);
        for (query, values, next_offset) in [
            ("", json!([0, 1, 2, 3, 4]), 5),
            ("offset=3", json!([3, 4]), 5),
            ("offset=earliest&max_records=2", json!([0, 1]), 2),
            ("offset=1&max_bytes=0", json!([1]), 2),
            ("offset=1&max_records=0", json!([]), 1),
            ("timestamp=25", json!([3, 4]), 5),
            ("offset=latest", json!([]), 5),
            ("offset=5", json!([]), 5),
        ] {
            let reply = server.read("t", 0, query).await;
            assert_eq!(
                (each(&reply["records"], "value"), &reply["next_offset"]),
                (values, &json!(next_offset)),
                "{query}"
            );
        }
        let problem =
            server.get("/v1/topics/t/partitions/0/records?offset=6").await.fails(416, "offset_out_of_range", "");
        assert_eq!((&problem["start_offset"], &problem["end_offset"]), (&json!(0), &json!(5)));
    });
}

#[test]
fn a_long_poll_ends_at_the_first_record_or_at_the_longest_wait() {
    run(async {
        let server = Server::open();
        server.create("t", 1).await;
        let started_ms = server.world.now_ms();
        let (reply, ()) = tokio::join!(server.read("t", 0, "wait_ms=10000"), async {
            server.world.env().sleep_ms(500).await;
            server.write("t", 0, [1]).await;
        });
        assert_eq!((&reply["next_offset"], server.world.now_ms() - started_ms), (&json!(1), 500));
        server.read("t", 0, "offset=1&wait_ms=18446744073709551615").await;
        assert_eq!(server.world.now_ms() - started_ms, 500 + limits::WAIT_MS as i64);
    });
}

#[test]
fn each_partition_fails_on_its_own_in_json_and_in_a_frame() {
    run(async {
        let server = Server::open();
        server.create("t", 2).await;
        server.write("t", 1, [7]).await;
        let body = json!({"partitions": wanted(&[9, 0, 0])});
        let partitions = server.post("/v1/fetch", body.clone()).await.is(200)["partitions"].take();
        assert_eq!(
            each(&each(&partitions, "error"), "code"),
            json!(["offset_out_of_range", null, "unknown_partition"])
        );
        assert_eq!(partitions[1]["records"][0]["value"], 7);

        let reply = server.call("POST", "/v1/fetch").json(body).header("accept", frame::MEDIA_TYPE).send().await;
        assert_eq!(reply.headers["content-type"], frame::MEDIA_TYPE);
        let (replies, frame::Plain {}) = frame::decode_fetched(&reply.body).unwrap();
        assert_eq!(replies.iter().map(|reply| reply.result.is_ok()).collect::<Vec<_>>(), [false, true, false]);
        assert_eq!(replies[1].result.as_ref().unwrap().records().unwrap()[0].value.as_deref(), Some(&b"7"[..]));
    });
}

#[test]
fn partitions_share_the_budget_and_what_one_leaves_goes_to_the_others() {
    run(async {
        let server = Server::open();
        server.create("t", 3).await;
        for (partition, count) in [(0, 1000), (1, 10), (2, 1000)] {
            let batch = batch(vec![format!("\"{}\"", "x".repeat(200)); count], Compression::Zstd);
            server.call("POST", "/v1/records").frame(&[append("t", partition, batch)]).send().await.is(200);
        }
        for _ in 0..6 {
            let body = json!({"partitions": wanted(&[0, 0, 0]), "max_bytes": 100_000});
            let reply = server.post("/v1/fetch", body).await;
            assert!((90_000..100_500).contains(&reply.body.len()), "{}", reply.body.len());
            let counts = counts(&reply.is(200));
            assert!(counts[0] > 150 && counts[2] > 150 && counts[1] > 0, "{counts:?}");
        }
        let body = json!({"partitions": wanted(&[0, 0, 0]), "max_records": 1100});
        let counts = counts(&server.post("/v1/fetch", body).await.is(200));
        assert_eq!(counts.iter().sum::<usize>(), 1100, "{counts:?}");
    });
}

#[test]
fn no_budget_loses_a_record_or_stops_a_consumer() {
    run(async {
        let server = Server::open();
        server.create("t", 4).await;
        for round in 0..6 {
            for partition in 0..3 {
                let values =
                    (0..3).map(|n| format!("{n}]").repeat(1 + (round * 7 + partition as usize * 3 + n) % 5 * 80));
                server.write("t", partition, values).await;
            }
        }
        for max_bytes in [0, 100, 1000, 5000, 1 << 20] {
            for max_records in [1, 2, 7, 1000] {
                drain(&server, &[18, 18, 18, 0], json!({"max_bytes": max_bytes, "max_records": max_records})).await;
            }
        }
    });
}

#[test]
fn records_that_grow_in_json_still_fit_lambdas_reply() {
    run(async {
        let server = Server::open();
        server.create("t", 3).await;
        // Control characters grow sixfold as text, and quotes twofold.
        for (partition, byte) in [(0, 1), (1, b'"'), (2, 0xff)] {
            let batch = batch(vec![vec![byte; limits::RECORD_BYTES]; 3], Compression::Zstd);
            server.call("POST", "/v1/records").frame(&[append("t", partition, batch)]).send().await.is(200);
        }
        assert!(drain(&server, &[3, 3, 3], json!({"format": "text", "max_bytes": u64::MAX})).await >= 4);
        let reply =
            fitting_lambda(&server.get("/v1/topics/t/partitions/0/records?format=text&max_bytes=99999999").await);
        let value = wadi_api::json::from_base64("", reply["records"][0]["value_base64"].as_str().unwrap()).unwrap();
        assert!(value == vec![1; limits::RECORD_BYTES]);
    });
}

#[test]
fn a_thousand_errors_and_a_full_budget_still_fit_lambdas_reply() {
    run(async {
        let (server, name) = (Server::open(), "n".repeat(limits::NAME_BYTES));
        server.create(&name, 1).await;
        let batch = batch(vec![vec![0xff; 100_000]; 40], Compression::None);
        server.call("POST", "/v1/records").frame(&[append(&name, 0, batch)]).send().await.is(200);
        let partitions: Value = (0..1000).map(|partition| json!({"topic": name, "partition": partition})).collect();
        let reply = fitting_lambda(&server.post("/v1/fetch", json!({"partitions": partitions})).await);
        assert!(reply["partitions"][0]["next_offset"].as_u64().unwrap() > 10);
        assert_eq!(reply["partitions"][999]["error"]["code"], "unknown_partition");
    });
}
