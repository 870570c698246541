//! What a newer release sends or stores.

use serde_json::{Value, json};
use wadi_api::group::{ClassicView, Membership};
use wadi_api::routing::{Router, Turn};
use wadi_api::topic::{Cleanup, KeyAction, Partitioner, Tier, TopicConfig};
use wadi_api::{Code, NewRecord, frame};

use crate::support::{config, refused};

fn reply(config: Value) -> TopicConfig {
    serde_json::from_value(config).unwrap()
}

#[test]
fn a_config_with_new_values_and_fields_is_read() {
    let read = reply(json!({"partitions": 3, "tier": "gold", "cleanup": "archive", "partitioner": "md5", "hold": true,
        "partition_key": {"header": "h", "trim": true},
        "key_rules": [{"key": "a", "action": "drop", "why": 1}, {"key": "b", "action": "spread"}]}));
    assert_eq!((read.partitions, read.tier, read.cleanup), (3, Tier::Unrecognized, Cleanup::Unrecognized));
    assert_eq!(read.partitioner, Partitioner::Unrecognized);
    assert_eq!([read.key_rules[0].action, read.key_rules[1].action], [KeyAction::Unrecognized, KeyAction::Spread]);
    assert_eq!(read.partition_key.unwrap().header.unwrap(), "h");
}

#[test]
fn a_groups_replies_with_new_fields_are_read() {
    let polled = json!({"refused": [{"topic": "t", "partition": 1, "offset": 2, "epoch": 3}], "epoch": 3});
    let (_, membership): (_, Membership) = frame::decode_fetched(&frame::encode_fetched(&[], &polled)).unwrap();
    assert_eq!(membership.refused[0].offset, 2);

    let member = json!({"id": "m", "rack": "r", "assignment": [{"topic": "t", "partitions": [4], "all": false}]});
    let view = json!({"state": {"members": [member], "leader": "m"}, "heard_ms": {}, "now_ms": 0});
    let view: ClassicView = serde_json::from_value(view).unwrap();
    assert_eq!(view.state.members[0].assignment[0].partitions, [4]);
}

#[test]
fn no_record_is_routed_by_an_unrecognized_setting() {
    let place = |config, record| Router::new(&reply(config)).place("t", &record, &mut Turn::new(1));
    for record in [NewRecord::new("v"), NewRecord::new("v").with_key("k")] {
        refused(place(json!({"partitioner": "md5"}), record.clone()), Code::Invalid, "partitioner is from a newer");
        let rules = json!({"key_rules": [{"key": "a", "action": "spread"}, {"key": "b", "action": "drop"}]});
        refused(place(rules, record.clone()), Code::Invalid, "key_rules[1].action is from a newer");
        assert_eq!(place(json!({"tier": "gold", "cleanup": "archive"}), record), Ok(0));
    }
    let placed = NewRecord::new("v").with_partition(1);
    assert_eq!(place(json!({"partitions": 2, "partitioner": "md5"}), placed), Ok(1));
}

#[test]
fn a_stored_config_is_read_whole_or_not_at_all() {
    let full = config(
        r#"{"partitions":4,"cleanup":"compact","retention_ms":604800000,"tier":"inline","partitioner":"crc32",
        "partition_map":{"a":1},"partition_key":{"header":"h"},"key_rules":[{"key":"b","action":"pin","partition":2}]}"#,
    );
    for known in [TopicConfig::default(), full] {
        assert_eq!(TopicConfig::from_stored_json(&serde_json::to_string(&known).unwrap()), Ok(known));
    }
    assert_eq!(TopicConfig::from_stored_json("{}"), Ok(TopicConfig::default()));
    for (stored, setting) in [
        (json!({"read_only": true}), "read_only"),
        (json!({"read_only": null}), "read_only"),
        (json!({"tier": "gold"}), "tier: unknown variant `gold`"),
        (json!({"cleanup": "archive"}), "cleanup: unknown variant `archive`"),
        (json!({"partitioner": "md5"}), "partitioner: unknown variant `md5`"),
        (json!({"partition_key": {"header": "h", "trim": true}}), "partition_key.trim"),
        (json!({"key_rules": [{"key": "a", "action": "drop"}]}), "key_rules[0].action"),
        (json!({"key_rules": [{"suffix": "a", "action": "refuse"}]}), "key_rules[0].suffix"),
    ] {
        refused(TopicConfig::from_stored_json(&stored.to_string()), Code::Invalid, setting);
    }
}
