//! The stream and the schedule, as a stack has them.

use std::collections::BTreeSet;

use wadi_core::journal::NOTIFY;
use wadi_core::store::Action;
use wadi_groups::trigger::{SWEEP_MINUTES, TriggerRef};
use wadi_sim::{Request, Verdict, run};

use super::*;

const STREAM_MS: u64 = 200;
const WORKER_MS: i64 = 15 * 60_000;

/// The topics that a call's writes name for the dispatcher.
pub fn notified(request: &Request) -> BTreeSet<String> {
    let topic = |action: &Action| match action {
        Action::Put(_, item, _) => item.text(NOTIFY).map(String::from),
        _ => None,
    };
    request.actions().iter().filter_map(topic).collect()
}

fn start(world: &World, worker: &Worker, due: Vec<TriggerRef>) {
    for trigger in due {
        let (worker, until_ms) = (worker.clone(), world.now_ms() + WORKER_MS);
        tokio::spawn(async move { worker.run(&trigger, until_ms).await.unwrap() });
    }
}

/// Runs the dispatcher and its workers. Clearing the world's hooks cuts the stream.
pub fn stack(world: &World, handler: &Arc<Handler>) {
    let parts = (world.clone(), triggers(&instance(world)), handler.worker(world));
    let for_stream = parts.clone();
    world.hook(move |call| {
        let topics = notified(&call.request);
        if !topics.is_empty() {
            let (world, triggers, worker) = for_stream.clone();
            tokio::spawn(async move {
                sleep_ms(STREAM_MS).await;
                start(&world, &worker, triggers.woken(&topics).await.unwrap());
            });
        }
        Verdict::Pass
    });
    let (world, triggers, worker) = parts;
    tokio::spawn(async move {
        loop {
            start(&world, &worker, triggers.scheduled().await.unwrap());
            sleep_ms(60_000).await;
        }
    });
}

#[test]
fn only_a_topic_with_a_trigger_wakes_the_dispatcher_and_not_for_ever() {
    run(async {
        let (world, groups) = setup(1).await;
        let (handler, woken) = (Handler::accepting(), Arc::new(Mutex::new(Vec::new())));
        let seen = woken.clone();
        stack(&world, &handler);
        world.hook(move |call| {
            seen.lock().extend(notified(&call.request));
            Verdict::Pass
        });
        let wakes = async || {
            woken.lock().clear();
            fill(&groups, "t", [0], 1).await;
            sleep_ms(STREAM_MS + 1).await;
            woken.lock().len()
        };
        assert_eq!(wakes().await, 0);
        trigger(&groups, "hook", |_| {}).await;
        sleep_ms(9 * 24 * 60 * 60_000).await;
        assert_eq!((wakes().await, handler.batches()), (1, vec![vec![0], vec![1]]));
        triggers(&groups).delete(&triggers(&groups).get("hook").await.unwrap()).await.unwrap();
        sleep_ms(8 * 24 * 60 * 60_000).await;
        assert_eq!(wakes().await, 0);
    });
}

#[test]
fn the_schedule_makes_up_for_a_lost_wake_up() {
    run(async {
        let (world, groups) = setup(1).await;
        let handler = Handler::accepting();
        stack(&world, &handler);
        trigger(&groups, "hook", |_| {}).await;
        sleep_ms(1_000).await;
        world.clear_hooks();
        fill(&groups, "t", [0], 1).await;
        sleep_ms(u64::from(SWEEP_MINUTES) * 60_000).await;
        assert_eq!(handler.batches(), [[0]]);
    });
}

#[test]
fn a_record_that_comes_while_a_worker_lets_go_is_not_left_to_the_schedule() {
    run(async {
        let (world, groups) = setup(1).await;
        let (handler, mut writes) = (Handler::accepting(), 0);
        stack(&world, &handler);
        trigger(&groups, "hook", |_| {}).await;
        let gate = world.hold(move |call| {
            writes += u32::from(matches!(&call.request, Request::Write(action) if action.key().pk == "group-triggers"));
            writes == 2
        });
        gate.reached().await;
        fill(&groups, "t", [0], 1).await;
        sleep_ms(1_000).await;
        assert_eq!(handler.sent().len(), 0);
        gate.release();
        sleep_ms(1).await;
        assert_eq!(handler.batches(), [[0]]);
    });
}

#[test]
fn a_backlog_that_outlasts_a_worker_passes_straight_to_the_next() {
    run(async {
        let (world, groups) = setup(1).await;
        let handler = Handler::new(async |_| sleep_ms(20_000).map(|()| Reply::Accepted).await);
        stack(&world, &handler);
        fill(&groups, "t", [0], 50).await;
        trigger(&groups, "hook", |it| it.batch_size = Some(1)).await;
        sleep_ms(50 * 20_000 + 3 * STREAM_MS).await;
        assert_eq!((handler.sent().len(), left(&groups, "hook").await), (50, (0, 0)));
    });
}
