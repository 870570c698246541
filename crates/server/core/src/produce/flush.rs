//! One flush: a WAL object for all its writes, and then an entry for each journal.
//!
//! A write is answered as soon as its own journals have answered, so a slow journal holds up only its own callers.

use std::collections::BTreeMap;

use futures::StreamExt;
use tokio::sync::oneshot;
use wadi_api::{Error, Result};

use super::batcher::{Active, PendingWrite};
use super::keyed::{Claim, Uploaded};
use super::prepare::Part;
use super::upload::UploadTarget;
use crate::Log;
use crate::format::{AppendCommand, Command};
use crate::journal::{CommitError, Outcome};
use crate::log::out_of_time;

pub(super) const PARALLEL_COMMITS: usize = 64;

/// What became of one part, with its command in case it is to be committed again.
pub(super) struct Attempt {
    pub command: AppendCommand,
    pub outcome: Result<Outcome, CommitError>,
}

/// What follows a write's upload, and who hears of it.
pub(super) enum Job {
    Append(oneshot::Sender<Result<Vec<Attempt>>>),
    /// It has an idempotency key, so it is committed only together with its receipt.
    Keyed(Claim, oneshot::Sender<Result<Uploaded>>),
}

impl Job {
    pub fn fail(self, error: Error) {
        match self {
            Self::Append(reply) => drop(reply.send(Err(error))),
            Self::Keyed(_, reply) => drop(reply.send(Err(error))),
        }
    }
}

/// Whoever waits for a write. They may have hung up.
struct Caller {
    active: Active,
    reply: oneshot::Sender<Result<Vec<Attempt>>>,
}

impl Caller {
    fn answer(self, attempts: Vec<Attempt>) {
        // First, or the caller's next write would seem to overlap this one.
        drop(self.active);
        drop(self.reply.send(Ok(attempts)));
    }
}

/// A write with no idempotency key: its parts, each with its command.
type PlainWrite = (Vec<(Part, AppendCommand)>, Caller);

/// One command of an entry.
struct Member {
    /// Which write it is of, and which part of that.
    origin: (usize, usize),
    part: Part,
    command: AppendCommand,
}

/// Whether each producer's batches for each partition come in the order of their sequences.
fn is_in_sequence(entry: &[Member]) -> bool {
    let mut last = BTreeMap::new();
    entry.iter().all(|Member { command, .. }| {
        let Some(producer) = command.producer else { return true };
        let mut batches = command.batches.iter();
        batches.all(|batch| last.insert((producer.id, batch.partition), batch.sequence) <= Some(batch.sequence))
    })
}

impl Log {
    pub(super) async fn flush(&self, target: UploadTarget, writes: Vec<PendingWrite>) {
        // Each caller keeps its own deadline, and one that is nearly out of time must not cut the others short.
        let deadline_ms = writes.iter().map(|write| write.deadline_ms).max().unwrap_or(0);
        let (mut parts, mut jobs) = (Vec::new(), Vec::new());
        for write in writes {
            jobs.push((Active::new(self, &write.parts), write.job, write.parts.len()));
            parts.extend(write.parts);
        }
        let uploaded = self.env().until(deadline_ms, self.upload(target, &parts)).await;
        let mut uploaded = match uploaded.unwrap_or_else(|| Err(out_of_time())) {
            Ok(commands) => parts.into_iter().zip(commands),
            Err(error) => {
                let jobs: Vec<_> = jobs.into_iter().map(|(_, job, _)| job).collect();
                return jobs.into_iter().for_each(|job| job.fail(error.clone()));
            }
        };

        let (mut plain, mut keyed) = (Vec::new(), Vec::new());
        for (active, job, count) in jobs {
            let own = uploaded.by_ref().take(count);
            match job {
                Job::Append(reply) => plain.push((own.collect(), Caller { active, reply })),
                Job::Keyed(claim, reply) => {
                    let (parts, commands) = own.unzip();
                    keyed.push((claim.uploaded(parts, commands, active), reply));
                }
            }
        }
        futures::future::join(self.commit_plain(plain, deadline_ms), self.commit_keyed(keyed, deadline_ms)).await;
    }

    async fn commit_plain(&self, writes: Vec<PlainWrite>, deadline_ms: i64) {
        let (mut entries, mut waiting) = (BTreeMap::<_, Vec<Member>>::new(), BTreeMap::new());
        for (write, (parts, caller)) in writes.into_iter().enumerate() {
            waiting.insert(write, (caller, parts.len(), BTreeMap::new()));
            for (index, (part, command)) in parts.into_iter().enumerate() {
                let entry = entries.entry((part.journal, part.topic.version)).or_default();
                entry.push(Member { origin: (write, index), part, command });
            }
        }
        let commits: Vec<_> = entries.into_values().map(|entry| self.commit_entry(entry, deadline_ms)).collect();
        let mut commits = futures::stream::iter(commits).buffer_unordered(PARALLEL_COMMITS);
        while let Some(committed) = commits.next().await {
            for ((write, index), attempt) in committed {
                let Some((caller, count, mut attempts)) = waiting.remove(&write) else { continue };
                attempts.insert(index, attempt);
                if attempts.len() == count {
                    caller.answer(attempts.into_values().collect());
                } else {
                    waiting.insert(write, (caller, count, attempts));
                }
            }
        }
    }

    async fn commit_entry(&self, mut entry: Vec<Member>, deadline_ms: i64) -> Vec<((usize, usize), Attempt)> {
        let Member { origin, part, command } = &entry[0];
        let (journal, conditions) = (self.journal(part.journal), part.topic.ticket_conditions(command.object_ms()));
        if entry.len() == 1
            && let Some(outcome) = self.answer_without_slot(&journal, command)
        {
            return vec![(*origin, Attempt { command: command.clone(), outcome: Ok(outcome) })];
        }
        // Pipelined requests may arrive in any order. Sorting is only a guess, since each partition counts by itself.
        if !is_in_sequence(&entry) {
            entry.sort_by_key(|member| member.command.batches.first().map(|batch| batch.sequence));
        }
        let commands = entry.iter().map(|member| Command::Append(member.command.clone())).collect();
        let outcomes = journal.commit(commands, &conditions, deadline_ms).await;
        let attempt = |(position, Member { origin, command, .. }): (usize, _)| {
            let outcome = outcomes.as_ref().map(|outcomes| outcomes[position].clone()).map_err(Clone::clone);
            (origin, Attempt { command, outcome })
        };
        entry.into_iter().enumerate().map(attempt).collect()
    }
}
