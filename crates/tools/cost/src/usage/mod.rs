//! The calls that a workload makes, and the time that its functions run.
//!
//! The constants here follow the log's and the template's. `wadi-bench` has the test that holds the resulting counts
//! to those of the real code.

mod fetch;
mod maintain;
mod produce;

use std::ops::{Add, Mul};

use crate::{MIB, Tier, Workload};
pub(crate) use maintain::held;

pub(crate) const INLINE_BYTES_MAX: f64 = 4096.0;
/// A batch's header, and one record's framing.
const BATCH_OVERHEAD_BYTES: f64 = 70.0;
const BLOCK_SLOTS: f64 = 32.0;
const CHECKPOINT_SLOTS: f64 = 128.0;

pub(crate) const PRODUCE_GB: f64 = 0.5;
pub(crate) const FETCH_GB: f64 = 0.5;
pub(crate) const MAINTAIN_GB: f64 = 1.0;
/// A function of this size has one whole core.
const CORE_GB: f64 = 1769.0 / 1024.0;
/// Assumed, for base64, TLS, signing and checksums.
const CORE_SECONDS_PER_MIB: f64 = 0.005;
const CORE_SECONDS_PER_INVOCATION: f64 = 0.002;
const LINK_BYTES_PER_SECOND: f64 = 625e6 / 8.0;
const TABLE_READ_SECONDS: f64 = 0.0054;
const TABLE_WRITE_SECONDS: f64 = 0.008;

macro_rules! amounts {
    ($(#[$doc:meta])* $name:ident { $($(#[$field_doc:meta])* $field:ident: $kind:ty),* $(,)? }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq)]
        pub struct $name {
            $($(#[$field_doc])* pub $field: $kind,)*
        }

        impl Add for $name {
            type Output = Self;

            fn add(self, other: Self) -> Self {
                Self { $($field: self.$field + other.$field,)* }
            }
        }

        impl Mul<f64> for $name {
            type Output = Self;

            fn mul(self, times: f64) -> Self {
                Self { $($field: self.$field * times,)* }
            }
        }
    };
}

amounts!(Usage {
    produce: Invocations,
    fetch: Invocations,
    maintain: Invocations,
    standard: Objects,
    express: Objects,
    write_units: f64,
    read_units: f64,
});

amounts!(Invocations {
    count: f64,
    /// Spent waiting for the stores, or for records.
    seconds: f64,
    /// Of the records handled, from which the time spent computing is figured.
    bytes: f64,
});

amounts!(Objects { puts: f64, gets: f64, lists: f64, bytes_put: f64, bytes_got: f64 });

impl Invocations {
    pub(crate) fn gb_seconds(&self, memory_gb: f64) -> f64 {
        let core_seconds = self.count * CORE_SECONDS_PER_INVOCATION + self.bytes / MIB * CORE_SECONDS_PER_MIB;
        self.seconds * memory_gb + core_seconds * CORE_GB
    }
}

impl Usage {
    /// In the steady state, where records expire as fast as they arrive.
    pub fn per_second(workload: &Workload) -> Self {
        produce::per_request(workload) * workload.requests_per_second()
            + fetch::per_second(workload) * f64::from(workload.consumers)
            + maintain::per_second(workload)
    }

    /// Calls to wherever the workload's WAL objects go.
    fn on_wal(workload: &Workload, objects: Objects) -> Self {
        match workload.lane() {
            Tier::Express => Self { express: objects, ..Self::default() },
            Tier::Inline => Self::default(),
            _ => Self { standard: objects, ..Self::default() },
        }
    }
}

impl Workload {
    fn framed_bytes(&self) -> f64 {
        self.request_bytes + self.request_batches() * BATCH_OVERHEAD_BYTES
    }

    /// The way that a request really goes.
    fn lane(&self) -> Tier {
        match self.tier {
            Tier::Inline if self.framed_bytes() > INLINE_BYTES_MAX => Tier::Standard,
            tier => tier,
        }
    }

    fn entry_bytes(&self) -> f64 {
        let inline = if self.lane() == Tier::Inline { self.framed_bytes() } else { 0.0 };
        125.0 + 8.0 * self.request_batches() + inline
    }

    /// What it costs to read this many neighbouring slots consistently: a query for each block, each rounded up.
    fn slot_read_units(&self, slots: f64) -> f64 {
        let queries = 1.0 + (slots - 1.0).max(0.0) / BLOCK_SLOTS;
        let units = slots * self.entry_bytes() / 4096.0;
        queries.max(units + queries / 2.0)
    }
}

fn write_units(item_bytes: f64) -> f64 {
    (item_bytes / 1024.0).ceil()
}
