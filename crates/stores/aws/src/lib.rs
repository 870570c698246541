//! S3 and DynamoDB stores, and the intake's SQS queue.
//!
//! Each call is sent once, and the log repeats those that are safe to repeat. The SDK's own retries are off. They
//! would hide that an earlier attempt at a write may have landed, and they do not cover a download that breaks off.
//!
//! | Call | May take |
//! |---|---|
//! | S3 put, get, list | 4 s, and 1 s for each MiB |
//! | S3 delete, for each 1,000 keys | 8 s |
//! | DynamoDB read | 4 s |
//! | DynamoDB write | 5 s |
//! | SQS send | 5 s |

mod dynamo;
mod failure;
mod s3;
mod sqs;

use std::time::Duration;

use aws_config::BehaviorVersion;
pub use aws_config::SdkConfig;
use aws_config::timeout::TimeoutConfig;
pub use dynamo::DynamoTable;
pub use s3::S3Store;
pub use sqs::SqsIntake;

/// The Region, credentials and endpoint, from wherever the AWS CLI would find them.
pub async fn load_config() -> SdkConfig {
    let timeouts = TimeoutConfig::builder().connect_timeout(Duration::from_secs(3)).build();
    aws_config::defaults(BehaviorVersion::latest()).timeout_config(timeouts).load().await
}
