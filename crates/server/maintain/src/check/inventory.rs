//! What the stores hold, and which of it nothing needs.

use std::collections::{BTreeMap, BTreeSet};

use wadi_api::Result;
use wadi_core::format::keys::{self, Kind};
use wadi_core::format::{Class, Entry, JournalId, SegmentId, Stored, TimeItem, TopicId, WalId};
use wadi_core::journal::{Checkpoint, Head};
use wadi_core::store::{EXPIRES, Item, Key};
use wadi_core::topics::Topic;

use super::{Walk, finding, object};
use crate::format::{Compaction, Manifest, Progress, SegmentGcTask};
use crate::segment::Run;
use crate::settings::Periods;

#[derive(Default)]
pub(super) struct Inventory {
    pub topics: Vec<Topic>,
    /// Deleted topics, and those being deleted.
    deleted: BTreeSet<TopicId>,
    /// Then there is no telling what is leaked.
    has_unreadable_topic: bool,
    pub objects: BTreeMap<String, u64>,
    /// The items that belong to a journal or a partition, each with whether it expires.
    pub items: BTreeMap<Key, bool>,
    pub progress_by_journal: BTreeMap<JournalId, Progress>,
    awaiting_gc: BTreeSet<(JournalId, SegmentId)>,
}

impl Walk {
    /// Objects come first, so that the item that names one is never older than the reading of the table.
    pub(super) async fn take_inventory(&mut self) -> Result<()> {
        let env = self.log.env().clone();
        for (class, prefix) in [(Class::Standard, ""), (Class::Express, Class::Express.prefix())] {
            let Ok(store) = class.store(&env) else { continue };
            let mut token = None;
            loop {
                let page = env.list_objects(store, prefix, token).await?;
                self.inventory.objects.extend(page.objects.into_iter().map(|object| (object.key, object.size)));
                let Some(next) = page.next else { break };
                token = Some(next);
            }
        }
        let mut after = None;
        loop {
            let page = env.retry(|| env.table.scan(after.clone())).await?;
            for (key, item) in page.items {
                self.findings.items += 1;
                let opened = self.inventory.add(&key, &item);
                self.note(&key, opened)?;
            }
            let Some(next) = page.next else { break };
            after = Some(next);
        }
        self.inventory.topics.sort_by(|left, right| left.name.cmp(&right.name));
        self.findings.topics = self.inventory.topics.len() as u64;
        self.findings.objects = self.inventory.objects.len() as u64;
        self.findings.object_bytes = self.inventory.objects.values().sum();
        Ok(())
    }

    pub(super) fn find_leaks(&mut self) {
        let Self { inventory, findings, .. } = self;
        if inventory.has_unreadable_topic {
            return;
        }
        let live: BTreeSet<TopicId> = inventory.topics.iter().map(|topic| topic.id).collect();
        let deleted_below =
            |journal| inventory.progress_by_journal.get(&journal).map_or(0, |progress| progress.deleted);
        for (key, expires) in &inventory.items {
            let Some((journal, kind)) = keys::classify(key) else { continue };
            let why = match kind {
                _ if *expires || inventory.deleted.contains(&journal.topic) => continue,
                _ if !live.contains(&journal.topic) => "its topic is gone",
                Kind::Slot(slot) | Kind::Checkpoint(slot) if slot < deleted_below(journal) => "it is trimmed",
                Kind::Time(_) if !self.needed_time_items.contains(key) => "it has no index item",
                _ => continue,
            };
            findings.leaked.push(finding(key, why));
        }

        let periods = Periods { grace_ms: self.log.options().grace_ms };
        let age_ms = |time_ms: i64| self.log.env().now_ms().saturating_sub(time_ms);
        for key in inventory.objects.keys().filter(|key| !self.needed_objects.contains(*key)) {
            let (state, segment) = (keys::parse_state(key), keys::parse_segment(key));
            let owner = state.map(|(journal, _)| journal).or(segment.map(|(journal, _)| journal));
            let why = match (owner, state, segment, WalId::from_key(key)) {
                (Some(owner), ..) if inventory.deleted.contains(&owner.topic) => None,
                (Some(owner), ..) if !live.contains(&owner.topic) => Some("its topic is gone"),
                (_, Some((journal, slot)), ..) if slot >= deleted_below(journal) => continue,
                (_, Some(_), ..) => Some("its checkpoint is trimmed"),
                (_, _, Some(segment), _) => {
                    let is_known =
                        inventory.awaiting_gc.contains(&segment) || age_ms(segment.1.time_ms) < periods.grace_ms;
                    (!is_known).then_some("no index item names it")
                }
                (.., Some(wal)) => {
                    (age_ms(wal.time_ms) > 2 * periods.sweep_ms(0)).then_some("no unmerged entry names it")
                }
                _ if key.starts_with(keys::PAIRING_PREFIX) => continue,
                _ => Some("Wadi did not write it, and will not delete it"),
            };
            match why {
                Some(why) => findings.leaked.push(finding(object(key), why)),
                None => findings.objects_awaiting_deletion += 1,
            }
        }
    }
}

impl Inventory {
    /// Fails if the item does not open.
    fn add(&mut self, key: &Key, item: &Item) -> Result<()> {
        if key.pk == keys::TOPICS || key.pk == keys::DELETED_TOPICS {
            let topic = Topic::parse(key, item).inspect_err(|_| self.has_unreadable_topic = true)?;
            match topic.deleted_ms {
                Some(_) => drop(self.deleted.insert(topic.id)),
                None => self.topics.push(topic),
            }
        }
        let Some((journal, kind)) = keys::classify(key) else { return Ok(()) };
        self.items.insert(key.clone(), item.number(EXPIRES).is_some());
        match kind {
            Kind::Head => drop(Head::parse(key, item)?),
            Kind::Slot(_) => drop(Entry::from_item(key, item)?),
            Kind::Checkpoint(_) => drop(Checkpoint::from_item(key, item)?),
            Kind::Index(_) => drop(Run::parse(key, item)?),
            Kind::Time(_) => drop(TimeItem::from_item(key, item)?),
            Kind::Manifest => drop(Manifest::from_item(key, item)?),
            Kind::Compaction => drop(Compaction::from_item(key, item)?),
            Kind::Progress => drop(self.progress_by_journal.insert(journal, Progress::from_item(key, item)?)),
            Kind::SegmentGcTask => {
                self.awaiting_gc
                    .extend(SegmentGcTask::from_item(key, item)?.segments.into_iter().map(|id| (journal, id)));
            }
            Kind::TrimGuard | Kind::Hold => {}
        }
        Ok(())
    }
}
