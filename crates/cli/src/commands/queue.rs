use std::time::Duration;

use anyhow::Result;
use wadi_api::queue::{QueuePartition, QueueSettings, QueueSummary};
use wadi_client::Position;

use crate::connection::Connection;
use crate::parse;
use crate::terminal::{count, print_json, print_table, span};

pub type Args = super::WithJson<Action>;

#[derive(clap::Subcommand)]
pub enum Action {
    /// Make a queue that reads a topic
    Create {
        queue: String,
        #[arg(long)]
        topic: String,
        /// Where to start: earliest, latest, or a time such as 15m (ago)
        #[arg(long, default_value = "earliest", value_parser = parse::position)]
        from: Position,
        #[command(flatten)]
        settings: Settings,
    },
    /// List the queues
    List,
    /// Show a queue's settings, and what is waiting in each partition
    Describe { queue: String },
    /// Change a queue's settings
    Alter {
        queue: String,
        #[command(flatten)]
        settings: Settings,
    },
    /// Delete a queue. Its topic and its dead letters stay
    Delete { queue: String },
}

#[derive(clap::Args)]
pub struct Settings {
    /// How long a worker has for a record, unless it renews the lock [a new queue's default: 30s]
    #[arg(long, value_parser = parse::lease, value_name = "DURATION")]
    lock: Option<Duration>,
    /// How often a record is delivered before it is dead-lettered [a new queue's default: 5]
    #[arg(long, value_name = "N")]
    max_deliveries: Option<u8>,
    /// An existing topic for dead letters [a new queue's default: QUEUE.dead, made with the queue]
    #[arg(long, value_name = "TOPIC")]
    dead_letter_topic: Option<String>,
}

impl Settings {
    fn of(self, topic: String, from: Position) -> QueueSettings {
        let Self { lock, max_deliveries, dead_letter_topic } = self;
        let lock_ms = lock.map(|lock| lock.as_millis() as u64);
        QueueSettings { topic, from: from.into(), lock_ms, max_deliveries, dead_letter_topic }
    }
}

pub async fn run(args: Args, connection: &Connection) -> Result<()> {
    let client = connection.client().await?;
    let (queue, settings) = match args.action {
        Action::Create { queue, topic, from, settings } => (queue, settings.of(topic, from)),
        Action::Alter { queue, settings } => {
            let topic = client.describe_queue(&queue).await?.summary.topic;
            (queue, settings.of(topic, Position::Earliest))
        }
        Action::List if args.json => return print_json(&serde_json::json!({ "queues": client.list_queues().await? })),
        Action::List => return print_queues(client.list_queues().await?),
        Action::Describe { queue } if args.json => return print_json(&client.describe_queue(&queue).await?),
        Action::Describe { queue } => {
            let described = client.describe_queue(&queue).await?;
            print_queues([described.summary])?;
            outln!("")?;
            let row = |one: QueuePartition| {
                let [partition, offset, end] =
                    [one.partition.into(), one.offset, one.end_offset].map(|at| at.to_string());
                [partition, offset, end, count(one.waiting), count(one.locked), count(one.dying)]
            };
            let header = [">PARTITION", ">OFFSET", ">END", ">WAITING", ">LOCKED", ">DYING"];
            return print_table(header, described.partitions.into_iter().map(row));
        }
        Action::Delete { queue } => {
            client.delete_queue(&queue).await?;
            note!("Deleted {queue}.");
            return Ok(());
        }
    };
    let summary = client.put_queue(&queue, &settings).await?;
    if args.json { print_json(&summary) } else { print_queues([summary]) }
}

fn print_queues(queues: impl IntoIterator<Item = QueueSummary>) -> Result<()> {
    let row = |queue: QueueSummary| {
        [queue.name, queue.topic, span(queue.lock_ms as i64), queue.max_deliveries.to_string(), queue.dead_letter_topic]
    };
    print_table(["NAME", "TOPIC", "LOCK", ">DELIVERIES", "DEAD LETTERS"], queues.into_iter().map(row))
}
