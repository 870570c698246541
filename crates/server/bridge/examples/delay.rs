//! Models the delay from a produce's acknowledgement to a long poll's reply, and to the bridge's call to the stream.
//!
//! The stores are simulated, with published latencies. Neither the network to a consumer nor Kinesis is in the model.

use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use wadi_api::fetch::{FetchRequest, Position};
use wadi_api::produce::Append;
use wadi_api::topic::TopicSettings;
use wadi_api::{NewRecord, Result};
use wadi_bridge::Bridge;
use wadi_core::{Log, Options};
use wadi_fanout::aggregate::unpack;
use wadi_fanout::stream::{Entry, Sink};
use wadi_sim::{Latency, World};

const RECORDS: usize = 2_000;
const EVERY_MS: i64 = 100;

/// When each record arrived.
struct Times(World, Mutex<Vec<i64>>);

impl Times {
    fn note(&self, records: usize) {
        self.1.lock().extend(vec![self.0.now_ms(); records]);
    }
}

#[async_trait]
impl Sink for Times {
    fn name(&self) -> &str {
        "model"
    }

    async fn put(&self, entries: Vec<Entry>) -> Result<Vec<Result<()>>> {
        Ok(entries.into_iter().map(|entry| unpack(entry.data).map(|parts| self.note(parts.len()))).collect())
    }
}

async fn pull(log: Log, times: Arc<Times>) -> Result<()> {
    let mut offset = 0;
    loop {
        let request = FetchRequest { wait_ms: 20_000, ..FetchRequest::one("t", 0, Position::Offset(offset)) };
        let next_offset = log.fetch(&request).await?.remove(0).result?.next_offset;
        times.note((next_offset - offset) as usize);
        offset = next_offset;
    }
}

async fn model(pushed: bool) -> Result<()> {
    let world = World::new(1);
    world.set_latency(Latency::aws());
    let [log, reader] = [(); 2].map(|()| Log::new(world.env(), Options::default()));
    log.create_topic("t", &TopicSettings { fanout: Some(true), ..TopicSettings::default() }).await?;
    let times = Arc::new(Times(world.clone(), Mutex::default()));
    if pushed {
        let bridge = Bridge::new(reader, times.clone(), wadi_bridge::Options::default());
        tokio::spawn(async move { bridge.serve().await });
    } else {
        tokio::spawn(pull(reader, times.clone()));
    }
    let mut acknowledged = Vec::new();
    for _ in 0..RECORDS {
        log.produce(&Append::records("t", [NewRecord::new("1")])).await?;
        acknowledged.push(world.now_ms());
        log.env().sleep_about_ms(EVERY_MS).await;
    }
    log.env().sleep_ms(2_000).await;
    let mut delays: Vec<_> = times.1.lock().iter().zip(&acknowledged).map(|(arrived, acked)| arrived - acked).collect();
    delays.sort();
    let rate = RECORDS as f64 * 1000.0 / (acknowledged[RECORDS - 1] - acknowledged[0]) as f64;
    let (name, p50, p99) =
        (if pushed { "bridge" } else { "long poll" }, delays[RECORDS / 2], delays[RECORDS * 99 / 100]);
    println!("{name}: P50 {p50} ms, P99 {p99} ms, at {rate:.1} produces a second");
    Ok(())
}

fn main() -> Result<()> {
    [false, true].into_iter().try_for_each(|pushed| wadi_sim::run(model(pushed)))
}
