//! What is left of a damaged chunk.

use std::ops::Range;

use bytes::Bytes;
use wadi_api::batch::Batch;
use wadi_api::{Code, Result};
use wadi_core::env::Env;
use wadi_core::journal::{Extent, Location};

/// Where a batch gives its length, which counts from the end of that field, and where its format.
const LENGTH: Range<usize> = 8..12;
const MAGIC: usize = 16;

/// The batches of an unreadable extent that are whole, and the offsets that are lost.
pub async fn salvage(env: &Env, extent: &Extent) -> Result<(Vec<Batch>, Vec<Range<u64>>)> {
    let mut found: Vec<Batch> = Vec::new();
    if let (Location::Segment { .. }, Some((_, key, range))) = (&extent.location, extent.object_range()) {
        match env.get_object(&*env.objects, &key, Some(range)).await.map_err(|error| error.about(&key)) {
            Ok(bytes) => found = whole_batches(&bytes),
            Err(error) if error.code == Code::Damaged => {}
            Err(error) => return Err(error),
        }
    }
    // A batch's checksum leaves out its base offset. If every batch is whole, the damage is in one of those.
    let doubts_offsets = found.iter().map(Batch::size).sum::<usize>() == extent.bytes as usize;
    let (mut kept, mut lost, mut offset) = (Vec::new(), Vec::new(), extent.first_offset);
    for (at, batch) in found.iter().enumerate() {
        let following = found.get(at + 1).map_or(extent.next_offset, Batch::base_offset);
        let fills = following.checked_sub(offset) == Some(batch.next_offset() - batch.base_offset());
        let batch = if fills && doubts_offsets { batch.clone().at_offset(offset) } else { batch.clone() };
        let (first, next) = (batch.base_offset(), batch.next_offset());
        let is_borne_out = !doubts_offsets || first == offset || next == following;
        if is_borne_out && offset <= first && next <= extent.next_offset {
            lost.push(offset..first);
            kept.push(batch);
            offset = next;
        }
    }
    lost.push(offset..extent.next_offset);
    lost.retain(|offsets| !offsets.is_empty());
    Ok((kept, lost))
}

/// Past damage, it tries each byte as a start. A batch inside a record's value does not lead on to the chunk's end.
fn whole_batches(bytes: &Bytes) -> Vec<Batch> {
    let end_of = |at: &usize| {
        let rest = bytes.get(*at..).filter(|rest| rest.get(MAGIC) == Some(&2))?;
        Some(at + LENGTH.end + u32::from_be_bytes(rest[LENGTH].try_into().ok()?) as usize)
    };
    let (mut batches, mut at, mut is_past_damage) = (Vec::new(), 0, false);
    while at < bytes.len() {
        let is_start = !is_past_damage || std::iter::successors(Some(at), end_of).last() == Some(bytes.len());
        let framed = end_of(&at).filter(|end| is_start && *end <= bytes.len()).map(|end| bytes.slice(at..end));
        let batch = framed.and_then(|framed| Batch::parse(framed).ok());
        (at, is_past_damage) = (at + batch.as_ref().map_or(1, Batch::size), batch.is_none());
        batches.extend(batch);
    }
    batches
}
