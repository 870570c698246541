//! Every record is accepted or dead-lettered, never both, and neither twice.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use parking_lot::Mutex;
use wadi_api::queue::{Receive, Settle, headers};
use wadi_groups::Queue;

use super::{LEASE_MS, Sim, for_each_seed};
use crate::queues::queue;
use crate::support::{Services, header, read, sleep_ms, text};

const MAX_DELIVERIES: u8 = 4;

type Place = (u32, u64);

#[derive(Default)]
struct History {
    /// The server said that these accepts took effect.
    accepted: BTreeSet<Place>,
    /// Accepts that were sent, and that the server has not said were too late.
    maybe_accepted: BTreeMap<String, Place>,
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
        while !records.is_empty() {
            sim.work().await;
            let (mut settle, mut places) = (Settle::default(), BTreeMap::new());
            for one in &records {
                assert!((1..=MAX_DELIVERIES).contains(&one.deliveries));
                places.insert(one.receipt.clone(), (one.partition, one.record.offset));
                let list = match kind(&text(&one.record)) {
                    _ if sim.mishap(8) => &mut settle.renew,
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
            let Ok(settled) = sim.call(|groups| async move { groups.queues().settle(&asked, &sent).await }).await
            else {
                break;
            };
            let mut history = history.lock();
            for receipt in settle.accept.iter().filter(|receipt| !settled.finished.contains(receipt)) {
                history.maybe_accepted.remove(receipt);
                assert!(settled.lost.contains(receipt) || history.accepted.insert(places[receipt]), "accepted twice");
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
        let mut dead = BTreeSet::new();
        for letter in &letters {
            let [partition, offset] = [headers::PARTITION, headers::OFFSET].map(|key| header(letter, key).unwrap());
            let place: Place = (partition.parse().unwrap(), offset.parse().unwrap());
            assert!(dead.insert(place), "{place:?} was dead-lettered twice");
            assert_eq!(letter.value, log[place.0 as usize][place.1 as usize].value);
            let is_spent = header(letter, headers::DELIVERIES) == Some(MAX_DELIVERIES.to_string());
            assert!(is_spent || kind(&text(letter)) == 1, "{place:?} died early");
        }
        let History { accepted, maybe_accepted } = &*history.lock();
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
