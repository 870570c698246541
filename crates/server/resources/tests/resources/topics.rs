use wadi_api::NewRecord;
use wadi_api::produce::Append;
use wadi_api::topic::{AlterOptions, Partitioner};
use wadi_sim::run;

use crate::*;

const NAME: &str = "shop-Orders";

async fn topic() -> Resource {
    Resource::new("Custom::WadiTopic", 1).await
}

async fn write_keyed(topic: &Resource) {
    topic.log.produce(&Append::records(NAME, [NewRecord::new("1").with_key("ann")])).await.unwrap();
}

#[test]
fn every_setting_is_read_from_strings_and_returns_to_its_default_when_removed() {
    run(async {
        let topic = topic().await;
        let all = json!({
            "Partitions": 4, "Journals": 2, "RetentionMs": -1, "RetentionBytes": 1000, "Cleanup": "compact",
            "TombstoneRetentionMs": 5, "Fanout": true, "Tier": "inline", "EnforcePartitioning": true,
            "Partitioner": "crc32", "PartitionMap": { "Big_One": 3, "7": 1 }, "PaceMs": 250, "Copartition": "12",
            "PartitionKey": { "Header": "true", "Default": 0 }, "KeyRules": [{ "Prefix": 1, "Action": "refuse" }],
        });
        let created = topic.create(&all).await;
        assert_eq!((succeeded(&created), &created["Data"]), (NAME, &json!({ "Name": NAME, "Partitions": "4" })));
        let expected = json!({
            "partitions": 4, "journals": 2, "retention_ms": -1, "retention_bytes": 1000, "cleanup": "compact",
            "tombstone_retention_ms": 5, "fanout": true, "tier": "inline", "enforce_partitioning": true,
            "partitioner": "crc32", "partition_map": { "Big_One": 3, "7": 1 }, "pace_ms": 250, "copartition": "12",
            "partition_key": { "header": "true", "default": "0" }, "key_rules": [{ "prefix": "1", "action": "refuse" }],
        });
        assert_eq!(json!(topic.topic(NAME).await), expected);

        assert_eq!(succeeded(&topic.update(NAME, &all, &json!({})).await), NAME);
        let mut plain = TopicConfig::default();
        (plain.partitions, plain.journals) = (4, 2);
        assert_eq!(topic.topic(NAME).await, plain);
    });
}

#[test]
fn a_bad_property_is_named_and_its_rollback_succeeds() {
    run(async {
        let (topic, good) = (topic().await, json!({ "RetentionMs": 9 }));
        topic.create(&good).await;
        for (bad, reason) in [
            (json!({ "Partition": 2 }), "unknown property Partition;"),
            (json!({ "retention_ms": 2 }), "unknown property retention_ms;"),
            (json!({ "KeyRules": [{ "Action": "pin", "Partiton": 0 }] }), "unknown property KeyRules[0].Partiton"),
            (json!({ "KeyRules": [{ "Action": "ban", "Key": "k" }] }), "KeyRules[0]"),
            (json!({ "Partitions": "two" }), "Partitions must be a whole number"),
            (json!({ "Partitions": 0 }), "must be 1 to"),
            (json!({ "PartitionMap": { "a": -1 } }), "PartitionMap.a must be a whole number"),
            (json!({ "Force": "yes" }), "Force must be true or false"),
            (json!({ "Cleanup": "Compact" }), "Cleanup must be one of delete, compact"),
            (json!({ "RetentionBytes": 0 }), "RetentionBytes must be positive"),
            (json!({ "Partitions": 2, "Journals": 2 }), "journals is fixed"),
            (json!({ "Name": "a b" }), "set a valid Name"),
            (json!({ "Name": ["a"] }), "Name must be text"),
            (json!({ "\"é\n".repeat(5000): 1 }), "unknown property"),
        ] {
            assert_eq!(failed(&topic.update(NAME, &good, &bad).await, reason), NAME);
            assert_eq!(succeeded(&topic.update(NAME, &bad, &good).await), NAME);
            assert_eq!(topic.topic(NAME).await.retention_ms, 9);
        }
    });
}

#[test]
fn a_stack_that_is_deleted_and_deployed_again_gets_its_records_back() {
    run(async {
        let (topic, first) = (topic().await, json!({ "RetentionMs": -1 }));
        topic.create(&first).await;
        write_keyed(&topic).await;
        topic.delete(NAME, &first).await;
        topic.deployment.set(1);

        assert_eq!(succeeded(&topic.create(&with(&first, &json!({ "PaceMs": 5 }))).await), NAME);
        assert_eq!(topic.log.describe_topic(NAME).await.unwrap().partitions[0].end_offset, 1);
        assert_eq!(topic.topic(NAME).await.pace_ms, Some(5));
    });
}

#[test]
fn adopting_a_topic_needs_force_to_keep_fewer_records() {
    run(async {
        let (topic, kept) = (topic().await, json!({ "RetentionMs": -1 }));
        topic.create(&kept).await;
        let before = topic.topic(NAME).await;
        for (properties, reason) in [
            (json!({}), "set RetentionMs: -1, or accept that with force, which in a template is Force: true"),
            (json!({ "Cleanup": "compact" }), "set Cleanup: \"delete\""),
            (with(&kept, &json!({ "RetentionBytes": 5 })), "set RetentionBytes: -1"),
            (with(&kept, &json!({ "TombstoneRetentionMs": 5 })), "set TombstoneRetentionMs: 86400000"),
        ] {
            topic.delete(failed(&topic.create(&properties).await, reason), &properties).await;
            assert_eq!(topic.topic(NAME).await, before);
        }
        succeeded(&topic.create(&json!({ "Force": true })).await);
        assert_eq!(topic.topic(NAME).await, TopicConfig::default());
    });
}

#[test]
fn moving_keys_needs_force_and_its_rollback_does_not() {
    run(async {
        let (topic, small, large) = (topic().await, json!({ "Partitions": 2 }), json!({ "Partitions": 4 }));
        topic.create(&small).await;
        write_keyed(&topic).await;
        failed(&topic.update(NAME, &small, &large).await, "Force: true");
        succeeded(&topic.update(NAME, &large, &small).await);
        failed(&topic.update(NAME, &with(&small, &json!({ "Force": true })), &large).await, "Force: true");
        assert_eq!(topic.topic(NAME).await.partitions, 2);

        let forced = with(&large, &json!({ "Force": true, "Partitioner": "crc32" }));
        succeeded(&topic.update(NAME, &small, &forced).await);
        assert_eq!(topic.update(NAME, &forced, &small).await["Data"]["Partitions"], "4");
        assert_eq!(topic.topic(NAME).await.partitioner, Partitioner::Murmur2);
    });
}

#[test]
fn an_update_or_a_rollback_leaves_a_setting_that_the_template_never_set() {
    run(async {
        let topic = topic().await;
        topic.create(&json!({})).await;
        let by_hand = TopicSettings { retention_ms: Some(-1), ..TopicSettings::default() };
        topic.log.alter_topic(NAME, &by_hand, AlterOptions::default()).await.unwrap();
        for tried in [json!({ "RetentionMs": 99 }), json!({ "Cleanup": "compact" })] {
            let tried = with(&tried, &json!({ "Partitions": 2, "Journals": 2 }));
            failed(&topic.update(NAME, &json!({}), &tried).await, "journals is fixed");
            succeeded(&topic.update(NAME, &tried, &json!({})).await);
        }
        succeeded(&topic.update(NAME, &json!({}), &json!({ "PaceMs": 0 })).await);
        assert_eq!(topic.topic(NAME).await.retention_ms, -1);
    });
}

#[test]
fn a_new_name_makes_a_new_topic_and_keeps_the_old() {
    run(async {
        let (topic, old) = (topic().await, json!({ "Name": "a" }));
        topic.create(&old).await;
        assert_eq!(succeeded(&topic.update("a", &old, &json!({ "Name": "b", "Partitions": 2 })).await), "b");
        topic.delete("a", &old).await;
        assert_eq!((topic.topic("a").await.partitions, topic.topic("b").await.partitions), (1, 2));
    });
}
