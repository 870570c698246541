//! `wadi serve` on embedded stores. tests/stack has it beside a stack's functions.

use std::collections::BTreeSet;
use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::thread::{scope, sleep};
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request};
use serde_json::{Value, json};
use tempfile::TempDir;
use wadi_api::NewRecord;
use wadi_api::batch::{BatchBuilder, Compression};

use crate::harness::{Dev, Running, wadi};

const RECORDS: &str = "POST /v1/topics/t/records";

fn launch(flags: &[&str]) -> Dev {
    Dev::launch("serve", TempDir::new().unwrap(), &[&["--admin-key", "root"], flags].concat())
}

/// With a topic `t` of one partition.
fn serve(flags: &[&str]) -> Dev {
    let server = launch(flags);
    server.run("topic create t --partitions 1 --api-key root").ok();
    server
}

fn values(server: &Dev) -> Vec<String> {
    server.run("consume t --until-end --api-key root").ok().lines().map(String::from).collect()
}

fn send(address: &str, request: &str, key: &str, body: &str) -> io::Result<TcpStream> {
    let mut stream = TcpStream::connect(address)?;
    stream.set_read_timeout(Some(Duration::from_secs(60)))?;
    let head = format!("host: localhost\r\nconnection: close\r\nauthorization: Bearer {key}");
    stream.write_all(
        format!("{request} HTTP/1.1\r\n{head}\r\ncontent-length: {}\r\n\r\n{body}", body.len()).as_bytes(),
    )?;
    Ok(stream)
}

fn receive(mut stream: TcpStream) -> io::Result<(u16, String)> {
    let mut reply = String::new();
    stream.read_to_string(&mut reply)?;
    let (head, body) = reply.split_once("\r\n\r\n").ok_or(io::ErrorKind::UnexpectedEof)?;
    Ok((head.split(' ').nth(1).unwrap().parse().unwrap(), body.into()))
}

fn call(server: &Dev, request: &str, key: &str, body: &str) -> (u16, String) {
    send(server.address(), request, key, body).and_then(receive).unwrap()
}

fn record(value: u32) -> String {
    json!({"records": [{"value": value}]}).to_string()
}

/// Zero for one that has not appeared.
fn metric(server: &Dev, name: &str) -> f64 {
    let (status, text) = call(server, "GET /metrics", "", "");
    assert_eq!(status, 200);
    text.lines().find_map(|line| line.strip_prefix(name)?.trim().parse().ok()).unwrap_or_default()
}

fn eventually(what: &str, is_so: impl Fn() -> bool) {
    assert!((0..3_000).any(|_| is_so() || (sleep(Duration::from_millis(20)), false).1), "never: {what}");
}

#[test]
fn it_checks_keys_makes_no_topics_and_counts_its_answers() {
    let server = serve(&[]);
    let key = server.run("key create writer --allow produce:* --api-key root").ok();
    assert_eq!(call(&server, RECORDS, "", &record(1)).0, 401);
    assert_eq!(call(&server, RECORDS, key.trim(), &record(2)).0, 200);
    assert_eq!(call(&server, "GET /v1/topics/t/partitions/0/records", key.trim(), "").0, 403);
    assert_eq!(call(&server, "POST /v1/topics/new/records", key.trim(), &record(3)).0, 404);
    assert_eq!(call(&server, "GET /nowhere", "root", "").0, 404);
    assert_eq!(values(&server), ["2"]);

    assert_eq!(call(&server, "GET /health", "", ""), (200, "ok\n".into()));
    let refused = r#"wadi_requests_total{protocol="http",route="/v1/topics/{topic}/records",status="401"}"#;
    assert_eq!(metric(&server, refused), 1.0);
    assert_eq!(metric(&server, "wadi_upload_seconds_count"), 1.0);
    assert!(metric(&server, "wadi_written_bytes_total") > 0.0);
    assert!(!call(&server, "GET /metrics", "", "").1.contains("nowhere"));
}

#[test]
fn flags_that_would_serve_the_wrong_stores_or_expose_keys_are_refused() {
    for (line, saying) in [
        ("", "in one way"),
        ("--bucket b", "in one way"),
        ("--table t --data /dev/null", "in one way"),
        ("--stack s --data /dev/null", "in one way"),
        ("--bucket b --table t --express-buckets a--use1-az4--x-s3,b--use1-az4--x-s3", "different zones"),
        ("--data /dev/null --listen 0.0.0.0:0", "--allow-insecure"),
        ("--data /dev/null --kafka 0.0.0.0:0", "--allow-insecure"),
        ("--data /dev/null --pace 2m", "1m"),
    ] {
        // Were a check to fail, no store could be opened, and so no port.
        let mut command = wadi(&["serve"]);
        command.args(line.split_whitespace()).env_clear().env("AWS_EC2_METADATA_DISABLED", "true");
        command.env("AWS_CONFIG_FILE", "/dev/null").env("AWS_SHARED_CREDENTIALS_FILE", "/dev/null");
        Running::start(&mut command).finish().fails(2, &[saying]);
    }
}

#[test]
fn writes_that_overlap_share_commits() {
    let server = serve(&["--pace", "500ms"]);
    let address = server.address();
    for round in 0..4 {
        let sent = Vec::from_iter((0..25).map(|n| send(address, RECORDS, "root", &record(round * 25 + n)).unwrap()));
        sent.into_iter().for_each(|stream| assert_eq!(receive(stream).unwrap().0, 200));
    }
    let commits = metric(&server, "wadi_commit_seconds_count");
    assert!((4.0..=20.0).contains(&commits), "{commits} commits for 100 writes");
    assert_eq!(BTreeSet::from_iter(values(&server)).len(), 100);
}

#[test]
fn the_commit_of_a_write_with_an_idempotency_key_is_counted() {
    let server = serve(&[]);
    assert_eq!(call(&server, RECORDS, "root\r\nidempotency-key: once", &record(1)).0, 200);
    assert_eq!(metric(&server, "wadi_commit_seconds_count"), 1.0);
}

#[test]
fn sigterm_answers_every_write_that_it_stores_and_ends_long_polls() {
    let mut server = serve(&["--pace", "10s"]);
    server.run("topic create idle --api-key root").ok();
    let address = &server.address().to_owned();
    let poll = send(address, "GET /v1/topics/idle/partitions/0/records?wait_ms=20000", "root", "").unwrap();
    let mut events = send(address, "GET /v1/topics/idle/events", "root", "").unwrap();
    events.peek(&mut [0]).unwrap();
    let acknowledged = scope(|threads| {
        let write = |n: &u32| send(address, RECORDS, "root", &record(*n)).and_then(receive).is_ok_and(|r| r.0 == 200);
        let writer = |id: u32| threads.spawn(move || Vec::from_iter((id * 1_000_000..).take_while(write)));
        let writers = Vec::from_iter((0..16).map(writer));
        eventually("all are waiting", || metric(&server, "wadi_free_connections") <= 1024.0 - 19.0);
        let running = server.server.take().unwrap();
        running.signal("TERM");
        running.wait().ok();
        BTreeSet::from_iter(writers.into_iter().flat_map(|writer| writer.join().unwrap()).map(|n| n.to_string()))
    });
    let (status, problem) = receive(poll).unwrap();
    assert_eq!((status, &serde_json::from_str::<Value>(&problem).unwrap()["retriable"]), (503, &true.into()));
    let mut stream = String::new();
    events.read_to_string(&mut stream).unwrap();
    assert!(stream.ends_with("0\r\n\r\n"), "{stream}");

    server.restart();
    let stored = values(&server);
    assert!(!stored.is_empty() && stored.len() == acknowledged.len());
    assert_eq!(BTreeSet::from_iter(stored), acknowledged);
}

#[test]
fn a_connection_past_the_limit_is_told_to_retry_and_may_still_ask_for_health() {
    let server = launch(&["--max-connections", "2"]);
    let idle = [(); 2].map(|()| TcpStream::connect(server.address()).unwrap());
    let (status, problem) = call(&server, RECORDS, "root", &record(1));
    let error: wadi_api::Error = serde_json::from_str(&problem).unwrap();
    assert_eq!((status, error.retriable, error.written), (429, true, Some(wadi_api::Written::No)));
    assert_eq!(call(&server, "GET /health", "", "").0, 200);
    drop(idle);
    eventually("a place is free", || call(&server, "GET /v1/topics", "root", "").0 == 200);
}

#[test]
fn under_tls_discovery_leads_back_to_https() {
    let (folder, made) = (TempDir::new().unwrap(), rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap());
    let [cert, key] = ["cert.pem", "key.pem"].map(|name| folder.path().join(name).to_str().unwrap().to_owned());
    std::fs::write(&cert, made.cert.pem()).unwrap();
    std::fs::write(&key, made.signing_key.serialize_pem()).unwrap();
    let server = launch(&["--tls-cert", &cert, "--tls-key", &key]);
    assert!(server.url.starts_with("https://"));
    let run = |line| Running::start(server.command(line).env("SSL_CERT_FILE", &cert)).finish().ok();
    run("topic create secure --api-key root");
    assert_eq!(run("consume secure --until-end --api-key root"), "");
    assert!(send(server.address(), "GET /health", "", "").and_then(receive).is_err());
}

fn kafka<R: Request>(stream: &mut TcpStream, version: i16, request: R) -> R::Response {
    let (mut frame, mut length) = (Vec::new(), [0; 4]);
    let header = RequestHeader::default().with_request_api_key(R::KEY).with_request_api_version(version);
    header.encode(&mut frame, R::header_version(version)).unwrap();
    request.encode(&mut frame, version).unwrap();
    stream.write_all(&[&(frame.len() as u32).to_be_bytes(), &frame[..]].concat()).unwrap();
    stream.read_exact(&mut length).unwrap();
    frame.resize(u32::from_be_bytes(length) as usize, 0);
    stream.read_exact(&mut frame).unwrap();
    let mut frame = Bytes::from(frame);
    ResponseHeader::decode(&mut frame, R::Response::header_version(version)).unwrap();
    R::Response::decode(&mut frame, version).unwrap()
}

#[test]
fn the_kafka_port_takes_keys_and_shares_the_log() {
    let server = serve(&["--kafka", "127.0.0.1:0"]);
    let sign_in = |key: &str| {
        let address = server.banner.split(' ').find(|word| word.starts_with("127.0.0.1:")).unwrap();
        let mut stream = TcpStream::connect(address).unwrap();
        kafka(&mut stream, 1, SaslHandshakeRequest::default().with_mechanism("PLAIN".into()));
        let token = SaslAuthenticateRequest::default().with_auth_bytes(format!("\0any\0{key}").into());
        (kafka(&mut stream, 1, token).error_code == 0).then_some(stream)
    };
    assert!(sign_in("wrong").is_none());
    let (mut stream, topic) = (sign_in("root").unwrap(), || TopicName("t".into()));

    // Each is large enough that fetching it has the next read ahead.
    let texts = ["a", "b", "c"].map(|letter| letter.repeat(600_000));
    for text in &texts {
        let mut batch = BatchBuilder::default();
        batch.push_new(&NewRecord::new(text.clone()), 1_000);
        let data =
            PartitionProduceData::default().with_records(Some(batch.finish(Compression::None).unwrap().to_bytes()));
        let data = TopicProduceData::default().with_name(topic()).with_partition_data(vec![data]);
        let request = ProduceRequest::default().with_acks(-1).with_timeout_ms(30_000).with_topic_data(vec![data]);
        assert_eq!(kafka(&mut stream, 9, request).responses[0].partition_responses[0].error_code, 0);
    }
    let mut read_bytes = 0;
    for (offset, text) in (0..).zip(&texts) {
        let partition = FetchPartition::default().with_fetch_offset(offset).with_partition_max_bytes(1 << 20);
        let wanted = FetchTopic::default().with_topic(topic()).with_partitions(vec![partition]);
        let reply = kafka(&mut stream, 11, FetchRequest::default().with_topics(vec![wanted]));
        let records = reply.responses[0].partitions[0].records.clone().unwrap();
        assert!(String::from_utf8_lossy(&records).contains(text));
        read_bytes += records.len();
    }
    assert_eq!(metric(&server, "wadi_read_bytes_total"), read_bytes as f64);
    assert!(values(&server) == texts);
}

#[test]
fn verify_takes_a_second_address_but_not_a_second_deployment() {
    let (server, other) = (serve(&[]), serve(&[]));
    let verify = |also: &Dev| server.run(&format!("verify --duration 1s --api-key root --also {}", also.url));
    assert!(verify(&server).ok().ends_with(" 0 anomalies\n"));
    verify(&other).fails(4, &[&other.url]);
    assert!(!server.run("topic list --api-key root").ok().contains("wadi-verify"));
}

#[test]
fn dev_gives_new_topics_its_partitions_and_its_pace() {
    let dev = Dev::with(&["--partitions", "3", "--pace", "7s"]);
    let mut reply = String::new();
    send(dev.address(), RECORDS, "", &record(1)).unwrap().read_to_string(&mut reply).unwrap();
    assert_eq!(dev.json("topic describe t --json")["partitions"].as_array().unwrap().len(), 3);
    reply.clear();
    send(dev.address(), "GET /v1/topics/t/partitions/0/records", "", "").unwrap().read_to_string(&mut reply).unwrap();
    assert!(reply.lines().any(|line| line.contains("pace") && line.ends_with(": 7000")), "{reply}");
}
