//! The records that travel together: one batch for each partition, all of one journal.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use futures::FutureExt;
use futures::channel::oneshot;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;
use wadi_api::batch::{Batch, BatchBuilder, Compression};
use wadi_api::{NewRecord, limits};

use super::delivery::{Delivery, Hurry, OutcomeReceiver, OutcomeSender};

/// At most what a batch adds to a request: its own header, its line in the frame's, and its share of the append's.
const BATCH_OVERHEAD: usize = 300;
/// At most what a batch adds to a record, or a frame to a partition key.
const RECORD_OVERHEAD: usize = 32;
const HEADER_OVERHEAD: usize = 6;

/// What a batch forgets about a record, and routing it again needs.
#[derive(Clone, Copy)]
pub(super) struct RecordInfo {
    /// The record's place among all that the producer has taken.
    pub serial: u64,
    pub named_its_partition: bool,
}

#[derive(Default)]
pub(super) struct BatchInfo {
    pub records: Vec<RecordInfo>,
    pub partition_keys: BTreeMap<u32, Bytes>,
}

/// How much of a request's limits something takes.
#[derive(Clone, Copy, Default)]
pub(super) struct RequestSize {
    pub bytes: usize,
    pub records: usize,
    pub batches: usize,
}

impl RequestSize {
    /// No less than what the record will add.
    pub fn of(topic: &str, record: &NewRecord) -> Self {
        let framing = BATCH_OVERHEAD + topic.len() + RECORD_OVERHEAD + HEADER_OVERHEAD * record.headers.len();
        Self { bytes: framing + record.size() + partition_key_bytes(record), records: 1, batches: 0 }
    }

    pub fn plus(self, other: Self) -> Self {
        Self {
            bytes: self.bytes + other.bytes,
            records: self.records + other.records,
            batches: self.batches + other.batches,
        }
    }

    pub fn fits(self, request_bytes: usize) -> bool {
        self.bytes <= request_bytes
            && self.records <= limits::REQUEST_RECORDS
            && self.batches <= limits::REQUEST_BATCHES
    }
}

fn partition_key_bytes(record: &NewRecord) -> usize {
    record.partition_key.as_ref().map_or(0, |key| RECORD_OVERHEAD + key.len().div_ceil(3) * 4)
}

/// An append that still takes records.
pub(super) struct OpenAppend {
    partitions: BTreeMap<u32, (BatchBuilder, BatchInfo)>,
    receiver: OutcomeReceiver,
    sender: OutcomeSender,
    pub size: RequestSize,
    pub first_serial: u64,
    /// When its oldest record was taken.
    pub since: Instant,
    pub hurry: Arc<Hurry>,
}

impl OpenAppend {
    pub fn new(first_serial: u64, since: Instant, driver: Arc<Notify>) -> Self {
        let (sender, receiver) = oneshot::channel();
        let (partitions, size) = Default::default();
        Self { partitions, receiver: receiver.shared(), sender, size, first_serial, since, hurry: Hurry::new(driver) }
    }

    pub fn push(&mut self, topic: &str, partition: u32, record: &NewRecord, serial: u64) -> Delivery {
        let (builder, info) = self.partitions.entry(partition).or_insert_with(|| {
            self.size.batches += 1;
            self.size.bytes += BATCH_OVERHEAD + topic.len();
            Default::default()
        });
        let (position, bytes_before) = (builder.record_count(), builder.size());
        builder.push_new(record, 0);
        info.records.push(RecordInfo { serial, named_its_partition: record.partition.is_some() });
        if let Some(key) = &record.partition_key {
            // A copy, so that a slice of some large buffer does not keep all of it.
            info.partition_keys.insert(position, Bytes::copy_from_slice(key));
        }
        self.size.records += 1;
        self.size.bytes += builder.size() - bytes_before + partition_key_bytes(record);
        Delivery { outcome: self.receiver.clone(), hurry: Some(self.hurry.clone()), partition, position }
    }

    pub fn seal(self) -> (Arc<PendingAppend>, OutcomeSender) {
        let (builders, partitions) =
            self.partitions.into_iter().map(|(partition, (builder, info))| (builder, (partition, info))).unzip();
        let Self { size, first_serial, since, .. } = self;
        let (builders, batches) = (Mutex::new(builders), OnceLock::new());
        let pending = PendingAppend { partitions, size, first_serial, since, builders, batches };
        (Arc::new(pending), self.sender)
    }
}

pub(super) struct PendingAppend {
    pub partitions: BTreeMap<u32, BatchInfo>,
    pub size: RequestSize,
    pub first_serial: u64,
    pub since: Instant,
    builders: Mutex<Vec<BatchBuilder>>,
    batches: OnceLock<Vec<Batch>>,
}

impl PendingAppend {
    /// In the order of `partitions`. The first call compresses them, so make it outside the producer's lock.
    pub fn batches(&self, compression: Compression) -> &[Batch] {
        self.batches.get_or_init(|| {
            let builders = std::mem::take(&mut *self.builders.lock());
            builders.into_iter().map(|builder| builder.finish(compression).expect("a batch has a record")).collect()
        })
    }

    /// The records as they were given, each with its serial and its present partition.
    pub fn unpack(&self) -> impl Iterator<Item = (u64, u32, NewRecord)> {
        self.partitions.iter().zip(self.batches(Compression::None)).flat_map(|((&partition, info), batch)| {
            let records = batch.records().expect("the producer can read its own batch");
            records.into_iter().zip(&info.records).map(move |(record, given)| {
                let record = NewRecord {
                    partition_key: info.partition_keys.get(&(record.offset as u32)).cloned(),
                    partition: given.named_its_partition.then_some(partition),
                    timestamp: Some(record.timestamp),
                    key: record.key,
                    value: record.value,
                    headers: record.headers,
                };
                (given.serial, partition, record)
            })
        })
    }
}
