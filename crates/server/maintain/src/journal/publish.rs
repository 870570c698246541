//! Changing the index: upload a segment, then swap runs in transactions.
//!
//! An edit is never split between transactions, so the index has no gap and no overlap. The transaction that takes a
//! run out also schedules a GC task for its segment, and the first one that names a segment writes its manifest.

use std::collections::{BTreeMap, BTreeSet};

use wadi_api::Result;
use wadi_core::format::{SegmentId, Stored, keys};
use wadi_core::store::{Action, Condition, Item, Key};
use wadi_core::topics::Topic;

use super::{JournalJob, earlier};
use crate::format::{Compaction, Manifest, Merging, SegmentGcTask};
use crate::segment::{Run, RunWriter, Segment, pieces_from, read};

/// Replaces neighbouring runs of one partition.
#[derive(Default)]
pub(super) struct Edit {
    pub partition: u32,
    pub old: Vec<Run>,
    pub new: Vec<Run>,
    pub compaction: Option<Compaction>,
}

/// Edits that are not yet published, and the segment that their new runs lie in.
pub(super) struct Draft {
    pub segment: Segment,
    pub edits: Vec<Edit>,
    /// The slot that a merge is working towards.
    pub merging_to: Option<u64>,
}

impl Draft {
    pub fn new(job: &JournalJob) -> Self {
        let id = SegmentId { time_ms: job.now_ms(), random: job.pass.env.random.next_u64() };
        Self { segment: Segment::new(job.id, id), edits: Vec::new(), merging_to: None }
    }
}

impl Edit {
    fn action_count(&self) -> usize {
        let items = |run: &Run| 2 + usize::from(run.index.wal_id().is_some());
        self.old.iter().chain(&self.new).map(items).sum::<usize>() + usize::from(self.compaction.is_some())
    }
}

impl JournalJob<'_> {
    /// Leaves an empty draft.
    pub(super) async fn publish(&mut self, draft: &mut Draft) -> Result<()> {
        let Draft { segment, edits, merging_to } = std::mem::replace(draft, Draft::new(self));
        let (env, segment_id) = (self.pass.env, segment.id);
        let mut runs = Vec::new();
        for edit in &edits {
            let written = edit.new.iter().filter(|run| run.segment().is_some());
            runs.extend(written.map(|run| (edit.partition, run.next_offset() - 1)));
        }
        let mut manifest = None;
        if !runs.is_empty() {
            let (key, bytes) = segment.finish();
            let size = bytes.len() as u64;
            env.put_object(&*env.objects, &key, bytes).await.map_err(|error| error.about(&key))?;
            self.pass.count(|report| {
                report.segments_written += 1;
                report.bytes_written += size;
            });
            let item = Manifest { runs, retired_ms: None }.to_item();
            manifest = Some(Action::Put(keys::manifest(self.id, segment_id), item, Condition::Absent));
        }

        let mut edits = edits.into_iter().peekable();
        while edits.peek().is_some() {
            let (mut actions, mut emptied) = (BTreeMap::new(), BTreeSet::new());
            while let Some(edit) = edits.next_if(|edit| {
                actions.is_empty() || actions.len() + edit.action_count() <= self.pass.settings.transaction_items
            }) {
                emptied.extend(edit.old.iter().filter_map(Run::segment));
                if let (Some(end_slot), Some(run)) = (merging_to, edit.new.last()) {
                    let (partition, next_offset) = (edit.partition, run.next_offset());
                    self.progress.merging = Some(Merging { end_slot, partition, next_offset });
                    self.progress.unclean.insert(partition);
                }
                self.add_actions(edit, &mut actions);
            }
            // A crash before the last transaction would leave bytes in the segment that no run covers.
            if manifest.is_some() && edits.peek().is_some() {
                emptied.insert(segment_id);
            }
            let gc_task = self.schedule_gc(emptied.into_iter().collect(), false, self.grace_ms() / 2);
            let others = [manifest.take(), gc_task, self.topic_guard.clone()].into_iter().flatten();
            self.commit(actions.into_values().chain(others).collect()).await?;
        }
        Ok(())
    }

    /// A query can see part of a transaction, so each index item is also required to be as it was read.
    fn add_actions(&self, edit: Edit, actions: &mut BTreeMap<Key, Action>) {
        let (topic, partition) = (self.id.topic, edit.partition);
        let hold = |run: &Run| Some(keys::hold(run.index.wal_id()?, self.id, partition, run.next_offset() - 1));
        for key in edit.old.iter().filter_map(hold) {
            actions.insert(key.clone(), Action::Delete(key, Condition::Always));
        }
        for key in edit.new.iter().filter_map(hold) {
            actions.insert(key.clone(), Action::Put(key, Item::default(), Condition::Always));
        }
        for run in &edit.old {
            let (key, (time_key, _)) = (run.index.key(topic, partition), run.index.time_item(topic, partition));
            actions.insert(key.clone(), Action::Delete(key, run.is_unchanged()));
            actions.insert(time_key.clone(), Action::Delete(time_key, Condition::Always));
        }
        for run in &edit.new {
            let (key, (time_key, time)) = (run.index.key(topic, partition), run.index.time_item(topic, partition));
            let condition = actions.get(&key).map_or(Condition::Absent, |replaced| replaced.condition().clone());
            actions.insert(key.clone(), Action::Put(key, run.to_item(), condition));
            actions.insert(time_key.clone(), Action::Put(time_key, time.to_item(), Condition::Always));
        }
        if let Some(compaction) = edit.compaction {
            let key = keys::compaction(self.id, partition);
            actions.insert(key.clone(), Action::Put(key, compaction.to_item(), Condition::Always));
        }
    }

    /// The action belongs in the next commit.
    pub(super) fn schedule_gc(&mut self, segments: Vec<SegmentId>, evacuate: bool, after_ms: i64) -> Option<Action> {
        if segments.is_empty() {
            return None;
        }
        let due_ms = self.now_ms().saturating_add(after_ms);
        self.progress.gc_ms = earlier(self.progress.gc_ms, Some(due_ms));
        let key = keys::gc_task(self.id, due_ms, self.pass.env.random.next_u64());
        Some(Action::Put(key, SegmentGcTask { segments, evacuate }.to_item(), Condition::Always))
    }

    /// Copies each group of neighbouring runs into a new segment, joined and without what is below the start.
    pub(super) async fn rewrite(&mut self, topic: &Topic, groups: Vec<(u32, Vec<Run>)>) -> Result<()> {
        let bytes_of = |runs: &[Run]| runs.iter().map(Run::bytes).sum::<u64>();
        let total: u64 = groups.iter().map(|(_, runs)| bytes_of(runs)).sum();
        let _memory = self.pass.reserve(2 * total).await;
        let mut draft = Draft::new(self);
        let mut groups = groups.into_iter().peekable();
        while groups.peek().is_some() {
            // Small groups are read together, since they mostly lie side by side.
            let (mut taken, mut bytes, mut extents) = (Vec::new(), 0, Vec::new());
            while let Some((partition, old)) =
                groups.next_if(|(_, runs)| bytes == 0 || bytes + bytes_of(runs) <= self.pass.settings.run_bytes)
            {
                bytes += bytes_of(&old);
                let pieces = pieces_from(&old, self.start_offset(partition));
                extents.extend(pieces.iter().map(|piece| piece.extent.clone()));
                taken.push((partition, old, pieces));
            }
            self.make_room(&mut draft, bytes).await?;
            let mut batches = read(self.pass.log, extents).await?.into_iter();
            for (partition, old, pieces) in taken {
                let mut writer = self.writer(topic, partition, 0, &mut draft);
                for (piece, batches) in pieces.iter().zip(&mut batches) {
                    writer.add(piece, &batches, None)?;
                }
                let new = writer.finish();
                draft.edits.push(Edit { partition, old, new, compaction: None });
            }
        }
        self.publish(&mut draft).await
    }

    pub(super) async fn make_room(&mut self, draft: &mut Draft, bytes: u64) -> Result<()> {
        if draft.segment.size() + bytes as usize > self.pass.settings.segment_bytes {
            self.publish(draft).await?;
        }
        draft.segment.reserve(bytes as usize);
        Ok(())
    }

    /// It leaves out the offsets below `from`, and those below the partition's start.
    pub(super) fn writer<'d>(&self, topic: &Topic, partition: u32, from: u64, draft: &'d mut Draft) -> RunWriter<'d> {
        let span_ms = self.pass.periods.chunk_span_ms(&topic.config);
        RunWriter::new(&mut draft.segment, from.max(self.start_offset(partition)), span_ms, self.pass.settings)
    }
}
