//! What the commands that listen have in common: `dev`, `serve` and `gateway`.

pub mod flags;
mod listener;
mod maintain;

pub use listener::{Capacity, Listener};
pub use maintain::maintain;
