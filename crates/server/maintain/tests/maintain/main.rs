//! Maintenance on simulated stores.

mod check;
mod cleanup;
mod compaction;
mod cost;
mod formats;
mod merging;
mod retention;
mod rules;
mod simulation;
mod stack;
