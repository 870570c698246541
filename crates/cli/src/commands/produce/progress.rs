//! How far the input got.

use std::time::Duration;

use anyhow::Result;
use wadi_api::{Error, Written};
use wadi_client::Ack;

use super::Args;
use crate::terminal::counted;

#[derive(Default)]
pub struct Progress {
    /// The records written before the first that failed, and the line of the last of them.
    unbroken: (u64, u64),
    failure: Option<(u64, Error)>,
    /// From the first failure on: the records that are written all the same, and those that may be.
    stragglers: (u64, u64),
    pub stopped: Option<anyhow::Error>,
}

impl Progress {
    pub fn written(&self) -> u64 {
        self.unbroken.0 + self.stragglers.0
    }

    /// Takes results in the input's order, and says whether this is the first failure.
    pub fn count(&mut self, line: u64, result: Result<Ack, Error>) -> bool {
        let first = self.failure.is_none();
        match result {
            Ok(_) if first => self.unbroken = (self.unbroken.0 + 1, line),
            Ok(_) => self.stragglers.0 += 1,
            Err(error) => {
                self.stragglers.1 += u64::from(error.written != Some(Written::No));
                self.failure.get_or_insert((line, error));
            }
        }
        first && self.failure.is_some()
    }

    pub fn finish(self, args: &Args, elapsed: Duration) -> Result<()> {
        let (topic, (count, last_line), (written, in_doubt)) = (&args.topic, self.unbroken, self.stragglers);
        let failure = self.failure.map(|(line, error)| {
            let error = if in_doubt > 0 { error.maybe_written() } else { error };
            anyhow::Error::from(error).context(format!("sending from line {line} on"))
        });
        let records = counted(count, "record");
        let Some(error) = failure.or(self.stopped) else {
            if !args.quiet {
                note!("Wrote {records} to {topic} in {:.2} s.", elapsed.as_secs_f64());
            }
            return Ok(());
        };
        let so_far = match count {
            0 => format!("Wrote no records to {topic}"),
            _ => format!("Wrote {records} to {topic}, up to the one on line {last_line}"),
        };
        match (count, written + in_doubt) {
            (0, 0) => note!("{so_far}."),
            (_, 0) => note!("{so_far}, and none after it. To go on from there, add --skip {}.", args.skip + count),
            _ => note!("{so_far} before the failure. Of the rest, {written} are written and {in_doubt} may be."),
        }
        Err(error)
    }
}
