//! One record as it travels in a stream: the JSON that fetch gives, with where it came from.

use bytes::Bytes;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use wadi_api::batch::RecordRef;
use wadi_api::fetch::Format;
use wadi_api::{Error, Header, Record, Result, json};

/// The value of the `wadi` field. A field may be added without raising it.
const VERSION: u32 = 1;

#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Envelope {
    pub topic: String,
    /// Differs between a deleted topic and a new one of the same name.
    pub topic_id: String,
    pub partition: u32,
    /// How many offsets just before this one are known to hold no record, after compaction.
    pub skipped: u64,
    /// The record is too big for the stream. `record` has only its offset and timestamp; fetch has the rest.
    pub pointer: bool,
    pub record: Record,
}

impl Envelope {
    pub fn parse(data: &Bytes) -> Result<Self> {
        #[derive(Deserialize)]
        struct VersionOnly {
            wadi: u32,
        }
        let newer = |version| Error::damaged("an envelope", format!("version {version} needs a newer release of Wadi"));
        let wire: Wire = serde_json::from_slice(data).map_err(|error| match serde_json::from_slice(data) {
            Ok(VersionOnly { wadi }) if wadi != VERSION => newer(wadi),
            _ => Error::malformed(format!("it is not a Wadi envelope: {error}")),
        })?;
        if wire.wadi != VERSION {
            return Err(newer(wire.wadi));
        }
        if wire.skipped > wire.offset || wire.offset > i64::MAX as u64 {
            return Err(Error::malformed("an envelope's offset is out of range"));
        }
        let value = match (wire.value, wire.value_base64) {
            (Some(raw), _) => (raw.get() != "null").then(|| data.slice_ref(raw.get().as_bytes())),
            (None, Some(text)) => Some(json::from_base64("value_base64", &text)?),
            (None, None) if wire.pointer => None,
            // Read as a tombstone, it would delete its key downstream.
            (None, None) => return Err(Error::malformed("an envelope has no value")),
        };
        let header = |header: WireHeader| {
            Ok(Header { key: header.key, value: either(header.value, "value_base64", header.value_base64)? })
        };
        let record = Record {
            offset: wire.offset,
            timestamp: wire.timestamp,
            key: either(wire.key, "key_base64", wire.key_base64)?,
            value,
            headers: wire.headers.into_iter().map(header).collect::<Result<_>>()?,
        };
        let Wire { topic, topic_id, partition, skipped, pointer, .. } = wire;
        Ok(Self { topic, topic_id, partition, skipped, pointer, record })
    }
}

#[derive(Deserialize)]
struct Wire<'a> {
    wadi: u32,
    topic: String,
    topic_id: String,
    partition: u32,
    #[serde(default)]
    skipped: u64,
    #[serde(default)]
    pointer: bool,
    offset: u64,
    timestamp: i64,
    key: Option<String>,
    key_base64: Option<String>,
    #[serde(borrow, default, deserialize_with = "even_null")]
    value: Option<&'a RawValue>,
    value_base64: Option<String>,
    #[serde(default)]
    headers: Vec<WireHeader>,
}

#[derive(Deserialize)]
struct WireHeader {
    key: String,
    value: Option<String>,
    value_base64: Option<String>,
}

fn even_null<'de, D: Deserializer<'de>>(input: D) -> Result<Option<&'de RawValue>, D::Error> {
    <&RawValue>::deserialize(input).map(Some)
}

fn either(text: Option<String>, base64_field: &str, base64: Option<String>) -> Result<Option<Bytes>> {
    match text {
        Some(text) => Ok(Some(text.into())),
        None => base64.map(|base64| json::from_base64(base64_field, &base64)).transpose(),
    }
}

/// Writes the envelopes of one partition.
#[derive(Clone, Debug)]
pub struct Writer {
    opening: Vec<u8>,
}

impl Writer {
    pub fn new(topic: &str, topic_id: &str, partition: u32) -> Self {
        let mut opening = format!("{{\"wadi\":{VERSION},\"topic\":").into_bytes();
        json::write_text(&mut opening, topic);
        opening.extend_from_slice(b",\"topic_id\":");
        json::write_text(&mut opening, topic_id);
        opening.extend_from_slice(format!(",\"partition\":{partition},").as_bytes());
        Self { opening }
    }

    /// The record's envelope, or a pointer to it if that would pass `bytes_max`.
    pub fn write(&self, record: &RecordRef, skipped: u64, bytes_max: usize) -> Bytes {
        let mut out = Vec::with_capacity(self.opening.len() + record.size() + 96);
        out.extend_from_slice(&self.opening);
        if skipped > 0 {
            out.extend_from_slice(format!("\"skipped\":{skipped},").as_bytes());
        }
        let opened = out.len();
        json::write_record_fields(&mut out, record, Format::Json);
        if out.len() >= bytes_max {
            let RecordRef { offset, timestamp, .. } = record;
            out = out[..opened].to_vec();
            out.extend_from_slice(format!("\"offset\":{offset},\"timestamp\":{timestamp},\"pointer\":true").as_bytes());
        }
        out.push(b'}');
        out.into()
    }
}
