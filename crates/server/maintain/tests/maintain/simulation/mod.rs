//! Maintainers that overlap, freeze and crash, against producers and readers on faulty stores.
//!
//! `WADI_SEEDS=100..200` runs other seeds.

mod actors;
mod model;

use std::sync::Arc;

use parking_lot::Mutex;
use wadi_core::store::Quorum;
use wadi_core::{Log, Options};
use wadi_maintain::{Maintainer, Report, Settings};
use wadi_sim::{Faults, Instance, Latency, World, run};

use crate::stack::{records_in_buckets, sleep};
use model::Model;

const GRACE_MS: i64 = 20_000;
const STORM_MS: i64 = 400_000;
const AGE_MS: i64 = 90_000;
const SIZE: u64 = 2000;
const PARTITIONS: u32 = 2;
const TOPICS: [(&str, &str); 7] = [
    ("kept", r#""retention_ms": -1, "journals": 2"#),
    ("inline", r#""tier": "inline""#),
    ("express", r#""tier": "express""#),
    ("aged", r#""retention_ms": 90000"#),
    ("sized", r#""retention_bytes": 2000"#),
    ("table", r#""cleanup": "compact", "tombstone_retention_ms": 120000"#),
    ("doomed", r#""journals": 2"#),
];

#[derive(Clone)]
struct Sim {
    world: World,
    model: Arc<Mutex<Model>>,
    reports: Arc<Mutex<Vec<Report>>>,
    /// The sizes that the seed has shrunk.
    settings: Settings,
    journal_cache_bytes: usize,
}

impl Sim {
    fn log_on(&self, instance: &Instance) -> Log {
        let mut env = instance.env();
        env.express = Some(Arc::new(Quorum::new(instance.express_zones(), env.clock.clone())));
        Log::new(
            env,
            Options {
                grace_ms: GRACE_MS,
                checkpoint_slots: 8,
                cache_bytes: 4096,
                journal_cache_bytes: self.journal_cache_bytes,
                ..Options::default()
            },
        )
    }

    fn log(&self) -> Log {
        self.log_on(&self.world.instance())
    }

    fn is_storming(&self) -> bool {
        self.world.now_ms() < wadi_sim::EPOCH_MS + STORM_MS
    }
}

/// Gives the trace's hash, and what the passes in the storm did.
async fn simulate(seed: u64) -> (u64, Vec<Report>) {
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut settings = Settings::default();
    if !seed.is_multiple_of(4) {
        (settings.chunk_bytes, settings.run_bytes) = (rng.usize(20..200), rng.u64(1..400));
        settings.transaction_items = rng.usize(1..8);
        // Only a batch that is joined can be split between runs.
        settings.copied_bytes = [10, 1_000, 1_000][rng.usize(..3)];
    }
    let journal_cache_bytes = [32 << 10, 48 << 20][rng.usize(..2)];
    let sim =
        Sim { world: World::new(seed), model: Arc::default(), reports: Arc::default(), settings, journal_cache_bytes };
    for (name, settings) in TOPICS {
        let settings = serde_json::from_str(&format!(r#"{{"partitions": {PARTITIONS}, {settings}}}"#)).unwrap();
        sim.log().create_topic(name, &settings).await.unwrap();
    }
    crate::stack::set_format_level(&sim.world, if seed % 8 == 7 { 1 } else { wadi_core::FORMAT_LEVEL });
    sim.world.set_latency(Latency::aws());
    sim.world.set_faults(Faults::random(&mut rng));
    let mut actors = Vec::new();
    for _ in 0..3 {
        actors.push(tokio::spawn(actors::produce(sim.clone(), rng.fork())));
        actors.push(tokio::spawn(actors::maintain(sim.clone(), rng.fork())));
    }
    actors.push(tokio::spawn(actors::browse(sim.clone(), rng.fork())));
    actors.push(tokio::spawn(actors::delete(sim.clone(), rng.fork())));
    let damage = tokio::spawn(actors::damage(sim.clone(), rng.fork()));
    let follower = tokio::spawn(actors::follow_table(sim.clone()));
    for actor in actors {
        actor.await.unwrap();
    }

    damage.await.unwrap();
    sim.world.set_faults(Faults::none());
    // Maintenance joins runs, and so would hide an overlap from the check at the end.
    let damaged = wadi_maintain::check(&sim.log()).await.unwrap().damaged;
    assert!(damaged.is_empty(), "seed {seed}: {damaged:?}");
    let _ = sim.log().delete_topic("doomed").await;
    // Long enough for every frozen process and late write, and then for every sweep and delay.
    for _ in 0..90 {
        let deadline_ms = sim.world.now_ms() + 60_000;
        let report = Maintainer::new(sim.log(), Settings::default()).run(deadline_ms).await.unwrap();
        assert!(report.failures.iter().all(|error| error.retriable), "{report:?}");
        sleep(GRACE_MS).await;
    }
    let findings = wadi_maintain::check(&sim.log()).await.unwrap();
    assert!(findings.is_clean() && findings.objects_awaiting_deletion == 0, "{findings:#?}");
    let mut live = model::check_end(&sim, follower.await.unwrap()).await;
    let mut stored: Vec<_> = records_in_buckets(&sim.world).into_iter().map(|record| record.value).collect();
    live.sort();
    stored.sort();
    assert!(stored == live, "the buckets hold {} records, and {} are live", stored.len(), live.len());
    for key in sim.world.items().keys() {
        assert!(!["slot#", "graves", "maintain-review#"].iter().any(|kind| key.pk.starts_with(kind)), "{key}");
    }
    (sim.world.trace_hash(), std::mem::take(&mut sim.reports.lock()))
}

#[test]
fn random_faults_lose_nothing_and_leak_nothing() {
    let reports: Vec<_> = wadi_sim::seeds(8).flat_map(|seed| run(simulate(seed)).1).collect();
    let work: [fn(&Report) -> u64; 5] = [
        |report| report.slots_merged,
        |report| report.offsets_expired,
        |report| report.records_compacted,
        |report| report.objects_deleted,
        |report| report.yielded,
    ];
    assert!(work.iter().all(|count| reports.iter().map(count).sum::<u64>() > 0), "the storm missed a kind of work");
}

#[test]
fn a_seed_replays_exactly() {
    assert_eq!(run(simulate(1000)).0, run(simulate(1000)).0);
}
