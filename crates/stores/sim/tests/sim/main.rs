//! The simulator, and the store wrappers that need it.

mod hedged;
mod quorum;
mod simulator;

use wadi_sim::World;

/// An outcome, and the virtual milliseconds that it took.
async fn timed<T>(world: &World, work: impl Future<Output = T>) -> (T, i64) {
    let start_ms = world.now_ms();
    (work.await, world.now_ms() - start_ms)
}

fn percentile(mut values: Vec<i64>, percent: usize) -> i64 {
    values.sort();
    values[values.len() * percent / 100]
}
