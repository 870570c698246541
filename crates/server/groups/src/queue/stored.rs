//! The stored versions of a queue's settings and locks. For a queue, version 2 needs format level 2.

use std::fmt::Display;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use wadi_api::Result;
use wadi_core::format::Stored;

use super::locks::{LockRange, Locks, State};
use super::{Began, Config};

#[derive(Serialize, Deserialize)]
struct ConfigV1 {
    id: u64,
    topic: String,
    lock_ms: i64,
    max_deliveries: u8,
    dead_letter_topic: String,
    began: Began,
}

impl Stored for ConfigV1 {}

impl Stored for Config {
    const VERSION: u8 = 2;

    fn open_older(sealed: &[u8], what: impl Display) -> Result<Self> {
        let ConfigV1 { id, topic, lock_ms, max_deliveries, dead_letter_topic, began } = ConfigV1::open(sealed, what)?;
        Ok(Self { id, topic, lock_ms, max_deliveries, dead_letter_topic, began, backoff_ms: 0 })
    }

    fn seal_older(&self) -> Option<Bytes> {
        let Self { id, topic, lock_ms, max_deliveries, dead_letter_topic, began, backoff_ms } = self.clone();
        (backoff_ms == 0).then(|| ConfigV1 { id, topic, lock_ms, max_deliveries, dead_letter_topic, began }.seal())
    }
}

#[derive(Serialize, Deserialize)]
struct LocksV1 {
    next_offset: u64,
    ranges: Vec<LockRangeV1>,
}

#[derive(Serialize, Deserialize)]
struct LockRangeV1 {
    first: u64,
    count: u64,
    deliveries: u8,
    state: State,
}

impl Stored for LocksV1 {}

impl From<LocksV1> for Locks {
    fn from(LocksV1 { next_offset, ranges }: LocksV1) -> Self {
        let range = |LockRangeV1 { first, count, deliveries, state }| LockRange {
            first,
            count,
            deliveries,
            state,
            redrive: 0,
            batch_size: 0,
        };
        Self { next_offset, ranges: ranges.into_iter().map(range).collect(), redrives: 0, reasons: Vec::new() }
    }
}

impl Stored for Locks {
    const VERSION: u8 = 2;

    fn open_older(sealed: &[u8], what: impl Display) -> Result<Self> {
        LocksV1::open(sealed, what).map(Self::from)
    }

    fn seal_older(&self) -> Option<Bytes> {
        let range = |&LockRange { first, count, deliveries, state, redrive, batch_size }| {
            (redrive == 0 && batch_size == 0).then_some(LockRangeV1 { first, count, deliveries, state })
        };
        let ranges = self.ranges.iter().map(range).collect::<Option<_>>()?;
        (self.redrives == 0 && self.reasons.is_empty())
            .then(|| LocksV1 { next_offset: self.next_offset, ranges }.seal())
    }
}
