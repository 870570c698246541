//! Sweeps: listings that find what no item points to. Each keeps its place between passes.

mod orphans;
mod wal;

use std::collections::BTreeMap;
use wadi_core::topics::Topic;

use wadi_api::Result;
use wadi_core::format::{Class, JournalId, Stored, keys};

use crate::format::{Progress, Sweeps};
use crate::pass::Pass;

/// What a sweep has learnt of the journals that things belong to.
struct Owners<'a> {
    pass: &'a Pass<'a>,
    /// `None` for a journal that is gone. A progress item that is out of date only makes a sweep keep more.
    progress_by_journal: BTreeMap<JournalId, Option<Progress>>,
}

impl<'a> Owners<'a> {
    fn new(pass: &'a Pass<'a>) -> Self {
        let known = pass.progress_by_journal.lock();
        Self { pass, progress_by_journal: known.iter().map(|(id, progress)| (*id, Some(progress.clone()))).collect() }
    }

    /// Ask only after seeing something of the journal's. Then a missing head is one that was purged.
    async fn progress(&mut self, journal: JournalId) -> Result<Option<&Progress>> {
        if !self.progress_by_journal.contains_key(&journal) {
            let head = self.pass.env.get_item(&keys::head(journal)).await?;
            self.progress_by_journal.insert(journal, head.map(|_| Progress::default()));
        }
        Ok(self.progress_by_journal[&journal].as_ref())
    }
}

impl Pass<'_> {
    pub async fn sweep(&self, before: Sweeps, topics: &[Topic], has_deleted_topics: bool, deadline_ms: i64) {
        let mut sweeps = before.clone();
        let Sweeps { standard, express, orphans } = &mut sweeps;
        let until_ms = self.share(deadline_ms, 90);
        let sweep_wal = |class, sweep| Box::pin(self.sweep_wal(class, sweep, topics, has_deleted_topics));
        futures::join!(
            self.attempt("WAL objects", until_ms, sweep_wal(Class::Standard, standard)),
            self.attempt("express objects", until_ms, sweep_wal(Class::Express, express)),
            self.attempt("orphans", until_ms, Box::pin(self.sweep_orphans(orphans))),
        );
        if sweeps != before {
            let save = async { Ok(self.env.put_item(&keys::sweeps(), sweeps.to_item()).await?) };
            self.attempt("sweeps", deadline_ms, save).await;
        }
    }
}
