//! Objects in an S3 bucket, general purpose or directory.

use std::ops::Range;
use std::time::Duration;

use async_trait::async_trait;
use aws_config::SdkConfig;
use aws_sdk_s3::Client;
use aws_sdk_s3::config::retry::RetryConfig;
use aws_sdk_s3::config::{Builder, RequestChecksumCalculation, StalledStreamProtectionConfig};
use aws_sdk_s3::types::{Delete, Object, ObjectIdentifier};
use aws_types::service_config::ServiceConfigKey;
use bytes::Bytes;
use tokio::time::Instant;
use wadi_core::store::{ObjectError, ObjectInfo, ObjectPage, ObjectStore};

use crate::failure::{Failure, Kind, describe, within};

const DELETE_KEYS_MAX: usize = 1000;
const DELETE_TIMEOUT: Duration = Duration::from_secs(8);
/// A reply's claim about its length is trusted this far when reserving memory.
const RESERVE_BYTES_MAX: usize = 256 << 20;

/// Three attempts at the largest request, 4 MiB, fit in 30 s.
fn timeout(bytes: usize) -> Duration {
    Duration::from_secs(4) + Duration::from_millis(bytes as u64 / 1024)
}

#[derive(Clone, Debug)]
pub struct S3Store {
    client: Client,
    bucket: String,
}

fn has_endpoint_override(config: &SdkConfig) -> bool {
    let key = ServiceConfigKey::builder().service_id("S3").env("AWS_ENDPOINT_URL").profile("endpoint_url").build();
    config.endpoint_url().is_some() || key.ok().and_then(|key| config.service_config()?.load_config(key)).is_some()
}

impl S3Store {
    pub fn new(config: &SdkConfig, bucket: impl Into<String>) -> Self {
        let bucket = bucket.into();
        let is_directory_bucket = bucket.ends_with("--x-s3");
        let config = Builder::from(config)
            .force_path_style(has_endpoint_override(config) && !is_directory_bucket)
            .retry_config(RetryConfig::disabled())
            .stalled_stream_protection(StalledStreamProtectionConfig::disabled())
            .request_checksum_calculation(RequestChecksumCalculation::WhenSupported);
        Self { client: Client::from_conf(config.build()), bucket }
    }

    fn error(&self, action: &str, failure: Failure) -> ObjectError {
        match (failure.kind, failure.code.as_str()) {
            (Kind::Throttled, _) => ObjectError::Throttled,
            (_, "NoSuchKey") => ObjectError::NotFound,
            (_, "InvalidRange") => ObjectError::BadRange,
            _ => ObjectError::Failed(format!("{action} on bucket {}: {}", self.bucket, failure.message)),
        }
    }

    async fn download(&self, key: &str, range: Option<&Range<u64>>) -> Result<Bytes, Failure> {
        let start = Instant::now();
        // S3 ignores a range that it cannot parse, and sends the whole object.
        let header = range.map(|range| format!("bytes={}-{}", range.start, (range.end - 1).min(i64::MAX as u64 - 1)));
        let request = self.client.get_object().bucket(&self.bucket).key(key).set_range(header);
        let mut reply = within(timeout(0), request.send()).await?;
        if let Some(range) = range
            && !reply.content_range().is_some_and(|sent| sent.starts_with(&format!("bytes {}-", range.start)))
        {
            return Err(Failure::new(Kind::Refused, "the reply is not the range that was asked for"));
        }
        let size = reply.content_length().and_then(|size| usize::try_from(size).ok()).unwrap_or(0);
        let read = async {
            let mut body = Vec::with_capacity(size.min(RESERVE_BYTES_MAX));
            while let Some(chunk) = reply.body.next().await {
                body.extend_from_slice(&chunk.map_err(|error| Failure::new(Kind::Unknown, describe(&error)))?);
            }
            Ok(body.into())
        };
        let limit = timeout(size);
        tokio::time::timeout_at(start + limit, read).await.map_err(|_| Failure::timed_out(limit))?
    }

    async fn delete_some(&self, keys: &[String]) -> Result<(), Failure> {
        let objects = keys.iter().map(|key| ObjectIdentifier::builder().key(key).build()).collect::<Result<_, _>>();
        let delete = objects.and_then(|objects| Delete::builder().set_objects(Some(objects)).quiet(true).build());
        let delete = delete.map_err(|error| Failure::new(Kind::Refused, describe(&error)))?;
        let request = self.client.delete_objects().bucket(&self.bucket).delete(delete);
        let reply = within(DELETE_TIMEOUT, request.send()).await?;
        // A reply of 200 still lists the keys that failed.
        let kept: Vec<_> = reply.errors().iter().filter(|error| error.code() != Some("NoSuchKey")).collect();
        let Some(first) = kept.first() else { return Ok(()) };
        let cause = Failure::from_service(first.code().unwrap_or_default(), first.message().unwrap_or_default(), 200);
        let (count, key) = (kept.len(), first.key().unwrap_or_default());
        let message = format!("{count} of {} objects remain, such as {key:?}: {}", keys.len(), cause.message);
        Err(Failure::new(if cause.kind == Kind::Refused { Kind::Refused } else { Kind::Unknown }, message))
    }

    async fn list_page(&self, prefix: &str, token: Option<String>) -> Result<ObjectPage, Failure> {
        let request = self.client.list_objects_v2().bucket(&self.bucket).set_continuation_token(token);
        let request = request.set_prefix((!prefix.is_empty()).then(|| prefix.into()));
        let reply = within(timeout(0), request.send()).await?;
        let next = reply.next_continuation_token.filter(|token| !token.is_empty());
        // A reply of 200 can hold broken XML, so the end of a listing has to be stated.
        if reply.is_truncated != Some(false) && next.is_none() {
            return Err(Failure::new(Kind::Unknown, "the listing was cut short with no way to continue it"));
        }
        let info = |object: Object| Some(ObjectInfo { size: object.size.unwrap_or(0) as u64, key: object.key? });
        Ok(ObjectPage { objects: reply.contents.into_iter().flatten().filter_map(info).collect(), next })
    }
}

#[async_trait]
impl ObjectStore for S3Store {
    async fn put(&self, key: &str, body: Bytes) -> Result<(), ObjectError> {
        let limit = timeout(body.len());
        let request = self.client.put_object().bucket(&self.bucket).key(key).body(body.into());
        // TLS and the signed CRC-32 protect the body, so hashing it as well would only add latency.
        let sent = within(limit, request.customize().disable_payload_signing().send());
        sent.await.map(drop).map_err(|failure| self.error("s3:PutObject", failure))
    }

    async fn get(&self, key: &str, range: Option<Range<u64>>) -> Result<Bytes, ObjectError> {
        if range.as_ref().is_some_and(|range| range.is_empty() || range.start >= i64::MAX as u64) {
            return Err(ObjectError::BadRange);
        }
        self.download(key, range.as_ref()).await.map_err(|failure| self.error("s3:GetObject", failure))
    }

    async fn delete(&self, keys: &[String]) -> Result<(), ObjectError> {
        for keys in keys.chunks(DELETE_KEYS_MAX) {
            self.delete_some(keys).await.map_err(|failure| self.error("s3:DeleteObject", failure))?;
        }
        Ok(())
    }

    async fn list(&self, prefix: &str, token: Option<String>) -> Result<ObjectPage, ObjectError> {
        self.list_page(prefix, token).await.map_err(|failure| self.error("s3:ListBucket", failure))
    }
}
