//! The gateway's edges, over real sockets, in front of the real routes on simulated stores.

mod bounds;
mod connections;
mod fetch;
mod groups;
mod produce;
mod support;
mod versions;
