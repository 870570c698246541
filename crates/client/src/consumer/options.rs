use std::time::Duration;

use wadi_api::limits;

use crate::pace::WAIT;
use crate::retry::bounded;

/// What to do when a position is outside the log, as after retention has passed it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum OutOfRange {
    /// `poll` fails with `offset_out_of_range` until the caller seeks, so that no loss goes unseen.
    #[default]
    Fail,
    Earliest,
    Latest,
}

#[derive(Clone, Debug)]
#[must_use]
pub struct ConsumerOptions {
    pub(super) wait: Option<Duration>,
    pub(super) fetch_bytes: usize,
    pub(super) parallel_fetches: usize,
    pub(super) out_of_range: OutOfRange,
    pub(super) refresh_every: Duration,
    pub(super) stop_at_end: bool,
}

impl Default for ConsumerOptions {
    fn default() -> Self {
        Self {
            wait: None,
            fetch_bytes: limits::FETCH_BYTES,
            parallel_fetches: 4,
            out_of_range: OutOfRange::Fail,
            refresh_every: Duration::from_secs(30),
            stop_at_end: false,
        }
    }
}

impl ConsumerOptions {
    /// Has the server hold a fetch that finds nothing for this long, at most 20 s.
    ///
    /// By default the consumer waits in its own process and looks once a pace, unless the topic's pace is zero.
    pub fn wait(self, wait: Duration) -> Self {
        Self { wait: Some(wait.min(WAIT)), ..self }
    }

    /// The size of one fetch. The default and the most is 4 MiB.
    pub fn fetch_bytes(self, bytes: usize) -> Self {
        Self { fetch_bytes: bytes.clamp(1, limits::FETCH_BYTES), ..self }
    }

    /// How many fetches share a backlog; the default is 4. At the end of the log one covers all partitions.
    pub fn parallel_fetches(self, fetches: usize) -> Self {
        Self { parallel_fetches: fetches.max(1), ..self }
    }

    pub fn out_of_range(self, out_of_range: OutOfRange) -> Self {
        Self { out_of_range, ..self }
    }

    /// How often subscribed topics are checked for new partitions. The default is 30 s.
    pub fn refresh_every(self, period: Duration) -> Self {
        Self { refresh_every: bounded(period).max(Duration::from_millis(10)), ..self }
    }

    /// Reads each partition only to the end offset first seen; see [`Consumer::is_finished`](super::Consumer).
    pub fn stop_at_end(self, stop_at_end: bool) -> Self {
        Self { stop_at_end, ..self }
    }
}
