//! The binary bodies of produce and fetch.
//!
//! ```text
//! "WADI"  version u8  header length u32, big-endian  header (JSON)  record batches, end to end
//! ```

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::batch::Batch;
use crate::fetch::{Fetched, PartitionReply};
use crate::produce::{Append, ExpectedOffset, Payload, ProducerId, RoutedBatch};
use crate::{Error, Result, json, limits};

pub const MEDIA_TYPE: &str = "application/vnd.wadi.batches";
const PREFIX: &[u8; 5] = b"WADI\x01";
/// What is left of Lambda's reply beside [`limits::FETCH_BYTES`] of batches.
const FETCH_HEADER_BYTES: usize = 480 * 1024;

/// Frames any header with its batches.
pub fn encode<'a>(header: &impl Serialize, batches: impl Iterator<Item = &'a Batch> + Clone) -> Bytes {
    let header = serde_json::to_vec(header).expect("headers have string keys");
    let mut out = Vec::with_capacity(PREFIX.len() + 4 + header.len() + batches.clone().map(Batch::size).sum::<usize>());
    out.extend_from_slice(PREFIX);
    out.extend_from_slice(&(header.len() as u32).to_be_bytes());
    out.extend_from_slice(&header);
    batches.for_each(|batch| batch.write_to(&mut out));
    out.into()
}

/// The header of a frame, and the bytes after it.
pub fn decode<H: DeserializeOwned>(frame: &Bytes) -> Result<(H, Bytes)> {
    let (header, batches) = split(frame)?;
    Ok((json::parse(header)?, batches))
}

fn split(frame: &Bytes) -> Result<(&[u8], Bytes)> {
    let split = || {
        let (length, rest) = frame.strip_prefix(PREFIX)?.split_first_chunk()?;
        rest.split_at_checked(u32::from_be_bytes(*length) as usize)
    };
    let (header, batches) =
        split().ok_or_else(|| Error::malformed("the body is not a version 1 Wadi frame, or is cut short"))?;
    Ok((header, frame.slice_ref(batches)))
}

fn take(rest: &mut Bytes, length: usize) -> Result<Bytes> {
    if length > rest.len() {
        return Err(Error::malformed(format!("the header claims {length} bytes, and {} are left", rest.len())));
    }
    Ok(rest.split_to(length))
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct ProduceHeader {
    appends: Vec<AppendHeader>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct AppendHeader {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    producer: Option<ProducerId>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    expected_offsets: Vec<ExpectedOffset>,
    batches: Vec<BatchHeader>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct BatchHeader {
    topic: Arc<str>,
    partition: u32,
    bytes: usize,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    sequence: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    routing_version: Option<u64>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    partition_keys_base64: BTreeMap<u32, String>,
}

/// Only routed batches have a binary form.
pub fn encode_appends(appends: &[Append]) -> Result<Bytes> {
    let (mut headers, mut all) = (Vec::new(), Vec::new());
    for append in appends {
        let Payload::Batches { producer, batches } = &append.payload else {
            return Err(Error::invalid("records must be routed into batches before they are framed"));
        };
        all.extend(batches.iter().map(|routed| &routed.batch));
        let describe = |routed: &RoutedBatch| BatchHeader {
            topic: routed.topic.clone(),
            partition: routed.partition,
            bytes: routed.batch.size(),
            sequence: routed.sequence,
            routing_version: routed.routing_version,
            partition_keys_base64: routed.partition_keys.iter().map(|(at, key)| (*at, json::to_base64(key))).collect(),
        };
        headers.push(AppendHeader {
            producer: *producer,
            expected_offsets: append.expected_offsets.clone(),
            batches: batches.iter().map(describe).collect(),
        });
    }
    Ok(encode(&ProduceHeader { appends: headers }, all.into_iter()))
}

pub fn decode_appends(frame: &Bytes) -> Result<Vec<Append>> {
    let (header, mut rest) = split(frame)?;
    json::check_size(header, &[])?;
    let header: ProduceHeader = json::parse(header)?;
    let count: usize = header.appends.iter().map(|append| append.batches.len().max(1)).sum();
    if count > limits::REQUEST_BATCHES {
        let most = limits::REQUEST_BATCHES;
        return Err(Error::too_large(format!("the request has {count} batches; the limit is {most}")));
    }
    let mut read = |header: BatchHeader| -> Result<RoutedBatch> {
        let BatchHeader { topic, partition, bytes, sequence, routing_version, partition_keys_base64 } = header;
        let batch = take(&mut rest, bytes).and_then(Batch::parse)?;
        let decode_key = |(at, key): (u32, String)| Ok((at, json::from_base64("partition_keys_base64", &key)?));
        let partition_keys = partition_keys_base64.into_iter().map(decode_key).collect::<Result<_>>()?;
        Ok(RoutedBatch { topic, partition, sequence, routing_version, partition_keys, batch })
    };
    let mut appends = Vec::new();
    for AppendHeader { producer, expected_offsets, batches } in header.appends {
        let read = |(index, header)| read(header).map_err(|error| error.in_batch(index));
        let batches = batches.into_iter().enumerate().map(read).collect::<Result<_>>()?;
        appends.push(Append { payload: Payload::Batches { producer, batches }, expected_offsets });
    }
    if !rest.is_empty() {
        return Err(Error::malformed(format!("{} bytes follow the last batch that the header lists", rest.len())));
    }
    Ok(appends)
}

#[derive(Serialize, Deserialize)]
struct FetchHeader<T> {
    partitions: Vec<PartitionHeader>,
    #[serde(flatten)]
    extra: T,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct PartitionHeader {
    topic: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    topic_id: Option<String>,
    partition: u32,
    offset: u64,
    next_offset: u64,
    start_offset: u64,
    end_offset: u64,
    bytes: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<Error>,
}

/// For a fetch reply with no further fields in its header.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Plain {}

/// The fields of `extra`, a struct, join the header.
pub fn encode_fetched(replies: &[PartitionReply], extra: &impl Serialize) -> Bytes {
    let describe = |reply: &PartitionReply| {
        let (topic, topic_id) = (reply.topic.clone(), reply.topic_id.clone());
        let named = PartitionHeader { topic, topic_id, partition: reply.partition, ..Default::default() };
        match &reply.result {
            &Ok(Fetched { offset, ref batches, next_offset, start_offset, end_offset }) => {
                let bytes = batches.iter().map(Batch::size).sum();
                PartitionHeader { offset, next_offset, start_offset, end_offset, bytes, ..named }
            }
            Err(error) => PartitionHeader { error: Some(error.clone()), ..named },
        }
    };
    let mut header = FetchHeader { partitions: replies.iter().map(describe).collect(), extra };
    let batches = replies.iter().flat_map(|reply| &reply.result).flat_map(|fetched| &fetched.batches);
    let frame = encode(&header, batches);
    if frame.len() <= limits::FETCH_BYTES + FETCH_HEADER_BYTES {
        return frame;
    }
    // Hundreds of errors left no room for data. The caller has those to deal with first.
    for partition in &mut header.partitions {
        (partition.bytes, partition.next_offset) = (0, partition.offset);
    }
    encode(&header, std::iter::empty())
}

pub fn decode_fetched<T: DeserializeOwned>(frame: &Bytes) -> Result<(Vec<PartitionReply>, T)> {
    let (header, mut rest): (FetchHeader<T>, _) = decode(frame)?;
    let read = |header: PartitionHeader| {
        let PartitionHeader { topic, topic_id, partition, offset, next_offset, start_offset, end_offset, .. } = header;
        let batches = Batch::parse_all(take(&mut rest, header.bytes)?)?;
        let fetched = Fetched { offset, batches, next_offset, start_offset, end_offset };
        Ok(PartitionReply { topic, topic_id, partition, result: header.error.map_or(Ok(fetched), Err) })
    };
    Ok((header.partitions.into_iter().map(read).collect::<Result<_>>()?, header.extra))
}
