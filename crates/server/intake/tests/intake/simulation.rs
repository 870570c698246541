//! Two drains crash while the stores fail and the queue repeats itself. `WADI_SEEDS=0..500` runs more seeds.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use fastrand::Rng;
use serde_json::{Value, json};
use wadi_core::{Log, Options};
use wadi_intake::{DEAD_LETTER_TOPIC, Drain};
use wadi_sim::{Faults, Latency, Verdict, World, run, seeds};

use crate::support::{create, event, header, message, read, value};

const MESSAGES: usize = 150;
const TIMEOUT_MS: i64 = 60_000;
const VISIBILITY_MS: i64 = 420_000;
const STORM_MS: i64 = 4 * VISIBILITY_MS;

/// By id, each message and when it can next be received.
type Queue = RefCell<BTreeMap<String, (Value, i64)>>;
/// A topic, an id and a value.
type Stored = (&'static str, String, String);

/// A message, and what it must become.
fn compose(id: &str, rng: &mut Rng) -> (Value, Vec<Stored>) {
    let plain = |topic| message(id, id, &[("wadi-topic", topic)]);
    match rng.u8(..8) {
        0 => (plain("missing"), vec![(DEAD_LETTER_TOPIC, id.into(), id.into())]),
        1..4 => (plain("narrow"), vec![("narrow", format!("{id}-0"), id.into())]),
        _ => {
            let record = |index| (["narrow", "wide"][rng.usize(..2)], format!("{id}-{index}"), rng.u32(..).to_string());
            let stored: Vec<Stored> = (0..4).map(record).collect();
            let records =
                stored.iter().map(|(topic, _, value)| json!({"topic": topic, "key": value, "value_text": value}));
            (message(id, json!({"records": Vec::from_iter(records)}), &[]), stored)
        }
    }
}

/// Plays Lambda's poller until the queue is empty. It deletes messages only after an answer.
async fn poll(world: &World, queue: &Queue, mut rng: Rng, calm_ms: i64, crashes: &Cell<usize>) {
    let start = || {
        let instance = world.instance();
        (Drain::new(Log::new(instance.env(), Options::default()), None), instance)
    };
    let (clock, (mut drain, mut instance)) = (world.env(), start());
    while !queue.borrow().is_empty() {
        clock.sleep_ms(rng.i64(1_000..20_000)).await;
        let now_ms = world.now_ms();
        assert!(now_ms < calm_ms + 3 * VISIBILITY_MS, "the queue does not empty");
        let is_stormy = now_ms < calm_ms;
        let mut batch = Vec::new();
        for (message, visible_ms) in queue.borrow_mut().values_mut() {
            if *visible_ms <= now_ms || (is_stormy && rng.u16(..2_000) == 0) {
                *visible_ms = now_ms + VISIBILITY_MS;
                batch.push(message.clone());
            }
        }
        if batch.is_empty() {
            continue;
        }
        rng.shuffle(&mut batch);
        let (event, life_ms) = (event(&batch), if is_stormy && rng.bool() { rng.i64(0..150) } else { TIMEOUT_MS });
        let answer = tokio::select! {
            biased;
            drained = drain.run(&event) => Some(drained),
            () = clock.sleep_ms(life_ms) => None,
        };
        if let Some(drained) = answer {
            let unwritten: BTreeSet<_> = drained.unwritten().collect();
            for written in event.messages.iter().filter(|one| !unwritten.contains(&*one.message_id)) {
                queue.borrow_mut().remove(&written.message_id);
            }
        } else {
            instance.kill();
            crashes.set(crashes.get() + 1);
            (drain, instance) = start();
        }
    }
}

/// Gives the number of crashes, and of records that were written again.
async fn simulate(seed: u64) -> (usize, usize) {
    let (world, mut rng) = (World::new(seed), Rng::with_seed(seed));
    create(&world, "narrow", json!({})).await;
    create(&world, "wide", json!({"partitions": 4, "journals": 2})).await;
    let (queue, mut expected, calm_ms) = (Queue::default(), BTreeSet::new(), world.now_ms() + STORM_MS);
    for id in (0..MESSAGES).map(|number| format!("m{number}")) {
        let (message, stored) = compose(&id, &mut rng);
        queue.borrow_mut().insert(id, (message, calm_ms - rng.i64(0..STORM_MS)));
        expected.extend(stored);
    }
    world.set_latency(Latency::aws());
    world.set_faults(Faults { late_max: Duration::from_secs(60), ..Faults::random(&mut rng) });

    let (crashes, [first, second]) = (Cell::new(0), [rng.fork(), rng.fork()]);
    let weather = async {
        let clock = world.env();
        while world.now_ms() < calm_ms - 200_000 {
            clock.sleep_ms(rng.i64(0..150_000)).await;
            let verdict = rng.choice([Verdict::FailBefore, Verdict::FailAfter, Verdict::Throttle]).unwrap();
            let spares_reads = rng.bool();
            world.hook(
                move |call| if spares_reads && !call.request.is_write() { Verdict::Pass } else { verdict.clone() },
            );
            clock.sleep_ms(rng.i64(0..50_000)).await;
            world.clear_hooks();
        }
        world.set_faults(Faults::none());
    };
    let poller = |rng| poll(&world, &queue, rng, calm_ms, &crashes);
    tokio::join!(biased; poller(first), poller(second), weather);

    let mut found = Vec::new();
    for topic in ["narrow", "wide", DEAD_LETTER_TOPIC] {
        let records = read(&world, topic).await;
        found.extend(records.iter().map(|record| (topic, header(record, "wadi-id").into(), value(record).into())));
    }
    let distinct: BTreeSet<Stored> = found.iter().cloned().collect();
    assert_eq!(Vec::from_iter(expected.difference(&distinct)), [&found[0]; 0], "lost");
    assert_eq!(Vec::from_iter(distinct.difference(&expected)), [&found[0]; 0], "never sent, or wrongly dead-lettered");
    (crashes.get(), found.len() - distinct.len())
}

#[test]
fn nothing_is_lost_and_every_copy_has_its_records_id() {
    let (crashes, copies): (Vec<_>, Vec<_>) = seeds(24).map(|seed| run(simulate(seed))).unzip();
    let (crashes, copies) = (crashes.iter().sum::<usize>(), copies.iter().sum::<usize>());
    println!("{crashes} crashes, {copies} copies");
    assert!(crashes > 0 && copies > 0, "the faults did not bite");
}
