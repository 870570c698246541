use std::time::Duration;

use wadi_api::topic::TopicSettings;
use wadi_api::{Code, NewRecord, limits};
use wadi_bridge::Wake;
use wadi_sim::{Bucket, run};

use crate::kinesis::Faults;
use crate::rig::{Rig, fanout, pass_ms, woken};

#[test]
fn small_records_share_an_aggregate_and_a_healthy_run_repeats_none() {
    run(async {
        let rig = Rig::with_topic(4, 2).await;
        for _ in 0..2 {
            rig.produce("t", 100, 10).await;
            rig.publish().await;
        }
        rig.publish().await;
        assert_eq!(rig.assert_published("t").await, 0);
        let state = rig.kinesis.state();
        assert_eq!((state.counts.puts, state.landed.len()), (2, 8));
    });
}

#[test]
fn partial_failures_and_throttling_keep_the_order_and_repeat_nothing() {
    run(async {
        let rig = Rig::with_topic(3, 1).await;
        rig.produce("t", 4, 140_000).await;
        rig.kinesis.state().faults.entry_fails = 0.3;
        rig.publish().await;
        assert_eq!(rig.assert_published("t").await, 0);
        let counts = rig.kinesis.state().counts;
        assert!(counts.partial_failures > 0 && counts.throttled > 0, "{counts:?}");
    });
}

#[test]
fn the_most_partitions_and_the_longest_name_stay_within_the_limits_of_a_put() {
    run(async {
        let (rig, name) = (Rig::new(1, 64), "n".repeat(limits::NAME_BYTES));
        rig.create(&name, limits::PARTITIONS).await;
        rig.produce(&name, 1, 1).await;
        rig.publish().await;
        assert_eq!(rig.assert_published(&name).await, 0);
    });
}

#[test]
fn only_a_record_too_big_for_kinesis_goes_as_a_pointer() {
    run(async {
        let rig = Rig::with_topic(1, 1).await;
        let text = |bytes| format!("\"{}\"", "x".repeat(bytes)).into_bytes();
        // The third is small enough until it is base64.
        let values = [text(998_000), text(limits::RECORD_BYTES - 2), vec![0xff; 760_000], text(1)];
        rig.append("t", values.map(NewRecord::new)).await;
        rig.publish().await;
        rig.assert_published("t").await;
        assert_eq!(Vec::from_iter(rig.envelopes("t").iter().map(|it| it.pointer)), [false, true, true, false]);
    });
}

#[test]
fn a_bridge_that_dies_mid_publish_is_followed_from_its_last_save() {
    run(async {
        let rig = Rig::with_topic(1, 1).await;
        rig.produce("t", 1, 10).await;
        let (instance, bridge) = rig.bridge();
        rig.start(&bridge, woken("t"));
        // It dies as the stream takes its twelfth put, and never hears the reply.
        let mut puts = 0;
        rig.kinesis.state().refuse = Some(Box::new(move |_| {
            puts += 1;
            if puts == 12 {
                instance.kill();
            }
            false
        }));
        rig.trickle("t", 20).await;
        let before = rig.envelopes("t").len();
        assert!((12..20).contains(&before), "{before}");

        rig.publish().await;
        assert_eq!(rig.envelopes("t").len(), before, "the lease keeps others off");
        pass_ms(10_000).await;
        rig.publish().await;
        let repeats = rig.assert_published("t").await;
        assert!((1..before).contains(&repeats), "{repeats} of {before}");
    });
}

#[test]
fn a_bridge_that_thaws_finds_its_lease_gone_and_leaves_the_cursor_alone() {
    run(async {
        let rig = Rig::with_topic(1, 1).await;
        rig.produce("t", 1, 10).await;
        let (instance, bridge) = rig.bridge();
        let frozen = rig.start(&bridge, woken("t"));
        pass_ms(600).await;
        instance.freeze(Duration::from_secs(20));
        rig.trickle("t", 3).await;
        pass_ms(11_000).await;
        rig.publish().await;
        let repeats = rig.assert_published("t").await;
        frozen.await.unwrap().unwrap();
        rig.publish().await;
        assert_eq!(rig.assert_published("t").await, repeats);
    });
}

#[test]
fn overlapping_runs_publish_once() {
    run(async {
        let rig = Rig::with_topic(2, 1).await;
        rig.produce("t", 10, 10).await;
        futures::future::join_all((0..5).map(|_| rig.run(woken("t")))).await;
        assert_eq!(rig.assert_published("t").await, 0);
    });
}

#[test]
fn an_outage_moves_no_cursor_and_shows_as_lag() {
    run(async {
        let rig = Rig::with_topic(2, 1).await;
        rig.kinesis.state().faults.call_fails = 1.0;
        rig.produce("t", 10, 10).await;
        pass_ms(120_000).await;
        assert_eq!(rig.run(woken("t")).await.failures["t"].code, Code::Unavailable);
        let lags = std::mem::take(&mut *rig.lags.0.lock());
        assert!(!lags.is_empty() && lags.iter().all(|lag| (120_000.0..140_000.0).contains(lag)), "{lags:?}");

        rig.kinesis.state().faults = Faults::default();
        rig.publish().await;
        rig.produce("t", 1, 10).await;
        rig.publish().await;
        assert_eq!(rig.assert_published("t").await, 0);
        assert!(*rig.lags.0.lock().last().unwrap() < 1_000.0);
    });
}

#[test]
fn a_stuck_topic_or_partition_holds_no_other() {
    run(async {
        let rig = Rig::with_topic(2, 1).await;
        for topic in ["damaged", "refused"] {
            rig.create(topic, 2).await;
        }
        rig.append("damaged", [NewRecord::new("0").with_partition(0)]).await;
        for (key, body) in rig.world.objects(Bucket::Standard) {
            rig.world.set_object(Bucket::Standard, &key, vec![0; body.len()]);
        }
        rig.append("damaged", [NewRecord::new("1").with_partition(1)]).await;
        rig.kinesis.state().refuse = Some(Box::new(|route| route.partition_key == "refused/0"));
        for topic in ["refused", "t"] {
            rig.produce(topic, 5, 10).await;
        }
        let running = rig.start(&rig.bridge().1, Wake::Schedule);
        pass_ms(1_000).await;
        rig.assert_published("t").await;
        for (topic, count) in [("damaged", 1), ("refused", 5)] {
            assert_eq!(Vec::from_iter(rig.envelopes(topic).iter().map(|it| it.partition)), vec![1; count]);
        }
        assert_eq!(Vec::from_iter(running.await.unwrap().unwrap().failures.into_keys()), ["damaged", "refused"]);
    });
}

#[test]
fn turning_fanout_on_publishes_what_the_topic_holds_and_turning_it_off_pauses() {
    run(async {
        let rig = Rig::new(1, 1);
        rig.log.create_topic("t", &TopicSettings::default()).await.unwrap();
        for published in [0, 3] {
            rig.produce("t", 3, 10).await;
            rig.publish().await;
            rig.run(woken("t")).await;
            assert_eq!(rig.envelopes("t").len(), published);
            rig.alter("t", fanout(true)).await;
            rig.publish().await;
            assert_eq!(rig.assert_published("t").await, 0);
            rig.alter("t", fanout(false)).await;
        }
    });
}

#[test]
fn partitions_added_during_a_run_are_published_by_it() {
    run(async {
        let rig = Rig::with_topic(1, 2).await;
        rig.produce("t", 1, 10).await;
        let running = rig.start(&rig.bridge().1, woken("t"));
        pass_ms(400).await;
        rig.alter("t", TopicSettings::with_partitions(3)).await;
        rig.produce("t", 2, 10).await;
        running.await.unwrap().unwrap();
        assert_eq!(rig.assert_published("t").await, 0);
    });
}

#[test]
fn records_deleted_before_their_turn_are_passed_and_not_vouched_for() {
    run(async {
        let rig = Rig::with_topic(1, 1).await;
        rig.produce("t", 10, 10).await;
        rig.log.truncate("t", 0, 6).await.unwrap();
        rig.publish().await;
        rig.assert_published("t").await;
        assert!(rig.envelopes("t").iter().all(|envelope| envelope.skipped == 0));
    });
}

#[test]
fn a_topic_made_anew_during_a_run_is_not_taken_for_the_old_one() {
    run(async {
        let rig = Rig::with_topic(1, 1).await;
        rig.produce("t", 3, 10).await;
        let (instance, bridge) = rig.bridge();
        // It sleeps through the change, between its first put and its next fetch.
        let mut instance = Some(instance);
        rig.kinesis.state().refuse = Some(Box::new(move |_| {
            instance.take().inspect(|instance| instance.freeze(Duration::from_secs(3)));
            false
        }));
        let running = rig.start(&bridge, woken("t"));
        pass_ms(600).await;
        let old = rig.envelopes("t");
        rig.log.delete_topic("t").await.unwrap();
        rig.create("t", 1).await;
        rig.produce("t", 7, 10).await;
        running.await.unwrap().unwrap();
        rig.publish().await;
        assert_eq!(rig.assert_published("t").await, 0);
        assert_eq!(rig.envelopes("t").iter().filter(|envelope| envelope.topic_id == old[0].topic_id).count(), 3);
    });
}
