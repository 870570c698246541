//! Deleting the WAL objects that every journal in their header has released, whether or not an entry named them.
//!
//! Clocks choose what to look at. Only the progress items decide what goes.

use std::collections::{BTreeMap, BTreeSet};

use tokio::sync::OnceCell;
use wadi_api::{Code, Result};
use wadi_core::concurrently;
use wadi_core::format::keys::{self, Hold};
use wadi_core::format::{Class, JournalId, WalHeader, WalId};
use wadi_core::store::{ObjectPage, Query};
use wadi_core::topics::Topic;

use super::Owners;
use crate::format::WalSweep;
use crate::journal::{JournalJob, Rewrite};
use crate::pass::Pass;
use crate::stores;

const PARALLEL_HEADERS: usize = 128;
const HOLDS_AT_ONCE: usize = 32;

impl Pass<'_> {
    pub(super) async fn sweep_wal(
        &self,
        class: Class,
        sweep: &mut WalSweep,
        topics: &[Topic],
        has_deleted_topics: bool,
    ) -> Result<()> {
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
            sweep.left_objects = self.retry_held(class, topics).await?;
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

    async fn holds(&self) -> Result<Vec<Hold>> {
        let items = self.env.query_items(Query::all(keys::HOLDS)).await?;
        Ok(items.iter().filter_map(|(key, _)| keys::parse_hold(key)).collect())
    }

    /// Moves batches into segments if their objects have been restored, and reports the rest. Says whether it met any.
    async fn retry_held(&self, class: Class, topics: &[Topic]) -> Result<bool> {
        let mut holds = self.holds().await?;
        holds.retain(|hold| hold.object.class == class);
        self.env.rotate_randomly(&mut holds);
        for &Hold { journal, partition, last_offset, .. } in holds.iter().take(HOLDS_AT_ONCE) {
            let Some(topic) = topics.iter().find(|topic| topic.id == journal.topic) else { continue };
            let rewrite = Rewrite { partition, offset: last_offset, overlaps: false };
            let about = format!("partition {partition} of {:?}", topic.name);
            self.attempt(&about, i64::MAX, Box::pin(JournalJob::repair(self, topic, rewrite, &[]))).await;
        }
        Ok(!holds.is_empty())
    }

    /// The catalog is read first, since a topic moves from there to the deleted ones.
    async fn all_journals(&self) -> Result<Vec<JournalId>> {
        let listed = [self.log.list_catalog().await?, self.log.list_deleted_topics().await?];
        let topics = listed.into_iter().flatten().collect::<Result<Vec<_>>>()?;
        Ok(topics.iter().flat_map(Topic::journal_ids).collect())
    }

    /// Says whether any object has yet to be released.
    async fn sweep_wal_page(&self, class: Class, page: &ObjectPage, owners: &mut Owners<'_>) -> Result<bool> {
        let mut ids: Vec<WalId> = page.objects.iter().filter_map(|object| WalId::from_key(&object.key)).collect();
        let (listed, newest_ms) = (ids.len(), self.env.now_ms().saturating_sub(self.periods.wal_age_ms()));
        ids.retain(|id| id.time_ms <= newest_ms);
        let mut left = ids.len() < listed;

        let reads: Vec<_> = ids.iter().map(|id| WalHeader::read(self.env, *id)).collect();
        let (mut released, mut unaware, mut failure) = (Vec::new(), BTreeMap::<JournalId, i64>::new(), Ok(()));
        let everyone = OnceCell::new();
        for (id, header) in ids.iter().zip(concurrently(PARALLEL_HEADERS, reads).await) {
            let journals = match header {
                Ok(Some(header)) => Ok(header.journals),
                Ok(None) => continue,
                // Any journal might name it.
                Err(error) if error.code == Code::Damaged => everyone.get_or_init(|| self.all_journals()).await.clone(),
                Err(error) => Err(error),
            };
            let Ok(journals) = journals.map_err(|error| failure = Err(error)) else { continue };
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
        if !released.is_empty() {
            // An object is held before it is released, so this comes second.
            let held: BTreeSet<String> = self.holds().await?.iter().map(|hold| hold.object.key()).collect();
            released.retain(|key| !held.contains(key));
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
