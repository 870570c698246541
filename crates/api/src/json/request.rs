//! Writes records as a produce request carries them.

use std::sync::Arc;

use serde::Serialize;
use serde_json::value::RawValue;

use super::{is_embeddable, to_base64};
use crate::produce::ExpectedOffset;
use crate::{Error, NewRecord, Result};

/// The body that [`parse_records`](super::parse_records) reads back as just these records.
#[doc(hidden)]
pub fn write_request(records: &[(Arc<str>, NewRecord)], expected_offsets: &[ExpectedOffset]) -> Result<String> {
    #[derive(Serialize)]
    struct Body<'a> {
        records: Vec<JsonRecord<'a>>,
        expected_offsets: &'a [ExpectedOffset],
    }
    let records = (records.iter().enumerate())
        .map(|(index, (topic, record))| JsonRecord::new(topic, record).map_err(|error| error.in_record(index)));
    let body = Body { records: records.collect::<Result<_>>()?, expected_offsets };
    Ok(serde_json::to_string(&body).expect("its keys are strings"))
}

#[doc(hidden)]
#[derive(Serialize)]
pub struct JsonRecord<'a> {
    topic: &'a str,
    #[serde(flatten)]
    value: JsonValue<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    key_base64: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    partition_key: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    partition: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    timestamp: Option<i64>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    headers: Vec<JsonHeader<'a>>,
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
enum JsonValue<'a> {
    Value(Option<&'a RawValue>),
    ValueBase64(String),
}

#[derive(Serialize)]
struct JsonHeader<'a> {
    key: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    value_base64: Option<String>,
}

impl<'a> JsonRecord<'a> {
    pub fn new(topic: &'a str, record: &'a NewRecord) -> Result<Self> {
        let value = match record.value.as_deref() {
            Some(value) if !is_embeddable(value) => JsonValue::ValueBase64(to_base64(value)),
            value => JsonValue::Value(value.map(|json| serde_json::from_slice(json).expect("it is embeddable"))),
        };
        let partition_key = (record.partition_key.as_deref().map(str::from_utf8).transpose())
            .map_err(|_| Error::invalid("only a Producer takes a binary partition_key"))?;
        let headers = (record.headers.iter())
            .map(|header| JsonHeader { key: &header.key, value_base64: header.value.as_deref().map(to_base64) });
        let key_base64 = record.key.as_deref().map(to_base64);
        let NewRecord { partition, timestamp, .. } = *record;
        Ok(Self { topic, value, key_base64, partition_key, partition, timestamp, headers: headers.collect() })
    }
}
