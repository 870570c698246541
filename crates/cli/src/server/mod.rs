//! What the commands that listen have in common: `dev`, `serve` and `gateway`.

pub mod flags;
mod listener;
mod maintain;
mod triggers;

pub use listener::{Capacity, Listener};
pub use maintain::maintain;
pub use triggers::run_triggers;
