//! Looking after partitions: retention, dropping what is below the start, joining small runs, compaction.

use wadi_api::topic::Cleanup;
use wadi_api::{Code, Result};
use wadi_core::format::Command;
use wadi_core::journal::{CommitError, TicketConditions};
use wadi_core::topics::Topic;
use wadi_core::try_concurrently;

use super::publish::{Draft, Edit};
use super::{JournalJob, earlier, overtaken};
use crate::segment::{Index, Run, neighbours};
use crate::stores::PARALLEL_CALLS;

const PARTITIONS_AT_ONCE: usize = 128;
/// Of one partition at a time, which bounds memory.
pub(super) const RUNS_AT_ONCE: usize = 32;
/// Fewer small runs than this are not worth a rewrite.
const JOINED_RUNS_MIN: usize = 8;
/// Runs up to this size are joined even to much smaller ones.
const TINY_RUN_BYTES: u64 = 64 << 10;

/// What a look at a partition left to do.
#[derive(Clone, Copy, Default)]
pub(super) struct NextDue {
    pub has_more: bool,
    pub due_ms: Option<i64>,
}

struct Plan {
    dead: Vec<Run>,
    /// The run that the start offset cuts through.
    cut: Option<Run>,
    joined: Vec<Run>,
    has_more: bool,
}

impl<'a> JournalJob<'a> {
    pub(super) fn index(&self, partition: u32) -> Index<'a> {
        Index { env: self.pass.env, topic: self.id.topic, partition }
    }

    pub(super) async fn clean(&mut self, topic: &Topic, deadline_ms: i64) -> Result<()> {
        let is_due = self.progress.version != topic.version
            || self.progress.clean_ms.is_some_and(|due_ms| due_ms <= self.now_ms());
        if !is_due && self.progress.unclean.is_empty() {
            return Ok(());
        }
        self.journal.refresh().await?;
        self.progress.was_compacted |= topic.config.cleanup == Cleanup::Compact;
        if is_due {
            self.mark_all_unclean();
            (self.progress.version, self.progress.clean_ms) = (topic.version, None);
        }
        let mut partitions = self.progress.unclean.to_vec();
        // A random first partition, so that a huge one cannot starve the same others in every pass.
        self.pass.env.rotate_randomly(&mut partitions);
        let mut waiting: Vec<Vec<u32>> = partitions.chunks(PARTITIONS_AT_ONCE).map(<[u32]>::to_vec).collect();
        while let Some(mut some) = waiting.pop() {
            match self.clean_partitions(topic, some.clone(), deadline_ms).await {
                Ok(again) => waiting.extend((!again.is_empty()).then_some(again)),
                // Halving finds the damaged partitions. They stay unclean, so every pass tries and reports them.
                Err(error) if self.may_write && (error.code == Code::Damaged || error.facts.partition.is_some()) => {
                    match some[..] {
                        [only] => self.pass.note_failure(&format!("partition {only} of {:?}", topic.name), error),
                        _ => waiting.extend([some.split_off(some.len() / 2), some]),
                    }
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Gives the partitions that need another look.
    async fn clean_partitions(&mut self, topic: &Topic, partitions: Vec<u32>, deadline_ms: i64) -> Result<Vec<u32>> {
        let mut next_dues = self.expire(topic, &partitions).await?;
        let plans = try_concurrently(PARALLEL_CALLS, partitions.iter().map(|partition| self.plan(*partition))).await?;
        let (mut draft, mut groups) = (Draft::new(self), Vec::new());
        for ((&partition, plan), next_due) in partitions.iter().zip(plans).zip(&mut next_dues) {
            next_due.has_more |= plan.has_more;
            if !plan.dead.is_empty() {
                draft.edits.push(Edit { partition, old: plan.dead, ..Edit::default() });
            }
            groups.extend(plan.cut.map(|run| (partition, vec![run])));
            groups.extend((!plan.joined.is_empty()).then_some((partition, plan.joined)));
        }
        self.publish(&mut draft).await?;
        self.rewrite(topic, groups).await?;
        if topic.config.cleanup == Cleanup::Compact {
            self.topic_guard = Some(topic.guard());
            self.compact(topic, &partitions, &mut next_dues, deadline_ms).await?;
            self.topic_guard = None;
        }

        let mut again = Vec::new();
        for (partition, next_due) in partitions.into_iter().zip(next_dues) {
            if next_due.has_more {
                again.push(partition);
                continue;
            }
            let soonest_ms = self.now_ms().saturating_add(self.grace_ms());
            self.progress.clean_ms =
                earlier(self.progress.clean_ms, next_due.due_ms.map(|due_ms| due_ms.max(soonest_ms)));
            self.progress.unclean.remove(partition);
        }
        Ok(again)
    }

    /// Raises start offsets in the journal. Only then may the runs below them go.
    async fn expire(&mut self, topic: &Topic, partitions: &[u32]) -> Result<Vec<NextDue>> {
        let expiries = partitions.iter().map(|partition| self.expiry(&topic.config, *partition));
        let expiries = try_concurrently(PARALLEL_CALLS, expiries).await?;
        let (mut commands, mut expired) = (Vec::new(), 0);
        for (&partition, &(before, _)) in partitions.iter().zip(&expiries) {
            if before > self.start_offset(partition) {
                expired += before.saturating_sub(self.start_offset(partition));
                commands.push(Command::Truncate { partition, before });
            }
        }
        if !commands.is_empty() {
            if self.progress.was_compacted {
                // Stored sizes read during another maintainer's rewrite can count a run twice. This finds that out.
                self.commit(Vec::new()).await?;
            }
            // The version keeps a stalled maintainer from applying a limit that has since been raised.
            let conditions = TicketConditions { version: Some(topic.version), ..TicketConditions::default() };
            match self.journal.commit(commands, &conditions, self.pass.log.deadline_ms()).await {
                Ok(_) => self.pass.count(|report| report.offsets_expired += expired),
                Err(CommitError::Refused(_)) => return Err(overtaken()),
                Err(CommitError::Failed(error)) => return Err(error),
            }
        }
        Ok(expiries.into_iter().map(|(_, next_due)| next_due).collect())
    }

    async fn plan(&self, partition: u32) -> Result<Plan> {
        let (index, start_offset) = (self.index(partition), self.start_offset(partition));
        let mut dead = Vec::new();
        if start_offset > 0 {
            dead = index.from(0, RUNS_AT_ONCE, |run| run.next_offset() > start_offset).await?;
        }
        let cut = dead.pop_if(|run| run.next_offset() > start_offset).filter(|run| run.first_offset() < start_offset);

        let run_bytes = self.pass.settings.run_bytes;
        let mut newest = index.newest(RUNS_AT_ONCE, |run| run.bytes() > run_bytes / 2).await?;
        // A run that is still in its WAL object cannot be read, so nothing is joined across it.
        newest.truncate(newest.iter().take_while(|run| run.segment().is_some()).count());
        newest.retain(|run| run.first_offset() >= start_offset);
        newest.truncate(worth_joining(&newest, run_bytes));
        newest.reverse();
        if let Some(first) = newest.first() {
            index.check_cover(first.first_offset(), &newest)?;
        }
        let has_more = dead.len() == RUNS_AT_ONCE || newest.len() == RUNS_AT_ONCE;
        Ok(Plan { dead, cut, joined: newest, has_more })
    }
}

/// How many of the newest runs to join. Each at least doubles, so a record is copied only a few times.
fn worth_joining(newest: &[Run], run_bytes: u64) -> usize {
    let doubles = |count: &usize| {
        let sizes = || newest[..*count].iter().map(Run::bytes);
        sizes().max().unwrap_or(0) <= TINY_RUN_BYTES.max(sizes().sum::<u64>() / 2)
    };
    (JOINED_RUNS_MIN..=neighbours(newest, run_bytes)).rev().find(doubles).unwrap_or(0)
}
