//! Sending a request's batches until each has a result of its own.

use std::collections::BTreeMap;

use tokio::sync::oneshot;
use tokio::time::{Instant, sleep};
use wadi_api::produce::{Append, Payload, ProduceReply, ProducerId, RoutedBatch};
use wadi_api::{Code, Error, Result, Written};
use wadi_client::Client;

use crate::errors::is_transient;
use crate::limits::in_parallel;

pub struct PendingBatch {
    pub producer: Option<ProducerId>,
    pub routed: RoutedBatch,
    pub deadline: Instant,
    /// Takes the batch's base offset.
    pub reply: oneshot::Sender<Result<u64>>,
    pub maybe_written: MaybeWritten,
}

/// Whether an earlier attempt may have written a batch.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum MaybeWritten {
    No,
    /// Its append was written but for some batches that were out of order, and nothing of it can land later.
    UnlessOutOfOrder,
    Yes,
}

impl MaybeWritten {
    fn after(error: &Error) -> Self {
        match error.written {
            Some(Written::No) => Self::No,
            _ if is_out_of_order(error) => Self::UnlessOutOfOrder,
            _ => Self::Yes,
        }
    }
}

impl PendingBatch {
    fn complete(self, outcome: Result<u64>) {
        let outcome = outcome.map_err(|error| match self.maybe_written {
            MaybeWritten::No => error,
            // A producer that has been forgotten starts afresh only if it is told just that.
            MaybeWritten::UnlessOutOfOrder if is_out_of_order(&error) => error,
            _ => error.maybe_written(),
        });
        // The client may have hung up.
        let _ = self.reply.send(outcome);
    }
}

pub fn is_out_of_order(error: &Error) -> bool {
    matches!(error.code, Code::OutOfOrderSequence | Code::UnknownProducer)
}

/// `batches` are in the order that they came.
pub async fn send_all(client: Client, batches: Vec<PendingBatch>) {
    // An append stands or falls whole, so after a refusal each batch goes alone, to find out whose fault it was.
    let mut by_partition: BTreeMap<_, Vec<PendingBatch>> = BTreeMap::new();
    for batch in send(&client, batches).await {
        let key = (batch.producer, batch.routed.topic.clone(), batch.routed.partition);
        by_partition.entry(key).or_default().push(batch);
    }
    in_parallel(by_partition.into_values().map(|batches| send_singly(&client, batches))).await;
}

async fn send_singly(client: &Client, batches: Vec<PendingBatch>) {
    for batch in batches {
        send(client, vec![batch]).await;
    }
}

/// Completes what it can, and gives back the batches that were refused together with others.
async fn send(client: &Client, mut batches: Vec<PendingBatch>) -> Vec<PendingBatch> {
    let mut retry_singly = Vec::new();
    for failures in 1.. {
        for late in batches.extract_if(.., |batch| batch.deadline <= Instant::now()) {
            late.complete(Err(Error::unavailable("the deployment is too slow").not_written()));
        }
        if batches.is_empty() {
            break;
        }
        let alone = batches.len() == 1;
        let groups = group(std::mem::take(&mut batches));
        let appends: Vec<Append> = groups.iter().map(|batches| append_of(batches)).collect();
        let results = client.appends(&appends).await.unwrap_or_else(|error| vec![Err(error); appends.len()]);
        let mut pause = None;
        for (group, result) in groups.into_iter().zip(results) {
            let error = match result.and_then(|reply| base_offsets(reply, group.len())) {
                Ok(offsets) => {
                    group.into_iter().zip(offsets).for_each(|(batch, offset)| batch.complete(Ok(offset)));
                    continue;
                }
                Err(error) => error,
            };
            let maybe_written = MaybeWritten::after(&error);
            for mut batch in group {
                batch.maybe_written = batch.maybe_written.max(maybe_written);
                if maybe_written != MaybeWritten::No && batch.producer.is_none() {
                    batch.complete(Err(error.clone()));
                } else if is_transient(&error) {
                    let wait = *pause.get_or_insert_with(|| client.backoff(failures, &error));
                    if Instant::now() + wait < batch.deadline {
                        batches.push(batch)
                    } else {
                        batch.complete(Err(error.clone()))
                    }
                } else if alone {
                    batch.complete(Err(error.clone()));
                } else {
                    retry_singly.push(batch);
                }
            }
        }
        if let Some(pause) = pause.filter(|_| !batches.is_empty()) {
            sleep(pause).await;
        }
    }
    retry_singly
}

/// One append for each idempotent producer, and one for each topic of the others.
fn group(batches: Vec<PendingBatch>) -> Vec<Vec<PendingBatch>> {
    let mut groups: BTreeMap<_, Vec<PendingBatch>> = BTreeMap::new();
    for batch in batches {
        let topic = batch.producer.is_none().then(|| batch.routed.topic.clone());
        groups.entry((batch.producer, topic)).or_default().push(batch);
    }
    groups.into_values().collect()
}

fn append_of(batches: &[PendingBatch]) -> Append {
    let routed = batches.iter().map(|batch| batch.routed.clone()).collect();
    Payload::Batches { producer: batches[0].producer, batches: routed }.into()
}

fn base_offsets(reply: ProduceReply, count: usize) -> Result<Vec<u64>> {
    if reply.batches.len() != count {
        return Err(Error::new(Code::Internal, "the reply does not match the request's batches").maybe_written());
    }
    Ok(reply.batches.iter().map(|ack| ack.base_offset).collect())
}
