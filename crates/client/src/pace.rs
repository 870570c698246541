//! When a reader that has reached the end looks again.

use std::time::Duration;

use tokio::time::Instant;
use wadi_api::limits;

/// After this many paces of quiet, a reader looks this many times in the length of the quiet.
const QUIET_SHARE: u32 = 10;
const SLOWEST: Duration = Duration::from_secs(10);
/// About the longest that a look takes.
const LOOK: Duration = Duration::from_millis(500);
/// How long a call that waits for records lasts, whichever side does the waiting.
pub(crate) const WAIT: Duration = Duration::from_millis(limits::WAIT_MS);

/// What one look found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Found {
    Nothing,
    /// Records up to the end, or other news.
    Something,
    Backlog,
}

impl Found {
    pub fn of(has_news: bool, has_more: bool) -> Self {
        match (has_news, has_more) {
            (_, true) => Self::Backlog,
            (true, _) => Self::Something,
            _ => Self::Nothing,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Pacer {
    /// As the last reply gave it.
    pace: Option<Duration>,
    next_look: Instant,
    last_news: Instant,
}

impl Default for Pacer {
    fn default() -> Self {
        Self { pace: None, next_look: Instant::now(), last_news: Instant::now() }
    }
}

impl Pacer {
    /// `started` is when the look was sent, so that slow replies do not stretch the pace.
    pub fn note(&mut self, started: Instant, pace: Duration, found: Found) {
        if found != Found::Nothing {
            self.last_news = started;
        }
        let quiet = started.saturating_duration_since(self.last_news);
        let is_eager = found == Found::Backlog || pace.is_zero();
        let rest = if is_eager { Duration::ZERO } else { pace.max((quiet / QUIET_SHARE).min(SLOWEST)) };
        (self.pace, self.next_look) = (Some(pace), started + rest);
    }

    /// Whether the server should do the waiting. Until a reply has given the pace, it should not.
    pub fn long_polls(&self) -> bool {
        self.pace == Some(Duration::ZERO)
    }

    /// What to ask the server to wait, if the caller has not said.
    pub fn wait(&self) -> Duration {
        if self.long_polls() { WAIT } else { Duration::ZERO }
    }

    pub fn next_look(&self) -> Instant {
        self.next_look
    }

    /// Whether a look is under way or coming within one pace, which a commit can ride on.
    pub fn looks_soon(&self) -> bool {
        let (now, pace) = (Instant::now(), self.pace.unwrap_or_default());
        now < self.next_look + pace.min(LOOK) && self.next_look <= now + pace
    }
}
