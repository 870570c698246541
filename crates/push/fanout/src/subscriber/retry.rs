//! Retries and time limits for calls to the stream.

use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};
use wadi_api::{Error, Result};

/// How long an unbroken run of failures is retried.
pub const RETRY_FOR: Duration = Duration::from_secs(60);
const CALL_TIMEOUT: Duration = Duration::from_secs(15);
/// Control calls are limited to a few a second, shared with every other subscriber.
pub const PAUSE: Duration = Duration::from_secs(1);

pub async fn with_timeout<T>(call: impl Future<Output = Result<T>>) -> Result<T> {
    timeout(CALL_TIMEOUT, call).await.unwrap_or_else(|_| Err(Error::unavailable("Kinesis did not answer in time")))
}

pub async fn retried<T, F: Future<Output = Result<T>>>(mut call: impl FnMut() -> F) -> Result<T> {
    let started = Instant::now();
    loop {
        match with_timeout(call()).await {
            Err(error) if error.retriable && started.elapsed() < RETRY_FOR => {
                tracing::debug!(%error, "retrying");
                sleep(PAUSE).await;
            }
            result => return result,
        }
    }
}
