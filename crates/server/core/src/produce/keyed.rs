//! Writes with an idempotency key that met in one flush.
//!
//! Those for the same journal share an entry, which one table transaction stores with all their receipts. If that
//! fails, each goes on by itself from its upload. A key has one receipt, so at most one of the two attempts lands.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, Ordering};

use tokio::sync::oneshot;
use wadi_api::produce::Append;
use wadi_api::{Error, Result};

use super::atomic::{Filled, JournalWrite};
use super::batcher::{Active, RequestGroup};
use super::flush::{Job, PARALLEL_COMMITS};
use super::prepare::Part;
use super::receipt::{IdempotencyToken, Receipt, ReceiptEntry};
use super::stage::Staged;
use crate::format::{AppendCommand, Command};
use crate::journal::TicketConditions;
use crate::log::out_of_time;
use crate::store::TRANSACTION_ITEMS_MAX;
use crate::{Log, concurrently};

/// The slot and its trim guard take the other two items.
const RECEIPTS_MAX: usize = TRANSACTION_ITEMS_MAX - 2;
/// The first release knows of one receipt for each entry.
const SHARING_LEVEL: u32 = 2;

pub(super) struct Claim {
    token: IdempotencyToken,
    is_routed: bool,
}

pub(super) struct Uploaded {
    pub staged: Staged,
    pub shared: SharedCommit,
    /// To be kept through a commit of its own, so that other writes overlap that too.
    pub active: Active,
    token: IdempotencyToken,
    /// Those of its first part.
    conditions: TicketConditions,
}

pub(super) enum SharedCommit {
    None,
    /// It failed for certain, or it went without this write. Another request with its key may have landed.
    Missed,
    Landed(Receipt),
    /// It may have landed, or may yet.
    InDoubt(Error),
}

type KeyedWrite = (Uploaded, oneshot::Sender<Result<Uploaded>>);

fn answer((write, reply): KeyedWrite) {
    drop(reply.send(Ok(write)));
}

impl Claim {
    pub fn uploaded(self, parts: Vec<Part>, commands: Vec<AppendCommand>, active: Active) -> Uploaded {
        let conditions = parts[0].topic.ticket_conditions(commands[0].object_ms());
        let staged = Staged::new(parts, commands, self.is_routed);
        Uploaded { staged, shared: SharedCommit::None, active, token: self.token, conditions }
    }
}

impl Log {
    /// Uploads the records with whatever else is being written. From then on `in_doubt` is the caller's to clear.
    pub(super) async fn upload_keyed(
        &self,
        append: &Append,
        token: IdempotencyToken,
        in_doubt: &AtomicBool,
        deadline_ms: i64,
    ) -> Result<Uploaded> {
        let parts = self.prepare_atomic(append, false, Some(&token)).await?;
        let claim = Claim { token, is_routed: append.is_routed() };
        in_doubt.store(true, Ordering::SeqCst);
        let uploaded = self.submit(parts, deadline_ms, RequestGroup::default(), |reply| Job::Keyed(claim, reply));
        uploaded.await.map_err(Error::not_written)
    }

    /// Answers every caller. Those whose write shares no entry are left to commit it themselves.
    pub(super) async fn commit_keyed(&self, writes: Vec<KeyedWrite>, deadline_ms: i64) {
        let may_share = writes.len() > 1 && self.may_share_entries(deadline_ms).await;
        let mut journals = BTreeMap::<_, Vec<Vec<KeyedWrite>>>::new();
        let (mut keys, mut repeats) = (BTreeSet::new(), Vec::new());
        for (write, caller) in writes {
            if !may_share || write.staged.parts.len() > 1 {
                answer((write, caller));
                continue;
            }
            // A transaction cannot name one receipt twice, and a repeat that went ahead would cancel it for everyone.
            if !keys.insert(write.token.id) {
                repeats.push((Uploaded { shared: SharedCommit::Missed, ..write }, caller));
                continue;
            }
            let entries = journals.entry((write.staged.parts[0].journal, write.conditions.version)).or_default();
            match entries.last_mut().filter(|entry| entry.len() < RECEIPTS_MAX) {
                Some(entry) => entry.push((write, caller)),
                None => entries.push(vec![(write, caller)]),
            }
        }
        let commit = |entry: Vec<KeyedWrite>| async move {
            let (mut writes, callers): (Vec<_>, Vec<_>) = entry.into_iter().unzip();
            if writes.len() > 1 {
                self.commit_shared(&mut writes, deadline_ms).await;
            }
            writes.into_iter().zip(callers).for_each(answer);
        };
        let commits: Vec<_> = journals.into_values().flatten().map(commit).collect();
        concurrently(PARALLEL_COMMITS, commits).await;
        repeats.into_iter().for_each(answer);
    }

    async fn may_share_entries(&self, deadline_ms: i64) -> bool {
        let deployment = self.env().until(deadline_ms, self.deployment()).await;
        deployment.is_some_and(|read| read.is_ok_and(|deployment| deployment.format_level >= SHARING_LEVEL))
    }

    async fn commit_shared(&self, writes: &mut [Uploaded], deadline_ms: i64) {
        let journal = self.journal(writes[0].staged.parts[0].journal);
        let command = |write: &Uploaded| {
            Command::Append(AppendCommand { receipt: Some(write.token.id), ..write.staged.parts[0].command.clone() })
        };
        let entry = journal.new_entry(writes.iter().map(command).collect());
        let shared = [JournalWrite { journal, conditions: writes[0].conditions.clone(), entry }];
        let receipt = |write: &Uploaded, position: usize, slot: u64| {
            let part = &write.staged.parts[0];
            let mut summaries = vec![Vec::new(); position];
            summaries.push(part.summaries.clone());
            let entry = ReceiptEntry { topic: part.topic.clone(), journal: part.journal, slot, summaries };
            Receipt::new(&write.token, vec![entry])
        };
        let puts = |slots: &[u64]| {
            let put = |(at, write): (_, &Uploaded)| receipt(write, at, slots[0]).put(&write.token, self.env().now_ms());
            writes.iter().enumerate().map(put).collect()
        };
        let in_doubt = AtomicBool::new(false);
        let filled = self.env().until(deadline_ms, self.fill_together(&shared, puts, &in_doubt, deadline_ms)).await;
        let filled = filled.unwrap_or_else(|| Err(out_of_time()));
        for (position, write) in writes.iter_mut().enumerate() {
            write.shared = match &filled {
                Ok(Filled::All(slots)) => SharedCommit::Landed(receipt(write, position, slots[0])),
                Ok(Filled::Failed { failure, may_land: true }) => SharedCommit::InDoubt(failure.clone().into()),
                Err(error) if in_doubt.load(Ordering::SeqCst) => SharedCommit::InDoubt(error.clone()),
                _ => SharedCommit::Missed,
            };
        }
    }
}
