//! Groups, transactions and queues on simulated stores.

mod admin;
mod classic;
mod formats;
mod polling;
mod queues;
mod simulation;
mod support;
mod transactions;
