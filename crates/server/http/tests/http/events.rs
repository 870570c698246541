use axum::body::Body;
use http_body_util::BodyExt;
use serde_json::{Value, json};
use wadi_api::batch::Compression;
use wadi_api::limits;
use wadi_http::{Access, Config};
use wadi_sim::{Verdict, run};

use crate::support::{ADMIN_KEY, Server, append, batch};

/// Reads events as the HTML standard says a browser does.
#[derive(Default)]
struct Browser {
    last_id: String,
    /// With the last id as each arrived.
    messages: Vec<(Value, String)>,
    problems: Vec<Value>,
}

impl Browser {
    fn take(&mut self, chunk: &[u8]) {
        let text = std::str::from_utf8(chunk).unwrap().replace("\r\n", "\n");
        assert!(text.ends_with("\n\n"), "{text:?}");
        let (mut data, mut is_problem) = (String::new(), false);
        for line in text.split(['\r', '\n']) {
            match line.split_once(": ") {
                Some(("id", id)) => self.last_id = id.into(),
                Some(("data", more)) => data += more,
                Some(("event", "problem")) => is_problem = true,
                Some(("" | "retry", _)) => {}
                None if line.is_empty() && data.is_empty() => {}
                None if line.is_empty() => {
                    let value = serde_json::from_str(&std::mem::take(&mut data)).unwrap();
                    match std::mem::take(&mut is_problem) {
                        true => self.problems.push(value),
                        false => self.messages.push((value, self.last_id.clone())),
                    }
                }
                _ => panic!("a stray line: {line:?}"),
            }
        }
    }

    /// One connection to a host that buffers.
    async fn connect(&mut self, server: &Server, query: &str) {
        let call = server.call("GET", &format!("/v1/topics/t/events?{query}"));
        let reply = call.header("last-event-id", &self.last_id).send().await;
        assert_eq!(reply.status, 200, "{}", reply.text());
        assert_eq!(reply.headers["content-type"], "text/event-stream");
        assert!(reply.text().starts_with("retry: ") && reply.body.len() <= limits::FETCH_BYTES);
        self.take(&reply.body);
    }

    /// Says whether the stream had more.
    async fn listen(&mut self, stream: &mut Body) -> bool {
        stream.frame().await.map(|frame| self.take(frame.unwrap().data_ref().unwrap())).is_some()
    }

    fn values(&self) -> Value {
        self.messages.iter().map(|(message, _)| message["value"].clone()).collect()
    }

    fn offsets(&self, partition: u32) -> Vec<u64> {
        let messages = self.messages.iter().filter(|(message, _)| message["partition"] == partition);
        messages.map(|(message, _)| message["offset"].as_u64().unwrap()).collect()
    }
}

fn streaming() -> Server {
    let mut config = Config::new(Access::KeysAndAdmin(ADMIN_KEY.into()));
    config.streaming = true;
    Server::with(config).using(ADMIN_KEY)
}

#[test]
fn a_browser_misses_nothing_between_buffered_replies_even_before_its_first_record() {
    run(async {
        let (server, mut browser) = (Server::open(), Browser::default());
        server.create("t", 2).await;
        server.write("t", 0, ["old"]).await;
        let started_ms = server.world.now_ms();
        browser.connect(&server, "").await;
        assert_eq!(server.world.now_ms() - started_ms, limits::WAIT_MS as i64);
        server.write("t", 0, ["a"]).await;
        browser.connect(&server, "").await;
        server.call("PATCH", "/v1/topics/t").json(json!({"partitions": 3})).send().await.is(200);
        server.write("t", 2, ["b"]).await;
        browser.connect(&server, "").await;
        browser.connect(&server, "wait_ms=0").await;
        assert_eq!(browser.values(), json!(["a", "b"]));
    });
}

#[test]
fn any_event_is_a_place_to_resume_from() {
    run(async {
        let (server, mut all) = (Server::open(), Browser::default());
        server.create("t", 3).await;
        for partition in 0..3 {
            server.write("t", partition, (0..3).map(|n| partition * 10 + n)).await;
        }
        all.connect(&server, "from=earliest&partitions=0%2C2").await;
        assert_eq!([0, 1, 2].map(|partition| all.offsets(partition).len()), [3, 0, 3]);
        for (seen, (_, id)) in all.messages.iter().enumerate() {
            let mut resumed = Browser { last_id: id.clone(), messages: all.messages[..=seen].into(), problems: vec![] };
            resumed.connect(&server, "from=earliest&partitions=0,2&wait_ms=0").await;
            assert_eq!([resumed.offsets(0), resumed.offsets(2)], [[0, 1, 2]; 2]);
        }
    });
}

#[test]
fn a_backlog_of_large_records_in_many_partitions_arrives_whole() {
    run(async {
        let (server, mut browser) = (Server::open(), Browser::default());
        server.create("t", 100).await;
        for (partition, size, count) in [(0, limits::RECORD_BYTES, 2), (50, 40_000, 30), (99, 10, 500)] {
            let batch = batch(vec![vec![1; size]; count], Compression::Zstd);
            server.call("POST", "/v1/records").frame(&[append("t", partition, batch)]).send().await.is(200);
        }
        for _ in 0..30 {
            browser.connect(&server, "from=0&wait_ms=0").await;
        }
        assert_eq!([0, 50, 99].map(|one| browser.offsets(one)), [2, 30, 500].map(|end| Vec::from_iter(0..end)));
    });
}

#[test]
fn a_records_text_cannot_break_the_framing() {
    run(async {
        let server = Server::open();
        server.create("t", 1).await;
        let text = "a\n\nid: 1\revent: problem\r\ndata: b";
        let spaced = "{\"value\":[1,\r\n\r\n2,\r3,\n\n4]}";
        let body = format!(
            r#"{{"records":[{spaced},{}]}}"#,
            json!({"key": text, "value_text": text, "headers": {text: text}})
        );
        server.call("POST", "/v1/topics/t/records").body("application/json", body).send().await.is(200);
        let mut browser = Browser::default();
        browser.connect(&server, "from=earliest").await;
        assert_eq!(browser.values(), json!([[1, 2, 3, 4], null]));
        let mut browser = Browser::default();
        browser.connect(&server, "from=earliest&format=text").await;
        let (message, _) = &browser.messages[1];
        assert_eq!([&message["key"], &message["value_text"], &message["headers"][0]["key"]], [text; 3]);
    });
}

#[test]
fn a_stream_stays_open_keeps_alive_follows_growth_and_ends_when_its_key_is_revoked() {
    run(async {
        let (server, mut browser) = (streaming(), Browser::default());
        server.create("t", 1).await;
        let user = server.allowed("k", &["consume:t"]).await;
        let mut stream = user.call("GET", "/v1/topics/t/events").start().await.into_body();
        assert!(browser.listen(&mut stream).await && !browser.last_id.is_empty());
        server.write("t", 0, ["a"]).await;
        browser.listen(&mut stream).await;
        assert_eq!(stream.frame().await.unwrap().unwrap().into_data().unwrap(), ": keep-alive\n\n");
        server.call("PATCH", "/v1/topics/t").json(json!({"partitions": 2})).send().await.is(200);
        server.write("t", 1, ["b"]).await;
        browser.listen(&mut stream).await;

        server.call("DELETE", "/v1/keys/k").send().await.is(204);
        server.write("t", 0, ["too late"]).await;
        assert!(browser.listen(&mut stream).await && !browser.listen(&mut stream).await);
        assert_eq!((browser.values(), &browser.problems[0]["code"]), (json!(["a", "b"]), &json!("unauthenticated")));
    });
}

#[test]
fn a_passing_failure_lets_the_browser_reconnect() {
    run(async {
        let (server, mut browser) = (Server::open(), Browser::default());
        server.create("t", 1).await;
        server.write("t", 0, ["a"]).await;
        server.world.hook(|call| if call.request.bucket().is_some() { Verdict::FailBefore } else { Verdict::Pass });
        browser.connect(&server, "from=earliest").await;
        assert_eq!(browser.problems[0]["code"], "unavailable");
        server.world.clear_hooks();
        browser.connect(&server, "from=earliest").await;
        assert_eq!(browser.values(), json!(["a"]));
    });
}

#[test]
fn a_position_that_is_gone_is_an_error_and_never_a_silent_skip() {
    run(async {
        let (server, mut browser) = (Server::open(), Browser::default());
        server.create("t", 1).await;
        browser.connect(&server, "wait_ms=0").await;
        let resume = |id| server.call("GET", "/v1/topics/t/events").header("last-event-id", id).send();
        server.write("t", 0, [1, 2]).await;
        server.call("DELETE", "/v1/topics/t/partitions/0/records?before=1").send().await.is(200);
        resume(&browser.last_id).await.fails(416, "offset_out_of_range", "");
        server.call("DELETE", "/v1/topics/t").send().await.is(204);
        server.create("t", 1).await;
        resume(&browser.last_id).await.fails(409, "conflict", "another topic");
        resume("7").await.fails(422, "invalid", "Last-Event-ID");
        server.get("/v1/topics/t/events?partitions=1").await.fails(404, "unknown_partition", "");
    });
}
