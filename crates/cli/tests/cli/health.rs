use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;

use crate::harness::Dev;

fn call(dev: &Dev, line: &str, body: &str) -> String {
    let (address, mut reply) = (dev.url.trim_start_matches("http://"), String::new());
    let mut stream = TcpStream::connect(address).unwrap();
    let head = format!("host: {address}\r\nconnection: close\r\ncontent-length: {}", body.len());
    write!(stream, "{line} HTTP/1.1\r\n{head}\r\n\r\n{body}").unwrap();
    stream.read_to_string(&mut reply).unwrap();
    reply
}

#[test]
fn health_fails_while_objects_cannot_be_written_and_recovers_by_itself() {
    let dev = Dev::start();
    let drafts = dev.data.path().join("objects.tmp");
    let write = || call(&dev, "POST /v1/topics/t/records", r#"{"records": [{"value": 1}]}"#);
    assert!(write().starts_with("HTTP/1.1 200"));
    fs::remove_dir_all(&drafts).unwrap();
    for reply in [write(), call(&dev, "GET /v1/health", "")] {
        assert!(reply.starts_with("HTTP/1.1 503") && reply.contains("cannot write"), "{reply}");
    }
    fs::create_dir(&drafts).unwrap();
    assert!(call(&dev, "GET /v1/health", "").starts_with("HTTP/1.1 200"));
    assert!(write().starts_with("HTTP/1.1 200"));
}
