//! Simulated stores with faults, latencies and limits.
//!
//! A [`World`] is one deployment's buckets and table; an [`Instance`] is one process that uses them. Under [`run`],
//! time is virtual and a seed replays exactly. A world with no latency or faults also serves a real runtime.
//!
//! ```
//! wadi_sim::run(async {
//!     let world = wadi_sim::World::new(7);
//!     world.env().objects.put("a/b", "hello".into()).await.unwrap();
//!     assert_eq!(world.usage().standard.puts, 1);
//! });
//! ```

mod call;
mod dump;
mod faults;
mod instance;
mod latency;
mod objects;
mod script;
mod server;
mod table;
mod usage;
mod world;

pub use call::{Bucket, Call, EXPRESS_ZONES, Request};
pub use faults::{Faults, Limits};
pub use instance::Instance;
pub use latency::{Latency, LogNormal};
pub use script::{Gate, Verdict};
pub use usage::{FaultCounts, ObjectUsage, TableUsage, Usage};
pub use world::{EPOCH_MS, World};

/// Runs `future` on one thread, with a clock that jumps ahead whenever every task is waiting.
pub fn run<T>(future: impl Future<Output = T>) -> T {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    runtime.expect("a runtime with no I/O can be built").block_on(future)
}

/// The seeds for a test to run: `0..count`, or a range such as `100..200` from `WADI_SEEDS`. Prints each in its turn.
pub fn seeds(count: u64) -> impl Iterator<Item = u64> {
    let parse = |range: String| {
        let (first, end) = range.split_once("..")?;
        Some(first.parse().ok()?..end.parse().ok()?).filter(|seeds| !seeds.is_empty())
    };
    let seeds = std::env::var("WADI_SEEDS").map_or(Some(0..count), parse);
    seeds.expect("WADI_SEEDS looks like 100..200").inspect(|seed| println!("seed {seed}"))
}
