use std::collections::BTreeMap;
use std::time::Duration;
use wadi_core::format::WalId;
use wadi_sim::Bucket;

use bytes::Bytes;
use fastrand::Rng;
use wadi_api::fetch::Position;
use wadi_api::produce::{Append, Payload};
use wadi_api::{Code, Error, NewRecord};
use wadi_core::produce::IdempotencyToken;
use wadi_maintain::Maintainer;

use super::{GRACE_MS, PARTITIONS, STORM_MS, Sim, TOPICS};
use crate::stack::{fetch, sleep};

fn expect_passing(topic: &str, error: &Error) {
    let is_damage = error.code == Code::Damaged && ["wal/", "segments/"].iter().any(|kind| error.detail.contains(kind));
    let is_expected =
        error.code == Code::OffsetOutOfRange || is_damage || (topic == "doomed" && error.code == Code::UnknownTopic);
    assert!(error.retriable || is_expected, "{topic}: {error:?}");
}

pub async fn produce(sim: Sim, mut rng: Rng) {
    let instance = sim.world.instance();
    let log = sim.log_on(&instance);
    while sim.is_storming() {
        sleep(rng.i64(0..3000)).await;
        let mut records = Vec::new();
        for _ in 0..rng.usize(1..4) {
            let (topic, partition) = (TOPICS[rng.usize(..TOPICS.len())].0, rng.u32(..PARTITIONS));
            for _ in 0..rng.usize(1..5) {
                let value = (topic != "table" || rng.u8(..4) > 0).then(|| format!("{:016x}", rng.u64(..)).into());
                let record = NewRecord { value, ..NewRecord::default() }.with_key(rng.u8(..20).to_string());
                // A compacted topic chooses a key's partition itself.
                let home = wadi_api::routing::murmur2(record.key.as_ref().unwrap()) % PARTITIONS;
                records.push((topic.into(), record.with_partition(if topic == "table" { home } else { partition })));
            }
        }
        if rng.u8(..60) == 0 {
            let (instance, after_ms, ms) = (instance.clone(), rng.i64(0..120), rng.u64(..6 * GRACE_MS as u64));
            tokio::spawn(async move {
                sleep(after_ms).await;
                instance.freeze(Duration::from_millis(ms));
            });
        }
        let (append, sent_ms) = (Append::from(Payload::Records(records.clone())), sim.world.now_ms());
        let reply = match rng.u8(..5) {
            0 => log.produce_once(&append, IdempotencyToken::new("", &rng.u64(..).to_be_bytes(), &[])).await,
            _ => log.produce(&append).await,
        };
        match reply {
            Ok(reply) => sim.model.lock().acknowledge(&records, &reply, sent_ms),
            Err(error) => expect_passing("doomed", &error),
        }
    }
}

/// Starts passes without waiting for the last, and freezes or kills some of them midway.
pub async fn maintain(sim: Sim, mut rng: Rng) {
    while sim.is_storming() {
        let mut settings = sim.settings;
        settings.merge_slots = rng.u64(1..12);
        settings.segment_bytes = rng.usize(200..4000);
        settings.compaction_keys = rng.usize(4..40);
        let instance = sim.world.instance();
        let maintainer = Maintainer::new(sim.log_on(&instance), settings);
        let deadline_ms = sim.world.now_ms() + [1500, 30_000, STORM_MS][rng.usize(..3)];
        let reports = sim.reports.clone();
        tokio::spawn(async move { maintainer.run(deadline_ms).await.map(|report| reports.lock().push(report)) });
        sleep(rng.i64(0..1200)).await;
        match rng.u8(..5) {
            0 => instance.kill(),
            1 => instance.freeze(Duration::from_millis(rng.u64(..15 * GRACE_MS as u64))),
            _ => {}
        }
        sleep(rng.i64(0..GRACE_MS)).await;
    }
}

/// Reads anywhere, warm and cold.
pub async fn browse(sim: Sim, mut rng: Rng) {
    let mut log = sim.log();
    while sim.is_storming() {
        sleep(rng.i64(0..800)).await;
        if rng.u8(..20) == 0 {
            log = sim.log();
        }
        let (topic, partition) = (TOPICS[rng.usize(..TOPICS.len())].0, rng.u32(..PARTITIONS));
        let position = match rng.u8(..3) {
            0 => Position::Earliest,
            1 => Position::Timestamp(rng.i64(wadi_sim::EPOCH_MS..=sim.world.now_ms())),
            _ => Position::Offset(rng.u64(..=sim.model.lock().end_offset(topic, partition))),
        };
        let acknowledged = sim.model.lock().end_offset(topic, partition);
        match fetch(&log, topic, partition, position).await {
            Ok(fetched) => {
                assert!(fetched.end_offset >= acknowledged);
                sim.model.lock().observe(topic, partition, &fetched, sim.world.now_ms());
            }
            Err(error) => expect_passing(topic, &error),
        }
    }
}

/// Truncates now and then, and deletes a topic at some point.
pub async fn delete(sim: Sim, mut rng: Rng) {
    let (log, doom_ms) = (sim.log(), sim.world.now_ms() + rng.i64(STORM_MS / 2..STORM_MS));
    while sim.is_storming() {
        sleep(rng.i64(0..2 * GRACE_MS)).await;
        let (topic, partition) = (TOPICS[rng.usize(..3)].0, rng.u32(..PARTITIONS));
        let before = rng.u64(..=sim.model.lock().end_offset(topic, partition) * 2 / 3);
        sim.model.lock().allow_start(topic, partition, before);
        if let Err(error) = log.truncate(topic, partition, before).await {
            expect_passing(topic, &error);
        }
        if sim.world.now_ms() > doom_ms {
            log.delete_topic("doomed").await.unwrap_or_else(|error| expect_passing("doomed", &error));
        }
    }
}

/// Cuts an object short, and restores it some passes later. Nothing may be given up meanwhile.
pub async fn damage(sim: Sim, mut rng: Rng) {
    while sim.is_storming() {
        sleep(rng.i64(0..3 * GRACE_MS)).await;
        let mut objects = Vec::from_iter(sim.world.objects(Bucket::Standard));
        // The newest are the ones that are still needed.
        let prefix = ["wal/", "segments/"][rng.usize(..2)];
        objects.retain(|(key, _)| key.starts_with(prefix));
        objects.sort_by_key(|(key, _)| WalId::from_key(key).map(|id| -id.time_ms));
        let Some((key, body)) = rng.choice(objects.iter().take(if prefix == "wal/" { 3 } else { usize::MAX })) else {
            continue;
        };
        sim.world.set_object(Bucket::Standard, key, body.slice(..rng.usize(..body.len())));
        sleep(rng.i64(0..2 * GRACE_MS)).await;
        if sim.world.object(Bucket::Standard, key).is_some() {
            sim.world.set_object(Bucket::Standard, key, body.clone());
        }
    }
}

pub type Table = BTreeMap<(u32, Bytes), Bytes>;

/// Keeps a copy of the compacted topic, lagging by a good part of the tombstones' delay.
pub async fn follow_table(sim: Sim) -> Table {
    let (log, mut table, mut offsets) = (sim.log(), Table::new(), [0; PARTITIONS as usize]);
    while sim.world.now_ms() < wadi_sim::EPOCH_MS + 3 * STORM_MS {
        for (partition, offset) in (0..).zip(&mut offsets) {
            match fetch(&log, "table", partition, Position::Offset(*offset)).await {
                Ok(fetched) => {
                    for record in fetched.records().unwrap() {
                        let key = (partition, record.key.unwrap());
                        match record.value {
                            Some(value) => table.insert(key, value),
                            None => table.remove(&key),
                        };
                    }
                    *offset = fetched.next_offset;
                    sim.model.lock().observe("table", partition, &fetched, sim.world.now_ms());
                }
                Err(error) => assert!(error.retriable || error.code == Code::Damaged, "{error:?}"),
            }
        }
        sleep(GRACE_MS).await;
    }
    table
}
