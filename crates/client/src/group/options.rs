use std::sync::Arc;
use std::time::Duration;

use wadi_api::fetch::Position;
use wadi_api::group::{DEFAULT_LEASE_MS, Expired};

use crate::pace::WAIT;
use crate::retry::bounded;

/// A change in what a member owns. Each variant with partitions has a topic and their numbers.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum GroupEvent {
    Assigned(Arc<str>, Vec<u32>),
    /// They go to another member once their records are acknowledged. If those are not, they are lost: at a fetch
    /// after two thirds of a lease, and otherwise after five minutes or a lease, whichever is longer.
    Revoking(Arc<str>, Vec<u32>),
    /// They are gone, with all that was delivered committed.
    Released(Arc<str>, Vec<u32>),
    /// They are gone with records uncommitted, which will be delivered again.
    Lost(Arc<str>, Vec<u32>),
    /// The group has more members than partitions, and this one stands by.
    Idle,
    /// Records were deleted before the group read them.
    Expired(Expired),
}

type Listener = Arc<dyn Fn(GroupEvent) + Send + Sync>;

#[derive(Clone)]
#[must_use]
pub struct GroupOptions {
    pub(super) from: Position,
    pub(super) member: Option<String>,
    pub(super) lease: Duration,
    pub(super) max_idle: Duration,
    pub(super) wait: Option<Duration>,
    pub(super) max_records: Option<usize>,
    pub(super) together: bool,
    pub(super) transactional: bool,
    pub(super) stop_at_end: bool,
    pub(super) listener: Option<Listener>,
}

impl Default for GroupOptions {
    fn default() -> Self {
        Self {
            from: Position::Earliest,
            member: None,
            lease: Duration::from_millis(DEFAULT_LEASE_MS),
            max_idle: Duration::from_secs(300),
            wait: None,
            max_records: None,
            together: false,
            transactional: false,
            stop_at_end: false,
            listener: None,
        }
    }
}

impl GroupOptions {
    /// Where partitions start that have no committed offset. The default is the earliest record.
    pub fn from(self, from: Position) -> Self {
        Self { from, ..self }
    }

    /// A name that outlasts the process. A restart under it takes over at once, and fences its older self.
    pub fn member(self, name: impl Into<String>) -> Self {
        Self { member: Some(name.into()), ..self }
    }

    /// How long the group waits for this member if it falls silent: 1 s to 1 h. The default is 30 s.
    pub fn lease(self, lease: Duration) -> Self {
        Self { lease: bounded(lease), ..self }
    }

    /// The member leaves if the application neither polls nor acknowledges for this long. The default is 5 min.
    pub fn max_idle(self, max_idle: Duration) -> Self {
        Self { max_idle: bounded(max_idle), ..self }
    }

    /// Has the server hold a poll that finds nothing for this long, at most 20 s or a third of the lease.
    ///
    /// By default the member waits in its own process and looks once a pace, unless the pace is zero.
    pub fn wait(self, wait: Duration) -> Self {
        Self { wait: Some(wait.min(WAIT)), ..self }
    }

    /// The most that one poll gives. By default only their memory limits it.
    pub fn max_records(self, records: usize) -> Self {
        Self { max_records: Some(records.max(1)), ..self }
    }

    /// Keeps equally numbered partitions of topics with equal counts on one member, for joins.
    pub fn together(self, together: bool) -> Self {
        Self { together, ..self }
    }

    /// Commits offsets only in [transactions](super::GroupConsumer::transaction), and ignores acknowledgements.
    pub fn transactional(self, transactional: bool) -> Self {
        Self { transactional, ..self }
    }

    /// Reads only to the end offsets seen at the first poll; see [`is_finished`](super::GroupConsumer::is_finished).
    pub fn stop_at_end(self, stop_at_end: bool) -> Self {
        Self { stop_at_end, ..self }
    }

    /// `listener` may be called from the heartbeat task, so it must not block.
    pub fn on_event(self, listener: impl Fn(GroupEvent) + Send + Sync + 'static) -> Self {
        Self { listener: Some(Arc::new(listener)), ..self }
    }
}
