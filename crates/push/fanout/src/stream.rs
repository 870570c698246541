//! Kinesis's primitives: a [`Sink`] for the bridge, and a [`Source`] for subscribers.
//!
//! Each call is one attempt. Its error has one of these codes:
//!
//! | Code | Meaning |
//! |---|---|
//! | `overloaded` | A rate or a quota was passed |
//! | `unavailable` | The call failed, and may have taken effect or may yet |
//! | `conflict` | The consumer's name, or its subscription to the shard, is in use |
//! | `not_found` | The stream, the consumer or the shard does not exist |
//! | others | The call was refused, and would be again |

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::BoxStream;
use md5::{Digest, Md5};
use wadi_api::Result;

/// One record with its partition key. Kinesis takes 1 MiB by default, but a shard takes only this in a second.
pub const RECORD_BYTES: usize = 1_000_000;
pub const PUT_RECORDS: usize = 500;
/// Kinesis takes 10 MiB in a call; some stand-ins keep its older limit.
pub const PUT_BYTES: usize = 5 * 1024 * 1024;
/// Registered consumers of one stream, unless the account has On-demand Advantage.
pub const CONSUMERS: u32 = 20;

/// The keys that send a record to a shard.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Route {
    pub partition_key: String,
    pub hash_key: u128,
}

impl Route {
    /// Each partition halves the widest gap that those before it left in the hash space. So they spread evenly over
    /// equal shards, and none moves when the topic grows. The name rotates the pattern, so that topics spread too.
    pub fn of(topic: &str, partition: u32) -> Self {
        let rotation = u128::from_be_bytes(Md5::digest(topic).into());
        Self {
            partition_key: format!("{topic}/{partition}"),
            hash_key: u128::from(partition).reverse_bits().wrapping_add(rotation),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub route: Route,
    pub data: Bytes,
}

impl Entry {
    /// The bytes that count towards the limits.
    pub fn size(&self) -> usize {
        self.route.partition_key.len() + self.data.len()
    }
}

#[async_trait]
pub trait Sink: Send + Sync {
    /// The stream's name.
    fn name(&self) -> &str;
    /// One result for each entry. Entries of one call land in any order.
    async fn put(&self, entries: Vec<Entry>) -> Result<Vec<Result<()>>>;
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Registration {
    Absent,
    /// Being created or deleted.
    Changing,
    /// With its ARN.
    Active(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Shard {
    pub id: String,
    pub parents: Vec<String>,
    /// It was split or merged, and takes no more records.
    pub closed: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Start {
    Latest,
    Oldest,
    /// After this [`Event::continuation`].
    After(String),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Event {
    pub records: Vec<Bytes>,
    /// `None` at the end of a closed shard.
    pub continuation: Option<String>,
    /// Given at the end of a closed shard.
    pub children: Vec<Shard>,
}

/// Ends after about five minutes, or with `conflict` when a later subscription takes over.
pub type Subscription = BoxStream<'static, Result<Event>>;

#[async_trait]
pub trait Source: Send + Sync {
    /// The stream's name.
    fn name(&self) -> &str;
    async fn registration(&self, consumer: &str) -> Result<Registration>;
    async fn register(&self, consumer: &str) -> Result<()>;
    async fn consumer_count(&self) -> Result<u32>;
    /// All that have not expired.
    async fn shards(&self) -> Result<Vec<Shard>>;
    async fn subscribe(&self, consumer_arn: &str, shard: &str, start: Start) -> Result<Subscription>;
}
