//! Messages that can never be written.

use serde_json::json;
use wadi_intake::{DEAD_LETTER_TOPIC, Drain};
use wadi_sim::{Latency, Verdict, World, run};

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
    run(async {
        let world = World::new(1);
        world.set_latency(Latency::aws());
        let messages: Vec<_> =
            (0..10_000).map(|n| message(&n.to_string(), n, &[("wadi-topic", &n.to_string())])).collect();
        let started_ms = world.now_ms();
        assert!(drain(&world, None, &messages).await.is_empty());
        assert!(world.now_ms() - started_ms < 10_000, "{} simulated ms", world.now_ms() - started_ms);
    });
}
