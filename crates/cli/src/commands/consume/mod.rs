mod exec;
mod shared;

use anyhow::Result;
use wadi_client::{ConsumerOptions, OutOfRange, Position};

use crate::connection::Connection;
use crate::output::OutputOptions;
use crate::parse;

#[derive(Clone, Copy, clap::ValueEnum)]
enum Reset {
    Fail,
    Earliest,
    Latest,
}

#[derive(clap::Args)]
pub struct Args {
    topic: String,
    /// Where to start: earliest, latest, or a time such as 15m (ago) or 2026-01-31T12:00:00Z
    #[arg(long, default_value = "earliest", value_parser = parse::position)]
    from: Position,
    /// Read only these partitions
    #[arg(long, short, value_delimiter = ',', value_name = "N")]
    partition: Vec<u32>,
    /// Start at this offset
    #[arg(long, requires = "partition", conflicts_with = "from")]
    offset: Option<u64>,
    /// Exit on reaching the end offsets seen at the start
    #[arg(long)]
    until_end: bool,
    /// Exit after this many records
    #[arg(long, short = 'n', value_name = "N")]
    max_records: Option<usize>,
    /// What to do if the next offset is no longer, or not yet, in the log
    #[arg(long, value_enum, default_value = "fail")]
    out_of_range: Reset,
    #[command(flatten)]
    output: OutputOptions,
    #[command(flatten)]
    sharing: shared::Sharing,
}

pub async fn run(args: Args, connection: &Connection) -> Result<()> {
    if let Some(group) = &args.sharing.group {
        return shared::from_group(&args, group, &connection.client().await?).await;
    }
    if let Some(queue) = &args.sharing.queue {
        return shared::from_queue(&args, queue, &connection.client().await?).await;
    }
    let options = ConsumerOptions::default().stop_at_end(args.until_end).out_of_range(match args.out_of_range {
        Reset::Fail => OutOfRange::Fail,
        Reset::Earliest => OutOfRange::Earliest,
        Reset::Latest => OutOfRange::Latest,
    });
    let mut consumer = connection.client().await?.consumer(options);
    let from = args.offset.map_or(args.from, Position::Offset);
    if args.partition.is_empty() {
        consumer.subscribe(&args.topic, from).await?;
    }
    args.partition.iter().for_each(|partition| consumer.assign(&args.topic, *partition, from));

    let mut left = args.max_records.unwrap_or(usize::MAX);
    while left > 0 && !consumer.is_finished() {
        let records = consumer.poll().await?;
        args.output.print(records.iter().take(left))?;
        left = left.saturating_sub(records.len());
    }
    Ok(())
}
