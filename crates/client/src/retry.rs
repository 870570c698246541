//! How long to wait before another attempt.

use std::time::Duration;

use wadi_api::Error;
use wadi_util::{Backoff, jitter_ms};

const RETRY_AFTER_MAX_MS: u64 = 60 * 60 * 1000;

/// Never less than the server asked for, so that wait is jittered upwards.
pub(crate) fn pause(failures: u32, error: &Error, random: u64) -> Duration {
    let mut backoff = Backoff::doubling(50, 5_000);
    let own = (0..failures.clamp(1, 16)).fold(Duration::ZERO, |_, _| backoff.next(random));
    let asked_ms = error.facts.retry_after_ms.unwrap_or(0).min(RETRY_AFTER_MAX_MS);
    own.max(Duration::from_millis(asked_ms / 2 + jitter_ms(asked_ms, random)))
}

/// Keeps a setting such as `Duration::MAX` from overflowing a deadline.
pub(crate) fn bounded(duration: Duration) -> Duration {
    duration.min(Duration::from_secs(10 * 365 * 24 * 60 * 60))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_double_up_to_five_seconds_and_never_undercut_retry_after() {
        let range_ms = |failures, retry_after_ms| {
            let mut error = Error::unavailable("");
            error.facts.retry_after_ms = retry_after_ms;
            let pauses = (0..5_000).map(|random| pause(failures, &error, random).as_millis());
            (pauses.clone().min().unwrap(), pauses.max().unwrap())
        };
        assert_eq!([1, 2, u32::MAX].map(|failures| range_ms(failures, None)), [(25, 50), (50, 100), (2_500, 5_000)]);
        assert_eq!(range_ms(1, Some(7_001)), (7_001, 10_501));
        assert_eq!(range_ms(1, Some(u64::MAX)).1, 90 * 60 * 1000);
    }
}
