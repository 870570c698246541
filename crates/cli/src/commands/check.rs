use std::time::Duration;

use anyhow::{Result, bail};
use wadi_core::Options;
use wadi_maintain::{Depth, Findings};

use crate::connection::Connection;
use crate::parse;
use crate::stores::StoreOptions;
use crate::terminal::{self, counted};

#[derive(clap::Args)]
pub struct Args {
    /// Do not read the records, only see that their objects are there
    #[arg(long)]
    quick: bool,
    /// Print the findings as JSON
    #[arg(long)]
    json: bool,
    /// The grace period, which decides when garbage is overdue, for stores that have none stored
    #[arg(long, default_value = "10m", value_parser = parse::duration, value_name = "DURATION")]
    grace: Duration,
    #[command(flatten)]
    stores: StoreOptions,
}

pub async fn run(args: Args, connection: &Connection) -> Result<()> {
    let options = Options { grace_ms: args.grace.as_millis().clamp(1, u32::MAX.into()) as i64, ..Options::default() };
    let log = args.stores.existing(connection).await?.join(options).await?;
    let spinner = terminal::progress(None).with_message("checking");
    spinner.enable_steady_tick(Duration::from_millis(100));
    let findings = wadi_maintain::check_to(&log, if args.quick { Depth::Index } else { Depth::Records }).await;
    spinner.finish_and_clear();
    let findings = findings?;
    if args.json {
        terminal::print_json(&findings)?;
    } else {
        print(&findings, args.quick)?;
    }
    if !findings.is_clean() {
        let Findings { missing, damaged, leaked, .. } = &findings;
        bail!("{} missing, {} damaged, {} leaked", missing.len(), damaged.len(), leaked.len());
    }
    Ok(())
}

fn print(findings: &Findings, quick: bool) -> Result<()> {
    for (kind, list) in [("missing", &findings.missing), ("damaged", &findings.damaged), ("leaked", &findings.leaked)] {
        for finding in list {
            outln!("{kind:<8} {}", terminal::safe(finding.to_string()))?;
        }
    }
    let records = if quick { String::new() } else { format!("{}, ", counted(findings.records, "record")) };
    outln!(
        "Checked {}, {records}{} and {} ({}).",
        counted(findings.topics, "topic"),
        counted(findings.items, "item"),
        counted(findings.objects, "object"),
        terminal::size(findings.object_bytes)
    )?;
    if findings.objects_awaiting_deletion > 0 {
        outln!("Maintenance has yet to delete {}.", counted(findings.objects_awaiting_deletion, "object"))?;
    }
    if findings.is_clean() {
        outln!("Nothing is missing, damaged or leaked.")?;
    }
    Ok(())
}
