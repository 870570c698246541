//! Wadi's log, free of AWS and HTTP.
//!
//! A [`Log`] is one instance's view of a deployment. Any number run at once, and share nothing but the stores.

mod calls;
mod deployment;
pub mod env;
pub mod fetch;
pub mod format;
pub mod journal;
mod log;
mod memory;
pub mod produce;
pub mod store;
pub mod topics;

pub use calls::try_concurrently;
pub use deployment::{Deployment, FORMAT_LEVEL};
pub use log::{Log, Options};
pub use wadi_util::{Backoff, concurrently};
