use anyhow::Result;
use wadi_api::Error;
use wadi_core::{FORMAT_LEVEL, Options};

use crate::connection::Connection;
use crate::stores::StoreOptions;
use crate::terminal::print_json;

#[derive(clap::Args)]
pub struct Args {
    /// Raise the format level to this. Releases that do not know it can never use the data again
    #[arg(long, value_name = "LEVEL", value_parser = clap::value_parser!(u32).range(1..=i64::from(FORMAT_LEVEL)))]
    to: Option<u32>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    stores: StoreOptions,
}

pub async fn run(args: Args, connection: &Connection) -> Result<()> {
    let log = args.stores.existing(connection).await?.join(Options::default()).await?;
    let mut level = log.deployment().await?.format_level;
    match args.to {
        Some(to) if to < level => {
            return Err(Error::invalid(format!("the data is at format level {level}, which cannot be lowered")).into());
        }
        Some(to) => level = log.raise_format_level(to).await?.format_level,
        None => {}
    }
    if args.json {
        return print_json(&serde_json::json!({ "format_level": level, "highest_format_level": FORMAT_LEVEL }));
    }
    if level == FORMAT_LEVEL {
        return outln!("The data is at format level {level}, the highest that this release knows.");
    }
    outln!(
        "The data is at format level {level}. Once every process on it runs this release, and you will not roll back, \
         raise it with --to {FORMAT_LEVEL}."
    )
}
