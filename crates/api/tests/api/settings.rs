use serde_json::json;
use wadi_api::produce::{ProducerId, next_sequence};
use wadi_api::topic::{DEFAULT_RETENTION_MS, TopicConfig, TopicSettings, UNLIMITED, check_name};
use wadi_api::{Code, json, limits};

use crate::support::{config, refused, try_config};

fn patch(base: &TopicConfig, settings: &str) -> TopicConfig {
    json::parse::<TopicSettings>(settings.as_bytes()).unwrap().apply_to(base).unwrap()
}

#[test]
fn every_setting_is_kept_and_a_config_reads_as_settings() {
    let all = json!({"partitions": 1000, "journals": 32, "retention_ms": 5, "retention_bytes": 6, "cleanup": "compact",
        "tombstone_retention_ms": 0, "fanout": true, "tier": "express", "enforce_partitioning": true,
        "partitioner": "crc32", "partition_map": {"a": 1}, "partition_key": {"header": "h", "default": "d"},
        "key_rules": [{"prefix": "p", "action": "pin", "partition": 2}], "copartition": "set"});
    assert_eq!(serde_json::to_value(config(&all.to_string())).unwrap(), all);
    assert_eq!(config(&serde_json::to_string(&TopicConfig::default()).unwrap()), TopicConfig::default());
}

#[test]
fn absent_keeps_a_setting_and_null_removes_it() {
    let base = config(r#"{"partitions":4,"partition_key":{"header":"h"},"copartition":"set"}"#);
    assert_eq!(patch(&base, "{}"), base);
    let removal = r#"{"partition_key":null,"copartition":null}"#;
    assert_eq!(patch(&base, removal), config(r#"{"partitions":4}"#));
    assert_eq!(serde_json::to_string(&json::parse::<TopicSettings>(removal.as_bytes()).unwrap()).unwrap(), removal);
}

#[test]
fn a_compacted_topic_has_no_age_limit_unless_asked() {
    assert_eq!(config("{}").retention_ms, DEFAULT_RETENTION_MS);
    assert_eq!(config(r#"{"cleanup":"compact"}"#).retention_ms, UNLIMITED);
    let limited = config(r#"{"cleanup":"compact","retention_ms":9}"#);
    assert_eq!(patch(&limited, r#"{"cleanup":"compact"}"#).retention_ms, 9);
}

#[test]
fn a_bad_setting_is_named() {
    for (settings, cause) in [
        (r#"{"partitons":2}"#, "unknown field `partitons`"),
        (r#"{"partitions":0}"#, "partitions must be 1 to 1000, not 0"),
        (r#"{"partitions":1001}"#, "partitions must be 1 to 1000, not 1001"),
        (r#"{"partitions":"8"}"#, "partitions"),
        (r#"{"partitions":null}"#, "partitions"),
        (r#"{"partitions":99,"journals":33}"#, "journals must be 1 to 32"),
        (r#"{"journals":2}"#, "journals (2) cannot exceed partitions (1)"),
        (r#"{"retention_ms":0}"#, "retention_ms"),
        (r#"{"retention_bytes":-2}"#, "retention_bytes"),
        (r#"{"tombstone_retention_ms":-1}"#, "tombstone_retention_ms"),
        (r#"{"tier":"gold"}"#, "`standard`, `express`, `inline`"),
        (r#"{"copartition":"a b"}"#, "copartition name"),
        (r#"{"partition_map":{"a":1}}"#, "partition_map sends \"a\""),
        (r#"{"partition_key":{}}"#, "one of header and json_pointer"),
        (r#"{"partition_key":{"header":"h","json_pointer":"/a"}}"#, "one of header and json_pointer"),
        (r#"{"partition_key":{"json_pointer":"a.b"}}"#, "must start with '/'"),
        (r#"{"partition_key":{"field":"a"}}"#, "unknown field `partition_key.field`"),
        (r#"{"key_rules":[{"key":"a","action":"drop"}]}"#, "key_rules[0] has an unknown action, expected one of"),
        (r#"{"tier":"unrecognized"}"#, "tier: unknown variant `unrecognized`"),
        (r#"{"key_rules":[{"action":"refuse"}]}"#, "key_rules[0] needs one of key and prefix"),
        (r#"{"key_rules":[{"key":"a","action":"pin"}]}"#, "must have a partition"),
        (r#"{"key_rules":[{"key":"a","action":"spread","partition":0}]}"#, "only then"),
        (r#"{"key_rules":[{"key":"a","action":"pin","partition":1}]}"#, "does not have"),
        (r#"{"key_rules":[{"key":"a","action":"pin","partition":0}]}"#, "leaves none"),
        (
            r#"{"partitions":2,"partition_map":{"b":1},"key_rules":[{"key":"a","action":"pin","partition":1}]}"#,
            "pinned",
        ),
    ] {
        refused(try_config(settings), Code::Invalid, cause);
    }
    let huge = json!({"partition_map": {"k".repeat(limits::TOPIC_SETTINGS_BYTES): 0}});
    refused(try_config(&huge.to_string()), Code::Invalid, "65536 bytes");
}

#[test]
fn only_settings_that_move_records_change_the_routing() {
    let base = config(r#"{"partitions":4}"#);
    assert!(base.routes_like(&patch(&base, r#"{"retention_ms":1,"fanout":true,"enforce_partitioning":true}"#)));
    for change in [
        r#"{"partitions":5}"#,
        r#"{"partitioner":"crc32"}"#,
        r#"{"partition_map":{"a":0}}"#,
        r#"{"partition_key":{"header":"h"}}"#,
        r#"{"key_rules":[{"key":"a","action":"spread"}]}"#,
    ] {
        assert!(!base.routes_like(&patch(&base, change)), "{change}");
    }
}

#[test]
fn names_follow_kafkas_rule() {
    for name in ["a", "Orders.v2_eu-1", "...", &"n".repeat(249)] {
        check_name("topic", name).unwrap();
    }
    for name in ["", ".", "..", "a/b", "a b", "a#b", "é", "a\n", &"n".repeat(250)] {
        refused(check_name("topic", name), Code::Invalid, "topic name");
    }
}

#[test]
fn sequences_wrap_as_kafkas_do_and_unnamed_ids_never_look_named() {
    assert_eq!([next_sequence(5, 3), next_sequence(i32::MAX as u32, 1), next_sequence(i32::MAX as u32, 3)], [8, 0, 2]);
    assert!(!ProducerId::unnamed(u64::MAX).is_named());
}
