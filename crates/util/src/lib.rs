//! Backoff and bounded concurrency. Neither reads a clock or draws a random number, so simulations replay exactly.

mod backoff;
mod concurrently;

pub use backoff::{Backoff, jitter_ms};
pub use concurrently::concurrently;
