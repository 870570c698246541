//! Everything at once, from a seed. `WADI_SEEDS=0..500` runs more seeds.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use parking_lot::Mutex;
use wadi_api::NewRecord;
use wadi_api::fetch::Position;
use wadi_api::produce::Append;
use wadi_api::record::ConsumedRecord;
use wadi_api::topic::{AlterOptions, TopicSettings};
use wadi_bridge::Wake;
use wadi_sim::run;

use crate::kinesis::{Counts, Faults};
use crate::rig::{Rig, by_partition, fanout, pass_ms, woken};

const TOPICS: [&str; 2] = ["grows", "steady"];
const STEPS: usize = 80;

#[derive(Debug, Default, PartialEq)]
struct Outcome {
    counts: Counts,
    repeats: usize,
    pushed: u64,
    fetched: u64,
    trace: u64,
}

#[derive(Default)]
struct Inbox {
    records: Vec<ConsumedRecord>,
    pushed: u64,
}

/// Now and then it is replaced by a new subscriber, which has only its bookmarks.
async fn listen(rig: Rig, name: &str, mut rng: Rng, inbox: Arc<Mutex<Inbox>>) {
    let mut subscriber = rig.subscriber(name);
    for topic in TOPICS {
        while subscriber.subscribe(topic, Position::Earliest).await.is_err() {}
    }
    loop {
        let pushed = subscriber.arrivals().pushed;
        match subscriber.poll_at_most(rng.usize(1..40)).await {
            Ok(records) => inbox.lock().records.extend(records),
            Err(error) => assert!(error.retriable, "{error}"),
        }
        inbox.lock().pushed += subscriber.arrivals().pushed - pushed;
        match rng.u8(..60) {
            0 => {
                let bookmarks = TOPICS.map(|topic| subscriber.bookmark(topic).unwrap());
                subscriber = rig.subscriber(name);
                pass_ms(rng.u64(1_000..20_000)).await;
                for bookmark in &bookmarks {
                    while subscriber.resume(bookmark).await.is_err() {}
                }
            }
            1 => pass_ms(rng.u64(..60_000)).await,
            _ => {}
        }
    }
}

fn reshard(rig: &Rig, rng: &mut Rng) {
    let open = rig.kinesis.state().open_shards();
    let at = rng.usize(..open.len());
    match open.get(at + 1) {
        Some(next) if rng.bool() => rig.kinesis.merge(open[at], *next),
        _ => rig.kinesis.split(open[at]),
    }
}

fn records(step: usize, rng: &mut Rng) -> Vec<NewRecord> {
    // Large ones give a partition several aggregates to keep in order.
    let bytes = if rng.u8(..50) == 0 { 140_000 } else { 10 };
    let record =
        |index| NewRecord::new(format!("[{step},{index},\"{}\"]", "x".repeat(bytes))).with_key(rng.u8(..6).to_string());
    (0..6).map(record).collect()
}

async fn simulate(seed: u64, steps: usize) -> Outcome {
    let mut rng = Rng::with_seed(seed);
    let rig = Rig::new(seed, rng.u128(1..4));
    for topic in TOPICS {
        rig.create(topic, 2).await;
    }
    rig.world.set_faults(wadi_sim::Faults::random(&mut rng));
    let mut rate = |most: f64| if rng.u8(..3) == 0 { 0.0 } else { most * rng.f64() };
    rig.kinesis.state().faults = Faults {
        call_fails: rate(0.2),
        reply_lost: rate(0.2),
        lands_late: rate(0.2),
        entry_fails: rate(0.5),
        subscription_breaks: rate(0.05),
        subscription_hangs: rate(0.02),
    };
    let inboxes = ["a", "b", "c"].map(|name| {
        let inbox = Arc::new(Mutex::new(Inbox::default()));
        (tokio::spawn(listen(rig.clone(), name, rng.fork(), inbox.clone())), inbox)
    });

    let mut bridges: Vec<_> = (0..3).map(|_| rig.bridge()).collect();
    for step in 0..steps {
        let (topic, which) = (TOPICS[rng.usize(..2)], rng.usize(..bridges.len()));
        // A produce that fails may still be in the log, which is the truth.
        let _ = rig.log.produce(&Append::records(topic, records(step, &mut rng))).await;
        match rng.u8(..10) {
            0 | 1 => {}
            2 => drop(rig.start(&bridges[which].1, Wake::Schedule)),
            _ => drop(rig.start(&bridges[which].1, woken(topic))),
        }
        pass_ms(rng.u64(..400)).await;
        let force = AlterOptions { force: true, dry_run: false };
        match rng.u8(..40) {
            0..4 => std::mem::replace(&mut bridges[which], rig.bridge()).0.kill(),
            4..8 => bridges[which].0.freeze(Duration::from_millis(rng.u64(..30_000))),
            8 => bridges[which].0.set_skew_ms(rng.i64(-30_000..30_000)),
            9..12 => reshard(&rig, &mut rng),
            12 => {
                drop(rig.log.alter_topic("grows", &TopicSettings::with_partitions(2 + step as u32 / 10), force).await)
            }
            13..19 => pass_ms(rng.u64(..20_000)).await,
            _ => {}
        }
    }

    rig.world.set_faults(wadi_sim::Faults::none());
    rig.kinesis.state().faults = Faults::default();
    // Writes to the stores can land five minutes late.
    pass_ms(320_000).await;
    for topic in TOPICS {
        rig.alter(topic, fanout(true)).await;
    }
    rig.publish().await;
    pass_ms(200_000).await;

    let mut outcome =
        Outcome { counts: rig.kinesis.state().counts, trace: rig.world.trace_hash(), ..Outcome::default() };
    for topic in TOPICS {
        outcome.repeats += rig.assert_published(topic).await;
        let truth = rig.truth(topic).await;
        for (listener, inbox) in &inboxes {
            assert!(!listener.is_finished(), "a subscriber failed");
            let received =
                inbox.lock().records.iter().filter(|consumed| *consumed.topic == *topic).cloned().collect::<Vec<_>>();
            assert!(by_partition(received) == truth, "a subscriber's records of {topic} differ from the log's");
        }
    }
    for (_, inbox) in &inboxes {
        let inbox = inbox.lock();
        outcome.pushed += inbox.pushed;
        outcome.fetched += (inbox.records.len() as u64).saturating_sub(inbox.pushed);
    }
    outcome
}

#[test]
fn order_and_delivery_survive_every_fault() {
    let outcomes: Vec<_> = wadi_sim::seeds(16).map(|seed| run(simulate(seed, STEPS))).collect();
    let total = |count: fn(&Outcome) -> u64| outcomes.iter().map(count).sum::<u64>();
    let totals = [
        total(|it| it.counts.partial_failures),
        total(|it| it.counts.expiries),
        total(|it| it.counts.shard_ends),
        total(|it| it.repeats as u64),
        total(|it| it.fetched),
        total(|it| it.pushed),
    ];
    println!("partial failures, expiries, shard ends, repeats, fetched, pushed: {totals:?}");
    assert!(!totals.contains(&0), "some fault never came about");
}

#[test]
fn a_seed_replays() {
    assert_eq!(run(simulate(1_000, STEPS / 4)), run(simulate(1_000, STEPS / 4)));
}
