//! Deleting the WAL objects that every journal in their header has released, whether or not an entry named them.
//!
//! Clocks choose what to look at. Only the progress items decide what goes.

use std::collections::BTreeMap;

use wadi_api::{Code, Result};
use wadi_core::concurrently;
use wadi_core::format::{Class, JournalId, WalHeader, WalId};
use wadi_core::store::ObjectPage;

use super::Owners;
use crate::format::WalSweep;
use crate::journal::JournalJob;
use crate::pass::Pass;
use crate::stores;

const PARALLEL_HEADERS: usize = 128;

impl Pass<'_> {
    pub(super) async fn sweep_wal(&self, class: Class, sweep: &mut WalSweep, has_deleted_topics: bool) -> Result<()> {
        let Ok(store) = class.store(self.env) else { return Ok(()) };
        if sweep.token.is_none() {
            // A listing costs as much as a PUT, so an idle deployment makes few.
            let since_ms = sweep.started_ms.saturating_sub(self.periods.grace_ms);
            let is_active = self.progress_by_journal.lock().values().any(|progress| progress.wal_ms > since_ms);
            sweep.left_objects |= has_deleted_topics;
            let every_ms =
                if is_active || sweep.left_objects { self.periods.grace_ms } else { self.periods.sweep_ms(0) };
            if self.env.within(sweep.started_ms, every_ms) {
                return Ok(());
            }
            *sweep = WalSweep { started_ms: self.env.now_ms(), token: None, left_objects: false };
        }
        let mut owners = Owners::new(self);
        let mut failure = Ok(());
        loop {
            // If this page is cut short or fails, the sweep is repeated soon.
            let left_before = std::mem::replace(&mut sweep.left_objects, true);
            let page = self.env.list_objects(store, class.prefix(), sweep.token.clone()).await;
            let page = page.inspect_err(|_| sweep.token = None)?;
            match self.sweep_wal_page(class, &page, &mut owners).await {
                Ok(left) => sweep.left_objects = left_before || left,
                Err(error) => failure = Err(error),
            }
            sweep.token = page.next;
            if sweep.token.is_none() {
                return failure;
            }
        }
    }

    /// Says whether any object has yet to be released.
    async fn sweep_wal_page(&self, class: Class, page: &ObjectPage, owners: &mut Owners<'_>) -> Result<bool> {
        let mut ids: Vec<WalId> = page.objects.iter().filter_map(|object| WalId::from_key(&object.key)).collect();
        let (listed, newest_ms) = (ids.len(), self.env.now_ms().saturating_sub(self.periods.wal_age_ms()));
        ids.retain(|id| id.time_ms <= newest_ms);
        let mut left = ids.len() < listed;

        let reads: Vec<_> = ids.iter().map(|id| WalHeader::read(self.env, *id)).collect();
        let (mut released, mut unaware, mut failure) = (Vec::new(), BTreeMap::<JournalId, i64>::new(), Ok(()));
        for (id, header) in ids.iter().zip(concurrently(PARALLEL_HEADERS, reads).await) {
            let journals = match header {
                Ok(Some(header)) => header.journals,
                Ok(None) => continue,
                Err(error) => {
                    failure = Err(error);
                    continue;
                }
            };
            let mut is_released = true;
            for journal in journals {
                let Some(progress) = owners.progress(journal).await? else { continue };
                is_released &= id.time_ms <= progress.released_ms;
                if id.time_ms > progress.wal_ms.max(progress.floor_ms) {
                    unaware.insert(journal, newest_ms);
                }
            }
            left |= !is_released;
            released.extend(is_released.then(|| id.key()));
        }
        let count = stores::delete_objects(self.env, class.store(self.env)?, &released).await?;
        self.count(|report| report.objects_deleted += count);
        for (journal, time_ms) in unaware {
            match JournalJob::ask_to_release(self, journal, time_ms).await {
                Err(error) if error.code != Code::Fenced => failure = Err(error),
                _ => {}
            }
            if let Some(Some(progress)) = owners.progress_by_journal.get_mut(&journal) {
                progress.wal_ms = time_ms;
            }
        }
        failure.map(|()| left)
    }
}
