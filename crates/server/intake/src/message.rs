//! A message of the queue, and the records in it.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use serde::Deserialize;
use serde::de::IgnoredAny;
use wadi_api::produce::{ID_HEADER, Payload};
use wadi_api::queue::headers;
use wadi_api::{Error, Header, NewRecord, Result, json, limits};

const TOPIC_ATTRIBUTE: &str = "wadi-topic";
const KEY_ATTRIBUTE: &str = "wadi-key";

/// Leaves room in a record for the largest message that the queue takes.
const REASON_CHARS: usize = 1_000;

pub(crate) type Records = Vec<(Arc<str>, NewRecord)>;

/// What Lambda gives a function that reads an SQS queue.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Event {
    #[serde(rename = "Records")]
    pub messages: Vec<Message>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Message {
    pub message_id: String,
    body: String,
    #[serde(default)]
    attributes: SystemAttributes,
    #[serde(default)]
    message_attributes: BTreeMap<String, Attribute>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct SystemAttributes {
    sent_timestamp: Option<String>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Attribute {
    string_value: Option<String>,
}

#[derive(Deserialize)]
struct HasRecords {
    #[serde(rename = "records")]
    _records: IgnoredAny,
}

fn header(key: &str, value: impl Into<String>) -> Header {
    Header { key: key.into(), value: Some(value.into().into()) }
}

pub(crate) fn has_room_for_id(record: &NewRecord) -> bool {
    let key_bytes: usize = record.headers.iter().map(|header| header.key.len()).sum();
    record.headers.len() < limits::RECORD_HEADERS && key_bytes + ID_HEADER.len() <= limits::HEADER_KEYS_BYTES
}

impl Message {
    fn attribute(&self, name: &str) -> Option<&str> {
        self.message_attributes.get(name)?.string_value.as_deref()
    }

    /// At least one. Each has its topic, and the same id and time however often the message is delivered.
    pub(crate) fn records(&self, default_topic: Option<&str>) -> Result<Records> {
        let (body, named) = (Bytes::from(self.body.clone()), self.attribute(TOPIC_ATTRIBUTE));
        let mut records = if named.is_none() && json::parse::<HasRecords>(&body).is_ok() {
            let append = json::parse_records(&body, None)?;
            match append.payload {
                Payload::Records(records) if records.is_empty() => return Err(Error::invalid("it has no records")),
                Payload::Records(records) if append.expected_offsets.is_empty() => records,
                _ => return Err(Error::invalid("a message of the intake cannot have expected_offsets")),
            }
        } else {
            let topic = named.or(default_topic).ok_or_else(|| {
                Error::invalid(format!("it has no {TOPIC_ATTRIBUTE} attribute, and the stack has no IntakeTopic"))
            })?;
            let key = self.attribute(KEY_ATTRIBUTE).map(|key| key.to_owned().into());
            vec![(topic.into(), NewRecord { key, ..NewRecord::new(body) })]
        };
        let sent_ms = self.attributes.sent_timestamp.as_ref().and_then(|text| text.parse().ok());
        for (index, (_, record)) in records.iter_mut().enumerate() {
            record.timestamp = record.timestamp.or(sent_ms);
            if !record.headers.iter().any(|header| header.key == ID_HEADER) {
                record.headers.reserve_exact(1);
                record.headers.push(header(ID_HEADER, format!("{}-{index}", self.message_id)));
            }
        }
        Ok(records)
    }

    /// The message as it came, with why it cannot be written.
    pub(crate) fn dead_letter(&self, why: &Error) -> NewRecord {
        let mut record = NewRecord::new(self.body.clone());
        record.key = self.attribute(KEY_ATTRIBUTE).map(|key| key.to_owned().into());
        let reason: String = why.detail.chars().take(REASON_CHARS).collect();
        record.headers = vec![header(ID_HEADER, &self.message_id), header(headers::REASON, reason)];
        record.headers.extend(self.attribute(TOPIC_ATTRIBUTE).map(|topic| header(headers::TOPIC, topic)));
        record
    }
}
