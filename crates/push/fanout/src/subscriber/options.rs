//! What a subscriber can be told.

use std::time::Duration;

#[derive(Clone, Debug)]
#[must_use]
pub struct SubscriberOptions {
    pub(super) check_every: Duration,
}

impl Default for SubscriberOptions {
    fn default() -> Self {
        Self { check_every: Duration::from_secs(10) }
    }
}

impl SubscriberOptions {
    /// How often the log is asked for its end offsets. A record that the stream fails to bring is fetched within two
    /// such periods. The default is 10 s.
    pub fn check_every(self, period: Duration) -> Self {
        Self { check_every: period.clamp(Duration::from_millis(100), Duration::from_secs(24 * 60 * 60)) }
    }
}
