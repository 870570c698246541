//! The intake on an SQS standard queue.

use std::time::Duration;

use async_trait::async_trait;
use aws_sdk_sqs::config::retry::RetryConfig;
use wadi_api::{Code, Error, Result};
use wadi_intake::Intake;

use crate::SdkConfig;
use crate::failure::{Kind, within};

const SEND_TIME: Duration = Duration::from_secs(5);

pub struct SqsIntake {
    client: aws_sdk_sqs::Client,
    url: String,
}

impl SqsIntake {
    pub fn new(aws: &SdkConfig, url: &str) -> Self {
        let config = aws_sdk_sqs::config::Builder::from(aws).retry_config(RetryConfig::disabled()).build();
        Self { client: aws_sdk_sqs::Client::from_conf(config), url: url.into() }
    }
}

#[async_trait]
impl Intake for SqsIntake {
    /// Sent once: a second copy would have another message id, and so its records other ids.
    async fn send(&self, body: String) -> Result<()> {
        let sent = within(SEND_TIME, self.client.send_message().queue_url(&self.url).message_body(body).send()).await;
        sent.map(drop).map_err(|failure| {
            let detail = format!("the intake's queue: {}", failure.message);
            match failure.kind {
                Kind::Throttled => Error::new(Code::Overloaded, detail).not_written(),
                Kind::Refused => Error::new(Code::Internal, detail).not_written(),
                Kind::Unknown => Error::unavailable(detail).maybe_written(),
            }
        })
    }
}
