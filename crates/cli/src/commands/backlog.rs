//! What queues and triggers have in common: showing a backlog, and redriving dead letters.

use anyhow::Result;
use wadi_api::queue::{Backlog, QueuePartition, Redriven};
use wadi_api::{Code, Error};

use crate::terminal::{count, counted, print_json, print_table, span};

/// The unfinished records, the age of the oldest, and the dead letters.
pub fn cells(backlog: Option<Backlog>) -> [String; 3] {
    let Some(backlog) = backlog else { return ["-"; 3].map(String::from) };
    let oldest = if backlog.lag_records == 0 { "-".into() } else { age(backlog.lag_ms) };
    [count(backlog.lag_records), oldest, count(backlog.dead_letters)]
}

/// In whole seconds.
pub fn age(ms: u64) -> String {
    span((ms - ms % 1000) as i64)
}

pub fn print_partitions(partitions: Vec<QueuePartition>) -> Result<()> {
    let row = |one: QueuePartition| {
        let [partition, offset, end] = [one.partition.into(), one.offset, one.end_offset].map(|at| at.to_string());
        [partition, offset, end, count(one.waiting), count(one.locked), count(one.dying)]
    };
    print_table([">PARTITION", ">OFFSET", ">END", ">WAITING", ">LOCKED", ">DYING"], partitions.into_iter().map(row))
}

pub async fn redrive(
    before: Option<Backlog>,
    json: bool,
    call: impl AsyncFn() -> Result<Redriven, Error>,
) -> Result<()> {
    let mut total = Redriven::default();
    let is_stuck = loop {
        let step = call().await?;
        (total.redriven, total.expired) = (total.redriven + step.redriven, total.expired + step.expired);
        total.more = step.more;
        // Records that die again as fast as they come back must not keep this going.
        if !step.more || total.redriven + total.expired >= before.unwrap_or_default().dead_letters {
            break false;
        }
        if step.redriven + step.expired == 0 {
            break true;
        }
    };
    if json {
        print_json(&total)?;
    } else {
        note!("{} will be delivered again.", counted(total.redriven, "record"));
    }
    if total.expired > 0 {
        let expired = counted(total.expired, "record");
        note!("warning: the topic no longer has {expired}; the dead-letter topic keeps the copies");
    }
    if is_stuck {
        let detail = "some dead letters must wait until unfinished records are worked off; redrive again then";
        return Err(Error::new(Code::Overloaded, detail).into());
    }
    Ok(())
}
