//! Memory stays bounded, and damage stays where it is.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;
use wadi_api::batch::{BatchBuilder, Compression};
use wadi_api::fetch::Position;
use wadi_api::produce::{Payload, RoutedBatch};
use wadi_api::topic::TopicSettings;
use wadi_api::{Code, Header, NewRecord};
use wadi_bridge::Wake;
use wadi_core::format::keys;
use wadi_core::store::Item;
use wadi_sim::{Call, Gate, Request, Verdict, run};

use crate::rig::{Rig, fanout, pass_ms, receive};

fn garbage() -> Item {
    Item::default().with("b", Bytes::from_static(b"garbage"))
}

#[test]
fn a_subscribers_poll_holds_few_heavy_records_whether_fetched_or_pushed() {
    for is_pushed in [false, true] {
        run(async {
            let rig = Rig::with_topic(1, 1).await;
            let mut subscriber = rig.subscriber("a");
            subscriber.subscribe("t", Position::Earliest).await.unwrap();
            receive(&mut subscriber, 500).await.unwrap();
            let headers = vec![Header { key: String::new(), value: None }; 1_000];
            let (record, mut builder) = (NewRecord { headers, ..NewRecord::default() }, BatchBuilder::default());
            (0..60).for_each(|_| builder.push_new(&record, 0));
            let batches = vec![RoutedBatch::new("t", 0, builder.finish(Compression::Zstd).unwrap())];
            rig.log.produce(&Payload::Batches { producer: None, batches }.into()).await.unwrap();
            if is_pushed {
                rig.publish().await;
            }
            let mut next = 0;
            while next < 60 {
                let records = subscriber.poll().await.unwrap();
                assert!(records.len() <= 30, "one poll holds {} records", records.len());
                assert!(records.iter().zip(next..).all(|(consumed, offset)| consumed.record.offset == offset));
                next += records.len() as u64;
                assert_eq!(subscriber.bookmark("t").unwrap().offsets, [next]);
            }
            assert_eq!(subscriber.arrivals().pushed, if is_pushed { 60 } else { 0 });
        });
    }
}

#[test]
fn many_busy_topics_take_turns_at_fetching() {
    run(async {
        let rig = Rig::new(1, 4);
        let topics: Vec<String> = (0..60).map(|number| format!("t{number}")).collect();
        for topic in &topics {
            rig.create(topic, 1).await;
            rig.produce(topic, 1, 10).await;
        }
        let (gate, reads) = (Gate::new(), Arc::new(AtomicUsize::new(0)));
        let (held, counted) = (gate.clone(), reads.clone());
        rig.world.hook(move |call: &Call| match &call.request {
            Request::GetObject { key, .. } if key.starts_with("wal/") => {
                counted.fetch_add(1, Ordering::SeqCst);
                Verdict::Hold(held.clone())
            }
            _ => Verdict::Pass,
        });
        let running = rig.start(&rig.bridge().1, Wake::Schedule);
        pass_ms(2_000).await;
        assert_eq!(reads.load(Ordering::SeqCst), 24);
        gate.release();
        assert!(running.await.unwrap().unwrap().failures.is_empty());
        for topic in &topics {
            assert_eq!(rig.assert_published(topic).await, 0);
        }
    });
}

#[test]
fn an_unreadable_topic_stops_no_other_and_keeps_its_cursor() {
    run(async {
        let rig = Rig::with_topic(1, 1).await;
        rig.create("bad", 1).await;
        rig.produce("bad", 2, 10).await;
        rig.publish().await;
        let sound = rig.world.item(&keys::topic("bad")).unwrap();
        rig.world.set_item(&keys::topic("bad"), garbage());
        rig.produce("t", 2, 10).await;
        rig.publish().await;
        rig.assert_published("t").await;

        rig.world.set_item(&keys::topic("bad"), sound);
        rig.publish().await;
        assert_eq!(rig.assert_published("bad").await, 0);
    });
}

#[test]
fn an_unreadable_cursor_stops_no_other_topic() {
    run(async {
        let rig = Rig::with_topic(1, 1).await;
        rig.create("bad", 1).await;
        rig.world.set_item(&keys::bridge_cursor("stream", rig.log.topic("bad").await.unwrap().id), garbage());
        rig.produce("t", 2, 10).await;
        assert_eq!(rig.run(Wake::Schedule).await.failures["bad"].code, Code::Damaged);
        rig.assert_published("t").await;
    });
}

#[test]
fn a_damaged_journal_stops_only_its_own_partitions() {
    run(async {
        let rig = Rig::new(1, 1);
        let settings = TopicSettings { partitions: Some(2), journals: Some(2), ..fanout(true) };
        rig.log.create_topic("t", &settings).await.unwrap();
        rig.produce("t", 2, 10).await;
        rig.world.set_item(&keys::slot(rig.log.topic("t").await.unwrap().journal_of(0), 0), garbage());
        assert_eq!(rig.run(Wake::Schedule).await.failures["t"].code, Code::Damaged);
        assert_eq!(rig.envelopes("t").iter().map(|envelope| envelope.partition).collect::<Vec<_>>(), [1, 1]);
    });
}
