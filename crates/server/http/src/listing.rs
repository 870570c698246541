//! Listings, in pages that fit Lambda's reply.

use axum::response::Response;
use http::StatusCode;
use serde::Serialize;
use wadi_api::json::write_text;
use wadi_api::limits;

use crate::call::Call;
use crate::reply;

pub(crate) const QUERY: &[&str] = &["after"];

/// Whether the name comes after those on the pages that the caller has had.
pub(crate) fn is_due(call: &Call, name: &str) -> bool {
    call.query_text("after").is_none_or(|after| name > after)
}

/// `entries` are in order of name. `next` says where to go on, if some did not fit.
pub(crate) fn page<T: Serialize>(call: &Call, field: &str, entries: &[T], name: impl Fn(&T) -> &str) -> Response {
    let mut due = entries.iter().filter(|entry| is_due(call, name(entry))).peekable();
    let (mut out, mut last) = (format!("{{\"{field}\":[").into_bytes(), None);
    while let Some(entry) = due.next_if(|_| out.len() < limits::FETCH_BYTES) {
        out.extend(last.replace(entry).map(|_| b','));
        serde_json::to_writer(&mut out, entry).expect("replies have string keys");
    }
    out.push(b']');
    if let Some(last) = last.filter(|_| due.peek().is_some()) {
        out.extend_from_slice(b",\"next\":");
        write_text(&mut out, name(last));
    }
    out.extend_from_slice(b"}\n");
    reply::of(StatusCode::OK, reply::JSON, out)
}
