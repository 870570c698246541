//! The client against the real routes and log, in one process, on simulated stores and a virtual clock.

mod calls;
mod consumer;
mod consumer_memory;
mod group_limits;
mod groups;
mod network;
mod pace;
mod producer;
mod recovery;
#[cfg(feature = "aws")]
mod signing;
mod triggers;
