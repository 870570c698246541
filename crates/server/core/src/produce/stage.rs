//! Uploading records ahead of an atomic write.

use serde::{Deserialize, Serialize};
use wadi_api::produce::{Append, Payload};
use wadi_api::{Error, Result, limits};

use super::everything;
use super::producers::stale_routing;
use super::reply::BatchSummary;
use crate::Log;
use crate::format::{AppendCommand, JournalId, Stored};

/// Records that are uploaded and not yet committed. It can be committed for at least half a grace period.
///
/// Whoever holds one can put any object range into a topic, so it must not leave the server unsigned.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Staged {
    pub(super) parts: Vec<StagedPart>,
}

impl Stored for Staged {}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct StagedPart {
    pub topic: String,
    pub journal: JournalId,
    pub routing_version: u64,
    pub command: AppendCommand,
    pub summaries: Vec<BatchSummary>,
}

impl Staged {
    /// May repeat a name.
    pub fn topics(&self) -> impl Iterator<Item = &str> {
        self.parts.iter().map(|part| &*part.topic)
    }
}

impl Log {
    /// Validates and uploads records, for [`Self::commit_atomic`]. Left uncommitted, they are collected.
    pub async fn stage(&self, append: &Append) -> Result<Staged> {
        if !append.expected_offsets.is_empty() {
            return Err(Error::invalid("staged records cannot have expected offsets").not_written());
        }
        self.in_time(self.stage_any(append, true)).await.map_err(Error::not_written)
    }

    pub(super) async fn stage_any(&self, append: &Append, reload: bool) -> Result<Staged> {
        if matches!(append.payload, Payload::Batches { producer: Some(_), .. }) {
            return Err(Error::invalid(
                "a request with an idempotency key or in a transaction cannot also have a producer",
            ));
        }
        let parts = self.prepare(append, &everything(append)?, reload).await?;
        check_journal_count(parts.len())?;
        for part in &parts {
            if part.misrouted {
                return Err(stale_routing(&part.topic.name));
            }
            self.journal(part.journal).admit()?;
        }
        let commands = self.upload(self.upload_target(&parts), &parts).await?;
        let parts = parts.into_iter().zip(commands).map(|(part, command)| StagedPart {
            topic: part.topic.name.clone(),
            journal: part.journal,
            routing_version: part.topic.routing_version,
            command,
            summaries: part.batches.iter().map(|prepared| prepared.summary(&append.payload)).collect(),
        });
        Ok(Staged { parts: parts.collect() })
    }
}

pub(super) fn check_journal_count(count: usize) -> Result<()> {
    if count > limits::ATOMIC_JOURNALS {
        let detail = format!("an atomic write may span {} journals, not {count}", limits::ATOMIC_JOURNALS);
        return Err(Error::too_large(detail));
    }
    Ok(())
}
