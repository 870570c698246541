//! Whether every offset of a live journal can be read.

use std::collections::BTreeSet;

use wadi_api::batch::Batch;
use wadi_api::{Code, Error, Result};
use wadi_core::fetch::ReadError;
use wadi_core::format::{JournalId, Stored, keys};
use wadi_core::journal::{Counters, Extent, Head, Journal, Location};
use wadi_core::topics::Topic;

use super::{Depth, Loss, Remedy, Walk, finding, object};
use crate::format::Progress;
use crate::journal::Rewrite;
use crate::segment::{Index, Run, salvage};

const SLOTS_AT_ONCE: u64 = 128;
const RUNS_AT_ONCE: usize = 128;
const READ_BYTES: u64 = 32 << 20;
const READ_ATTEMPTS: u32 = 4;

fn count_records(batches: &[Batch]) -> Result<u64> {
    let mut count = 0;
    for batch in batches {
        batch.decode()?.records().try_for_each(|record| record.map(|_| count += 1))?;
    }
    Ok(count)
}

impl Walk {
    pub(super) async fn check_journal(&mut self, topic: &Topic, id: JournalId) -> Result<()> {
        let journal = self.log.journal(id);
        let Some(head) = journal.read_head().await? else {
            self.findings.missing.push(finding(keys::head(id), format_args!("topic {:?} needs it", topic.name)));
            return Ok(());
        };
        self.check_progress(topic, id, head).await?;
        self.check_checkpoints(&journal, head).await?;
        if !self.has_settled_slots(topic, id, head).await? {
            return Ok(());
        }
        self.log.in_time(journal.refresh()).await?;
        let Some(merged) = journal.replay(head.merged..head.merged).await? else { return Ok(()) };
        // A merge that is under way has runs in partitions that the merge point has not reached.
        for (partition, Counters { start_offset, .. }) in journal.inspect(|state| state.partitions.clone()) {
            let counters = merged.state.counters(partition);
            let checked = self.check_index(topic, partition, start_offset, counters.next_offset).await;
            self.note(name(topic, partition), checked)?;
        }
        self.check_slots(topic, &journal, head).await
    }

    async fn check_progress(&mut self, topic: &Topic, id: JournalId, head: Head) -> Result<()> {
        let key = keys::progress(id);
        match self.log.env().get_item(&key).await?.map(|item| Progress::from_item(&key, &item)) {
            None if head.merged > 0 => {
                self.findings.missing.push(finding(key, format_args!("topic {:?} needs it", topic.name)));
            }
            Some(Ok(progress)) if progress.merged < head.merged => {
                self.findings.damaged.push(finding(key, "it is behind its journal's merge point"));
            }
            _ => {}
        }
        Ok(())
    }

    /// Readers fall back past a damaged one without a word, so each is opened here.
    async fn check_checkpoints(&mut self, journal: &Journal, head: Head) -> Result<()> {
        let id = journal.id();
        let listed = self.inventory.items.range(keys::checkpoint(id, head.trim)..=keys::checkpoint(id, u64::MAX));
        let slots = listed.filter_map(|(key, _)| keys::number_in(key)).chain((head.trim > 0).then_some(head.trim));
        for slot in BTreeSet::from_iter(slots) {
            let key = keys::checkpoint(id, slot);
            let Some(item) = self.log.env().get_item(&key).await? else {
                self.findings.remedies.extend((slot == head.trim).then_some(Remedy::Checkpoint(id, slot)));
                continue;
            };
            let mut opened = journal.open_checkpoint(&key, &item).await;
            if opened.is_ok() && self.inventory.objects.contains_key(&keys::spare_state(id, slot)) {
                opened = journal.read_spare(slot).await;
            }
            self.findings.remedies.extend(opened.is_err().then_some(Remedy::Checkpoint(id, slot)));
            self.note(key, opened.map(drop))?;
        }
        Ok(())
    }

    /// Looks before reading the journal, which takes an empty slot for a hole and would void it.
    async fn has_settled_slots(&mut self, topic: &Topic, id: JournalId, head: Head) -> Result<bool> {
        let first = keys::checkpoint(id, head.trim);
        let last_checkpoint = self.inventory.items.range(first.clone()..=keys::checkpoint(id, u64::MAX)).next_back();
        let settled = last_checkpoint.and_then(|(key, _)| keys::number_in(key)).unwrap_or(0);
        let before = self.findings.missing.len();
        let needed = (head.trim..settled).map(|number| keys::slot(id, number)).chain((head.trim > 0).then_some(first));
        let absent: Vec<_> = needed.filter(|key| !self.inventory.items.contains_key(key)).collect();
        for key in absent {
            if self.log.env().get_item(&key).await?.is_none() {
                self.findings.missing.push(finding(key, format_args!("topic {:?} needs it", topic.name)));
            }
        }
        Ok(self.findings.missing.len() == before)
    }

    async fn check_slots(&mut self, topic: &Topic, journal: &Journal, head: Head) -> Result<()> {
        let (mut first, end) = (head.trim, journal.inspect(|state| state.next_slot));
        while first < end {
            let Some(replay) = journal.replay(first..end.min(first + SLOTS_AT_ONCE)).await? else { return Ok(()) };
            first = replay.state.next_slot;
            let mut extents = Vec::new();
            for applied in replay.applied.into_iter().filter(|applied| applied.slot >= head.merged) {
                for (partition, extent) in applied.extents {
                    self.needed_objects.extend(extent.object_range().map(|(_, key, _)| key.to_string()));
                    if extent.next_offset > journal.counters(partition).start_offset {
                        extents.push((partition, extent));
                    }
                }
            }
            self.check_extents(topic, extents).await?;
        }
        Ok(())
    }

    /// The runs must cover the offsets from `offset` to `end_offset` once each.
    async fn check_index(&mut self, topic: &Topic, partition: u32, mut offset: u64, end_offset: u64) -> Result<()> {
        let (env, start_offset) = (self.log.env().clone(), offset);
        let gap = |from: u64, to: u64| {
            let detail = format!("nothing says where offsets {from} to {} of {} are", to - 1, name(topic, partition));
            finding(keys::index(topic.id, partition, to - 1), detail)
        };
        let mut from = 0;
        loop {
            let runs = Index { env: &env, topic: topic.id, partition }.from(from, RUNS_AT_ONCE, |_| false).await?;
            let mut extents = Vec::new();
            for run in &runs {
                self.check_run(topic, partition, run).await?;
                if run.next_offset() <= start_offset {
                    continue;
                }
                if run.first_offset() > offset {
                    self.findings.missing.push(gap(offset, run.first_offset()));
                } else if run.first_offset() < offset && offset > start_offset {
                    let key = run.index.key(topic.id, partition);
                    self.findings.damaged.push(finding(key, "it overlaps the one before, which loses no record"));
                    let rewrite = Rewrite { partition, offset, overlaps: true };
                    self.findings.remedies.insert(Remedy::Run(topic.name.clone(), topic.id, rewrite));
                }
                offset = run.next_offset();
                let live = run.index.extents().into_iter().filter(|extent| extent.next_offset > start_offset);
                extents.extend(live.map(|extent| (partition, extent)));
            }
            self.check_extents(topic, extents).await?;
            match runs.last() {
                Some(last) if runs.len() == RUNS_AT_ONCE => from = last.next_offset(),
                _ => break,
            }
        }
        self.findings.missing.extend((offset < end_offset).then(|| gap(offset, end_offset)));
        Ok(())
    }

    async fn check_run(&mut self, topic: &Topic, partition: u32, run: &Run) -> Result<()> {
        let time_key = run.index.time_item(topic.id, partition).0;
        let manifest = run.segment().map(|id| keys::manifest(topic.journal_of(partition), id));
        for key in manifest.into_iter().chain([time_key.clone()]) {
            if !self.inventory.items.contains_key(&key) && self.log.env().get_item(&key).await?.is_none() {
                self.findings.missing.push(finding(key, format_args!("{} needs it", name(topic, partition))));
            }
        }
        self.needed_time_items.insert(time_key);
        self.needed_objects.insert(run.index.segment.clone());
        Ok(())
    }

    async fn check_extents(&mut self, topic: &Topic, mut extents: Vec<(u32, Extent)>) -> Result<()> {
        if self.depth == Depth::Index {
            // What the listing does not vouch for may only be newer than it, so that is read.
            extents.retain(|(_, extent)| {
                let is_listed = |key: &str, end| self.inventory.objects.get(key).is_some_and(|size| *size >= end);
                extent.object_range().is_some_and(|(_, key, range)| !is_listed(&key, range.end))
            });
        }
        let mut rest = &extents[..];
        while !rest.is_empty() {
            let mut bytes = 0;
            let fits = |(_, extent): &&(u32, Extent)| {
                let before = bytes;
                bytes += u64::from(extent.bytes);
                before < READ_BYTES
            };
            let some;
            (some, rest) = rest.split_at(rest.iter().take_while(fits).count());
            let plain: Vec<Extent> = some.iter().map(|(_, extent)| extent.clone()).collect();
            for ((partition, extent), read) in some.iter().zip(self.log.read_extents(&plain).await) {
                self.check_read(topic, *partition, extent, read).await?;
            }
        }
        Ok(())
    }

    async fn note_loss(&mut self, topic: &Topic, partition: u32, extent: &Extent) -> Result<()> {
        let journal = self.log.journal(topic.journal_of(partition));
        self.log.in_time(journal.refresh()).await?;
        let start_offset = journal.counters(partition).start_offset;
        for lost in salvage(self.log.env(), extent).await?.1.into_iter().filter(|lost| lost.end > start_offset) {
            let (first_offset, next_offset) = (lost.start.max(start_offset), lost.end);
            self.findings.lost.push(Loss { topic: topic.name.clone(), partition, first_offset, next_offset });
        }
        let rewrite = Rewrite { partition, offset: extent.next_offset - 1, overlaps: false };
        self.findings.remedies.insert(Remedy::Run(topic.name.clone(), topic.id, rewrite));
        Ok(())
    }

    async fn check_read(
        &mut self,
        topic: &Topic,
        partition: u32,
        extent: &Extent,
        mut read: Result<Vec<Batch>, ReadError>,
    ) -> Result<()> {
        for _ in 1..READ_ATTEMPTS {
            if matches!(&read, Err(ReadError::Failed(error)) if error.retriable) {
                read = self.log.read_extents(std::slice::from_ref(extent)).await.remove(0);
            }
        }
        let subject = || match (&extent.location, extent.object_range()) {
            (Location::Inline { slot: number, .. }, _) => keys::slot(topic.journal_of(partition), *number).to_string(),
            (_, range) => object(&range.map(|(_, key, _)| key).unwrap_or_default()),
        };
        let (first, next) = (extent.first_offset, extent.next_offset);
        let holds = || format!("it holds offsets {first} to {} of {}", next - 1, name(topic, partition));
        if read.as_ref().is_err_and(|error| Error::from(error.clone()).code == Code::Damaged) {
            self.note_loss(topic, partition, extent).await?;
        }
        let counted = match read {
            Err(ReadError::Gone(_)) => {
                self.findings.missing.push(finding(subject(), holds()));
                return Ok(());
            }
            Err(ReadError::Failed(error)) => Err(error),
            Ok(batches) => count_records(&batches),
        };
        match counted {
            Ok(count) if self.depth == Depth::Records => self.findings.records += count,
            Ok(_) => {}
            Err(mut error) => {
                error.detail = format!("{} ({})", holds(), error.detail);
                self.note(subject(), Err(error))?;
            }
        }
        Ok(())
    }
}

fn name(topic: &Topic, partition: u32) -> String {
    format!("partition {partition} of {:?}", topic.name)
}
