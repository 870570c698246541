//! The memory that the publishers of one run share.
//!
//! A fetch gives a whole batch however little it asks for, so small fetches alone bound nothing.

use tokio::sync::{Semaphore, SemaphorePermit};
use wadi_api::limits::FETCH_BYTES;
use wadi_fanout::stream::RECORD_BYTES;

const ROOM_BYTES: usize = 96 << 20;
/// With more topics busy, long polls would keep the room from those that have records.
pub const LONG_POLLS: usize = 16;

pub struct Room(Semaphore);

/// One publisher's part of the room.
pub struct Share<'a> {
    room: &'a Semaphore,
    taken: SemaphorePermit<'a>,
}

impl Room {
    pub fn new() -> Self {
        Self(Semaphore::new(ROOM_BYTES))
    }

    pub fn share(&self) -> Share<'_> {
        Share { room: &self.0, taken: self.0.try_acquire_many(0).expect("the semaphore is never closed") }
    }
}

impl Share<'_> {
    /// Takes room for the largest reply. Only a share that holds nothing waits, so that none waits for ever.
    pub async fn grow(&mut self) -> bool {
        let more = match self.taken.num_permits() {
            0 => self.room.acquire_many(FETCH_BYTES as u32).await.ok(),
            _ => self.room.try_acquire_many(FETCH_BYTES as u32).ok(),
        };
        more.map(|more| self.taken.merge(more)).is_some()
    }

    /// Keeps room for these bytes of batches, and for an aggregate made from them.
    pub fn shrink_to(&mut self, held: usize) {
        let kept = if held == 0 { 0 } else { held + RECORD_BYTES };
        drop(self.taken.split(self.taken.num_permits().saturating_sub(kept)));
    }
}
