//! Reading a backlog one fetch ahead. A Kafka consumer has one fetch in flight, so otherwise the bucket would idle
//! while the consumer takes a reply, and the consumer while the bucket is read.

use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::Semaphore;
use wadi_api::fetch::{FetchRequest, PartitionReply, PartitionRequest, Position};
use wadi_api::frame;
use wadi_api::limits::FETCH_BYTES;
use wadi_core::Log;

/// A smaller reply is not worth the further look at the table.
const BACKLOG_BYTES: usize = 512 << 10;
const PARALLEL_READS: usize = 4;

tokio::task_local! {
    static UNASKED: ();
}

/// Whether this task reads what nobody has asked for yet, which the metrics would count twice.
pub fn is_running() -> bool {
    UNASKED.try_get().is_ok()
}

#[derive(Clone)]
pub struct ReadAhead {
    log: Log,
    turns: Arc<Semaphore>,
}

impl ReadAhead {
    pub fn new(log: Log) -> Self {
        Self { log, turns: Arc::new(Semaphore::new(PARALLEL_READS)) }
    }

    /// Brings what follows a fetch's reply into the log's cache. The next fetch shares any read that is under way.
    pub fn after(&self, reply: &Bytes) {
        if reply.len() >= BACKLOG_BYTES
            && let Ok(turn) = self.turns.clone().try_acquire_owned()
            && let Ok((replies, frame::Plain {})) = frame::decode_fetched(reply)
        {
            let (log, partitions) = (self.log.clone(), Vec::from_iter(replies.into_iter().filter_map(rest)));
            let request = FetchRequest { max_bytes: FETCH_BYTES, ..FetchRequest::new(partitions) };
            // The consumer's own fetch reports any failure.
            tokio::spawn(UNASKED.scope((), async move { drop((log.fetch(&request).await, turn)) }));
        }
    }
}

fn rest(PartitionReply { topic, partition, result, .. }: PartitionReply) -> Option<PartitionRequest> {
    let fetched = result.ok().filter(|fetched| fetched.next_offset < fetched.end_offset)?;
    Some(PartitionRequest { topic, partition, position: Position::Offset(fetched.next_offset) })
}
