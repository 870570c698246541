//! No record is skipped, and no two owners commit.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;
use wadi_api::Code;
use wadi_api::group::{Leave, Offset, Poll};

use super::{LEASE_MS, Sim, for_each_seed};
use crate::support::{delivered, read, sleep_ms};

#[derive(Default)]
struct History {
    processed: BTreeSet<(u32, u64)>,
    /// For each spell of owning a partition, the offsets that the server said it had committed.
    spells: Vec<(u32, Range<u64>)>,
}

async fn member(sim: Arc<Sim>, history: Arc<Mutex<History>>) {
    let is_manual = sim.pick(0..2) == 0;
    let name = (sim.is_stormy() && sim.pick(0..3) == 0).then(|| format!("static-{}", sim.pick(0..2)));
    let mut poll = Poll { topics: vec!["t".into()], member: name, lease_ms: Some(LEASE_MS), ..Poll::default() };
    // For each owned partition, its spell and the offset that follows what was delivered.
    let mut owned: BTreeMap<u32, (usize, u64)> = BTreeMap::new();
    loop {
        // A manual member keeps some work in hand.
        let sent = owned.iter().filter(|_| !is_manual || !sim.mishap(3));
        let sent: Vec<_> = sent.map(|(partition, (_, next))| Offset::new("t", *partition, *next)).collect();
        if sim.mishap(60) && poll.cursor.is_some() {
            let leave = Leave { cursor: poll.cursor.take(), offsets: Some(sent), member: None };
            drop(sim.call(|groups| async move { groups.leave("g", &leave).await }).await);
            owned.clear();
            continue;
        }
        let max_records = sim.pick(1..10) as usize;
        let request = Poll {
            commit: is_manual.then(|| sent.clone()),
            max_records: Some(max_records),
            wait_ms: 1_000,
            ..poll.clone()
        };
        let mut polled = match sim.call(|groups| async move { groups.poll("g", &request).await }).await {
            Ok(polled) => polled,
            Err(error) if error.code == Code::Fenced => {
                (poll.cursor, poll.member, owned) = (None, None, BTreeMap::new());
                continue;
            }
            Err(_) => {
                sleep_ms(50).await;
                continue;
            }
        };
        polled.limit_records();
        let membership = polled.membership();
        {
            let History { processed, spells } = &mut *history.lock();
            for offset in sent.iter().filter(|offset| !membership.rejoined && !membership.refused.contains(offset)) {
                spells[owned[&offset.partition].0].1.end = offset.offset;
            }
            let assigned = membership.assignment.first().cloned().unwrap_or_default();
            owned.retain(|partition, _| assigned.partitions.contains(partition));
            for (partition, offset) in assigned.gained {
                assert!((0..offset).all(|at| processed.contains(&(partition, at))), "committed ahead of processing");
                owned.insert(partition, (spells.len(), offset));
                spells.push((partition, offset..offset));
            }
        }
        sim.work().await;
        for ((_, partition), offsets) in delivered(&polled) {
            let (_, next) = owned.get_mut(&partition).expect("records come only from owned partitions");
            for offset in offsets {
                assert_eq!(std::mem::replace(next, offset + 1), offset, "a gap or a repeat within one spell");
                history.lock().processed.insert((partition, offset));
            }
        }
        poll.cursor = Some(membership.cursor);
    }
}

/// Gives how many spells of owning a partition committed something.
async fn scenario(sim: Arc<Sim>) -> u64 {
    let history = Arc::new(Mutex::new(History::default()));
    let member = || member(sim.clone(), history.clone());
    sim.calm(sim.storm(member).await, member, async || sim.has_caught_up("g").await).await;

    let log = read(&sim.observer, "t").await;
    let History { processed, spells } = &mut *history.lock();
    let all = (0..).zip(&log).flat_map(|(partition, records)| records.iter().map(move |one| (partition, one.offset)));
    assert_eq!(all.collect::<BTreeSet<_>>(), *processed);
    spells.retain(|(_, offsets)| !offsets.is_empty());
    spells.sort_by_key(|(partition, offsets)| (*partition, offsets.start));
    for pair in spells.windows(2) {
        assert!(pair[0].0 != pair[1].0 || pair[0].1.end <= pair[1].1.start, "two owners committed: {pair:?}");
    }
    spells.len() as u64
}

#[test]
fn no_record_is_skipped_and_no_two_owners_commit() {
    let spells = for_each_seed(scenario);
    assert!(spells > 20, "only {spells} hand-overs were tried");
}

#[test]
fn a_seed_replays_exactly() {
    let trace = || {
        wadi_sim::run(async {
            let sim = Sim::new(3).await;
            scenario(sim.clone()).await;
            sim.world.trace_hash()
        })
    };
    assert_eq!(trace(), trace());
}
