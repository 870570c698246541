//! Publishes topics to a stream, at least once and in offset order.
//!
//! Order rests on two rules. A partition's next aggregate is sent only after the stream has confirmed the last, and a
//! cursor holds only confirmed offsets. So whenever any bridge sends a record, all before it are already in the
//! stream, and a crash, a freeze, a rival or a write that lands late can only repeat records. The lease on a cursor
//! merely saves that waste.

mod backlog;
mod buffer;
mod cursor;
mod event;
mod publisher;
mod room;
mod run;

use std::sync::Arc;

use wadi_core::Log;
use wadi_fanout::stream::Sink;

pub use event::Event;
pub use run::{OVERRUN_MS, Report, Wake};

#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// How long a quiet topic is tailed before it is left to the next wake-up.
    pub idle_ms: i64,
    /// The least time between looks for other topics with records, while any is being tailed.
    pub look_ms: i64,
}

impl Default for Options {
    fn default() -> Self {
        Self { idle_ms: 1_000, look_ms: 1_000 }
    }
}

/// Any number may run at once.
#[derive(Clone)]
pub struct Bridge {
    log: Log,
    sink: Arc<dyn Sink>,
    options: Options,
}

impl Bridge {
    pub fn new(log: Log, sink: Arc<dyn Sink>, options: Options) -> Self {
        Self { log, sink, options }
    }
}
