//! Freeing segments. One with no live run is retired, and deleted a grace period later. One with some is left alone
//! for a while, and then its live runs are moved out.

use std::collections::BTreeMap;

use wadi_api::{Code, Result};
use wadi_core::format::{JournalId, SegmentId, Stored, keys};
use wadi_core::store::{Action, Condition, Query};
use wadi_core::topics::Topic;

use super::JournalJob;
use crate::format::{Manifest, SegmentGcTask};
use crate::pass::Pass;
use crate::segment::Run;
use crate::stores::{self, PARALLEL_CALLS};

/// With the GC tasks that ask for them, their manifests fit one transaction.
const SEGMENTS_AT_ONCE: usize = 48;
const GC_TASKS_AT_ONCE: usize = 40;

enum GcAction {
    Leave,
    Wait,
    Evacuate(Vec<(u32, Run)>),
    Retire(Manifest),
    Delete,
}

impl<'a> JournalJob<'a> {
    pub(super) async fn collect_segments(&mut self, topic: &Topic) -> Result<()> {
        while self.progress.gc_ms.is_some_and(|due_ms| due_ms <= self.now_ms()) {
            let query = Query::all(keys::gc_tasks(self.id)).limit(GC_TASKS_AT_ONCE);
            let (mut segments, mut actions, mut next_ms) = (BTreeMap::new(), Vec::new(), None);
            for (key, item) in self.pass.env.query_items(query).await? {
                let due_ms = keys::number_in(&key).unwrap_or(0) as i64;
                // One that cannot be read is dropped. `wadi check` then finds its segments leaked.
                let gc_task = SegmentGcTask::from_item(&key, &item).unwrap_or_else(|error| {
                    self.pass.note_failure(&topic.name, error);
                    SegmentGcTask { segments: Vec::new(), evacuate: false }
                });
                let fits = actions.is_empty() || segments.len() + gc_task.segments.len() <= SEGMENTS_AT_ONCE;
                if due_ms > self.now_ms() || !fits || actions.len() + 1 == GC_TASKS_AT_ONCE {
                    next_ms = Some(due_ms);
                    break;
                }
                gc_task.segments.into_iter().for_each(|id| *segments.entry(id).or_default() |= gc_task.evacuate);
                actions.push(Action::Delete(key, Condition::Always));
            }
            self.run_gc_tasks(topic, segments, actions, next_ms).await?;
        }
        Ok(())
    }

    async fn run_gc_tasks(
        &mut self,
        topic: &Topic,
        segments: BTreeMap<SegmentId, bool>,
        mut actions: Vec<Action>,
        mut next_ms: Option<i64>,
    ) -> Result<()> {
        let (mut waiting, mut retired, mut deleted) = (Vec::new(), Vec::new(), Vec::new());
        let judging: Vec<_> = segments.iter().map(|(id, evacuate)| self.judge(*id, *evacuate)).collect();
        let (mut moving, mut evacuated) = (Vec::new(), Vec::new());
        for (&id, action) in segments.keys().zip(wadi_core::concurrently(4, judging).await) {
            let key = keys::manifest(self.id, id);
            let action = action.or_else(|error| self.pass.note_damage(&topic.name, error).map(|()| GcAction::Wait));
            match action? {
                GcAction::Leave => {}
                GcAction::Wait => waiting.push(id),
                GcAction::Evacuate(runs) => {
                    evacuated.push(id);
                    moving.extend(runs.into_iter().map(|(partition, run)| (partition, vec![run])));
                }
                GcAction::Retire(manifest) => {
                    retired.push(id);
                    actions.push(Action::Put(key, manifest.to_item(), Condition::Exists));
                }
                GcAction::Delete => {
                    deleted.push(keys::segment(self.id, id));
                    actions.push(Action::Delete(key, Condition::Always));
                }
            }
        }
        if !moving.is_empty() {
            self.journal.refresh().await?;
            match self.rewrite(topic, moving.clone()).await {
                // Each run is tried alone, and the segments go to the back of the queue.
                Err(error) if error.code == Code::Damaged => {
                    for (partition, runs) in moving {
                        let last_offset = runs[0].next_offset() - 1;
                        let Some(segment) = runs[0].segment() else { continue };
                        let Some((_, run)) = self.live_run(segment, partition, last_offset).await? else { continue };
                        let moved = self.rewrite(topic, vec![(partition, vec![run])]).await;
                        moved.or_else(|error| self.pass.note_damage(&topic.name, error))?;
                    }
                    waiting.extend(evacuated);
                }
                moved => moved?,
            }
            // That scheduled GC tasks of its own.
            next_ms = Some(self.now_ms());
        }
        let count = stores::delete_objects(self.pass.env, &*self.pass.env.objects, &deleted).await?;
        self.pass.count(|report| report.objects_deleted += count);
        self.progress.gc_ms = next_ms;
        actions.extend(self.schedule_gc(waiting, true, self.pass.periods.evacuate_ms()));
        actions.extend(self.schedule_gc(retired, false, self.grace_ms()));
        self.commit(actions).await
    }

    async fn judge(&self, id: SegmentId, evacuate: bool) -> Result<GcAction> {
        let key = keys::manifest(self.id, id);
        let Some(item) = self.pass.env.get_item(&key).await? else { return Ok(GcAction::Leave) };
        let manifest = Manifest::from_item(&key, &item)?;
        if let Some(since_ms) = manifest.retired_ms
            && self.now_ms() < since_ms.saturating_add(self.grace_ms())
        {
            // Asked for again, since this may be its only GC task, met by a clock that is behind.
            return Ok(GcAction::Retire(manifest));
        }
        // Even a retired segment is looked at again: the first look may have seen part of a transaction.
        let runs = manifest.runs.iter().map(|(partition, offset)| self.live_run(id, *partition, *offset));
        let live: Vec<_> = wadi_core::try_concurrently(PARALLEL_CALLS, runs).await?.into_iter().flatten().collect();
        Ok(match live.len() {
            0 if manifest.retired_ms.is_some() => GcAction::Delete,
            0 => GcAction::Retire(Manifest { retired_ms: Some(self.now_ms()), ..manifest }),
            count if count == manifest.runs.len() => GcAction::Leave,
            _ if evacuate => GcAction::Evacuate(live),
            _ => GcAction::Wait,
        })
    }

    async fn live_run(&self, segment: SegmentId, partition: u32, last_offset: u64) -> Result<Option<(u32, Run)>> {
        let key = keys::index(self.id.topic, partition, last_offset);
        let run = self.pass.env.get_item(&key).await?.map(|item| Run::parse(&key, &item)).transpose()?;
        Ok(run.filter(|run| run.segment() == Some(segment)).map(|run| (partition, run)))
    }

    /// Retires uploads that have no manifest. The commit also cuts off whoever might still publish them.
    pub async fn retire_unpublished(pass: &'a Pass<'a>, id: JournalId, segments: &[SegmentId]) -> Result<()> {
        let Some((mut job, _)) = Self::open_live(pass, id).await? else { return Ok(()) };
        for some in segments.chunks(SEGMENTS_AT_ONCE) {
            let manifest = Manifest { runs: Vec::new(), retired_ms: Some(job.now_ms()) }.to_item();
            let claim =
                |segment: &SegmentId| Action::Put(keys::manifest(id, *segment), manifest.clone(), Condition::Absent);
            let mut actions: Vec<Action> = some.iter().map(claim).collect();
            actions.extend(job.schedule_gc(some.to_vec(), false, job.grace_ms()));
            job.commit(actions).await?;
        }
        Ok(())
    }
}
