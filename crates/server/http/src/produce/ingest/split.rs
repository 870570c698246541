//! Cutting a body into records.

use bytes::Bytes;
use http::HeaderMap;
use serde::de::IgnoredAny;
use wadi_api::{Error, NewRecord, Result, json, limits};

use crate::body::{self, Media};

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// `None` if the body is one record.
pub fn split(headers: &HeaderMap, body: &Bytes) -> Result<Option<Vec<NewRecord>>> {
    let (media, content_type) = (Media::of(headers), body::content_type(headers));
    if matches!(media, Media::Frame | Media::Other) && !content_type.ends_with("+json") {
        return Ok(None);
    }
    if !content_type.is_empty() {
        body::check_uncompressed(body)?;
    }
    if media == Media::Ndjson {
        return json::parse_ndjson(body).map(Some);
    }
    if let Some(elements) = json::parse_array(body) {
        return elements.map(Some);
    }
    let text = body.slice(if body.starts_with(BYTE_ORDER_MARK) { BYTE_ORDER_MARK.len() } else { 0 }..);
    let is_json = |bytes: &[u8]| serde_json::from_slice::<IgnoredAny>(bytes).is_ok();
    let has_lines = text.trim_ascii().contains(&b'\n');
    // SNS sends indented JSON as plain text, and several shippers send NDJSON as JSON.
    match content_type.as_str() {
        _ if has_lines && is_json(&text) => Ok(None),
        // Text in UTF-16 cannot be cut at a byte.
        "text/plain" if !text.contains(&0) => lines(&text).map(Some),
        _ if has_lines
            && text.split(|byte| *byte == b'\n').all(|line| line.trim_ascii().is_empty() || is_json(line)) =>
        {
            json::parse_ndjson(body).map(Some)
        }
        _ => Ok(None),
    }
}

/// LF, CRLF and CR each end a line, and empty lines are skipped.
fn lines(text: &Bytes) -> Result<Vec<NewRecord>> {
    let lines = text.split(|byte| matches!(byte, b'\n' | b'\r')).filter(|line| !line.is_empty());
    let records: Vec<_> =
        lines.take(limits::REQUEST_RECORDS + 1).map(|line| NewRecord::new(text.slice_ref(line))).collect();
    if records.len() > limits::REQUEST_RECORDS {
        return Err(Error::too_large(format!("a request may hold at most {} lines", limits::REQUEST_RECORDS)));
    }
    Ok(records)
}
