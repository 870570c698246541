//! The forms that a message can take, and what a batch of them costs.

use serde_json::json;
use wadi_intake::Drain;
use wadi_sim::{Verdict, World, run};

use crate::support::{SENT_MS, create, drain, event, header, log, message, read, value};

async fn world() -> World {
    let world = World::new(1);
    for topic in ["orders", "events"] {
        create(&world, topic, json!({})).await;
    }
    world
}

#[test]
fn a_message_names_its_topic_by_an_attribute_then_by_its_body_and_else_gets_the_default() {
    run(async {
        let world = world().await;
        let request =
            json!({"records": [{"topic": "orders", "value": 1, "timestamp": 7}, {"topic": "events", "value": 2}]});
        let notification = json!({"Records": [{"eventSource": "aws:s3"}]}).to_string();
        let messages = [
            message("a", "plain text", &[("wadi-topic", "orders"), ("wadi-key", "k")]),
            message("b", &request, &[]),
            message("c", &request, &[("wadi-topic", "orders")]),
            message("d", &notification, &[]),
            message("e", "[1]", &[]),
        ];
        assert!(drain(&world, Some("events"), &messages).await.is_empty());

        let (orders, events) = (read(&world, "orders").await, read(&world, "events").await);
        let seen = |records| Vec::from_iter(<[_]>::iter(records).map(|one| (header(one, "wadi-id"), value(one))));
        assert_eq!(seen(&orders), [("a-0", "plain text"), ("b-0", "1"), ("c-0", &request.to_string())]);
        assert_eq!(seen(&events), [("b-1", "2"), ("d-0", &notification), ("e-0", "[1]")]);
        assert_eq!((orders[0].key.as_deref(), orders[2].key.as_deref()), (Some(&b"k"[..]), None));
        assert_eq!((orders[0].timestamp, orders[1].timestamp), (SENT_MS, 7));
    });
}

#[test]
fn a_senders_own_id_is_kept() {
    run(async {
        let world = world().await;
        let request = json!({"records": [{"topic": "orders", "value": 1, "headers": {"wadi-id": "order-7"}}]});
        assert!(drain(&world, None, &[message("a", request, &[])]).await.is_empty());
        assert_eq!(header(&read(&world, "orders").await[0], "wadi-id"), "order-7");
    });
}

#[test]
fn ten_thousand_messages_for_two_topics_are_one_object() {
    run(async {
        let world = world().await;
        let topic = |n: usize| [("wadi-topic", ["orders", "events"][n % 2])];
        let messages: Vec<_> = (0..10_000).map(|n| message(&n.to_string(), n, &topic(n))).collect();
        let before = world.usage();
        assert!(drain(&world, None, &messages).await.is_empty());
        assert_eq!(world.usage().standard.puts - before.standard.puts, 1);
        assert_eq!(world.usage().table.write_units - before.table.write_units, 4);
        assert_eq!(read(&world, "events").await.len(), 5_000);
    });
}

#[test]
fn more_records_than_a_request_may_have_are_written() {
    run(async {
        let world = world().await;
        let request = format!(r#"{{"records":[{}]}}"#, vec![r#"{"topic":"orders","value":1}"#; 34_000].join(","));
        assert!(drain(&world, None, &["a", "b", "c"].map(|id| message(id, &request, &[]))).await.is_empty());
        assert_eq!(log(&world).describe_topic("orders").await.unwrap().partitions[0].end_offset, 102_000);
    });
}

#[test]
fn lambda_is_told_just_which_messages_to_bring_again() {
    run(async {
        let world = world().await;
        world.hook(|call| match format!("{:?}", call.request).contains("\"orders\"") {
            true => Verdict::FailBefore,
            false => Verdict::Pass,
        });
        let messages = [message("a", 1, &[("wadi-topic", "orders")]), message("b", 2, &[("wadi-topic", "events")])];
        let drained = Drain::new(log(&world), None).run(&event(&messages)).await;
        assert_eq!(json!(drained), json!({"batchItemFailures": [{"itemIdentifier": "a"}]}));
        assert_eq!(read(&world, "events").await.len(), 1);
    });
}
