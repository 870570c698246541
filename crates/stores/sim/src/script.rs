//! Faults placed exactly, for tests of one interleaving.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Semaphore;

/// What becomes of one call.
#[derive(Clone, Debug)]
pub enum Verdict {
    /// Leaves the call to the world's random faults.
    Pass,
    FailBefore,
    FailAfter,
    Throttle,
    /// Sends it twice, and gives the second reply.
    Repeat,
    Delay(Duration),
    DelayReply(Duration),
    /// Fails now, and takes effect this much later.
    LandLate(Duration),
    /// Waits at the gate before taking effect.
    Hold(Gate),
    /// Takes effect, and the reply waits at the gate.
    HoldReply(Gate),
    /// Fails now, and takes effect when the gate is released.
    LandOnRelease(Gate),
}

/// A point where calls wait for the test. Once released it stays open.
#[derive(Clone, Debug)]
pub struct Gate {
    // Closing a semaphore wakes its waiters in order; a watch channel wakes them at random.
    reached: Arc<Semaphore>,
    released: Arc<Semaphore>,
}

impl Gate {
    pub fn new() -> Self {
        Self { reached: Arc::new(Semaphore::new(0)), released: Arc::new(Semaphore::new(0)) }
    }

    /// Returns once a call has come to the gate.
    pub async fn reached(&self) {
        let _closed = self.reached.acquire().await;
    }

    pub fn release(&self) {
        self.released.close();
    }

    /// Waits at the gate.
    pub async fn pass(&self) {
        self.reached.close();
        let _closed = self.released.acquire().await;
    }
}

impl Default for Gate {
    fn default() -> Self {
        Self::new()
    }
}
