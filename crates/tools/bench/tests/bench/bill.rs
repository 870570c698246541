//! Holds the cost model to what the real code calls, from a record's arrival to its deletion.

use wadi_bench::model::bill::{Until, counted, estimated, idle};
use wadi_bench::model::triggers;
use wadi_cost::{Prices, Reading, Tier, Usage, Via, Workload};

#[track_caller]
fn assert_agree(estimated: Usage, counted: Usage) {
    let figures = |usage: Usage| {
        [
            ("produce invocations", 0.01, usage.produce.count),
            ("produce time", 0.1, usage.produce.seconds),
            ("drains", 0.1, usage.drain.count),
            ("intake messages", 0.01, usage.intake_messages),
            ("requests to serve", 0.1, usage.serve.count),
            ("fetch invocations", 0.1, usage.fetch.count),
            ("fetch time", 0.2, usage.fetch.seconds),
            ("long polls", 0.1, usage.long_polls.count),
            ("maintenance time", 0.2, usage.maintain.seconds),
            ("dispatcher invocations", 0.1, usage.dispatcher.count),
            ("dispatcher time", 0.2, usage.dispatcher.seconds),
            ("worker invocations", 0.1, usage.worker.count),
            ("worker time", 0.2, usage.worker.seconds),
            ("deliveries", 0.1, usage.deliveries),
            ("PUTs", 0.03, usage.standard.puts + usage.standard.lists),
            ("GETs", 0.1, usage.standard.gets),
            ("express PUTs", 0.03, usage.express.puts),
            ("express GETs", 0.1, usage.express.gets),
            ("write units", 0.15, usage.write_units),
            ("read units", 0.15, usage.read_units),
            ("nanodollars", 0.05, usage.bill(&Prices::default()).dollars * 1e9),
        ]
    };
    let mut wrong = Vec::new();
    for ((name, tolerance, estimated), (.., counted)) in figures(estimated).into_iter().zip(figures(counted)) {
        // A short run has a few calls that a steady one spreads thin.
        if (estimated - counted).abs() > tolerance * counted + 5.0 {
            wrong.push(name);
        }
        if estimated + counted > 0.0 {
            println!("{name}: {estimated:.1} estimated, {counted:.1} counted");
        }
    }
    assert_eq!(wrong, [""; 0]);
}

#[track_caller]
fn check(workload: Workload, request_bytes: f64, requests_per_second: f64, seconds: u32) {
    let workload = Workload { request_bytes, bytes_per_second: request_bytes * requests_per_second, ..workload };
    assert_agree(estimated(&workload, seconds), counted(&workload, seconds, Until::Expired));
}

fn unpaced() -> Workload {
    Workload { pace_seconds: 0.0, ..Workload::default() }
}

/// With requests as Wadi's producers gather them.
#[track_caller]
fn check_gathered(workload: Workload, bytes_per_second: f64, seconds: u32) {
    let workload = Workload { bytes_per_second, ..workload }.gathered();
    assert_agree(estimated(&workload, seconds), counted(&workload, seconds, Until::Expired));
}

#[test]
fn one_paced_producer_and_three_consumers() {
    check_gathered(Workload { consumers: 3, ..Workload::default() }, 50e3, 150);
}

#[test]
fn several_paced_producers_and_journals() {
    check_gathered(Workload { producers: 3, journals: 2, ..Workload::default() }, 60e3, 100);
}

#[test]
fn paced_requests_that_fill_up_early() {
    check_gathered(Workload { record_bytes: 50e3, ..Workload::default() }, 10e6, 25);
}

#[test]
fn a_paced_consumer_of_a_quiet_topic() {
    check_gathered(Workload { partitions: 1, ..Workload::default() }, 25.0, 1200);
}

#[test]
fn idle_group_members() {
    for pace_seconds in [1.0, 0.0] {
        check_gathered(
            Workload { reading: Reading::Group, members: 10, partitions: 10, pace_seconds, ..Workload::default() },
            0.0,
            200,
        );
    }
}

#[test]
fn a_busy_group() {
    check_gathered(Workload { reading: Reading::Group, members: 2, ..Workload::default() }, 30e3, 150);
}

#[test]
fn a_busy_group_with_long_polls() {
    check(Workload { reading: Reading::Group, ..unpaced() }, 1e3, 2.0, 150);
}

#[test]
fn busy_queue_workers() {
    check_gathered(Workload { reading: Reading::Queue, members: 2, ..Workload::default() }, 30e3, 150);
}

#[test]
fn idle_queue_workers() {
    check_gathered(Workload { reading: Reading::Queue, members: 4, ..Workload::default() }, 0.0, 400);
}

#[test]
fn idempotency_keys() {
    check(Workload { idempotency_keys: true, ..Workload::default() }, 1e3, 3.0, 100);
}

#[test]
fn single_events_by_the_intake() {
    check(Workload { via: Via::Intake, consumers: 3, ..Workload::default() }, 1e3, 20.0, 150);
}

#[test]
fn single_events_through_serve() {
    check(Workload { via: Via::Serve, consumers: 3, ..Workload::default() }, 1e3, 50.0, 80);
}

#[test]
fn single_events_that_only_sometimes_overlap_in_serve() {
    check(Workload { via: Via::Serve, ..Workload::default() }, 1e3, 4.0, 400);
}

#[test]
fn idempotency_keys_through_serve() {
    check(Workload { via: Via::Serve, idempotency_keys: true, ..Workload::default() }, 1e3, 30.0, 80);
}

#[test]
fn a_group_through_serve() {
    check(Workload { via: Via::Serve, reading: Reading::Group, members: 2, ..Workload::default() }, 1e3, 30.0, 80);
}

#[test]
fn large_requests_through_serve() {
    check_gathered(Workload { via: Via::Serve, record_bytes: 50e3, ..Workload::default() }, 10e6, 25);
}

#[test]
fn small_requests_to_a_standard_topic() {
    check(Workload { partitions: 2, members: 2, ..unpaced() }, 4e3, 4.0, 150);
}

#[test]
fn large_requests_that_fill_segments() {
    check(unpaced(), 1e6, 4.0, 50);
}

#[test]
fn an_express_topic() {
    check(Workload { tier: Tier::Express, partitions: 1, ..unpaced() }, 1e5, 4.0, 100);
}

#[test]
fn an_inline_topic() {
    check(Workload { tier: Tier::Inline, partitions: 1, ..unpaced() }, 1500.0, 10.0, 50);
}

#[test]
fn a_consumer_with_nothing_to_read() {
    check(unpaced(), 1e3, 0.0, 200);
    check(Workload::default(), 1e3, 0.0, 1000);
}

#[test]
fn an_idle_stack_costs_under_ten_cents_a_month() {
    let workload = Workload { consumers: 0, ..Workload::default() };
    assert_agree(Usage::per_second(&workload) * 86_400.0, idle(1, 86_400));
    assert!(wadi_cost::monthly(&workload, &Prices::default()).dollars < 0.10);
}

fn triggered(triggers: u32) -> Workload {
    Workload { triggers, consumers: 0, ..Workload::default() }
}

#[test]
fn idle_triggers() {
    let added = Usage::per_second(&triggered(10)) + Usage::per_second(&triggered(0)) * -1.0;
    let (estimated, (counted, _)) = (added * f64::from(triggers::WEEK_SECONDS), triggers::idle(10));
    assert_agree(estimated, counted);
}

#[test]
fn triggers_on_a_quiet_topic() {
    check(triggered(2), 1e3, 0.05, 1200);
}

#[test]
fn triggers_behind_a_paced_producer() {
    check_gathered(triggered(2), 30e3, 100);
}

#[test]
fn a_trigger_that_sometimes_waits_for_the_pace() {
    check(triggered(1), 1e3, 2.0, 150);
}

#[test]
fn a_trigger_whose_worker_never_ends() {
    check(triggered(1), 1e3, 15.0, 50);
}

#[test]
fn a_trigger_with_full_batches() {
    check_gathered(Workload { batch_size: 10, partitions: 2, ..triggered(1) }, 50e3, 100);
}

#[test]
fn a_trigger_with_a_slow_handler() {
    check_gathered(Workload { handler_seconds: 2.0, ..triggered(1) }, 30e3, 100);
}

#[test]
fn a_trigger_with_no_pace() {
    check(Workload { pace_seconds: 0.0, ..triggered(1) }, 1e3, 3.0, 100);
}

#[test]
fn a_trigger_at_a_short_pace_and_at_a_long_one() {
    for (pace_seconds, seconds) in [(0.25, 40), (5.0, 300)] {
        check_gathered(Workload { pace_seconds, partitions: 1, ..triggered(1) }, 2e3 / pace_seconds, seconds);
    }
}
