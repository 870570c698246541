//! The benchmarks behind docs/performance.md. `scripts/reproduce.py` runs them all.

pub mod drive;
pub mod model;
pub mod one_core;
mod percentiles;

pub use percentiles::Percentiles;
