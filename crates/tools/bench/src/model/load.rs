//! What the modelled clients do.

use std::collections::BTreeMap;

use wadi_api::batch::{Batch, BatchBuilder, Compression};
use wadi_api::produce::{Append, Payload, ProducerId, RoutedBatch, next_sequence};
use wadi_api::topic::{Tier, TopicSettings};
use wadi_api::{NewRecord, limits};

pub(super) const TOPIC: &str = "bench";
/// What the largest request leaves for each batch's header and routing.
const FRAMING_BYTES: usize = 200;

#[derive(Clone, Debug)]
pub struct Load {
    pub seed: u64,
    pub tier: Tier,
    pub journals: u32,
    pub partitions: u32,
    /// Arrivals are random, and wait for no reply. A refused request is not repeated.
    pub requests_per_second: f64,
    /// A request goes to one journal, and is spread over all of its partitions.
    pub request_bytes: usize,
    /// A fixed number of `produce` instances. Otherwise Lambda starts them as needed.
    pub writers: Option<usize>,
    /// How many times each record is read.
    pub readers: u32,
    /// How many long-polling consumers share the partitions, for each reader.
    pub consumers_per_reader: u32,
    pub warm_up_seconds: u32,
    pub seconds: u32,
    /// How long `maintain` runs on its schedule, counted from the start.
    pub maintain_seconds: u32,
    pub retention_ms: Option<i64>,
}

impl Default for Load {
    fn default() -> Self {
        Self {
            seed: 1,
            tier: Tier::Standard,
            journals: 1,
            partitions: 1,
            requests_per_second: 10.0,
            request_bytes: 1_000,
            writers: None,
            readers: 1,
            consumers_per_reader: 1,
            warm_up_seconds: 0,
            seconds: 60,
            maintain_seconds: 0,
            retention_ms: None,
        }
    }
}

impl Load {
    pub(super) fn settings(&self) -> TopicSettings {
        TopicSettings {
            journals: Some(self.journals),
            tier: Some(self.tier),
            retention_ms: self.retention_ms,
            ..TopicSettings::with_partitions(self.partitions)
        }
    }

    /// One partition's share of a request.
    pub(super) fn batch(&self) -> Batch {
        let batches = (self.partitions / self.journals) as usize;
        let bytes = (self.request_bytes / batches).min(limits::REQUEST_BYTES / batches - FRAMING_BYTES);
        let records = bytes.div_ceil(limits::RECORD_BYTES).max(1);
        // Random, as compressed records are.
        let mut rng = fastrand::Rng::with_seed(self.seed);
        let record = NewRecord::new(std::iter::repeat_with(|| rng.u8(..)).take(bytes / records).collect::<Vec<u8>>());
        let mut builder = BatchBuilder::default();
        (0..records).for_each(|_| builder.push_new(&record, wadi_sim::EPOCH_MS));
        builder.finish(Compression::None).expect("it has a record")
    }
}

/// A client with one request in flight at a time. Requests carry sequences, as the real client's do by default.
pub(super) struct Sender {
    id: ProducerId,
    sequences: BTreeMap<u32, u32>,
}

impl Sender {
    pub fn new(random: u64) -> Self {
        Self { id: ProducerId::unnamed(random), sequences: BTreeMap::new() }
    }

    pub fn request(&self, load: &Load, journal: u32, batch: &Batch) -> Append {
        let routed = |partition| RoutedBatch {
            sequence: Some(self.sequences.get(&partition).copied().unwrap_or(0)),
            ..RoutedBatch::new(TOPIC, partition, batch.clone())
        };
        let batches = (journal..load.partitions).step_by(load.journals as usize).map(routed).collect();
        Payload::Batches { producer: Some(self.id), batches }.into()
    }

    pub fn acknowledge(&mut self, partition: u32, records: u32) {
        let sequence = self.sequences.entry(partition).or_default();
        *sequence = next_sequence(*sequence, records);
    }
}
