//! One `wadi serve`, which holds requests that overlap until the end of the pace.

use super::{Invocations, Usage, produce};
use crate::Workload;

/// A request this large is never held.
const WORTHWHILE_BYTES: f64 = 512.0 * 1024.0;
const HOLD_SECONDS_MAX: f64 = 10.0;
const STRAGGLER_SHARE: f64 = 8.0;
const EAGER_FLUSHES: f64 = 2.0;

/// From one held commit to the next, for requests that reach a journal at random.
struct Cycle {
    /// Requests that overlapped nothing, and had a commit each.
    lone: f64,
    held: f64,
    hold_seconds: f64,
}

impl Cycle {
    fn of(workload: &Workload) -> Option<Self> {
        let (rate, pace) = (journal_rate(workload), workload.pace_seconds.min(HOLD_SECONDS_MAX));
        // A producer that sends once a pace overlaps nobody.
        let is_alone = workload.producers == 1 && rate * pace <= 1.001;
        if !workload.is_paced() || workload.request_bytes >= WORTHWHILE_BYTES || is_alone {
            return None;
        }
        let any_within = |seconds: f64| -(-rate * seconds).exp_m1();
        let overlaps = any_within(produce::seconds(workload)).max(f64::EPSILON);
        let stragglers = any_within(pace / 2.0) * any_within(pace / STRAGGLER_SHARE + produce::seconds(workload) / 2.0);
        let goes_on = overlaps + (1.0 - overlaps) * stragglers;
        let hold_seconds = pace / 2.0 + goes_on * (pace / 2.0 - 1.0 / rate).max(0.0);
        Some(Self { lone: (1.0 - goes_on) / overlaps, held: 1.0 + rate * hold_seconds, hold_seconds })
    }
}

fn journal_rate(workload: &Workload) -> f64 {
    workload.requests_per_second() / f64::from(workload.journals)
}

pub(super) fn requests_per_commit(workload: &Workload) -> f64 {
    let unheld = (journal_rate(workload) * produce::seconds(workload) / EAGER_FLUSHES).max(1.0);
    Cycle::of(workload).map_or(unheld, |cycle| ((cycle.lone + cycle.held) / (cycle.lone + 1.0)).max(unheld))
}

/// How long a request is held, on average.
pub(super) fn held_seconds(workload: &Workload) -> f64 {
    Cycle::of(workload).map_or(0.0, |cycle| cycle.hold_seconds / 2.0 * (cycle.held + 1.0) / (cycle.lone + cycle.held))
}

pub(super) fn per_second(workload: &Workload, commits: Usage) -> Usage {
    let serve = Invocations { count: workload.requests_per_second(), seconds: 0.0, bytes: workload.bytes_per_second };
    // It has written every entry itself, and so seldom reads one.
    Usage { produce: Invocations::default(), serve, read_units: commits.read_units / 10.0, ..commits }
}
