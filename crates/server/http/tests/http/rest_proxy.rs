use serde_json::{Value, json};
use wadi_api::limits;
use wadi_sim::{Verdict, run};

use crate::support::{Reply, Server, each};

const JSON: &str = "application/vnd.kafka.json.v2+json";
const BINARY: &str = "application/vnd.kafka.binary.v2+json";

async fn post(server: &Server, path: &str, format: &str, records: Value) -> Reply {
    server.call("POST", path).body(format, json!({"records": records}).to_string()).send().await
}

#[test]
fn each_record_is_answered_in_request_order() {
    run(async {
        let server = Server::open();
        server.create("t", 12).await;
        let records = json!([{"key": "Zm9vYmFy", "value": "/w=="}, {"key": "YWJj"}, {"partition": 6, "value": null}]);
        let reply = post(&server, "/topics/t", BINARY, records).await;
        assert_eq!(reply.headers["content-type"], "application/vnd.kafka.v2+json");
        let at =
            |partition, offset| json!({"partition": partition, "offset": offset, "error_code": null, "error": null});
        let offsets = [at(6, 0), at(3, 0), at(6, 1)];
        assert_eq!(reply.is(200), json!({"offsets": offsets, "key_schema_id": null, "value_schema_id": null}));
        assert_eq!(each(&server.read("t", 6, "format=base64").await["records"], "value_base64"), json!(["/w==", null]));

        let reply =
            post(&server, "/topics/t/partitions/1", JSON, json!([{"value": 1}, {"value": 2, "partition": 2}])).await;
        assert_eq!(reply.is(200)["offsets"], json!([at(1, 0), at(2, 0)]));
    });
}

#[test]
fn json_is_stored_compactly_and_a_string_key_keeps_its_quotes() {
    run(async {
        let server = Server::open();
        server.create("t", 1).await;
        let body = r#"{"value_schema_id": null, "records": [
            {"key": "caf\u00e9\/", "value": { "b" : [10.0, 12345678901234567890], "a": "x \" \\" } },
            {"key": null, "value": "\ud800 "}]}"#;
        server.call("POST", "/topics/t").body(JSON, body).send().await.is(200);
        let records = server.read("t", 0, "format=text").await["records"].take();
        assert_eq!(each(&records, "key"), json!(["\"café/\"", null]));
        let values = [r#"{"b":[10.0,12345678901234567890],"a":"x \" \\"}"#, r#""\ud800 ""#];
        assert_eq!(each(&records, "value_text"), json!(values));
    });
}

#[test]
fn the_longest_reply_fits_lambda_and_the_short_one_fits_four_kilobytes() {
    run(async {
        let server = Server::open();
        server.create("t", 1).await;
        let short = post(&server, "/short/topics/t", JSON, vec![json!({"value": 1}); 500].into()).await;
        assert!(short.body.len() < 200);
        assert_eq!(each(&short.is(200)["offsets"], "offset"), json!([499]));

        let full = post(&server, "/topics/t", JSON, vec![json!({}); 50_000].into()).await;
        let longer_numbers = 50_000 * (2 + 14);
        assert!(full.status == 200 && full.body.len() + longer_numbers < limits::FETCH_BYTES);
        post(&server, "/topics/t", JSON, vec![json!({}); 50_001].into()).await.is(413);
    });
}

#[test]
fn a_request_fails_whole_with_a_failing_status() {
    run(async {
        let server = Server::keyed();
        server.create("t", 1).await;
        let reader = server.allowed("reader", &["consume:*"]).await;
        let writes = server.writes();
        let after_a_good_one = |record| json!([{"value": "aGk="}, record]);
        for (caller, path, format, records, error_code) in [
            (&server, "/topics/t", BINARY, after_a_good_one(json!({"value": "!"})), 400),
            (&server, "/topics/t", BINARY, after_a_good_one(json!({"key": 1})), 400),
            (&server, "/topics/t", JSON, after_a_good_one(json!({"partition": 1})), 40402),
            (&server, "/topics/t", JSON, after_a_good_one(json!({"timestamp": 1})), 422),
            (&server, "/topics/t", JSON, after_a_good_one(json!([1, 2, 0])), 422),
            (&server, "/topics/t", JSON, json!([]), 422),
            (&server, "/topics/t", "application/json", json!([{}]), 415),
            (&server, "/topics/t", "application/vnd.kafka.avro.v2+json", json!([{}]), 415),
            (&server, "/short/topics/nope", JSON, json!([{}]), 40401),
            (&server.anonymous(), "/topics/t", JSON, json!([{}]), 40101),
            (&reader, "/topics/t", JSON, json!([{}]), 40301),
        ] {
            let error = post(caller, path, format, records).await.is(if error_code > 999 {
                error_code / 100
            } else {
                error_code
            });
            assert_eq!((&error["error_code"], &error["written"]), (&json!(error_code), &json!("no")));
            assert!(error["message"].is_string());
        }
        assert_eq!(server.writes(), writes);
        server.world.hook(|_| Verdict::FailBefore);
        assert_eq!(post(&server, "/topics/t", JSON, json!([{}])).await.is(500)["error_code"], 50003);
    });
}
