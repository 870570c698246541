//! Wadi's log, free of AWS and HTTP.
//!
//! A [`Log`] is one instance's view of a deployment. Any number run at once, and share nothing but the stores.

mod calls;
pub mod env;
pub mod fetch;
pub mod format;
pub mod journal;
mod log;
pub mod produce;
pub mod store;
pub mod topics;

pub use calls::{Backoff, concurrently};
pub use log::{Log, Options};
