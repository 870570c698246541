//! The produce routes of Confluent's REST Proxy, version 2.
//!
//! Its producers look only at the status, so a request that fails in any part fails as a whole.

use axum::response::Response;
use bytes::Bytes;
use http::{Method, StatusCode};
use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;
use wadi_api::produce::{Append, Placement};
use wadi_api::{Error, NewRecord, Result, json, limits};

use super::intake;
use crate::access::Action;
use crate::call::Call;
use crate::problem::REST_PROXY_JSON;
use crate::routes::Route;
use crate::{body, reply};

const JSON_FORMAT: &str = "application/vnd.kafka.json.v2+json";
const BINARY_FORMAT: &str = "application/vnd.kafka.binary.v2+json";
/// A reply takes up to 80 bytes a record, and must fit Lambda's limit.
const RECORDS_MAX: usize = 50_000;

#[derive(Clone, Copy)]
enum Answer {
    EveryRecord,
    /// For producers that read only a few kilobytes of a reply, and send again if there is more.
    LastRecord,
}

pub(super) fn routes() -> Vec<Route> {
    let (full, short) = (|call| produce(call, Answer::EveryRecord), |call| produce(call, Answer::LastRecord));
    vec![
        Route::new(Method::GET, "/topics", list),
        Route::new(Method::POST, "/topics/{topic}", full).with_query(intake::QUERY),
        Route::new(Method::POST, "/topics/{topic}/partitions/{partition}", full).with_query(intake::QUERY),
        Route::new(Method::POST, "/short/topics/{topic}", short).with_query(intake::QUERY),
        Route::new(Method::POST, "/short/topics/{topic}/partitions/{partition}", short).with_query(intake::QUERY),
    ]
}

async fn list(call: Call) -> Result<Response> {
    let topics = call.permit_anyone().list_topics().await?;
    let names: Vec<_> = topics.iter().map(|topic| &topic.name).filter(|name| call.caller.may_see_topic(name)).collect();
    Ok(reply::of(StatusCode::OK, REST_PROXY_JSON, reply::to_json(&names)))
}

/// The schema fields mean nothing in these two formats.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Request<'a> {
    #[serde(borrow, deserialize_with = "capped")]
    records: Vec<&'a RawValue>,
    #[serde(rename = "key_schema")]
    _key_schema: Option<IgnoredAny>,
    #[serde(rename = "key_schema_id")]
    _key_schema_id: Option<IgnoredAny>,
    #[serde(rename = "value_schema")]
    _value_schema: Option<IgnoredAny>,
    #[serde(rename = "value_schema_id")]
    _value_schema_id: Option<IgnoredAny>,
}

/// Keeps one record past the limit, so that the limit's own check fails.
fn capped<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<&'de RawValue>, D::Error> {
    input.deserialize_seq(json::CappedList::new(RECORDS_MAX, "a list of records"))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Fields<'a> {
    #[serde(borrow)]
    key: Option<&'a RawValue>,
    value: Option<&'a RawValue>,
    partition: Option<u32>,
}

#[derive(Serialize)]
struct Offset {
    partition: u32,
    offset: u64,
    error_code: (),
    error: (),
}

#[derive(Serialize)]
struct Offsets {
    offsets: Vec<Offset>,
    key_schema_id: (),
    value_schema_id: (),
}

async fn produce(call: Call, answer: Answer) -> Result<Response> {
    let topic = call.param("topic");
    let log = call.permit(Action::Produce, [topic])?;
    super::refuse_idempotency_key(&call)?;
    let append = Append::records(topic, read_records(&call)?);
    if let Some(accepted) = intake::offer(&call, log, &append).await? {
        return Ok(accepted);
    }
    let (_, placements) = log.produce_placed(&append).await?;
    let skipped = match answer {
        Answer::EveryRecord => 0,
        Answer::LastRecord => placements.len().saturating_sub(1),
    };
    let offset = |Placement { partition, offset }| Offset { partition, offset, error_code: (), error: () };
    let offsets = placements.into_iter().skip(skipped).map(offset).collect();
    let offsets = Offsets { offsets, key_schema_id: (), value_schema_id: () };
    Ok(reply::of(StatusCode::OK, REST_PROXY_JSON, reply::to_json(&offsets)))
}

fn read_records(call: &Call) -> Result<Vec<NewRecord>> {
    let read: fn(&str, &RawValue) -> Result<Bytes> = match body::content_type(call.headers()).as_str() {
        JSON_FORMAT => compact,
        BINARY_FORMAT => from_base64,
        _ => return Err(body::unsupported(call.headers(), &format!("{JSON_FORMAT} or {BINARY_FORMAT}"))),
    };
    let default_partition = call.optional_param("partition").map(|_| call.partition()).transpose()?;
    let body = call.body()?;
    let request: Request = json::parse(&body)?;
    if request.records.len() > RECORDS_MAX {
        return Err(Error::too_large(format!("a REST Proxy request may hold at most {RECORDS_MAX} records")));
    }
    let convert = |raw: &RawValue| {
        let fields: Fields = json::parse(raw.get().as_bytes())?;
        Ok(NewRecord {
            key: fields.key.map(|key| read("key", key)).transpose()?,
            value: fields.value.map(|value| read("value", value)).transpose()?,
            partition: fields.partition.or(default_partition),
            ..NewRecord::default()
        })
    };
    let records = request.records.into_iter().enumerate();
    records.map(|(index, raw)| convert(raw).map_err(|error: Error| error.in_record(index))).collect()
}

fn from_base64(field: &str, raw: &RawValue) -> Result<Bytes> {
    let text: String = serde_json::from_str(raw.get())
        .map_err(|_| Error::malformed(format!("in the binary format, {field} must be a base64 string")))?;
    json::from_base64(field, &text)
}

/// Drops spaces and needless escapes, as the REST Proxy does, so that a key hashes the same however it was spelled.
/// Numbers keep their digits.
fn compact(field: &str, raw: &RawValue) -> Result<Bytes> {
    let json = raw.get().as_bytes();
    if json::is_too_deep(json) {
        return Err(Error::invalid(format!("the {field} nests more than {} deep", limits::JSON_DEPTH)));
    }
    let (mut out, mut at) = (Vec::with_capacity(json.len()), 0);
    while let Some(byte) = json.get(at) {
        let start = at;
        at += 1;
        if *byte != b'"' {
            out.extend((!byte.is_ascii_whitespace()).then_some(*byte));
            continue;
        }
        let mut has_escapes = false;
        while let Some(byte) = json.get(at).filter(|byte| **byte != b'"') {
            has_escapes |= *byte == b'\\';
            at += 1 + usize::from(*byte == b'\\');
        }
        at += 1;
        let string = &json[start..at.min(json.len())];
        match has_escapes.then(|| serde_json::from_slice::<String>(string)) {
            Some(Ok(text)) => json::write_text(&mut out, &text),
            _ => out.extend_from_slice(string),
        }
    }
    Ok(out.into())
}
