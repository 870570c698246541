//! Groups, transactions and queues on one topic, while it is merged, compacted, truncated and perhaps made anew.
//!
//! Whatever is still in the log at the end must have reached all three. Beside them, a second queue meets a damaged
//! object, and an operator's commits and resets arrive late.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;
use wadi_api::group::{Commit, Poll};
use wadi_api::produce::Append;
use wadi_api::queue::{QueueSettings, Receive, Settle, headers};
use wadi_api::topic::{Cleanup, TopicSettings};
use wadi_api::transaction::Transaction;
use wadi_api::{Code, NewRecord};
use wadi_core::Options;
use wadi_groups::{Groups, Polled, Queue};
use wadi_maintain::{Maintainer, Report, Settings};

use super::{LEASE_MS, STORM_MS, Sim};
use crate::damage::{fill_object, flip};
use crate::late;
use crate::support::{Services, create, fill, header, read, sleep_ms, text};
use crate::transactions::{commit, id};

const GRACE_MS: i64 = 4_000;
/// Topic `u` has three objects of this many records, and the second is damaged.
const OBJECT_RECORDS: u64 = 6;

/// A record of `t` is known by its value, and one of `u` by its offset.
#[derive(Default)]
struct History {
    processed: BTreeSet<String>,
    accepted: BTreeSet<String>,
    maybe_accepted: BTreeSet<String>,
    reports: Vec<Report>,
}

type Shared = Arc<Mutex<History>>;

fn values(mut polled: Polled) -> (Vec<String>, String) {
    polled.limit_records();
    let mut values = Vec::new();
    for fetched in polled.partitions.iter().flat_map(|reply| &reply.result) {
        values.extend(fetched.records().unwrap().iter().filter(|one| one.offset < fetched.next_offset).map(text));
    }
    (values, polled.membership().cursor)
}

fn joining(sim: &Sim) -> Poll {
    let max_records = Some(sim.pick(2..30) as usize);
    Poll { topics: vec!["t".into()], lease_ms: Some(LEASE_MS), wait_ms: 1_000, max_records, ..Poll::default() }
}

async fn member(sim: &Sim, history: &Shared) {
    let mut poll = Poll { member: Some(sim.unique()), ..joining(sim) };
    loop {
        let request = poll.clone();
        match sim.call(|groups| async move { groups.poll_for("g", &request, true).await }).await {
            Ok(polled) => {
                let (values, cursor) = values(polled);
                sim.work().await;
                history.lock().processed.extend(values);
                poll.cursor = Some(cursor);
            }
            Err(error) => {
                assert_ne!(error.code, Code::Fenced, "a member was fenced by a copy of its own poll");
                sleep_ms(200).await;
            }
        }
    }
}

async fn copier(sim: &Sim) {
    let mut poll = Poll { commit: Some(vec![]), ..joining(sim) };
    loop {
        let request = poll.clone();
        let polled = match sim.call(|groups| async move { groups.poll("x", &request).await }).await {
            Ok(polled) => polled,
            Err(error) => {
                poll.cursor.take_if(|_| error.code == Code::Fenced);
                sleep_ms(200).await;
                continue;
            }
        };
        let has_moved = polled.partitions.iter().any(|reply| reply.result.is_ok());
        let ((values, cursor), name) = (values(polled), sim.unique());
        let offsets = Commit { cursor: Some(cursor.clone()), ..Commit::default() };
        let mut transaction = Transaction { commit: Some(("x".into(), offsets)), ..Transaction::default() };
        if !values.is_empty() {
            let (append, name) = (Append::records("copy", values.into_iter().map(NewRecord::new)), name.clone());
            let stage = |groups: Groups| async move { groups.transactions().stage(id(&name), &append).await };
            let Ok(staged) = sim.call(stage).await else { continue };
            transaction.uploads.push(staged.upload);
            sim.work().await;
        }
        if !has_moved || sim.call(|groups| async move { commit(&groups, id(&name), &transaction).await }).await.is_ok()
        {
            poll.cursor = Some(cursor);
        }
    }
}

async fn worker(sim: &Sim, queue: &Queue, history: &Shared) {
    loop {
        let receive = Receive { max_records: Some(sim.pick(1..30) as usize), wait_ms: 3_000, ..Receive::default() };
        let asked = queue.clone();
        let records = sim.call(|groups| async move { groups.queues().receive(&asked, &receive).await }).await;
        sim.work().await;
        let Some(records) = records.ok().filter(|records| !records.is_empty()) else { continue };
        let (mut settle, mut names) = (Settle::default(), Vec::new());
        for one in records {
            if sim.mishap(10) {
                settle.reject.push(one.receipt);
                continue;
            }
            names.push(if queue.topic() == "u" { format!("u{}", one.record.offset) } else { text(&one.record) });
            settle.accept.push(one.receipt);
        }
        history.lock().maybe_accepted.extend(names.clone());
        let (asked, sent) = (queue.clone(), settle.clone());
        let Ok(settled) = sim.call(|groups| async move { groups.queues().settle(&asked, &sent).await }).await else {
            continue;
        };
        for (name, receipt) in names.into_iter().zip(&settle.accept) {
            let is_void = settled.lost.contains(receipt) || settled.finished.contains(receipt);
            assert!(is_void || history.lock().accepted.insert(name), "accepted twice");
        }
    }
}

/// Repeats each change until it is answered, as the client does. It must then stand until the next.
async fn operator(sim: Arc<Sim>) -> Option<u64> {
    let (mut seen, mut expected) = (0, None);
    while sim.is_stormy() {
        let (kind, offset) = (sim.pick(0..4), sim.pick(0..4));
        loop {
            let change = |groups: Groups| async move {
                Ok(match kind {
                    0 => groups.reset_if("o", &late::reset("u", offset), Some(seen)).await?.1,
                    1 => groups.commit_if("o", &late::forget("u"), Some(seen)).await?.1,
                    _ => groups.commit_if("o", &late::commit("u", 0, offset), Some(seen)).await?.1,
                })
            };
            if let Ok(version) = sim.call(change).await {
                (seen, expected) = (version, (kind != 1).then_some(offset));
                break;
            }
            seen = sim.observer.offsets_and_version("o").await.map_or(seen, |(_, version)| version);
        }
        sleep_ms(sim.pick(0..600)).await;
        if let Ok(offsets) = sim.observer.offsets("o").await {
            assert_eq!(offsets.first().map(|one| one.offset), expected, "a late copy undid a change");
        }
    }
    expected
}

/// Starts passes without waiting for the last, on instances that may freeze or die.
async fn maintain(sim: Arc<Sim>, history: Shared) {
    while sim.is_stormy() {
        let mut settings = Settings::default();
        settings.merge_slots = sim.pick(1..20);
        settings.segment_bytes = sim.pick(500..8_000) as usize;
        let maintainer = Maintainer::new(sim.some_instance().log().clone(), settings);
        let (deadline_ms, history) = (sim.world.now_ms() + 20_000, history.clone());
        tokio::spawn(
            async move { maintainer.run(deadline_ms).await.map(|report| history.lock().reports.push(report)) },
        );
        sleep_ms(sim.pick(1_000..6_000)).await;
    }
}

async fn destroy(sim: Arc<Sim>, settings: TopicSettings, object: String) {
    let log = sim.observer.log();
    let mut deletion_ms = sim.mishap(3).then(|| sim.world.now_ms() + sim.pick(0..STORM_MS as u64 * 2 / 3) as i64);
    // Sometimes the object has been read, or merged, by then.
    sleep_ms(sim.pick(0..2) * sim.pick(0..3_000)).await;
    flip(&sim.world, &object);
    while sim.is_stormy() {
        if deletion_ms.take_if(|ms| sim.world.now_ms() > *ms).is_some() {
            while log.delete_topic("t").await.is_err_and(|error| error.code != Code::UnknownTopic) {
                sleep_ms(100).await;
            }
            sleep_ms(sim.pick(0..2) * sim.pick(0..3_000)).await;
            while log.create_topic("t", &settings).await.is_err() && log.reload_topic("t").await.is_err() {
                sleep_ms(100).await;
            }
        }
        sleep_ms(sim.pick(0..8_000)).await;
        let Ok(described) = log.describe_topic("t").await else { continue };
        let bounds = &described.partitions[sim.pick(0..3) as usize];
        drop(log.truncate("t", bounds.partition, sim.pick(0..bounds.end_offset / 2 + 1)).await);
    }
}

async fn queue(sim: &Sim, topic: &str) -> Queue {
    let (lock_ms, max_deliveries) = (Some(LEASE_MS), Some(3));
    let settings = QueueSettings { topic: topic.into(), lock_ms, max_deliveries, ..QueueSettings::default() };
    sim.observer.queues().put(topic, &settings, |_| Ok(())).await.unwrap().0
}

/// Gives how many records were compacted, expired, and dead-lettered as damaged.
async fn scenario(seed: u64) -> [u64; 3] {
    let mut settings = TopicSettings::with_partitions(3);
    match seed % 2 {
        0 => settings.cleanup = Some(Cleanup::Compact),
        _ => settings.retention_bytes = Some(2_500),
    }
    let options = Options { grace_ms: GRACE_MS, checkpoint_slots: 16, cache_bytes: 4_096, ..Options::default() };
    let expected = &[Code::UnknownTopic, Code::UnknownPartition, Code::UploadExpired];
    let sim = Sim::with(seed, options, &settings, expected).await;
    let (groups, history) = (&sim.observer, Shared::default());
    create(groups, "copy", 1).await;
    // Everyone starts behind, among gaps.
    for _ in 0..2 {
        for _ in 0..3 {
            groups.log().produce(&Append::records("t", (0..60).map(|_| sim.record()))).await.unwrap();
        }
        sleep_ms(7 * GRACE_MS as u64).await;
        let maintainer = Maintainer::new(groups.log().clone(), Settings::default());
        let report = maintainer.run(sim.world.now_ms() + 60_000).await.unwrap();
        history.lock().reports.push(report);
    }
    create(groups, "u", 1).await;
    fill(groups, "u", [0], OBJECT_RECORDS as usize).await;
    let object = fill_object(&sim.world, groups, "u", OBJECT_RECORDS as usize).await;
    fill(groups, "u", [0], OBJECT_RECORDS as usize).await;
    let queues = [queue(&sim, "t").await, queue(&sim, "u").await];

    let client = || {
        let (sim, history, [t, u]) = (sim.clone(), history.clone(), queues.clone());
        async move {
            let workers = (worker(&sim, &t, &history), worker(&sim, &u, &history));
            futures::join!(member(&sim, &history), copier(&sim), workers.0, workers.1);
        }
    };
    // The storm comes first, so it has begun when the others first look.
    let (clients, last_change, ..) = futures::join!(
        sim.storm(client),
        operator(sim.clone()),
        maintain(sim.clone(), history.clone()),
        destroy(sim.clone(), settings, object)
    );
    let is_done = async || {
        let mut is_done = sim.has_caught_up("g").await && sim.has_caught_up("x").await;
        for queue in &queues {
            let partitions = groups.queues().describe(queue).await.unwrap().partitions;
            is_done &= partitions.iter().all(|partition| partition.offset == partition.end_offset);
        }
        is_done
    };
    sim.calm(clients, client, is_done).await;
    assert_eq!(groups.offsets("o").await.unwrap().first().map(|one| one.offset), last_change);

    let (mut copied, mut dead, mut pointers) = (BTreeSet::new(), BTreeSet::new(), 0);
    for value in read(groups, "copy").await.concat().iter().map(text) {
        assert!(copied.insert(value), "copied twice");
    }
    for letter in read(groups, "t.dead").await.concat() {
        assert!(header(&letter, headers::OMITTED).is_none() && dead.insert(text(&letter)), "{letter:?}");
    }
    for letter in read(groups, "u.dead").await.concat() {
        let offset: u64 = header(&letter, headers::OFFSET).unwrap().parse().unwrap();
        let is_pointer = header(&letter, headers::OMITTED).is_some();
        assert!(dead.insert(format!("u{offset}")) && (!is_pointer || offset / OBJECT_RECORDS == 1), "{letter:?}");
        pointers += u64::from(is_pointer);
    }
    let kept: Vec<String> = read(groups, "t").await.concat().iter().map(text).collect();
    let History { processed, accepted, maybe_accepted, reports } = &*history.lock();
    assert!(accepted.is_disjoint(&dead));
    for value in &kept {
        assert!(processed.contains(value) && copied.contains(value), "{value} was skipped");
    }
    for name in kept.into_iter().chain((0..3 * OBJECT_RECORDS).map(|offset| format!("u{offset}"))) {
        assert!(maybe_accepted.contains(&name) || dead.contains(&name), "{name} was dropped");
    }
    let sum = |count: fn(&Report) -> u64| reports.iter().map(count).sum();
    [sum(|report| report.records_compacted), sum(|report| report.offsets_expired), pointers]
}

#[test]
fn what_maintenance_keeps_reaches_every_reader() {
    let counts: Vec<_> = wadi_sim::seeds(super::SEEDS).map(|seed| wadi_sim::run(scenario(seed))).collect();
    let is_tried = |kind: usize| counts.iter().any(|counts| counts[kind] > 0);
    assert!(counts.len() < 8 || (0..3).all(is_tried), "something was never tried: {counts:?}");
}
