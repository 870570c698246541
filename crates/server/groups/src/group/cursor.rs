//! What a member carries from one poll to the next, so that the server need not remember what it delivered.
//!
//! A lost reply leaves the member with the cursor before it, and so skips nothing. A cursor is not signed: it lets
//! its holder do only what access to the group already allows.

use std::collections::BTreeMap;

use base64_simd::URL_SAFE_NO_PAD;
use serde::{Deserialize, Serialize};
use wadi_api::batch::crc32c;
use wadi_api::{Error, Result};
use wadi_core::format::Stored;

use super::roster::PartitionRef;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct PollCursor {
    group: u32,
    pub member: u64,
    /// The roster version that it was issued under.
    pub version: u64,
    /// When the member should next look for others' expired leases.
    pub sweep_ms: i64,
    /// The page to read from first.
    pub turn: u8,
    /// A checksum of the assignment that the member was told.
    pub told: u32,
    /// The partitions from which more has been delivered than committed.
    pub ahead: BTreeMap<PartitionRef, Ahead>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Ahead {
    pub committed: u64,
    pub next_offset: u64,
}

impl Stored for PollCursor {}

impl PollCursor {
    pub fn new(group: &str, member: u64, sweep_ms: i64) -> Self {
        Self { group: crc32c(group.as_bytes()), member, sweep_ms, ..Self::default() }
    }

    pub fn encode(&self) -> String {
        URL_SAFE_NO_PAD.encode_to_string(self.seal())
    }

    pub fn decode(group: &str, text: &str) -> Result<Self> {
        let cursor = URL_SAFE_NO_PAD.decode_to_vec(text).ok().and_then(|bytes| Self::open(&bytes, "a cursor").ok());
        cursor
            .filter(|cursor| cursor.group == crc32c(group.as_bytes()))
            .ok_or_else(|| Error::invalid(format!("cursor is not one that a poll of group {group:?} gave")))
    }
}
