use std::collections::BTreeSet;

use wadi_api::fetch::Position;
use wadi_api::{Code, NewRecord};
use wadi_sim::run;

use crate::stack::*;

#[test]
fn age_counts_from_the_append_and_never_deletes_early() {
    run(async {
        let stack = Stack::new(&format!(r#"{{"retention_ms": {}}}"#, 8 * HOUR_MS)).await;
        for hour in 0..14u64 {
            let timestamp = Some(if hour % 2 == 0 { 0 } else { wadi_api::limits::TIMESTAMP_MAX });
            stack.produce([NewRecord { timestamp, ..to(0, &hour.to_string()) }]).await;
            stack.maintain_for(HOUR_MS - GRACE_MS / 2).await;
            assert_eq!(stack.start_offset(0).await, hour.saturating_sub(7), "hour {hour}");
            stack.merge().await;
        }
        stack.maintain_for(8 * HOUR_MS).await;
        stack.come_to_rest().await;
        assert_eq!((stack.start_offset(0).await, stack.items("index#"), stack.items("time#")), (14, 0, 0));
        assert!(matches!(&stack.objects("")[..], [only] if only.ends_with(".spare")));
        stack.produce([to(0, "next")]).await;
        stack.merge().await;
        assert_eq!(stack.records(0).await[0].offset, 14);
    });
}

#[test]
fn the_default_is_seven_days_and_unlimited_is_for_ever() {
    run(async {
        for (settings, left) in [("{}", 0), (r#"{"retention_ms": -1}"#, 1)] {
            let stack = Stack::new(settings).await;
            stack.produce([to(0, "a")]).await;
            sleep(7 * DAY_MS - HOUR_MS).await;
            stack.pass().await;
            assert_eq!(stack.values(0).await.len(), 1);
            sleep(2 * HOUR_MS).await;
            stack.pass().await;
            assert_eq!(stack.values(0).await.len(), left);
        }
    });
}

#[test]
fn size_keeps_at_least_the_limit_as_sent_and_not_much_more() {
    for (limit, value_bytes) in [(10_000, 100), (100_000, 1000), (3_000_000, 20_000)] {
        run(async {
            let stack = Stack::new(&format!(r#"{{"partitions": 2, "retention_bytes": {limit}}}"#)).await;
            stack.produce([to(1, "small")]).await;
            for round in 1..=12 {
                for _ in 0..4 {
                    stack.produce((0..10).map(|_| to(0, &"x".repeat(value_bytes)))).await;
                }
                stack.merge().await;
                let sent = stack.log.journal(stack.journal().await).counters(0).bytes;
                let kept = stack.records(0).await.len() as u64 * sent / (round * 40);
                assert!(kept >= sent.min(limit) && kept <= limit + limit / 4, "{kept} of {limit} in round {round}");
            }
            assert_eq!(stack.values(1).await, ["small"]);
            stack.come_to_rest().await;
        });
    }
}

#[test]
fn a_lowered_limit_applies_to_an_idle_topic() {
    run(async {
        for settings in [r#"{"retention_ms": 3600000}"#, r#"{"retention_bytes": 50}"#] {
            let stack = Stack::new(r#"{"retention_ms": -1}"#).await;
            stack.produce((0..100).map(|_| to(0, "a"))).await;
            stack.come_to_rest().await;
            stack.alter(settings).await;
            stack.pass().await;
            assert!(stack.start_offset(0).await > 90);
        }
    });
}

#[test]
fn a_fetch_below_the_start_says_so() {
    run(async {
        let stack = Stack::new(r#"{"retention_ms": 1000}"#).await;
        stack.produce([to(0, "a"), to(0, "b")]).await;
        stack.merge().await;
        let error = fetch(&stack.log, "t", 0, Position::Offset(1)).await.unwrap_err();
        assert_eq!((error.code, error.facts.start_offset), (Code::OffsetOutOfRange, Some(2)));
    });
}

#[test]
fn deleted_records_leave_the_bucket_within_two_hours_though_they_share_a_batch_and_a_segment() {
    for merged_first in [false, true] {
        run(async {
            let stack = Stack::new(r#"{"partitions": 3, "retention_ms": -1}"#).await;
            stack.produce([to(0, "secret"), to(0, "a"), to(1, "secret"), to(2, "b")]).await;
            if merged_first {
                stack.come_to_rest().await;
            }
            stack.log.truncate("t", 0, 1).await.unwrap();
            stack.log.truncate("t", 1, 1).await.unwrap();
            stack.maintain_for(2 * HOUR_MS).await;
            assert_eq!(stack.stored_values(), BTreeSet::from(["a", "b"].map(String::from)));
            assert_eq!([stack.values(0).await, stack.values(2).await], [["a"], ["b"]]);
            assert_eq!(fetch(&stack.log, "t", 0, Position::Timestamp(0)).await.unwrap().offset, 1);
        });
    }
}
