//! Messages that can never be written.

use serde_json::json;
use wadi_intake::{DEAD_LETTER_TOPIC, Drain};
use wadi_sim::{Latency, Request, Verdict, World, run};

use crate::support::{create, drain, event, header, log, message, read, value};

#[test]
fn a_bad_message_is_kept_whole_with_its_reason_and_its_neighbours_are_written() {
    run(async {
        let world = World::new(1);
        create(&world, "orders", json!({})).await;
        create(&world, "compacted", json!({"cleanup": "compact"})).await;
        let (good, largest) = (json!({"topic": "orders", "value": 1}), "x".repeat(1_000_000 - 20));
        let request = |id, body| message(id, body, &[]);
        let bad = [
            (message("a", "text", &[("wadi-topic", "gone"), ("wadi-key", "k")]), "gone"),
            (message("b", "text", &[]), "no wadi-topic attribute"),
            (message("c", "text", &[("wadi-topic", "compacted")]), "needs a key"),
            (message("d", "text", &[("wadi-topic", &largest)]), "name"),
            (message("e", &largest, &[]), "no wadi-topic attribute"),
            (request("f", json!({"records": [good, {"topic": "orders", "value": 1, "partition": 3}]})), "records[1]"),
            (request("g", json!({"records": [{"value": 1}]})), "names no topic"),
            (request("h", json!({"records": 5})), "records"),
            (request("i", json!({"records": []})), "no records"),
            (
                request(
                    "j",
                    json!({"records": [good], "expected_offsets": [{"topic": "orders", "partition": 0, "offset": 0}]}),
                ),
                "expected_offsets",
            ),
        ];
        let mut messages: Vec<_> = bad.iter().map(|(message, _)| message.clone()).collect();
        messages.insert(4, request("good", json!({"records": [good]})));
        assert_eq!(drain(&world, None, &messages).await, [""; 0]);

        assert_eq!(read(&world, "orders").await.len(), 1);
        let letters = read(&world, DEAD_LETTER_TOPIC).await;
        assert_eq!(letters.len(), bad.len());
        for (letter, (message, reason)) in letters.iter().zip(&bad) {
            assert_eq!(header(letter, "wadi-id"), message["messageId"]);
            assert!(value(letter) == message["body"], "{reason}");
            assert!(header(letter, "wadi-reason").contains(reason), "{}", header(letter, "wadi-reason"));
        }
        assert_eq!((header(&letters[0], "wadi-topic"), letters[0].key.as_deref()), ("gone", Some(&b"k"[..])));
        assert_eq!(log(&world).topic(DEAD_LETTER_TOPIC).await.unwrap().config.retention_ms, -1);
    });
}

#[test]
fn a_warm_drain_judges_by_the_topics_as_they_are_now() {
    run(async {
        let world = World::new(1);
        let warm = Drain::new(log(&world), Some("orders".into()));
        let send = async |id| assert_eq!(warm.run(&event(&[message(id, id, &[])])).await.unwritten().count(), 0);
        send("early").await;
        create(&world, "orders", json!({})).await;
        send("in time").await;
        assert_eq!(value(&read(&world, "orders").await[0]), "in time");
        for topic in ["orders", DEAD_LETTER_TOPIC] {
            log(&world).delete_topic(topic).await.unwrap();
        }
        send("late").await;
        assert_eq!(Vec::from_iter(read(&world, DEAD_LETTER_TOPIC).await.iter().map(value)), ["late"]);
    });
}

#[test]
fn failing_stores_make_no_dead_letter_and_a_letter_that_is_not_written_stays_in_the_queue() {
    for (verdict, reads_fail) in [(Verdict::FailBefore, true), (Verdict::Throttle, true), (Verdict::FailBefore, false)]
    {
        run(async {
            let world = World::new(1);
            create(&world, "orders", json!({})).await;
            let messages = [message("bad", 1, &[]), message("good", 2, &[("wadi-topic", "orders")])];
            world.hook(move |call| if reads_fail || call.request.is_write() { verdict.clone() } else { Verdict::Pass });
            assert_eq!(drain(&world, None, &messages).await, ["bad", "good"]);
            world.clear_hooks();
            assert!(drain(&world, None, &messages).await.is_empty());
            assert_eq!(Vec::from_iter(read(&world, DEAD_LETTER_TOPIC).await.iter().map(value)), ["1"]);
        });
    }
}

#[test]
fn a_dead_letter_topic_that_refuses_a_letter_leaves_it_in_the_queue() {
    run(async {
        let world = World::new(1);
        create(&world, DEAD_LETTER_TOPIC, json!({"cleanup": "compact"})).await;
        assert_eq!(drain(&world, None, &[message("keyless", 1, &[])]).await, ["keyless"]);
    });
}

#[test]
fn a_sender_that_names_a_new_topic_each_time_does_not_outlast_the_invocation() {
    // How many messages, and in each how many records for a topic that exists and then for topics that do not.
    for (count, known, unknown) in [(10_000, 0, 1), (10_000, 1, 1), (4, 1, 25_000)] {
        run(async {
            let world = World::new(1);
            create(&world, "orders", json!({})).await;
            world.set_latency(Latency::aws());
            let compose = |id: usize| {
                let topics = vec!["orders".to_owned(); known].into_iter();
                let topics = topics.chain((0..unknown).map(|at| format!("{id}-{at}")));
                let records = Vec::from_iter(topics.map(|topic| json!({"topic": topic, "value": 1})));
                message(&id.to_string(), json!({"records": records}), &[])
            };
            let (messages, started_ms) = (Vec::from_iter((0..count).map(compose)), world.now_ms());
            assert!(drain(&world, None, &messages).await.is_empty());
            assert!(world.now_ms() - started_ms < 10_000, "{} simulated ms", world.now_ms() - started_ms);
            assert_eq!((read(&world, DEAD_LETTER_TOPIC).await.len(), read(&world, "orders").await.len()), (count, 0));
        });
    }
}

#[test]
fn a_topic_that_is_deleted_under_the_drain_costs_no_message() {
    run(async {
        let world = World::new(1);
        for topic in ["orders", "events"] {
            create(&world, topic, json!({})).await;
        }
        let messages = ["orders", "events"].map(|topic| message(topic, topic, &[("wadi-topic", topic)]));
        let upload = world.hold(|call| matches!(call.request, Request::PutObject { .. }));
        let delete = async {
            upload.reached().await;
            log(&world).delete_topic("orders").await.unwrap();
            upload.release();
        };
        assert_eq!(tokio::join!(drain(&world, None, &messages), delete).0, ["orders"]);
        assert!(drain(&world, None, &messages[..1]).await.is_empty());
        for (topic, expected) in [("events", "events"), (DEAD_LETTER_TOPIC, "orders")] {
            assert_eq!(Vec::from_iter(read(&world, topic).await.iter().map(value)), [expected]);
        }
    });
}
