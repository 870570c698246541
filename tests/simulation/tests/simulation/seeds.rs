use wadi_sim::FaultCounts;
use wadi_simulation::{simulate, simulate_all};

#[test]
fn random_faults_break_no_guarantee() {
    let runs = simulate_all(0..256);
    if let Some(run) = runs.iter().find(|run| !run.problems.is_empty()) {
        panic!("{run}");
    }
    assert!(runs.iter().map(|run| run.fates.0).sum::<usize>() > 10_000, "too little was acknowledged to prove much");
    assert!(runs.iter().any(|run| run.fates.1 > 0) && runs.iter().any(|run| run.fates.2 > 0));
    assert!(runs.iter().map(|run| run.shared_transactions).sum::<usize>() > 100, "too few writes shared an entry");
    let mixed = runs.iter().filter(|run| run.is_mixed && run.shared_transactions > 0).count();
    assert!(mixed >= 10, "only {mixed} runs had shared commits on stores that functions also wrote to");
    let kinds = |faults: FaultCounts| {
        let FaultCounts {
            failed_before, failed_after, landed_late, repeated, throttled, over_limit, conflicts, ..
        } = faults;
        let FaultCounts { torn_transactions, short_pages, stale_reads, zone_failures, freezes, kills, .. } = faults;
        let calls = [failed_before, failed_after, landed_late, repeated, throttled, over_limit, conflicts];
        [&calls[..], &[torn_transactions, short_pages, stale_reads, zone_failures, freezes, kills]].concat()
    };
    for kind in 0..kinds(FaultCounts::default()).len() {
        assert!(runs.iter().any(|run| kinds(run.usage.faults)[kind] > 0), "fault {kind} never fired");
    }
}

#[test]
fn a_seed_replays_exactly() {
    let fingerprint = |seed| {
        let run = simulate(seed);
        (run.trace_hash, run.fates)
    };
    for seed in 0..8 {
        assert_eq!(fingerprint(seed), fingerprint(seed), "seed {seed}");
    }
    assert_ne!(fingerprint(0), fingerprint(1));
}
