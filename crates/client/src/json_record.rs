//! A record in a JSON request.

use serde::Serialize;
use serde_json::value::RawValue;
use wadi_api::json::{is_embeddable, to_base64};
use wadi_api::{Error, NewRecord, Result};

#[derive(Serialize)]
pub(crate) struct JsonRecord<'a> {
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
