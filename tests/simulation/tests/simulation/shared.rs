//! For each rule that keeps a commit of several idempotency keys safe, the interleaving that needs it.

use std::time::Duration;

use futures::future::join_all;
use tokio::task::JoinHandle;
use wadi_api::produce::Append;
use wadi_api::topic::{AlterOptions, TopicSettings};
use wadi_api::{NewRecord, Result, Written};
use wadi_core::produce::IdempotencyToken;
use wadi_core::{FORMAT_LEVEL, Log, Options};
use wadi_sim::{Call, Gate, Verdict, World, run};

use crate::rules::{fills_slot, instance, is_transaction, maintain, read, setup, takes_ticket};

const VALUES: [&str; 3] = ["a", "b", "c"];

async fn write(log: &Log, value: &'static str) -> Result<u64> {
    let append = Append::records("t", [NewRecord::new(value).with_key("foobar")]);
    Ok(log.produce_once(&append, IdempotencyToken::new("", value.as_bytes(), &[])).await?.batches[0].base_offset)
}

/// Gives writes that are held together, behind one that is already in the log.
async fn held(values: &[&'static str]) -> (World, JoinHandle<Vec<Result<u64>>>) {
    let (world, plain) = setup().await;
    plain.raise_format_level(FORMAT_LEVEL).await.unwrap();
    let log = Log::new(world.env(), Options { pace_ms: 1_000, held_writes_max: 100, ..*plain.options() });
    log.env().sleep_ms(1_000 - log.env().now_ms() % 1_000).await;
    let ticket = world.hold(takes_ticket);
    let first = tokio::spawn({
        let log = log.clone();
        async move { log.produce(&Append::records("t", [NewRecord::new("first")])).await }
    });
    ticket.reached().await;
    let values = values.to_vec();
    let writes = tokio::spawn(async move { join_all(values.into_iter().map(|value| write(&log, value))).await });
    tokio::time::sleep(Duration::from_millis(100)).await;
    ticket.release();
    first.await.unwrap().unwrap();
    (world, writes)
}

/// Repeats every write on a cold instance. Each must be in the log once, where any first answer put it.
async fn assert_once(world: &World, answers: Vec<Result<u64>>) {
    let mut offsets = Vec::new();
    for (value, answer) in VALUES.into_iter().zip(answers) {
        let offset = write(&instance(world), value).await.unwrap();
        assert_eq!(answer.unwrap_or(offset), offset);
        offsets.push(offset as usize);
    }
    let written = read(&instance(world), "t").await.unwrap();
    assert_eq!((written.len(), Vec::from_iter(offsets.iter().map(|at| &*written[*at]))), (4, VALUES.into()));
}

#[test]
fn each_repeat_gets_its_own_offset_after_the_shared_slot_is_trimmed() {
    run(async {
        let (world, writes) = held(&VALUES).await;
        let (before, answers) = (world.usage(), writes.await.unwrap());
        assert_eq!(((world.usage() - before).table.transactions, &answers[..]), (1, &[Ok(1), Ok(2), Ok(3)][..]));
        maintain(&world).await;
        assert_once(&world, answers).await;
    });
}

#[test]
fn a_shared_transaction_that_fails_in_any_way_is_written_once() {
    let late = Verdict::LandLate(Duration::from_secs(1));
    for verdict in [Verdict::FailBefore, Verdict::FailAfter, Verdict::Throttle, Verdict::Repeat, late] {
        run(async {
            let (world, writes) = held(&VALUES).await;
            world.once(is_transaction, verdict);
            let answers = writes.await.unwrap();
            assert!(answers.iter().all(Result::is_ok), "{answers:?}");
            tokio::time::sleep(Duration::from_secs(5)).await;
            assert_once(&world, answers).await;
        });
    }
}

#[test]
fn a_shared_transaction_that_may_yet_land_is_reported_to_each_caller() {
    run(async {
        let (world, writes) = held(&VALUES).await;
        let (late, mut tickets) = (Gate::new(), 0);
        world.once(is_transaction, Verdict::LandOnRelease(late.clone()));
        world.hook(move |call: &Call| {
            tickets += usize::from(takes_ticket(call));
            if fills_slot(call) || (takes_ticket(call) && tickets > 1) { Verdict::Throttle } else { Verdict::Pass }
        });
        let answers = writes.await.unwrap();
        assert!(answers.iter().all(|answer| answer.as_ref().unwrap_err().written == Some(Written::Maybe)));
        world.clear_hooks();
        late.release();
        tokio::time::sleep(Duration::from_millis(10)).await;
        assert_eq!(read(&instance(&world), "t").await.unwrap(), ["first", "a", "b", "c"]);
        assert_once(&world, answers).await;
    });
}

#[test]
fn a_key_that_is_held_twice_does_not_cost_the_others_their_shared_commit() {
    run(async {
        let (world, writes) = held(&["a", "b", "c", "a"]).await;
        let (before, shared) = (world.usage(), world.hold(|call| call.request.actions().len() == VALUES.len() + 2));
        tokio::time::timeout(Duration::from_secs(60), shared.reached()).await.unwrap();
        tokio::time::sleep(Duration::from_millis(50)).await;
        shared.release();
        let answers = writes.await.unwrap();
        assert_eq!((world.usage() - before).table.transactions, 1);
        assert!(answers.iter().all(Result::is_ok) && answers[0] == answers[3], "{answers:?}");
        assert_once(&world, answers).await;
    });
}

#[test]
fn a_key_that_is_written_elsewhere_while_it_is_held_is_written_once() {
    run(async {
        let (world, writes) = held(&VALUES).await;
        assert_eq!(write(&instance(&world), "b").await, Ok(1));
        let answers = writes.await.unwrap();
        assert!(answers.iter().all(Result::is_ok), "{answers:?}");
        assert_once(&world, answers).await;
    });
}

#[test]
fn a_key_that_cancels_a_shared_commit_is_never_called_unwritten() {
    run(async {
        let (world, writes) = held(&VALUES).await;
        assert_eq!(write(&instance(&world), "b").await, Ok(1));
        let mut tickets = 0;
        world.hook(move |call: &Call| {
            tickets += usize::from(takes_ticket(call));
            if takes_ticket(call) && tickets > 1 { Verdict::Throttle } else { Verdict::Pass }
        });
        let answers = writes.await.unwrap();
        assert_eq!(answers[1], Ok(1));
        world.clear_hooks();
        assert_once(&world, answers).await;
    });
}

#[test]
fn a_shared_upload_that_was_collected_is_never_committed() {
    run(async {
        let (world, writes) = held(&VALUES).await;
        let ticket = world.hold(takes_ticket);
        ticket.reached().await;
        maintain(&world).await;
        ticket.release();
        assert_once(&world, writes.await.unwrap()).await;
    });
}

#[test]
fn held_writes_cannot_land_by_the_old_count_after_growth_returns() {
    run(async {
        let (world, writes) = held(&VALUES).await;
        let admin = instance(&world);
        admin.alter_topic("t", &TopicSettings::with_partitions(12), AlterOptions::default()).await.unwrap();
        assert!(!writes.is_finished());
        writes.await.unwrap();
        let ends = admin.describe_topic("t").await.unwrap().partitions;
        assert_eq!((ends[0].end_offset, ends[6].end_offset), (1, 3));
    });
}
