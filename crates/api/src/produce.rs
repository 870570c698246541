//! What a produce call carries and answers.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::NewRecord;
use crate::batch::Batch;

/// Sequences wrap here, as Kafka's do.
pub const SEQUENCE_MODULUS: u32 = 1 << 31;
/// A partition remembers this many of a producer's batches, so no more may be in flight.
pub const BATCHES_REMEMBERED: usize = 5;
/// The header of a record that came through the intake. Copies of one record have the same value.
pub const ID_HEADER: &str = "wadi-id";

/// The sequence that follows a batch of `count` records.
pub fn next_sequence(sequence: u32, count: u32) -> u32 {
    sequence.wrapping_add(count) % SEQUENCE_MODULUS
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct ProducerId {
    pub id: u64,
    pub epoch: u32,
}

impl ProducerId {
    /// Set in the ids of named producers. Ids stay below 2^53, so that JavaScript can hold them.
    pub const NAMED: u64 = 1 << 52;

    /// An unnamed producer needs no registration: any random number will do.
    pub fn unnamed(random: u64) -> Self {
        Self { id: random % Self::NAMED, epoch: 0 }
    }

    pub fn is_named(self) -> bool {
        self.id & Self::NAMED != 0
    }
}

/// The body of `POST /v1/producers`, which answers with a producer id.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct StartProducer {
    pub name: Option<String>,
    /// In these topics, at most 100, even a request that the older self has in flight is settled before the reply.
    pub topics: Vec<String>,
    /// From a named producer that is renewing its own epoch: it is `fenced` if this one is no longer the newest.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub current_epoch: Option<u32>,
}

/// A batch that its sender has already routed.
#[derive(Clone, Debug)]
pub struct RoutedBatch {
    pub topic: Arc<str>,
    pub partition: u32,
    /// Required with a producer, and refused without one.
    pub sequence: Option<u32>,
    /// The topic's routing version that chose the partition, if one did.
    pub routing_version: Option<u64>,
    /// By record position, the partition keys that were hashed in place of keys. Only an enforcing topic needs them.
    pub partition_keys: BTreeMap<u32, Bytes>,
    pub batch: Batch,
}

impl RoutedBatch {
    pub fn new(topic: impl Into<Arc<str>>, partition: u32, batch: Batch) -> Self {
        let topic = topic.into();
        Self { topic, partition, sequence: None, routing_version: None, partition_keys: BTreeMap::new(), batch }
    }
}

#[derive(Clone, Debug)]
pub enum Payload {
    /// Records for the server to route, each with its topic.
    Records(Vec<(Arc<str>, NewRecord)>),
    Batches {
        producer: Option<ProducerId>,
        batches: Vec<RoutedBatch>,
    },
}

/// Where one record, or the first record of one batch, went.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Placement {
    pub partition: u32,
    pub offset: u64,
}

/// "Only if this partition's next offset is `offset`."
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ExpectedOffset {
    pub topic: String,
    pub partition: u32,
    pub offset: u64,
}

/// One produce request, whatever form it came in.
#[derive(Clone, Debug)]
pub struct Append {
    pub payload: Payload,
    pub expected_offsets: Vec<ExpectedOffset>,
}

impl Append {
    pub fn records(topic: &str, records: impl IntoIterator<Item = NewRecord>) -> Self {
        let topic: Arc<str> = topic.into();
        Payload::Records(records.into_iter().map(|record| (topic.clone(), record)).collect()).into()
    }

    /// Whether it came as batches, and not as records for the server to route.
    pub fn is_routed(&self) -> bool {
        matches!(self.payload, Payload::Batches { .. })
    }

    /// Every topic that the request names, once each.
    pub fn topics(&self) -> BTreeSet<&str> {
        let mut names: BTreeSet<&str> = self.expected_offsets.iter().map(|e| e.topic.as_str()).collect();
        let mut previous = None;
        let mut add = |name| {
            if previous.replace(name) != Some(name) {
                names.insert(name);
            }
        };
        match &self.payload {
            Payload::Records(records) => records.iter().for_each(|(topic, _)| add(&**topic)),
            Payload::Batches { batches, .. } => batches.iter().for_each(|batch| add(&*batch.topic)),
        }
        names
    }
}

impl From<Payload> for Append {
    fn from(payload: Payload) -> Self {
        Self { payload, expected_offsets: Vec::new() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct BatchAck {
    pub topic: String,
    pub partition: u32,
    pub base_offset: u64,
    pub count: u32,
}

/// Routed batches are answered one for one, in request order. Records are answered by topic and partition.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct ProduceReply {
    pub batches: Vec<BatchAck>,
}

/// The reply to an async write.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Accepted {
    /// How many records the intake now holds. Each is written at least once, in no set order.
    pub accepted: usize,
}

impl Accepted {
    pub fn new(accepted: usize) -> Self {
        Self { accepted }
    }
}
