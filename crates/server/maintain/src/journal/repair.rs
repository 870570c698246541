//! Rewriting one run from what can still be read of it.

use std::ops::Range;

use wadi_api::{Code, Error, Result};
use wadi_core::topics::Topic;

use super::publish::{Draft, Edit};
use super::{JournalJob, overtaken};
use crate::pass::Pass;
use crate::segment::{pieces_from, salvage};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Rewrite {
    pub partition: u32,
    /// An offset of the run.
    pub offset: u64,
    /// The offsets below that one are in the run before too.
    pub overlaps: bool,
}

impl<'a> JournalJob<'a> {
    /// Fails, and changes nothing, if that would give up any offset but these.
    pub async fn repair(pass: &'a Pass<'a>, topic: &Topic, rewrite: Rewrite, given_up: &[Range<u64>]) -> Result<()> {
        let Rewrite { partition, offset, overlaps } = rewrite;
        let Some((mut job, head)) = Self::open_to_merge(pass, topic.journal_of(partition)).await? else {
            return Ok(());
        };
        job.journal.refresh().await?;
        if job.index(partition).from(offset, 1, |_| true).await?.is_empty() {
            job.merge(topic, head, i64::MAX).await?;
        }
        let old = job.index(partition).from(offset, 1, |_| true).await?;
        let mut from = job.start_offset(partition);
        // The runs may have been joined since the check, so the overlap must be seen again.
        let before = if overlaps { job.index(partition).from(offset - 1, 1, |_| true).await? } else { Vec::new() };
        let overlaps = before.first().zip(old.first()).is_some_and(|(before, run)| {
            before.next_offset() == offset && before.first_offset() <= run.first_offset().max(from)
        });
        if overlaps {
            from = from.max(offset);
        }
        let pieces = pieces_from(&old, from);
        let extents: Vec<_> = pieces.iter().map(|piece| piece.extent.clone()).collect();
        let reads = pass.log.read_extents(&extents).await;
        if !overlaps && reads.iter().all(Result::is_ok) && old.iter().all(|run| run.segment().is_some()) {
            return Ok(());
        }
        let mut draft = Draft::new(&job);
        let mut writer = job.writer(topic, partition, from, &mut draft);
        for (piece, read) in pieces.iter().zip(reads) {
            let batches = match read.map_err(Error::from) {
                Err(error) if error.code == Code::Damaged => {
                    let (batches, lost) = salvage(pass.env, &piece.extent).await?;
                    let covers = |lost: &Range<u64>| {
                        let first = lost.start.max(from);
                        first >= lost.end || given_up.iter().any(|named| named.start <= first && lost.end <= named.end)
                    };
                    if !lost.iter().all(covers) {
                        // A run that was replaced meanwhile is not damaged.
                        return Err(job.commit(Vec::new()).await.map_or_else(|_| overtaken(), |()| error));
                    }
                    batches
                }
                read => read?,
            };
            writer.add(piece, &batches, None)?;
        }
        let new = writer.finish();
        draft.edits.push(Edit { partition, old, new, compaction: None });
        job.progress.unclean.insert(partition);
        job.publish(&mut draft).await
    }
}
