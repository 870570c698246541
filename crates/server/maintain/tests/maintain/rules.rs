//! One interleaving for each rule that keeps maintenance safe.

use std::time::Duration;

use wadi_api::fetch::Position;
use wadi_api::produce::{Append, Payload};
use wadi_core::format::{Command, keys};
use wadi_core::journal::TicketConditions;
use wadi_core::produce::{Atomic, IdempotencyToken};
use wadi_core::store::Action;
use wadi_core::{Log, Options};
use wadi_maintain::Maintainer;
use wadi_sim::{Bucket, Call, Gate, Request, Verdict, run};

use crate::stack::*;

fn raises(mark: &'static str) -> impl FnMut(&Call) -> bool + Send {
    move |call| matches!(&call.request, Request::Write(Action::Update(_, update, _)) if update.set.iter().any(|(name, _)| name == mark))
}

fn patient(stack: &Stack) -> Log {
    Log::new(stack.world.env(), Options { timeout_ms: DAY_MS, ..Options::default() })
}

#[test]
fn the_merge_point_rises_only_after_the_index_is_written() {
    run(async {
        let stack = Stack::new("{}").await;
        stack.produce([to(0, "a")]).await;
        sleep(GRACE_MS).await;
        let gate = stack.world.hold(puts("index#"));
        let pass = stack.start_pass();
        gate.reached().await;
        assert_eq!(stack.head().await.merged, 0);
        gate.release();
        pass.await.unwrap();
        assert_eq!(stack.head().await.merged, 1);
    });
}

#[test]
fn a_crash_before_the_merge_point_is_raised_is_made_good() {
    run(async {
        let stack = Stack::new("{}").await;
        stack.produce([to(0, "a")]).await;
        sleep(GRACE_MS).await;
        let (gate, pass) = (stack.world.hold(raises("merged")), stack.start_pass());
        gate.reached().await;
        pass.abort();
        assert_eq!(stack.pass().await.segments_written, 0);
        assert_eq!(stack.head().await.merged, 1);
    });
}

#[test]
fn a_commit_whose_reply_is_lost_is_recognised() {
    run(async {
        for action in [Verdict::FailAfter, Verdict::Repeat] {
            let stack = Stack::new("{}").await;
            stack.produce([to(0, "a")]).await;
            stack.world.once(puts("index#"), action);
            let report = stack.merge().await;
            assert_eq!((report.slots_merged, report.yielded), (1, 0));
        }
    });
}

#[test]
fn a_stalled_merge_cannot_bring_back_deleted_records() {
    for delete_topic in [false, true] {
        run(async {
            let stack = Stack::new("{}").await;
            stack.produce([to(0, "secret")]).await;
            sleep(GRACE_MS).await;
            let (gate, stalled) = (stack.world.hold(uploads("segments/")), stack.start_pass());
            gate.reached().await;
            stack.produce([to(0, "kept")]).await;
            stack.log.truncate("t", 0, 1).await.unwrap();
            if delete_topic {
                stack.log.delete_topic("t").await.unwrap();
            }
            stack.come_to_rest().await;
            let indexed = stack.items("index#");
            gate.release();
            assert_eq!((stalled.await.unwrap().yielded, stack.items("index#")), (1, indexed));
            stack.come_to_rest().await;
            assert!(!stack.stored_values().contains("secret"));
        });
    }
}

#[test]
fn an_unpublished_segment_goes_only_once_it_can_no_longer_be_published() {
    run(async {
        let stack = Stack::new("{}").await;
        stack.produce([to(0, "a")]).await;
        sleep(GRACE_MS).await;
        let (gate, stalled) = (stack.world.hold(puts("index#")), stack.start_pass());
        gate.reached().await;
        // The others can sweep, but not merge, so nothing else cuts the stalled one off.
        let mut is_upload = uploads("segments/");
        stack.world.hook(move |call| if is_upload(call) { Verdict::FailBefore } else { Verdict::Pass });
        for _ in 0..40 {
            sleep(GRACE_MS).await;
            stack.start_pass().await.unwrap();
        }
        assert_eq!(stack.objects("segments/"), [""; 0]);
        stack.world.clear_hooks();
        gate.release();
        stalled.await.unwrap();
        stack.come_to_rest().await;
        assert_eq!(stack.values(0).await, ["a"]);
    });
}

#[test]
fn a_segment_is_not_swept_if_it_is_published_meanwhile() {
    run(async {
        let stack = Stack::new("{}").await;
        stack.produce([to(0, "first")]).await;
        stack.come_to_rest().await;
        sleep(3 * HOUR_MS).await;
        stack.produce([to(0, "a")]).await;
        sleep(GRACE_MS).await;
        let (publishing, stalled) = (stack.world.hold(puts("index#")), stack.start_pass());
        publishing.reached().await;
        sleep(GRACE_MS).await;
        let mut is_upload = uploads("segments/");
        stack.world.hook(move |call| if is_upload(call) { Verdict::FailBefore } else { Verdict::Pass });
        let looked = Gate::new();
        let is_look = |call: &Call| matches!(&call.request, Request::Get(key, _) if key.pk.contains("manifest"));
        stack.world.once(is_look, Verdict::HoldReply(looked.clone()));
        let sweeping = stack.start_pass();
        looked.reached().await;
        publishing.release();
        assert_eq!(stalled.await.unwrap().slots_merged, 1);
        looked.release();
        sweeping.await.unwrap();
        stack.world.clear_hooks();
        stack.come_to_rest().await;
        assert_eq!(stack.values(0).await, ["first", "a"]);
    });
}

#[test]
fn a_replaced_segment_stays_for_a_grace_period() {
    run(async {
        let stack = Stack::new("{}").await;
        stack.produce([to(0, "a"), to(0, "b")]).await;
        stack.merge().await;
        let old = stack.objects("segments/").remove(0);
        stack.log.truncate("t", 0, 1).await.unwrap();
        assert_eq!(stack.merge().await.segments_written, 1);
        stack.maintain_for(GRACE_MS).await;
        assert!(stack.objects("segments/").contains(&old));
        stack.maintain_for(GRACE_MS).await;
        assert!(!stack.objects("segments/").contains(&old));
    });
}

#[test]
fn slots_stay_for_a_grace_period_after_the_trim_point_is_confirmed() {
    run(async {
        let stack = Stack::new("{}").await;
        stack.produce([to(0, "a")]).await;
        stack.merge().await;
        assert_eq!(stack.head().await.trim, 0);
        sleep(GRACE_MS).await;
        stack.world.once(raises("trim"), Verdict::Delay(Duration::from_secs(7200)));
        stack.pass().await;
        sleep(GRACE_MS - 1000).await;
        stack.pass().await;
        assert_eq!((stack.head().await.trim, stack.items("slot#")), (1, 1));
        sleep(1000).await;
        stack.pass().await;
        assert_eq!((stack.items("slot#"), stack.values(0).await), (0, vec!["a".into()]));
    });
}

#[test]
fn a_deleted_topics_slots_stay_for_a_grace_period() {
    run(async {
        let stack = Stack::new("{}").await;
        stack.produce([to(0, "a")]).await;
        let journal = stack.journal().await;
        stack.log.delete_topic("t").await.unwrap();
        sleep(DAY_MS).await;
        stack.pass().await;
        stack.merge().await;
        let trim = stack.world.item(&keys::head(journal)).unwrap().number("trim");
        assert_eq!((stack.items("slot#"), trim), (2, Some(2)));
        assert_eq!((stack.merge().await.topics_purged, stack.items("slot#")), (1, 0));
    });
}

#[test]
fn a_writer_that_stalls_until_its_slot_is_deleted_acknowledges_nothing() {
    run(async {
        let stack = Stack::new("{}").await;
        let (gate, log) = (stack.world.hold(puts("slot#")), patient(&stack));
        let stalled = tokio::spawn(async move { log.produce(&Append::records("t", [to(0, "stalled")])).await });
        gate.reached().await;
        stack.produce([to(0, "a")]).await;
        stack.come_to_rest().await;
        gate.release();
        assert!(stalled.await.unwrap().is_err());
        stack.come_to_rest().await;
        assert_eq!(stack.values(0).await, ["a"]);
    });
}

#[test]
fn a_writer_that_stalls_until_its_upload_is_deleted_uploads_again() {
    run(async {
        let stack = Stack::new("{}").await;
        let (gate, log) = (Gate::new(), patient(&stack));
        stack.world.once(uploads("wal/"), Verdict::HoldReply(gate.clone()));
        let stalled = tokio::spawn(async move { log.produce(&Append::records("t", [to(0, "slow")])).await });
        gate.reached().await;
        stack.come_to_rest().await;
        assert_eq!(stack.objects(""), [""; 0]);
        gate.release();
        stalled.await.unwrap().unwrap();
        assert_eq!(stack.values(0).await, ["slow"]);
    });
}

#[test]
fn an_old_upload_that_gets_its_ticket_just_before_the_floor_rises_is_kept() {
    run(async {
        let stack = Stack::new("{}").await;
        let (uploaded, log) = (Gate::new(), patient(&stack));
        stack.world.once(uploads("wal/"), Verdict::HoldReply(uploaded.clone()));
        let writer = tokio::spawn(async move { log.produce(&Append::records("t", [to(0, "slow")])).await });
        uploaded.reached().await;
        sleep(5 * HOUR_MS).await;
        stack.pass().await;
        let (raising, pass) = (stack.world.hold(raises("floor")), stack.start_pass());
        raising.reached().await;
        uploaded.release();
        writer.await.unwrap().unwrap();
        let mut is_upload = uploads("segments/");
        stack.world.hook(move |call| if is_upload(call) { Verdict::FailBefore } else { Verdict::Pass });
        raising.release();
        pass.await.unwrap();
        for _ in 0..10 {
            sleep(GRACE_MS).await;
            stack.start_pass().await.unwrap();
        }
        assert_eq!(stack.values(0).await, ["slow"]);
    });
}

#[test]
fn an_object_stays_until_every_journal_in_it_has_released_it() {
    for stuck in ["t", "u"] {
        run(async {
            let stack = Stack::new("{}").await;
            stack.create("u", "{}").await;
            let both = Payload::Records(vec![("t".into(), to(0, "a")), ("u".into(), to(0, "a"))]);
            stack.log.produce(&both.into()).await.unwrap();
            let prefix = format!("segments/{}", stack.log.topic(stuck).await.unwrap().id);
            stack.world.hook(move |call| {
                if call.request.subject().starts_with(&prefix) { Verdict::FailBefore } else { Verdict::Pass }
            });
            for _ in 0..20 {
                sleep(GRACE_MS).await;
                stack.start_pass().await.unwrap();
            }
            assert_eq!(read_all(&stack.cold(), stuck, 0).await.len(), 1);
        });
    }
}

#[test]
fn the_floor_stays_a_grace_period_behind_so_that_staged_uploads_commit() {
    run(async {
        let stack = Stack::new("{}").await;
        stack.produce([to(0, "a")]).await;
        sleep(DAY_MS).await;
        let staged = [stack.log.stage(&Append::records("t", [to(0, "staged")])).await.unwrap()];
        sleep(GRACE_MS - 1000).await;
        stack.pass().await;
        assert!(stack.head().await.floor_ms > 0);
        let atomic = Atomic {
            token: IdempotencyToken::new("scope", b"key", &[]),
            staged: &staged,
            append: None,
            guards: Vec::new(),
        };
        stack.log.commit_atomic(atomic).await.unwrap();
    });
}

#[test]
fn a_maintainer_whose_clock_is_far_ahead_loses_nothing() {
    run(async {
        let stack = Stack::new(r#"{"retention_ms": -1}"#).await;
        let instance = stack.world.instance();
        instance.set_skew_ms(DAY_MS);
        let maintainer = Maintainer::new(Log::new(instance.env(), Options::default()), stack.settings);
        for _ in 0..30 {
            stack.produce([to(0, "a")]).await;
            maintainer.run(stack.world.now_ms() + 2 * DAY_MS).await.unwrap();
            stack.merge().await;
        }
        assert_eq!(stack.values(0).await.len(), 30);
    });
}

#[test]
fn a_stalled_maintainer_does_not_apply_a_limit_that_has_been_lifted() {
    run(async {
        let stack = Stack::new(r#"{"retention_ms": 1000}"#).await;
        stack.produce([to(0, "a")]).await;
        sleep(GRACE_MS).await;
        let (gate, stalled) = (stack.world.hold(puts("index#")), stack.start_pass());
        gate.reached().await;
        stack.alter(r#"{"retention_ms": -1}"#).await;
        gate.release();
        stalled.await.unwrap();
        assert_eq!(stack.values(0).await, ["a"]);
    });
}

#[test]
fn an_overtaken_maintainer_does_not_truncate_by_the_sizes_that_it_read() {
    run(async {
        let stack = Stack::new(r#"{"cleanup": "compact"}"#).await;
        for key in ["a", "b", "c"] {
            stack.produce([keyed(key, Some("value"))]).await;
            stack.come_to_rest().await;
        }
        stack.alter(r#"{"retention_bytes": 1}"#).await;
        let gate = stack.world.hold(
            |call| matches!(&call.request, Request::Query(query) if query.descending && query.pk.starts_with("index#")),
        );
        let stalled = stack.start_pass();
        gate.reached().await;
        stack.pass().await;
        let tickets = stack.head().await.next;
        assert_eq!(stack.start_offset(0).await, 2);
        gate.release();
        assert_eq!((stalled.await.unwrap().yielded, stack.head().await.next), (1, tickets));
    });
}

#[test]
fn a_stalled_maintainer_does_not_compact_what_was_sent_after_compaction_was_turned_off() {
    run(async {
        let stack = Stack::new(r#"{"cleanup": "compact"}"#).await;
        let gate = stack.world.hold(|call| call.request.subject().starts_with("head#"));
        let stalled = stack.start_pass();
        gate.reached().await;
        stack.alter(r#"{"cleanup": "delete"}"#).await;
        stack.produce([keyed("k", Some("1")), keyed("k", Some("2"))]).await;
        sleep(GRACE_MS).await;
        gate.release();
        stalled.await.unwrap();
        assert_eq!(stack.values(0).await, ["1", "2"]);
    });
}

#[test]
fn a_running_compaction_drops_nothing_once_it_has_been_turned_off() {
    run(async {
        let stack = Stack::new(r#"{"cleanup": "compact"}"#).await;
        stack.produce([keyed("k", Some("1")), keyed("k", Some("2"))]).await;
        sleep(GRACE_MS).await;
        let (gate, stalled) = (stack.world.hold(puts("maintain-compaction#")), stack.start_pass());
        gate.reached().await;
        stack.alter(r#"{"cleanup": "delete"}"#).await;
        gate.release();
        assert_eq!(stalled.await.unwrap().yielded, 1);
        stack.come_to_rest().await;
        assert_eq!(stack.values(0).await, ["1", "2"]);
    });
}

#[test]
fn a_hole_is_voided_and_merged_past() {
    run(async {
        let stack = Stack::new("{}").await;
        let (gate, journal) = (stack.world.hold(puts("slot#")), stack.cold().journal(stack.journal().await));
        let crashed =
            tokio::spawn(
                async move { journal.commit(vec![Command::Seal], &TicketConditions::default(), i64::MAX).await },
            );
        gate.reached().await;
        crashed.abort();
        assert_eq!(stack.pass().await.slots_merged, 1);
        assert_eq!(fetch(&stack.cold(), "t", 0, Position::Earliest).await.unwrap().end_offset, 0);
    });
}

#[test]
fn a_lost_progress_stops_its_journal_and_deletes_nothing() {
    run(async {
        let stack = Stack::new("{}").await;
        stack.produce([to(0, "a")]).await;
        stack.come_to_rest().await;
        stack.world.remove_item(&keys::progress(stack.journal().await)).unwrap();
        let objects = stack.world.objects(Bucket::Standard);
        for _ in 0..20 {
            sleep(GRACE_MS).await;
            assert!(stack.start_pass().await.unwrap().failures[0].detail.contains("ledger"));
        }
        assert_eq!((stack.world.objects(Bucket::Standard), stack.values(0).await.len()), (objects, 1));
        assert!(!wadi_maintain::check(&stack.log).await.unwrap().is_clean());
    });
}
