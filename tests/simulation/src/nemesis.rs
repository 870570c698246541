//! What happens around the clients: crashes, freezes, changes of settings, lost zones and maintenance.
//!
//! Each runs until it is dropped.

use std::sync::atomic::Ordering;
use std::time::Duration;

use wadi_api::topic::{AlterOptions, Tier, TopicOptions, TopicSettings};
use wadi_core::FORMAT_LEVEL;
use wadi_core::format::BODY;
use wadi_maintain::Maintainer;
use wadi_sim::EXPRESS_ZONES;
use wadi_verify::TopicPlan;

use crate::cluster::Cluster;

pub const LONGEST_FREEZE: Duration = Duration::from_secs(3 * 3600);
pub const PACES_MS: [u64; 4] = [50, 250, 1_000, 3_000];
pub const TIERS: [Tier; 3] = [Tier::Standard, Tier::Inline, Tier::Express];

pub async fn disturb_instances(cluster: &Cluster, every_ms: u64) {
    loop {
        cluster.rest(every_ms).await;
        match cluster.below(4) {
            0 => cluster.replace_one().kill(),
            1 => cluster.replace_one().freeze(LONGEST_FREEZE / (1 + cluster.below(500) as u32)),
            _ => cluster.any_instance().freeze(Duration::from_millis(1 << cluster.below(15))),
        }
    }
}

pub async fn lose_zones(cluster: &Cluster) {
    loop {
        cluster.rest(40_000).await;
        let zone = cluster.below(EXPRESS_ZONES as u64) as usize;
        cluster.world.lose_zone(zone);
        cluster.rest(10_000).await;
        cluster.world.restore_zone(zone);
    }
}

pub async fn change_settings(cluster: &Cluster, topics: &[TopicPlan]) {
    for extra in 1.. {
        cluster.rest(20_000).await;
        let topic = topics[cluster.below(topics.len() as u64) as usize].clone();
        let settings = TopicSettings {
            tier: Some(TIERS[cluster.below(3) as usize]),
            ..TopicSettings::with_partitions(topic.partitions + extra)
        };
        // A change that fails half way is one more fault.
        let _ = cluster
            .call(|log| async move { log.alter_topic(&topic.name, &settings, AlterOptions::default()).await })
            .await;
    }
}

/// Raises the format level, gives topics paces of their own, and has instances stop holding writes.
pub async fn change_paces(cluster: &Cluster, topics: &[TopicPlan], every_ms: u64) {
    loop {
        cluster.rest(every_ms).await;
        let name = topics[cluster.below(topics.len() as u64) as usize].name.clone();
        let pace = Duration::from_millis(PACES_MS.get(cluster.below(5) as usize).copied().unwrap_or(0));
        let (options, change) = (TopicOptions::default().with_pace(pace), cluster.below(6));
        let _ = cluster
            .call(|log| async move {
                match change {
                    0 => log.stop_holding_writes(),
                    1 => drop(log.raise_format_level(FORMAT_LEVEL).await?),
                    _ => drop(log.alter_topic_with(&name, &options, AlterOptions::default()).await?),
                }
                Ok(())
            })
            .await;
    }
}

/// Passes overlap, and some freeze or die.
pub async fn maintain(cluster: &Cluster, every_ms: u64) {
    loop {
        cluster.rest(every_ms).await;
        let (instance, log) = cluster.start();
        let (deadline_ms, settings) = (log.env().now_ms() + 60_000, cluster.maintenance);
        tokio::spawn(async move { Maintainer::new(log, settings).run(deadline_ms).await });
        cluster.rest(1_000).await;
        match cluster.below(10) {
            0 => instance.kill(),
            1 => instance.freeze(Duration::from_millis(1 << (8 + cluster.below(10)))),
            _ => {}
        }
    }
}

/// No record may be the worse for it.
pub async fn damage_checkpoints(cluster: &Cluster, every_ms: u64) {
    loop {
        cluster.rest(every_ms).await;
        let checkpoints =
            Vec::from_iter(cluster.world.items().into_iter().filter(|(key, _)| key.pk.starts_with("checkpoint#")));
        if let Some((key, item)) = checkpoints.get(cluster.below(checkpoints.len() as u64 + 1) as usize) {
            cluster.has_damage.store(true, Ordering::SeqCst);
            cluster.world.set_item(key, item.clone().with(BODY, "damaged"));
        }
    }
}
