use std::time::Duration;

use wadi_api::fetch::Position;
use wadi_api::topic::{Cleanup, TopicSettings};
use wadi_api::{Code, NewRecord, Record, limits};
use wadi_fanout::envelope::Writer;
use wadi_fanout::stream::{Entry, Route};
use wadi_fanout::subscriber::{Bookmark, Subscriber};
use wadi_maintain::{Maintainer, Settings};
use wadi_sim::run;

use crate::kinesis::Faults;
use crate::rig::{Rig, by_partition, fanout, pass_ms, receive};

/// Shorter than any routine check, so that what comes within it did not wait for one.
const SOON_MS: u64 = 3_000;

/// Subscribed to `t`, and done with catching up.
async fn listening(rig: &Rig, consumer: &str) -> Subscriber {
    let mut subscriber = rig.subscriber(consumer);
    subscriber.subscribe("t", Position::Latest).await.unwrap();
    assert_eq!(receive(&mut subscriber, 500).await.unwrap(), []);
    subscriber
}

async fn push(rig: &Rig, count: usize) {
    rig.produce("t", count, 10).await;
    rig.publish().await;
}

/// Checks that all of `t` comes within `ms`, and gives how many records were pushed and how many fetched.
async fn assert_receives(rig: &Rig, subscriber: &mut Subscriber, ms: u64) -> (u64, u64) {
    assert!(by_partition(receive(subscriber, ms).await.unwrap()) == rig.truth("t").await);
    assert_eq!(rig.kinesis.state().counts.misuses, 0);
    (subscriber.arrivals().pushed, subscriber.arrivals().fetched)
}

#[test]
fn three_subscribers_are_each_pushed_every_record_once() {
    run(async {
        let rig = Rig::with_topic(4, 2).await;
        let mut subscribers = futures::future::join_all(["a", "b", "c"].map(|name| listening(&rig, name))).await;
        push(&rig, 5).await;
        let repeats = rig.kinesis.state().landed.clone();
        rig.kinesis.land(repeats);
        push(&rig, 5).await;
        for subscriber in &mut subscribers {
            assert_eq!(assert_receives(&rig, subscriber, SOON_MS).await, (40, 0));
            assert_eq!(subscriber.arrivals().duplicates, 20);
        }
    });
}

#[test]
fn a_backlog_comes_from_the_log_and_the_rest_from_the_stream() {
    run(async {
        let rig = Rig::with_topic(2, 2).await;
        push(&rig, 5).await;
        let mut subscriber = rig.subscriber("a");
        subscriber.subscribe("t", Position::Earliest).await.unwrap();
        let mut records = receive(&mut subscriber, SOON_MS).await.unwrap();
        push(&rig, 3).await;
        records.extend(receive(&mut subscriber, SOON_MS).await.unwrap());
        assert_eq!(by_partition(records), rig.truth("t").await);
        assert_eq!((subscriber.arrivals().fetched, subscriber.arrivals().pushed), (10, 6));
    });
}

#[test]
fn each_starting_position_means_what_it_does_to_a_consumer() {
    run(async {
        let rig = Rig::with_topic(1, 1).await;
        rig.append("t", [10, 20, 30, 40].map(|ms| NewRecord { timestamp: Some(ms), ..NewRecord::new("1") })).await;
        rig.log.truncate("t", 0, 1).await.unwrap();
        let mut subscriber = rig.subscriber("a");
        for (from, count) in
            [(Position::Earliest, 3), (Position::Timestamp(25), 2), (Position::Offset(3), 1), (Position::Latest, 0)]
        {
            subscriber.subscribe("t", from).await.unwrap();
            assert_eq!(receive(&mut subscriber, SOON_MS).await.unwrap().len(), count, "{from:?}");
        }
        assert_eq!(subscriber.subscribe("t", Position::Offset(9)).await.unwrap_err().code, Code::OffsetOutOfRange);
    });
}

#[test]
fn subscriptions_are_renewed_where_they_expired() {
    run(async {
        let rig = Rig::with_topic(2, 2).await;
        let mut subscriber = listening(&rig, "a").await;
        let producer = rig.clone();
        let producing = tokio::spawn(async move {
            for _ in 0..160 {
                push(&producer, 1).await;
                pass_ms(2_500).await;
            }
        });
        let records = receive(&mut subscriber, 700_000).await.unwrap();
        producing.await.unwrap();
        assert_eq!(by_partition(records), rig.truth("t").await);
        let (counts, arrivals) = (rig.kinesis.state().counts, subscriber.arrivals());
        assert_eq!((counts.expiries, counts.misuses, arrivals.fetched, arrivals.duplicates), (4, 0, 0, 0));
    });
}

#[test]
fn closed_parents_are_drained_before_their_children() {
    run(async {
        let rig = Rig::with_topic(8, 2).await;
        let mut subscriber = listening(&rig, "a").await;
        // The subscriber is not polling, so it falls behind by several generations.
        for _ in 0..25 {
            push(&rig, 1).await;
        }
        rig.kinesis.split(0);
        push(&rig, 1).await;
        rig.kinesis.merge(3, 1);
        push(&rig, 1).await;
        rig.kinesis.merge(2, 4);
        push(&rig, 1).await;
        assert_eq!(assert_receives(&rig, &mut subscriber, SOON_MS).await, (8 * 28, 0));
        assert_eq!(rig.kinesis.state().counts.shard_ends, 5);
    });
}

#[test]
fn a_merge_waits_for_a_parent_that_is_not_yet_known() {
    run(async {
        let rig = Rig::with_topic(8, 2).await;
        let mut subscriber = listening(&rig, "a").await;
        // The next event of shard 0's subscription is its last for a while, and shard 1 is read to its end first.
        rig.kinesis.state().faults.subscription_hangs = 1.0;
        rig.kinesis.land(vec![Entry { route: Route { partition_key: "k".into(), hash_key: 0 }, data: "?".into() }]);
        pass_ms(100).await;
        rig.kinesis.state().faults = Faults::default();
        rig.kinesis.split(0);
        push(&rig, 1).await;
        rig.kinesis.merge(3, 1);
        push(&rig, 1).await;
        pass_ms(40_000).await;
        assert_eq!(assert_receives(&rig, &mut subscriber, SOON_MS).await, (16, 0));
    });
}

#[test]
fn the_records_of_a_shard_that_expired_unread_are_fetched() {
    run(async {
        let rig = Rig::with_topic(2, 1).await;
        let mut subscriber = listening(&rig, "a").await;
        rig.kinesis.state().mute = true;
        push(&rig, 2).await;
        rig.kinesis.state().mute = false;
        rig.kinesis.split(0);
        rig.kinesis.expire(0);
        assert_eq!(assert_receives(&rig, &mut subscriber, SOON_MS).await, (0, 4));
        push(&rig, 1).await;
        assert_eq!(receive(&mut subscriber, SOON_MS).await.unwrap().len(), 2);
    });
}

#[test]
fn gaps_and_pointers_are_filled_from_the_log() {
    run(async {
        let rig = Rig::with_topic(1, 1).await;
        let mut subscriber = listening(&rig, "a").await;
        rig.kinesis.state().mute = true;
        push(&rig, 2).await;
        rig.kinesis.state().mute = false;
        push(&rig, 1).await;
        assert_eq!(assert_receives(&rig, &mut subscriber, 1_000).await, (0, 3));

        let big = NewRecord::new(vec![0xff; limits::RECORD_BYTES]);
        rig.append("t", [big.clone()]).await;
        rig.publish().await;
        let records = receive(&mut subscriber, 1_000).await.unwrap();
        assert!(records.len() == 1 && records[0].record.value == big.value);
    });
}

#[test]
fn offsets_that_compaction_emptied_are_no_gap() {
    run(async {
        let rig = Rig::with_topic(1, 1).await;
        rig.alter("t", TopicSettings { cleanup: Some(Cleanup::Compact), ..fanout(true) }).await;
        let mut subscriber = listening(&rig, "a").await;
        for keys in [["a", "a"], ["b", "c"], ["c", "c"], ["c", "d"]] {
            rig.append("t", keys.map(|key| NewRecord::new("1").with_key(key))).await;
        }
        let maintainer = Maintainer::new(rig.log.clone(), Settings::default());
        for _ in 0..6 {
            pass_ms(20 * 60_000).await;
            maintainer.run(rig.world.now_ms() + 60_000).await.unwrap();
        }
        rig.publish().await;
        rig.assert_published("t").await;
        let published = rig.envelopes("t").into_iter().map(|envelope| (envelope.record.offset, envelope.skipped));
        assert_eq!(Vec::from_iter(published), [(1, 1), (2, 0), (6, 3), (7, 0)]);
        assert_eq!(assert_receives(&rig, &mut subscriber, SOON_MS).await, (4, 0));
    });
}

#[test]
fn the_last_records_come_even_if_the_stream_stays_quiet_or_is_down() {
    for faults in [Faults::default(), Faults { call_fails: 1.0, subscription_breaks: 1.0, ..Faults::default() }] {
        run(async {
            let rig = Rig::with_topic(2, 1).await;
            let mut subscriber = listening(&rig, "a").await;
            rig.kinesis.state().faults = faults;
            assert_eq!(receive(&mut subscriber, 200_000).await.unwrap(), []);
            rig.produce("t", 2, 10).await;
            assert_eq!(assert_receives(&rig, &mut subscriber, 21_000).await, (0, 4));
        });
    }
}

#[test]
fn a_bookmark_resumes_after_exactly_what_was_given() {
    run(async {
        let rig = Rig::with_topic(3, 2).await;
        let mut subscriber = listening(&rig, "a").await;
        push(&rig, 5).await;
        let mut records = Vec::new();
        while records.len() < 7 {
            records.extend(subscriber.poll_at_most(7 - records.len()).await.unwrap());
        }
        let bookmark = subscriber.bookmark("t").unwrap();
        drop(subscriber);
        rig.kinesis.split(1);
        rig.alter("t", TopicSettings::with_partitions(4)).await;
        push(&rig, 2).await;

        let mut subscriber = rig.subscriber("a");
        subscriber.resume(&bookmark).await.unwrap();
        records.extend(receive(&mut subscriber, SOON_MS).await.unwrap());
        assert_eq!(by_partition(records), rig.truth("t").await);

        let ahead = Bookmark::new("t", &bookmark.topic_id, vec![1_000]);
        assert_eq!(subscriber.resume(&ahead).await.unwrap_err().code, Code::OffsetOutOfRange);
    });
}

#[test]
fn new_partitions_and_other_topics_share_one_consumer() {
    run(async {
        let rig = Rig::with_topic(1, 2).await;
        let mut subscriber = listening(&rig, "a").await;
        for topic in ["second", "unwanted"] {
            rig.create(topic, 1).await;
            rig.produce(topic, 2, 10).await;
        }
        subscriber.subscribe("second", Position::Earliest).await.unwrap();
        rig.alter("t", TopicSettings::with_partitions(3)).await;
        push(&rig, 2).await;
        let records = receive(&mut subscriber, SOON_MS).await.unwrap();
        let (first, second): (Vec<_>, Vec<_>) = records.into_iter().partition(|consumed| &*consumed.topic == "t");
        assert_eq!((by_partition(first), by_partition(second)), (rig.truth("t").await, rig.truth("second").await));
    });
}

#[test]
fn records_lost_to_retention_are_an_error_and_not_a_silent_gap() {
    run(async {
        let rig = Rig::with_topic(1, 1).await;
        let mut subscriber = listening(&rig, "a").await;
        rig.produce("t", 10, 10).await;
        rig.log.truncate("t", 0, 6).await.unwrap();
        rig.publish().await;
        assert_eq!(subscriber.poll().await.unwrap_err().code, Code::OffsetOutOfRange);
        subscriber.subscribe("t", Position::Earliest).await.unwrap();
        assert_receives(&rig, &mut subscriber, SOON_MS).await;
    });
}

#[test]
fn a_topic_made_anew_is_an_error_and_none_of_its_records_is_given() {
    for gap_first in [false, true] {
        run(async {
            let rig = Rig::with_topic(1, 1).await;
            let mut subscriber = listening(&rig, "a").await;
            let bookmark = subscriber.bookmark("t").unwrap();
            if gap_first {
                rig.append("t", [NewRecord::new(vec![0xff; limits::RECORD_BYTES])]).await;
                rig.publish().await;
            }
            rig.log.delete_topic("t").await.unwrap();
            rig.create("t", 1).await;
            push(&rig, 3).await;
            for error in [subscriber.poll().await.unwrap_err(), subscriber.resume(&bookmark).await.unwrap_err()] {
                assert!(error.code == Code::UnknownTopic && error.detail.contains("made anew"), "{error}");
            }
        });
    }
}

#[test]
fn records_that_are_not_ours_are_passed_over() {
    run(async {
        let rig = Rig::with_topic(1, 1).await;
        let mut subscriber = listening(&rig, "a").await;
        let id = subscriber.bookmark("t").unwrap().topic_id;
        let unreal = |partition| {
            Writer::new("t", &id, partition).write(&(&Record { offset: 999, ..Record::default() }).into(), 0, 999)
        };
        let strays = ["hello".into(), r#"{"wadi":2}"#.into(), unreal(0), unreal(u32::MAX)];
        rig.kinesis.land(strays.map(|data| Entry { route: Route::of("t", 0), data }).into());
        assert_eq!(receive(&mut subscriber, SOON_MS).await.unwrap(), []);
        push(&rig, 2).await;
        assert_eq!(assert_receives(&rig, &mut subscriber, SOON_MS).await, (2, 0));
        assert_eq!(subscriber.arrivals().unreadable, 2);
    });
}

#[test]
fn twenty_consumers_can_start_together_and_the_next_is_told_the_limit() {
    run(async {
        let rig = Rig::with_topic(1, 1).await;
        let names: Vec<_> = (0..20).map(|index| format!("consumer-{index}")).collect();
        drop(futures::future::join_all(names.iter().map(|name| listening(&rig, name))).await);
        let error = rig.subscriber("one-more").subscribe("t", Position::Latest).await.unwrap_err();
        assert!(!error.retriable && error.detail.contains("has 20, and Kinesis allows 20"), "{error}");
        listening(&rig, "consumer-7").await;
    });
}

#[test]
fn a_second_subscriber_of_one_name_fences_the_first() {
    run(async {
        let rig = Rig::with_topic(1, 1).await;
        let mut first = listening(&rig, "a").await;
        pass_ms(1_000).await;
        let mut second = listening(&rig, "a").await;
        assert_eq!(receive(&mut first, 10_000).await.unwrap_err().code, Code::Fenced);
        push(&rig, 2).await;
        assert_eq!(assert_receives(&rig, &mut second, SOON_MS).await, (2, 0));
    });
}

#[test]
fn a_consumer_that_is_deregistered_is_an_error_until_the_next_poll_registers_it() {
    run(async {
        let rig = Rig::with_topic(1, 1).await;
        let mut subscriber = listening(&rig, "a").await;
        rig.kinesis.state().consumers.clear();
        assert_eq!(subscriber.poll().await.unwrap_err().code, Code::NotFound);
        push(&rig, 2).await;
        assert_receives(&rig, &mut subscriber, 8_000).await;
    });
}

#[test]
fn a_subscription_that_cannot_work_registers_nothing() {
    run(async {
        let rig = Rig::with_topic(1, 1).await;
        rig.log.create_topic("pulled", &fanout(false)).await.unwrap();
        for (topic, consumer, code) in
            [("pulled", "a", Code::Invalid), ("missing", "a", Code::UnknownTopic), ("t", "a b", Code::Invalid)]
        {
            assert_eq!(rig.subscriber(consumer).subscribe(topic, Position::Latest).await.unwrap_err().code, code);
        }
        assert!(rig.kinesis.state().consumers.is_empty());
    });
}

#[test]
fn polls_that_are_cancelled_at_once_still_make_progress() {
    run(async {
        let rig = Rig::with_topic(2, 1).await;
        push(&rig, 5).await;
        let mut subscriber = rig.subscriber("a");
        subscriber.subscribe("t", Position::Earliest).await.unwrap();
        let mut records = Vec::new();
        for _ in 0..1_000 {
            let polled = tokio::time::timeout(Duration::from_millis(1), subscriber.poll()).await;
            records.extend(polled.into_iter().flat_map(Result::unwrap));
        }
        assert_eq!(by_partition(records), rig.truth("t").await);
    });
}
