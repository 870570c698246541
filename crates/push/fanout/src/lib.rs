//! Push delivery: what the bridge writes to a stream, and how a subscriber reads it.
//!
//! The stream is a copy and the log is the truth. Nothing here knows AWS or HTTP.

pub mod aggregate;
pub mod envelope;
pub mod stream;
pub mod subscriber;
