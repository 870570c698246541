//! A topic as server-sent events.
//!
//! An event's id holds the next offset of every partition, so the server keeps nothing between connections. A host
//! that buffers ends the reply after one round, and the browser comes back with the last id.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::io::Write;

use axum::body::Body;
use axum::response::Response;
use futures::{StreamExt, stream};
use http::StatusCode;
use tracing::Instrument;
use wadi_api::fetch::{FetchRequest, Fetched, Format, PartitionRequest, Position};
use wadi_api::json::{write_record_fields, write_text};
use wadi_api::{Code, Error, Result, limits};

use super::request::{self, COUNT, named_position};
use crate::access::Action;
use crate::call::{Call, parse};
use crate::{problem, reply};

const MEDIA_TYPE: &str = "text/event-stream";
const KEEP_ALIVE_MS: u64 = 10_000;
const RECONNECT_MS: u64 = 100;
const RECONNECT_AFTER_FAILURE_MS: u64 = 2_000;
/// One round's events, unless its first alone is larger.
const ROUND_BYTES: usize = 1 << 20;
/// With more partitions than this, an id would dwarf its record, so only the end of a round has one.
const ID_PER_EVENT_PARTITIONS: usize = 64;
const TOPIC_TAG_CHARS: usize = 8;

struct Feed {
    call: Call,
    format: Format,
    /// The start of the topic's id, which tells it from an earlier topic of the same name.
    tag: String,
    next_offsets: BTreeMap<u32, u64>,
    /// Whether partitions that the topic gains are followed too.
    follows_all: bool,
    grown_ms: i64,
    /// Whether the last id that was written holds `next_offsets`.
    id_is_current: bool,
}

pub(super) async fn events(call: Call) -> Result<Response> {
    let wait_ms: Option<u64> = call.query("wait_ms", COUNT)?;
    let streams = call.app.config.streaming && wait_ms.is_none();
    let request_id = call.id.clone();
    let mut out = format!("retry: {RECONNECT_MS}\n").into_bytes();
    let first_round = async {
        let mut feed = Feed::open(call).await?;
        // Even with no record, the caller learns what "latest" came to, and misses nothing when it reconnects.
        feed.write_id(&mut out);
        out.push(b'\n');
        feed.round(&mut out, if streams { 0 } else { wait_ms.unwrap_or(limits::WAIT_MS) }).await?;
        Ok::<_, Error>(feed)
    };
    let body = match first_round.await {
        Ok(feed) if streams => {
            let span = tracing::Span::current();
            let rest = stream::unfold(Some(feed), move |feed| next_chunk(feed).instrument(span.clone()));
            Body::from_stream(stream::iter([out]).chain(rest).map(Ok::<_, Infallible>))
        }
        Ok(_) => out.into(),
        // A browser never reconnects after a failing status.
        Err(error) if error.retriable => {
            write_problem(&mut out, error, &request_id);
            out.into()
        }
        Err(error) => return Err(error),
    };
    Ok(reply::of(StatusCode::OK, MEDIA_TYPE, body))
}

async fn next_chunk(feed: Option<Feed>) -> Option<(Vec<u8>, Option<Feed>)> {
    let (mut feed, mut out) = (feed?, Vec::new());
    let round = async {
        feed.grow().await?;
        feed.round(&mut out, KEEP_ALIVE_MS).await?;
        // The key may have expired or been revoked since the request came.
        feed.call.app.admit(&feed.call.head, true).await.map(|caller| feed.call.caller = caller)
    };
    if let Err(error) = round.await {
        out.clear();
        write_problem(&mut out, error, &feed.call.id);
        return Some((out, None));
    }
    Some((out, Some(feed)))
}

fn write_problem(out: &mut Vec<u8>, error: Error, request_id: &str) {
    out.extend_from_slice(format!("retry: {RECONNECT_AFTER_FAILURE_MS}\nevent: problem\ndata: ").as_bytes());
    out.extend(reply::to_json(&problem::finish_part(error, request_id)));
    out.push(b'\n');
}

/// Reads `TAG/PARTITION:OFFSET,...`.
fn parse_id(id: &[u8]) -> Option<(&str, BTreeMap<u32, u64>)> {
    let (tag, pairs) = std::str::from_utf8(id).ok()?.split_once('/')?;
    let pair = |pair: &str| {
        let (partition, offset) = pair.split_once(':')?;
        partition.parse().ok().zip(offset.parse().ok())
    };
    Some((tag, pairs.split(',').map(pair).collect::<Option<_>>()?))
}

fn replaced(topic: &str) -> Error {
    Error::new(Code::Conflict, format!("the position is of another topic than the present {topic:?}; start afresh"))
}

impl Feed {
    async fn open(call: Call) -> Result<Self> {
        let name = call.param("topic");
        let log = call.permit(Action::Consume, [name])?;
        let format = request::format(&call)?;
        let time = |text| parse("from", text, "earliest, latest or milliseconds since the epoch");
        let from = call.query_text("from").unwrap_or("latest");
        let from = named_position(from).map_or_else(|| time(from).map(Position::Timestamp), Ok)?;
        let number = |text| parse("partitions", text, "numbers with commas between");
        let chosen: Option<Vec<u32>> =
            call.query_text("partitions").map(|list| list.split(',').map(number).collect()).transpose()?;
        let last_id = call.headers().get("last-event-id").filter(|id| !id.is_empty());
        let unreadable = || Error::invalid("Last-Event-ID is not an id that this route gave");
        let resumed = last_id.map(|id| parse_id(id.as_bytes()).ok_or_else(unreadable)).transpose()?;

        let topic = log.in_time(log.reload_topic(name)).await?;
        let tag = topic.id.to_string()[..TOPIC_TAG_CHARS].to_owned();
        if resumed.as_ref().is_some_and(|(seen, _)| *seen != tag) {
            return Err(replaced(name));
        }
        let follows_all = chosen.is_none();
        let (mut next_offsets, mut unknown) = (BTreeMap::new(), BTreeMap::new());
        for partition in chosen.unwrap_or_else(|| (0..topic.config.partitions).collect()) {
            topic.check_partition(partition)?;
            match resumed.as_ref().map(|(_, offsets)| offsets.get(&partition)) {
                Some(Some(offset)) => drop(next_offsets.insert(partition, *offset)),
                // The topic has grown since, so all of this partition is new to the caller.
                Some(None) if follows_all => drop(unknown.insert(partition, Position::Earliest)),
                _ => drop(unknown.insert(partition, from)),
            }
        }
        let mut feed =
            Self { format, tag, next_offsets, follows_all, grown_ms: call.app.now_ms(), id_is_current: false, call };
        feed.add(unknown).await?;
        Ok(feed)
    }

    fn request(&self, positions: impl Iterator<Item = (u32, Position)>) -> FetchRequest {
        let topic = self.call.param("topic");
        let wanted =
            positions.map(|(partition, position)| PartitionRequest { topic: topic.into(), partition, position });
        FetchRequest::new(wanted.collect())
    }

    async fn add(&mut self, positions: BTreeMap<u32, Position>) -> Result<()> {
        let log = self.call.permit(Action::Consume, [self.call.param("topic")])?;
        for reply in log.fetch(&FetchRequest { max_records: 0, ..self.request(positions.into_iter()) }).await? {
            self.advance(reply.partition, reply.result?.offset);
        }
        Ok(())
    }

    /// Now and then, looks for new partitions.
    async fn grow(&mut self) -> Result<()> {
        let name = self.call.param("topic");
        let log = self.call.permit(Action::Consume, [name])?;
        if !self.follows_all || log.env().within(self.grown_ms, KEEP_ALIVE_MS as i64) {
            return Ok(());
        }
        let count = log.in_time(log.reload_topic(name)).await?.config.partitions;
        self.grown_ms = self.call.app.now_ms();
        self.add((self.next_offsets.len() as u32..count).map(|new| (new, Position::Earliest)).collect()).await
    }

    /// Writes the next records, or a keep-alive if none come in time.
    async fn round(&mut self, out: &mut Vec<u8>, wait_ms: u64) -> Result<()> {
        let name = self.call.param("topic");
        let log = self.call.permit(Action::Consume, [name])?;
        let positions = self.next_offsets.iter().map(|(partition, offset)| (*partition, Position::Offset(*offset)));
        let replies = log.fetch(&FetchRequest { max_bytes: ROUND_BYTES, wait_ms, ..self.request(positions) }).await?;
        if replies.iter().flat_map(|reply| &reply.topic_id).any(|id| !id.starts_with(&self.tag)) {
            return Err(replaced(name));
        }
        let mut read =
            replies.into_iter().map(|reply| Ok((reply.partition, reply.result?))).collect::<Result<Vec<_>>>()?;
        read.retain(|(_, fetched)| fetched.next_offset > fetched.offset);
        if read.is_empty() {
            out.extend_from_slice(b": keep-alive\n\n");
            return Ok(());
        }
        // A random first partition, so that large records in one cannot starve the others.
        let first = self.call.app.random() as usize % read.len();
        read.rotate_left(first);
        let (end, count) = (out.len() + ROUND_BYTES, read.len());
        for (index, (partition, fetched)) in read.iter().enumerate() {
            let share = end.saturating_sub(out.len()) / (count - index);
            if share > 0 {
                self.write_events(out, *partition, fetched, out.len() + share, (index > 0).then_some(end))?;
            }
        }
        if !self.id_is_current {
            self.write_id(out);
            out.push(b'\n');
        }
        Ok(())
    }

    /// Stops once `out` reaches `soft_end`. An event that would take it past `hard_end` is left for the next round.
    fn write_events(
        &mut self,
        out: &mut Vec<u8>,
        partition: u32,
        fetched: &Fetched,
        soft_end: usize,
        hard_end: Option<usize>,
    ) -> Result<()> {
        let begun = out.len();
        for batch in &fetched.batches {
            for record in batch.decode()?.records() {
                let (record, start) = (record?, out.len());
                if record.offset < fetched.offset {
                    continue;
                }
                out.extend_from_slice(b"data: {\"topic\":");
                write_text(out, self.call.param("topic"));
                write!(out, ",\"partition\":{partition},").expect("writing into memory cannot fail");
                write_record_fields(out, &record, self.format);
                // In JSON these can only be spacing, and here they would end the field.
                out[start..].iter_mut().filter(|byte| matches!(byte, b'\r' | b'\n')).for_each(|byte| *byte = b' ');
                out.extend_from_slice(b"}\n");
                if (start > begun && out.len() > soft_end) || hard_end.is_some_and(|end| out.len() > end) {
                    out.truncate(start);
                    return Ok(());
                }
                self.advance(partition, record.offset + 1);
                if self.next_offsets.len() <= ID_PER_EVENT_PARTITIONS {
                    self.write_id(out);
                }
                out.push(b'\n');
            }
        }
        self.advance(partition, fetched.next_offset);
        Ok(())
    }

    fn advance(&mut self, partition: u32, next_offset: u64) {
        self.id_is_current &= self.next_offsets.insert(partition, next_offset) == Some(next_offset);
    }

    fn write_id(&mut self, out: &mut Vec<u8>) {
        self.id_is_current = true;
        out.extend_from_slice(b"id: ");
        out.extend_from_slice(self.tag.as_bytes());
        for (index, (partition, offset)) in self.next_offsets.iter().enumerate() {
            let separator = if index == 0 { '/' } else { ',' };
            write!(out, "{separator}{partition}:{offset}").expect("writing into memory cannot fail");
        }
        out.push(b'\n');
    }
}
