//! Damage stays where it is, and a repair gives up no more than it must.

use wadi_api::fetch::Position;
use wadi_api::produce::Append;
use wadi_api::{Code, NewRecord};
use wadi_core::format::{BODY, IndexItem, Stored, keys};
use wadi_maintain::{check, repair};
use wadi_sim::{Bucket, Verdict, run};

use crate::stack::*;

impl Stack {
    fn flip(&self, key: &str, at: usize) {
        let mut body = self.world.object(Bucket::Standard, key).unwrap().to_vec();
        body[at] ^= 0x55;
        self.world.set_object(Bucket::Standard, key, body);
    }

    fn spoil_items(&self, kind: &str) {
        for (key, item) in self.world.items().into_iter().filter(|(key, _)| key.pk.starts_with(kind)) {
            self.world.set_item(&key, item.with(BODY, bytes::Bytes::from("spoilt")));
        }
    }

    /// Gives the last pass's failures.
    async fn struggle_for(&self, ms: i64) -> String {
        let mut failures = Vec::new();
        for _ in 0..ms / (GRACE_MS / 2) {
            sleep(GRACE_MS / 2).await;
            failures = self.start_pass().await.unwrap().failures;
        }
        format!("{failures:?}")
    }

    /// Gives the offsets that it named beforehand, by partition.
    async fn repair(&self) -> Vec<(u32, u64, u64)> {
        let findings = check(&self.log).await.unwrap();
        assert!(!findings.is_clean());
        repair(&self.cold(), &findings).await.unwrap();
        let after = check(&self.log).await.unwrap();
        assert!([&after.missing, &after.damaged, &after.failing].iter().all(|list| list.is_empty()), "{after:#?}");
        findings.lost.iter().map(|loss| (loss.partition, loss.first_offset, loss.next_offset)).collect()
    }

    async fn offsets(&self, partition: u32) -> Vec<u64> {
        self.records(partition).await.iter().map(|record| record.offset).collect()
    }
}

/// Offset 1 of partition 0 is in the object that it gives.
async fn with_three_objects(settings: &str) -> (Stack, String) {
    let stack = Stack::new(settings).await;
    set_format_level(&stack.world, 2);
    stack.produce([to(0, "before")]).await;
    let known = stack.objects("wal/");
    stack.produce([to(0, "hit")]).await;
    let hit = stack.objects("wal/").into_iter().find(|key| !known.contains(key)).unwrap();
    stack.produce([to(0, "after"), to(1, "other")]).await;
    (stack, hit)
}

#[test]
fn an_unreadable_wal_object_is_kept_and_read_again_once_it_is_restored() {
    run(async {
        let (stack, hit) = with_three_objects(r#"{"partitions": 2}"#).await;
        let body = stack.world.object(Bucket::Standard, &hit).unwrap();
        stack.flip(&hit, body.len() - 2);
        stack.struggle_for(4 * HOUR_MS).await;
        assert_eq!((stack.items("slot#"), stack.objects("wal/")), (0, vec![hit.clone()]));
        let error = fetch(&stack.cold(), "t", 0, Position::Offset(1)).await.unwrap_err();
        assert!(error.code == Code::Damaged && error.facts.next_offset == Some(2) && error.detail.contains(&hit));
        assert_eq!(fetch(&stack.cold(), "t", 0, Position::Offset(2)).await.unwrap().next_offset, 3);

        stack.world.set_object(Bucket::Standard, &hit, body);
        assert_eq!(stack.values(0).await, ["before", "hit", "after"]);
        stack.come_to_rest().await;
        assert_eq!((stack.objects("wal/").len(), stack.items("maintain-held"), stack.values(0).await.len()), (0, 0, 3));
    });
}

#[test]
fn an_emptied_wal_object_stops_no_retention_and_goes_with_its_records() {
    run(async {
        let (stack, hit) = with_three_objects(&format!(r#"{{"partitions": 2, "retention_ms": {HOUR_MS}}}"#)).await;
        stack.world.set_object(Bucket::Standard, &hit, "");
        stack.struggle_for(2 * HOUR_MS).await;
        assert_eq!((stack.start_offset(0).await, stack.start_offset(1).await), (3, 1));
        stack.come_to_rest().await;
        assert_eq!(stack.objects("wal/"), [""; 0]);
    });
}

#[test]
fn a_repair_gives_up_a_lost_wal_object_whether_or_not_it_is_merged() {
    for (merge_ms, level) in [(0, 2), (4 * HOUR_MS, 2), (4 * HOUR_MS, 1)] {
        run(async {
            let (stack, hit) = with_three_objects(r#"{"partitions": 2}"#).await;
            stack.world.remove_object(Bucket::Standard, &hit);
            set_format_level(&stack.world, level);
            stack.struggle_for(merge_ms).await;
            assert_eq!(stack.items("maintain-held"), usize::from(merge_ms > 0 && level == 2));
            assert_eq!(stack.repair().await, [(0, 1, 2)]);
            stack.come_to_rest().await;
            assert_eq!((stack.offsets(0).await, stack.offsets(1).await), (vec![0, 2], vec![0]));
        });
    }
}

#[test]
fn a_repair_gives_up_nothing_that_its_check_did_not_name_or_that_has_come_back() {
    run(async {
        let (stack, hit) = with_three_objects(r#"{"partitions": 2}"#).await;
        let body = stack.world.remove_object(Bucket::Standard, &hit).unwrap();
        let findings = check(&stack.log).await.unwrap();
        let mut unnamed = findings.clone();
        unnamed.lost.clear();
        assert_eq!(repair(&stack.cold(), &unnamed).await.unwrap_err().code, Code::Damaged);
        stack.world.set_object(Bucket::Standard, &hit, body);
        repair(&stack.cold(), &findings).await.unwrap();
        assert_eq!(stack.offsets(0).await, [0, 1, 2]);
    });
}

#[test]
fn any_damaged_byte_of_a_chunk_costs_at_most_the_batch_that_holds_it() {
    const BATCH_BYTES: usize = 61 + 2 * 37;
    for at in (0..3 * BATCH_BYTES).step_by(3) {
        run(async {
            let mut stack = Stack::new("{}").await;
            (stack.settings.chunk_bytes, stack.settings.copied_bytes) = (800, 100);
            for request in 0..3 {
                stack.produce((0..2).map(|record| NewRecord::new(noise(2 * request + record, 30)))).await;
            }
            let sent = stack.records(0).await;
            stack.merge().await;
            let segment = stack.objects("segments/").remove(0);
            let size = stack.world.object(Bucket::Standard, &segment).unwrap().len();
            stack.flip(&segment, size - 3 * BATCH_BYTES + at);

            let (batch, within) = ((at / BATCH_BYTES) as u64, at % BATCH_BYTES);
            let is_framing = !(8..12).contains(&within) && within < 16;
            let lost = if is_framing { 0..0 } else { 2 * batch..2 * batch + 2 };
            assert_eq!(
                stack.repair().await,
                Vec::from_iter((!is_framing).then_some((0, lost.start, lost.end))),
                "{at}"
            );
            let kept = Vec::from_iter(sent.into_iter().filter(|record| !lost.contains(&record.offset)));
            assert_eq!(stack.records(0).await, kept, "{at}");
        });
    }
}

#[test]
fn a_damaged_chunk_or_index_item_stops_compaction_in_its_own_partition_alone() {
    for is_item in [false, true] {
        run(async {
            let stack = Stack::new(r#"{"partitions": 9}"#).await;
            let everywhere = |value| (0..9).map(move |partition| keyed("k", Some(value)).with_partition(partition));
            stack.produce(everywhere("old")).await;
            stack.merge().await;
            let key = keys::index(stack.journal().await.topic, 4, 0);
            let run = IndexItem::from_item(&key, &stack.world.item(&key).unwrap()).unwrap();
            if is_item {
                stack.spoil_items(&key.pk)
            } else {
                stack.flip(&run.segment, run.position as usize + 30)
            }
            stack.produce(everywhere("new")).await;
            stack.alter(r#"{"cleanup": "compact"}"#).await;
            assert!(stack.struggle_for(4 * HOUR_MS).await.contains("partition 4 of"));
            for partition in (0..9).filter(|partition| *partition != 4) {
                assert_eq!(stack.values(partition).await, ["new"]);
            }
            assert!(check(&stack.log).await.unwrap().failing[0].detail.contains("partition 4 of"));
            if !is_item {
                assert_eq!(stack.repair().await, [(4, 0, 1)]);
                stack.come_to_rest().await;
                assert_eq!(stack.values(4).await, ["new"]);
            }
        });
    }
}

#[test]
fn a_journal_outlasts_the_damage_or_loss_of_every_checkpoint() {
    for (rest_ms, is_removed) in [(0, false), (0, true), (4 * HOUR_MS, false), (4 * HOUR_MS, true)] {
        run(async {
            let stack = Stack::new("{}").await;
            for _ in 0..300 {
                stack.produce([to(0, "a")]).await;
            }
            stack.maintain_for(rest_ms).await;
            stack.produce([to(0, "unmerged")]).await;
            stack.spoil_items("checkpoint#");
            for key in stack.world.items().keys().filter(|key| is_removed && key.pk.starts_with("checkpoint#")) {
                stack.world.remove_item(key);
            }
            let reply = stack.cold().produce(&Append::records("t", [to(0, "next")])).await.unwrap();
            assert_eq!((reply.batches[0].base_offset, stack.values(0).await.len()), (301, 302));
            if rest_ms > 0 || !is_removed {
                assert_eq!(stack.repair().await, []);
            }
            stack.come_to_rest().await;
            assert_eq!(stack.values(0).await.len(), 302);
        });
    }
}

#[test]
fn an_unreadable_topic_keeps_its_data_stops_no_other_and_can_be_deleted() {
    run(async {
        let stack = Stack::new(r#"{"partitions": 2, "journals": 2}"#).await;
        stack.produce([to(0, "a"), to(1, "b")]).await;
        let item = stack.world.item(&keys::topic("t")).unwrap();
        stack.spoil_items("topics");
        stack.create("other", r#"{"retention_ms": 1}"#).await;
        stack.log.produce(&Append::records("other", [to(0, "expires")])).await.unwrap();
        assert!(stack.struggle_for(4 * HOUR_MS).await.contains("a topic"));
        assert_eq!(Vec::from_iter(stack.stored_values()), ["a", "b"]);
        assert_eq!(stack.cold().list_topics().await.unwrap().len(), 1);
        let findings = check(&stack.log).await.unwrap();
        assert_eq!((findings.damaged.len(), findings.failing.len(), findings.leaked.len()), (1, 1, 0));

        stack.world.set_item(&keys::topic("t"), item);
        assert_eq!(stack.values(1).await, ["b"]);
        stack.spoil_items("topics");
        for name in ["t", "other"] {
            stack.cold().delete_topic(name).await.unwrap();
        }
        stack.spoil_items("graves");
        stack.come_to_rest().await;
        assert_eq!((stack.objects("").len(), stack.items("head#")), (0, 0));
    });
}

#[test]
fn overlapping_runs_from_the_first_release_are_compacted_and_repaired() {
    for repairs in [true, false] {
        run(async {
            let stack = Stack::new("{}").await;
            stack.produce(["1", "2", "3"].map(|value| keyed("k", Some(value)))).await;
            stack.merge().await;
            // A twin of the deployment supplies a run of the first two offsets.
            let (topic, source) = (stack.journal().await.topic, Stack::new("{}").await);
            source.produce(["1", "2"].map(|value| keyed("k", Some(value)))).await;
            source.merge().await;
            for (key, item) in source.world.items() {
                if ["index#", "time#"].iter().any(|kind| key.pk.starts_with(kind)) {
                    assert!(key.pk.contains(&topic.to_string()));
                    stack.world.set_item(&key, item);
                }
            }
            let key = keys::index(topic, 0, 1);
            let short = IndexItem::from_item(&key, &stack.world.item(&key).unwrap()).unwrap();
            let (moved, body) = (format!("{}0", short.segment), source.world.object(Bucket::Standard, &short.segment));
            stack.world.set_object(Bucket::Standard, &moved, body.unwrap());
            let sealed = IndexItem { segment: moved, ..short }.seal();
            stack.world.set_item(&key, stack.world.item(&key).unwrap().with(BODY, sealed));
            let findings = check(&stack.log).await.unwrap();
            assert!(findings.damaged[0].detail.contains("overlaps"));

            if repairs {
                assert_eq!(stack.repair().await, []);
                assert_eq!(stack.values(0).await, ["1", "2", "3"]);
            } else {
                stack.alter(r#"{"cleanup": "compact"}"#).await;
                stack.maintain_for(HOUR_MS).await;
                // The overlap has gone since the check, so this must cut nothing.
                repair(&stack.cold(), &findings).await.unwrap();
                assert_eq!(stack.values(0).await, ["3"]);
            }
        });
    }
}

#[test]
fn a_check_fails_while_maintenance_keeps_failing_or_has_stopped() {
    run(async {
        let stack = Stack::new("{}").await;
        stack.produce([to(0, "a")]).await;
        let mut is_merging = uploads("segments/");
        stack.world.hook(move |call| if is_merging(call) { Verdict::FailBefore } else { Verdict::Pass });
        stack.struggle_for(GRACE_MS / 2).await;
        assert!(check(&stack.log).await.unwrap().is_clean(), "one failure may pass");
        stack.struggle_for(GRACE_MS).await;
        assert!(check(&stack.log).await.unwrap().failing[0].detail.starts_with("t: "));
        stack.world.clear_hooks();
        stack.merge().await;
        let mut findings = check(&stack.log).await.unwrap();
        findings.expect_maintenance(stack.world.now_ms() + HOUR_MS);
        assert!(findings.is_clean());
        findings.expect_maintenance(stack.world.now_ms() + 3 * HOUR_MS);
        assert!(!findings.is_clean());
    });
}

#[test]
fn a_batch_inside_a_value_is_never_taken_for_the_one_that_is_lost() {
    run(async {
        let stack = Stack::new("{}").await;
        let mut inner = wadi_api::batch::BatchBuilder::default();
        inner.push_new(&NewRecord::new(noise(1, 40_000)), 0);
        stack.produce([NewRecord::new(inner.finish(Default::default()).unwrap().to_bytes())]).await;
        stack.produce([to(0, "kept")]).await;
        stack.merge().await;
        let key = keys::index(stack.journal().await.topic, 0, 1);
        let run = IndexItem::from_item(&key, &stack.world.item(&key).unwrap()).unwrap();
        stack.flip(&run.segment, run.position as usize + 10);
        assert_eq!((stack.repair().await, stack.offsets(0).await), (vec![(0, 0, 1)], vec![1]));
    });
}

async fn check_held_run(dump: &str) {
    let stack = Stack::on(wadi_sim::World::load(dump).await);
    assert_eq!(stack.items("maintain-held"), 1);
    assert_eq!(stack.values(0).await, ["before", "hit", "after"]);
    stack.come_to_rest().await;
    assert_eq!((stack.items("maintain-held"), stack.objects("wal/").len(), stack.values(0).await.len()), (0, 0, 3));
}

#[test]
fn a_held_run_of_level_2_opens() {
    run(check_held_run(include_str!("../fixtures/maintain-level-2.json")));
}

/// To keep a fixture, name its file in `WADI_WRITE_FIXTURE`.
#[test]
fn a_held_run_of_this_release_opens() {
    let dump = run(async {
        let (stack, hit) = with_three_objects(r#"{"partitions": 2}"#).await;
        let body = stack.world.remove_object(Bucket::Standard, &hit).unwrap();
        stack.struggle_for(GRACE_MS).await;
        stack.world.set_object(Bucket::Standard, &hit, body);
        stack.world.dump()
    });
    run(check_held_run(&dump));
}
