//! Triggers in a process that has its table to itself. A stack has a function for them.

use std::sync::Arc;

use anyhow::Result;
use wadi_core::Log;
use wadi_groups::trigger::{AllowedTargets, Worker};
use wadi_targets::Targets;

pub async fn run_triggers(log: Log, allowed: AllowedTargets) -> Result<()> {
    match Worker::new(log, Arc::new(Targets::lazy(&allowed)), allowed).serve().await {}
}
