use std::time::Duration;

use wadi_api::batch::Compression;
use wadi_api::limits;
use wadi_api::produce::BATCHES_REMEMBERED;

use crate::retry::bounded;

/// Leaves room for the frame's own header.
const REQUEST_BYTES_MAX: usize = limits::REQUEST_BYTES - 1024;

#[derive(Clone, Debug)]
#[must_use]
pub struct ProducerOptions {
    pub(super) linger: Option<Duration>,
    pub(super) request_bytes: usize,
    pub(super) buffer_bytes: usize,
    pub(super) compression: Compression,
    pub(super) delivery_timeout: Duration,
    pub(super) idempotent: bool,
    pub(super) halt_on_failure: bool,
    in_flight: Option<usize>,
}

impl Default for ProducerOptions {
    fn default() -> Self {
        Self {
            linger: None,
            request_bytes: REQUEST_BYTES_MAX,
            buffer_bytes: 64 * 1024 * 1024,
            compression: Compression::Zstd,
            delivery_timeout: Duration::from_secs(120),
            idempotent: true,
            halt_on_failure: false,
            in_flight: None,
        }
    }
}

impl ProducerOptions {
    /// How long a record waits for others to share its request, whether or not its delivery is awaited.
    ///
    /// By default the producer sends once in each of the topic's paces, or lingers 100 ms if the pace is zero.
    pub fn linger(self, linger: Duration) -> Self {
        Self { linger: Some(bounded(linger)), ..self }
    }

    /// A request leaves at once at this size, counted before compression. The default and the most is 4 MiB.
    pub fn request_bytes(self, bytes: usize) -> Self {
        Self { request_bytes: bytes.min(REQUEST_BYTES_MAX), ..self }
    }

    /// `send` waits while this much is unacknowledged. The default is 64 MiB.
    pub fn buffer_bytes(self, bytes: usize) -> Self {
        Self { buffer_bytes: bytes.max(1), ..self }
    }

    /// The default is zstd.
    pub fn compression(self, compression: Compression) -> Self {
        Self { compression, ..self }
    }

    /// No new attempt is made at a record this long after it has lingered. The default is 2 minutes.
    pub fn delivery_timeout(self, timeout: Duration) -> Self {
        Self { delivery_timeout: bounded(timeout), ..self }
    }

    /// On by default. Without it, a request whose reply is lost is not repeated, and fails with `written: maybe`.
    pub fn idempotent(self, idempotent: bool) -> Self {
        Self { idempotent, ..self }
    }

    /// Requests in flight for each journal: by default and at most 5. Without idempotence the default is 1, and more
    /// than that gives up order.
    pub fn in_flight(self, requests: usize) -> Self {
        Self { in_flight: Some(requests.max(1)), ..self }
    }

    /// Once a record that `send` accepted has failed, fails all that have not yet left, and every later `send`.
    pub fn halt_on_failure(self, halt: bool) -> Self {
        Self { halt_on_failure: halt, ..self }
    }

    pub(super) fn window(&self) -> usize {
        match self.idempotent {
            true => self.in_flight.unwrap_or(usize::MAX).min(BATCHES_REMEMBERED),
            false => self.in_flight.unwrap_or(1),
        }
    }
}
