//! Successful replies.

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use http::{HeaderValue, StatusCode, header};
use serde::Serialize;

pub(crate) const JSON: &str = "application/json";

pub(crate) fn of(status: StatusCode, content_type: &'static str, body: impl Into<Body>) -> Response {
    (status, [(header::CONTENT_TYPE, HeaderValue::from_static(content_type))], body.into()).into_response()
}

/// Ends with a newline, for the sake of a terminal.
pub(crate) fn to_json(value: &impl Serialize) -> Vec<u8> {
    let mut json = serde_json::to_vec(value).expect("replies have string keys");
    json.push(b'\n');
    json
}

pub(crate) fn json(value: &impl Serialize) -> Response {
    of(StatusCode::OK, JSON, to_json(value))
}

pub(crate) fn created(value: &impl Serialize) -> Response {
    of(StatusCode::CREATED, JSON, to_json(value))
}

pub(crate) fn no_content() -> Response {
    StatusCode::NO_CONTENT.into_response()
}

/// Tells the caller how often to call.
pub(crate) fn paced(mut response: Response, pace_ms: u64) -> Response {
    response.headers_mut().insert(wadi_api::topic::PACE_HEADER, pace_ms.into());
    response
}
