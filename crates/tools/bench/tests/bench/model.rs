use wadi_api::topic::Tier;
use wadi_bench::Percentiles;
use wadi_bench::model::suite::{floor_ms, light, paced_delay};
use wadi_bench::model::{Load, run};
use wadi_bench::one_core::{Form, measure};

fn short(tier: Tier) -> Load {
    Load { partitions: 1, warm_up_seconds: 1, seconds: 20, ..light(tier, 1_000, 10.0) }
}

#[test]
fn the_tiers_meet_their_latency_targets() {
    let [standard, express, inline] = [Tier::Standard, Tier::Express, Tier::Inline].map(|tier| run(&short(tier)));
    assert!((1.0..=1.3).contains(&(standard.produce_ms.p50 / floor_ms(1_000))), "{standard:?}");
    assert!(standard.end_to_end_ms.p50 <= 250.0 && standard.end_to_end_ms.p99 <= 500.0, "{standard:?}");
    assert!(inline.produce_ms.p50 <= 25.0 && inline.produce_ms.p99 <= 75.0, "{inline:?}");
    assert!((inline.produce_ms.p50..standard.produce_ms.p50 / 2.0).contains(&express.produce_ms.p50), "{express:?}");
}

#[test]
fn a_pace_of_one_second_meets_its_delay_target() {
    let delay = paced_delay(wadi_cost::Via::Functions, 40, 5);
    assert!(
        delay.samples == 40 * 5 * 50 * 3 && (900.0..=1200.0).contains(&delay.p50) && delay.p99 <= 2500.0,
        "{delay:?}"
    );
}

#[test]
fn a_trigger_on_a_quiet_topic_meets_its_delay_target() {
    let delay = wadi_bench::model::triggers::wake_delay(50);
    assert!(delay.samples == 50 && (300.0..=500.0).contains(&delay.p50), "{delay:?}");
}

#[test]
fn an_instance_serves_one_request_at_a_time_and_a_seed_replays() {
    let load = Load { writers: Some(2), requests_per_second: 200.0, seconds: 2, ..Load::default() };
    let outcome = run(&load);
    assert_eq!(outcome.offered_per_second, 200.0);
    assert!((15.0..2_000.0 / floor_ms(1_000)).contains(&outcome.acknowledged_per_second), "{outcome:?}");
    assert_eq!(outcome, run(&load));
}

#[test]
fn percentiles_are_by_nearest_rank() {
    let found: Percentiles = (1..=200).rev().map(f64::from).collect();
    assert_eq!(found, Percentiles { samples: 200, p50: 100.0, p90: 180.0, p99: 198.0, max: 200.0 });
    assert_eq!(Percentiles::from_iter([]), Percentiles::default());
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "it reads the thread's time from /proc")]
fn the_one_core_benchmark_reads_back_what_it_wrote_in_every_form() {
    for form in [Form::Batches, Form::ZstdBatches, Form::Json, Form::Ndjson] {
        assert!(measure(form, 1, 1).unwrap().record_bytes > 100);
    }
}
