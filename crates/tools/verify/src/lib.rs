//! A workload for any log, and a checker for what it saw.
//!
//! The simulation and `wadi verify` run the same [`Workload`], against different [`Target`]s.

mod check;
mod history;
mod readers;
mod workload;
mod writers;

pub use check::{Anomaly, Kind, check};
pub use history::{History, Outcome, Partition, Poll, Send};
pub use workload::{Plan, Target, TopicPlan, Workload};
