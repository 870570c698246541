//! The work on one journal.
//!
//! A job reads the ledger once. Each of its writes replaces the ledger on condition that the last write was its own,
//! so after anyone else's write it can never commit again, however long it was frozen or its calls were delayed.

mod compact;
mod key_map;
mod marks;
mod merge;
mod publish;
mod purge;
mod retention;
mod review;
mod tidy;

use std::sync::Arc;

use wadi_api::{Code, Error, Result};
use wadi_core::format::{JournalId, Stored};
use wadi_core::journal::{Head, Journal};
use wadi_core::store::{Action, Cancellation, Condition, TableError};
use wadi_core::topics::Topic;

use crate::format::Ledger;
use crate::format::keys::{self, REVISION};
use crate::pass::Pass;

pub(crate) use purge::expire_fence;

pub(crate) struct Job<'a> {
    pass: &'a Pass<'a>,
    id: JournalId,
    journal: Arc<Journal>,
    /// Changed only to say what is true already, or just before the commit that makes it true.
    ledger: Ledger,
    saved: Ledger,
    /// What the next write requires. `None` once a write has failed or been given up.
    unchanged: Option<Condition>,
}

fn overtaken() -> Error {
    Error::new(Code::Fenced, "another maintainer has taken over this journal")
}

impl<'a> Job<'a> {
    /// `None` if the journal is gone.
    ///
    /// The head is read after the ledger. So a job that sees no seal is cut off by the purge's first write.
    async fn open(pass: &'a Pass<'a>, id: JournalId) -> Result<Option<(Self, Head)>> {
        let key = keys::ledger(id);
        let item = pass.env.get_item(&key).await?;
        let ledger = item.as_ref().map(|item| Ledger::from_item(&key, item)).transpose()?.unwrap_or_default();
        let unchanged = match item.as_ref().map(|item| item.number(REVISION)) {
            None => Condition::Absent,
            Some(Some(revision)) => Condition::Equals(REVISION, revision.into()),
            Some(None) => return Err(Error::damaged(key, "it has no revision")),
        };
        let journal = pass.log.journal(id);
        let mut job = Self { pass, id, journal, saved: ledger.clone(), ledger, unchanged: Some(unchanged) };
        if item.is_none() {
            // Absence holds again after a purge, so it must guard nothing but this empty ledger.
            job.commit(Vec::new()).await?;
        }
        Ok(job.journal.read_head().await?.map(|head| (job, head)))
    }

    async fn open_live(pass: &'a Pass<'a>, id: JournalId) -> Result<Option<(Self, Head)>> {
        Ok(Self::open(pass, id).await?.filter(|(_, head)| !head.sealed))
    }

    pub async fn maintain(pass: &'a Pass<'a>, topic: &Topic, id: JournalId, deadline_ms: i64) -> Result<()> {
        let Some((mut job, head)) = Self::open_live(pass, id).await? else { return Ok(()) };
        // Records that were sent under newer settings must not be compacted by older ones.
        if head.version > topic.version {
            return Ok(());
        }
        if head.merged > job.ledger.merged {
            // Either another maintainer has just merged, which a write finds out, or the ledger was lost.
            job.commit(Vec::new()).await?;
            return Err(Error::damaged(keys::ledger(id), "it is behind its journal's merge point"));
        }
        // Each stage leaves time for the next, and a damaged record holds up only the stage that needs it.
        let until_ms = pass.share(deadline_ms, 70);
        pass.attempt(&topic.name, until_ms, Box::pin(job.merge(topic, head, until_ms))).await;
        if job.unchanged.is_some() {
            pass.attempt(&topic.name, pass.share(deadline_ms, 60), Box::pin(job.advance_marks())).await;
        }
        if job.unchanged.is_some() {
            let until_ms = pass.share(deadline_ms, 70);
            pass.attempt(&topic.name, until_ms, Box::pin(job.tidy(topic, until_ms))).await;
        }
        if job.unchanged.is_some() {
            pass.attempt(&topic.name, pass.share(deadline_ms, 90), Box::pin(job.review(topic))).await;
        }
        if job.unchanged.is_some() { job.save().await } else { Ok(()) }
    }

    async fn save(&mut self) -> Result<()> {
        if self.ledger == self.saved { Ok(()) } else { self.commit(Vec::new()).await }
    }

    /// Writes the ledger together with `actions`, all or none.
    async fn commit(&mut self, mut actions: Vec<Action>) -> Result<()> {
        let env = self.pass.env;
        let unchanged = self.unchanged.take().ok_or_else(overtaken)?;
        let revision = (env.random.next_u64() >> 1) as i64;
        let (key, item) = (keys::ledger(self.id), self.ledger.to_item().with(REVISION, revision));
        let written = if actions.is_empty() {
            env.retry(|| env.table.put(&key, item.clone(), unchanged.clone())).await
        } else {
            actions.insert(0, Action::Put(key, item, unchanged));
            env.retry(|| env.table.transact(actions.clone())).await
        };
        let found = match &written {
            Ok(()) => Some(revision),
            Err(TableError::ConditionFailed(item)) => item.as_ref().and_then(|item| item.number(REVISION)),
            Err(error @ TableError::Cancelled(reasons)) if !error.is_transient() => match reasons.first() {
                Some(Cancellation::ConditionFailed(Some(item))) => item.number(REVISION),
                _ => None,
            },
            Err(error) => return Err(error.clone().into()),
        };
        // A failed condition can be the work of this call's own first attempt.
        if found != Some(revision) {
            return Err(overtaken());
        }
        self.unchanged = Some(Condition::Equals(REVISION, revision.into()));
        self.saved = self.ledger.clone();
        self.pass.ledgers.lock().insert(self.id, self.ledger.clone());
        Ok(())
    }

    fn now_ms(&self) -> i64 {
        self.pass.env.now_ms()
    }

    fn grace_ms(&self) -> i64 {
        self.pass.periods.grace_ms
    }

    fn start_offset(&self, partition: u32) -> u64 {
        self.journal.counters(partition).start_offset
    }

    /// Has the partitions that ever held a record looked at.
    fn mark_all_untidy(&mut self) {
        let untidy = &mut self.ledger.untidy;
        self.journal.inspect(|state| state.partitions.keys().for_each(|partition| untidy.insert(*partition)));
    }
}

fn earlier(first: Option<i64>, second: Option<i64>) -> Option<i64> {
    first.into_iter().chain(second).min()
}
