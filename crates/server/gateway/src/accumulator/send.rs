//! Sending gathered batches until each has an answer of its own.

use std::collections::BTreeMap;

use tokio::sync::oneshot;
use tokio::time::{Instant, sleep};
use wadi_api::produce::{Append, Payload, ProduceReply, ProducerId, RoutedBatch};
use wadi_api::{Code, Error, Result, Written};
use wadi_client::Client;
use wadi_util::concurrently;

use crate::errors::is_passing;
use crate::limits::PARALLEL_CALLS;

pub struct Job {
    pub producer: Option<ProducerId>,
    pub routed: RoutedBatch,
    pub deadline: Instant,
    /// Takes the batch's base offset.
    pub reply: oneshot::Sender<Result<u64>>,
    pub doubt: Doubt,
}

/// Whether an earlier attempt may have written a batch.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Doubt {
    None,
    /// Its append was written but for some batches that came early, and nothing of it can land later.
    UnlessEarly,
    Whole,
}

impl Doubt {
    fn after(error: &Error) -> Self {
        match error.written {
            Some(Written::No) => Self::None,
            _ if is_early(error) => Self::UnlessEarly,
            _ => Self::Whole,
        }
    }
}

impl Job {
    fn answer(self, outcome: Result<u64>) {
        let outcome = outcome.map_err(|error| match self.doubt {
            Doubt::None => error,
            // A producer that has been forgotten starts afresh only if it is told just that.
            Doubt::UnlessEarly if is_early(&error) => error,
            _ => error.maybe_written(),
        });
        // The client may have hung up.
        let _ = self.reply.send(outcome);
    }
}

pub fn is_early(error: &Error) -> bool {
    matches!(error.code, Code::OutOfOrderSequence | Code::UnknownProducer)
}

/// `jobs` are in the order that they came.
pub async fn deliver(client: Client, jobs: Vec<Job>) {
    // An append stands or falls whole, so after a refusal each batch goes alone, to find out whose fault it was.
    let mut by_partition: BTreeMap<_, Vec<Job>> = BTreeMap::new();
    for job in send(&client, jobs).await {
        by_partition.entry((job.producer, job.routed.topic.clone(), job.routed.partition)).or_default().push(job);
    }
    concurrently(PARALLEL_CALLS, by_partition.into_values().map(|jobs| send_singly(&client, jobs))).await;
}

async fn send_singly(client: &Client, jobs: Vec<Job>) {
    for job in jobs {
        send(client, vec![job]).await;
    }
}

/// Answers what it can, and gives back the jobs that were refused in company.
async fn send(client: &Client, mut jobs: Vec<Job>) -> Vec<Job> {
    let mut suspects = Vec::new();
    for failures in 1.. {
        for late in jobs.extract_if(.., |job| job.deadline <= Instant::now()) {
            late.answer(Err(Error::unavailable("the deployment is too slow").not_written()));
        }
        if jobs.is_empty() {
            break;
        }
        let alone = jobs.len() == 1;
        let groups = group(std::mem::take(&mut jobs));
        let appends: Vec<Append> = groups.iter().map(|jobs| append_of(jobs)).collect();
        let results = client.appends(&appends).await.unwrap_or_else(|error| vec![Err(error); appends.len()]);
        let mut pause = None;
        for (group, result) in groups.into_iter().zip(results) {
            let error = match result.and_then(|reply| base_offsets(reply, group.len())) {
                Ok(offsets) => {
                    group.into_iter().zip(offsets).for_each(|(job, offset)| job.answer(Ok(offset)));
                    continue;
                }
                Err(error) => error,
            };
            let doubt = Doubt::after(&error);
            for mut job in group {
                job.doubt = job.doubt.max(doubt);
                if doubt != Doubt::None && job.producer.is_none() {
                    job.answer(Err(error.clone()));
                } else if is_passing(&error) {
                    let wait = *pause.get_or_insert_with(|| client.backoff(failures, &error));
                    if Instant::now() + wait < job.deadline { jobs.push(job) } else { job.answer(Err(error.clone())) }
                } else if alone {
                    job.answer(Err(error.clone()));
                } else {
                    suspects.push(job);
                }
            }
        }
        if let Some(pause) = pause.filter(|_| !jobs.is_empty()) {
            sleep(pause).await;
        }
    }
    suspects
}

/// One append for each idempotent producer, and one for each topic of the others.
fn group(jobs: Vec<Job>) -> Vec<Vec<Job>> {
    let mut groups: BTreeMap<_, Vec<Job>> = BTreeMap::new();
    for job in jobs {
        let topic = job.producer.is_none().then(|| job.routed.topic.clone());
        groups.entry((job.producer, topic)).or_default().push(job);
    }
    groups.into_values().collect()
}

fn append_of(jobs: &[Job]) -> Append {
    Payload::Batches { producer: jobs[0].producer, batches: jobs.iter().map(|job| job.routed.clone()).collect() }.into()
}

fn base_offsets(reply: ProduceReply, count: usize) -> Result<Vec<u64>> {
    if reply.batches.len() != count {
        return Err(Error::new(Code::Internal, "the reply does not match the request's batches").maybe_written());
    }
    Ok(reply.batches.iter().map(|ack| ack.base_offset).collect())
}
