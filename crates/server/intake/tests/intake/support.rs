//! A drain on simulated stores, and messages as Lambda gives them.

use serde_json::{Value, json};
use wadi_api::fetch::{FetchRequest, Position};
use wadi_api::record::Record;
use wadi_core::{Log, Options};
use wadi_intake::{Drain, Event};
use wadi_sim::World;

pub const SENT_MS: i64 = 1_700_000_000_000;

pub fn log(world: &World) -> Log {
    Log::new(world.env(), Options::default())
}

pub async fn create(world: &World, topic: &str, settings: Value) {
    log(world).create_topic(topic, &serde_json::from_value(settings).unwrap()).await.unwrap();
}

pub fn message(id: &str, body: impl ToString, attributes: &[(&str, &str)]) -> Value {
    let attribute = |(name, value): &(&str, &str)| {
        (name.to_string(), json!({"stringValue": value, "stringListValues": [], "dataType": "String"}))
    };
    json!({
        "messageId": id,
        "receiptHandle": "handle",
        "body": body.to_string(),
        "attributes": {"ApproximateReceiveCount": "1", "SentTimestamp": SENT_MS.to_string()},
        "messageAttributes": serde_json::Map::from_iter(attributes.iter().map(attribute)),
        "eventSource": "aws:sqs",
    })
}

pub fn event(messages: &[Value]) -> Event {
    serde_json::from_value(json!({"Records": messages})).unwrap()
}

/// Runs a new drain, and gives the ids of the messages that stay in the queue.
pub async fn drain(world: &World, default_topic: Option<&str>, messages: &[Value]) -> Vec<String> {
    let drained = Drain::new(log(world), default_topic.map(String::from)).run(&event(messages)).await;
    drained.unwritten().map(String::from).collect()
}

pub async fn read(world: &World, topic: &str) -> Vec<Record> {
    let (log, mut records) = (log(world), Vec::new());
    for partition in log.describe_topic(topic).await.unwrap().partitions {
        let mut offset = 0;
        while offset < partition.end_offset {
            let request = FetchRequest::one(topic, partition.partition, Position::Offset(offset));
            let fetched = log.fetch(&request).await.unwrap().remove(0).result.unwrap();
            records.extend(fetched.records().unwrap());
            offset = fetched.next_offset;
        }
    }
    records
}

pub fn value(record: &Record) -> &str {
    str::from_utf8(record.value.as_deref().unwrap()).unwrap()
}

#[track_caller]
pub fn header<'a>(record: &'a Record, key: &str) -> &'a str {
    let found: Vec<_> = record.headers.iter().filter(|header| header.key == key).collect();
    assert_eq!(found.len(), 1, "{key}");
    str::from_utf8(found[0].value.as_deref().unwrap()).unwrap()
}
