//! One HTTP load generator for Wadi and the systems that it is compared with.

mod system;

use std::num::NonZeroUsize;
use std::time::Duration;

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};
use serde::Serialize;
use tokio::time::Instant;

use crate::Percentiles;
pub use system::System;
use system::Target;

#[derive(clap::Args)]
pub struct Args {
    #[arg(value_enum)]
    system: System,
    url: String,
    #[arg(value_enum)]
    phase: Phase,
    /// Partitions, or streams
    #[arg(long, default_value_t = 4)]
    streams: u32,
    /// Records of 1,000 random bytes in each request
    #[arg(long, default_value_t = 1000)]
    records: usize,
    /// Requests in all. A read expects as many as were appended
    #[arg(long)]
    requests: u64,
    /// Appends in flight
    #[arg(long, default_value = "16")]
    concurrency: NonZeroUsize,
    /// Start this many appends a second, however many are in flight, and time each from when it was due
    #[arg(long)]
    rate: Option<f64>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Phase {
    Create,
    Append,
    /// One reader for each stream, from its start
    Read,
}

#[derive(Serialize)]
pub struct Figures {
    mb_per_second: f64,
    latency_ms: Percentiles,
}

pub async fn run(args: &Args) -> Result<Figures> {
    let target = Target::new(args.system, &args.url, args.streams, args.records)?;
    let start = Instant::now();
    let times = match (args.phase, args.rate) {
        (Phase::Create, _) => target.create().await.map(|()| Vec::new())?,
        (Phase::Append, Some(rate)) => append_at_rate(&target, args.requests, rate).await?,
        (Phase::Append, None) => append_flat_out(&target, args).await?,
        (Phase::Read, _) => read(&target, args).await?,
    };
    let bytes = args.requests as f64 * (args.records * system::RECORD_BYTES) as f64;
    let latency_ms = times.iter().map(|time| time.as_secs_f64() * 1000.0).collect();
    Ok(Figures { mb_per_second: bytes / 1e6 / start.elapsed().as_secs_f64(), latency_ms })
}

async fn append_at_rate(target: &Target, requests: u64, rate: f64) -> Result<Vec<Duration>> {
    let (start, mut appends) = (Instant::now(), tokio::task::JoinSet::new());
    for number in 0..requests {
        let (due, target) = (start + Duration::from_secs_f64(number as f64 / rate), target.clone());
        tokio::time::sleep_until(due).await;
        appends.spawn(async move { target.append(number).await.map(|()| due.elapsed()) });
    }
    appends.join_all().await.into_iter().collect()
}

async fn append_flat_out(target: &Target, args: &Args) -> Result<Vec<Duration>> {
    let append = async |number| {
        let start = Instant::now();
        target.append(number).await.map(|()| start.elapsed())
    };
    stream::iter(0..args.requests).map(append).buffer_unordered(args.concurrency.get()).try_collect().await
}

async fn read(target: &Target, args: &Args) -> Result<Vec<Duration>> {
    let reader = async |stream: u32| {
        let end = (args.requests - u64::from(stream)).div_ceil(args.streams.into()) * args.records as u64;
        let (mut times, mut offset) = (Vec::new(), 0);
        while offset < end {
            let start = Instant::now();
            let records = target.read(stream, offset).await?;
            ensure!(records > 0, "stream {stream} ends at {offset}, though {end} records were acknowledged");
            times.push(start.elapsed());
            offset += records;
        }
        Ok(times)
    };
    Ok(try_join_all((0..args.streams).map(reader)).await?.concat())
}
