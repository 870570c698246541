//! `Produce`: check each batch's framing, queue it, and answer once it is in the log.

mod legacy;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use bytes::Bytes;
use futures::FutureExt;
use kafka_protocol::ResponseError as Kafka;
use kafka_protocol::messages::produce_response::{PartitionProduceResponse, TopicProduceResponse};
use kafka_protocol::messages::{InitProducerIdRequest, InitProducerIdResponse, ProduceRequest, ProduceResponse};
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout_at};
use wadi_api::batch::Batch;
use wadi_api::produce::{ProducerId, RoutedBatch};
use wadi_api::topic::check_name;
use wadi_api::{Code, Error, Written};
use wadi_client::Client;

use crate::accumulator::{MaybeWritten, OrderingKey, PendingBatch, Writer, is_out_of_order};
use crate::context::ConnectionContext;
use crate::errors::{self, Failure};
use crate::wire::{Request, ResponseFuture, topic_name};

/// The bounds on a request's own timeout, within which the gateway repeats a write that is safe to repeat.
const TIMEOUT_MS: (i32, i32) = (1_000, 60_000);
const MAGIC_AT: usize = 16;
const AWAITED_RETRIES_MAX: usize = 10_000;

struct PendingAck {
    key: OrderingKey,
    sequence: Option<u32>,
    base_offset: oneshot::Receiver<wadi_api::Result<u64>>,
}

/// For each ordering key of one connection, the sequence that its producer has been told to send again.
#[derive(Default)]
pub struct AwaitedRetries(Mutex<HashMap<OrderingKey, u32>>);

impl AwaitedRetries {
    /// The batches behind one that must be retried are out of order through no fault of theirs. Clients take some of
    /// Kafka's sequence errors for lost data, and stop, so these batches are just told to come again as well.
    fn observe(&self, key: OrderingKey, sequence: u32, outcome: &mut wadi_api::Result<u64>) {
        let mut retries = self.0.lock();
        match outcome {
            Err(error) if errors::is_transient(error) || error.written == Some(Written::Maybe) => {
                if retries.len() < AWAITED_RETRIES_MAX {
                    retries.entry(key).or_insert(sequence);
                }
            }
            Err(error) if is_out_of_order(error) && retries.get(&key).is_some_and(|first| *first != sequence) => {
                *error = Error::unavailable("an earlier batch is not written yet").not_written();
            }
            _ => drop(retries.remove(&key)),
        }
    }
}

/// The error is the one that every client takes as final. They retry the more exact ones until they time out.
pub fn no_transactions() -> Failure {
    Failure::new(Kafka::TransactionalIdAuthorizationFailed, "the Wadi gateway does not support Kafka transactions")
}

/// Like Kafka, gives a new id to a producer that asks for a new epoch.
pub fn init_producer_id(client: &Client, request: InitProducerIdRequest) -> InitProducerIdResponse {
    let response = InitProducerIdResponse::default();
    match request.transactional_id {
        Some(_) => response.with_error_code(no_transactions().kind.code()).with_producer_epoch(-1),
        None => response.with_producer_id((ProducerId::unnamed(client.random()).id as i64).into()),
    }
}

/// The batches are queued by the time that this returns, which keeps them in the order of their requests.
pub fn produce<'a>(
    context: &ConnectionContext,
    retries: &'a AwaitedRetries,
    request: Request,
) -> Result<ResponseFuture<'a>> {
    let responder = request.responder();
    let ProduceRequest { transactional_id, acks, timeout_ms, topic_data, .. } = legacy::decode(&request)?;
    let refusal = match acks {
        _ if transactional_id.is_some() => Some(no_transactions()),
        -1..=1 => None,
        _ => Some(Failure::new(Kafka::InvalidRequiredAcks, "acks must be 0, 1 or all")),
    };
    let deadline = Instant::now() + Duration::from_millis(timeout_ms.clamp(TIMEOUT_MS.0, TIMEOUT_MS.1) as u64);
    let mut topics = Vec::new();
    for topic in topic_data {
        let name: Arc<str> = topic.name.as_str().into();
        let partitions = topic.partition_data.into_iter().map(|data| match &refusal {
            Some(refusal) => (data.index, Err(refusal.clone())),
            None => (data.index, enqueue(context, &name, data.index, data.records.unwrap_or_default(), deadline)),
        });
        topics.push((name.clone(), partitions.collect::<Vec<_>>()));
    }
    let respond = async move {
        let mut response = ProduceResponse::default();
        for (name, partitions) in topics {
            let mut topic = TopicProduceResponse::default().with_name(topic_name(&name));
            for (index, queued) in partitions {
                let outcome = await_offset(retries, queued, deadline).await;
                if let (0, Err(failure)) = (acks, &outcome) {
                    // Kafka's only way to tell a producer that wants no answers.
                    bail!("a write with acks=0 failed: {}", failure.detail);
                }
                topic.partition_responses.push(partition_response(index, outcome));
            }
            response.responses.push(topic);
        }
        (acks != 0).then(|| legacy::encode(responder, response)).transpose()
    };
    Ok(respond.boxed())
}

fn enqueue(
    context: &ConnectionContext,
    topic: &Arc<str>,
    partition: i32,
    records: Bytes,
    deadline: Instant,
) -> Result<PendingAck, Failure> {
    check_name("topic", topic).map_err(|error| Failure::new(Kafka::InvalidTopicException, error.detail))?;
    let partition = u32::try_from(partition)
        .map_err(|_| Failure::new(Kafka::UnknownTopicOrPartition, "a partition cannot be negative"))?;
    let mut routed = RoutedBatch::new(topic.clone(), partition, only_batch(records)?);
    let mut producer = None;
    if let Some(kafka) = routed.batch.kafka_producer() {
        // The ids above are those of Wadi's named producers, which a Kafka client must not pass for.
        if kafka.id as u64 >= ProducerId::NAMED || kafka.epoch < 0 || kafka.base_sequence < 0 {
            return Err(Failure::new(Kafka::InvalidRecord, "the producer id, epoch or sequence is out of range"));
        }
        producer = Some(ProducerId { id: kafka.id as u64, epoch: kafka.epoch as u32 });
        routed.sequence = Some(kafka.base_sequence as u32);
    }
    let writer =
        producer.map_or(Writer::Connection(context.peer), |ProducerId { id, epoch }| Writer::Idempotent { id, epoch });
    let (key, sequence) = (OrderingKey { writer, topic: topic.clone(), partition }, routed.sequence);
    let (reply, base_offset) = oneshot::channel();
    let batch = PendingBatch { producer, routed, deadline, reply, maybe_written: MaybeWritten::No };
    context.upstream.accumulator.push(&key, batch);
    Ok(PendingAck { key, sequence, base_offset })
}

fn only_batch(records: Bytes) -> Result<Batch, Failure> {
    if let Some(0 | 1) = records.get(MAGIC_AT) {
        return Err(Failure::new(Kafka::UnsupportedForMessageFormat, "records must be in the format of Kafka 0.11 on"));
    }
    let batches = Batch::parse_all(records).map_err(|error| Failure::new(Kafka::CorruptMessage, error.detail))?;
    let [batch] = <[Batch; 1]>::try_from(batches)
        .map_err(|_| Failure::new(Kafka::InvalidRecord, "a request needs exactly one batch for each partition"))?;
    Ok(batch)
}

async fn await_offset(
    retries: &AwaitedRetries,
    queued: Result<PendingAck, Failure>,
    deadline: Instant,
) -> Result<u64, Failure> {
    let PendingAck { key, sequence, base_offset } = queued?;
    let mut outcome = match timeout_at(deadline, base_offset).await {
        Ok(Ok(outcome)) => outcome,
        Ok(Err(_)) => Err(Error::new(Code::Internal, "the write ended without an answer").maybe_written()),
        Err(_) => Err(Error::unavailable("the write did not finish within the request's timeout").maybe_written()),
    };
    if let Some(sequence) = sequence {
        retries.observe(key, sequence, &mut outcome);
    }
    outcome.map_err(|error| errors::of_produce(&error))
}

fn partition_response(index: i32, outcome: Result<u64, Failure>) -> PartitionProduceResponse {
    let (code, message) = errors::fields(&outcome);
    // Without a start offset, Java's producer repeats the batch instead of starting a new epoch.
    let log_start_offset = if code == Kafka::UnknownProducerId.code() { 0 } else { -1 };
    PartitionProduceResponse::default()
        .with_index(index)
        .with_base_offset(outcome.map_or(-1, |offset| offset as i64))
        .with_log_start_offset(log_start_offset)
        .with_error_code(code)
        .with_error_message(message)
}
