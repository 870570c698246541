//! Maintenance: the passes themselves, merging, and deleting what has expired.

use super::{Invocations, LINK_BYTES_PER_SECOND, Objects, Usage};
use crate::{DAY_SECONDS, GB, MIB, Tier, Workload};

const PASS_SECONDS: f64 = 300.0;
const SWEEP_SECONDS: f64 = 600.0;
/// How long a WAL object or an entry lasts.
const WAL_SECONDS: f64 = 2100.0;
const MERGE_SLOTS: f64 = 2048.0;
const SEGMENT_BYTES: f64 = 24.0 * MIB;
const RUN_BYTES: f64 = 8.0 * MIB;
const STEP_SEGMENTS_MAX: u32 = 8;
const STEP_MEMORY: f64 = 6.0 * MIB;
const RECEIPT_BYTES: f64 = 350.0;
const GETS_PER_RUN: f64 = 12.0;

/// The slots of one journal that are merged together.
struct Step {
    per_second: f64,
    slots: f64,
    bytes: f64,
    runs: f64,
}

impl Step {
    fn of(workload: &Workload) -> Self {
        let partitions = workload.journal_partitions();
        let slots_per_second = workload.requests_per_second() / f64::from(workload.journals);
        let waiting_passes = 1.0 + (partitions / 64.0).floor().clamp(1.0, 4.0);
        let passes = (MERGE_SLOTS / (slots_per_second * PASS_SECONDS)).ceil().min(waiting_passes);
        let merged = (slots_per_second * PASS_SECONDS * passes).max(1.0);

        let slots_for = |segments: f64| (segments * SEGMENT_BYTES / workload.framed_bytes()).ceil();
        let balanced =
            (1..STEP_SEGMENTS_MAX).map(f64::from).map(|n| slots_for(n).max(GETS_PER_RUN * partitions / n + 1.0));
        let inline_bytes = if workload.lane() == Tier::Inline { workload.framed_bytes() } else { 0.0 };
        let fitting = STEP_MEMORY / (100.0 * workload.request_batches() + inline_bytes);
        let most = balanced.fold(slots_for(STEP_SEGMENTS_MAX.into()), f64::min).min(fitting);
        let slots = merged / (merged / most).ceil();

        let bytes = slots * workload.framed_bytes();
        let touched = partitions.min(slots * workload.request_batches());
        let runs = touched * (bytes / touched / RUN_BYTES).ceil() + (bytes / SEGMENT_BYTES).floor() / 2.0;
        Self { per_second: workload.requests_per_second() / slots, slots, bytes, runs }
    }
}

pub(super) fn per_second(workload: &Workload) -> Usage {
    let idle_pass = Usage {
        maintain: Invocations { count: 1.0, seconds: 0.025, bytes: 0.0 },
        standard: Objects { lists: 0.125, ..Objects::default() },
        write_units: 1.05,
        read_units: 3.1 + f64::from(workload.journals) / 2.0,
        ..Usage::default()
    };
    let idle = idle_pass * (1.0 / PASS_SECONDS);
    if workload.bytes_per_second == 0.0 {
        return idle;
    }
    let step = Step::of(workload);
    idle + merge(workload, &step) * step.per_second + sweep(workload)
}

/// Includes the later deletion of what the step writes.
fn merge(workload: &Workload, step: &Step) -> Usage {
    let filled = step.bytes / SEGMENT_BYTES;
    let segments = filled.ceil();
    // A segment holds some of the partitions, and reads those from every object.
    let gets = step.slots * filled.clamp(1.0, workload.request_batches().max(1.0));
    let seconds = 0.1 + segments * 0.3 + 2.0 * step.bytes / LINK_BYTES_PER_SECOND + step.slots * 0.002;
    Usage::on_wal(workload, Objects { gets, bytes_got: step.bytes, ..Objects::default() })
        + Usage {
            maintain: Invocations { count: 0.0, seconds, bytes: step.bytes },
            // One is the spare checkpoint.
            standard: Objects { puts: segments + 1.0, ..Objects::default() },
            // A run has two items, written and deleted in transactions.
            write_units: 8.0 * step.runs + 10.0 * segments + 6.0,
            read_units: workload.slot_read_units(step.slots) + 3.0 * step.runs + 10.0,
            ..Usage::default()
        }
}

/// Lists the WAL objects, and reads each one's header before deleting it.
fn sweep(workload: &Workload) -> Usage {
    let objects = workload.requests_per_second();
    let lists = (objects * WAL_SECONDS / 1000.0).ceil() / SWEEP_SECONDS;
    Usage::on_wal(workload, Objects { gets: objects, lists, ..Objects::default() })
}

pub(crate) struct Held {
    pub standard_gb: f64,
    pub express_gb: f64,
    pub table_gb: f64,
}

pub(crate) fn held(workload: &Workload) -> Held {
    let receipts = workload.requests_per_second() * DAY_SECONDS * f64::from(workload.idempotency_keys);
    let workload = &workload.committed();
    let wal_gb = |tier| if workload.lane() == tier { workload.bytes_per_second * WAL_SECONDS / GB } else { 0.0 };
    let entry_bytes = workload.requests_per_second() * WAL_SECONDS * (workload.entry_bytes() + 100.0);
    // Two items for each run, and a few bytes for each of its chunks.
    let index_gb = workload.gb_held() * 1500.0 / (RUN_BYTES / 2.0);
    Held {
        standard_gb: workload.gb_held() + wal_gb(Tier::Standard),
        express_gb: 2.0 * wal_gb(Tier::Express),
        table_gb: index_gb + (entry_bytes + receipts * RECEIPT_BYTES) / GB,
    }
}
