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
    let mut found = Vec::new();
    if let (Location::Segment { .. }, Some((_, key, range))) = (&extent.location, extent.object_range()) {
        match env.get_object(&*env.objects, &key, Some(range)).await.map_err(|error| error.about(&key)) {
            Ok(bytes) => found = whole_batches(&bytes),
            Err(error) if error.code == Code::Damaged => {}
            Err(error) => return Err(error),
        }
    }
    // A batch's checksum leaves out its base offset, so that counts only if a neighbour bears it out.
    let (mut kept, mut lost, mut offset) = (Vec::new(), Vec::new(), extent.first_offset);
    for (at, batch) in found.iter().enumerate() {
        let following = found.get(at + 1).map_or(extent.next_offset, Batch::base_offset);
        let fills = following.checked_sub(offset) == Some(batch.next_offset() - batch.base_offset());
        let batch = if fills { batch.clone().at_offset(offset) } else { batch.clone() };
        let (first, next) = (batch.base_offset(), batch.next_offset());
        if (first == offset || next == following) && offset <= first && next <= extent.next_offset {
            lost.push(offset..first);
            kept.push(batch);
            offset = next;
        }
    }
    lost.push(offset..extent.next_offset);
    lost.retain(|offsets| !offsets.is_empty());
    Ok((kept, lost))
}

/// Past a damaged batch, it tries each byte as the start of the next.
fn whole_batches(bytes: &Bytes) -> Vec<Batch> {
    let batch_at = |at: usize| {
        let rest = bytes.get(at..).filter(|rest| rest.get(MAGIC) == Some(&2))?;
        let length = u32::from_be_bytes(rest[LENGTH].try_into().ok()?) as usize;
        Batch::parse(bytes.slice_ref(rest.get(..LENGTH.end + length)?)).ok()
    };
    let (mut batches, mut at) = (Vec::new(), 0);
    while at < bytes.len() {
        let batch = batch_at(at);
        at += batch.as_ref().map_or(1, Batch::size);
        batches.extend(batch);
    }
    batches
}
