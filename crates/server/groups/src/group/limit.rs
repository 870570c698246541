//! How many records a member is given at once. One that outlasts its lease gets fewer, so that it makes progress.

use wadi_api::group::Poll;
use wadi_api::limits;

const FIRST_RECORDS: u64 = 100;
const MOST_RECORDS: u64 = 500;

/// Zero stands for "none yet" in each number.
#[derive(Clone, Copy, Debug, Default)]
pub struct PollLimit {
    /// When the member was last answered.
    pub given_ms: u64,
    pub lease_ms: u64,
    /// The default for a JSON poll.
    pub usual: u64,
    /// Set once the member has been too slow. It binds whatever the member asks for.
    pub cap: u64,
    /// Its last fetch had `commit`. Such a member heartbeats, so slow work is not why it would be fenced.
    pub is_manual: bool,
}

impl PollLimit {
    pub fn max_records(&self, poll: &Poll, is_json: bool) -> u64 {
        let default = if is_json { self.usual.clamp(FIRST_RECORDS, MOST_RECORDS) } else { u64::MAX };
        let asked = poll.max_records.map_or(default, |records| records as u64);
        if self.cap == 0 { asked } else { asked.min(self.cap) }
    }

    /// The member is back with `in_hand` records, of the `most` that a poll could give it.
    pub fn adjust(&mut self, now_ms: i64, in_hand: u64, most: u64, was_fenced: bool) {
        let taken_ms = (now_ms as u64).saturating_sub(self.given_ms);
        if self.given_ms == 0 || in_hand == 0 {
            return;
        }
        // Compaction leaves offsets that are no records.
        let in_hand = if most == 0 { in_hand } else { in_hand.min(most) };
        // A member that is fenced sooner has left, or was replaced.
        if was_fenced && !self.is_manual && taken_ms > self.lease_ms / 2 {
            let in_half_a_lease = in_hand.saturating_mul(self.lease_ms / 2) / taken_ms;
            self.cap = (in_hand / 4).min(in_half_a_lease).max(1);
            if in_hand == 1 {
                self.lease_ms = self.lease_ms.saturating_mul(2).min(*limits::LEASE_MS.end());
            }
        } else if !was_fenced && in_hand == most && taken_ms <= self.lease_ms / 4 {
            self.usual = self.usual.clamp(FIRST_RECORDS, MOST_RECORDS) * 2;
            self.cap = self.cap.saturating_mul(2);
        }
    }
}
