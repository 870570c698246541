//! Short retries, for calls that are safe to repeat.

use std::time::Duration;

use crate::failure::{Failure, Kind};

const ATTEMPTS: u32 = 3;
const BACKOFF: Duration = Duration::from_millis(50);

pub async fn retried<T, F>(mut attempt: impl FnMut() -> F) -> Result<T, Failure>
where
    F: Future<Output = Result<T, Failure>>,
{
    let mut doubt = None;
    let mut attempts = 0;
    loop {
        let failure = match attempt().await {
            Ok(done) => return Ok(done),
            Err(failure) => failure,
        };
        attempts += 1;
        match failure.kind {
            Kind::Refused => return Err(failure),
            // Throttling would promise that no attempt took effect.
            Kind::Throttled if attempts == ATTEMPTS => return Err(doubt.unwrap_or(failure)),
            Kind::Unknown if attempts == ATTEMPTS => return Err(failure),
            Kind::Throttled => {}
            Kind::Unknown => doubt = Some(failure),
        }
        tokio::time::sleep((BACKOFF * attempts * attempts).mul_f64(0.5 + fastrand::f64())).await;
    }
}
