//! Reading every shard of a stream through its splits and merges, parents first.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::sync::mpsc::{self, Receiver};
use tokio::task::JoinSet;
use tokio::time::sleep;
use wadi_api::{Code, Error, Result};

use super::register::register;
use super::retry::{PAUSE, retried};
use super::shard::{Message, ShardReader};
use crate::stream::{Shard, Source, Start};

/// Messages that wait for the caller. Beyond these, Kinesis holds the backlog.
const BUFFERED_MESSAGES: usize = 16;

pub struct StreamReader {
    pub messages: Receiver<Message>,
    _task: JoinSet<()>,
}

impl StreamReader {
    /// Returns once every open shard is read from its latest record. What comes before then is dropped.
    pub async fn open(source: Arc<dyn Source>, consumer: &str) -> Result<Self> {
        let consumer_arn = register(&*source, consumer).await?;
        let shards = retried(|| source.shards()).await?;
        let mut unjoined: BTreeSet<_> =
            shards.iter().filter(|shard| !shard.closed).map(|shard| shard.id.clone()).collect();
        let (sender, mut messages) = mpsc::channel(BUFFERED_MESSAGES);
        let shard_reader = ShardReader { source, consumer: consumer.into(), consumer_arn, messages: sender };
        let mut task = JoinSet::new();
        task.spawn(async move {
            let Err(error) = read_all(&shard_reader, shards).await;
            shard_reader.send(Message::Failed(error)).await;
        });
        while !unjoined.is_empty() {
            match messages.recv().await.ok_or_else(stopped)? {
                Message::Joined(shard) => drop(unjoined.remove(&shard)),
                Message::Records(_) => {}
                Message::Retrying(error) | Message::Failed(error) => return Err(error),
            }
        }
        Ok(Self { messages, _task: task })
    }
}

pub fn stopped() -> Error {
    Error::new(Code::Internal, "the task that reads the stream has stopped")
}

#[derive(PartialEq, Eq)]
enum Stage {
    /// For these parents.
    Waiting(Vec<String>),
    Reading,
    Done,
}

async fn read_all(shard_reader: &ShardReader, shards: Vec<Shard>) -> Result<std::convert::Infallible> {
    let read = async |shard: String, start| (shard_reader.read(&shard, start).await, shard);
    let (mut stages, mut reads) = (BTreeMap::new(), FuturesUnordered::new());
    for shard in shards {
        stages.insert(shard.id.clone(), if shard.closed { Stage::Done } else { Stage::Reading });
        reads.extend((!shard.closed).then(|| read(shard.id, Start::Latest)));
    }
    loop {
        let found = match reads.next().await {
            Some((outcome, shard)) => {
                stages.insert(shard.clone(), Stage::Done);
                match outcome {
                    Ok(children) if has_known_parents(&stages, &children) => children,
                    Ok(children) => [list(shard_reader).await?, children].concat(),
                    Err(error) if error.code == Code::NotFound => {
                        let listed = list(shard_reader).await?;
                        // The shard is there, so the consumer is not.
                        if listed.iter().any(|listed| listed.id == shard) {
                            return Err(error);
                        }
                        // It expired, and what it held will not come.
                        shard_reader.send(Message::Joined(shard)).await;
                        listed
                    }
                    Err(error) => return Err(error),
                }
            }
            None => {
                sleep(PAUSE).await;
                list(shard_reader).await?
            }
        };
        for shard in found {
            stages.entry(shard.id).or_insert(Stage::Waiting(shard.parents));
        }
        let ready: Vec<String> = stages.keys().filter(|shard| is_ready(&stages, shard)).cloned().collect();
        for shard in ready {
            stages.insert(shard.clone(), Stage::Reading);
            reads.push(read(shard, Start::Oldest));
        }
    }
}

/// A merge's other parent can be unknown, if it is itself the child of a shard that is still being read.
fn has_known_parents(stages: &BTreeMap<String, Stage>, children: &[Shard]) -> bool {
    !children.is_empty() && children.iter().flat_map(|child| &child.parents).all(|parent| stages.contains_key(parent))
}

/// A parent that no listing names has expired.
fn is_ready(stages: &BTreeMap<String, Stage>, shard: &str) -> bool {
    let Some(Stage::Waiting(parents)) = stages.get(shard) else { return false };
    parents.iter().all(|parent| stages.get(parent).is_none_or(|stage| *stage == Stage::Done))
}

/// Outlasts an outage, as the shards' readers do.
async fn list(shard_reader: &ShardReader) -> Result<Vec<Shard>> {
    loop {
        match retried(|| shard_reader.source.shards()).await {
            Err(error) if error.retriable => shard_reader.send(Message::Retrying(error)).await,
            result => return result,
        }
    }
}
