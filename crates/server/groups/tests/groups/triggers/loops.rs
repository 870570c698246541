use wadi_sim::{Latency, run};

use super::waking::stack;
use super::*;

/// Writes this many records to its own topic for each one that `answers` picks.
fn echoing(groups: &Groups, copies: usize, answers: fn(&Record) -> bool) -> Arc<Handler> {
    let groups = groups.clone();
    Handler::new(move |sent| {
        let (groups, count) = (groups.clone(), sent.records.iter().filter(|record| answers(record)).count() * copies);
        async move {
            if count > 0 {
                fill(&groups, "t", [0], count).await;
            }
            Reply::Accepted
        }
    })
}

#[test]
fn a_handler_that_feeds_its_own_topic_is_paused_unless_it_is_allowed_to() {
    for (copies, allow_loop) in [(1, false), (2, false), (1, true)] {
        run(async {
            let (world, groups) = setup(1).await;
            world.set_latency(Latency::aws());
            trigger(&groups, "hook", |it| (it.allow_loop, it.batch_size) = (Some(allow_loop), Some(5))).await;
            let handler = echoing(&groups, copies, |_| true);
            stack(&world, &handler);
            fill(&groups, "t", [0], 1).await;
            sleep_ms(if copies == 1 { 60_000 } else { 200_000 }).await;
            let status = describe(&groups, "hook").await;
            assert_eq!((status.paused, handler.sent().len() < 300 * copies), (!allow_loop, !allow_loop));
            assert_eq!(status.last_error.is_some_and(|error| error.detail.contains("allow_loop")), !allow_loop);
        });
    }
}

#[test]
fn a_backlog_whose_records_each_lead_to_one_more_is_no_loop() {
    run(async {
        let (world, groups) = setup(1).await;
        world.set_latency(Latency::aws());
        fill(&groups, "t", [0], 300).await;
        trigger(&groups, "hook", |it| it.batch_size = Some(1)).await;
        stack(&world, &echoing(&groups, 1, |record| record.offset < 300));
        sleep_ms(120_000).await;
        assert_eq!(left(&groups, "hook").await, (0, 0));
    });
}

#[test]
fn a_trigger_that_never_catches_up_with_other_writers_is_no_loop() {
    for (every_ms, burst) in [(90, 1), (900, 10)] {
        run(async {
            let (world, groups) = setup(1).await;
            trigger(&groups, "hook", |it| it.batch_size = Some(1)).await;
            let handler = Handler::new(async |_| sleep_ms(100).map(|()| Reply::Accepted).await);
            stack(&world, &handler);
            for _ in 0..50_000 / every_ms {
                fill(&groups, "t", [0], burst).await;
                sleep_ms(every_ms).await;
            }
            assert!(!describe(&groups, "hook").await.paused && handler.sent().len() > 470, "{}", handler.sent().len());
        });
    }
}

#[test]
fn a_handler_that_answers_only_others_records_is_no_loop_while_they_pause() {
    run(async {
        let (world, groups) = setup(1).await;
        trigger(&groups, "hook", |it| it.batch_size = Some(1)).await;
        let writer = groups.clone();
        let handler = Handler::new(move |sent| {
            let groups = writer.clone();
            async move {
                sleep_ms(100).await;
                // Its own records are the first of their writes.
                if text(&sent.records[0]) != "0" {
                    fill(&groups, "t", [0], 1).await;
                }
                Reply::Accepted
            }
        });
        stack(&world, &handler);
        // Each burst comes just before the trigger would catch up.
        for _ in 0..6 {
            fill(&groups, "t", [0], 40).await;
            sleep_ms(1_000).await;
            while left(&groups, "hook").await.0 > 10 {
                assert!(!describe(&groups, "hook").await.paused);
                sleep_ms(500).await;
            }
        }
        assert!(handler.sent().len() > 400);
    });
}

#[test]
fn the_test_for_a_loop_does_not_hold_a_slow_target_to_one_batch_at_a_time() {
    run(async {
        let (world, groups) = setup_unhurried().await;
        trigger(&groups, "hook", |it| {
            (it.batch_size, it.ordered, it.timeout_ms) = (Some(1), Some(false), Some(60_000));
        })
        .await;
        stack(&world, &Handler::new(async |_| sleep_ms(40_000).map(|()| Reply::Accepted).await));
        for _ in 0..100 {
            fill(&groups, "t", [0], 4).await;
            sleep_ms(20_000).await;
        }
        assert!(left(&groups, "hook").await.0 < 50);
    });
}
