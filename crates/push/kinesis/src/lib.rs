//! Kinesis Data Streams, as the bridge's sink and a subscriber's source.
//!
//! The SDK's own retries are off: callers pace their attempts to Kinesis's limits.

mod failure;
mod sink;
mod source;

use std::sync::Arc;

use aws_config::SdkConfig;
use aws_config::retry::RetryConfig;
use aws_sdk_kinesis::Client;
use aws_sdk_kinesis::config::{Builder, StalledStreamProtectionConfig};
use tokio::sync::OnceCell;

/// One existing stream.
#[derive(Clone, Debug)]
pub struct Kinesis {
    client: Client,
    name: String,
    /// As the caller gave it, if it did.
    given_arn: Option<String>,
    found_arn: Arc<OnceCell<String>>,
}

impl Kinesis {
    /// `stream` is a name or an ARN. Makes no call.
    pub fn new(config: &SdkConfig, stream: &str) -> Self {
        let config = Builder::from(config)
            .retry_config(RetryConfig::disabled())
            // An idle subscription is not a stalled download.
            .stalled_stream_protection(StalledStreamProtectionConfig::disabled());
        let in_arn = stream.strip_prefix("arn:").and_then(|arn| arn.split_once(":stream/"));
        Self {
            client: Client::from_conf(config.build()),
            name: in_arn.map_or(stream, |(_, name)| name).into(),
            given_arn: in_arn.map(|_| stream.into()),
            found_arn: Arc::default(),
        }
    }

    /// Fails if the stream cannot be found.
    pub async fn check(&self) -> wadi_api::Result<()> {
        self.summary().await.map(drop)
    }

    /// The name to send, unless the ARN goes in its place.
    fn given_name(&self) -> Option<String> {
        self.given_arn.is_none().then(|| self.name.clone())
    }
}
