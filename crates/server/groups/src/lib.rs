//! Consumer groups, transactions and queues, on top of the log.
//!
//! Any call may reach any instance, so all state is in the table, and every change to it is a compare-and-set.
//! Clocks decide only when a lease or a lock may be taken away, never who may write.

mod cas;
mod group;
mod queue;
mod start;
mod transaction;

use wadi_api::{Error, Result, limits};
use wadi_core::Log;
use wadi_core::env::Env;

pub use group::Polled;
pub use queue::{Queue, Queues};
pub use transaction::{TransactionId, Transactions};

#[derive(Clone)]
pub struct Groups {
    log: Log,
}

impl Groups {
    pub fn new(log: Log) -> Self {
        Self { log }
    }

    pub fn log(&self) -> &Log {
        &self.log
    }

    fn env(&self) -> &Env {
        self.log.env()
    }
}

fn check_lease(field: &str, ms: u64) -> Result<i64> {
    if !limits::LEASE_MS.contains(&ms) {
        let (least, most) = limits::LEASE_MS.into_inner();
        return Err(Error::invalid(format!("{field} must be {least} to {most}, not {ms}")));
    }
    Ok(ms as i64)
}
