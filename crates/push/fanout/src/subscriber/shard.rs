//! Reading one shard to its end, through one subscription after another.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::StreamExt;
use tokio::sync::mpsc::Sender;
use tokio::time::{Instant, sleep_until, timeout};
use wadi_api::{Code, Error, Result};

use super::retry::{RETRY_FOR, with_timeout};
use crate::stream::{Shard, Source, Start, Subscription};

/// Kinesis allows a call a second for each consumer and shard.
const AFTER_FAILED_CALL: Duration = Duration::from_millis(1_100);
/// It refuses any call within five seconds of one that succeeded.
const AFTER_SUCCESSFUL_CALL: Duration = Duration::from_millis(5_100);
/// An idle shard still sends empty events, so this much silence is a dead connection.
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);
/// An event is cut into messages of about this size, so that a bound on their number is one on bytes.
const MESSAGE_BYTES: usize = 1 << 20;

/// What the tasks that read the stream tell the subscriber.
pub enum Message {
    Records(Vec<Bytes>),
    /// A shard is now read from its latest record, so whatever it held before will not come.
    Joined(String),
    /// The stream has been failing for some time, and is still being tried.
    Retrying(Error),
    /// Nothing more will come.
    Failed(Error),
}

pub struct ShardReader {
    pub source: Arc<dyn Source>,
    pub consumer: String,
    pub consumer_arn: String,
    pub messages: Sender<Message>,
}

impl ShardReader {
    /// Gives the shard's children, if Kinesis named them.
    pub async fn read(&self, shard: &str, mut start: Start) -> Result<Vec<Shard>> {
        let (mut healthy, mut call_in_doubt) = (Instant::now(), false);
        loop {
            let called = with_timeout(self.source.subscribe(&self.consumer_arn, shard, start.clone())).await;
            let subscribed = called.is_ok();
            let next_call = Instant::now() + if subscribed { AFTER_SUCCESSFUL_CALL } else { AFTER_FAILED_CALL };
            let outcome = match called {
                Ok(subscription) => self.follow(shard, subscription, &mut start, &mut healthy).await,
                Err(error) => Err(error),
            };
            match outcome {
                Ok(Some(children)) => return Ok(children),
                Ok(None) => call_in_doubt = false,
                // A call of our own that was given up on can still arrive, and take over.
                Err(error) if error.code == Code::Conflict && subscribed => {
                    if !std::mem::take(&mut call_in_doubt) {
                        return Err(self.taken_over());
                    }
                }
                Err(error) if error.retriable || error.code == Code::Conflict => {
                    tracing::debug!(shard, %error, "subscribing again");
                    call_in_doubt |= !subscribed && error.code == Code::Unavailable;
                    if healthy.elapsed() >= RETRY_FOR {
                        healthy = Instant::now();
                        self.send(Message::Retrying(error)).await;
                    }
                }
                Err(error) => return Err(error),
            }
            sleep_until(next_call).await;
        }
    }

    /// Gives the children at the end of the shard, and `None` when the subscription expires.
    async fn follow(
        &self,
        shard: &str,
        mut subscription: Subscription,
        start: &mut Start,
        healthy: &mut Instant,
    ) -> Result<Option<Vec<Shard>>> {
        if *start == Start::Latest {
            self.send(Message::Joined(shard.into())).await;
        }
        loop {
            let event = timeout(IDLE_TIMEOUT, subscription.next()).await;
            let event = event.map_err(|_| Error::unavailable(format!("{shard} sent nothing for {IDLE_TIMEOUT:?}")))?;
            let Some(event) = event.transpose()? else { return Ok(None) };
            let mut records = event.records.into_iter().peekable();
            while records.peek().is_some() {
                let mut bytes = 0;
                let some = std::iter::from_fn(|| {
                    records.next_if(|_| bytes < MESSAGE_BYTES).inspect(|data| bytes += data.len())
                });
                self.send(Message::Records(some.collect())).await;
            }
            *healthy = Instant::now();
            match event.continuation {
                Some(continuation) if event.children.is_empty() => *start = Start::After(continuation),
                _ => return Ok(Some(event.children)),
            }
        }
    }

    pub async fn send(&self, message: Message) {
        // The subscriber that closes the channel also aborts this task.
        let _ = self.messages.send(message).await;
    }

    fn taken_over(&self) -> Error {
        let detail = format!(
            "another subscriber took over consumer {:?} of stream {:?}; give each subscriber a name of its own",
            self.consumer,
            self.source.name()
        );
        Error::new(Code::Fenced, detail)
    }
}
