//! Records pushed through Kinesis, each once and in order.
//!
//! ```no_run
//! use wadi_client::push::{Kinesis, SubscriberOptions};
//! use wadi_client::{Client, Position};
//!
//! # async fn example(client: Client) -> wadi_client::Result<()> {
//! let stream = Kinesis::new(&aws_config::load_from_env().await, "wadi-stream");
//! let mut subscriber = client.subscriber(stream, "billing", SubscriberOptions::default());
//! subscriber.subscribe("orders", Position::Latest).await?;
//! loop {
//!     for consumed in subscriber.poll().await? {
//!         println!("{} {:?}", consumed.record.offset, consumed.record.value);
//!     }
//! }
//! # }
//! ```

use std::sync::Arc;

use async_trait::async_trait;
use wadi_api::Result;
use wadi_api::fetch::{FetchRequest, PartitionReply};
use wadi_api::topic::TopicDescription;
use wadi_fanout::subscriber::Origin;
pub use wadi_fanout::subscriber::{Arrivals, Bookmark, Subscriber, SubscriberOptions};
pub use wadi_kinesis::Kinesis;

use crate::Client;

impl Client {
    /// `consumer` names a registered consumer of the stream. Each subscriber that runs needs its own.
    pub fn subscriber(&self, stream: Kinesis, consumer: &str, options: SubscriberOptions) -> Subscriber {
        Subscriber::new(Arc::new(self.clone()), Arc::new(stream), consumer, options)
    }
}

#[async_trait]
impl Origin for Client {
    async fn offsets(&self, topic: &str) -> Result<TopicDescription> {
        Client::offsets(self, topic).await
    }

    async fn fetch(&self, request: &FetchRequest) -> Result<Vec<PartitionReply>> {
        Client::fetch(self, request).await
    }
}
