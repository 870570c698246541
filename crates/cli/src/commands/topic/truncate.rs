use anyhow::Result;
use futures::{StreamExt, TryStreamExt};
use wadi_api::Error;
use wadi_api::fetch::{FetchRequest, PartitionRequest};
use wadi_client::{Call, Client, Function, Position};

use super::show;
use crate::parse;
use crate::terminal::{counted, print_json};

const PARALLEL_PARTITIONS: usize = 8;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("point").required(true))]
pub struct Truncate {
    name: String,
    /// Only in these partitions
    #[arg(long, short, value_delimiter = ',', value_name = "N")]
    partition: Vec<u32>,
    /// The first offset to keep
    #[arg(long, group = "point", requires = "partition", value_name = "OFFSET")]
    before: Option<u64>,
    /// Keep from the first record with this time or a later one. One with no timestamp has the time of its append
    #[arg(long, group = "point", value_parser = parse::time, value_name = "TIME")]
    before_time: Option<i64>,
    /// Keep nothing
    #[arg(long, group = "point")]
    all: bool,
    /// Change nothing, and say what would go
    #[arg(long)]
    dry_run: bool,
}

pub async fn truncate(client: &Client, args: Truncate, json: bool) -> Result<()> {
    let (name, topic) = (&args.name, client.describe_topic(&args.name).await?);
    let count = topic.summary.config.partitions;
    if let Some(partition) = args.partition.iter().find(|partition| **partition >= count) {
        return Err(Error::unknown_partition(name, *partition, count).into());
    }
    let mut partitions = topic.partitions;
    partitions.retain(|offsets| args.partition.is_empty() || args.partition.contains(&offsets.partition));
    let mut points: Vec<u64> = partitions.iter().map(|offsets| args.before.unwrap_or(offsets.end_offset)).collect();
    // Checked first, so that a mistake deletes from no partition rather than from some.
    if let Some(short) = partitions.iter().find(|offsets| args.before > Some(offsets.end_offset)) {
        let detail =
            format!("partition {} ends at offset {}; --all deletes everything", short.partition, short.end_offset);
        return Err(Error::new(wadi_api::Code::OffsetOutOfRange, detail).into());
    }
    if let Some(time_ms) = args.before_time {
        let position = Position::Timestamp(time_ms);
        let ask =
            partitions.iter().map(|at| PartitionRequest { topic: name.clone(), partition: at.partition, position });
        let replies = client.fetch(&FetchRequest { max_records: 0, ..FetchRequest::new(ask.collect()) }).await?;
        let found = replies.into_iter().map(|reply| async move {
            keep_untimed(client, name, reply.partition, time_ms, reply.result?.offset).await
        });
        points = futures::stream::iter(found).buffered(PARALLEL_PARTITIONS).try_collect().await?;
    }
    let mut dropped = 0;
    for (offsets, point) in partitions.iter_mut().zip(points).filter(|(offsets, point)| *point > offsets.start_offset) {
        dropped += point - offsets.start_offset;
        offsets.start_offset = point;
        if !args.dry_run {
            *offsets = client.truncate(name, offsets.partition, point).await?;
        }
    }
    note!("{} {} of {name}.", if args.dry_run { "Would delete" } else { "Deleted" }, counted(dropped, "offset"));
    if json { print_json(&serde_json::json!({ "partitions": partitions })) } else { show::offsets(&partitions) }
}

/// A search by time passes over records that have no timestamp. Those count as old only if they were appended in time.
async fn keep_untimed(client: &Client, topic: &str, partition: u32, time_ms: i64, point: u64) -> Result<u64> {
    #[derive(serde::Deserialize)]
    struct Found {
        next_offset: u64,
    }
    let call = Call::get(Function::Fetch, &["topics", topic, "partitions", &partition.to_string(), "records"]);
    let Found { mut next_offset } =
        client.call_json(call.query("appended_since", time_ms).query("max_records", 0)).await?;
    while next_offset < point {
        let request = FetchRequest::one(topic, partition, Position::Offset(next_offset));
        let fetched = client.fetch(&request).await?.remove(0).result?;
        let mut records = fetched.reader();
        while let Some(record) = records.next_record()?.filter(|record| record.offset < point) {
            if record.timestamp < 0 {
                note!(
                    "note: partition {partition} is kept from offset {}, which is recent and has no timestamp",
                    record.offset
                );
                return Ok(record.offset);
            }
        }
        next_offset = fetched.next_offset;
    }
    Ok(point)
}
