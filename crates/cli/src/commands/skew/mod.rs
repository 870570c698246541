mod heavy;
mod report;

use anyhow::Result;
use wadi_api::Error;
use wadi_api::record::ConsumedRecord;
use wadi_api::routing::{Route, Router};
use wadi_client::{ConsumerOptions, OutOfRange, Position};

use crate::connection::Connection;
use crate::{parse, terminal};
use heavy::HeavyKeys;

/// With up to this many keys, every count is exact.
const KEYS_TRACKED: usize = 200_000;
const EXAMPLES: usize = 5;

#[derive(clap::Args)]
pub struct Args {
    topic: String,
    /// Count records from this time on, such as 1h (ago) or 2026-01-31T12:00:00Z. The default is the whole topic
    #[arg(long, value_parser = parse::time, value_name = "TIME")]
    since: Option<i64>,
    /// Count only records from before this time
    #[arg(long, value_parser = parse::time, value_name = "TIME")]
    until: Option<i64>,
    /// How many keys to list
    #[arg(long, default_value_t = 10, value_name = "N")]
    top: usize,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Default, serde::Serialize)]
struct PartitionLoad {
    partition: u32,
    records: u64,
    bytes: u64,
    misplaced: u64,
}

struct Misplaced {
    partition: u32,
    offset: u64,
    key: Vec<u8>,
    home: u32,
}

struct Counts {
    router: Router,
    partitions: Vec<PartitionLoad>,
    keys: HeavyKeys,
    keyless: u64,
    examples: Vec<Misplaced>,
}

impl Counts {
    fn add(&mut self, ConsumedRecord { partition, record, .. }: &ConsumedRecord) {
        // A partition added since the settings were read is not counted.
        let Some(load) = self.partitions.get_mut(*partition as usize) else { return };
        let bytes = record.size() as u64;
        (load.records, load.bytes) = (load.records + 1, load.bytes + bytes);
        let Some(key) = self.router.partition_key(&record.into()) else { return self.keyless += 1 };
        self.keys.add(&key, bytes);
        if let Route::Partition(home) = self.router.route_key(Some(&key))
            && home != *partition
        {
            load.misplaced += 1;
            if self.examples.len() < EXAMPLES {
                self.examples.push(Misplaced { partition: *partition, offset: record.offset, key: key.into(), home });
            }
        }
    }
}

pub async fn run(args: Args, connection: &Connection) -> Result<()> {
    let window = args.since.unwrap_or(i64::MIN)..args.until.unwrap_or(i64::MAX);
    if window.is_empty() {
        return Err(Error::invalid("--since must be earlier than --until").into());
    }
    let client = connection.client().await?;
    let config = client.offsets(&args.topic).await?.summary.config;
    config.check_routable()?;
    let partitions =
        (0..config.partitions).map(|partition| PartitionLoad { partition, ..Default::default() }).collect();
    let keys = HeavyKeys::new(KEYS_TRACKED);
    let mut counts = Counts { router: Router::new(&config), partitions, keys, keyless: 0, examples: Vec::new() };

    let mut consumer = client.consumer(ConsumerOptions::default().stop_at_end(true).out_of_range(OutOfRange::Earliest));
    consumer.subscribe(&args.topic, args.since.map_or(Position::Earliest, Position::Timestamp)).await?;
    let bar = terminal::progress(Some(1));
    while !consumer.is_finished() {
        let records = consumer.poll().await?;
        // Producers set timestamps, so one outside the window can come at any offset.
        records.iter().filter(|read| window.contains(&read.record.timestamp)).for_each(|read| counts.add(read));
        bar.set_length(bar.position() + records.len() as u64 + consumer.lag());
        bar.inc(records.len() as u64);
        bar.set_message(terminal::counted(bar.position(), "record"));
    }
    bar.finish_and_clear();
    if args.json { report::json(&args, &counts) } else { report::text(&args, &counts) }
}
