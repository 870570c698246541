use futures::future::{join, join_all};
use wadi_api::Code;
use wadi_api::routing::murmur2;
use wadi_api::topic::{AlterOptions, Altered};
use wadi_core::produce::{Atomic, AtomicError, IdempotencyToken};
use wadi_sim::{Latency, run};

use super::*;

const FORCE: AlterOptions = AlterOptions { force: true, dry_run: false };

async fn alter(log: &Log, topic: &str, json: &str, options: AlterOptions) -> Result<Altered, Code> {
    log.alter_topic(topic, &settings(json), options).await.map_err(|error| error.code)
}

async fn create(log: &Log, topic: &str, json: &str) -> Result<bool, Code> {
    log.create_topic(topic, &settings(json)).await.map(|(_, created)| created).map_err(|error| error.code)
}

#[test]
fn of_racing_creations_one_creates_and_other_settings_conflict() {
    run(async {
        let world = World::new(1);
        world.set_latency(Latency::aws());
        let created =
            join_all((0..4).map(|_| async { create(&instance(&world), "t", r#"{"partitions": 3}"#).await.unwrap() }))
                .await;
        assert_eq!(created.iter().filter(|created| **created).count(), 1);
        assert_eq!(create(&instance(&world), "t", r#"{"partitions": 4}"#).await, Err(Code::AlreadyExists));
        assert_eq!(world.items().len(), 2);
    });
}

#[test]
fn settings_that_would_break_a_promise_are_refused() {
    run(async {
        let (_, log) = setup(r#"{"partitions": 4}"#).await;
        for json in [
            r#"{"partitions": 3}"#,
            r#"{"journals": 2}"#,
            r#"{"cleanup": "compact", "partitioner": "round_robin"}"#,
            r#"{"cleanup": "compact", "partition_key": {"json_pointer": "/id"}}"#,
            r#"{"copartition": "set", "key_rules": [{"key": "k", "action": "spread"}]}"#,
        ] {
            assert_eq!(alter(&log, "t", json, FORCE).await.err(), Some(Code::Invalid), "{json}");
        }
    });
}

#[test]
fn growing_a_keyed_topic_needs_force_and_a_dry_run_counts_the_keys_that_move() {
    run(async {
        let (_, log) = setup("{}").await;
        log.produce(&one("keyless")).await.unwrap();
        alter(&log, "t", r#"{"partitions": 4}"#, AlterOptions::default()).await.unwrap();
        log.produce(&Append::records("t", (0..600).map(|n| NewRecord::new("v").with_key((n % 300).to_string()))))
            .await
            .unwrap();
        assert_eq!(
            alter(&log, "t", r#"{"partitions": 6}"#, AlterOptions::default()).await.err(),
            Some(Code::ForceRequired)
        );
        let dry = alter(&log, "t", r#"{"partitions": 6}"#, AlterOptions { dry_run: true, force: false }).await.unwrap();
        let hashes = (0..300).map(|n| murmur2(n.to_string().as_bytes()) & 0x7fff_ffff);
        let moved = hashes.filter(|hash| hash % 4 != hash % 6).count() as u64;
        assert_eq!(
            (dry.changes[0].keys_sampled, dry.changes[0].keys_moved, dry.topic.partitions.len()),
            (300, moved, 4)
        );
        assert_eq!(alter(&log, "t", r#"{"partitions": 6}"#, FORCE).await.unwrap().topic.partitions.len(), 6);
    });
}

#[test]
fn under_load_nothing_is_routed_by_the_old_count_once_growth_returns() {
    run(async {
        let (world, log) = setup(r#"{"partitions": 2, "journals": 2}"#).await;
        world.set_latency(Latency::aws());
        let write = async |writer: u32| {
            let log = instance(&world);
            for n in 0..20 {
                let keys = (0..4).map(|k| format!("{writer}.{n}.{k}"));
                log.produce(&Append::records("t", keys.map(|key| NewRecord::new(key.clone()).with_key(key))))
                    .await
                    .unwrap();
            }
        };
        let grow = async {
            log.env().sleep_ms(700).await;
            alter(&log, "t", r#"{"partitions": 7}"#, FORCE).await.unwrap().topic.partitions
        };
        let (_, at_return) = join(join_all((0..10).map(write)), grow).await;
        let (mut total, mut after) = (0, 0);
        for offsets in at_return {
            let keys = values(&log, "t", offsets.partition).await;
            total += keys.len();
            for key in &keys[offsets.end_offset as usize..] {
                assert_eq!((murmur2(key.as_bytes()) & 0x7fff_ffff) % 7, offsets.partition);
                after += 1;
            }
        }
        assert!(total == 800 && (100..700).contains(&after), "{after} of {total}");
    });
}

#[test]
fn copartitioned_topics_keep_one_count_and_one_partitioner() {
    run(async {
        let (world, log) = setup(r#"{"partitions": 4, "partitioner": "crc32", "copartition": "set"}"#).await;
        assert_eq!(create(&log, "u", r#"{"copartition": "set"}"#).await, Ok(true));
        assert_eq!(create(&log, "v", r#"{"copartition": "set", "partitions": 5}"#).await, Err(Code::Conflict));
        world.set_latency(Latency::aws());
        let other = instance(&world);
        let (grown, joined) =
            join(alter(&log, "u", r#"{"partitions": 8}"#, FORCE), create(&other, "w", r#"{"copartition": "set"}"#))
                .await;
        assert!(grown.is_ok() && joined.is_ok());
        let topics = log.list_topics().await.unwrap();
        assert!(
            topics.len() == 3
                && topics.iter().all(|topic| topic.config == topics[0].config && topic.config.partitions == 8)
        );
    });
}

#[test]
fn a_topic_seen_before_its_head_works_once_the_head_shows() {
    run(async {
        let (world, _) = setup("{}").await;
        let key = world.items().into_keys().find(|key| key.pk.starts_with("head#")).unwrap();
        let (head, early) = (world.remove_item(&key).unwrap(), instance(&world));
        assert_eq!(early.describe_topic("t").await.unwrap_err().code, Code::UnknownTopic);
        world.set_item(&key, head);
        early.produce(&one("a")).await.unwrap();
        assert_eq!(values(&early, "t", 0).await, ["a"]);
    });
}

#[test]
fn records_staged_before_a_stricter_setting_cannot_be_committed_after_it() {
    for stricter in [r#"{"cleanup": "compact"}"#, r#"{"enforce_partitioning": true}"#] {
        run(async {
            let (_, log) = setup("{}").await;
            let staged = [log.stage(&one("keyless")).await.unwrap()];
            alter(&log, "t", stricter, FORCE).await.unwrap();
            let atomic = Atomic {
                token: IdempotencyToken::new("", b"key", &[]),
                staged: &staged,
                append: None,
                guards: Vec::new(),
            };
            assert!(
                matches!(log.commit_atomic(atomic).await, Err(AtomicError::Failed(error)) if error.code == Code::StaleRouting)
            );
        });
    }
}

#[test]
fn a_damaged_topic_can_be_deleted_and_made_again() {
    run(async {
        let (world, warm) = setup("{}").await;
        warm.produce(&one("old")).await.unwrap();
        let slot = world.items().into_keys().find(|key| key.pk.starts_with("slot#")).unwrap();
        world.set_item(&slot, Default::default());
        instance(&world).delete_topic("t").await.unwrap();
        assert_eq!(create(&instance(&world), "t", "{}").await, Ok(true));
        assert!(values(&warm, "t", 0).await.is_empty());
    });
}

#[test]
fn creating_a_topic_that_is_half_visible_waits_for_the_rest() {
    run(async {
        let (world, _) = setup("{}").await;
        let key = world.items().into_keys().find(|key| key.pk.starts_with("head#")).unwrap();
        let (head, log) = (world.remove_item(&key).unwrap(), instance(&world));
        let rest = async {
            log.env().sleep_ms(50).await;
            world.set_item(&key, head);
        };
        assert_eq!(join(create(&log, "t", "{}"), rest).await.0, Ok(false));
    });
}
