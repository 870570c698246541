//! Bad input gets an error that names its cause, and nothing is stored.

use std::convert::Infallible;

use axum::body::Body;
use bytes::Bytes;
use serde_json::json;
use wadi_api::batch::{Compression, crc32c};
use wadi_api::{frame, limits};
use wadi_sim::run;

use crate::support::{Outgoing, Server, append, batch};

const RECORDS: &str = "/v1/topics/t/records";
const JSON: &str = "application/json";
const NDJSON: &str = "application/x-ndjson";

async fn server() -> Server {
    let server = Server::open();
    server.create("t", 2).await;
    server
}

async fn refused(server: &Server, call: Outgoing, status: u16, code: &str, detail: &str) {
    let writes = server.writes();
    let problem = call.send().await.fails(status, code, detail);
    assert_eq!((&problem["written"], &problem["retriable"]), (&json!("no"), &json!(false)), "{problem}");
    assert_eq!(server.writes(), writes, "{problem}");
}

#[test]
fn a_bad_record_refuses_the_good_one_before_it() {
    run(async {
        let server = server().await;
        let deep = format!(r#"{{"value":{}{}}}"#, "[".repeat(100_000), "]".repeat(100_000));
        let large = json!({"value_text": "x".repeat(limits::RECORD_BYTES + 1)}).to_string();
        for (record, status, code, detail) in [
            (r#"{"value":"#, 400, "malformed", "malformed JSON"),
            (r#"{"value_base64":"!"}"#, 400, "malformed", "records[1]: value_base64"),
            (r#"{"value":1,"value_text":"1"}"#, 422, "invalid", "records[1]: it has more than one"),
            (r#"{"key":"k"}"#, 422, "invalid", "records[1]: it needs one of value"),
            (r#"{"value":1,"kye":"k"}"#, 422, "invalid", "unknown field `kye`"),
            (r#"{"value":1,"partition":2}"#, 404, "unknown_partition", "no partition 2"),
            (r#"{"value":1,"partition":-1}"#, 422, "invalid", "records[1].partition"),
            (r#"{"value":1,"topic":"u"}"#, 422, "invalid", "another topic"),
            (r#"{"value":1,"timestamp":-5}"#, 422, "invalid", "timestamp"),
            (&deep, 422, "invalid", "nests more than 128"),
            (&large, 413, "too_large", "records[1]"),
        ] {
            for idempotent in [false, true] {
                let call =
                    server.call("POST", RECORDS).body(JSON, format!(r#"{{"records":[{{"value":0}},{record}]}}"#));
                let call = if idempotent { call.header("idempotency-key", "k") } else { call };
                refused(&server, call, status, code, detail).await;
            }
        }
    });
}

#[test]
fn a_bad_request_is_refused() {
    run(async {
        let server = server().await;
        let post = |path| server.call("POST", path);
        let one = || json!({"records": [{"value": 1}]});
        let to = |topic| json!({"records": [{"topic": "t", "value": 1}, {"topic": topic, "value": 1}]});
        let many = "1\n".repeat(limits::REQUEST_RECORDS + 1);
        for (call, status, code, detail) in [
            (post(RECORDS).body(JSON, ""), 400, "malformed", "JSON"),
            (post(RECORDS).body(JSON, &b"{\"records\":[{\"value\":\"\xff\"}]}"[..]), 400, "malformed", "UTF-8"),
            (post(RECORDS).json(json!({"records": []})), 422, "invalid", "no records"),
            (post(RECORDS).body(NDJSON, "1\n\n{oops}\n"), 400, "malformed", "line 3"),
            (post(RECORDS).body(NDJSON, "{}\r{}\r"), 400, "malformed", "LF or CRLF"),
            (post(RECORDS).body(NDJSON, "{}{}"), 400, "malformed", "--data-binary"),
            (post(RECORDS).body(NDJSON, many), 413, "too_large", "100000 records"),
            (post(RECORDS).body("text/csv", "a,b"), 415, "unsupported_media_type", "application/x-ndjson"),
            (post(RECORDS).body("application/x-www-form-urlencoded", "{\"a\":1}"), 422, "invalid", "x-ndjson"),
            (post(RECORDS).json(one()).header("idempotency-key", &"k".repeat(256)), 422, "invalid", "1 to 255"),
            (post(RECORDS).json(one()).header("idempotency-key", ""), 422, "invalid", "1 to 255"),
            (post("/v1/topics/t/records?acks=1").json(one()), 422, "invalid", "\"acks\""),
            (post("/v1/topics/nope/records").json(one()), 404, "unknown_topic", "nope"),
            (post("/v1/topics/a%2Fb/records").json(one()), 422, "invalid", "a/b"),
            (post("/v1/topics/%ff/records").json(one()), 400, "malformed", "UTF-8"),
            (post("/v1/records").json(one()), 422, "invalid", "names no topic"),
            (post("/v1/records").json(to("nope")), 404, "unknown_topic", "nope"),
            (post("/v1/records").body(NDJSON, "1"), 415, "unsupported_media_type", "/v1/topics/TOPIC/records"),
            (post("/v1/appends").json(one()), 415, "unsupported_media_type", frame::MEDIA_TYPE),
            (post("/v1/appends").frame(&[]).header("idempotency-key", "k"), 422, "invalid", "Idempotency-Key"),
            (post("/v1/record").json(one()), 404, "not_found", "/v1/record"),
            (server.call("PUT", RECORDS).json(one()), 405, "method_not_allowed", "takes POST"),
        ] {
            refused(&server, call, status, code, detail).await;
        }
        assert_eq!(server.get(RECORDS).await.headers["allow"], "POST");
    });
}

#[test]
fn a_body_past_the_limit_is_refused_without_reading_all_of_it() {
    run(async {
        let server = server().await;
        let silent = Body::from_stream(futures::stream::pending::<Result<Bytes, Infallible>>());
        let call = server.call("POST", RECORDS).body(JSON, silent).header("content-length", "4194305");
        refused(&server, call, 413, "too_large", "4194304 bytes").await;
        let endless = futures::stream::repeat(Ok::<_, Infallible>(Bytes::from(vec![b' '; 65536])));
        refused(&server, server.call("POST", RECORDS).body(JSON, Body::from_stream(endless)), 413, "too_large", "")
            .await;

        let mut exact = r#"{"records":[{"value":1}]}"#.to_string();
        exact += &" ".repeat(limits::REQUEST_BYTES - exact.len());
        server.call("POST", RECORDS).body(JSON, exact).send().await.is(200);
    });
}

#[test]
fn a_body_that_stalls_or_breaks_off_is_not_taken_for_a_whole_one() {
    run(async {
        let server = server().await;
        let broken = futures::stream::iter([Ok("1\n2\n"), Err(std::io::Error::other("reset"))]);
        let call = server.call("POST", RECORDS).body(NDJSON, Body::from_stream(broken));
        refused(&server, call, 400, "malformed", "cut short").await;
        let silent = Body::from_stream(futures::stream::pending::<Result<Bytes, Infallible>>());
        refused(&server, server.call("POST", RECORDS).body(NDJSON, silent), 400, "malformed", "did not arrive").await;
    });
}

#[test]
fn bad_compression_is_refused() {
    run(async {
        let server = server().await;
        let encoded = |encoding, body: Vec<u8>| {
            server.call("POST", RECORDS).body(NDJSON, body).header("content-encoding", encoding)
        };
        for codec in [Compression::Gzip, Compression::Zstd] {
            let (name, packed) = (codec.name(), codec.compress(b"1\n2\n3\n"));
            refused(&server, encoded(name, packed[..packed.len() - 2].into()), 400, "malformed", "damaged").await;
            refused(&server, encoded("identity", packed), 400, "malformed", &format!("Content-Encoding: {name}")).await;
            let bomb = codec.compress(&vec![b' '; 1 << 20]).repeat(17);
            refused(&server, encoded(name, bomb), 413, "too_large", "decompress").await;
        }
        refused(&server, encoded("br", "1".into()), 415, "unsupported_media_type", "gzip or zstd").await;
    });
}

#[test]
fn a_batch_that_lies_is_refused() {
    run(async {
        let server = server().await;
        let sound = batch(["1", "2"], Compression::None);
        let framed = frame::encode_appends(&[append("t", 0, sound.clone())]).unwrap();
        let (last_offset_delta, record_count, second_offset_delta) = (26, 60, 72);
        for (edits, resealed, detail) in [
            (&[(sound.size() - 2, b'3')][..], false, "CRC"),
            (&[(record_count, 3)], true, "counts 3 records"),
            (&[(last_offset_delta, 5)], true, "spans 6 offsets"),
            (&[(record_count, 3), (last_offset_delta, 2)], true, "fewer than"),
            (&[(second_offset_delta, 0)], true, "offset delta"),
        ] {
            let mut body = framed.to_vec();
            let bytes = &mut body[framed.len() - sound.size()..];
            edits.iter().for_each(|(at, byte)| bytes[*at] = *byte);
            if resealed {
                let crc = crc32c(&bytes[21..]);
                bytes[17..21].copy_from_slice(&crc.to_be_bytes());
            }
            let call = server.call("POST", RECORDS).body(frame::MEDIA_TYPE, body);
            refused(&server, call, 400, "corrupt_batch", detail).await;
        }
        let post = || server.call("POST", RECORDS);
        refused(&server, post().body(frame::MEDIA_TYPE, framed.slice(..20)), 400, "malformed", "cut short").await;
        refused(&server, post().frame(&[append("u", 0, sound.clone())]), 422, "invalid", "another topic").await;
        let two = [append("t", 0, sound.clone()), append("t", 1, sound)];
        refused(&server, post().frame(&two), 422, "invalid", "/v1/appends").await;
    });
}

#[test]
fn bad_settings_are_refused() {
    run(async {
        let server = server().await;
        for (settings, detail) in [
            (json!({"partitions": 1001}), "1 to 1000"),
            (json!({"partitions": 0}), "1 to 1000"),
            (json!({"partitions": "8"}), "partitions"),
            (json!({"retention": 1}), "unknown field `retention`"),
            (json!({"tier": "gold"}), "tier: unknown variant `gold`, expected one of `standard`, `express`, `inline`"),
            (json!({"cleanup": "unrecognized"}), "cleanup: unknown variant `unrecognized`"),
            (json!({"partitioner": "md5"}), "partitioner: unknown variant `md5`"),
            (json!({"key_rules": [{"key": "a", "action": "drop"}]}), "key_rules[0] has an unknown action"),
            (json!({"key_rules": [{"key": "a", "action": "refuse", "why": 1}]}), "unknown field `key_rules[0].why`"),
            (json!({"partition_key": {"header": "h", "trim": true}}), "unknown field `partition_key.trim`"),
            (json!([8]), "object"),
        ] {
            refused(&server, server.call("PUT", "/v1/topics/u").json(settings.clone()), 422, "invalid", detail).await;
            refused(&server, server.call("PATCH", "/v1/topics/t").json(settings), 422, "invalid", detail).await;
        }
        refused(&server, server.call("PATCH", "/v1/topics/t?force=yes"), 422, "invalid", "true or false").await;
        refused(&server, server.call("DELETE", "/v1/topics/t/partitions/0/records"), 422, "invalid", "before").await;
    });
}

#[test]
fn an_unknown_field_is_refused_in_the_types_that_replies_share() {
    run(async {
        let server = server().await;
        let offsets = json!([{"topic": "t", "partition": 0, "offset": 0, "epoch": 1}]);
        let partitions = json!([{"topic": "t", "partitions": [0], "all": true}]);
        // The records come first, so that the check must get past them.
        let transaction = format!(r#"{{"records":[{{"topic":"t","value":1}}],"group":"g","offsets":{offsets}}}"#);
        let post = |step, body| server.call("POST", &format!("/v1/groups/g/{step}")).json(body);
        let classic = |body| server.call("PUT", "/v1/groups/g/classic").json(body);
        for (call, field) in [
            (post("poll", json!({"topics": ["t"], "commit": offsets})), "commit[0].epoch"),
            (post("poll", json!({"topics": ["t"], "release": partitions})), "release[0].all"),
            (post("commit", json!({"offsets": offsets})), "offsets[0].epoch"),
            (post("commit", json!({"offsets": [{"topic": "t", "partition": 0, "ofset": 0}]})), "offsets[0].ofset"),
            (post("commit", json!({"forget": partitions})), "forget[0].all"),
            (post("leave", json!({"cursor": "c", "offsets": offsets})), "offsets[0].epoch"),
            (classic(json!({"leader": "m"})), "leader"),
            (classic(json!({"members": [{"id": "m", "rack": "r"}]})), "members[0].rack"),
            (classic(json!({"members": [{"id": "m", "assignment": partitions}]})), "members[0].assignment[0].all"),
            (server.call("POST", "/v1/transactions/x/commit").body(JSON, transaction), "offsets[0].epoch"),
        ] {
            refused(&server, call, 422, "invalid", &format!("unknown field `{field}`")).await;
        }
    });
}

#[test]
fn a_bad_fetch_is_refused() {
    run(async {
        let server = server().await;
        for (query, detail) in [
            ("offset=-1", "offset must be"),
            ("offset=first", "earliest or latest"),
            ("offset=0&timestamp=0", "not both"),
            ("offset=0&offset=1", "twice"),
            ("max_bytes=lots", "max_bytes"),
            ("format=avro", "json, text or base64"),
            ("limit=1", "max_records"),
        ] {
            let reply = server.get(&format!("/v1/topics/t/partitions/0/records?{query}")).await;
            assert_eq!(reply.fails(422, "invalid", detail).get("written"), None);
        }
        server.get("/v1/topics/t/partitions/x/records").await.fails(422, "invalid", "partition");
        server.get("/v1/topics/t/partitions/2/records").await.fails(404, "unknown_partition", "no partition 2");
        let fetch = |partitions| server.post("/v1/fetch", json!({"partitions": partitions}));
        fetch(json!([])).await.fails(422, "invalid", "empty");
        fetch(json!([{"topic": "t", "partition": 0, "offset": -1}])).await.fails(422, "invalid", "[0].offset");
        fetch(json!([{"topic": "x".repeat(250), "partition": 0}])).await.fails(422, "invalid", "topic name");
        fetch(vec![json!({"topic": "t", "partition": 0}); 1001].into()).await.fails(413, "too_large", "1000");
    });
}
