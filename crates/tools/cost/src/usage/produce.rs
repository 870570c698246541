//! A request: an upload, a ticket, an entry, and reading the entries of the other instances.

use super::{CHECKPOINT_SLOTS, Invocations, Objects, TABLE_READ_SECONDS, TABLE_WRITE_SECONDS, Usage, write_units};
use crate::{MIB, Tier, Workload};

/// A slow call is sent a second time.
const HEDGING: f64 = 1.01;
const EXPRESS_COPIES: f64 = 2.0;
/// With more pairs of producer and partition than this, a checkpoint's state is an object.
const CHECKPOINT_PAIRS_MAX: f64 = 150.0;

pub(super) fn per_request(workload: &Workload) -> Usage {
    let mib = workload.request_bytes / MIB;
    let (upload_seconds, copies) = match workload.lane() {
        Tier::Express => (0.011 + 0.027 * mib, EXPRESS_COPIES),
        Tier::Inline => (0.0, 0.0),
        _ => (0.063 + 0.021 * mib, 1.0),
    };
    let seconds = upload_seconds + TABLE_READ_SECONDS + 2.0 * TABLE_WRITE_SECONDS;

    // Lambda keeps as many instances as the busiest moment needed, and each reads every entry.
    let busy = workload.requests_per_second() * seconds;
    let instances = 1.0 + busy + 4.0 * busy.sqrt();
    // A second read finds the entries that came in during the first.
    let second_read = (workload.requests_per_second() / f64::from(workload.journals) * 0.012).min(1.0);

    // As if each journal had one producer for each request in flight.
    let partitions = workload.journal_partitions();
    let pairs = (instances / f64::from(workload.journals)).max(1.0) * partitions;
    let is_object = pairs > CHECKPOINT_PAIRS_MAX;
    let checkpoint_units = write_units(100.0 + 20.0 * partitions + if is_object { 0.0 } else { 50.0 * pairs });

    let upload = Objects { puts: copies * HEDGING, bytes_put: copies * workload.framed_bytes(), ..Objects::default() };
    Usage::on_wal(workload, upload)
        + Usage {
            produce: Invocations { count: 1.0, seconds, bytes: workload.request_bytes },
            standard: Objects { puts: f64::from(u8::from(is_object)) / CHECKPOINT_SLOTS, ..Objects::default() },
            // Entries and checkpoints are paid for again when they are deleted.
            write_units: 1.0 + 2.0 * (write_units(workload.entry_bytes()) + checkpoint_units / CHECKPOINT_SLOTS),
            read_units: workload.slot_read_units(instances) + second_read,
            ..Usage::default()
        }
}
