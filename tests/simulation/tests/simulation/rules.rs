//! For each rule that keeps the journal safe, the interleaving that loses or repeats a record without it.

use std::time::Duration;

use tokio::task::JoinHandle;
use wadi_api::fetch::{FetchRequest, Position};
use wadi_api::produce::{Append, Payload, ProduceReply};
use wadi_api::topic::{AlterOptions, TopicSettings};
use wadi_api::{Code, NewRecord, Result, Written};
use wadi_core::produce::IdempotencyToken;
use wadi_core::store::{Action, TableError};
use wadi_core::{Log, Options};
use wadi_maintain::{Maintainer, Settings};
use wadi_sim::{Call, Gate, Request, Verdict, World, run};

const GRACE_MS: i64 = 10_000;

/// No deadline cuts a stall short, as none does once a call is on the wire.
pub fn instance(world: &World) -> Log {
    Log::new(world.env(), Options { grace_ms: GRACE_MS, timeout_ms: i64::MAX / 4, ..Options::default() })
}

pub async fn setup() -> (World, Log) {
    let world = World::new(1);
    let log = instance(&world);
    for topic in ["t", "u"] {
        log.create_topic(topic, &TopicSettings::default()).await.unwrap();
    }
    (world, log)
}

async fn write(log: &Log, value: &'static str) -> Result<u64> {
    Ok(log.produce(&Append::records("t", [NewRecord::new(value).with_key("foobar")])).await?.batches[0].base_offset)
}

fn write_apart(world: &World, value: &'static str) -> JoinHandle<Result<u64>> {
    let log = instance(world);
    tokio::spawn(async move { write(&log, value).await })
}

async fn write_both(log: Log) -> Result<ProduceReply> {
    let records = ["t", "u"].map(|topic| (topic.into(), NewRecord::new("both")));
    log.produce_once(&Payload::Records(records.into()).into(), IdempotencyToken::new("", b"key", &[])).await
}

pub async fn read(log: &Log, topic: &str) -> Result<Vec<String>> {
    let (mut values, mut position) = (Vec::new(), Position::Earliest);
    loop {
        let fetched = log.fetch(&FetchRequest::one(topic, 0, position)).await?.remove(0).result?;
        values.extend(fetched.records()?.into_iter().map(|it| String::from_utf8(it.value.unwrap().into()).unwrap()));
        if fetched.next_offset == fetched.end_offset {
            return Ok(values);
        }
        position = Position::Offset(fetched.next_offset);
    }
}

pub fn fills_slot(call: &Call) -> bool {
    matches!(&call.request, Request::Write(Action::Put(key, ..)) if key.pk.starts_with("slot#"))
}

pub fn takes_ticket(call: &Call) -> bool {
    matches!(&call.request, Request::Write(Action::Update(key, ..)) if key.pk.starts_with("head#"))
}

pub fn is_transaction(call: &Call) -> bool {
    matches!(call.request, Request::Transact(_))
}

/// Merges, trims and collects all that can be.
pub async fn maintain(world: &World) {
    for _ in 0..8 {
        tokio::time::sleep(Duration::from_secs(1_200)).await;
        Maintainer::new(instance(world), Settings::default()).run(world.now_ms() + 60_000).await.unwrap();
    }
    assert!(world.items().keys().all(|key| !key.pk.starts_with("slot#")), "slots are left");
}

#[test]
fn a_put_that_is_repeated_or_whose_reply_is_lost_is_written_once() {
    for verdict in [Verdict::Repeat, Verdict::FailAfter, Verdict::LandLate(Duration::from_secs(1))] {
        run(async {
            let (world, log) = setup().await;
            world.once(fills_slot, verdict);
            assert_eq!(write(&log, "a").await, Ok(0));
            tokio::time::sleep(Duration::from_secs(5)).await;
            assert_eq!(read(&instance(&world), "t").await.unwrap(), ["a"]);
        });
    }
}

#[test]
fn doubt_that_cannot_be_settled_is_reported() {
    run(async {
        let (world, log) = setup().await;
        let late = Gate::new();
        world.once(fills_slot, Verdict::LandOnRelease(late.clone()));
        world.hook(|call| if fills_slot(call) { Verdict::Throttle } else { Verdict::Pass });
        assert_eq!(write(&log, "a").await.unwrap_err().written, Some(Written::Maybe));
        late.release();
        tokio::time::sleep(Duration::from_millis(10)).await;
        assert_eq!(read(&instance(&world), "t").await.unwrap(), ["a"]);
    });
}

#[test]
fn a_writer_whose_slot_was_voided_takes_another_without_uploading_again() {
    run(async {
        let (world, log) = setup().await;
        let put = world.hold(fills_slot);
        let slow = write_apart(&world, "slow");
        put.reached().await;
        assert_eq!(write(&log, "quick").await, Ok(0));
        put.release();
        assert_eq!(slow.await.unwrap(), Ok(1));
        assert_eq!(
            (read(&log, "t").await.unwrap(), world.usage().standard.puts),
            (vec!["quick".into(), "slow".into()], 2)
        );
    });
}

#[test]
fn a_stalled_writer_that_fills_a_trimmed_slot_acknowledges_nothing() {
    run(async {
        let (world, log) = setup().await;
        let put = world.hold(fills_slot);
        let stalled = write_apart(&world, "stalled");
        put.reached().await;
        write(&log, "kept").await.unwrap();
        maintain(&world).await;
        put.release();
        assert_eq!(stalled.await.unwrap().unwrap_err().written, Some(Written::Maybe));
        assert_eq!(read(&instance(&world), "t").await.unwrap(), ["kept"]);
    });
}

#[test]
fn a_reader_that_slept_through_a_trim_sees_every_record() {
    run(async {
        let (world, sleeper) = setup().await;
        assert_eq!(read(&sleeper, "t").await.unwrap().len(), 0);
        write(&instance(&world), "a").await.unwrap();
        maintain(&world).await;
        assert_eq!(read(&sleeper, "t").await.unwrap(), ["a"]);
    });
}

#[test]
fn a_transaction_that_lands_after_a_trim_commits_nothing() {
    run(async {
        let (world, log) = setup().await;
        let transaction = world.hold(is_transaction);
        let stalled = tokio::spawn(write_both(instance(&world)));
        transaction.reached().await;
        maintain(&world).await;
        transaction.release();
        assert!(stalled.await.unwrap().is_err());
        write_both(log.clone()).await.unwrap();
        assert_eq!((read(&log, "t").await.unwrap().len(), read(&log, "u").await.unwrap().len()), (1, 1));
    });
}

#[test]
fn a_repeat_gets_its_first_answer_after_the_slots_are_trimmed() {
    run(async {
        let (world, log) = setup().await;
        write(&log, "before").await.unwrap();
        let first = write_both(log).await.unwrap();
        maintain(&world).await;
        assert_eq!(write_both(instance(&world)).await.unwrap(), first);
    });
}

#[test]
fn an_upload_that_was_collected_as_an_orphan_is_never_committed() {
    run(async {
        let (world, _) = setup().await;
        let ticket = world.hold(takes_ticket);
        let stalled = write_apart(&world, "stalled");
        ticket.reached().await;
        maintain(&world).await;
        assert_eq!(world.objects(wadi_sim::Bucket::Standard).len(), 0);
        ticket.release();
        assert_eq!(stalled.await.unwrap(), Ok(0));
        assert_eq!(read(&instance(&world), "t").await.unwrap(), ["stalled"]);
    });
}

#[test]
fn warm_instances_neither_write_to_nor_serve_a_deleted_topic() {
    run(async {
        let (world, admin) = setup().await;
        let (writer, reader) = (instance(&world), instance(&world));
        write(&writer, "old").await.unwrap();
        assert_eq!(read(&reader, "t").await.unwrap(), ["old"]);
        admin.delete_topic("t").await.unwrap();
        assert_eq!(read(&reader, "t").await.unwrap_err().code, Code::UnknownTopic);
        admin.create_topic("t", &TopicSettings::default()).await.unwrap();
        assert_eq!(write(&writer, "new").await, Ok(0));
        assert_eq!(read(&reader, "t").await.unwrap(), ["new"]);
    });
}

#[test]
fn a_write_in_flight_cannot_land_by_the_old_count_after_growth_returns() {
    for stage in [takes_ticket, fills_slot] {
        run(async {
            let (world, log) = setup().await;
            let gate = world.hold(stage);
            let stalled = write_apart(&world, "moved");
            gate.reached().await;
            log.alter_topic("t", &TopicSettings::with_partitions(12), AlterOptions::default()).await.unwrap();
            gate.release();
            stalled.await.unwrap().unwrap();
            let ends = log.describe_topic("t").await.unwrap().partitions;
            assert_eq!((ends[0].end_offset, ends[6].end_offset), (0, 1));
        });
    }
}

#[test]
fn a_fetch_does_not_share_a_read_that_began_before_it() {
    run(async {
        let (world, reader) = setup().await;
        let reply = Gate::new();
        world.once(|call| matches!(call.request, Request::Query(_)), Verdict::HoldReply(reply.clone()));
        let fetch = || {
            tokio::spawn({
                let reader = reader.clone();
                async move { read(&reader, "t").await.unwrap() }
            })
        };
        let early = fetch();
        reply.reached().await;
        write(&instance(&world), "a").await.unwrap();
        let late = fetch();
        tokio::time::sleep(Duration::from_millis(1)).await;
        reply.release();
        assert_eq!((early.await.unwrap().len(), late.await.unwrap().len()), (0, 1));
    });
}

#[test]
fn a_creation_that_lands_after_the_purge_does_not_revive_the_topic() {
    run(async {
        let world = World::new(1);
        let log = instance(&world);
        let copy = std::sync::Arc::new(parking_lot::Mutex::new(Vec::new()));
        world.once(
            {
                let copy = copy.clone();
                move |call| {
                    copy.lock().extend_from_slice(call.request.actions());
                    is_transaction(call)
                }
            },
            Verdict::Pass,
        );
        log.create_topic("t", &TopicSettings::default()).await.unwrap();
        log.delete_topic("t").await.unwrap();
        maintain(&world).await;
        let copy = copy.lock().clone();
        assert!(matches!(log.env().table.transact(copy).await, Err(TableError::Cancelled(_))));
    });
}
