//! Holds the cost model to what the real code calls, from a record's arrival to its deletion.

use wadi_bench::model::bill::{Until, counted, estimated, idle};
use wadi_cost::{Prices, Tier, Usage, Workload};

#[track_caller]
fn assert_agree(estimated: Usage, counted: Usage) {
    let figures = |usage: Usage| {
        [
            ("produce invocations", 0.01, usage.produce.count),
            ("produce time", 0.1, usage.produce.seconds),
            ("fetch invocations", 0.1, usage.fetch.count),
            ("PUTs", 0.03, usage.standard.puts + usage.standard.lists),
            ("GETs", 0.1, usage.standard.gets),
            ("express PUTs", 0.03, usage.express.puts),
            ("express GETs", 0.1, usage.express.gets),
            ("write units", 0.15, usage.write_units),
            ("read units", 0.15, usage.read_units),
            ("nanodollars", 0.05, usage.bill(&Prices::default()).dollars * 1e9),
        ]
    };
    for ((name, tolerance, estimated), (.., counted)) in figures(estimated).into_iter().zip(figures(counted)) {
        // A short run has a few calls that a steady one spreads thin.
        assert!((estimated - counted).abs() <= tolerance * counted + 5.0, "{name}: {estimated:.0}, not {counted:.0}");
    }
}

#[track_caller]
fn check(workload: Workload, request_bytes: f64, requests_per_second: f64, seconds: u32) {
    let workload = Workload { request_bytes, bytes_per_second: request_bytes * requests_per_second, ..workload };
    assert_agree(estimated(&workload, seconds), counted(&workload, seconds, Until::Expired));
}

#[test]
fn small_requests_to_a_standard_topic() {
    check(Workload { partitions: 2, members: 2, ..Workload::default() }, 4e3, 4.0, 150);
}

#[test]
fn large_requests_that_fill_segments() {
    check(Workload::default(), 1e6, 4.0, 50);
}

#[test]
fn an_express_topic() {
    check(Workload { tier: Tier::Express, partitions: 1, ..Workload::default() }, 1e5, 4.0, 100);
}

#[test]
fn an_inline_topic() {
    check(Workload { tier: Tier::Inline, partitions: 1, ..Workload::default() }, 1500.0, 10.0, 50);
}

#[test]
fn a_consumer_with_nothing_to_read() {
    check(Workload::default(), 1e3, 0.0, 200);
}

#[test]
fn an_idle_stack_costs_under_ten_cents_a_month() {
    let workload = Workload { consumers: 0, ..Workload::default() };
    assert_agree(Usage::per_second(&workload) * 86_400.0, idle(1, 86_400));
    assert!(wadi_cost::monthly(&workload, &Prices::default()).dollars < 0.10);
}
