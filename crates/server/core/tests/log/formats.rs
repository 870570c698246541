//! What a release stored must open in every later one. A fixture is never changed; a new format adds another.

use std::time::Duration;

use wadi_api::batch::crc32c;
use wadi_api::produce::StartProducer;
use wadi_api::topic::TopicOptions;
use wadi_core::format::{BODY, Chunk, IndexItem, Stored, keys};
use wadi_core::journal::Mark;
use wadi_core::produce::IdempotencyToken;
use wadi_sim::{Bucket, run};

use super::*;

fn once() -> IdempotencyToken {
    IdempotencyToken::new("scope", b"key", &[b"body"])
}

/// Writes one of everything that the log stores.
async fn populate() -> World {
    let (world, log) = setup(r#"{"partitions": 2}"#).await;
    let topic = log.topic("t").await.unwrap();
    let journal = log.journal(topic.journal_of(0));
    log.produce(&one("merged")).await.unwrap();
    let segment = routed(0, &[to(0, "merged")]).batch.to_bytes();
    let chunk = Chunk {
        next_offset: 1,
        bytes: segment.len() as u32,
        crc: crc32c(&segment),
        max_timestamp: 0,
        first_append_ms: 1,
        last_append_ms: 1,
    };
    let merged = IndexItem {
        segment: "segment".into(),
        position: 0,
        first_offset: 0,
        timestamp_before: -1,
        timestamp_after: 0,
        chunks: vec![chunk],
    };
    world.set_object(Bucket::Standard, "segment", segment);
    world.set_item(&merged.key(topic.id, 0), merged.to_item());
    let (key, by_time) = merged.time_item(topic.id, 0);
    world.set_item(&key, by_time.to_item());
    journal.raise(Mark::Merged, 1).await.unwrap();

    let named = log
        .start_producer(&StartProducer { name: Some("p".into()), topics: vec!["t".into()], ..Default::default() })
        .await
        .unwrap();
    log.produce(&sequenced(named, 0, "sequenced")).await.unwrap();
    journal.write_checkpoint(&journal.inspect(Clone::clone)).await.unwrap();
    log.produce_once(&one("once"), once()).await.unwrap();
    log.complete_receipts(journal.id(), &journal.replay(0..4).await.unwrap().unwrap().applied).await.unwrap();
    log.alter_topic("t", &settings(r#"{"tier": "inline"}"#), Default::default()).await.unwrap();
    log.produce(&Append::records("t", [to(1, "deleted"), to(1, "inline")])).await.unwrap();
    log.truncate("t", 1, 1).await.unwrap();
    let crowd: Vec<_> = (0..151).map(|id| sequenced(ProducerId::unnamed(id), 0, "")).collect();
    futures::future::join_all(crowd.iter().map(|append| log.produce(append))).await;
    journal.write_checkpoint(&journal.inspect(Clone::clone)).await.unwrap();
    log.create_topic("gone", &settings("{}")).await.unwrap();
    log.delete_topic("gone").await.unwrap();
    world
}

async fn check_contents(world: &World) {
    let log = instance(world);
    let stored = values(&log, "t", 0).await;
    assert_eq!((&stored[..3], stored.len()), (&["merged", "sequenced", "once"].map(String::from)[..], 154));
    assert_eq!(values(&log, "t", 1).await, ["inline"]);
    assert_eq!(fetch(&log, "t", 0, Position::Timestamp(0)).await.unwrap().offset, 0);
    assert_eq!(log.stored_reply(&once()).await.unwrap().unwrap().batches[0].base_offset, 2);
    assert_eq!(log.list_deleted_topics().await.unwrap().remove(0).unwrap().name, "gone");

    // Replaying compares this release's state machine with the checkpoints that the writer stored.
    let journal = log.journal(log.topic("t").await.unwrap().journal_of(0));
    journal.replay(0..journal.inspect(|state| state.next_slot)).await.unwrap().unwrap();
    for checkpoint in journal.checkpoints(0..=u64::MAX).await.unwrap() {
        journal.state_of(checkpoint).await.unwrap().unwrap();
    }
    let named = ProducerId { id: Log::named_producer_id("p"), epoch: 1 };
    assert_eq!(log.produce(&sequenced(named, 0, "sequenced")).await.unwrap().batches[0].base_offset, 1);
}

#[test]
fn version_1_opens_whole() {
    run(async { check_contents(&World::load(include_str!("../fixtures/log-v1.json")).await).await });
}

/// To keep a fixture of a new format, name its file in `WADI_WRITE_FIXTURE`.
#[test]
fn what_this_release_writes_opens_whole() {
    let written = run(async { populate().await.dump() });
    run(async { check_contents(&World::load(&written).await).await });
}

const SHARED: [&str; 5] = ["alone", "a", "b", "c", "d"];

fn shared_key(value: &str) -> IdempotencyToken {
    IdempotencyToken::new("scope", value.as_bytes(), &[])
}

/// A topic with its own pace, and two shared entries. Only the first has had its offsets copied into its receipts.
async fn populate_level_2() -> World {
    let (world, log) = setup("{}").await;
    log.raise_format_level(2).await.unwrap();
    let paced = TopicOptions::default().with_pace(Duration::from_millis(250));
    log.alter_topic_with("t", &paced, Default::default()).await.unwrap();
    let log = Log::new(world.env(), Options { held_writes_max: 10, ..Options::default() });
    let journal = log.journal(log.topic("t").await.unwrap().journal_of(0));
    for together in [&SHARED[..3], &SHARED[3..]] {
        let write = async |value: &&str| log.produce_once(&one(value), shared_key(value)).await.unwrap();
        futures::future::join_all(together.iter().map(write)).await;
    }
    log.complete_receipts(journal.id(), &journal.replay(0..2).await.unwrap().unwrap().applied).await.unwrap();
    world
}

async fn check_level_2(world: &World) {
    let log = instance(world);
    let (topic, stored) = (log.topic("t").await.unwrap(), values(&log, "t", 0).await);
    let slots = log.journal(topic.journal_of(0)).inspect(|state| state.next_slot);
    assert_eq!((topic.config.pace_ms, stored.len(), slots), (Some(250), SHARED.len(), 3));
    for value in SHARED {
        let reply = log.stored_reply(&shared_key(value)).await.unwrap().unwrap();
        assert_eq!((reply.batches.len(), &*stored[reply.batches[0].base_offset as usize]), (1, value));
    }
}

#[test]
fn what_level_2_adds_opens_whole() {
    let written = run(async { populate_level_2().await.dump() });
    for dump in [&written, include_str!("../fixtures/log-level-2.json")] {
        run(async { check_level_2(&World::load(dump).await).await });
    }
}

#[test]
fn an_entry_from_a_newer_release_stops_readers_and_writers() {
    run(async {
        let (world, log) = setup("{}").await;
        log.produce(&one("from the future")).await.unwrap();
        let (key, item) = world.items().into_iter().find(|(key, _)| key.pk.starts_with("slot#")).unwrap();
        let sealed = item.bytes(BODY).unwrap();
        let mut newer = [&[2], &sealed[1..sealed.len() - 4]].concat();
        newer.extend(crc32c(&newer).to_be_bytes());
        world.set_item(&key, item.with(BODY, bytes::Bytes::from(newer)));
        let read = fetch(&instance(&world), "t", 0, Position::Earliest).await.unwrap_err();
        let write = instance(&world).produce(&one("next")).await.unwrap_err();
        assert!([read, write].iter().all(|error| error.detail.contains("format version 2")));
    });
}

#[test]
fn a_checkpoint_that_disagrees_with_the_entries_is_reported() {
    run(async {
        let (_, log) = setup("{}").await;
        log.produce(&one("a")).await.unwrap();
        let journal = log.journal(log.topic("t").await.unwrap().journal_of(0));
        let mut state = journal.inspect(Clone::clone);
        state.keyed = true;
        journal.write_checkpoint(&state).await.unwrap();
        assert!(journal.replay(0..1).await.err().unwrap().detail.contains("disagrees with the entries"));
    });
}

#[test]
fn a_setting_from_a_newer_release_is_neither_disobeyed_nor_erased() {
    // Each edit keeps the length of the stored JSON.
    for (known, newer, named) in [
        (r#""fanout":false"#, r#""read_only":11"#, "read_only"),
        (r#""standard""#, r#""glaciers""#, "glaciers"),
        (r#""header":"h""#, r#""cookie":"h""#, "cookie"),
    ] {
        run(async {
            let (world, _) = setup(r#"{"partition_key": {"header": "h", "default": "d"}}"#).await;
            let (key, log) = (keys::topic("t"), instance(&world));
            let item = world.item(&key).unwrap();
            let mut sealed = item.bytes(BODY).unwrap().to_vec();
            let at = sealed.windows(known.len()).position(|part| part == known.as_bytes()).unwrap();
            sealed[at..at + known.len()].copy_from_slice(newer.as_bytes());
            sealed.truncate(sealed.len() - 4);
            sealed.extend(crc32c(&sealed).to_be_bytes());
            world.set_item(&key, item.with(BODY, bytes::Bytes::from(sealed)));
            let before = world.items();
            for error in [
                log.produce(&one("a")).await.unwrap_err(),
                log.alter_topic("t", &settings(r#"{"retention_ms": 1}"#), Default::default()).await.unwrap_err(),
                log.delete_topic("t").await.unwrap_err(),
            ] {
                assert!(error.detail.contains("newer release") && error.detail.contains(named), "{error}");
            }
            assert_eq!(world.items(), before);
        });
    }
}

/// The hash is of the bytes that were stored, which another release may have encoded otherwise.
#[test]
fn a_checkpoint_is_not_checked_by_sealing_its_state_again() {
    run(async {
        let (world, log) = setup("{}").await;
        log.produce(&one("a")).await.unwrap();
        let journal = log.journal(log.topic("t").await.unwrap().journal_of(0));
        let (key, state) = (keys::checkpoint(journal.id(), 1), journal.inspect(Clone::clone));
        journal.write_checkpoint(&state).await.unwrap();
        let mut sealed = world.item(&key).unwrap().bytes(BODY).unwrap().to_vec();
        sealed.truncate(sealed.len() - 4);
        sealed[2..18].fill(7);
        sealed.extend(crc32c(&sealed).to_be_bytes());
        world.set_item(&key, wadi_core::store::Item::default().with(BODY, bytes::Bytes::from(sealed)));
        assert_eq!(journal.replay(0..1).await.unwrap().unwrap().state, state);
        assert_eq!(journal.replay(1..1).await.unwrap().unwrap().state, state);
        journal.write_checkpoint(&state).await.unwrap();
    });
}
