use std::cell::RefCell;
use std::io;

use serde_json::{Value, json};
use wadi_http::RequestId;
use wadi_sim::run;

use crate::support::Server;

thread_local!(static LOGGED: RefCell<Vec<u8>> = RefCell::default());

/// Keeps each test's lines apart, since each runs on one thread.
struct ThisThread;

impl io::Write for ThisThread {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        LOGGED.with_borrow_mut(|logged| logged.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[test]
fn every_line_has_the_request_id_and_none_has_a_key_or_a_record() {
    tracing_subscriber::fmt().json().with_max_level(tracing::Level::TRACE).with_writer(|| ThisThread).init();
    let key = run(async {
        let admin = Server::keyed();
        let rules = json!({"key_rules": [{"prefix": "private", "action": "refuse"}]});
        admin.call("PUT", "/v1/topics/t").json(rules).send().await.is(201);
        let key = admin.make_key("shop", &["produce:t"]).await;
        let user = admin.using(&key);
        let post = |record| user.call("POST", "/v1/topics/t/records").json(json!({"records": [record]}));
        post(json!({"value": "private"})).send().await.is(200);
        post(json!({"value": 1, "partition": "private"})).send().await.fails(422, "invalid", "private");
        user.get(&format!("/{key}?key={key}")).await.is(404);
        admin.using(&format!("{key}0")).get("/v1/health").await.is(401);
        let made =
            user.post("/v1/tokens", json!({"allow": "produce:t", "expires_ms": 4_102_444_800_000_i64})).await.is(201);
        let token = made["token"].as_str().unwrap();
        for (query, status) in [("", 200), ("&split=x", 422), ("x", 401)] {
            admin.anonymous().post(&format!("/v1/topics/t/ingest?token={token}{query}"), json!({})).await.is(status);
        }
        let refused = post(json!({"value": 1, "key": "private"})).extension(RequestId("from-the-host".into()));
        assert_eq!(refused.send().await.fails(422, "key_refused", "private")["request_id"], "from-the-host");
        key
    });
    let logged = String::from_utf8(LOGGED.take()).unwrap();
    for secret in ["private", "wadi1.", key.rsplit('_').next().unwrap(), crate::support::ADMIN_KEY] {
        assert!(!logged.contains(secret), "{logged}");
    }
    let lines: Vec<Value> = logged.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(lines.len() >= 7 && lines.iter().all(|line| line["span"]["request_id"].is_string()), "{logged}");
    let last = lines.last().unwrap();
    assert_eq!([&last["span"]["request_id"], &last["span"]["key"]], ["from-the-host", "shop"]);
    assert_eq!([&last["fields"]["route"], &last["fields"]["code"]], ["/v1/topics/{topic}/records", "key_refused"]);
}
