//! The body of a delivery, in either shape.

use std::collections::BTreeMap;

use serde::Serialize;
use wadi_api::fetch::Format;
use wadi_api::trigger::EventShape;
use wadi_api::{Header, Record, json};
use wadi_groups::trigger::Delivery;

pub fn write(delivery: Delivery, format: Format) -> Vec<u8> {
    match delivery.trigger.config.event {
        EventShape::Msk => msk(delivery),
        _ => wadi(delivery, format),
    }
}

/// How MSK names a partition, in an event and in a handler's list of failures.
pub fn msk_partition(delivery: Delivery) -> String {
    format!("{}-{}", delivery.trigger.config.topic, delivery.partition)
}

/// A function's runtime parses the event, which would lose the very bytes of a value that only looks like JSON.
fn is_binary(record: &Record) -> bool {
    let content_type = record.headers.iter().rfind(|header| header.key == "content-type");
    content_type.is_some_and(|header| header.value.as_deref() == Some(b"application/octet-stream"))
}

fn wadi(Delivery { trigger, partition, records, .. }: Delivery, format: Format) -> Vec<u8> {
    let mut start = b"{\"topic\":".to_vec();
    json::write_text(&mut start, &trigger.config.topic);
    start.extend_from_slice(format!(",\"partition\":{partition},").as_bytes());

    let mut out = b"{\"trigger\":".to_vec();
    json::write_text(&mut out, &trigger.name);
    out.extend_from_slice(b",\"records\":[");
    for (index, record) in records.iter().enumerate() {
        out.extend((index > 0).then_some(b','));
        out.extend_from_slice(&start);
        json::write_record_fields(&mut out, &record.into(), if is_binary(record) { Format::Base64 } else { format });
        out.push(b'}');
    }
    out.extend_from_slice(b"]}");
    out
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct MskEvent<'a> {
    event_source: &'a str,
    event_source_arn: String,
    bootstrap_servers: &'a str,
    records: BTreeMap<String, Vec<MskRecord<'a>>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct MskRecord<'a> {
    topic: &'a str,
    partition: u32,
    offset: u64,
    timestamp: i64,
    timestamp_type: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    key: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    value: Option<String>,
    /// Each has one entry. Its bytes are signed, as Java's are.
    headers: Vec<BTreeMap<&'a str, Vec<i8>>>,
}

fn msk<'a>(delivery: Delivery<'a>) -> Vec<u8> {
    let Delivery { trigger, partition, records, .. } = delivery;
    let header = |Header { key, value }: &'a Header| {
        BTreeMap::from([(key.as_str(), value.iter().flatten().map(|byte| byte.cast_signed()).collect())])
    };
    let record = |record: &'a Record| MskRecord {
        topic: &trigger.config.topic,
        partition,
        offset: record.offset,
        timestamp: record.timestamp,
        timestamp_type: "CREATE_TIME",
        key: record.key.as_deref().map(json::to_base64),
        value: record.value.as_deref().map(json::to_base64),
        headers: record.headers.iter().map(header).collect(),
    };
    // There is no cluster, but parsers require both fields. The second can never resolve.
    let event = MskEvent {
        event_source: "aws:kafka",
        event_source_arn: format!("arn:aws:kafka:::cluster/wadi/{}", trigger.name),
        bootstrap_servers: "wadi.invalid:9092",
        records: BTreeMap::from([(msk_partition(delivery), records.iter().map(record).collect())]),
    };
    serde_json::to_vec(&event).expect("writing into memory cannot fail")
}
