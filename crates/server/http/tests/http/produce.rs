use serde_json::json;
use wadi_api::batch::Compression;
use wadi_http::{Access, Config, IamCaller};
use wadi_sim::{Verdict, run};

use crate::support::{Server, append, batch, each};

const RECORDS: &str = "/v1/topics/t/records";

#[test]
fn values_come_back_as_the_bytes_that_were_sent() {
    run(async {
        let server = Server::open();
        let values = [
            "1234567890123456789",
            "10.0",
            r#""""#,
            r#""null""#,
            "0",
            "null",
            r#""日本語""#,
            r#"{"b": 1e2, "a":"\u00e9"}"#,
        ];
        let records = values.map(|value| format!(r#"{{"value":{value}}}"#)).join(",");
        for (topic, content_type, body) in [
            ("json", "application/json; charset=utf-8", format!(r#"{{"records":[{records}]}}"#)),
            ("curl", "application/x-www-form-urlencoded", format!(r#"{{"records":[{records}]}}"#)),
            ("ndjson", "application/x-ndjson", format!("\u{feff}{}", values.join("\r\n"))),
        ] {
            server.create(topic, 1).await;
            let reply =
                server.call("POST", &format!("/v1/topics/{topic}/records")).body(content_type, body).send().await;
            assert_eq!(
                reply.is(200),
                json!({"batches": [{"topic": topic, "partition": 0, "base_offset": 0, "count": 8}]})
            );
            let reply = server.get(&format!("/v1/topics/{topic}/partitions/0/records")).await;
            let fetched =
                reply.text().split(r#""value":"#).skip(1).map(|rest| rest.split(r#","headers""#).next().unwrap());
            assert_eq!(fetched.collect::<Vec<_>>(), values);
        }
    });
}

#[test]
fn keys_headers_and_timestamps_come_back_in_each_format() {
    run(async {
        let server = Server::open();
        server.create("t", 1).await;
        let headers = json!([{"key": "h", "value": "1"}, {"key": "h", "value_base64": "/w=="}]);
        let records = json!([
            {"key": "", "value_text": "hi", "timestamp": 5, "headers": headers},
            {"key_base64": "/w==", "value_base64": "/w==", "timestamp": 6},
        ]);
        server.post(RECORDS, json!({"records": records})).await.is(200);
        let binary = json!({"offset": 1, "timestamp": 6, "key_base64": "/w==", "value_base64": "/w==", "headers": []});
        let text = json!({"offset": 0, "timestamp": 5, "key": "", "value_text": "hi", "headers": headers});
        assert_eq!(server.read("t", 0, "format=text").await["records"], json!([text, binary]));
        for format in ["json", "base64"] {
            let fetched = server.read("t", 0, &format!("format={format}")).await;
            assert_eq!(each(&fetched["records"], "value_base64"), json!(["aGk=", "/w=="]));
        }
    });
}

#[test]
fn bodies_may_be_compressed_and_batches_too() {
    run(async {
        let server = Server::open();
        server.create("t", 1).await;
        for codec in [Compression::Gzip, Compression::Zstd] {
            let call = server.call("POST", RECORDS).body("application/x-ndjson", codec.compress(b"0"));
            call.header("content-encoding", codec.name()).send().await.is(200);
        }
        for codec in Compression::ALL {
            server.call("POST", RECORDS).frame(&[append("t", 0, batch(["1"], codec))]).send().await.is(200);
        }
        assert_eq!(each(&server.read("t", 0, "").await["records"], "value"), json!([0, 0, 1, 1, 1, 1, 1]));
    });
}

#[test]
fn records_for_several_topics_share_one_object_and_keys_hash_as_in_kafka() {
    run(async {
        let server = Server::open();
        server.create("a", 12).await;
        server.create("b", 12).await;
        let records =
            json!([{"topic": "a", "key": "foobar", "value": 1}, {"topic": "b", "partition_key": "abc", "value": 2}]);
        let reply = server.post("/v1/records", json!({"records": records})).await.is(200);
        assert_eq!(each(&reply["batches"], "partition"), json!([6, 3]));
        assert_eq!(server.world.usage().standard.puts, 1);
    });
}

#[test]
fn appends_succeed_or_fail_on_their_own_and_share_one_object() {
    run(async {
        let server = Server::open();
        server.create("t", 8).await;
        server.write("t", 7, [0]).await;
        let puts = server.world.usage().standard.puts;
        let appends = [0, 9, 1, 2, 3].map(|partition| append("t", partition, batch(["1"], Compression::None)));
        let results = server.call("POST", "/v1/appends").frame(&appends).send().await.is(200)["results"].take();
        assert_eq!(results[0], json!({"batches": [{"topic": "t", "partition": 0, "base_offset": 0, "count": 1}]}));
        let error = &results[1]["error"];
        assert_eq!((&error["code"], &error["written"]), (&json!("unknown_partition"), &json!("no")));
        assert_eq!(results[4]["batches"][0]["partition"], 3);
        assert_eq!(server.world.usage().standard.puts - puts, 1);
    });
}

#[test]
fn appends_share_one_object_though_their_topics_take_different_times_to_look_up() {
    run(async {
        let server = Server::open();
        let topics: Vec<_> = (0..40).map(|n| format!("t{n}")).collect();
        for topic in &topics[..39] {
            server.create(topic, 1).await;
        }
        let cold = Server::instance(&server.world, wadi_http::produce, Config::new(Access::Open));
        let mut delay = std::time::Duration::ZERO;
        server.world.hook(move |call| {
            delay += std::time::Duration::from_millis(10);
            if call.request.subject() == "topics" { Verdict::Delay(delay) } else { Verdict::Pass }
        });
        let appends: Vec<_> = topics.iter().map(|topic| append(topic, 0, batch(["1"], Compression::None))).collect();
        let results = cold.call("POST", "/v1/appends").frame(&appends).send().await.is(200)["results"].take();
        assert_eq!(results.as_array().unwrap().iter().position(|result| result.get("error").is_some()), Some(39));
        assert_eq!(server.world.usage().standard.puts, 1);
    });
}

#[test]
fn a_conditional_append_names_the_actual_offset() {
    run(async {
        let server = Server::open();
        server.create("t", 1).await;
        let body = json!({"records": [{"value": 1}], "expected_offsets": [{"partition": 0, "offset": 0}]});
        server.post(RECORDS, body.clone()).await.is(200);
        let problem = server.post(RECORDS, body).await.fails(412, "offset_mismatch", "");
        assert_eq!((&problem["actual_offset"], &problem["written"]), (&json!(1), &json!("no")));
    });
}

#[test]
fn a_repeat_gets_the_first_answer_from_any_instance_however_it_is_encoded() {
    run(async {
        let server = Server::open();
        server.create("t", 1).await;
        server.create("u", 1).await;
        let other = Server::instance(&server.world, wadi_http::produce, Config::new(Access::Open));
        let body = r#"{"records":[{"value":1}]}"#;
        let post = |server: &Server, path| server.call("POST", path).header("idempotency-key", "k");
        let first = post(&server, RECORDS).body("application/json", body).send().await.is(200);
        let repeat = post(&other, RECORDS).body("text/plain", Compression::Gzip.compress(body.as_bytes()));
        assert_eq!(repeat.header("content-encoding", "gzip").send().await.is(200), first);
        for different in [
            post(&other, RECORDS).body("application/json", body.replace('1', "2")),
            post(&other, RECORDS).body("application/x-ndjson", body),
            post(&other, "/v1/topics/u/records").body("application/json", body),
        ] {
            different.send().await.fails(422, "idempotency_key_reused", "another request");
        }
        assert_eq!(server.read("t", 0, "").await["end_offset"], 1);
    });
}

#[test]
fn idempotency_keys_belong_to_their_caller() {
    async fn offset(call: crate::support::Outgoing) -> serde_json::Value {
        let call = call.json(json!({"records": [{"value": 1}]})).header("idempotency-key", "k");
        call.send().await.is(200)["batches"][0]["base_offset"].take()
    }
    run(async {
        let admin = Server::keyed();
        admin.create("t", 1).await;
        let (a, b) = (admin.allowed("a", &["produce:t"]).await, admin.allowed("admin", &["produce:t"]).await);
        for (caller, expected) in [(&a, 0), (&b, 1), (&admin, 2), (&a, 0)] {
            assert_eq!(offset(caller.call("POST", RECORDS)).await, expected);
        }
        let open = Server::instance(&admin.world, wadi_http::produce, Config::new(Access::Open));
        for (arn, expected) in [
            ("arn:aws:sts::111122223333:assumed-role/shop/one", 3),
            ("arn:aws:sts::111122223333:assumed-role/shop/two", 3),
            ("arn:aws:sts::111122223333:assumed-role/till/one", 4),
            ("arn:aws:iam::111122223333:user/ops/a", 5),
            ("arn:aws:iam::111122223333:user/ops/b", 6),
        ] {
            assert_eq!(offset(open.call("POST", RECORDS).extension(IamCaller(arn.into()))).await, expected, "{arn}");
        }
    });
}

#[test]
fn a_failed_write_says_what_it_left_and_when_to_try_again() {
    type Fault = fn(&wadi_sim::Call) -> Verdict;
    let faults: [(Fault, _, _, _); 3] = [
        (
            |call| if call.request.bucket().is_some() { Verdict::FailBefore } else { Verdict::Pass },
            503,
            "unavailable",
            "no",
        ),
        (
            |call| if call.request.bucket().is_none() { Verdict::Throttle } else { Verdict::Pass },
            429,
            "overloaded",
            "no",
        ),
        (
            |call| if call.request.subject().starts_with("slot#") { Verdict::FailAfter } else { Verdict::Pass },
            503,
            "unavailable",
            "maybe",
        ),
    ];
    for (fault, status, code, written) in faults {
        run(async {
            let server = Server::open();
            server.create("t", 1).await;
            server.world.hook(fault);
            let reply = server.post(RECORDS, json!({"records": [{"value": 1}]})).await;
            let problem = reply.fails(status, code, "");
            assert_eq!((&problem["written"], &problem["retriable"]), (&json!(written), &json!(true)));
            assert_eq!(reply.headers["retry-after"], "1");
        });
    }
}
