mod settings;
mod show;

use anyhow::Result;
use wadi_api::Error;
use wadi_api::fetch::{FetchRequest, PartitionRequest};
use wadi_api::topic::{AlterOptions, TopicConfig, TopicSettings};
use wadi_client::{Client, Position};

use crate::connection::Connection;
use crate::parse;
use crate::terminal::{counted, print_json};
use settings::Settings;

pub type Args = super::WithJson<Action>;

#[derive(clap::Subcommand)]
pub enum Action {
    /// Create a topic, unless it exists with just these settings
    Create {
        name: String,
        #[command(flatten)]
        settings: Settings,
    },
    /// List the topics
    List,
    /// Show a topic's settings and offsets
    Describe { name: String },
    /// Change a topic's settings. Key rules and map entries are added to those that it has
    Alter {
        name: String,
        /// Accept that keys move to other partitions
        #[arg(long)]
        force: bool,
        /// Change nothing, and say what share of recent keys would move
        #[arg(long)]
        dry_run: bool,
        #[command(flatten)]
        settings: Settings,
    },
    /// Delete a topic and all its records
    Delete { name: String },
    /// Delete a topic's older records
    Truncate(Truncate),
}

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
    /// Keep from the first record with this time or a later one
    #[arg(long, group = "point", value_parser = parse::time, value_name = "TIME")]
    before_time: Option<i64>,
    /// Keep nothing
    #[arg(long, group = "point")]
    all: bool,
    /// Change nothing, and say what would go
    #[arg(long)]
    dry_run: bool,
}

pub async fn run(args: Args, connection: &Connection) -> Result<()> {
    let client = connection.client().await?;
    match args.action {
        Action::Create { name, settings } => {
            let (topic, is_new) = client.ensure_topic(&name, &settings.over(&TopicConfig::default())?).await?;
            if args.json {
                return print_json(&topic);
            }
            let partitions = counted(topic.summary.config.partitions.into(), "partition");
            note!("{} {name}, with {partitions}.", if is_new { "Created" } else { "There is already a topic" });
            Ok(())
        }
        Action::List if args.json => print_json(&serde_json::json!({ "topics": client.list_topics().await? })),
        Action::List => show::list(&client.list_topics().await?),
        Action::Describe { name } if args.json => print_json(&client.describe_topic(&name).await?),
        Action::Describe { name } => show::describe(&client.describe_topic(&name).await?),
        Action::Alter { name, force, dry_run, settings } => {
            let before = client.describe_topic(&name).await?.summary.config;
            let settings = settings.over(&before)?;
            if settings == TopicSettings::default() {
                return Err(Error::invalid("name a setting to change; `wadi topic alter --help` lists them").into());
            }
            let altered = client.alter_topic(&name, &settings, AlterOptions { force, dry_run }).await?;
            if args.json { print_json(&altered) } else { show::altered(&before, &altered) }
        }
        Action::Delete { name } => {
            client.delete_topic(&name).await?;
            note!("Deleted {name}.");
            Ok(())
        }
        Action::Truncate(truncation) => truncate(&client, truncation, args.json).await,
    }
}

async fn truncate(client: &Client, args: Truncate, json: bool) -> Result<()> {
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
    if let Some(position) = args.before_time.map(Position::Timestamp) {
        let ask =
            partitions.iter().map(|at| PartitionRequest { topic: name.clone(), partition: at.partition, position });
        let replies = client.fetch(&FetchRequest { max_records: 0, ..FetchRequest::new(ask.collect()) }).await?;
        points = replies.into_iter().map(|reply| Ok(reply.result?.offset)).collect::<Result<_>>()?;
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
