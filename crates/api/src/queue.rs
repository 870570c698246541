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
    /// In place of [`QUEUE`], on a trigger's letters.
    pub const TRIGGER: &str = "wadi-trigger";
    pub const TOPIC: &str = "wadi-topic";
    pub const TOPIC_ID: &str = "wadi-topic-id";
    pub const PARTITION: &str = "wadi-partition";
    pub const OFFSET: &str = "wadi-offset";
    pub const TIMESTAMP: &str = "wadi-timestamp";
    pub const DELIVERIES: &str = "wadi-deliveries";
    /// `rejected` or `delivery_limit`.
    pub const REASON: &str = "wadi-reason";
    /// What the worker or the trigger's target gave as the cause.
    pub const ERROR: &str = "wadi-error";
    /// Why the letter only points to its record, when that is unreadable or the dead-letter topic refuses it.
    pub const OMITTED: &str = "wadi-omitted";
}

/// The dead-letter topic of a queue that names none.
pub fn default_dead_letter_topic(queue: &str) -> String {
    format!("{queue}.dead")
}

/// The settings that the first release had. Programs build it whole, so [`QueueOptions`] has the rest.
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

/// The body of `PUT /v1/queues/{queue}`. A setting left out keeps its value.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct QueueOptions {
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
    /// How long a released record waits after its first delivery. It doubles with each one. The default is 0.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backoff_ms: Option<u64>,
}

impl From<QueueSettings> for QueueOptions {
    fn from(QueueSettings { topic, from, lock_ms, max_deliveries, dead_letter_topic }: QueueSettings) -> Self {
        Self { topic, from, lock_ms, max_deliveries, dead_letter_topic, backoff_ms: None }
    }
}

/// The reply of `PUT` and `GET` on a queue, and one element of `GET /v1/queues`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct QueueStatus {
    #[serde(flatten)]
    pub summary: QueueSummary,
    #[serde(default)]
    pub backoff_ms: u64,
    /// A `PUT` leaves it out, and so does a listing if the queue's topic cannot be read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub backlog: Option<Backlog>,
    /// Only in the reply of `GET /v1/queues/{queue}`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub partitions: Vec<QueuePartition>,
}

/// The records that a queue or a trigger has not finished, and those that it has given up on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Backlog {
    /// All that are unfinished.
    pub lag_records: u64,
    /// The time since the oldest of them was written.
    pub lag_ms: u64,
    /// Those that are being worked on.
    pub locked: u64,
    /// Those that wait out a delay or a backoff.
    pub delayed: u64,
    /// The records in the dead-letter topic that no redrive has passed.
    pub dead_letters: u64,
}

/// The reply of a redrive.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Redriven {
    /// The records that will be delivered again.
    pub redriven: u64,
    /// The letters whose records the topic no longer has. They stay in the dead-letter topic.
    pub expired: u64,
    /// Whether letters are left for another call. With none redriven, the workers must first make room.
    pub more: bool,
}

/// What the first release said of a queue.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct QueueSummary {
    pub name: String,
    pub topic: String,
    pub lock_ms: u64,
    pub max_deliveries: u8,
    pub dead_letter_topic: String,
}

/// What the first release said of a queue and its partitions.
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

/// Receipts, by what is to become of their records. Programs build it whole, so [`SettleOptions`] has the rest.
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

/// The body of `POST /v1/queues/{queue}/settle`: receipts, by what is to become of their records.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct SettleOptions {
    pub accept: Vec<String>,
    /// To be delivered again, unless that was the last delivery.
    pub release: Vec<String>,
    /// To be dead-lettered now.
    pub reject: Vec<String>,
    pub renew: Vec<String>,
    /// How long renewed locks last, in place of the queue's own time.
    pub lock_ms: Option<u64>,
    /// How long released records wait, in place of the queue's backoff.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub delay_ms: Option<u64>,
    /// Goes in the `wadi-error` header of the records that this call dead-letters.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

impl From<Settle> for SettleOptions {
    fn from(Settle { accept, release, reject, renew, lock_ms }: Settle) -> Self {
        Self { accept, release, reject, renew, lock_ms, delay_ms: None, reason: None }
    }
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
