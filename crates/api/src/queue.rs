//! Queues, as they travel over HTTP.

use serde::{Deserialize, Serialize};

use crate::Record;
use crate::fetch::Format;
use crate::group::Start;

pub const DEFAULT_LOCK_MS: u64 = 30_000;
pub const DEFAULT_MAX_DELIVERIES: u8 = 5;
pub const DEFAULT_MAX_RECORDS: usize = 100;

/// The headers that a dead letter gets after its own.
pub mod headers {
    pub const QUEUE: &str = "wadi-queue";
    pub const TOPIC: &str = "wadi-topic";
    pub const PARTITION: &str = "wadi-partition";
    pub const OFFSET: &str = "wadi-offset";
    pub const TIMESTAMP: &str = "wadi-timestamp";
    pub const DELIVERIES: &str = "wadi-deliveries";
    /// `rejected` or `delivery_limit`.
    pub const REASON: &str = "wadi-reason";
    /// Why the letter only points to its record, when that is unreadable or the dead-letter topic refuses it.
    pub const OMITTED: &str = "wadi-omitted";
}

/// The dead-letter topic of a queue that names none.
pub fn default_dead_letter_topic(queue: &str) -> String {
    format!("{queue}.dead")
}

/// The body of `PUT /v1/queues/{queue}`. A setting left out keeps its value.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct QueueSettings {
    /// Required, and fixed.
    pub topic: String,
    /// Where a new queue starts. The default is the earliest record.
    pub from: Start,
    /// The default is 30,000.
    pub lock_ms: Option<u64>,
    /// The default is 5.
    pub max_deliveries: Option<u8>,
    /// The default, the queue's name and `.dead`, is created with it.
    pub dead_letter_topic: Option<String>,
}

/// The reply of `PUT /v1/queues/{queue}`, and one element of `GET /v1/queues`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct QueueSummary {
    pub name: String,
    pub topic: String,
    pub lock_ms: u64,
    pub max_deliveries: u8,
    pub dead_letter_topic: String,
}

/// The reply of `GET /v1/queues/{queue}`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct QueueDescription {
    #[serde(flatten)]
    pub summary: QueueSummary,
    pub partitions: Vec<QueuePartition>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct QueuePartition {
    pub partition: u32,
    /// Every record before it is finished.
    pub offset: u64,
    pub end_offset: u64,
    pub waiting: u64,
    pub locked: u64,
    /// On their way to the dead-letter topic.
    pub dying: u64,
}

/// The body of `POST /v1/queues/{queue}/receive`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct Receive {
    /// The default is 100.
    pub max_records: Option<usize>,
    pub max_bytes: Option<usize>,
    /// More than 20,000 counts as that.
    pub wait_ms: u64,
    /// In place of the queue's own.
    pub lock_ms: Option<u64>,
    pub format: Format,
}

/// A locked record. In JSON it is the record as fetch gives it, with `topic` and these fields.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Delivered {
    pub partition: u32,
    pub record: Record,
    /// Counting this one.
    pub deliveries: u8,
    pub receipt: String,
}

/// The body of `POST /v1/queues/{queue}/settle`: receipts, by what is to become of their records.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct Settle {
    pub accept: Vec<String>,
    /// To be delivered again, unless that was the last delivery.
    pub release: Vec<String>,
    /// To be dead-lettered now.
    pub reject: Vec<String>,
    pub renew: Vec<String>,
    /// How long renewed locks last, in place of the queue's own time.
    pub lock_ms: Option<u64>,
}

/// The receipts that changed nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Settled {
    /// The record is unfinished, and no longer locked under this receipt.
    pub lost: Vec<String>,
    /// The record was already finished, perhaps by an earlier copy of this request.
    pub finished: Vec<String>,
}
