//! A member's reading and waiting.
//!
//! One poll reads from the partitions of one page, so committing it is one write however many the member owns.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::{pending, select_all};
use wadi_api::fetch::{FetchRequest, Fetched, PartitionReply, Position};
use wadi_api::group::{Expired, Poll};
use wadi_api::{Code, Result, limits};
use wadi_core::env::Metric;
use wadi_core::format::{Stored, keys};
use wadi_core::store::Consistency;
use wadi_core::try_concurrently;

use super::roster::{PartitionRef, Roster};
use super::view::MemberView;
use crate::Groups;
use crate::start::{has_lost, partition_request};

/// How often a waiting poll looks at the roster.
const WATCH_MS: i64 = 400;

#[derive(Default)]
pub struct Read {
    /// Those with something to report.
    pub partitions: Vec<(PartitionRef, PartitionReply)>,
    pub expired: Vec<Expired>,
    pub next_turn: u8,
    /// Some partition has records beyond those that were read.
    pub has_more: bool,
}

fn readable(view: &MemberView) -> Vec<PartitionRef> {
    view.owned().filter(|(_, held)| held.owner.revoked_ms.is_none()).map(|(at, _)| at).collect()
}

/// Asks for offsets alone.
fn request(view: &MemberView, refs: &[PartitionRef]) -> FetchRequest {
    let ask = |at: &PartitionRef| {
        partition_request(&view.roster.topic(*at).name, at.1.into(), Position::Offset(view.held[at].next_offset))
    };
    FetchRequest { max_records: 0, ..FetchRequest::new(refs.iter().map(ask).collect()) }
}

impl Groups {
    /// `None` if a topic is no longer the one that the roster has offsets for.
    pub(super) async fn read(
        &self,
        view: &MemberView,
        turn: u8,
        poll: &Poll,
        max_records: usize,
    ) -> Result<Option<Read>> {
        let mut read = Read { next_turn: turn, ..Read::default() };
        let mut refs = readable(view);
        if refs.is_empty() || max_records == 0 {
            return Ok(Some(read));
        }
        let mut ends = BTreeMap::new();
        let page_of = |at: &PartitionRef| view.held[at].owner.page;
        if refs.iter().any(|at| page_of(at) != page_of(&refs[0])) {
            let probes: Vec<_> = refs.chunks(limits::FETCH_PARTITIONS).map(|refs| request(view, refs)).collect();
            let probed = try_concurrently(probes.len(), probes.iter().map(|probe| self.log.fetch(probe))).await?;
            let mut ready = BTreeSet::new();
            for (at, reply) in refs.iter().zip(probed.iter().flatten()) {
                ends.extend(reply.result.iter().map(|fetched| (*at, fetched.end_offset)));
                let is_idle = reply.result.as_ref().is_ok_and(|fetched| fetched.offset >= fetched.end_offset);
                ready.extend((!is_idle).then(|| page_of(at)));
            }
            let page = ready.range(turn..).chain(&ready).next().copied();
            refs.retain(|at| Some(page_of(at)) == page);
            read.next_turn = page.map_or(turn, |page| page + 1);
        }

        let max_bytes = poll.max_bytes.unwrap_or(limits::FETCH_BYTES);
        let fetch = FetchRequest { max_records, max_bytes, ..request(view, &refs) };
        let replies = self.log.fetch(&fetch).await?;
        if refs.iter().zip(&replies).any(|(at, reply)| has_lost(reply, view.roster.topic(*at).id)) {
            return Ok(None);
        }
        for (at, mut reply) in refs.into_iter().zip(replies) {
            read.expired.extend(pass_expired(&mut reply, view.held[&at].next_offset));
            ends.extend(reply.result.iter().map(|fetched| (at, fetched.end_offset)));
            if !reply.result.as_ref().is_ok_and(|fetched| fetched.next_offset == fetched.offset) {
                read.partitions.push((at, reply));
            }
        }
        let reached: BTreeMap<_, _> = read
            .partitions
            .iter()
            .map(|(at, reply)| (at, reply.result.as_ref().map_or(u64::MAX, |it| it.next_offset)))
            .collect();
        read.has_more = ends.iter().any(|(at, end)| *reached.get(at).unwrap_or(&view.held[at].next_offset) < *end);
        // A reply that is cut short must not always favour the same partitions.
        self.env().rotate_randomly(&mut read.partitions);
        let lag: u64 = ends.iter().map(|(at, end)| end.saturating_sub(view.held[at].committed)).sum();
        self.env().metrics.record(Metric::GroupLagRecords, lag as f64);
        Ok(Some(read))
    }

    /// Returns when there may be records, when the roster has changed, or at `until_ms`.
    pub(super) async fn wait(&self, group: &str, view: &MemberView, until_ms: i64) {
        let env = self.env();
        let probe = |refs: &[PartitionRef]| FetchRequest { wait_ms: limits::WAIT_MS, ..request(view, refs) };
        let probes: Vec<_> = readable(view).chunks(limits::FETCH_PARTITIONS).map(probe).collect();
        let records = async {
            if probes.is_empty() {
                return pending().await;
            }
            // A failure here is met again, and reported, by the read that follows.
            drop(select_all(probes.iter().map(|probe| Box::pin(self.log.fetch(probe)))).await);
        };
        let change = async {
            let key = keys::roster(group);
            loop {
                env.sleep_about_ms(WATCH_MS).await;
                // A commit from another call may let a revoked partition go.
                if view.held.values().any(|held| held.owner.revoked_ms.is_some()) {
                    break;
                }
                let Ok(item) = env.table.get(&key, Consistency::Eventual).await else { continue };
                let roster = item.and_then(|item| Roster::from_item(&key, &item).ok());
                if roster.is_none_or(|roster| roster.version > view.roster.version) {
                    break;
                }
            }
        };
        env.until(until_ms, futures::future::select(Box::pin(records), Box::pin(change))).await;
    }
}

/// Retention must not stop a group for good, so the member is moved on, and told.
fn pass_expired(reply: &mut PartitionReply, offset: u64) -> Option<Expired> {
    let error = reply.result.as_ref().err().filter(|error| error.code == Code::OffsetOutOfRange)?;
    let (start_offset, end_offset) = error.facts.start_offset.zip(error.facts.end_offset)?;
    (offset < start_offset).then(|| {
        reply.result = Ok(Fetched { offset, batches: vec![], next_offset: start_offset, start_offset, end_offset });
        Expired { topic: reply.topic.clone(), partition: reply.partition, offset, next_offset: start_offset }
    })
}
