//! One JSON object a line, each with the id of its request.

use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::config::optional;

pub fn start() {
    let level = optional("AWS_LAMBDA_LOG_LEVEL").and_then(|level| level.parse().ok()).unwrap_or(Level::INFO);
    // Below warnings, the runtime and the SDK print payloads, which hold keys and records.
    let targets = Targets::new().with_default(Level::WARN).with_target("wadi", level);
    let lines = tracing_subscriber::fmt::layer().json().flatten_event(true).with_target(false).with_span_list(false);
    tracing_subscriber::registry().with(lines).with(targets).init();
    // A panic's message can quote the data that caused it.
    std::panic::set_hook(Box::new(|panic| {
        tracing::error!(at = panic.location().map(tracing::field::display), "panicked");
    }));
}
