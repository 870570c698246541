use std::collections::BTreeSet;
use std::sync::Arc;

use wadi_api::batch::{BatchBuilder, Compression};
use wadi_api::produce::{Append, Payload, ProducerId, RoutedBatch};
use wadi_core::store::{EXPIRES, Quorum};
use wadi_core::{Log, Options};
use wadi_maintain::Maintainer;
use wadi_sim::{Bucket, Request, Verdict, run};

use crate::stack::*;

/// Enough producers that checkpoints keep their state in an object.
pub async fn crowd(stack: &Stack, first_id: u64) {
    let append = |id| {
        let mut builder = BatchBuilder::default();
        builder.push_new(&to(0, "crowd"), 0);
        let batch =
            RoutedBatch { sequence: Some(0), ..RoutedBatch::new("t", 0, builder.finish(Compression::None).unwrap()) };
        Append::from(Payload::Batches { producer: Some(ProducerId::unnamed(id)), batches: vec![batch] })
    };
    let appends: Vec<Append> = (first_id..first_id + 160).map(append).collect();
    futures::future::try_join_all(appends.iter().map(|append| stack.log.produce(append))).await.unwrap();
}

#[test]
fn slots_checkpoints_and_producer_state_do_not_pile_up() {
    run(async {
        let stack = Stack::new(r#"{"retention_ms": -1}"#).await;
        for round in 0..3 {
            crowd(&stack, round * 1000).await;
            for _ in 0..200 {
                stack.produce([to(0, "a")]).await;
            }
            stack.merge().await;
        }
        stack.come_to_rest().await;
        assert_eq!((stack.items("slot#"), stack.items("checkpoint#"), stack.objects("state/").len()), (0, 1, 2));
        sleep(2 * DAY_MS).await;
        stack.produce([to(0, "a")]).await;
        stack.come_to_rest().await;
        assert_eq!((stack.objects("state/").len(), stack.values(0).await.len()), (1, 1081));
    });
}

#[test]
fn an_upload_that_no_entry_names_goes_even_from_a_topic_that_never_had_a_commit() {
    run(async {
        let stack = Stack::new("{}").await;
        stack.pass().await;
        stack.log.stage(&Append::records("t", [to(0, "orphan")])).await.unwrap();
        assert_eq!(stack.objects("wal/").len(), 1);
        stack.maintain_for(3 * HOUR_MS).await;
        assert_eq!(stack.objects(""), [""; 0]);
    });
}

#[test]
fn a_deleted_topic_is_gone_within_an_hour_though_it_shared_objects_with_one_kept_for_ever() {
    run(async {
        let stack =
            Stack::new(r#"{"partitions": 2, "journals": 2, "cleanup": "compact", "partition_map": {"0": 0, "1": 1}}"#)
                .await;
        stack.create("kept", r#"{"retention_ms": -1}"#).await;
        let mixed = || {
            let secret = |partition: u32| ("t".into(), keyed(&partition.to_string(), Some("secret")));
            Append::from(Payload::Records(vec![secret(0), secret(1), ("kept".into(), to(0, "kept"))]))
        };
        for _ in 0..8 {
            stack.log.produce(&mixed()).await.unwrap();
            stack.merge().await;
        }
        stack.log.produce(&mixed()).await.unwrap();
        let id = stack.journal().await.topic.to_string();
        stack.log.delete_topic("t").await.unwrap();
        stack.create("t", "{}").await;
        stack.maintain_for(HOUR_MS).await;
        assert_eq!(stack.stored_values(), BTreeSet::from(["kept".into()]));
        for (key, item) in stack.world.items().iter().filter(|(key, _)| key.to_string().contains(&id)) {
            assert!(key.pk.starts_with("fence#") && item.number(EXPIRES).is_some(), "{key}");
        }
        assert_eq!((read_all(&stack.cold(), "kept", 0).await.len(), stack.values(0).await.len()), (9, 0));
        stack.come_to_rest().await;
    });
}

#[test]
fn a_deletion_that_was_begun_is_finished() {
    run(async {
        let stack = Stack::new("{}").await;
        stack.produce([to(0, "a")]).await;
        let (gate, log) = (stack.world.hold(puts("graves")), stack.cold());
        let deleting = tokio::spawn(async move { log.delete_topic("t").await });
        gate.reached().await;
        deleting.abort();
        stack.come_to_rest().await;
        assert_eq!((stack.items("topics"), stack.items("graves"), stack.objects("").len()), (0, 0, 0));
    });
}

#[test]
fn a_lost_zone_stops_nothing_else_and_its_copies_go_when_it_is_back() {
    run(async {
        let stack = Stack::new(r#"{"tier": "express"}"#).await;
        stack.create("plain", "{}").await;
        let instance = stack.world.instance();
        let mut env = instance.env();
        env.express = Some(Arc::new(Quorum::new(instance.express_zones(), env.clock.clone())));
        let log = Log::new(env, Options::default());
        for topic in ["t", "plain"].repeat(6) {
            log.produce(&Append::records(topic, [to(0, "a")])).await.unwrap();
        }
        let maintain_for_an_hour = async || {
            let mut failures = Vec::new();
            for _ in 0..12 {
                sleep(GRACE_MS / 2).await;
                let maintainer = Maintainer::new(log.clone(), stack.settings);
                failures.extend(maintainer.run(stack.world.now_ms() + 60_000).await.unwrap().failures);
            }
            failures
        };
        stack.world.lose_zone(1);
        let failures = maintain_for_an_hour().await;
        assert!(!failures.is_empty() && failures.iter().all(|error| error.detail.starts_with("express objects")));
        assert_eq!((stack.objects("wal/").len(), stack.items("slot#"), stack.values(0).await.len()), (0, 0, 6));
        stack.world.restore_zone(1);
        assert_eq!(maintain_for_an_hour().await, []);
        assert!((0..3).all(|zone| stack.world.objects(Bucket::Express(zone)).is_empty()));
    });
}

#[test]
fn what_lands_after_its_place_was_cleaned_up_is_swept() {
    for delete_topic in [false, true] {
        run(async {
            let stack = Stack::new("{}").await;
            let gate = wadi_sim::Gate::new();
            let late = || Verdict::LandOnRelease(gate.clone());
            stack.world.once(puts("slot#"), late());
            stack.world.once(puts("checkpoint#"), late());
            stack.world.once(puts("maintain"), late());
            for prefix in ["wal/", "state/", "segments/"] {
                stack.world.once(uploads(prefix), late());
            }
            crowd(&stack, 0).await;
            stack.merge().await;
            stack.produce([to(0, "last")]).await;
            stack.log.truncate("t", 0, 160).await.unwrap();
            if delete_topic {
                stack.log.delete_topic("t").await.unwrap();
            }
            stack.come_to_rest().await;
            let clean = (stack.objects(""), stack.items(""));
            gate.release();
            sleep(1000).await;
            let leaked = wadi_maintain::check(&stack.log).await.unwrap().leaked;
            assert!(leaked.len() >= 4 && stack.objects("").len() == clean.0.len() + 3, "{leaked:#?}");
            stack.come_to_rest().await;
            assert_eq!((stack.objects(""), stack.items("")), clean);
        });
    }
}

#[test]
fn objects_that_wadi_did_not_write_are_left_alone() {
    run(async {
        let stack = Stack::new("{}").await;
        let foreign = ["notes.txt", "segments/x/y", "state/readme", "wal/backup"];
        foreign.iter().for_each(|key| stack.world.set_object(Bucket::Standard, key, "mine"));
        stack.world.hook(|call| {
            assert!(!matches!(call.request, Request::DeleteObjects { .. }));
            Verdict::Pass
        });
        stack.maintain_for(3 * HOUR_MS).await;
        assert_eq!(stack.objects(""), foreign);
        assert_eq!(wadi_maintain::check(&stack.log).await.unwrap().leaked.len(), 4);
    });
}

#[test]
fn a_damaged_segment_keeps_no_other_from_being_deleted() {
    run(async {
        let stack = Stack::new(r#"{"partitions": 3}"#).await;
        stack.produce([to(0, "deleted"), to(1, "damaged")]).await;
        stack.merge().await;
        let damaged = stack.objects("segments/").remove(0);
        stack.world.set_object(Bucket::Standard, &damaged, vec![0; 1000]);
        stack.log.truncate("t", 0, 1).await.unwrap();
        let mut failures = Vec::new();
        for pass in 0..24 {
            if pass == 12 {
                stack.produce([to(2, "later")]).await;
            } else if pass == 14 {
                stack.log.truncate("t", 2, 1).await.unwrap();
            }
            sleep(GRACE_MS).await;
            failures.extend(stack.start_pass().await.unwrap().failures);
        }
        assert!(failures[0].detail.contains(&damaged));
        assert_eq!(stack.objects("segments/"), [damaged]);
    });
}
