//! How long a call to an object store may take before it counts as slow.

use std::collections::VecDeque;
use std::ops::Range;

use parking_lot::Mutex;

const SAMPLES_MAX: usize = 200;
const SAMPLES_MIN: usize = 16;
/// 50 ms for each MiB.
pub const SLOW_BYTES_PER_MS: u64 = 20_972;
const SLOW_MS_MIN: i64 = 10;
/// Each class of size is four times the one before, and the last has no end.
const SMALLEST_CLASS_BYTES: u64 = 256 << 10;
const SIZE_CLASSES: usize = 5;
/// What a read of a whole object is taken to be, until some have been timed.
const WHOLE_OBJECT_BYTES: u64 = 4 << 20;

#[derive(Clone, Copy)]
pub enum Transfer {
    Put(u64),
    GetRange(u64),
    GetWhole,
}

impl Transfer {
    pub fn get(range: Option<&Range<u64>>) -> Self {
        range.map_or(Self::GetWhole, |range| Self::GetRange(range.end.saturating_sub(range.start)))
    }

    pub fn bytes(self) -> u64 {
        match self {
            Self::Put(bytes) | Self::GetRange(bytes) => bytes,
            Self::GetWhole => WHOLE_OBJECT_BYTES,
        }
    }

    fn class(self) -> usize {
        let size = (0..SIZE_CLASSES - 1).filter(|class| self.bytes() > SMALLEST_CLASS_BYTES << (2 * class)).count();
        match self {
            Self::Put(_) => size,
            Self::GetRange(_) => SIZE_CLASSES + size,
            Self::GetWhole => 2 * SIZE_CLASSES,
        }
    }
}

/// The latest latencies of each kind and size of call.
pub struct LatencyTracker {
    /// What counts as slow for a small call, until enough have been timed.
    first_slow_ms: i64,
    latencies_ms: Mutex<[VecDeque<i64>; 2 * SIZE_CLASSES + 1]>,
}

impl LatencyTracker {
    pub fn new(first_slow_ms: i64) -> Self {
        Self { first_slow_ms, latencies_ms: Mutex::default() }
    }

    pub fn observe(&self, transfer: Transfer, latency_ms: i64) {
        let latencies = &mut self.latencies_ms.lock()[transfer.class()];
        if latencies.len() == SAMPLES_MAX {
            latencies.pop_front();
        }
        latencies.push_back(latency_ms.max(0));
    }

    /// The 96th percentile, and at least twice the median: any sooner, a second call would seldom win.
    pub fn slow_ms(&self, transfer: Transfer) -> u64 {
        let mut latencies: Vec<i64> = self.latencies_ms.lock()[transfer.class()].iter().copied().collect();
        let count = latencies.len();
        if count < SAMPLES_MIN {
            return self.first_slow_ms as u64 + transfer.bytes().min(1 << 30) / SLOW_BYTES_PER_MS;
        }
        let mut percentile = |percent: usize| *latencies.select_nth_unstable((count - 1) * percent / 100).1;
        percentile(96).max(percentile(50).saturating_mul(2)).max(SLOW_MS_MIN) as u64
    }
}
