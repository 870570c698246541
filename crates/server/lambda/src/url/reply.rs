//! An HTTP response, as a Function URL's reply.

use std::collections::BTreeMap;

use axum::body::Body;
use http::Response;
use http_body_util::{BodyExt, Limited};
use serde::Serialize;
use wadi_api::{Code, Error, Result, limits};

/// Room for the headers and the JSON around them.
const ENVELOPE_BYTES: usize = 16 * 1024;
pub const BODY_BYTES_MAX: usize = (limits::LAMBDA_PAYLOAD_BYTES - ENVELOPE_BYTES) / 4 * 3;

/// Every body goes as base64. As text, a binary one would be corrupted, and escaping could double a JSON one.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct UrlReply {
    status_code: u16,
    headers: BTreeMap<String, String>,
    body: String,
    is_base64_encoded: bool,
}

impl UrlReply {
    pub async fn collect(response: Response<Body>) -> Result<Self> {
        let (head, body) = response.into_parts();
        let body = Limited::new(body, BODY_BYTES_MAX).collect().await.map_err(|error| {
            Error::new(Code::Internal, format!("the reply cannot pass through Lambda: {error}")).maybe_written()
        })?;
        let joined = |name| {
            let values = head.headers.get_all(name).iter().map(|value| String::from_utf8_lossy(value.as_bytes()));
            values.collect::<Vec<_>>().join(", ")
        };
        let headers = head.headers.keys().map(|name| (name.to_string(), joined(name))).collect();
        Ok(Self::new(head.status.as_u16(), headers, &body.to_bytes()))
    }

    pub fn problem(error: &Error) -> Self {
        let status = http::StatusCode::from_u16(error.code.status()).unwrap_or_default();
        let mut body = serde_json::json!(error);
        body["type"] = "about:blank".into();
        body["title"] = status.canonical_reason().into();
        body["status"] = status.as_u16().into();
        let headers = [("content-type".into(), "application/problem+json".into())];
        Self::new(status.as_u16(), headers.into(), body.to_string().as_bytes())
    }

    fn new(status_code: u16, headers: BTreeMap<String, String>, body: &[u8]) -> Self {
        Self { status_code, headers, body: base64_simd::STANDARD.encode_to_string(body), is_base64_encoded: true }
    }
}
