//! The producer, when things go wrong.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::future::join_all;
use tokio::time::sleep;
use wadi_api::routing::{Route, Router};
use wadi_api::topic::{KeyAction, KeyRule, TopicSettings};
use wadi_client::{Ack, Code, Error, Producer, ProducerOptions, Result, Written};
use wadi_sim::{Faults, Latency, run};

use crate::network::{Fault, Network, assert_ordered_by_key, foreign, ms, number, numbered, refusal};

const DAY: Duration = Duration::from_secs(24 * 60 * 60);

fn one_a_request() -> ProducerOptions {
    ProducerOptions::default().request_bytes(1).linger(Duration::ZERO)
}

fn forbidden() -> Fault {
    refusal(Error::new(Code::Forbidden, "not this one").not_written())
}

async fn deliver(producer: &Producer, numbers: impl IntoIterator<Item = u32>) -> Vec<Result<Ack>> {
    let mut deliveries = Vec::new();
    for n in numbers {
        deliveries.push(producer.send("t", numbered(n).with_key(n.to_string())).await.unwrap());
    }
    join_all(deliveries).await
}

fn failures(results: &[Result<Ack>]) -> Vec<(usize, Written)> {
    let failed = results.iter().enumerate().filter_map(|(at, result)| Some((at, result.as_ref().err()?)));
    failed.map(|(at, error)| (at, error.written.unwrap())).collect()
}

async fn either_kind(network: &Network, named: bool, options: ProducerOptions) -> Producer {
    match named {
        true => network.client().named_producer("p", &[], options).await.unwrap(),
        false => network.client().producer(options),
    }
}

#[test]
fn requests_that_arrive_backwards_are_written_forwards() {
    run(async {
        let network = Network::with_topic(1).await;
        network.next_appends([9_000, 6_000, 3_000, 200, 100].map(|delay| Fault::Delay(ms(delay))));
        assert_eq!(failures(&deliver(&network.client().producer(one_a_request()), 0..12).await), []);
        assert_eq!(network.numbers().await, Vec::from_iter(0..12));
    });
}

#[test]
fn a_definite_failure_does_not_wedge_what_follows() {
    for named in [false, true] {
        run(async {
            let network = Network::with_topic(1).await;
            let producer = either_kind(&network, named, one_a_request()).await;
            // The request behind the refused one is still on its way when its records are sent afresh.
            network.next_appends([Fault::None, forbidden(), Fault::DeliverLate(ms(4_000))]);
            assert_eq!(failures(&deliver(&producer, 0..3).await), [(1, Written::No)]);
            sleep(ms(10_000)).await;
            assert_eq!(failures(&deliver(&producer, 3..8).await), []);
            assert_eq!(network.numbers().await, [0, 2, 3, 4, 5, 6, 7]);
        });
    }
}

#[test]
fn a_request_that_was_given_up_cannot_land_behind_later_records() {
    for named in [false, true] {
        run(async {
            let network = Network::with_topic(1).await;
            let producer = either_kind(&network, named, one_a_request().delivery_timeout(ms(5_000))).await;
            deliver(&producer, [0]).await;
            network.next_appends(std::iter::repeat_with(|| Fault::DeliverLate(ms(60_000))));
            assert_eq!(failures(&deliver(&producer, [1]).await), [(0, Written::Maybe)]);
            network.heal();
            assert_eq!(failures(&deliver(&producer, [2, 3]).await), []);
            sleep(ms(120_000)).await;
            assert_eq!(network.numbers().await, [0, 2, 3]);
        });
    }
}

#[test]
fn doubt_survives_a_later_refusal() {
    run(async {
        let network = Network::with_topic(1).await;
        let producer = network.client().producer(one_a_request());
        network.next_appends([Fault::LoseReply, forbidden()]);
        assert_eq!(failures(&deliver(&producer, [1]).await), [(0, Written::Maybe)]);
        assert_eq!(failures(&deliver(&producer, [2]).await), []);
        assert_eq!(network.numbers().await, [1, 2]);
    });
}

#[test]
fn a_producer_that_the_server_forgot_starts_afresh() {
    for named in [false, true] {
        run(async {
            let network = Network::with_topic(8).await;
            let producer = either_kind(&network, named, ProducerOptions::default()).await;
            deliver(&producer, 0..50).await;
            sleep(2 * DAY).await;
            network.admin().produce("t", [numbered(50)]).await.unwrap();
            assert_eq!(failures(&deliver(&producer, 51..100).await), []);
            let epochs: Vec<_> = network.appends().iter().map(|seen| seen.appends()[0].0.unwrap().epoch).collect();
            assert_eq!(epochs, [epochs[0], epochs[0], epochs[0] + 1]);
            assert_eq!(network.numbers().await.len(), 100);
        });
    }
}

#[test]
fn a_forgotten_request_in_doubt_is_not_sent_afresh() {
    run(async {
        let network = Network::with_topic(1).await;
        let producer = network.client().producer(one_a_request());
        let forgotten = refusal(Error::new(Code::UnknownProducer, "who?").not_written());
        network.next_appends([Fault::None, Fault::LoseReply, forgotten]);
        assert_eq!(failures(&deliver(&producer, [0]).await), []);
        assert_eq!(failures(&deliver(&producer, [1]).await), [(0, Written::Maybe)]);
        assert_eq!(network.numbers().await, [0, 1]);
    });
}

#[test]
fn a_named_producer_is_fenced_for_good() {
    run(async {
        let network = Network::with_topic(1).await;
        let older = either_kind(&network, true, one_a_request()).await;
        deliver(&older, [0]).await;
        let newer = either_kind(&network, true, one_a_request()).await;
        assert_eq!(deliver(&older, [1]).await[0].as_ref().unwrap_err().code, Code::Fenced);
        assert_eq!(older.send("t", numbered(2)).await.unwrap_err().code, Code::Fenced);
        deliver(&newer, [3]).await;
        assert_eq!(network.numbers().await, [0, 3]);
    });
}

#[test]
fn an_older_self_that_was_cut_off_does_not_fence_its_successor() {
    run(async {
        let network = Network::with_topic(1).await;
        let older = either_kind(&network, true, one_a_request().delivery_timeout(ms(5_000))).await;
        deliver(&older, [0]).await;
        let newer = network.admin().named_producer("p", &["t"], one_a_request()).await.unwrap();
        network.next_appends(std::iter::repeat_with(|| Fault::LoseRequest));
        assert_eq!(failures(&deliver(&older, [1]).await), [(0, Written::Maybe)]);
        network.heal();
        sleep(ms(1_000)).await;
        assert_eq!(older.send("t", numbered(2)).await.unwrap_err().code, Code::Fenced);
        assert_eq!(failures(&deliver(&newer, [3]).await), []);
    });
}

#[test]
fn halting_leaves_a_prefix() {
    run(async {
        let network = Network::with_topic(1).await;
        let producer = network.client().producer(one_a_request().halt_on_failure(true));
        network.next_appends([Fault::None, Fault::None, forbidden()]);
        assert_eq!(failures(&deliver(&producer, 0..20).await), Vec::from_iter((2..20).map(|at| (at, Written::No))));
        assert_eq!(producer.send("t", numbered(20)).await.unwrap_err().code, Code::Forbidden);
        assert_eq!(network.numbers().await, [0, 1]);
    });
}

#[test]
fn a_new_rule_fails_only_the_records_that_it_refuses() {
    run(async {
        let network = Network::with_topic(1).await;
        let producer = network.client().producer(ProducerOptions::default());
        deliver(&producer, [0]).await;
        let rule = KeyRule { key: Some("2".into()), prefix: None, action: KeyAction::Refuse, partition: None };
        network.alter(TopicSettings { key_rules: Some(vec![rule]), ..Default::default() }).await;
        assert_eq!(failures(&deliver(&producer, 1..4).await), [(1, Written::No)]);
        assert_eq!(producer.flush().await.unwrap_err().code, Code::KeyRefused);
        assert_eq!(network.numbers().await, [0, 1, 3]);
    });
}

#[test]
fn one_forbidden_topic_does_not_fail_those_that_share_its_request() {
    run(async {
        let network = Network::with_topic(1).await;
        network.admin().create_topic("secret", &TopicSettings::default()).await.unwrap();
        network.script(|seen| {
            match seen.is_append() && seen.appends().iter().any(|(_, at)| &*at[0].topic == "secret") {
                true => forbidden(),
                false => Fault::None,
            }
        });
        let producer = network.client().producer(ProducerOptions::default());
        let denied = producer.send("secret", numbered(0)).await.unwrap();
        assert_eq!(failures(&deliver(&producer, [1]).await), []);
        assert_eq!((denied.await.unwrap_err().code, network.requests("/v1/appends").len()), (Code::Forbidden, 1));
    });
}

#[test]
fn a_deleted_topic_fails_its_records_and_a_new_one_takes_more() {
    run(async {
        let network = Network::with_topic(4).await;
        let producer = network.client().producer(ProducerOptions::default());
        deliver(&producer, 0..20).await;
        network.admin().delete_topic("t").await.unwrap();
        assert_eq!(deliver(&producer, [20]).await[0].as_ref().unwrap_err().code, Code::UnknownTopic);
        for (partitions, numbers) in [(2, 21..40), (1, 40..60), (3, 60..80)] {
            let _ = network.admin().delete_topic("t").await;
            sleep(ms(1_000)).await;
            let created = network.admin().create_topic("t", &TopicSettings::with_partitions(partitions)).await.unwrap();
            assert_eq!(failures(&deliver(&producer, numbers.clone()).await), []);
            let (router, read) = (Router::new(&created.summary.config), network.read("t").await);
            assert_eq!(read.len(), numbers.len());
            assert!(read.iter().all(|at| router.route_key(at.record.key.as_deref()) == Route::Partition(at.partition)));
        }
    });
}

/// Produces through a bad network while the topic grows, and holds the log to what the producer was told.
async fn storm(seed: u64) -> (u64, usize) {
    let (network, mut rng) = (Network::new(seed), fastrand::Rng::with_seed(seed));
    let settings = TopicSettings { journals: Some(rng.u32(1..=2)), ..TopicSettings::with_partitions(3) };
    network.admin().create_topic("t", &settings).await.unwrap();
    // A producer that never times out must lose nothing; one that does must say truly what it lost.
    let never_times_out = seed.is_multiple_of(2);
    let options = ProducerOptions::default().linger(ms(rng.u64(..40))).request_bytes(rng.usize(300..1_500));
    let options = options.buffer_bytes(rng.usize(2_000..20_000));
    let options = options.delivery_timeout(if never_times_out { DAY } else { ms(rng.u64(500..8_000)) });
    let producer = either_kind(&network, !never_times_out && rng.bool(), options).await;

    network.world.set_latency(Latency::aws());
    if rng.bool() {
        network.world.set_faults(Faults::random(&mut rng));
    }
    let mut dice = rng.fork();
    network.script(move |seen| match dice.u8(..40) {
        0 => Fault::Unreachable,
        1 => Fault::LoseRequest,
        2..=5 => Fault::LoseReply,
        6..=8 => Fault::DeliverLate(ms(dice.u64(..20_000))),
        9..=11 => foreign(429, dice.bool().then_some(1)),
        12 if !never_times_out && seen.is_append() => forbidden(),
        13..=25 => Fault::Delay(ms(dice.u64(..3_000))),
        _ => Fault::None,
    });

    let (mut deliveries, mut partitions) = (Vec::new(), 3);
    let mut routers = vec![(0, Router::new(&settings.apply_to(&Default::default()).unwrap()))];
    for n in 0..200 {
        deliveries.push(producer.send("t", numbered(n).with_key(rng.u8(..12).to_string())).await);
        sleep(ms(rng.u64(..60))).await;
        if n % 70 == 69 {
            partitions += rng.u32(1..3);
            let grown = TopicSettings::with_partitions(partitions);
            routers.push((n + 1, Router::new(&grown.apply_to(&Default::default()).unwrap())));
            network.alter(grown).await;
        }
    }
    let flushed = producer.flush().await;
    let results: Vec<_> = deliveries.into_iter().map(|sent| sent?.peek().expect("a flush completes all")).collect();
    assert!(!never_times_out || (flushed.is_ok() && failures(&results).is_empty()), "seed {seed}: {flushed:?}");
    assert_eq!(producer.buffered_bytes(), 0);

    network.world.set_faults(Faults::none());
    sleep(ms(400_000)).await;
    let log = network.read("t").await;
    let places: BTreeMap<_, _> = log.iter().map(|read| (number(read), (read.partition, read.record.offset))).collect();
    assert_eq!(places.len(), log.len(), "seed {seed}: a record is there twice");
    for (n, result) in (0..).zip(&results) {
        match result {
            Ok(ack) => assert_eq!(places.get(&n), Some(&(ack.partition, ack.offset)), "seed {seed}: record {n}"),
            Err(error) => {
                assert!(error.written == Some(Written::Maybe) || !places.contains_key(&n), "seed {seed}: {n}")
            }
        }
    }
    assert_ordered_by_key(&log, &format!("seed {seed}"));
    for read in &log {
        let since = routers.iter().rposition(|(from, _)| *from <= number(read)).unwrap();
        let mut routes = routers[since..].iter().map(|(_, router)| router.route_key(read.record.key.as_deref()));
        assert!(routes.any(|route| route == Route::Partition(read.partition)), "seed {seed}: routed by a stale count");
    }
    (network.world.trace_hash(), failures(&results).len())
}

/// `WADI_SEEDS=0..1000` runs more seeds.
#[test]
fn every_record_is_written_once_and_in_order_through_a_storm() {
    let failed: usize = wadi_sim::seeds(20).map(|seed| run(storm(seed)).1).sum();
    assert!(failed > 0, "the storm was too mild to test failure");
}

#[test]
fn a_seed_replays() {
    assert_eq!(run(storm(3)), run(storm(3)));
}
