//! A consumer at the end of the log: long polls, and a GET of each new object by each member.

use super::{FETCH_GB, Invocations, LINK_BYTES_PER_SECOND, Objects, TABLE_READ_SECONDS, Usage};
use crate::{MIB, Tier, Workload};

const WAIT_SECONDS: f64 = 20.0;
const FETCH_BYTES: f64 = 4.0 * MIB;
/// The mean pauses between a long poll's looks at a journal.
const FIRST_PAUSE_SECONDS: f64 = 0.0225;
const LONGEST_PAUSE_SECONDS: f64 = 0.15;
const HEAD_FRESH_SECONDS: f64 = 15.0;

/// The mean number of looks, and the mean time, until a long poll that found nothing at first has its answer.
fn long_poll(arrivals_per_second: f64) -> (f64, f64) {
    let (mut looks, mut mean_seconds, mut waited, mut pause) = (0.0, 0.0, 0.0, FIRST_PAUSE_SECONDS);
    while waited < WAIT_SECONDS {
        let still_waiting = (-arrivals_per_second * waited).exp();
        looks += still_waiting;
        mean_seconds += still_waiting * (pause + TABLE_READ_SECONDS);
        waited += pause + TABLE_READ_SECONDS;
        pause = (pause * 1.5).min(LONGEST_PAUSE_SECONDS);
    }
    (looks, mean_seconds)
}

/// For one consumer, with all its members.
pub(super) fn per_second(workload: &Workload) -> Usage {
    let members = f64::from(workload.members.min(workload.partitions));
    let journals = (f64::from(workload.partitions) / members).min(f64::from(workload.journals));
    let entries = workload.requests_per_second() * journals / f64::from(workload.journals);
    let objects = (workload.requests_per_second() * workload.request_batches() / members).min(entries);
    let bytes = workload.bytes_per_second / members;

    // A fetch waits for the slowest of its GETs.
    let first_byte_seconds = match workload.lane() {
        Tier::Express => 0.003,
        Tier::Inline => 0.0,
        _ => 0.032 * (1.0 + objects * 0.06).powf(0.35),
    };
    let reading = (TABLE_READ_SECONDS + first_byte_seconds) / (1.0 - bytes / LINK_BYTES_PER_SECOND).max(0.25);
    let finds_nothing = (-objects * reading).exp();
    let (looks, waiting) = long_poll(objects);
    let fetches = (1.0 / (reading + finds_nothing * waiting)).max(bytes / FETCH_BYTES);
    // One fetch is always open, and a consumer that would fall behind opens more.
    let full = Invocations {
        count: 1.0,
        seconds: TABLE_READ_SECONDS + first_byte_seconds + FETCH_BYTES / LINK_BYTES_PER_SECOND,
        bytes: FETCH_BYTES,
    };
    let open = (bytes / FETCH_BYTES * full.gb_seconds(FETCH_GB) / FETCH_GB).max(1.0);

    // Any instance may serve any member, so each reads the entries that came since it last served one.
    let instances = members * f64::from(workload.consumers) * open;
    let unseen = entries / journals / fetches * if instances > 1.0 { 1.5 } else { 1.0 };
    let reads = fetches * (workload.slot_read_units(unseen) + finds_nothing * looks / 2.0) + 1.0 / HEAD_FRESH_SECONDS;
    let member = Usage::on_wal(workload, Objects { gets: objects, bytes_got: bytes, ..Objects::default() })
        + Usage {
            fetch: Invocations { count: fetches, seconds: open, bytes },
            read_units: reads * journals,
            ..Usage::default()
        };
    member * members
}
