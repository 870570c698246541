//! Failed replies.

use axum::response::Response;
use http::{HeaderValue, StatusCode, header};
use serde::Serialize;
use wadi_api::{Code, Error};

use crate::reply;

/// A reply can hold thousands of errors, and must still fit Lambda's limit.
const DETAIL_BYTES: usize = 640;
const RETRY_AFTER_MS: u64 = 250;
pub(crate) const REST_PROXY_JSON: &str = "application/vnd.kafka.v2+json";

#[derive(Clone, Copy)]
pub(crate) enum Style {
    /// RFC 9457.
    Problem,
    RestProxy,
}

impl Style {
    pub fn of(path: &str) -> Self {
        let path = path.strip_prefix("/short").unwrap_or(path);
        if path == "/topics" || path.starts_with("/topics/") { Self::RestProxy } else { Self::Problem }
    }
}

#[derive(Serialize)]
struct Problem<'a> {
    r#type: &'static str,
    title: &'static str,
    status: u16,
    #[serde(flatten)]
    error: &'a Error,
}

#[derive(Serialize)]
struct RestProxyError<'a> {
    error_code: u16,
    message: &'a str,
    #[serde(flatten)]
    error: &'a Error,
}

/// An error as it goes to the caller, alone or as one result among many.
pub(crate) fn finish(mut error: Error, request_id: &str) -> Error {
    if error.detail.len() > DETAIL_BYTES {
        error.detail.truncate(error.detail.floor_char_boundary(DETAIL_BYTES));
        error.detail.push('…');
    }
    if matches!(error.code, Code::Overloaded | Code::Unavailable) {
        error.facts.retry_after_ms.get_or_insert(RETRY_AFTER_MS);
    }
    error.with(|facts| facts.request_id = Some(request_id.into()))
}

/// Like [`finish`], for an error inside a successful reply, which the request's own log line does not show.
pub(crate) fn finish_part(error: Error, request_id: &str) -> Error {
    if error.code.status() >= 500 {
        tracing::error!(code = error.code.name(), "failed in part");
    }
    finish(error, request_id)
}

pub(crate) fn render(error: Error, request_id: &str, style: Style) -> Response {
    let error = &finish(error, request_id);
    let status = StatusCode::from_u16(error.code.status()).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    let mut response = match style {
        Style::Problem => {
            let title = status.canonical_reason().unwrap_or("Error");
            let problem = Problem { r#type: "about:blank", title, status: status.as_u16(), error };
            reply::of(status, "application/problem+json", reply::to_json(&problem))
        }
        Style::RestProxy => {
            let error_code = match error.code {
                Code::Unauthenticated => 40101,
                Code::Forbidden => 40301,
                Code::UnknownTopic => 40401,
                Code::UnknownPartition => 40402,
                _ if status.is_server_error() => 50002 + u16::from(error.retriable),
                _ => status.as_u16(),
            };
            let status = if status.is_server_error() { StatusCode::INTERNAL_SERVER_ERROR } else { status };
            let body = RestProxyError { error_code, message: &error.detail, error };
            reply::of(status, REST_PROXY_JSON, reply::to_json(&body))
        }
    };
    if let Some(ms) = error.facts.retry_after_ms {
        response.headers_mut().insert(header::RETRY_AFTER, ms.div_ceil(1000).max(1).into());
    }
    if error.code == Code::Unauthenticated {
        // A Basic challenge would have browsers remember the key, and send it for any site's forms.
        response.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer realm=\"wadi\""));
    }
    response
}
