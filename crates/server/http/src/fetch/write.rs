//! Fetch replies.
//!
//! The log bounds what it reads by stored size. Decompressed and escaped, that can be many times larger, so a JSON
//! reply shares its budget again.

use axum::response::Response;
use http::StatusCode;
use wadi_api::batch::{Batch, Compression};
use wadi_api::fetch::{FetchRequest, Fetched, Format, PartitionReply};
use wadi_api::json::{ReplyBudget, write_fetched_fields, write_text};
use wadi_api::{Result, frame, limits};

use super::share::share;
use crate::call::Call;
use crate::{problem, reply};

/// What Lambda's reply holds before base64, less room for its headers.
const REPLY_BYTES: usize = limits::FETCH_BYTES + 256 * 1024;
/// A partition's fields besides its topic, records and error.
const PARTITION_BYTES: usize = 192;
/// A record's field names, offset and timestamp.
const RECORD_OVERHEAD_BYTES: usize = 80;
const TYPICAL_COMPRESSION: usize = 8;

const _: () = assert!(REPLY_BYTES.div_ceil(3) * 4 + 64 * 1024 < limits::LAMBDA_PAYLOAD_BYTES);

/// Answers with many partitions, as JSON or as a frame.
pub(super) fn fetched(call: &Call, mut replies: Vec<PartitionReply>, asked: &FetchRequest, format: Format) -> Response {
    for error in replies.iter_mut().filter_map(|reply| reply.result.as_mut().err()) {
        *error = problem::finish_part(error.clone(), &call.id);
    }
    if call.accepts_frames() {
        return reply::of(StatusCode::OK, frame::MEDIA_TYPE, frame::encode_fetched(&replies, &frame::Plain {}));
    }
    let mut parts: Vec<Vec<u8>> = replies.iter().map(open_partition).collect();
    let envelope = 1 + parts.iter().map(|part| part.len() + PARTITION_BYTES).sum::<usize>();
    write_records(call, &replies, &mut parts, asked, format, REPLY_BYTES.saturating_sub(envelope));

    let mut out = Vec::with_capacity(parts.iter().map(|part| part.len() + 2).sum::<usize>() + 32);
    out.extend_from_slice(b"{\"partitions\":[");
    for (index, part) in parts.iter().enumerate() {
        out.extend((index > 0).then_some(b','));
        out.extend_from_slice(part);
        out.push(b'}');
    }
    out.extend_from_slice(b"]}\n");
    reply::of(StatusCode::OK, reply::JSON, out)
}

pub(super) fn one_partition(reply: &PartitionReply, asked: &FetchRequest, format: Format) -> Result<Vec<u8>> {
    let fetched = reply.result.as_ref().map_err(Clone::clone)?;
    let bytes = asked.max_bytes.min(limits::FETCH_BYTES);
    let mut out = Vec::with_capacity(likely_bytes(fetched).min(bytes) + PARTITION_BYTES);
    out.extend_from_slice(&open_partition(reply));
    let mut budget = ReplyBudget { bytes, records: asked.max_records, at_least_one: true };
    write_fetched_fields(&mut out, fetched, format, &mut budget)?;
    out.extend_from_slice(b"}\n");
    Ok(out)
}

/// The start of a partition's object: whose it is, and its error if it has one.
pub(crate) fn open_partition(reply: &PartitionReply) -> Vec<u8> {
    let mut out = b"{\"topic\":".to_vec();
    write_text(&mut out, &reply.topic);
    if let Some(id) = &reply.topic_id {
        out.extend_from_slice(b",\"topic_id\":");
        write_text(&mut out, id);
    }
    out.extend_from_slice(format!(",\"partition\":{},", reply.partition).as_bytes());
    reply.result.as_ref().err().into_iter().for_each(|error| write_error(&mut out, error));
    out
}

pub(crate) fn write_error(out: &mut Vec<u8>, error: &wadi_api::Error) {
    out.extend_from_slice(b"\"error\":");
    serde_json::to_writer(out, error).expect("errors have string keys");
}

fn likely_records(fetched: &Fetched) -> usize {
    let wanted = |batch: &Batch| batch.next_offset().saturating_sub(fetched.offset).min(batch.record_count().into());
    fetched.batches.iter().map(wanted).sum::<u64>() as usize
}

fn likely_bytes(fetched: &Fetched) -> usize {
    let plain = |batch: &Batch| match batch.compression() {
        Ok(Compression::None) => batch.size(),
        _ => batch.size() * TYPICAL_COMPRESSION,
    };
    fetched.batches.iter().map(plain).sum::<usize>() * 4 / 3 + likely_records(fetched) * RECORD_OVERHEAD_BYTES
}

/// Each partition may use what is not held back for those after it. `room` bounds even the first record.
fn write_records(
    call: &Call,
    replies: &[PartitionReply],
    parts: &mut [Vec<u8>],
    asked: &FetchRequest,
    format: Format,
    room: usize,
) {
    let read = replies.iter().zip(parts).filter_map(|(reply, out)| Some((reply.result.as_ref().ok()?, out)));
    let (mut behind, idle): (Vec<_>, Vec<_>) = read.partition(|(fetched, _)| !fetched.batches.is_empty());
    idle.into_iter().for_each(|(fetched, out)| write_none(out, fetched, fetched.next_offset));
    // A random first partition, so that large records in one cannot starve the others.
    let first = call.app.random() as usize % behind.len().max(1);
    behind.rotate_left(first);

    let (mut bytes, mut records) = (asked.max_bytes.min(limits::FETCH_BYTES).min(room), asked.max_records);
    let claims = |likely: fn(&Fetched) -> usize| behind.iter().map(|(fetched, _)| likely(fetched)).collect::<Vec<_>>();
    let (byte_shares, record_shares) = (share(bytes, &claims(likely_bytes)), share(records, &claims(likely_records)));
    let (mut bytes_held, mut records_held): (usize, usize) = (byte_shares.iter().sum(), record_shares.iter().sum());
    let mut is_empty = true;
    for (((fetched, out), byte_share), record_share) in behind.into_iter().zip(byte_shares).zip(record_shares) {
        (bytes_held, records_held) = (bytes_held - byte_share, records_held - record_share);
        let (start, allowed) = (out.len(), records.saturating_sub(records_held));
        if allowed == 0 || (bytes == 0 && !is_empty) {
            write_none(out, fetched, fetched.offset);
            continue;
        }
        out.reserve(byte_share + PARTITION_BYTES);
        let mut budget = ReplyBudget { bytes: bytes.saturating_sub(bytes_held), records: allowed, at_least_one: true };
        if let Err(error) = write_fetched_fields(out, fetched, format, &mut budget) {
            write_error(out, &problem::finish_part(error, &call.id));
        }
        let size = records_size(&out[start..]);
        if size > if is_empty { room } else { bytes } {
            out.truncate(start);
            out.shrink_to_fit();
            write_none(out, fetched, fetched.offset);
            continue;
        }
        (bytes, records) = (bytes.saturating_sub(size), records - (allowed - budget.records));
        is_empty &= budget.records == allowed;
    }
}

/// The size of the list's contents in `"records":[...],"next_offset":...`.
fn records_size(fields: &[u8]) -> usize {
    let list = fields.strip_prefix(b"\"records\":[").unwrap_or_default();
    list.iter().rposition(|byte| *byte == b']').unwrap_or(0)
}

fn write_none(out: &mut Vec<u8>, fetched: &Fetched, next_offset: u64) {
    let Fetched { start_offset, end_offset, .. } = fetched;
    let fields =
        format!(r#""records":[],"next_offset":{next_offset},"start_offset":{start_offset},"end_offset":{end_offset}"#);
    out.extend_from_slice(fields.as_bytes());
}
