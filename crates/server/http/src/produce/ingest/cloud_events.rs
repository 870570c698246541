//! CloudEvents, from their HTTP binding to their Kafka binding.

use bytes::Bytes;
use http::HeaderMap;
use percent_encoding::percent_decode;
use wadi_api::json::{self, Field};
use wadi_api::{Error, NewRecord, Result};

use super::text_header;
use crate::body;

const STRUCTURED: &str = "application/cloudevents";
const BATCH: &str = "application/cloudevents-batch+json";
/// The attribute that the Kafka binding makes the record's key.
const KEY: &str = "partitionkey";

/// `None` if the request holds no CloudEvent. `whole` gives the body as one record, with its content type.
pub fn read(
    headers: &HeaderMap,
    body: &Bytes,
    splits: bool,
    whole: impl Fn() -> NewRecord,
) -> Result<Option<Vec<NewRecord>>> {
    let content_type = body::content_type(headers);
    Ok(if content_type == BATCH && splits {
        let events =
            json::parse_array(body).ok_or_else(|| Error::malformed(format!("{BATCH} must be a JSON array")))??;
        let headers = vec![text_header("content-type", "application/cloudevents+json")];
        Some(events.into_iter().map(|event| structured(NewRecord { headers: headers.clone(), ..event })).collect())
    } else if content_type.starts_with(STRUCTURED) {
        Some(vec![structured(whole())])
    } else {
        headers.contains_key("ce-specversion").then(|| vec![binary(headers, whole())])
    })
}

fn structured(event: NewRecord) -> NewRecord {
    let value = event.value.as_deref().filter(|_| event.check_limits().is_ok());
    NewRecord { key: value.and_then(|value| Field::new(KEY.into()).find(value).ok()?), ..event }
}

fn binary(headers: &HeaderMap, mut event: NewRecord) -> NewRecord {
    for (name, value) in headers {
        let Some(attribute) = name.as_str().strip_prefix("ce-") else { continue };
        let header = text_header(&format!("ce_{attribute}"), percent_decode(value.as_bytes()).collect::<Vec<_>>());
        if attribute == KEY {
            event.key.clone_from(&header.value);
        }
        event.headers.push(header);
    }
    // An event with no data is a tombstone.
    NewRecord { value: event.value.filter(|data| !data.is_empty()), ..event }
}
