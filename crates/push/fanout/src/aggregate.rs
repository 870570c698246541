//! The Kinesis Producer Library's format for many records in one: `F3 89 9A C2 | protobuf | MD5 of the protobuf`.

use bytes::Bytes;
use md5::{Digest, Md5};
use prost::Message;
use wadi_api::{Error, Result};

use crate::stream::{Entry, RECORD_BYTES, Route};

const MAGIC: [u8; 4] = [0xf3, 0x89, 0x9a, 0xc2];
const DIGEST_BYTES: usize = 16;
/// The most that tags, lengths and table indexes add to each part.
const PART_FRAMING_BYTES: usize = 12;
/// The largest part that fits a stream's record, whatever its keys.
pub const PART_BYTES: usize = RECORD_BYTES - 1_000;

#[derive(Message)]
struct Aggregated {
    #[prost(string, repeated, tag = "1")]
    partition_keys: Vec<String>,
    #[prost(string, repeated, tag = "2")]
    hash_keys: Vec<String>,
    #[prost(message, repeated, tag = "3")]
    parts: Vec<Part>,
}

#[derive(Message)]
struct Part {
    #[prost(uint64, required, tag = "1")]
    partition_key_index: u64,
    #[prost(uint64, optional, tag = "2")]
    hash_key_index: Option<u64>,
    #[prost(bytes = "bytes", required, tag = "3")]
    data: Bytes,
}

/// Parts that all share the outer record's keys. The KCL and Lambda silently drop a part whose keys fit another shard.
#[derive(Debug, Default)]
pub struct Aggregate {
    parts: Vec<Part>,
    bytes: usize,
}

impl Aggregate {
    /// Adds a part unless that would pass `bytes_max`. The first is always added.
    pub fn push(&mut self, data: Bytes, bytes_max: usize) -> bool {
        let bytes = self.bytes + data.len() + PART_FRAMING_BYTES;
        if bytes > bytes_max && !self.is_empty() {
            return false;
        }
        self.bytes = bytes;
        self.parts.push(Part { partition_key_index: 0, hash_key_index: Some(0), data });
        true
    }

    pub fn is_empty(&self) -> bool {
        self.parts.is_empty()
    }

    pub fn finish(self, route: &Route) -> Entry {
        let aggregated = Aggregated {
            partition_keys: vec![route.partition_key.clone()],
            hash_keys: vec![route.hash_key.to_string()],
            parts: self.parts,
        };
        let body = aggregated.encode_to_vec();
        Entry { route: route.clone(), data: [&MAGIC[..], &body, &Md5::digest(&body)].concat().into() }
    }
}

/// The parts of a stream's record. One that is not an aggregate is its own only part.
pub fn unpack(data: Bytes) -> Result<Vec<Bytes>> {
    let Some((body, digest)) = data.strip_prefix(&MAGIC).and_then(|rest| rest.split_last_chunk::<DIGEST_BYTES>())
    else {
        return Ok(vec![data]);
    };
    if Md5::digest(body)[..] != digest[..] {
        return Err(Error::damaged("an aggregate", "it fails its checksum"));
    }
    let aggregated = Aggregated::decode(data.slice_ref(body)).map_err(|error| Error::damaged("an aggregate", error))?;
    Ok(aggregated.parts.into_iter().map(|part| part.data).collect())
}
