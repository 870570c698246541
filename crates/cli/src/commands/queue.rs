use std::time::Duration;

use anyhow::Result;
use wadi_api::queue::{QueueOptions, QueueStatus};
use wadi_client::Position;

use super::backlog;
use crate::connection::Connection;
use crate::parse;
use crate::terminal::{print_json, print_table, span};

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
    /// Deliver a queue's dead-lettered records again, to that queue alone
    Redrive { queue: String },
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
    /// How long a released record waits, which doubles with each delivery up to 5m [a new queue's default: 0s]
    #[arg(long, value_parser = parse::duration, value_name = "DURATION")]
    backoff: Option<Duration>,
    /// An existing topic for dead letters [a new queue's default: QUEUE.dead, made with the queue]
    #[arg(long, value_name = "TOPIC")]
    dead_letter_topic: Option<String>,
}

impl Settings {
    fn of(self, topic: String, from: Position) -> QueueOptions {
        let (mut options, ms) = (QueueOptions::default(), |duration: Duration| duration.as_millis() as u64);
        (options.topic, options.from) = (topic, from.into());
        (options.lock_ms, options.backoff_ms) = (self.lock.map(ms), self.backoff.map(ms));
        (options.max_deliveries, options.dead_letter_topic) = (self.max_deliveries, self.dead_letter_topic);
        options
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
        Action::List => {
            let queues = client.list_queue_statuses().await?;
            return if args.json { print_json(&serde_json::json!({ "queues": queues })) } else { print_queues(queues) };
        }
        Action::Describe { queue } if args.json => return print_json(&client.queue_status(&queue).await?),
        Action::Describe { queue } => {
            let mut status = client.queue_status(&queue).await?;
            let partitions = std::mem::take(&mut status.partitions);
            print_queues([status])?;
            outln!("")?;
            return backlog::print_partitions(partitions);
        }
        Action::Redrive { queue } => {
            let before = client.queue_status(&queue).await?.backlog;
            return backlog::redrive(before, args.json, async || client.redrive_queue(&queue).await).await;
        }
        Action::Delete { queue } => {
            client.delete_queue(&queue).await?;
            note!("Deleted {queue}.");
            return Ok(());
        }
    };
    let status = client.put_queue_with(&queue, &settings).await?;
    if args.json { print_json(&status) } else { print_queues([status]) }
}

fn print_queues(queues: impl IntoIterator<Item = QueueStatus>) -> Result<()> {
    let row = |status: QueueStatus| {
        let (queue, [lag, oldest, dead]) = (status.summary, backlog::cells(status.backlog));
        let [lock, backoff] = [queue.lock_ms, status.backoff_ms].map(|ms| span(ms as i64));
        let deliveries = queue.max_deliveries.to_string();
        [queue.name, queue.topic, lock, deliveries, queue.dead_letter_topic, backoff, lag, oldest, dead]
    };
    let header = ["NAME", "TOPIC", "LOCK", ">DELIVERIES", "DEAD LETTERS", "BACKOFF", ">LAG", "OLDEST", ">DEAD"];
    print_table(header, queues.into_iter().map(row))
}
