//! The bridge and the subscriber, on simulated stores and a simulated Kinesis.

#![allow(clippy::disallowed_methods, reason = "tests steer virtual time directly")]

mod bounds;
mod cursors;
mod kinesis;
mod publishing;
mod rig;
mod subscribing;
mod swarm;
mod waking;
