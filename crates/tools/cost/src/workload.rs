use serde::Serialize;

use crate::{DAY_SECONDS, GB, MIB, MONTH_SECONDS, Tier};

/// A steady load on one topic. Bytes are counted as sent, after compression.
#[derive(Clone, Debug, Serialize)]
pub struct Workload {
    pub bytes_per_second: f64,
    pub request_bytes: f64,
    /// Records are keyed, so a request touches as many of its journal's partitions as it has records.
    pub record_bytes: f64,
    pub partitions: u32,
    pub journals: u32,
    pub tier: Tier,
    /// How many times each record is read, as it arrives.
    pub consumers: u32,
    /// How many processes share each consumer's partitions. Each keeps a long poll open.
    pub members: u32,
    pub retention_seconds: f64,
    /// Whether clients reach the functions through a NAT gateway.
    pub nat: bool,
}

impl Default for Workload {
    fn default() -> Self {
        Self {
            bytes_per_second: 0.0,
            request_bytes: MIB,
            record_bytes: 1000.0,
            partitions: 8,
            journals: 1,
            tier: Tier::Standard,
            consumers: 1,
            members: 1,
            retention_seconds: 7.0 * DAY_SECONDS,
            nat: false,
        }
    }
}

impl Workload {
    pub fn requests_per_second(&self) -> f64 {
        self.bytes_per_second / self.request_bytes
    }

    pub(crate) fn journal_partitions(&self) -> f64 {
        f64::from(self.partitions) / f64::from(self.journals)
    }

    pub(crate) fn request_batches(&self) -> f64 {
        (self.request_bytes / self.record_bytes).clamp(1.0, self.journal_partitions().max(1.0))
    }

    pub(crate) fn gb_in(&self) -> f64 {
        self.bytes_per_second * MONTH_SECONDS / GB
    }

    pub(crate) fn gb_out(&self) -> f64 {
        self.gb_in() * f64::from(self.consumers)
    }

    /// What is held of the records whose age is between these.
    pub(crate) fn gb_aged(&self, from_seconds: f64, to_seconds: f64) -> f64 {
        self.bytes_per_second * (self.retention_seconds.min(to_seconds) - from_seconds).max(0.0) / GB
    }

    pub(crate) fn gb_held(&self) -> f64 {
        self.gb_aged(0.0, f64::INFINITY)
    }
}
