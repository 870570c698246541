//! What the real code uses, in the cost model's terms.

use wadi_cost::{Invocations, Objects, Reading, Usage, Via, Workload};
use wadi_sim::ObjectUsage;

use super::{Load, clients, run};

const RETENTION_SECONDS: u32 = 3600;
/// After retention, long enough for every grace period to pass.
const CLEAN_UP_SECONDS: u32 = 2 * 3600;

/// How far a count follows the records.
#[derive(Clone, Copy, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Until {
    /// They are in segments, and their WAL objects and entries are deleted.
    Merged,
    /// Their segments and index items are deleted too.
    Expired,
}

/// All that `seconds` of a workload use, less an idle stack's share.
pub fn counted(workload: &Workload, seconds: u32, until: Until) -> Usage {
    let maintain_seconds = 2 * seconds + RETENTION_SECONDS + CLEAN_UP_SECONDS;
    let load = Load {
        tier: workload.tier,
        journals: workload.journals,
        partitions: workload.partitions,
        requests_per_second: workload.requests_per_second(),
        request_bytes: workload.request_bytes as usize,
        readers: workload.consumers,
        consumers_per_reader: workload.members,
        seconds,
        maintain_seconds,
        retention_ms: (until == Until::Expired).then_some(i64::from(seconds + RETENTION_SECONDS) * 1000),
        ..Load::default()
    };
    let is_plain = workload.via == Via::Functions && workload.reading == Reading::Fetch && !workload.idempotency_keys;
    // The plain load has Poisson arrivals from any number of producers, which long polls are sensitive to.
    let used = if is_plain && workload.triggers == 0 && workload.pace_seconds == 0.0 {
        usage_of(&load)
    } else {
        clients::run(workload, &load).usage
    };
    used + idle(workload.journals, maintain_seconds) * -1.0
}

/// What the cost model says of the same, until the records have expired.
pub fn estimated(workload: &Workload, seconds: u32) -> Usage {
    let idle = Workload { bytes_per_second: 0.0, consumers: 0, triggers: 0, ..workload.clone() };
    // A run ends with a part-filled merge and its clean-up, which a steady load never has.
    let standard = Objects { puts: 4.0, ..Objects::default() };
    let maintain = Invocations { seconds: 0.8, ..Invocations::default() };
    let ending = Usage { standard, maintain, write_units: 75.0, read_units: 60.0, ..Usage::default() };
    (Usage::per_second(workload) + Usage::per_second(&idle) * -1.0) * f64::from(seconds)
        + ending * f64::from(workload.bytes_per_second > 0.0)
}

/// A stack with one topic, no traffic and no express buckets.
pub fn idle(journals: u32, seconds: u32) -> Usage {
    let idle = Load { requests_per_second: 0.0, readers: 0, ..Load::default() };
    usage_of(&Load { journals, partitions: journals, maintain_seconds: seconds, ..idle })
}

fn usage_of(load: &Load) -> Usage {
    let outcome = run(load);
    let written = (outcome.acknowledged * load.request_bytes) as f64;
    Usage {
        produce: Invocations { bytes: written, ..outcome.produce },
        long_polls: Invocations { bytes: written * f64::from(load.readers), ..outcome.fetch },
        maintain: Invocations { bytes: written, ..outcome.maintain },
        ..store_calls(outcome.usage)
    }
}

pub(super) fn store_calls(used: wadi_sim::Usage) -> Usage {
    let objects = |used: ObjectUsage| Objects {
        puts: used.puts as f64,
        gets: used.gets as f64,
        lists: used.lists as f64,
        bytes_put: used.bytes_put as f64,
        bytes_got: used.bytes_got as f64,
    };
    Usage {
        standard: objects(used.standard),
        express: objects(used.express),
        write_units: used.table.write_units as f64,
        read_units: used.table.read_units,
        ..Usage::default()
    }
}
