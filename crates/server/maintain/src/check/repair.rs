//! Acting on what a check found.

use serde::Serialize;
use wadi_api::{Code, Error, Result};
use wadi_core::format::{JournalId, TopicId};
use wadi_core::{Backoff, Log};

use super::Findings;
use crate::journal::{JournalJob, Rewrite};
use crate::pass::Pass;
use crate::{Settings, status};

/// A maintainer that is at work on the same journal makes an attempt fail.
const ATTEMPTS: u32 = 20;

/// Offsets whose records cannot be read.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[non_exhaustive]
pub struct Loss {
    pub topic: String,
    pub partition: u32,
    pub first_offset: u64,
    pub next_offset: u64,
}

/// Checkpoints come first, since rewriting needs them.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Remedy {
    Checkpoint(JournalId, u64),
    Run(String, TopicId, Rewrite),
}

/// Rewrites damaged checkpoints and runs. It gives up no record but those in `findings.lost`, and moves none.
///
/// It goes on past a failure, and gives the first.
pub async fn repair(log: &Log, findings: &Findings) -> Result<()> {
    // Records that are lost may not be merged yet.
    let mut pass = Pass::new(log, Settings { merge_slots: 0, ..Settings::default() });
    pass.is_repair = true;
    let mut failure = None;
    for remedy in &findings.remedies {
        let mut backoff = Backoff::new(100, 5_000);
        for attempt in 1.. {
            match Box::pin(apply(&pass, remedy, &findings.lost)).await {
                Err(error) if attempt < ATTEMPTS && (error.retriable || error.code == Code::Fenced) => {
                    log.env().pause(&mut backoff).await;
                }
                outcome => {
                    failure = failure.or(outcome.err().filter(|error| error.code != Code::UnknownTopic));
                    break;
                }
            }
        }
    }
    match failure {
        None if findings.can_repair() => status::forget_failure(log.env()).await,
        failure => failure.map_or(Ok(()), Err),
    }
}

async fn apply(pass: &Pass<'_>, remedy: &Remedy, lost: &[Loss]) -> Result<()> {
    match remedy {
        Remedy::Checkpoint(id, slot) => {
            let journal = pass.log.journal(*id);
            let Some(state) = journal.replay_each(*slot..*slot, drop).await? else { return Ok(()) };
            journal.write_checkpoint(&state).await?;
            journal.write_spare(&state).await
        }
        Remedy::Run(name, id, rewrite) => {
            let topic = pass.log.reload_topic(name).await?;
            if topic.id != *id {
                return Err(Error::unknown_topic(name));
            }
            let own = lost.iter().filter(|loss| (&loss.topic, loss.partition) == (name, rewrite.partition));
            let given_up: Vec<_> = own.map(|loss| loss.first_offset..loss.next_offset).collect();
            JournalJob::repair(pass, &topic, *rewrite, &given_up).await
        }
    }
}
