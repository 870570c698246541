//! Redriving: each of a queue's dead letters makes its record wait again, at its old offset and for this queue alone.
//!
//! The locks change before the cursor passes the letters, so a call that is cut short can only repeat a record.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use wadi_api::batch::RecordRef;
use wadi_api::fetch::{FetchRequest, Position};
use wadi_api::group::Start;
use wadi_api::queue::{Redriven, headers};
use wadi_api::{Error, Result, limits};
use wadi_core::format::{Stored, TopicId, keys};
use wadi_core::store::Versioned;
use wadi_core::topics::Topic;
use wadi_core::try_concurrently;

use super::locks::{Locks, Revival};
use super::{Queue, Queues};
use crate::cas;
use crate::start::{fetch_from, live_topic, resolve};

/// A call begins no new page of letters after this long.
const REDRIVE_MS: i64 = 10_000;

/// The first letter that no redrive has passed, in each partition of this dead-letter topic.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Cursor(Option<(TopicId, Vec<u64>)>);

impl Stored for Cursor {}

pub struct UnreadLetters {
    topic: Arc<Topic>,
    cursor: Versioned<Cursor>,
    /// By partition.
    offsets: Vec<Range<u64>>,
}

impl UnreadLetters {
    pub fn count(&self) -> u64 {
        self.offsets.iter().map(|offsets| offsets.end - offsets.start).sum()
    }
}

/// A dead letter of this queue.
#[derive(Clone, Copy)]
struct Letter {
    offset: u64,
    /// Its record's partition and offset, if the topic still has those.
    source: Option<(u32, u64)>,
}

/// A letter's own headers follow its record's, which may be those of an earlier letter.
fn read_letter(record: &RecordRef, queue: &Queue, topic: &Topic, starts: &[u64]) -> Option<Letter> {
    let all: Vec<_> = record.headers.iter().collect();
    let own = &all[all.iter().rposition(|(key, _)| [headers::QUEUE, headers::TRIGGER].contains(key))?..];
    let text = |name: &str| str::from_utf8(own.iter().find(|(key, _)| *key == name)?.1?).ok();
    if text(queue.name_header)? != queue.name || text(headers::TOPIC)? != topic.name {
        return None;
    }
    let (partition, offset): (u32, u64) =
        (text(headers::PARTITION)?.parse().ok()?, text(headers::OFFSET)?.parse().ok()?);
    let is_there = text(headers::TOPIC_ID).is_none_or(|id| id == topic.id.to_string())
        && starts.get(partition as usize).is_some_and(|start| offset >= *start);
    Some(Letter { offset: record.offset, source: is_there.then_some((partition, offset)) })
}

/// The letters of each source partition, with their records' offsets.
fn by_partition(letters: &[Letter]) -> BTreeMap<u32, (Vec<u64>, Vec<u64>)> {
    let mut partitions: BTreeMap<u32, (Vec<u64>, Vec<u64>)> = BTreeMap::new();
    for (letter, (partition, offset)) in letters.iter().filter_map(|one| Some((one.offset, one.source?))) {
        partitions.entry(partition).or_default().extend([(letter, offset)]);
    }
    partitions
}

fn first_put_off(letters: &[u64], revivals: &[Revival]) -> Option<u64> {
    Some(letters[revivals.iter().position(|revival| *revival == Revival::Later)?])
}

impl Queues {
    /// `None` if there is no dead-letter topic.
    pub(super) async fn unread_letters(&self, queue: &Queue) -> Result<Option<UnreadLetters>> {
        let Some(topic) = live_topic(&self.log, &queue.config.dead_letter_topic).await? else { return Ok(None) };
        let cursor = Versioned::<Cursor>::read(self.env(), keys::redrive(queue.config.id)).await?;
        let passed = cursor.0.as_ref().filter(|(id, _)| *id == topic.id).map_or(&[][..], |(_, offsets)| offsets);
        let offsets = resolve(&self.log, &topic, Start::Earliest).await?.into_iter().map(|(bounds, start)| {
            let passed = passed.get(bounds.partition as usize).copied().unwrap_or(0);
            passed.clamp(start, bounds.end_offset)..bounds.end_offset
        });
        let offsets = offsets.collect();
        Ok(Some(UnreadLetters { topic, cursor, offsets }))
    }

    /// Goes through the letters that were there when it began, as far as time and the queue's room allow.
    pub async fn redrive(&self, queue: &Queue) -> Result<Redriven> {
        self.log.in_time(self.log.require_level(2, "a queue's redrive")).await?;
        self.revive_letters(queue).await
    }

    /// A trigger's locks need no format level, since no older release reads them.
    pub(crate) async fn revive_letters(&self, queue: &Queue) -> Result<Redriven> {
        let redrive = async {
            let (env, until_ms) = (self.env(), self.env().now_ms() + REDRIVE_MS);
            let topic = self.log.reload_topic(queue.topic()).await?;
            let mut counts = Redriven::default();
            let Some(mut unread) = self.unread_letters(queue).await? else { return Ok(counts) };
            for partition in 0..unread.offsets.len() {
                while !unread.offsets[partition].is_empty() && env.now_ms() < until_ms {
                    let page = (&*unread.topic, partition as u32, unread.offsets[partition].clone());
                    let next = self.redrive_page(queue, &topic, page, &mut counts).await?;
                    if next == std::mem::replace(&mut unread.offsets[partition].start, next) {
                        break;
                    }
                    let passed = unread.offsets.iter().map(|offsets| offsets.start).collect();
                    if !cas::write(env, vec![unread.cursor.replace(env, Cursor(Some((unread.topic.id, passed))))])
                        .await?
                    {
                        // Another redrive may be at work, and both would bring back the same records.
                        counts.more = true;
                        return Ok(counts);
                    }
                }
            }
            counts.more = unread.count() > 0;
            Ok(counts)
        };
        self.log.in_time(Box::pin(redrive)).await
    }

    /// Gives the offset of the first letter that is left.
    async fn redrive_page(
        &self,
        queue: &Queue,
        topic: &Topic,
        (dead, partition, offsets): (&Topic, u32, Range<u64>),
        counts: &mut Redriven,
    ) -> Result<u64> {
        let fetch = FetchRequest::one(&dead.name, partition, Position::Offset(offsets.start));
        let reply =
            fetch_from(&self.log, dead, &FetchRequest { max_records: limits::QUEUE_RECORDS, ..fetch }).await?.pop();
        let fetched = reply.ok_or_else(|| Error::unavailable("the dead letters could not be read"))?.result?;
        let starts: Vec<u64> =
            resolve(&self.log, topic, Start::Earliest).await?.into_iter().map(|(_, at)| at).collect();
        let (mut letters, mut next) = (Vec::new(), fetched.next_offset.clamp(offsets.start, offsets.end));
        for batch in &fetched.batches {
            for record in batch.decode()?.records() {
                let letter = read_letter(&record?, queue, topic, &starts);
                letters.extend(letter.filter(|letter| (offsets.start..next).contains(&letter.offset)));
            }
        }

        // The cursor stops at a letter that must wait. Any after it that were taken now would be taken again.
        let all = self.all_locks(queue, topic).await?;
        for (partition, (own, records)) in by_partition(&letters) {
            let revivals = all[partition as usize].value.clone().revive(&records);
            next = first_put_off(&own, &revivals).map_or(next, |first| next.min(first));
        }
        letters.retain(|letter| letter.offset < next);
        let revive = |(partition, (own, records)): (u32, (Vec<u64>, Vec<u64>))| async move {
            let revive = |locks: &mut Locks| locks.revive(&records);
            let revivals = self.update_locks((queue, topic, partition), None, revive).await?;
            Ok::<_, Error>(first_put_off(&own, &revivals))
        };
        let put_off = try_concurrently(16, by_partition(&letters).into_iter().map(revive)).await?;
        next = put_off.into_iter().flatten().fold(next, u64::min);
        for letter in letters.iter().filter(|letter| letter.offset < next) {
            *(if letter.source.is_some() { &mut counts.redriven } else { &mut counts.expired }) += 1;
        }
        Ok(next)
    }
}
