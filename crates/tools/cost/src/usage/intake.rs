//! Async writes: a message for each request, and a commit for each batch that a drain is given.

use wadi_api::limits;

use super::{Invocations, TABLE_READ_SECONDS, Usage};
use crate::Workload;
use crate::alternatives::{SQS_BATCH, SQS_WAIT_SECONDS, sqs_chunks};

/// Assumed.
pub(super) const SEND_SECONDS: f64 = 0.016;
const WINDOW_SECONDS: f64 = 5.0;
const DRAINS: f64 = 2.0;
const BATCH_MESSAGES: f64 = 10_000.0;
/// Lambda's limit on an event, and what SQS adds to each message in it.
const EVENT_BYTES: f64 = 6e6;
const MESSAGE_OVERHEAD_BYTES: f64 = 900.0;
/// How many long polls Lambda keeps open on a quiet queue, at most.
const POLLERS: f64 = 5.0;

/// Any other async write is an ordinary one.
pub(crate) fn takes(workload: &Workload) -> bool {
    workload.request_bytes <= limits::INTAKE_BYTES as f64 && !workload.idempotency_keys
}

fn batch_messages(workload: &Workload) -> f64 {
    let fitting = (EVENT_BYTES / (workload.request_bytes + MESSAGE_OVERHEAD_BYTES)).min(BATCH_MESSAGES);
    (workload.requests_per_second() * WINDOW_SECONDS / DRAINS).min(fitting).max(1.0)
}

pub(super) fn requests_per_commit(workload: &Workload) -> f64 {
    (batch_messages(workload) / f64::from(workload.journals)).max(1.0)
}

pub(super) fn per_second(workload: &Workload, commits: Usage) -> Usage {
    let (messages, bytes) = (workload.requests_per_second(), workload.bytes_per_second);
    // A drain reads the topic's settings afresh.
    let drains = messages / batch_messages(workload);
    Usage {
        produce: Invocations { count: messages, seconds: messages * SEND_SECONDS, bytes },
        drain: Invocations { count: drains, seconds: commits.produce.seconds + drains * TABLE_READ_SECONDS, bytes },
        intake_messages: messages,
        read_units: commits.read_units + drains,
        ..commits
    }
}

/// Sends, receives and deletes in a second.
pub(crate) fn sqs_requests(workload: &Workload, messages_per_receive: f64) -> f64 {
    let messages = workload.requests_per_second() * f64::from(takes(workload));
    let deleted = batch_messages(workload).min(SQS_BATCH);
    let received = messages_per_receive.clamp(1.0, deleted);
    let receives = messages / received * sqs_chunks(received * workload.request_bytes);
    messages * sqs_chunks(workload.request_bytes) + receives + messages / deleted + POLLERS / SQS_WAIT_SECONDS
}
