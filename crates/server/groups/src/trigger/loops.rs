//! Noticing a handler that feeds its own topic, with no help from the handler. Nothing here does I/O.
//!
//! Such a trigger never catches up, but nor does one on a busy topic. So a long streak is put to a test: deliver one
//! batch, and then rest for twice as long. Only in a loop does the topic grow with every delivery and in no rest.
//!
//! A handler that answers only others' records passes too, while they pause and it works off their backlog. So trials
//! count only on records that were written during the test, unless others have been silent for long.

use serde::{Deserialize, Serialize};

/// A streak is tested once it has this many deliveries, and this many generations.
const DELIVERIES: u32 = 256;
/// So a backlog whose records each lead to one or two more is never tested.
const GENERATIONS: u32 = 4;
/// Records that arrive at random pass one trial at most 15% of the time.
const TRIALS: u32 = 8;
const REST_MS: i64 = 200;
/// A loop that multiplies its records may never work off its backlog, so trials also count after this long.
const SILENCE_MS: i64 = 2 * 60_000;

/// The work since the trigger last caught up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Streak {
    pub deliveries: u32,
    /// A generation is the records that were written while the one before was being delivered.
    generations: u32,
    /// The topic's size when this generation began.
    horizon: u64,
}

/// Each `size` is the sum of the topic's end offsets.
#[derive(Clone, Copy, Debug, Default)]
enum Step {
    #[default]
    Counting,
    Draining,
    Ready {
        size: u64,
        since_ms: i64,
    },
    Delivering {
        size: u64,
        since_ms: i64,
    },
    Resting {
        size: u64,
        until_ms: i64,
    },
}

#[derive(Clone, Copy, Debug, Default)]
pub struct LoopGuard {
    pub streak: Streak,
    step: Step,
    trials: u32,
    /// The topic's size when the test began, and the time from which trials count in any case.
    began: (u64, i64),
}

/// What a worker has just seen.
#[derive(Clone, Copy)]
pub struct Sight {
    pub size: u64,
    /// The sum of the offsets that the trigger has reached.
    pub reached: u64,
    /// Whether no delivery was under way when it looked.
    pub is_still: bool,
    pub now_ms: i64,
    pub random: u64,
}

impl LoopGuard {
    pub fn new(streak: Streak) -> Self {
        Self { streak, ..Self::default() }
    }

    /// Says whether the trigger is in a loop.
    pub fn observe(&mut self, Sight { size, reached, is_still, now_ms, random }: Sight) -> bool {
        let streak = &mut self.streak;
        if reached >= streak.horizon {
            (streak.generations, streak.horizon) = (streak.generations.saturating_add(1), size);
        }
        let ready = Step::Ready { size, since_ms: now_ms };
        match self.step {
            Step::Counting if streak.deliveries >= DELIVERIES && streak.generations > GENERATIONS => {
                (self.step, self.began) = (Step::Draining, (size, now_ms + SILENCE_MS));
            }
            _ if !is_still => {}
            Step::Draining | Step::Ready { .. } => self.step = ready,
            Step::Delivering { size: before, since_ms } if size > before => {
                // Its length varies, so that a writer on a timer cannot keep in step.
                let least_ms = REST_MS.max(2 * (now_ms - since_ms));
                self.step = Step::Resting { size, until_ms: now_ms + least_ms + (random % least_ms as u64) as i64 / 2 };
            }
            Step::Delivering { .. } => *self = Self::default(),
            Step::Resting { size: before, .. } if size > before => *self = Self::default(),
            Step::Resting { until_ms, .. } if now_ms >= until_ms => {
                self.trials += u32::from(reached >= self.began.0 || now_ms >= self.began.1);
                self.step = ready;
            }
            Step::Counting | Step::Resting { .. } => {}
        }
        self.trials >= TRIALS
    }

    /// When a delivery may start. Unless that is past, look again by then.
    pub fn holds_until_ms(&self, now_ms: i64) -> i64 {
        match self.step {
            Step::Counting | Step::Ready { .. } => 0,
            Step::Draining | Step::Delivering { .. } => now_ms + 1,
            Step::Resting { until_ms, .. } => until_ms.max(now_ms + 1),
        }
    }

    /// A trial's delivery does not wait for the pace, which would only make its rest longer.
    pub fn is_in_trial(&self) -> bool {
        matches!(self.step, Step::Ready { .. })
    }

    /// A worker stays through a rest, however long, since the next would not know of it.
    pub fn is_resting(&self) -> bool {
        matches!(self.step, Step::Resting { .. })
    }

    /// A test ends with its worker. If each began it anew, a slow target would get one batch at a time for ever.
    pub fn streak_to_keep(&self) -> Streak {
        if matches!(self.step, Step::Counting) { self.streak } else { Streak::default() }
    }

    pub fn note_start(&mut self) {
        if let Step::Ready { size, since_ms } = self.step {
            self.step = Step::Delivering { size, since_ms };
        }
    }
}
