//! Members copy `t` into two topics. No transaction is partial, and each record is copied exactly once.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use wadi_api::group::{Commit, Poll};
use wadi_api::produce::Append;
use wadi_api::transaction::Transaction;
use wadi_api::{Code, Error, NewRecord, Result, Written};

use super::{LEASE_MS, Sim, for_each_seed};
use crate::support::{Services, create, delivered, read, sleep_ms, text};
use crate::transactions::{commit, id};

/// For each transaction whose outcome its client learnt, whether it committed.
type Outcomes = Arc<Mutex<BTreeMap<String, bool>>>;

async fn copy(sim: &Arc<Sim>, outcomes: &Outcomes, inputs: &[String], cursor: &str) -> Result<()> {
    let name = sim.unique();
    let to = |topic| Append::records(topic, inputs.iter().map(|input| NewRecord::new(format!("{input} {name}"))));
    let (staged, stage_id) = (to("a"), name.clone());
    let upload =
        sim.call(|groups| async move { groups.transactions().stage(id(&stage_id), &staged).await }).await?.upload;
    sim.work().await;
    let offsets = Commit { cursor: Some(cursor.into()), ..Commit::default() };
    let transaction = Transaction { uploads: vec![upload], append: Some(to("b")), commit: Some(("g".into(), offsets)) };
    if sim.mishap(8) {
        // The client gives up on a commit that then races its next try at the same records.
        let sim = sim.clone();
        tokio::spawn(async move {
            sleep_ms(sim.pick(0..400)).await;
            drop(sim.call(|groups| async move { commit(&groups, id(&name), &transaction).await }).await);
        });
        return Err(Error::unavailable("gave up"));
    }
    let mut in_doubt = false;
    loop {
        let (sent, sent_id) = (transaction.clone(), name.clone());
        let outcome = sim.call(|groups| async move { commit(&groups, id(&sent_id), &sent).await }).await;
        in_doubt |= outcome.as_ref().is_err_and(|error| error.written != Some(Written::No));
        if outcome.as_ref().is_err_and(|error| error.retriable) && !sim.mishap(3) {
            continue;
        }
        outcomes.lock().extend((outcome.is_ok() || !in_doubt).then_some((name, outcome.is_ok())));
        return outcome.map(drop);
    }
}

async fn member(sim: Arc<Sim>, outcomes: Outcomes) {
    let mut poll = Poll { topics: vec!["t".into()], lease_ms: Some(LEASE_MS), commit: Some(vec![]), ..Poll::default() };
    loop {
        let request = Poll { wait_ms: 1_000, ..poll.clone() };
        match sim.call(|groups| async move { groups.poll("g", &request).await }).await {
            Ok(polled) => {
                let cursor = polled.membership().cursor;
                let inputs = delivered(&polled).into_iter().flat_map(|((_, partition), offsets)| {
                    offsets.into_iter().map(move |offset| format!("{partition}/{offset}"))
                });
                let inputs: Vec<_> = inputs.collect();
                // After a failure it polls again with the cursor before, though that commit may be on its way.
                if inputs.is_empty() || copy(&sim, &outcomes, &inputs, &cursor).await.is_ok() {
                    poll.cursor = Some(cursor);
                }
            }
            Err(error) if error.code == Code::Fenced => poll.cursor = None,
            Err(_) => sleep_ms(50).await,
        }
    }
}

#[test]
fn no_transaction_is_partial_and_each_record_is_copied_once() {
    let refused = for_each_seed(async |sim| {
        for topic in ["a", "b"] {
            create(&sim.observer, topic, 1).await;
        }
        let outcomes = Outcomes::default();
        let member = || member(sim.clone(), outcomes.clone());
        sim.calm(sim.storm(member).await, member, async || sim.has_caught_up("g").await).await;

        let mut copies = Vec::new();
        for topic in ["a", "b"] {
            let mut by_partition: BTreeMap<usize, Vec<(u64, String)>> = BTreeMap::new();
            for value in read(&sim.observer, topic).await.concat().iter().map(text) {
                let [partition, offset, name] = value.split(['/', ' ']).collect::<Vec<_>>()[..] else { panic!() };
                by_partition
                    .entry(partition.parse().unwrap())
                    .or_default()
                    .push((offset.parse().unwrap(), name.into()));
            }
            copies.push(by_partition);
        }
        assert_eq!(copies[0], copies[1]);
        for (partition, records) in read(&sim.observer, "t").await.iter().enumerate() {
            let copied: Vec<_> = copies[0].get(&partition).into_iter().flatten().map(|(offset, _)| *offset).collect();
            assert_eq!(copied, records.iter().map(|record| record.offset).collect::<Vec<_>>());
        }
        let outcomes = outcomes.lock();
        for (name, is_committed) in &*outcomes {
            assert_eq!(copies[0].values().flatten().any(|(_, by)| by == name), *is_committed, "transaction {name}");
        }
        outcomes.values().filter(|is_committed| !**is_committed).count() as u64
    });
    assert!(refused > 0, "no transaction was ever refused");
}
