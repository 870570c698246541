use std::time::Duration;

use serde_json::{Value, json};
use wadi_api::NewRecord;
use wadi_api::produce::Append;
use wadi_bridge::{Event, OVERRUN_MS};
use wadi_core::journal::WAKE;
use wadi_core::store::Action;
use wadi_core::{Log, Options};
use wadi_sim::{Call, run};

use crate::rig::{RUN_MS, Rig, pass_ms, woken};

fn changes(count: usize, topic: &str, at_ms: i64) -> Event {
    let change = json!({
        "eventName": "INSERT",
        "eventSource": "aws:dynamodb",
        "dynamodb": {
            "ApproximateCreationDateTime": at_ms / 1000,
            "Keys": {"pk": {"S": "slot#00.0#0"}, "sk": {"S": "0000000000000000"}},
            "NewImage": {"b": {"B": "AQ=="}, WAKE: {"S": topic}},
        },
    });
    let removal = json!({"eventName": "REMOVE", "dynamodb": {"Keys": {}}});
    event(json!({"Records": ([vec![change; count], vec![removal]].concat())}))
}

fn event(json: Value) -> Event {
    serde_json::from_value(json).unwrap()
}

fn keep_producing(rig: &Rig, topic: &'static str) -> tokio::task::JoinHandle<()> {
    let rig = rig.clone();
    tokio::spawn(async move {
        loop {
            rig.produce(topic, 1, 10).await;
            pass_ms(400).await;
        }
    })
}

#[test]
fn one_run_tails_while_records_come_finds_other_topics_and_ends_in_time() {
    run(async {
        let rig = Rig::with_topic(1, 1).await;
        rig.create("other", 1).await;
        let producer = keep_producing(&rig, "t");
        pass_ms(300).await;
        let (started_ms, running) = (rig.world.now_ms(), rig.start(&rig.bridge().1, woken("t")));
        pass_ms(20_000).await;
        rig.produce("other", 2, 10).await;
        pass_ms(1_500).await;
        rig.assert_published("other").await;
        running.await.unwrap().unwrap();
        producer.abort();
        assert!((RUN_MS..RUN_MS + OVERRUN_MS).contains(&(rig.world.now_ms() - started_ms)));
        assert!(rig.truth("t").await[&0].len() - rig.envelopes("t").len() <= 1);
    });
}

#[test]
fn a_wake_up_that_finds_the_lease_taken_is_made_good_by_the_holder() {
    run(async {
        let rig = Rig::with_topic(1, 1).await;
        rig.produce("t", 1, 10).await;
        let releases = |call: &Call| match call.request.actions() {
            [Action::Put(key, item, _)] => key.pk.starts_with("bridge#") && item.number("renewed_ms").is_none(),
            _ => false,
        };
        let release = rig.world.hold(releases);
        let holder = rig.start(&rig.bridge().1, woken("t"));
        release.reached().await;
        rig.produce("t", 1, 10).await;
        rig.run(woken("t")).await;
        assert_eq!(rig.envelopes("t").len(), 1);
        release.release();
        holder.await.unwrap().unwrap();
        assert_eq!(rig.assert_published("t").await, 0);
    });
}

#[test]
fn a_wake_up_from_beyond_a_hole_is_not_wasted() {
    run(async {
        let rig = Rig::with_topic(1, 1).await;
        let writer = || {
            let instance = rig.world.instance();
            let log = Log::new(instance.env(), Options::default());
            tokio::spawn(async move { log.produce(&Append::records("t", [NewRecord::new("1")])).await });
            instance
        };
        let fills_slot = |call: &Call| call.request.is_write() && call.request.subject().starts_with("slot#");
        let hole = rig.world.hold(fills_slot);
        writer();
        hole.reached().await;
        let entry = rig.world.hold(fills_slot);
        let second = writer();
        entry.reached().await;
        second.freeze(Duration::from_secs(5));
        entry.release();
        pass_ms(50).await;
        rig.run(woken("t")).await;
        assert_eq!(rig.envelopes("t").len(), 1);
    });
}

#[test]
fn a_wake_up_with_nothing_behind_it_is_quick_and_writes_nothing() {
    run(async {
        let rig = Rig::with_topic(1, 1).await;
        rig.produce("t", 1, 10).await;
        rig.publish().await;
        let (items, started_ms) = (rig.world.items(), rig.world.now_ms());
        for topic in ["t", "deleted"] {
            assert!(rig.run(woken(topic)).await.failures.is_empty());
        }
        assert!(rig.world.now_ms() - started_ms < 500);
        assert_eq!(rig.world.items(), items);
    });
}

#[test]
fn changes_name_their_topics_and_any_other_event_is_the_schedule() {
    run(async {
        let rig = Rig::with_topic(1, 1).await;
        rig.create("other", 1).await;
        let (bridge, until_ms) = (rig.bridge().1, rig.world.now_ms() + RUN_MS);
        for topic in ["t", "other"] {
            rig.produce(topic, 1, 10).await;
        }
        bridge.handle(changes(2, "t", rig.world.now_ms()), rig.world.now_ms() + 500).await.unwrap();
        assert_eq!((rig.envelopes("t").len(), rig.envelopes("other").len()), (1, 0));
        bridge.handle(event(json!({"detail-type": "Scheduled Event", "detail": {}})), until_ms).await.unwrap();
        rig.assert_published("other").await;
    });
}

#[test]
fn a_stuck_topic_fails_the_schedule_but_not_a_batch_of_changes() {
    run(async {
        let rig = Rig::with_topic(1, 1).await;
        rig.produce("t", 1, 10).await;
        rig.kinesis.state().faults.call_fails = 1.0;
        let (bridge, until_ms) = (rig.bridge().1, rig.world.now_ms() + RUN_MS);
        bridge.handle(changes(1, "t", rig.world.now_ms()), until_ms).await.unwrap();
        let error = bridge.handle(event(json!({})), until_ms).await.unwrap_err();
        assert!(error.detail.starts_with("cannot publish \"t\""), "{error}");
    });
}

#[test]
fn changes_that_piled_up_are_worked_off_without_tailing() {
    run(async {
        let rig = Rig::with_topic(1, 1).await;
        rig.create("other", 1).await;
        rig.produce("other", 1, 10).await;
        keep_producing(&rig, "t");
        pass_ms(1_000).await;
        let now_ms = rig.world.now_ms();
        rig.bridge().1.handle(changes(1_000, "t", now_ms - 40_000), now_ms + RUN_MS).await.unwrap();
        assert!(rig.world.now_ms() - now_ms < OVERRUN_MS);
        assert!(!rig.envelopes("t").is_empty());
        rig.assert_published("other").await;
    });
}
