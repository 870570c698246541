//! What a worker reads, again and again: its lease, its topic's ends, and its locks.

use std::ops::Range;
use std::sync::Arc;

use wadi_api::{Error, Result};
use wadi_core::format::keys;
use wadi_core::journal::Head;
use wadi_core::topics::Topic;
use wadi_core::try_concurrently;

use super::activity::{Activity, Notes};
use super::worker::{LEASE_MS, Write};
use super::{Trigger, TriggerRef, Worker};
use crate::queue::locks::Locks;

const DAY_MS: i64 = 24 * 60 * 60_000;
/// How long a topic's writers go on waking the dispatcher after its last trigger is paused or deleted.
const WATCH_MS: i64 = 8 * DAY_MS;

pub fn needs_watching(head: &Head, now_ms: i64) -> bool {
    head.watched_ms < now_ms + DAY_MS
}

/// What a look found.
pub struct View {
    pub trigger: Arc<Trigger>,
    pub topic: Arc<Topic>,
    pub tickets: Vec<u64>,
    /// By partition: the offsets in the log, and the locks. Those are only a forecast, since each lane reads its own.
    pub partitions: Vec<(Range<u64>, Locks)>,
}

impl Worker {
    /// Says whether the lease is still this worker's, on a trigger that has not changed.
    pub(super) async fn renew(&self, name: &TriggerRef, taken: &Activity, notes: &Notes) -> Result<bool> {
        let env = self.triggers.env();
        let is_ours = |activity: &Activity| {
            taken.lease.is_some_and(|lease| activity.is_held_by(lease.holder)) && activity.changes == taken.changes
        };
        let renew = |activity: &mut Activity| {
            // A failure, or the end of one, should show at once. The rest can wait for the next renewal.
            let is_news = (notes.failing, &notes.last_error) != (activity.notes.failing, &activity.notes.last_error);
            let (is_ours, until_ms) = (is_ours(activity), env.now_ms() + LEASE_MS);
            match &mut activity.lease {
                Some(lease) if is_ours && (is_news || lease.until_ms < until_ms - LEASE_MS / 3) => {
                    lease.until_ms = until_ms;
                    activity.notes.clone_from(notes);
                    Write::Quietly
                }
                _ => Write::Nothing,
            }
        };
        Ok(self.update(&keys::trigger_activity(&name.topic, &name.name), renew).await?.as_ref().is_some_and(is_ours))
    }

    /// It sees every record whose writer will not wake the dispatcher, or has done so already.
    pub(super) async fn look(&self, name: &TriggerRef, known: Option<Arc<Trigger>>) -> Result<View> {
        let (log, env) = (self.triggers.log(), self.triggers.env());
        let trigger = async {
            match known {
                Some(trigger) => Ok(trigger),
                None => self.triggers.get(&name.name).await.map(Arc::new),
            }
        };
        let (trigger, topic) = futures::try_join!(trigger, log.reload_topic(&name.topic))?;
        let (version, gone) = (topic.version, || Error::unknown_topic(&name.topic));
        let settle = |id| async move {
            let journal = log.journal(id);
            let mut head = journal.read_head().await?.ok_or_else(gone)?;
            if needs_watching(&head, env.now_ms()) {
                head = journal.watch(env.now_ms() + WATCH_MS).await?.ok_or_else(gone)?;
            }
            // The entry that woke us may lie beyond a hole, and the void that frees it wakes nobody.
            journal.settle(head.next).await?;
            // Writers that have grown the topic may have put records where these settings would not look.
            if head.version > version {
                return Err(Error::unavailable("the topic's settings are changing"));
            }
            Ok((head.next, journal))
        };
        let queue = trigger.queue();
        let journals = try_concurrently(32, topic.journal_ids().map(settle));
        let (journals, all) = futures::try_join!(journals, self.triggers.queues.all_locks(&queue, &topic))?;
        let partition = |(partition, mut locks): (u32, Locks)| {
            let counters = journals[topic.config.journal_of(partition) as usize].1.counters(partition);
            // What the log has deleted must not count as unfinished, or a rest for its sake would never be lifted.
            locks.start_at(counters.start_offset);
            (counters.start_offset..counters.next_offset, locks)
        };
        let partitions = (0..).zip(all.into_iter().map(|locks| locks.value)).map(partition).collect();
        Ok(View { trigger, topic, tickets: journals.iter().map(|(tickets, _)| *tickets).collect(), partitions })
    }
}
