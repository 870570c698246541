//! Request bodies: their size, encoding and media type.

use std::time::Duration;

use axum::body::{Body, HttpBody};
use bytes::Bytes;
use http::{HeaderMap, header};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use wadi_api::batch::Compression;
use wadi_api::{Code, Error, Result, frame, limits};
use wadi_core::env::Env;

use crate::call::quote;

const UPLOAD_MS: i64 = 120_000;
const DISCARD_TIME: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Media {
    Json,
    /// None, or what curl and browsers send when they are not told. It is read as JSON.
    Unstated,
    Ndjson,
    Frame,
    Other,
}

impl Media {
    pub fn of(headers: &HeaderMap) -> Self {
        match content_type(headers).as_str() {
            "application/json" => Self::Json,
            "" | "application/x-www-form-urlencoded" | "text/plain" => Self::Unstated,
            "application/x-ndjson" | "application/ndjson" | "application/jsonl" | "application/jsonlines" => {
                Self::Ndjson
            }
            frame::MEDIA_TYPE => Self::Frame,
            _ => Self::Other,
        }
    }

    /// Receipts hold a hash of this, so it must not change.
    pub fn name(self) -> &'static str {
        match self {
            Self::Json | Self::Unstated => "application/json",
            Self::Ndjson => "application/x-ndjson",
            Self::Frame => frame::MEDIA_TYPE,
            Self::Other => "",
        }
    }
}

/// A media type without its parameters.
pub(crate) fn essence(media_type: &str) -> &str {
    media_type.split(';').next().unwrap_or("").trim()
}

pub(crate) fn content_type(headers: &HeaderMap) -> String {
    let stated = headers.get(header::CONTENT_TYPE).map(|value| String::from_utf8_lossy(value.as_bytes()));
    essence(&stated.unwrap_or_default()).to_ascii_lowercase()
}

pub(crate) fn unsupported(headers: &HeaderMap, supported: &str) -> Error {
    let detail = format!("Content-Type must be {supported}, not {}", quote(&content_type(headers)));
    Error::new(Code::UnsupportedMediaType, detail)
}

pub(crate) async fn read(env: &Env, headers: &HeaderMap, body: &mut Body) -> Result<Bytes> {
    let most = limits::REQUEST_BYTES;
    let too_large = || Error::too_large(format!("a body may have at most {most} bytes; split it, or compress it"));
    let stated = headers.get(header::CONTENT_LENGTH).and_then(|length| length.to_str().ok()?.parse().ok());
    if stated.unwrap_or(0).max(body.size_hint().lower()) > most as u64 {
        return Err(too_large());
    }
    match env.until(env.now_ms() + UPLOAD_MS, Limited::new(body, most).collect()).await {
        Some(Ok(collected)) => Ok(collected.to_bytes()),
        Some(Err(error)) if error.is::<LengthLimitError>() => Err(too_large()),
        Some(Err(_)) => Err(Error::malformed("the body was cut short")),
        None => Err(Error::malformed(format!("the body did not arrive within {} s", UPLOAD_MS / 1000))),
    }
}

/// Takes in a refused body while the reply goes out. A caller that is cut off in mid-send never sees the reply.
pub(crate) fn discard(body: Body) {
    let mut body = Limited::new(body, limits::DECOMPRESSED_BYTES);
    tokio::spawn(tokio::time::timeout(DISCARD_TIME, async move { while let Some(Ok(_)) = body.frame().await {} }));
}

pub(crate) fn decode(headers: &HeaderMap, body: Bytes) -> Result<Bytes> {
    let stated = headers.get_all(header::CONTENT_ENCODING).iter().map(|one| String::from_utf8_lossy(one.as_bytes()));
    let encoding = stated.collect::<Vec<_>>().join(",").to_ascii_lowercase();
    let most = limits::DECOMPRESSED_BYTES;
    let plain = match encoding.trim() {
        "" | "identity" => return Ok(body),
        "gzip" | "x-gzip" => Compression::Gzip.decompress(body, most),
        "zstd" => Compression::Zstd.decompress(body, most),
        "snappy" => Compression::Snappy.decompress(body, most),
        "deflate" => Compression::inflate(&body, most),
        other => {
            let detail = format!("Content-Encoding must be deflate, snappy, gzip or zstd, not {}", quote(other));
            return Err(Error::new(Code::UnsupportedMediaType, detail));
        }
    };
    plain.map_err(|error| match error.code {
        Code::CorruptBatch => Error::malformed(error.detail),
        _ => error,
    })
}

/// For a body that should be text or a frame.
pub(crate) fn check_uncompressed(body: &[u8]) -> Result<()> {
    let encoding = match body {
        [0x1f, 0x8b, ..] => "gzip",
        [0x28, 0xb5, 0x2f, 0xfd, ..] => "zstd",
        _ => return Ok(()),
    };
    Err(Error::malformed(format!("the body is compressed; send it with Content-Encoding: {encoding}")))
}
