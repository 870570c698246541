//! Sweeps: listings that find what no item points to. Each keeps its place between passes.

mod debris;
mod wal;

use std::collections::BTreeMap;

use wadi_api::Result;
use wadi_core::format::{Class, JournalId, Stored, keys};

use crate::format::{Ledger, Sweeps};
use crate::pass::Pass;

/// What a sweep has learnt of the journals that things belong to.
struct Owners<'a> {
    pass: &'a Pass<'a>,
    /// `None` for a journal that is gone. A ledger that is out of date only makes a sweep keep more.
    ledgers: BTreeMap<JournalId, Option<Ledger>>,
}

impl<'a> Owners<'a> {
    fn new(pass: &'a Pass<'a>) -> Self {
        Self { pass, ledgers: pass.ledgers.lock().iter().map(|(id, ledger)| (*id, Some(ledger.clone()))).collect() }
    }

    /// Ask only after seeing something of the journal's. Then a missing head is one that was purged.
    async fn ledger(&mut self, journal: JournalId) -> Result<Option<&Ledger>> {
        if !self.ledgers.contains_key(&journal) {
            let head = self.pass.env.get_item(&keys::head(journal)).await?;
            self.ledgers.insert(journal, head.map(|_| Ledger::default()));
        }
        Ok(self.ledgers[&journal].as_ref())
    }
}

impl Pass<'_> {
    pub async fn sweep(&self, before: Sweeps, has_graves: bool, deadline_ms: i64) {
        let mut sweeps = before.clone();
        let Sweeps { standard, express, debris } = &mut sweeps;
        let until_ms = self.share(deadline_ms, 90);
        futures::join!(
            self.attempt("WAL objects", until_ms, Box::pin(self.sweep_wal(Class::Standard, standard, has_graves))),
            self.attempt("express objects", until_ms, Box::pin(self.sweep_wal(Class::Express, express, has_graves))),
            self.attempt("debris", until_ms, Box::pin(self.sweep_debris(debris))),
        );
        if sweeps != before {
            let save = async { Ok(self.env.put_item(&keys::sweeps(), sweeps.to_item()).await?) };
            self.attempt("sweeps", deadline_ms, save).await;
        }
    }
}
