//! Queues: records locked to one worker at a time, and finished one by one.

use std::ops::Deref;
use std::time::Duration;

use bytes::Bytes;
use serde::Deserialize;
use wadi_api::fetch::Format;
use wadi_api::queue::{
    QueueDescription, QueueOptions, QueueSettings, QueueStatus, QueueSummary, Receive, Redriven, Settle, SettleOptions,
    Settled,
};
use wadi_api::record::ConsumedRecord;
use wadi_api::{Header, Record, Result, json, limits};

use crate::Function::Groups;
use crate::pace::Found;
use crate::{Call, Client};

/// A record that is locked to the caller.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct QueueRecord {
    pub consumed: ConsumedRecord,
    /// Counting this one.
    pub deliveries: u8,
    /// What [`Client::settle`] takes.
    pub receipt: String,
    /// How long it was locked for.
    pub lock: Duration,
}

impl Deref for QueueRecord {
    type Target = ConsumedRecord;

    fn deref(&self) -> &ConsumedRecord {
        &self.consumed
    }
}

#[derive(Deserialize)]
struct Received {
    records: Vec<Wire>,
    lock_ms: u64,
    #[serde(default)]
    more: bool,
}

#[derive(Deserialize)]
struct Wire {
    topic: String,
    partition: u32,
    deliveries: u8,
    receipt: String,
    offset: u64,
    timestamp: i64,
    key_base64: Option<String>,
    value_base64: Option<String>,
    headers: Vec<WireHeader>,
}

#[derive(Deserialize)]
struct WireHeader {
    key: String,
    value_base64: Option<String>,
}

fn bytes(text: Option<String>) -> Result<Option<Bytes>> {
    text.map(|text| json::from_base64("a received record", &text)).transpose()
}

impl Wire {
    fn open(self, lock: Duration) -> Result<QueueRecord> {
        let header = |header: WireHeader| Ok(Header { key: header.key, value: bytes(header.value_base64)? });
        let record = Record {
            offset: self.offset,
            timestamp: self.timestamp,
            key: bytes(self.key_base64)?,
            value: bytes(self.value_base64)?,
            headers: self.headers.into_iter().map(header).collect::<Result<_>>()?,
        };
        let consumed = ConsumedRecord { topic: self.topic.into(), partition: self.partition, record };
        Ok(QueueRecord { consumed, deliveries: self.deliveries, receipt: self.receipt, lock })
    }
}

impl Client {
    /// Creates a queue, or changes the settings given.
    pub async fn put_queue(&self, queue: &str, settings: &QueueSettings) -> Result<QueueSummary> {
        self.call_json(Call::put(Groups, &["queues", queue]).json(settings).idempotent()).await
    }

    /// [`Self::put_queue`], with any setting, such as a backoff.
    pub async fn put_queue_with(&self, queue: &str, options: &QueueOptions) -> Result<QueueStatus> {
        self.call_json(Call::put(Groups, &["queues", queue]).json(options).idempotent()).await
    }

    /// The queues that the caller may see, by name.
    pub async fn list_queues(&self) -> Result<Vec<QueueSummary>> {
        self.list(Groups, "queues").await
    }

    pub async fn describe_queue(&self, queue: &str) -> Result<QueueDescription> {
        self.call_json(Call::get(Groups, &["queues", queue])).await
    }

    /// [`Self::list_queues`], with every setting and each queue's backlog.
    pub async fn list_queue_statuses(&self) -> Result<Vec<QueueStatus>> {
        self.list(Groups, "queues").await
    }

    /// [`Self::describe_queue`], with every setting and the backlog.
    pub async fn queue_status(&self, queue: &str) -> Result<QueueStatus> {
        self.call_json(Call::get(Groups, &["queues", queue])).await
    }

    /// Delivers dead-lettered records again, to this queue alone. Call again while the reply has `more`.
    ///
    /// Not repeated after a lost reply, since that would also bring back the records that have died again.
    pub async fn redrive_queue(&self, queue: &str) -> Result<Redriven> {
        self.call_json(Call::post(Groups, &["queues", queue, "redrive"])).await
    }

    /// Leaves its dead-letter topic.
    pub async fn delete_queue(&self, queue: &str) -> Result<()> {
        self.call(Call::delete(Groups, &["queues", queue])).await.map(drop)
    }

    /// Locks records and gives them, perhaps none. If the reply is lost, they come again when their locks expire.
    pub async fn receive(&self, queue: &str, receive: &Receive) -> Result<Vec<QueueRecord>> {
        Ok(self.receive_paced(queue, receive).await?.0)
    }

    pub(crate) async fn receive_paced(
        &self,
        queue: &str,
        receive: &Receive,
    ) -> Result<(Vec<QueueRecord>, Found, Duration)> {
        let call = Call::post(Groups, &["queues", queue, "receive"]);
        let call = call.json(&Receive { format: Format::Base64, ..receive.clone() }).read_only();
        let wait = Duration::from_millis(receive.wait_ms.min(limits::WAIT_MS));
        let reply = self.call(call.long_poll(wait)).await?;
        let Received { records, lock_ms, more } = reply.read_json()?;
        let found = Found::of(!records.is_empty(), more);
        let records = records.into_iter().map(|wire| wire.open(Duration::from_millis(lock_ms)));
        Ok((records.collect::<Result<_>>()?, found, reply.pace()))
    }

    /// Accepts, releases, rejects or renews records, and gives the receipts that changed nothing.
    pub async fn settle(&self, queue: &str, settle: &Settle) -> Result<Settled> {
        self.call_json(Call::post(Groups, &["queues", queue, "settle"]).json(settle).idempotent()).await
    }

    /// [`Self::settle`], with a delay for released records or a reason for dead letters.
    pub async fn settle_with(&self, queue: &str, settle: &SettleOptions) -> Result<Settled> {
        self.call_json(Call::post(Groups, &["queues", queue, "settle"]).json(settle).idempotent()).await
    }

    /// Runs `work`, and keeps renewing the records' locks until it ends.
    pub async fn renewing<T>(&self, queue: &str, records: &[QueueRecord], work: impl Future<Output = T>) -> T {
        let renewals = async {
            let Some(lock) = records.iter().map(|record| record.lock).min() else {
                return std::future::pending().await;
            };
            let renew = records.iter().map(|record| record.receipt.clone()).collect();
            let settle = Settle { renew, lock_ms: Some(lock.as_millis() as u64), ..Settle::default() };
            loop {
                tokio::time::sleep(lock / 3).await;
                if let Err(error) = self.settle(queue, &settle).await {
                    tracing::warn!(%error, "cannot renew locks");
                }
            }
        };
        tokio::select! { biased; done = work => done, never = renewals => never }
    }
}
