//! A subscriber's calls to the log.

use std::sync::Arc;

use async_trait::async_trait;
use tokio::time::{Instant, sleep};
use wadi_api::Result;
use wadi_api::fetch::{FetchRequest, PartitionReply};
use wadi_api::topic::TopicDescription;

use super::retry::{PAUSE, RETRY_FOR};

/// The log that the stream is a copy of. Each call does its own retries.
#[async_trait]
pub trait Origin: Send + Sync {
    async fn offsets(&self, topic: &str) -> Result<TopicDescription>;
    async fn fetch(&self, request: &FetchRequest) -> Result<Vec<PartitionReply>>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Check {
    /// Only the topic's id and its partitions.
    Identity,
    /// The stream has until the next such check to bring what the log holds now.
    Routine,
    /// The stream will not bring what the log holds now.
    CatchUp,
}

pub struct Pulled {
    pub topic: String,
    pub replies: Vec<PartitionReply>,
    pub described: TopicDescription,
}

/// Describes the topic after the fetch, so that the description also vouches for the replies.
pub async fn pull(origin: Arc<dyn Origin>, topic: String, request: FetchRequest) -> Result<Pulled> {
    let replies = if request.partitions.is_empty() { Vec::new() } else { fetch(&*origin, &request).await? };
    Ok(Pulled { described: origin.offsets(&topic).await?, topic, replies })
}

/// Repeats the fetch while some partition has a retriable error and no other makes progress.
pub async fn fetch(origin: &dyn Origin, request: &FetchRequest) -> Result<Vec<PartitionReply>> {
    let started = Instant::now();
    loop {
        let replies = origin.fetch(request).await?;
        let failing = replies.iter().any(|reply| reply.result.as_ref().is_err_and(|error| error.retriable));
        if !failing || has_progress(&replies) || started.elapsed() >= RETRY_FOR {
            return Ok(replies);
        }
        sleep(PAUSE).await;
    }
}

pub fn has_progress(replies: &[PartitionReply]) -> bool {
    replies.iter().flat_map(|reply| &reply.result).any(|fetched| fetched.next_offset > fetched.offset)
}
