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

use super::limit::PollLimit;
use super::roster::PartitionRef;

/// Values that the format has no field for travel in `ahead` under this topic index, which every release passes over.
const EXTRA: u8 = u8::MAX;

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
    /// When its holder first joined, and under which id.
    #[serde(skip)]
    pub origin: Option<(i64, u64)>,
    #[serde(skip)]
    pub poll_limit: PollLimit,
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

    /// How many offsets have been delivered and not committed.
    pub fn in_hand(&self) -> u64 {
        self.ahead.values().map(|ahead| ahead.next_offset.saturating_sub(ahead.committed)).fold(0, u64::saturating_add)
    }

    pub fn encode(mut self) -> String {
        let PollLimit { given_ms, lease_ms, usual, cap, is_manual } = self.poll_limit;
        let extras =
            |(joined_ms, id)| [(joined_ms as u64, id), (given_ms, lease_ms), (usual, cap), (is_manual.into(), 0)];
        for (index, (committed, next_offset)) in (0..).zip(self.origin.into_iter().flat_map(extras)) {
            self.ahead.insert((EXTRA, index), Ahead { committed, next_offset });
        }
        URL_SAFE_NO_PAD.encode_to_string(self.seal())
    }

    pub fn decode(group: &str, text: &str) -> Result<Self> {
        let cursor = URL_SAFE_NO_PAD.decode_to_vec(text).ok().and_then(|bytes| Self::open(&bytes, "a cursor").ok());
        let mut cursor = cursor
            .filter(|cursor| cursor.group == crc32c(group.as_bytes()))
            .ok_or_else(|| Error::invalid(format!("cursor is not one that a poll of group {group:?} gave")))?;
        let extra = |index| cursor.ahead.remove(&(EXTRA, index)).map(|pair| (pair.committed, pair.next_offset));
        if let [Some((joined_ms, id)), Some((given_ms, lease_ms)), Some((usual, cap)), Some((manual, _))] =
            [0, 1, 2, 3].map(extra)
        {
            cursor.origin = Some((joined_ms as i64, id));
            cursor.poll_limit = PollLimit { given_ms, lease_ms, usual, cap, is_manual: manual != 0 };
        }
        Ok(cursor)
    }
}
