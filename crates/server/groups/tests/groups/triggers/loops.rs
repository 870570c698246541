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
            sleep_ms(90_000).await;
            let status = describe(&groups, "hook").await;
            assert_eq!((status.paused, handler.sent().len() < 300), (!allow_loop, !allow_loop));
            assert_eq!(status.last_error.is_some_and(|error| error.detail.contains("allow_loop")), !allow_loop);
        });
    }
}

#[test]
fn a_backlog_whose_records_each_lead_to_one_more_is_no_loop() {
    run(async {
        let (world, groups) = setup(1).await;
        world.set_latency(Latency::aws());
        fill(&groups, "t", [0], 400).await;
        trigger(&groups, "hook", |it| it.batch_size = Some(1)).await;
        stack(&world, &echoing(&groups, 1, |record| record.offset < 400));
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
            for _ in 0..100_000 / every_ms {
                fill(&groups, "t", [0], burst).await;
                sleep_ms(every_ms).await;
            }
            assert!(!describe(&groups, "hook").await.paused && handler.sent().len() > 950, "{}", handler.sent().len());
        });
    }
}
