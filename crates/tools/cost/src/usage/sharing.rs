//! What a group's member or a queue's worker adds to its fetching.

use super::fetch::Looks;
use super::{Invocations, TABLE_READ_SECONDS, TABLE_WRITE_SECONDS, Usage};
use crate::Workload;

/// A poll with nothing to commit renews its lease after a tenth of it.
const RENEW_SECONDS: f64 = 3.0;
const SWEEP_SECONDS: f64 = 5.0;
const SWEEP_SECONDS_PER_MEMBER: f64 = 0.2;
/// What a waiting poll reads to notice a change in the group, as counted.
const WATCH_UNITS_PER_SECOND: f64 = 2.8;
/// A member with a long poll open commits in a call of its own, about this often.
const OWN_COMMITS_PER_SECOND: f64 = 0.8;
pub(super) const RECEIVE_RECORDS: f64 = 100.0;
const RECEIVE_PARTITIONS: f64 = 8.0;

/// Calls that an invocation makes one after another.
fn in_turn(reads: f64, writes: f64) -> Usage {
    let seconds = reads * TABLE_READ_SECONDS + writes * TABLE_WRITE_SECONDS;
    Usage {
        fetch: Invocations { seconds, ..Invocations::default() },
        read_units: reads,
        write_units: writes,
        ..Usage::default()
    }
}

/// A poll reads the roster and its page, commits or renews, and now and then looks for members that have died.
pub(super) fn member(workload: &Workload, looks: &Looks) -> Usage {
    let at_most_every = |seconds: f64| looks.calls / (seconds * looks.calls).ceil().max(1.0);
    let writes = looks.with_records.max(at_most_every(RENEW_SECONDS));
    let sweep_seconds = SWEEP_SECONDS.max(SWEEP_SECONDS_PER_MEMBER * f64::from(workload.members));
    let (sweeps, watching) = match workload.is_paced() {
        true => (at_most_every(sweep_seconds), 0.0),
        false => (1.0 / sweep_seconds, WATCH_UNITS_PER_SECOND + 2.0 * looks.with_records),
    };
    let commits = if workload.is_paced() { 0.0 } else { looks.with_records.min(OWN_COMMITS_PER_SECOND) };
    let fetch = Invocations { count: commits, ..Invocations::default() };
    in_turn(2.0 * (looks.calls + commits) + 3.0 * sweeps, writes)
        + Usage { fetch, read_units: watching, ..Usage::default() }
}

/// How many of a queue's workers find records. The first to look takes all that a receive can hold.
pub(super) fn busy_workers(workload: &Workload) -> f64 {
    let receives =
        workload.requests_per_second().max(workload.bytes_per_second / workload.record_bytes / RECEIVE_RECORDS);
    (receives * workload.pace_seconds.max(0.1)).clamp(1.0, workload.members.into())
}

/// A receive reads the queue, the topic and the locks. It and its settle each write the locks of every partition met.
pub(super) fn worker(workload: &Workload, looks: &Looks) -> Usage {
    let records = looks.bytes / workload.record_bytes / looks.with_records.max(f64::MIN_POSITIVE);
    let waiting = workload.bytes_per_second / workload.record_bytes * workload.pace_seconds.max(0.1);
    let partitions = f64::from(workload.partitions).min(records).min(RECEIVE_PARTITIONS);
    let locked = looks.with_records * (partitions * (RECEIVE_RECORDS / waiting).min(1.0)).max(1.0);
    let settle = in_turn(3.0, 1.0).fetch.seconds;
    let settles = Usage {
        fetch: Invocations { count: looks.with_records, seconds: looks.with_records * settle, bytes: 0.0 },
        read_units: 2.0 * looks.with_records + locked,
        write_units: locked,
        ..Usage::default()
    };
    // A waiting receive starts afresh each second.
    let rounds = if workload.is_paced() { looks.calls } else { looks.calls + 1.0 };
    in_turn(3.0 * rounds, locked) + settles
}
