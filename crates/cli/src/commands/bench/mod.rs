//! Open-loop load on a deployment.
//!
//! Each record is due at a fixed moment, and is timed from then. So a stall counts against every record that it holds
//! up, not just the one that met it.

mod load;
mod report;

use std::time::Duration;

use anyhow::{Result, ensure};
use tokio::time::Instant;
use wadi_api::topic::{Tier, TopicOptions, TopicSettings};
use wadi_api::{Error, limits};

use crate::connection::Connection;
use crate::{exit, parse, terminal};
use load::{Load, STAMP_BYTES};

/// If the run is killed, its records still go.
const RETENTION_MS: i64 = 60 * 60 * 1000;

#[derive(Clone, clap::Args)]
pub struct Args {
    /// Records a second, from all producers together
    #[arg(long, default_value_t = 1000, value_parser = clap::value_parser!(u32).range(1..), value_name = "N")]
    rate: u32,
    /// The size of each record. Its bytes are random, and are sent uncompressed
    #[arg(long, default_value = "1KB", value_parser = record_size, value_name = "SIZE")]
    record_size: usize,
    /// How long to measure
    #[arg(long, default_value = "10s", value_parser = parse::duration, value_name = "DURATION")]
    duration: Duration,
    /// How long to send before measuring
    #[arg(long, default_value = "2s", value_parser = parse::duration, value_name = "DURATION")]
    warm_up: Duration,
    /// Producers, each with requests of its own
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=1000), value_name = "N")]
    producers: u32,
    /// Consumers, each of which reads every record
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u32).range(..=1000), value_name = "N")]
    consumers: u32,
    /// How long a record waits for others to share its request. Unless it is given, a topic's pace above 0 decides
    /// [default: 100ms]
    #[arg(long, value_parser = parse::duration, value_name = "DURATION")]
    linger: Option<Duration>,
    /// Write to this existing topic, and leave the records there. Otherwise a topic is made, and deleted afterwards
    #[arg(long, conflicts_with_all = ["partitions", "journals", "tier", "pace"])]
    topic: Option<String>,
    /// The new topic's partitions
    #[arg(long, default_value_t = 8, value_name = "N")]
    partitions: u32,
    /// The new topic's journals
    #[arg(long, default_value_t = 1, value_name = "N")]
    journals: u32,
    /// The new topic's tier: standard, express or inline
    #[arg(long, default_value = "standard", value_parser = parse::named::<Tier>)]
    tier: Tier,
    /// The new topic's pace. Without it, the deployment's
    #[arg(long, value_parser = parse::pace, value_name = "DURATION")]
    pace: Option<Duration>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

fn record_size(text: &str) -> Result<usize, String> {
    let bytes = usize::try_from(parse::size(text)?).ok();
    let fits = bytes.filter(|bytes| (STAMP_BYTES..=limits::RECORD_BYTES).contains(bytes));
    fits.ok_or_else(|| format!("a record must have from {STAMP_BYTES} bytes to 1MiB"))
}

pub async fn run(args: Args, connection: &Connection) -> Result<()> {
    let due_by = |time: Duration| (time.as_secs_f64() * f64::from(args.rate)).ceil() as u64;
    let measured = due_by(args.warm_up)..due_by(args.warm_up + args.duration);
    ensure!(!measured.is_empty(), Error::invalid("no record would be due within --duration at this --rate"));

    let client = connection.client().await?;
    let id = client.random();
    let topic = args.topic.clone().unwrap_or_else(|| format!("wadi-bench-{id:016x}"));
    if args.topic.is_none() {
        let settings = TopicSettings {
            journals: Some(args.journals),
            tier: Some(args.tier),
            retention_ms: Some(RETENTION_MS),
            ..TopicSettings::with_partitions(args.partitions)
        };
        let options = args.pace.into_iter().fold(settings.into(), TopicOptions::with_pace);
        client.ensure_topic_with(&topic, &options).await?;
    }
    // Asking for the pace would have `wadi dev` create a topic that was mistyped.
    client.describe_topic(&topic).await?;
    let pace = client.pace(&topic).await?;
    let interrupt = exit::interrupt();
    let time = terminal::span((args.warm_up + args.duration).as_millis() as i64);
    note!(
        "Sending {} a second to {} for {time}",
        terminal::counted(args.rate.into(), "record"),
        terminal::safe(&topic)
    );
    let (patience, start) = (connection.retry_for, Instant::now());
    let load =
        Load { args: args.clone(), client: client.clone(), id, topic: topic.clone(), measured, patience, pace, start };
    let report = tokio::select! { report = load.run() => report, stopped = interrupt => Err(stopped.into()) };
    if args.topic.is_none()
        && let Err(error) = client.retrying_for(Duration::from_secs(5)).delete_topic(&topic).await
    {
        note!("warning: topic {topic} was not deleted: {}", terminal::safe(error.to_string()));
    }
    let report = report?;
    if args.json { terminal::print_json(&report) } else { report.print() }?;
    report.verdict()
}
