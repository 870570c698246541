//! Consuming as one of several: in a group, or from a queue. A record counts as done once stdout has taken it.

use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Result;
use wadi_api::queue::{QueueSettings, Receive, Settle};
use wadi_client::{Client, ConsumedRecord, Error, GroupConsumer, GroupEvent, GroupOptions, QueueRecord};

use super::Args;
use super::exec::Exec;
use crate::exit::{Interrupted, interrupt};
use crate::output::OutputOptions;
use crate::parse;
use crate::terminal::{counted, safe};

/// Small enough that a slow reader's progress is committed as it goes.
const PRINT_RECORDS: usize = 500;
const QUEUE_WAIT_MS: u64 = 2_000;
/// After Ctrl-C, how long a write to stdout may take to finish, so that its records are not repeated.
const PRINT_GRACE: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Sharing")]
pub struct Sharing {
    /// Share the partitions with this group's other members, and go on from where the group left off
    #[arg(long, short, group = "shared", conflicts_with_all = ["partition", "offset", "out_of_range"])]
    pub group: Option<String>,
    /// Share the records with this queue's other workers. A queue that does not exist is created
    #[arg(long, group = "shared", conflicts_with_all = ["partition", "offset", "out_of_range"])]
    pub queue: Option<String>,
    /// Run this shell command for each record, with the value on its stdin and the rest in WADI_RECORD_* variables.
    /// Exit 0 accepts the record, 65 dead-letters it, and any other code has it tried again after a backoff
    #[arg(long, requires = "queue", conflicts_with_all = ["group", "output", "format"], value_name = "COMMAND")]
    #[arg(value_parser = command)]
    exec: Option<String>,
    /// A name in the group. A restart under it takes over without waiting out the lease
    #[arg(long, requires = "group", conflicts_with = "queue", value_name = "NAME")]
    member: Option<String>,
    /// How long the others wait for this process if it dies [default: 30s, or the queue's lock time]
    #[arg(long, requires = "shared", value_parser = parse::lease, value_name = "DURATION")]
    lease: Option<Duration>,
}

/// An empty one, as from a variable that is not set, would accept every record.
fn command(text: &str) -> Result<String, &'static str> {
    (!text.trim().is_empty()).then(|| text.into()).ok_or("the command is empty")
}

pub type Stop<'a> = Pin<&'a mut (dyn Future<Output = Interrupted> + Send)>;

/// Prints on another thread, so that a full pipe stops neither heartbeats nor Ctrl-C.
///
/// Says whether the records were printed, and whether to stop.
async fn print(output: OutputOptions, records: Vec<ConsumedRecord>, stop: &mut Stop<'_>) -> (bool, Result<()>) {
    let mut printing = tokio::task::spawn_blocking(move || output.print(&records));
    tokio::select! {
        printed = &mut printing => {
            let printed = printed.unwrap_or_else(|panic| Err(panic.into()));
            (printed.is_ok(), printed)
        }
        interrupted = stop => {
            (matches!(tokio::time::timeout(PRINT_GRACE, printing).await, Ok(Ok(Ok(())))), Err(interrupted.into()))
        }
    }
}

pub async fn from_group(args: &Args, group: &str, client: &Client) -> Result<()> {
    // Leaving gives up records that were fetched and never printed, which is no loss.
    let is_leaving = Arc::new(AtomicBool::new(false));
    let is_quiet = is_leaving.clone();
    let listener = move |event| {
        if !is_quiet.load(Ordering::Relaxed) {
            report(event);
        }
    };
    let mut options = GroupOptions::default().from(args.from).stop_at_end(args.until_end).on_event(listener);
    if let Some(member) = &args.sharing.member {
        options = options.member(member);
    }
    if let Some(lease) = args.sharing.lease {
        options = options.lease(lease);
    }
    if let Some(records) = args.max_records {
        options = options.max_records(records);
    }
    let mut consumer = client.group_consumer(group, [&args.topic], options);
    let outcome = follow(args, &mut consumer, &mut (pin!(interrupt()) as Stop)).await;
    // If the server is out of reach, leaving would only fail again, as slowly.
    if outcome.as_ref().is_err_and(|error| error.downcast_ref().is_some_and(|error: &Error| error.retriable)) {
        return outcome;
    }
    is_leaving.store(true, Ordering::Relaxed);
    tokio::select! {
        closed = consumer.close() => outcome.and(closed.map_err(Into::into)),
        interrupted = interrupt() => Err(interrupted.into()),
    }
}

async fn follow(args: &Args, consumer: &mut GroupConsumer, stop: &mut Stop<'_>) -> Result<()> {
    let mut left = args.max_records.unwrap_or(usize::MAX);
    while left > 0 && !consumer.is_finished() {
        let mut records = tokio::select! {
            records = consumer.poll() => records?,
            interrupted = &mut *stop => return Err(interrupted.into()),
        };
        records.truncate(left);
        for chunk in records.chunks(PRINT_RECORDS) {
            let owned: Vec<_> = chunk.iter().filter(|record| !record.is_lost()).collect();
            let copies = owned.iter().map(|record| ConsumedRecord::clone(record)).collect();
            let (is_printed, outcome) = print(args.output, copies, stop).await;
            owned.iter().filter(|_| is_printed).for_each(|record| record.ack());
            left -= owned.len();
            outcome?;
        }
    }
    Ok(())
}

fn report(event: GroupEvent) {
    match event {
        GroupEvent::Idle => note!("The group has more members than partitions; standing by."),
        GroupEvent::Expired(gone) => note!(
            "warning: {} of partition {} of {} had been deleted before the group got there",
            counted(gone.next_offset - gone.offset, "record"),
            gone.partition,
            safe(gone.topic)
        ),
        GroupEvent::Lost(topic, partitions) => note!(
            "warning: lost {} of {} with records uncommitted, which will be delivered again: {partitions:?}",
            counted(partitions.len() as u64, "partition"),
            safe(&*topic)
        ),
        event => tracing::debug!(?event, "the assignment changed"),
    }
}

pub async fn from_queue(args: &Args, queue: &str, client: &Client) -> Result<()> {
    let settings = QueueSettings { topic: args.topic.clone(), from: args.from.into(), ..QueueSettings::default() };
    let queue_has_backoff = client.put_queue_with(queue, &settings.into()).await?.backoff_ms > 0;
    let exec = args.sharing.exec.as_deref().map(|command| Exec { client, queue, queue_has_backoff, command });
    // Handing back a record counts as a delivery, so none is taken before its command can start.
    let most = if exec.is_some() { 1 } else { PRINT_RECORDS };
    let ends = match args.until_end {
        true => Some(client.describe_queue(queue).await?.partitions),
        false => None,
    };
    let stop: &mut Stop = &mut (pin!(interrupt()) as Stop);
    let (mut left, mut worker) = (args.max_records.unwrap_or(usize::MAX), client.queue_worker(queue));
    let mut wait_ms = 0;
    while left > 0 {
        let lock_ms = args.sharing.lease.map(|lease| lease.as_millis() as u64);
        let receive = Receive { max_records: Some(left.min(most)), wait_ms, lock_ms, ..Receive::default() };
        let records = tokio::select! {
            records = worker.receive(&receive) => records?,
            interrupted = &mut *stop => return Err(interrupted.into()),
        };
        left = left.saturating_sub(records.len());
        match exec.as_ref().zip(records.first()) {
            Some((exec, record)) => exec.work_off(record, stop).await?,
            None => work_off(args, queue, client, &records, stop).await?,
        }
        // The server finishes a receive whose caller has gone, so a short wait strands fewer records after Ctrl-C.
        wait_ms = if records.is_empty() { QUEUE_WAIT_MS } else { 0 };

        let Some(ends) = &ends else { continue };
        let is_past =
            |one: &QueueRecord| ends.get(one.partition as usize).is_none_or(|end| one.record.offset >= end.end_offset);
        if records.is_empty() || records.iter().any(is_past) {
            let now = client.describe_queue(queue).await?.partitions;
            if ends.iter().zip(now).all(|(end, now)| now.offset >= end.end_offset.min(now.end_offset)) {
                break;
            }
        }
    }
    Ok(())
}

async fn work_off(
    args: &Args,
    queue: &str,
    client: &Client,
    records: &[QueueRecord],
    stop: &mut Stop<'_>,
) -> Result<()> {
    if records.is_empty() {
        return Ok(());
    }
    let copies = records.iter().map(|record| record.consumed.clone()).collect();
    let (is_printed, outcome) = client.renewing(queue, records, print(args.output, copies, stop)).await;
    let mut settle = Settle::default();
    let verdict = if is_printed { &mut settle.accept } else { &mut settle.release };
    verdict.extend(records.iter().map(|record| record.receipt.clone()));
    let lost = client.settle(queue, &settle).await?.lost.len();
    if is_printed && lost > 0 {
        note!("warning: {} outlasted their locks, and may be delivered again", counted(lost as u64, "record"));
    }
    outcome
}
