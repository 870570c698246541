//! Kafka's classic consumer groups, with no coordinator.
//!
//! A group is one document in the deployment. Whichever gateway gets a request reads it, applies the request and any
//! timeouts that have passed, and writes it back by compare-and-set. So members may sit behind different gateways,
//! and a gateway that dies takes nothing with it.

mod admin;
mod consumer;
mod membership;
mod offsets;
mod state;
mod store;

pub use admin::{delete, describe, list};
pub use membership::{ConnectionCache, heartbeat, join, leave, sync};
pub use offsets::{commit_offsets, fetch_offsets};
