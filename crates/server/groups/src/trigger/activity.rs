//! What a trigger is doing. The dispatcher reads these every minute, so they are small, and lie together.

use serde::{Deserialize, Serialize};
use wadi_core::env::Env;
use wadi_core::format::{Stored, TopicId, keys};
use wadi_core::journal::NOTIFY;
use wadi_core::store::{Action, Item, Versioned};

use super::loops::Streak;

/// A worker sleeps through a wait up to this long, and leaves a longer one to the schedule.
pub const WAIT_MS: i64 = 60_000;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Activity {
    /// The trigger's.
    pub id: u64,
    /// Rises when the trigger is altered or redriven, which tells its worker to start afresh.
    pub changes: u64,
    pub paused: bool,
    pub lease: Option<Lease>,
    /// When it needs a worker, even with no new records.
    pub due_ms: Option<i64>,
    /// The tickets that each journal had given out when a worker last looked.
    pub tickets: Option<(TopicId, Vec<u64>)>,
    pub notes: Notes,
}

impl Stored for Activity {}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lease {
    pub holder: u64,
    pub until_ms: i64,
}

/// What one worker leaves for the next.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Notes {
    /// When the topic's pace next lets new records go.
    pub pace_until_ms: i64,
    /// How often in a row the target or the stores were unavailable, and until when nothing is sent for that.
    pub outages: u32,
    pub rest_until_ms: i64,
    pub failing: bool,
    pub last_error: Option<(i64, String)>,
    pub last_delivery_ms: Option<i64>,
    pub streak: Streak,
}

impl Activity {
    /// Whether a worker that started now could do anything.
    pub fn can_start(&self, now_ms: i64) -> bool {
        !self.paused
            && self.lease.is_none_or(|lease| lease.until_ms <= now_ms)
            && self.notes.rest_until_ms <= now_ms + WAIT_MS
    }

    pub fn is_held_by(&self, holder: u64) -> bool {
        self.lease.is_some_and(|lease| lease.holder == holder)
    }

    pub fn is_due(&self, now_ms: i64) -> bool {
        self.due_ms.is_some_and(|due_ms| due_ms <= now_ms + WAIT_MS)
    }

    /// Ends any rest, since whoever changed the trigger may have mended it.
    pub fn changed(mut self, now_ms: i64) -> Self {
        (self.changes, self.due_ms) = (self.changes + 1, Some(now_ms));
        (self.notes.outages, self.notes.rest_until_ms, self.notes.streak) = Default::default();
        self
    }
}

/// The write of `activity` that also wakes the dispatcher, through the table's stream.
pub fn replace_and_notify(env: &Env, stored: &mut Versioned<Activity>, activity: Activity) -> Action {
    let topic = keys::parse_trigger_activity(&stored.key).map_or("", |(topic, _)| topic);
    let notify = Item::default().with(NOTIFY, topic);
    stored.replace_with(env, activity, notify)
}
