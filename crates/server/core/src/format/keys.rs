//! The log's table items and objects. Numbers in sort keys are 16 hex digits, so that they sort as numbers.
//!
//! | Partition key | Sort key | Holds | Until |
//! |---|---|---|---|
//! | `topics` | name | a topic's id and settings | it is deleted |
//! | `graves` | topic id | the same, of a deleted topic | its data is gone |
//! | `catalog` | `copartitions` | a revision that orders changes to co-partitioned sets | always |
//! | `head#JOURNAL` | `-` | the ticket counter, the seal and the marks | its topic's data is gone |
//! | `slot#JOURNAL#BLOCK` | slot | an entry | it is trimmed |
//! | `fence#JOURNAL#STRIPE` | `-` | the slot below which no transaction may write | its topic's data is gone |
//! | `checkpoint#JOURNAL` | next slot | the state before that slot | it is trimmed |
//! | `index#TOPIC#PARTITION` | last offset | where a run of merged offsets lies | they are deleted |
//! | `time#TOPIC#PARTITION` | timestamp, last offset | the same run, by time | they are deleted |
//! | `producer#ID` | `-` | a named producer's epoch | always |
//! | `receipt#HASH` | `-` | what an idempotency key or a transaction wrote | it expires |
//!
//! | Object | Holds | Until |
//! |---|---|---|
//! | `wal/RANDOM-TIME`, `express/RANDOM-TIME` | a WAL object | every journal in its header has released it |
//! | `state/JOURNAL/SLOT` | a checkpoint's state, if too big for its item | the checkpoint is trimmed |

use super::{JournalId, ReceiptId, TopicId};
use crate::store::Key;

pub const TOPICS: &str = "topics";
pub const GRAVES: &str = "graves";
pub const STATE_PREFIX: &str = "state/";
/// Moves the hot end of a journal across DynamoDB's partitions.
pub const BLOCK_SLOTS: u64 = 32;
/// Transactions that check one item cancel each other, so neighbouring slots check different ones.
pub const FENCE_STRIPES: u64 = 16;
const ONLY: &str = "-";

pub fn sortable(number: u64) -> String {
    format!("{number:016x}")
}

/// The number that a sort key starts with.
pub fn number_in(key: &Key) -> Option<u64> {
    u64::from_str_radix(key.sk.get(..16)?, 16).ok()
}

pub fn topic(name: &str) -> Key {
    Key::new(TOPICS, name)
}

pub fn grave(topic: TopicId) -> Key {
    Key::new(GRAVES, topic.to_string())
}

pub fn copartitions() -> Key {
    Key::new("catalog", "copartitions")
}

pub fn head(journal: JournalId) -> Key {
    Key::new(format!("head#{journal}"), ONLY)
}

pub fn slot(journal: JournalId, slot: u64) -> Key {
    Key::new(format!("slot#{journal}#{}", slot / BLOCK_SLOTS), sortable(slot))
}

pub fn fence(journal: JournalId, slot: u64) -> Key {
    Key::new(format!("fence#{journal}#{}", slot % FENCE_STRIPES), ONLY)
}

pub fn checkpoint(journal: JournalId, next_slot: u64) -> Key {
    Key::new(format!("checkpoint#{journal}"), sortable(next_slot))
}

pub fn state_object(journal: JournalId, next_slot: u64) -> String {
    format!("{STATE_PREFIX}{journal}/{}", sortable(next_slot))
}

pub fn index(topic: TopicId, partition: u32, last_offset: u64) -> Key {
    Key::new(format!("index#{topic}#{partition}"), sortable(last_offset))
}

pub fn time(topic: TopicId, partition: u32, timestamp: i64, last_offset: u64) -> Key {
    // Timestamps start at -1, Kafka's "none".
    let shifted = timestamp.saturating_add(1).max(0) as u64;
    Key::new(format!("time#{topic}#{partition}"), sortable(shifted) + &sortable(last_offset))
}

pub fn producer(id: u64) -> Key {
    Key::new(format!("producer#{id:x}"), ONLY)
}

pub fn receipt(id: ReceiptId) -> Key {
    Key::new(format!("receipt#{}", hex::encode(id.0)), ONLY)
}
