//! What functions and queues share: their clients, and the meaning of AWS's errors.

use std::error::Error;
use std::time::Duration;

use aws_sdk_sqs::config::Region;
use aws_sdk_sqs::config::http::HttpResponse;
use aws_sdk_sqs::config::retry::RetryConfig;
use aws_sdk_sqs::config::timeout::TimeoutConfig;
use aws_sdk_sqs::error::{ProvideErrorMetadata, SdkError};
use wadi_aws::SdkConfig;
use wadi_groups::trigger::{Failure, Reply};

use crate::http::causes;
use crate::reply;

/// Parts of the codes of errors that no record causes, and that can come with a status such as 400 or 502.
const UNAVAILABLE: [&str; 9] =
    ["throttl", "denied", "kms", "nonexistent", "doesnotexist", "notready", "conflict", "token", "signature"];

/// The SDK's retries are off, since the worker has its own.
pub struct Clients {
    pub lambda: aws_sdk_lambda::Client,
    pub sqs: aws_sdk_sqs::Client,
}

impl Clients {
    pub fn new(aws: &SdkConfig) -> Self {
        let aws = aws.to_builder().retry_config(RetryConfig::disabled()).build();
        Self { lambda: aws_sdk_lambda::Client::new(&aws), sqs: aws_sdk_sqs::Client::new(&aws) }
    }
}

pub fn region(arn: &str) -> Region {
    Region::new(arn.split(':').nth(3).unwrap_or_default().to_owned())
}

pub fn timeouts(connect_time: Duration) -> TimeoutConfig {
    TimeoutConfig::builder().connect_timeout(connect_time).build()
}

pub fn is_unavailable(code: &str) -> bool {
    UNAVAILABLE.iter().any(|part| code.to_lowercase().contains(part))
}

pub fn reply_to<E>(service: &str, error: &SdkError<E, HttpResponse>, now_ms: i64) -> Reply
where
    E: ProvideErrorMetadata + Error + 'static,
{
    // AWS does not drop a connection because of what a record holds.
    let SdkError::ServiceError(answer) = error else {
        return Reply::Unavailable(Failure::new(format!("cannot reach {service}: {}", causes(error))));
    };
    let (status, code) = (answer.raw().status().as_u16(), error.code().unwrap_or("with no code"));
    let what = format!("{service} answered {status} {code}");
    let kind = if reply::is_unavailable(status) || is_unavailable(code) { Reply::Unavailable } else { Reply::Failed };
    // A denial starts with the caller's long ARN, which would crowd out what was denied.
    let message = error.message().unwrap_or_default();
    let message = &message[message.find("not authorized").unwrap_or(0)..];
    kind(Failure {
        reason: reply::with_excerpt(&what, message.as_bytes()),
        retry_after_ms: reply::retry_after_ms(answer.raw().headers().get("retry-after"), now_ms),
    })
}
