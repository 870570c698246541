//! Registering a consumer, or finding it registered.

use std::time::Duration;

use tokio::time::{Instant, sleep};
use wadi_api::{Code, Error, Result};

use super::retry::{PAUSE, retried, with_timeout};
use crate::stream::{CONSUMERS, Registration, Source};

/// Only five consumers can be in creation at once, so twenty that start together queue.
const ACTIVE_WITHIN: Duration = Duration::from_secs(180);
/// Kinesis has one error for its rate and for its quota, and the quota depends on the account.
const REFUSALS_WHEN_FULL: u32 = 5;
const NAME_BYTES: usize = 128;

pub fn check_name(consumer: &str) -> Result<()> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || matches!(c, '.' | '_' | '-');
    if (1..=NAME_BYTES).contains(&consumer.len()) && consumer.chars().all(allowed) {
        return Ok(());
    }
    Err(Error::invalid(format!("a consumer's name must be 1 to {NAME_BYTES} letters, digits, '.', '_' and '-'")))
}

/// The ARN of the active consumer of this name.
pub async fn register(source: &dyn Source, consumer: &str) -> Result<String> {
    let (started, mut refusals, mut last_error) = (Instant::now(), 0, None);
    while started.elapsed() < ACTIVE_WITHIN {
        let attempt = match retried(|| source.registration(consumer)).await? {
            Registration::Active(arn) => return Ok(arn),
            Registration::Changing => Ok(()),
            Registration::Absent => with_timeout(source.register(consumer)).await,
        };
        match &attempt {
            Err(error) if error.code == Code::Overloaded => {
                let count = retried(|| source.consumer_count()).await?;
                refusals = if count >= CONSUMERS { refusals + 1 } else { 0 };
                if refusals == REFUSALS_WHEN_FULL {
                    return Err(full(source.name(), consumer, count));
                }
            }
            Err(error) if !error.retriable && error.code != Code::Conflict => return Err(error.clone()),
            _ => {}
        }
        last_error = attempt.err();
        sleep(PAUSE).await;
    }
    let why = last_error.map_or_else(|| "it is still being created or deleted".into(), |error| error.detail);
    Err(Error::unavailable(format!("consumer {consumer:?} is not active after {ACTIVE_WITHIN:?}: {why}")))
}

fn full(stream: &str, consumer: &str, count: u32) -> Error {
    let detail = format!(
        "cannot register consumer {consumer:?}: stream {stream:?} has {count}, and Kinesis allows {CONSUMERS} for each \
         stream (50 with On-demand Advantage); reuse an idle consumer's name, remove one with \
         `aws kinesis deregister-stream-consumer`, or pull, which has no such limit"
    );
    Error::new(Code::Conflict, detail)
}
