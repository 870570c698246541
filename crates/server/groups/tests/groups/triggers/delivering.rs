use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use serde_json::json;
use wadi_api::group::Start;
use wadi_api::produce::Append;
use wadi_api::topic::{AlterOptions, TopicOptions};
use wadi_api::{Header, NewRecord};
use wadi_sim::run;

use super::*;

/// Takes a second for each batch, and gives the most that it had at once.
fn slow() -> (Arc<Handler>, Arc<AtomicU32>) {
    let (now, most) = (Arc::new(AtomicU32::new(0)), Arc::new(AtomicU32::new(0)));
    let peak = most.clone();
    let handler = Handler::new(move |_| {
        let now = now.clone();
        peak.fetch_max(now.fetch_add(1, Ordering::SeqCst) + 1, Ordering::SeqCst);
        async move {
            sleep_ms(1_000).await;
            now.fetch_sub(1, Ordering::SeqCst);
            Reply::Accepted
        }
    });
    (handler, most)
}

#[test]
fn partitions_go_side_by_side_and_each_in_order_unless_order_is_given_up() {
    for (partitions, ordered, at_once) in [(6, true, 4), (2, true, 2), (1, false, 4)] {
        run(async {
            let (world, groups) = setup(partitions).await;
            fill(&groups, "t", 0..partitions, 25).await;
            trigger(&groups, "hook", |it| {
                (it.batch_size, it.concurrency, it.ordered) = (Some(5), Some(4), Some(ordered))
            })
            .await;
            let (handler, most) = slow();
            handler.serve(&world);
            sleep_ms(9_000).await;
            assert_eq!((most.load(Ordering::SeqCst), left(&groups, "hook").await), (at_once, (0, 0)));
            for partition in 0..partitions {
                let own = handler.sent().into_iter().filter(|sent| sent.partition == partition);
                assert_eq!(own.flat_map(|sent| sent.offsets()).collect::<Vec<_>>(), Vec::from_iter(0..25));
            }
        });
    }
}

#[test]
fn it_starts_where_it_is_told_and_follows_growth_and_a_new_topic() {
    run(async {
        let (world, groups) = setup(1).await;
        fill(&groups, "t", [0], 2).await;
        sleep_ms(1_000).await;
        let from = Start::Timestamp(world.now_ms());
        fill(&groups, "t", [0], 1).await;
        trigger(&groups, "timed", |it| it.from = Some(from)).await;
        trigger(&groups, "latest", |it| it.from = Some(Start::Latest)).await;
        let handler = Handler::accepting();
        handler.serve(&world);
        grow(&groups, "t", 2).await.unwrap();
        fill(&groups, "t", 0..2, 1).await;
        sleep_ms(1_000).await;
        groups.log().delete_topic("t").await.unwrap();
        sleep_ms(1_000).await;
        assert!(describe(&groups, "timed").await.last_error.unwrap().detail.contains("does not exist"));
        create(&groups, "t", 1).await;
        fill(&groups, "t", [0], 1).await;
        sleep_ms(5_000).await;
        for (name, first) in [("timed", vec![2, 3]), ("latest", vec![3])] {
            let own = handler.sent().into_iter().filter(|sent| sent.trigger == name);
            assert_eq!(
                own.map(|sent| (sent.partition, sent.offsets())).collect::<Vec<_>>(),
                [(0, first), (1, vec![0]), (0, vec![0])]
            );
            assert!(!describe(&groups, name).await.failing);
        }
    });
}

#[test]
fn it_delivers_at_once_after_quiet_then_once_a_pace_and_a_backlog_without_waiting() {
    run(async {
        let (world, groups) = setup_at_level_2(1).await;
        let pace = TopicOptions::default().with_pace(Duration::from_secs(2));
        groups.log().alter_topic_with("t", &pace, AlterOptions::default()).await.unwrap();
        trigger(&groups, "hook", |_| {}).await;
        let handler = Handler::accepting();
        handler.serve(&world);
        sleep_ms(1_000).await;
        let started_ms = world.now_ms();
        for _ in 0..200 {
            fill(&groups, "t", [0], 1).await;
            sleep_ms(100).await;
        }
        let sent = handler.sent();
        assert!(sent[0].time_ms - started_ms <= 100 && (10..=11).contains(&sent.len()), "{:?}", handler.batches());
        assert_eq!([1, 2].map(|at| sent[at].records.len()), [15, 20], "each takes all that came before it");
        fill(&groups, "t", [0], 1_050).await;
        sleep_ms(2_000).await;
        assert_eq!(left(&groups, "hook").await, (0, 0));
    });
}

#[test]
fn a_filter_passes_what_matches_every_pattern() {
    let header = |value: &'static str| vec![Header { key: "type".into(), value: Some(value.into()) }];
    let records = [
        NewRecord {
            headers: header("order"),
            ..NewRecord::new(r#"{"status": "paid", "total": 12.0}"#).with_key("eu-1")
        },
        NewRecord { headers: header("refund"), ..NewRecord::new(r#"{"a/b": true, "user": {"id": 9007199254740993}}"#) },
        NewRecord::new("not JSON").with_key("us-1"),
    ];
    for (filter, expected) in [
        (json!({}), vec![0, 1, 2]),
        (json!({"key": {"prefix": "eu-"}}), vec![0]),
        (json!({"key": ["us-1", null]}), vec![1, 2]),
        (json!({"headers": {"type": ["order", "refund"]}, "key": null}), vec![1]),
        (json!({"fields": {"status": "paid", "total": 12}}), vec![0]),
        (json!({"fields": {"status": null}}), vec![1, 2]),
        (json!({"fields": {"a/b": true, "/user/id": 9_007_199_254_740_993_u64}}), vec![1]),
        (json!({"fields": {"/user/id": 9_007_199_254_740_992_u64}}), vec![]),
    ] {
        run(async {
            let (world, groups) = setup(1).await;
            groups.log().produce(&Append::records("t", records.clone())).await.unwrap();
            let parsed = serde_json::from_value(filter.clone()).unwrap();
            trigger(&groups, "hook", |it| (it.filter, it.batch_size) = (Some(parsed), Some(1))).await;
            let handler = Handler::accepting();
            handler.serve(&world);
            sleep_ms(500).await;
            assert_eq!(handler.batches(), expected.chunks(1).collect::<Vec<_>>(), "{filter}");
            assert_eq!(left(&groups, "hook").await, (0, 0));
        });
    }
}

#[test]
fn large_records_make_smaller_batches() {
    run(async {
        let (world, groups) = setup(1).await;
        groups.log().produce(&Append::records("t", vec![NewRecord::new(vec![7; 600_000]); 5])).await.unwrap();
        trigger(&groups, "hook", |_| {}).await;
        let handler = Handler::accepting();
        handler.serve(&world);
        sleep_ms(500).await;
        assert_eq!(handler.batches(), [&[0, 1][..], &[2, 3], &[4]]);
    });
}

#[test]
fn a_slow_target_delays_no_other_and_a_pause_holds_until_it_is_lifted() {
    run(async {
        let (world, groups) = setup(1).await;
        trigger(&groups, "stuck", |_| {}).await;
        trigger(&groups, "hook", |_| {}).await;
        let handler = Handler::new(async |sent| {
            sleep_ms(if sent.trigger == "stuck" { 25_000 } else { 0 }).await;
            Reply::Accepted
        });
        handler.serve(&world);
        for (paused, behind) in [(false, 0), (true, 1), (true, 2), (false, 0)] {
            assert_eq!(alter(&groups, "hook", |it| it.paused = Some(paused)).await.paused, paused);
            fill(&groups, "t", [0], 1).await;
            sleep_ms(200).await;
            assert_eq!(left(&groups, "hook").await, (behind, 0));
        }
        let stuck = describe(&groups, "stuck").await.backlog.unwrap();
        assert_eq!((stuck.lag_records, stuck.locked, stuck.lag_ms), (4, 1, 800));
    });
}

#[test]
fn a_process_that_starts_again_repeats_at_once_what_it_had_in_hand() {
    run(async {
        let (world, groups) = setup(1).await;
        fill(&groups, "t", [0], 2).await;
        trigger(&groups, "hook", |_| {}).await;
        let (handler, _) = slow();
        let first = handler.serve(&world);
        sleep_ms(500).await;
        first.abort();
        handler.serve(&world);
        sleep_ms(500).await;
        assert_eq!(handler.batches(), [[0, 1], [0, 1]]);
        assert_eq!(handler.sent()[0].id, handler.sent()[1].id);
    });
}
