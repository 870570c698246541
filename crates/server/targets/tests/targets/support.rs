use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;
use wadi_api::Record;
use wadi_api::trigger::Target;
use wadi_groups::trigger::{Delivery, Reply, Sender, Trigger};
use wadi_targets::Targets;

/// 2023-11-14 22:13:20 UTC.
pub const NOW_MS: i64 = 1_700_000_000_000;

#[derive(Clone)]
pub struct Seen {
    pub line: String,
    pub headers: BTreeMap<String, String>,
    pub body: Vec<u8>,
}

impl Seen {
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap()
    }
}

pub struct Server {
    pub port: u16,
    seen: Arc<Mutex<Vec<Seen>>>,
}

impl Server {
    /// `answer` has the request and how many came before on its connection. An empty answer closes the connection.
    pub async fn start(answer: impl Fn(&Seen, usize) -> String + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let server = Self { port: listener.local_addr().unwrap().port(), seen: Arc::default() };
        let (seen, answer) = (server.seen.clone(), Arc::new(answer));
        tokio::spawn(async move {
            loop {
                let (stream, seen, answer) = (listener.accept().await.unwrap().0, seen.clone(), answer.clone());
                tokio::spawn(converse(stream, move |request, earlier| {
                    seen.lock().unwrap().push(request.clone());
                    answer(request, earlier)
                }));
            }
        });
        server
    }

    pub async fn always(answer: String) -> Self {
        Self::start(move |_, _| answer.clone()).await
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    pub fn seen(&self) -> Vec<Seen> {
        self.seen.lock().unwrap().clone()
    }
}

pub async fn converse(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    answer: impl Fn(&Seen, usize) -> String,
) -> Option<()> {
    let mut stream = BufReader::new(stream);
    for earlier in 0..usize::MAX {
        let mut lines = (&mut stream).lines();
        let (line, mut headers) = (lines.next_line().await.ok()??, BTreeMap::new());
        while let Some((name, value)) = lines.next_line().await.ok()??.split_once(": ") {
            headers.insert(name.to_lowercase(), value.to_owned());
        }
        let mut body = vec![0; headers.get("content-length").map_or(0, |length| length.parse().unwrap())];
        stream.read_exact(&mut body).await.ok()?;
        let answer = Some(answer(&Seen { line, headers, body }, earlier)).filter(|answer| !answer.is_empty())?;
        stream.write_all(answer.as_bytes()).await.ok()?;
        stream.flush().await.ok()?;
    }
    None
}

pub fn answer(status: u16, headers: &[&str], body: &str) -> String {
    let length = format!("content-length: {}", body.len());
    format!("HTTP/1.1 {status} X\r\n{}\r\n\r\n{body}", [headers, &[length.as_str()]].concat().join("\r\n"))
}

pub fn trigger(target: Target) -> Trigger {
    let mut trigger = Trigger::new("ship");
    (trigger.config.topic, trigger.config.target) = ("orders".into(), target);
    trigger.secret = b"0123456789abcdef".into();
    trigger
}

/// Each has its offset as its value.
pub fn records(offsets: std::ops::Range<u64>) -> Vec<Record> {
    offsets.map(|offset| Record { offset, value: Some(offset.to_string().into()), ..Record::default() }).collect()
}

pub async fn send(targets: &Targets, trigger: &Trigger, records: &[Record]) -> Reply {
    targets.send(Delivery { trigger, partition: 3, records, id: "msg_1", time_ms: NOW_MS }).await
}

/// The reply's kind, and its reason.
pub fn told(reply: &Reply) -> (String, &str) {
    match reply {
        Reply::Accepted => ("accepted".into(), ""),
        Reply::Partial(offsets, failure) => (format!("{offsets:?}"), &failure.reason),
        Reply::Failed(failure) => ("failed".into(), &failure.reason),
        Reply::Unavailable(failure) => ("unavailable".into(), &failure.reason),
    }
}
