//! `Fetch`: stored batches go to the client as they are.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use bytes::BufMut;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_response::{FetchableTopicResponse, PartitionData};
use kafka_protocol::messages::{FetchRequest, FetchResponse};
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use wadi_api::Code;
use wadi_api::batch::{Batch, HEADER_BYTES, crc32c};
use wadi_api::fetch::{self, Fetched, PartitionRequest, Position};
use wadi_api::limits::{FETCH_BYTES, FETCH_PARTITIONS};
use wadi_api::topic::check_name;
use wadi_client::Client;

use crate::errors;
use crate::limits::SMALL_FETCH_BYTES;
use crate::pace::PacedFetches;

/// No one call can watch more than [`FETCH_PARTITIONS`], so a larger fetch looks at them all this often.
const POLL_INTERVAL_MS: u64 = 500;

/// Each can bring a batch of [`FETCH_BYTES`], however little it asks for.
const PARALLEL_CHUNKS: usize = 4;

pub type Wanted = Result<PartitionRequest, ResponseError>;
pub type Read = Result<Fetched, ResponseError>;

/// What the partitions of one fetch share.
#[derive(Clone, Copy)]
pub struct Limits {
    pub bytes: usize,
    pub records: usize,
    pub wait_ms: u64,
}

/// One connection's fetches. Their records count against the gateway's memory until they are sent.
pub struct Fetches {
    paced: PacedFetches,
    memory: Arc<Semaphore>,
    unsent: Mutex<Option<OwnedSemaphorePermit>>,
}

impl Fetches {
    pub fn new(memory: Arc<Semaphore>) -> Self {
        Self { paced: PacedFetches::default(), memory, unsent: Mutex::default() }
    }

    /// The client has taken the last response.
    pub fn sent(&self) {
        self.unsent.lock().take();
    }

    async fn read(&self, client: &Client, wanted: &[Wanted], limits: Limits) -> Vec<Read> {
        let reads = self.paced.read(client, wanted, limits).await;
        let bytes: usize = reads.iter().flatten().flat_map(|read| &read.batches).map(Batch::size).sum();
        if bytes <= SMALL_FETCH_BYTES {
            return reads;
        }
        if let Ok(permit) = self.memory.clone().try_acquire_many_owned(bytes.min(FETCH_BYTES) as u32) {
            *self.unsent.lock() = Some(permit);
            return reads;
        }
        // To wait with them in hand would bound nothing.
        drop(reads);
        let permit = self.memory.clone().acquire_many_owned(FETCH_BYTES as u32).await;
        *self.unsent.lock() = permit.ok();
        self.paced.read(client, wanted, Limits { wait_ms: 0, ..limits }).await
    }
}

pub async fn fetch(client: &Client, fetches: &Fetches, request: FetchRequest) -> FetchResponse {
    // The gateway opens no fetch sessions, so every request names all of its partitions.
    if request.session_id != 0 {
        return FetchResponse::default().with_error_code(ResponseError::FetchSessionIdNotFound.code());
    }
    let (mut wanted, mut partition_bytes) = (Vec::new(), 0usize);
    for topic in &request.topics {
        for partition in &topic.partitions {
            let offset = u64::try_from(partition.fetch_offset).map_err(|_| ResponseError::OffsetOutOfRange);
            wanted.push(offset.and_then(|offset| locate(&topic.topic, partition.partition, Position::Offset(offset))));
            partition_bytes = partition_bytes.saturating_add(partition.partition_max_bytes.max(0) as usize);
        }
    }
    // A partition may get more than its own limit: cutting it would throw away bytes that were paid for.
    let limits = Limits {
        bytes: partition_bytes.min(request.max_bytes.max(0) as usize).clamp(1, FETCH_BYTES),
        records: usize::MAX,
        wait_ms: if request.min_bytes > 0 { request.max_wait_ms.max(0) as u64 } else { 0 },
    };
    let mut reads = fetches.read(client, &wanted, limits).await.into_iter();
    let topics = request.topics.into_iter().map(|topic| {
        let partitions =
            topic.partitions.iter().zip(&mut reads).map(|(asked, read)| partition_data(asked.partition, read));
        FetchableTopicResponse::default().with_partitions(partitions.collect()).with_topic(topic.topic)
    });
    FetchResponse::default().with_responses(topics.collect())
}

/// Refuses here what would make the deployment refuse a whole call.
pub fn locate(topic: &str, partition: i32, position: Position) -> Wanted {
    match (check_name("topic", topic), u32::try_from(partition)) {
        (Ok(()), Ok(partition)) => Ok(PartitionRequest { topic: topic.into(), partition, position }),
        _ => Err(ResponseError::UnknownTopicOrPartition),
    }
}

/// Gives a result for each partition, in order.
pub async fn read(client: &Client, wanted: Vec<Wanted>, limits: Limits) -> Vec<Read> {
    read_paced(client, &wanted, limits).await.0
}

/// Also gives the shortest pace of the topics, unless no call succeeded.
pub async fn read_paced(client: &Client, wanted: &[Wanted], limits: Limits) -> (Vec<Read>, Option<Duration>) {
    let valid: Vec<_> = wanted.iter().flatten().cloned().collect();
    let wait_ms = if valid.len() < wanted.len() { 0 } else { limits.wait_ms };
    let reader = Reader { client, pace: Mutex::default() };
    let reads = read_chunks(&reader, valid.chunks(FETCH_PARTITIONS).collect(), Limits { wait_ms, ..limits }).await;
    let mut reads = reads.into_iter();
    let result =
        |one: &Wanted| one.as_ref().map_err(|error| *error).and_then(|_| reads.next().expect("each has a result"));
    (wanted.iter().map(result).collect(), reader.pace.into_inner())
}

struct Reader<'a> {
    client: &'a Client,
    pace: Mutex<Option<Duration>>,
}

async fn read_chunks(reader: &Reader<'_>, chunks: Vec<&[PartitionRequest]>, limits: Limits) -> Vec<Read> {
    if let [only] = chunks[..] {
        return read_chunk(reader, only, limits).await;
    }
    let each = Limits { bytes: (limits.bytes / chunks.len().max(1)).max(1), wait_ms: 0, ..limits };
    let held = &AtomicUsize::new(0);
    let calls = chunks.iter().map(|chunk| async move {
        let records = if held.load(Ordering::Relaxed) < FETCH_BYTES { each.records } else { 0 };
        let reads = read_chunk(reader, chunk, Limits { records, ..each }).await;
        held.fetch_add(reads.iter().flatten().flat_map(|read| &read.batches).map(Batch::size).sum(), Ordering::Relaxed);
        reads
    });
    let reads: Vec<Read> = wadi_util::concurrently(PARALLEL_CHUNKS, calls).await.into_iter().flatten().collect();
    if reads.iter().all(|read| read.as_ref().is_ok_and(|fetched| fetched.next_offset == fetched.offset)) {
        tokio::time::sleep(Duration::from_millis(limits.wait_ms.min(POLL_INTERVAL_MS))).await;
    }
    reads
}

async fn read_chunk(reader: &Reader<'_>, chunk: &[PartitionRequest], limits: Limits) -> Vec<Read> {
    let call = async |partitions: &[PartitionRequest], Limits { bytes, records, wait_ms }| {
        let partitions = partitions.to_vec();
        let request = fetch::FetchRequest { partitions, max_bytes: bytes, max_records: records, wait_ms };
        reader.client.fetch_paced(&request).await.map(|(replies, pace)| {
            let mut shortest = reader.pace.lock();
            *shortest = Some(shortest.map_or(pace, |other| other.min(pace)));
            replies
        })
    };
    let topics: Vec<_> = chunk.chunk_by(|a, b| a.topic == b.topic).collect();
    let calls = match call(chunk, limits).await {
        // One forbidden topic fails the whole call, and must not take the others with it.
        Err(error) if error.code == Code::Forbidden && topics.len() > 1 => {
            let (mut calls, mut left) = (Vec::new(), Limits { wait_ms: 0, ..limits });
            for topic in topics {
                let replies = call(topic, left).await;
                let read = replies.iter().flatten().flat_map(|reply| &reply.result).flat_map(|read| &read.batches);
                left.bytes = left.bytes.saturating_sub(read.map(Batch::size).sum());
                if left.bytes == 0 {
                    (left.bytes, left.records) = (1, 0);
                }
                calls.push((topic.len(), replies));
            }
            calls
        }
        replies => vec![(chunk.len(), replies)],
    };
    let mut reads = Vec::new();
    for (count, replies) in calls {
        match replies {
            Ok(replies) => reads.extend(replies.into_iter().map(|one| one.result.map_err(|why| errors::of_read(&why)))),
            Err(error) => reads.extend(std::iter::repeat_n(Err(errors::of_read(&error)), count)),
        }
    }
    reads
}

fn partition_data(partition: i32, read: Read) -> PartitionData {
    let data = PartitionData::default().with_partition_index(partition);
    let fetched = match read {
        Ok(fetched) => fetched,
        Err(error) => return data.with_error_code(error.code()).with_high_watermark(-1),
    };
    let mut records = Vec::with_capacity(fetched.batches.iter().map(Batch::size).sum::<usize>() + HEADER_BYTES);
    fetched.batches.iter().for_each(|batch| batch.write_to(&mut records));
    let reached = fetched.batches.last().map_or(fetched.offset, Batch::next_offset);
    if reached < fetched.next_offset {
        write_empty_batch(&mut records, reached, fetched.next_offset);
    }
    // The log holds no record of an open transaction, so all of it is stable.
    data.with_high_watermark(fetched.end_offset as i64)
        .with_last_stable_offset(fetched.end_offset as i64)
        .with_log_start_offset(fetched.start_offset as i64)
        .with_records(Some(records.into()))
}

/// A Kafka consumer moves on only past a batch, so offsets that compaction emptied need one with no records.
fn write_empty_batch(out: &mut Vec<u8>, base_offset: u64, next_offset: u64) {
    let mut checked = Vec::new();
    checked.put_i16(0);
    checked.put_i32(i32::try_from(next_offset - base_offset - 1).unwrap_or(i32::MAX));
    // No timestamps, producer, epoch or sequence.
    checked.put_bytes(0xff, 8 + 8 + 8 + 2 + 4);
    checked.put_i32(0);

    out.put_u64(base_offset);
    out.put_u32((HEADER_BYTES - 8 - 4) as u32);
    out.put_i32(0);
    out.put_u8(2);
    out.put_u32(crc32c(&checked));
    out.put_slice(&checked);
}
