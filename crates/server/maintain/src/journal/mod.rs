//! The work on one journal.
//!
//! A job reads the journal's progress item once. Each of its writes replaces that item on condition that the last
//! write was its own, so after anyone else's write it can never commit again, however long it was frozen or its calls
//! were delayed.

mod clean;
mod compact;
mod key_map;
mod marks;
mod merge;
mod publish;
mod purge;
mod repair;
mod retention;
mod segment_gc;

use std::sync::Arc;

use wadi_api::{Code, Error, Result};
use wadi_core::format::{JournalId, keys};
use wadi_core::journal::{Head, Journal};
use wadi_core::store::{Action, Versioned};
use wadi_core::topics::Topic;

use crate::format::Progress;
use crate::pass::Pass;

pub(crate) use purge::expire_trim_guard;
pub(crate) use repair::Rewrite;

pub(crate) struct JournalJob<'a> {
    pass: &'a Pass<'a>,
    id: JournalId,
    journal: Arc<Journal>,
    /// Changed only to say what is true already, or just before the commit that makes it true.
    progress: Progress,
    saved: Versioned<Progress>,
    /// False once a write has failed or been given up.
    may_write: bool,
    /// While records are being compacted, the check that the topic still asks for that.
    topic_guard: Option<Action>,
}

fn overtaken() -> Error {
    Error::new(Code::Fenced, "another maintainer has taken over this journal")
}

impl<'a> JournalJob<'a> {
    /// `None` if the journal is gone.
    ///
    /// The head is read after the progress item. So a job that sees no seal is cut off by the purge's first write.
    async fn open(pass: &'a Pass<'a>, id: JournalId) -> Result<Option<(Self, Head)>> {
        let saved = Versioned::<Progress>::read(pass.env, keys::progress(id)).await?;
        let mut job = Self {
            pass,
            id,
            journal: pass.log.journal(id),
            progress: saved.value.clone(),
            saved,
            may_write: true,
            topic_guard: None,
        };
        if !job.saved.exists() {
            // Absence holds again after a purge, so it must guard nothing but this empty progress item.
            job.commit(Vec::new()).await?;
        }
        Ok(job.journal.read_head().await?.map(|head| (job, head)))
    }

    async fn open_live(pass: &'a Pass<'a>, id: JournalId) -> Result<Option<(Self, Head)>> {
        Ok(Self::open(pass, id).await?.filter(|(_, head)| !head.sealed))
    }

    async fn open_to_merge(pass: &'a Pass<'a>, id: JournalId) -> Result<Option<(Self, Head)>> {
        let Some((mut job, head)) = Self::open_live(pass, id).await? else { return Ok(None) };
        if head.merged > job.progress.merged {
            // Either another maintainer has just merged, which a write finds out, or the progress item was lost.
            job.commit(Vec::new()).await?;
            return Err(Error::damaged(keys::progress(id), "it is behind its journal's merge point"));
        }
        Ok(Some((job, head)))
    }

    pub async fn maintain(pass: &'a Pass<'a>, topic: &Topic, id: JournalId, deadline_ms: i64) -> Result<()> {
        let Some((mut job, head)) = Self::open_to_merge(pass, id).await? else { return Ok(()) };
        // Each stage leaves time for the next, and a damaged record holds up only the stage that needs it.
        let until_ms = pass.share(deadline_ms, 70);
        pass.attempt(&topic.name, until_ms, Box::pin(job.merge(topic, head, until_ms))).await;
        if job.may_write {
            pass.attempt(&topic.name, pass.share(deadline_ms, 60), Box::pin(job.advance_marks())).await;
        }
        if job.may_write {
            let until_ms = pass.share(deadline_ms, 70);
            pass.attempt(&topic.name, until_ms, Box::pin(job.clean(topic, until_ms))).await;
        }
        if job.may_write {
            pass.attempt(&topic.name, pass.share(deadline_ms, 90), Box::pin(job.collect_segments(topic))).await;
        }
        if job.may_write { job.save().await } else { Ok(()) }
    }

    async fn save(&mut self) -> Result<()> {
        if self.progress == *self.saved { Ok(()) } else { self.commit(Vec::new()).await }
    }

    /// Writes the progress item together with `actions`, all or none.
    async fn commit(&mut self, mut actions: Vec<Action>) -> Result<()> {
        let (env, mut next) = (self.pass.env, self.saved.clone());
        actions.insert(0, next.replace(env, self.progress.clone()));
        if !std::mem::take(&mut self.may_write) || !env.compare_and_set(&actions).await? {
            return Err(overtaken());
        }
        (self.saved, self.may_write) = (next, true);
        self.pass.progress_by_journal.lock().insert(self.id, self.progress.clone());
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
    fn mark_all_unclean(&mut self) {
        let unclean = &mut self.progress.unclean;
        self.journal.inspect(|state| state.partitions.keys().for_each(|partition| unclean.insert(*partition)));
    }
}

fn earlier(first: Option<i64>, second: Option<i64>) -> Option<i64> {
    first.into_iter().chain(second).min()
}
