//! Every record is accepted or dead-lettered, never both, and neither twice. A delay is kept, and a redrive loses nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use parking_lot::Mutex;
use wadi_api::queue::{Receive, SettleOptions, headers};
use wadi_groups::Queue;

use super::{LEASE_MS, Place, Sim, check_letters, for_each_seed, for_seeds};
use crate::queues::queue;
use crate::retries::named;
use crate::support::{Services, header, read, sleep_ms, text};

const MAX_DELIVERIES: u8 = 4;
/// The most by which two instances' clocks differ.
const SKEW_MS: i64 = 4_000;

#[derive(Default)]
struct History {
    /// The server said that these accepts took effect.
    accepted: BTreeSet<Place>,
    /// Accepts that were sent, and that the server has not said were too late.
    maybe_accepted: BTreeMap<String, Place>,
    /// The earliest time for a record's delivery of this number.
    delayed: BTreeMap<(Place, u8), i64>,
    /// Then a record can be accepted twice, and its deliveries are counted anew.
    has_redrives: bool,
    /// Then no record fails.
    is_mended: bool,
}

/// Some records always fail, and some are rejected.
fn kind(value: &str) -> u64 {
    value.parse::<u64>().unwrap() % 20
}

async fn worker(sim: Arc<Sim>, queue: Queue, history: Arc<Mutex<History>>) {
    loop {
        let receive = Receive { max_records: Some(sim.pick(1..12) as usize), wait_ms: 1_000, ..Receive::default() };
        let receive = Receive { max_bytes: sim.mishap(5).then_some(500), ..receive };
        let asked = queue.clone();
        let Ok(mut records) = sim.call(|groups| async move { groups.queues().receive(&asked, &receive).await }).await
        else {
            sleep_ms(50).await;
            continue;
        };
        for one in &records {
            let due_ms = history.lock().delayed.get(&((one.partition, one.record.offset), one.deliveries)).copied();
            assert!(due_ms <= Some(sim.world.now_ms() + SKEW_MS), "a delay was cut short");
        }
        if history.lock().has_redrives && sim.mishap(10) {
            let asked = queue.clone();
            drop(sim.call(|groups| async move { groups.queues().redrive(&asked).await }).await);
        }
        while !records.is_empty() {
            sim.work().await;
            let (mut settle, mut places) = (SettleOptions::default(), BTreeMap::new());
            settle.delay_ms = sim.mishap(3).then(|| sim.pick(0..10_000));
            let due_ms = sim.world.now_ms() + settle.delay_ms.unwrap_or(queue.status().backoff_ms / 2) as i64;
            let counts: BTreeMap<_, _> = records.iter().map(|one| (one.receipt.clone(), one.deliveries)).collect();
            for one in &records {
                assert!((1..=MAX_DELIVERIES).contains(&one.deliveries));
                places.insert(one.receipt.clone(), (one.partition, one.record.offset));
                let list = match kind(&text(&one.record)) {
                    _ if sim.mishap(8) => &mut settle.renew,
                    _ if history.lock().is_mended => &mut settle.accept,
                    0 => &mut settle.release,
                    1 => &mut settle.reject,
                    _ => &mut settle.accept,
                };
                list.push(one.receipt.clone());
            }
            records.retain(|one| settle.renew.contains(&one.receipt));
            history
                .lock()
                .maybe_accepted
                .extend(settle.accept.iter().map(|receipt| (receipt.clone(), places[receipt])));
            let (asked, sent) = (queue.clone(), settle.clone());
            let Ok(settled) = sim.call(|groups| async move { groups.queues().settle_with(&asked, &sent).await }).await
            else {
                break;
            };
            let mut history = history.lock();
            for receipt in settle.accept.iter().filter(|receipt| !settled.finished.contains(receipt)) {
                history.maybe_accepted.remove(receipt);
                let is_once = settled.lost.contains(receipt) || history.accepted.insert(places[receipt]);
                assert!(is_once || history.has_redrives, "accepted twice");
            }
            for receipt in &settle.release {
                if !(history.has_redrives || settled.lost.contains(receipt) || settled.finished.contains(receipt)) {
                    history.delayed.insert((places[receipt], counts[receipt] + 1), due_ms);
                }
            }
        }
    }
}

#[test]
fn every_record_is_accepted_or_dead_lettered() {
    let letters = for_each_seed(async |sim| {
        let queue =
            queue(&sim.observer, |it| (it.lock_ms, it.max_deliveries) = (Some(LEASE_MS), Some(MAX_DELIVERIES))).await;
        let history = Arc::new(Mutex::new(History::default()));
        let worker = || worker(sim.clone(), queue.clone(), history.clone());
        let is_drained = async || {
            let partitions = sim.observer.queues().describe(&queue).await.unwrap().partitions;
            partitions.iter().all(|partition| partition.offset == partition.end_offset)
        };
        sim.calm(sim.storm(worker).await, worker, is_drained).await;

        let (log, letters) = (read(&sim.observer, "t").await, read(&sim.observer, "q.dead").await.concat());
        let dead = check_letters(&log, &letters, |letter| {
            header(letter, headers::DELIVERIES) == Some(MAX_DELIVERIES.to_string()) || kind(&text(letter)) == 1
        });
        let History { accepted, maybe_accepted, .. } = &*history.lock();
        assert!(accepted.is_disjoint(&dead));
        for (partition, records) in (0..).zip(&log) {
            for place in records.iter().map(|record| (partition, record.offset)) {
                let may_be_accepted = accepted.contains(&place) || maybe_accepted.values().any(|one| *one == place);
                assert!(may_be_accepted || dead.contains(&place), "{place:?} was dropped");
            }
        }
        letters.len() as u64
    });
    assert!(letters > 0, "nothing was ever dead-lettered");
}

#[test]
fn a_redrive_loses_nothing() {
    let redriven = for_seeds(2, async |sim| {
        sim.observer.log().raise_format_level(2).await.unwrap();
        let queue = named(&sim.observer, "q", |it| {
            (it.lock_ms, it.max_deliveries, it.backoff_ms) = (Some(LEASE_MS), Some(MAX_DELIVERIES), Some(300));
        })
        .await;
        let history = Arc::new(Mutex::new(History { has_redrives: true, ..History::default() }));
        let worker = || worker(sim.clone(), queue.clone(), history.clone());
        let workers = sim.storm(worker).await;
        history.lock().is_mended = true;
        let is_drained = async || {
            sim.observer.queues().redrive(&queue).await.unwrap();
            let backlog = sim.observer.queues().status(&queue).await.unwrap().backlog.unwrap();
            (backlog.lag_records, backlog.dead_letters) == (0, 0)
        };
        sim.calm(workers, worker, is_drained).await;

        let (log, letters) = (read(&sim.observer, "t").await, read(&sim.observer, "q.dead").await.concat());
        let History { accepted, maybe_accepted, .. } = &*history.lock();
        for (partition, records) in (0..).zip(&log) {
            for place in records.iter().map(|record| (partition, record.offset)) {
                let may_be_accepted = accepted.contains(&place) || maybe_accepted.values().any(|one| *one == place);
                assert!(may_be_accepted, "{place:?} was dropped");
            }
        }
        letters.len() as u64
    });
    assert!(redriven > 0, "nothing was ever redriven");
}
