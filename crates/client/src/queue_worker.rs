//! Receiving from a queue at its topic's pace.

use std::time::Duration;

use tokio::time::{Instant, sleep_until};
use wadi_api::Result;
use wadi_api::queue::Receive;

use crate::pace::{Pacer, WAIT};
use crate::{Client, QueueRecord};

/// While the queue is empty it waits in its own process and looks once a pace, unless the pace is zero.
///
/// Finish its records with [`Client::settle`].
pub struct QueueWorker {
    client: Client,
    queue: String,
    pacer: Pacer,
}

impl Client {
    /// Makes no request.
    pub fn queue_worker(&self, queue: &str) -> QueueWorker {
        QueueWorker { client: self.clone(), queue: queue.into(), pacer: Pacer::default() }
    }
}

impl QueueWorker {
    /// The next records, or none after about 20 s.
    pub async fn next(&mut self) -> Result<Vec<QueueRecord>> {
        self.receive(&Receive { wait_ms: WAIT.as_millis() as u64, ..Receive::default() }).await
    }

    /// Like [`Client::receive`], except that the pace decides which side spends `wait_ms`.
    pub async fn receive(&mut self, receive: &Receive) -> Result<Vec<QueueRecord>> {
        let until = Instant::now() + Duration::from_millis(receive.wait_ms).min(WAIT);
        loop {
            let (next_look, long_polls) = (self.pacer.next_look(), self.pacer.long_polls());
            sleep_until(next_look.min(until)).await;
            if next_look > until {
                return Ok(Vec::new());
            }
            let started = Instant::now();
            let wait_ms = self.pacer.wait().min(until.saturating_duration_since(started)).as_millis() as u64;
            let look = Receive { wait_ms, ..receive.clone() };
            let (records, found, pace) = self.client.receive_paced(&self.queue, &look).await?;
            self.pacer.note(started, pace, found);
            if !records.is_empty() || long_polls || Instant::now() >= until {
                return Ok(records);
            }
        }
    }
}
