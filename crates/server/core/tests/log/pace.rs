//! A topic's pace, and how an instance with many callers holds their writes to it.

#![allow(clippy::disallowed_methods, reason = "the tests themselves run on the runtime's paused clock")]

use std::time::Duration;

use futures::future::join_all;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep};
use wadi_api::produce::{ExpectedOffset, ProduceReply};
use wadi_api::topic::{AlterOptions, TopicOptions};
use wadi_api::{Code, Written};
use wadi_core::format::keys;
use wadi_core::produce::IdempotencyToken;
use wadi_core::store::Action;
use wadi_sim::{Call, Latency, Request, Verdict, run};

use super::*;

const PACE: Duration = Duration::from_secs(1);

fn holding() -> Options {
    Options { pace_ms: 1_000, held_writes_max: 10_000, ..Options::default() }
}

/// Stores at this format level with the topics `t` and `u`, and an instance that holds writes.
async fn serving(level: u32) -> (World, Log) {
    let (world, log) = setup(r#"{"partitions": 2}"#).await;
    log.create_topic("u", &settings("{}")).await.unwrap();
    log.raise_format_level(level).await.unwrap();
    world.set_latency(Latency::aws());
    let log = Log::new(world.env(), holding());
    for topic in ["t", "u"] {
        log.topic(topic).await.unwrap();
    }
    (world, log)
}

fn key(name: &str) -> IdempotencyToken {
    IdempotencyToken::new("scope", name.as_bytes(), &[])
}

fn send(log: &Log, append: Append, key: Option<IdempotencyToken>) -> JoinHandle<Result<ProduceReply>> {
    let log = log.clone();
    tokio::spawn(async move {
        match key {
            Some(key) => log.produce_once(&append, key).await,
            None => log.produce(&append).await,
        }
    })
}

async fn offset(sent: JoinHandle<Result<ProduceReply>>) -> u64 {
    sent.await.unwrap().unwrap().batches[0].base_offset
}

/// Leaves a write held for the topic, with most of a pace to go.
async fn crowd(log: &Log, topic: &str) -> JoinHandle<Result<ProduceReply>> {
    log.topic(topic).await.unwrap();
    log.env().sleep_ms(1_000 - log.env().now_ms() % 1_000).await;
    let [first, held] = ["first", "held"].map(|value| send(log, Append::records(topic, [to(0, value)]), None));
    offset(first).await;
    assert!(!held.is_finished());
    held
}

async fn slots(log: &Log) -> u64 {
    log.journal(log.topic("t").await.unwrap().journal_of(0)).read_head().await.unwrap().unwrap().next
}

fn paced(ms: u64) -> TopicOptions {
    TopicOptions::default().with_pace(Duration::from_millis(ms))
}

#[test]
fn a_topic_follows_the_deployment_until_it_names_a_pace() {
    run(async {
        let (world, log) = serving(2).await;
        let alter = async |options: &TopicOptions| log.alter_topic_with("t", options, AlterOptions::default()).await;
        let seen_by = async |log: &Log| log.describe_topic("t").await.unwrap().summary.config.pace_ms;
        assert_eq!((seen_by(&log).await, seen_by(&instance(&world)).await), (None, None));
        assert_eq!(log.shortest_pace_ms(["t"]).await, 1_000);
        alter(&paced(250)).await.unwrap();
        assert_eq!((seen_by(&log).await, seen_by(&instance(&world)).await), (Some(250), Some(250)));
        assert_eq!((log.shortest_pace_ms(["t", "u"]).await, log.shortest_pace_ms(["u"]).await), (250, 1_000));
        assert_eq!(alter(&paced(60_001)).await.unwrap_err().code, Code::Invalid);
        alter(&serde_json::from_str(r#"{"pace_ms": null}"#).unwrap()).await.unwrap();
        assert_eq!(seen_by(&instance(&world)).await, None);
    });
}

#[test]
fn no_pace_is_stored_at_level_one() {
    run(async {
        let (world, log) = serving(1).await;
        let before = world.item(&keys::topic("t"));
        let refused = log.alter_topic_with("t", &paced(250), AlterOptions::default()).await.unwrap_err();
        assert!(refused.detail.contains("format level 2"), "{refused}");
        assert_eq!(log.create_topic_with("v", &paced(250)).await.unwrap_err().code, Code::Conflict);
        log.alter_topic_with("t", &paced(1_000), AlterOptions::default()).await.unwrap();
        assert_eq!(world.item(&keys::topic("t")), before);
    });
}

/// Fifty writes a second for twenty seconds. Gives the uploads and the slots that they took.
async fn steady_load(level: u32, has_keys: bool) -> (u64, u64) {
    let (world, log) = serving(level).await;
    let (before, mut sent) = (world.usage(), Vec::new());
    for number in 0..1_000 {
        let value = number.to_string();
        sent.push(send(&log, one(&value), has_keys.then(|| key(&value))));
        sleep(Duration::from_millis(20)).await;
    }
    let offsets = join_all(sent.into_iter().map(offset)).await;
    let (uploads, written) = ((world.usage() - before).standard.puts, values(&log, "t", 0).await);
    assert_eq!(written.len(), 1_000);
    for (number, offset) in offsets.into_iter().enumerate() {
        assert_eq!(written[offset as usize], number.to_string());
    }
    (uploads, slots(&log).await)
}

#[test]
fn overlapping_writes_make_one_commit_a_pace() {
    for (level, has_keys) in [(1, false), (2, false), (2, true)] {
        let (uploads, slots) = run(steady_load(level, has_keys));
        assert!(
            (20..=23).contains(&uploads) && slots == uploads,
            "{level} {has_keys}: {uploads} uploads, {slots} slots"
        );
    }
}

#[test]
fn at_level_one_keyed_writes_share_uploads_but_no_entry() {
    let (uploads, slots) = run(steady_load(1, true));
    assert!(uploads <= 25 && (1_000..1_050).contains(&slots), "{uploads} uploads, {slots} slots");
}

#[test]
fn a_lone_caller_is_never_held() {
    let time = |options: Options| {
        run(async move {
            let (world, _) = serving(2).await;
            let (log, started) = (Log::new(world.env(), options), Instant::now());
            for round in 0..10 {
                log.produce(&one("plain")).await.unwrap();
                log.produce_once(&one("keyed"), key(&round.to_string())).await.unwrap();
                log.produce_each(&[one("a"), one("b")]).await.into_iter().for_each(|reply| drop(reply.unwrap()));
                let pipelined =
                    (0..4).map(|at| send(&log, sequenced(ProducerId::unnamed(1), 4 * round + at, "p"), None));
                join_all(pipelined.map(offset)).await;
            }
            started.elapsed()
        })
    };
    assert_eq!(time(holding()), time(Options::default()));
}

#[test]
fn a_caller_that_is_left_alone_waits_briefly_once() {
    run(async {
        let (world, log) = serving(2).await;
        let held = crowd(&log, "t").await;
        join_all([held, send(&log, one("also held"), None)].map(offset)).await;
        world.set_latency(Latency::none());
        for most_ms in [130, 5, 5] {
            let started = Instant::now();
            log.produce(&one("alone")).await.unwrap();
            assert!(started.elapsed() <= Duration::from_millis(most_ms), "{:?}", started.elapsed());
        }
    });
}

#[test]
fn a_write_that_is_not_held_takes_its_own_journals_along_and_no_other() {
    run(async {
        let (_, log) = serving(2).await;
        let (other, held) = futures::join!(crowd(&log, "u"), crowd(&log, "t"));
        let large = Append::records("t", (0..9).map(|_| to(0, &"x".repeat(500_000))));
        let (started, large) = (log.env().now_ms(), send(&log, large, None));
        assert_eq!(offset(held).await, 1);
        assert!(!other.is_finished() && log.env().now_ms() / 1_000 == started / 1_000);
        assert_eq!((offset(large).await, offset(other).await), (2, 1));
    });
}

#[test]
fn thousands_of_writes_that_link_journals_share_a_few_uploads() {
    run(async {
        let (world, log) = serving(2).await;
        let held = futures::join!(crowd(&log, "u"), crowd(&log, "t"));
        let both =
            |number: u32| Payload::Records(["t", "u"].map(|name| (name.into(), to(0, &number.to_string()))).into());
        let before = world.usage();
        join_all((0..3_000).map(|number| offset(send(&log, both(number).into(), None)))).await;
        join_all([held.0, held.1].map(offset)).await;
        assert!((world.usage() - before).standard.puts <= 7);
        assert_eq!((values(&log, "t", 0).await.len(), values(&log, "u", 0).await.len()), (3_002, 3_002));
    });
}

#[test]
fn a_hold_ends_when_it_is_full_or_the_process_stops() {
    run(async {
        let (world, _) = serving(2).await;
        let log = Log::new(world.env(), Options { held_writes_max: 2, pace_ms: 10_000, ..holding() });
        log.env().sleep_ms(10_000 - log.env().now_ms() % 10_000).await;
        let started = Instant::now();
        join_all((0..4).map(|_| offset(send(&log, one("fills"), None)))).await;
        let held = [(); 2].map(|()| send(&log, one("held"), None));
        sleep(PACE).await;
        assert!(!held[1].is_finished());
        log.stop_holding_writes();
        join_all(held.into_iter().chain((0..2).map(|_| send(&log, one("late"), None))).map(offset)).await;
        assert!(started.elapsed() < 3 * PACE);
    });
}

#[test]
fn neither_a_caller_that_hangs_up_nor_a_clock_that_jumps_strands_a_write() {
    for jump_ms in [-200_000, -700, 700, 20_000] {
        run(async {
            let (world, _) = serving(2).await;
            let host = world.instance();
            let log = Log::new(host.env(), holding());
            let gone = crowd(&log, "t").await;
            let (started, before) = (Instant::now(), send(&log, one("before"), None));
            sleep(Duration::from_millis(1)).await;
            gone.abort();
            host.set_skew_ms(jump_ms);
            join_all([before, send(&log, one("after"), None)].map(offset)).await;
            assert!(started.elapsed() < 2 * PACE);
            assert_eq!(values(&log, "t", 0).await, ["first", "held", "before", "after"]);
        });
    }
}

#[test]
fn a_hold_leaves_a_write_half_its_time() {
    run(async {
        let (world, _) = serving(2).await;
        let log = Log::new(world.env(), Options { pace_ms: 10_000, timeout_ms: 4_000, ..holding() });
        log.env().sleep_ms(10_000 - log.env().now_ms() % 10_000).await;
        assert_eq!(offset(crowd(&log, "t").await).await, 1);
    });
}

fn is_upload(call: &Call) -> bool {
    matches!(call.request, Request::PutObject { .. })
}

#[test]
fn a_write_that_runs_out_of_time_says_maybe_and_fails_no_other() {
    run(async {
        let (world, _) = serving(2).await;
        let log = Log::new(world.env(), Options { timeout_ms: 8_000, pace_ms: 10_000, ..holding() });
        log.env().sleep_ms(10_000 - log.env().now_ms() % 10_000).await;
        let early = crowd(&log, "t").await;
        world.once(is_upload, Verdict::Delay(5 * PACE));
        sleep(3 * PACE).await;
        let late = send(&log, one("late"), None);
        assert_eq!(early.await.unwrap().unwrap_err().written, Some(Written::Maybe));
        assert_eq!(offset(late).await, 2);
    });
}

#[test]
fn a_stalled_journal_holds_up_only_its_own_callers() {
    run(async {
        let (world, log) = serving(2).await;
        let (stalled, plain) = futures::join!(crowd(&log, "u"), crowd(&log, "t"));
        let keyed = ["a", "b"].map(|value| send(&log, one(value), Some(key(value))));
        let head = keys::head(log.topic("u").await.unwrap().journal_of(0));
        let ticket =
            world.hold(move |call| matches!(&call.request, Request::Write(Action::Update(key, ..)) if *key == head));
        let started = Instant::now();
        join_all(keyed.into_iter().chain([plain]).map(offset)).await;
        assert!(started.elapsed() < 2 * PACE && !stalled.is_finished());
        ticket.release();
        assert_eq!(offset(stalled).await, 1);
    });
}

#[test]
fn a_held_producer_whose_partitions_count_differently_takes_one_slot() {
    run(async {
        let (_, log) = serving(2).await;
        let request = |batches: &[(u32, u32)]| -> Append {
            let batch = |&(partition, sequence): &(u32, u32)| RoutedBatch {
                sequence: Some(sequence),
                ..routed(partition, &[to(partition, "p")])
            };
            Payload::Batches { producer: Some(ProducerId::unnamed(1)), batches: batches.iter().map(batch).collect() }
                .into()
        };
        log.produce(&request(&[(0, 0), (0, 1)])).await.unwrap();
        let (held, before) = (crowd(&log, "t").await, slots(&log).await);
        let sent = [request(&[(0, 2), (1, 0)]), request(&[(1, 1)])].map(|append| send(&log, append, None));
        join_all(sent.into_iter().chain([held]).map(offset)).await;
        assert_eq!(slots(&log).await, before + 1);
    });
}

#[test]
fn writes_that_share_a_transaction_are_each_judged_alone() {
    run(async {
        let (world, log) = serving(2).await;
        let held = crowd(&log, "t").await;
        let mut stale = one("stale");
        stale.expected_offsets.push(ExpectedOffset { topic: "t".into(), partition: 0, offset: 0 });
        let (before, refused) = (world.usage(), send(&log, stale.clone(), Some(key("stale"))));
        let sent = (0..120).map(|number| send(&log, one(&number.to_string()), Some(key(&number.to_string()))));
        let offsets = join_all(sent.map(offset)).await;
        assert_eq!(refused.await.unwrap().unwrap_err().code, Code::OffsetMismatch);
        assert_eq!((world.usage() - before).table.transactions, 2);
        offset(held).await;
        let (written, cold) = (values(&log, "t", 0).await, instance(&world));
        for (number, first) in offsets.into_iter().enumerate() {
            let value = number.to_string();
            assert_eq!(
                (offset(send(&cold, one(&value), Some(key(&value)))).await, &written[first as usize]),
                (first, &value)
            );
        }
        assert_eq!(cold.produce_once(&stale, key("stale")).await.unwrap_err().code, Code::OffsetMismatch);
    });
}

#[test]
fn keyed_writes_that_overlap_only_in_their_commits_are_held() {
    run(async {
        let (_, log) = serving(2).await;
        // An inline write has no upload during which another could meet it.
        log.alter_topic("t", &settings(r#"{"tier": "inline"}"#), AlterOptions::default()).await.unwrap();
        let mut sent = Vec::new();
        for value in (0..500).map(|number| number.to_string()) {
            sent.push(send(&log, one(&value), Some(key(&value))));
            sleep(Duration::from_millis(10)).await;
        }
        join_all(sent.into_iter().map(offset)).await;
        let slots = slots(&log).await;
        assert!(slots <= 20 && values(&log, "t", 0).await.len() == 500, "{slots} slots");
    });
}

#[test]
fn a_topic_that_is_deleted_during_a_hold_refuses_its_writes_and_no_others() {
    for is_made_anew in [false, true] {
        run(async {
            let (world, log) = serving(2).await;
            let (other, plain) = futures::join!(crowd(&log, "u"), crowd(&log, "t"));
            let keyed = ["a", "b"].map(|value| send(&log, one(value), Some(key(value))));
            sleep(Duration::from_millis(100)).await;
            world.set_latency(Latency::none());
            instance(&world).delete_topic("t").await.unwrap();
            if is_made_anew {
                instance(&world).create_topic("t", &settings("{}")).await.unwrap();
            }
            assert!(!plain.is_finished());
            for answer in join_all(keyed.into_iter().chain([plain])).await {
                let refusal = answer.unwrap().err().map(|error| (error.code, error.written));
                assert_eq!(refusal, (!is_made_anew).then_some((Code::UnknownTopic, Some(Written::No))));
            }
            assert_eq!(offset(other).await, 1);
            if is_made_anew {
                let mut written = values(&log, "t", 0).await;
                written.sort();
                assert_eq!(written, ["a", "b", "held"]);
            }
        });
    }
}
