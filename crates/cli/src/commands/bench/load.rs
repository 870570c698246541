//! The producers and consumers of one run.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};
use wadi_client::{Client, Compression, Consumer, ConsumerOptions, Delivery, NewRecord, Position, ProducerOptions};

use super::Args;
use super::report::{Report, Timings};

/// A value starts with the run's id and the record's number, so no other clock or writer can confuse the times.
pub const STAMP_BYTES: usize = 16;
/// A producer that is this far behind when the time is up sends no more.
const OVERTIME: Duration = Duration::from_secs(1);

pub struct Load {
    pub args: Args,
    pub client: Client,
    pub id: u64,
    pub topic: String,
    /// The numbers of the records that count. Those before them are the warm-up.
    pub measured: Range<u64>,
    /// How long a producer retries, and how long a consumer waits for records that it lacks once all are written.
    pub patience: Duration,
    /// A consumer may rest this long between looks, on top of its patience.
    pub pace: Duration,
    pub start: Instant,
}

impl Load {
    pub async fn run(mut self) -> Result<Report> {
        let mut consumers = Vec::new();
        for _ in 0..self.args.consumers {
            let mut consumer = self.client.consumer(ConsumerOptions::default());
            for end in self.client.offsets(&self.topic).await?.partitions {
                consumer.assign(&self.topic, end.partition, Position::Offset(end.end_offset));
            }
            consumers.push(consumer);
        }
        self.start = Instant::now();
        let load = Arc::new(self);
        let (announce, written) = watch::channel(None);
        let readers: JoinSet<_> = consumers.into_iter().map(|one| load.clone().consume(one, written.clone())).collect();
        let writers: JoinSet<_> = (0..load.args.producers).map(|index| load.clone().produce(index)).collect();
        let produced = sum(writers).await?;
        announce.send_replace(Some(produced.records()));
        let consumed = sum(readers).await?;
        let (due, Args { rate, record_size, consumers, .. }) = (load.measured.end - load.measured.start, &load.args);
        Ok(Report::new(due, *rate, *record_size, *consumers, produced, consumed))
    }

    fn due(&self, number: u64) -> Instant {
        self.start + Duration::from_secs_f64(number as f64 / f64::from(self.args.rate))
    }

    fn count(&self, timings: &mut Timings, number: u64, now: Instant) {
        if self.measured.contains(&number) {
            timings.count(now - self.due(number), now - self.due(self.measured.start));
        }
    }

    async fn produce(self: Arc<Self>, index: u32) -> Result<Timings> {
        let options = ProducerOptions::default().delivery_timeout(self.patience);
        let options = self.args.linger.into_iter().fold(options, ProducerOptions::linger);
        let producer = self.client.producer(options.compression(Compression::None));
        let (sent, deliveries) = mpsc::unbounded_channel();
        let acks = JoinSet::from_iter([self.clone().time_acks(deliveries)]);
        let mut value: Vec<u8> = std::iter::repeat_with(|| fastrand::u8(..)).take(self.args.record_size).collect();
        value[..8].copy_from_slice(&self.id.to_be_bytes());
        let cutoff = self.due(self.measured.end) + OVERTIME;
        for number in (u64::from(index)..self.measured.end).step_by(self.args.producers as usize) {
            let now = Instant::now();
            if now > cutoff {
                break;
            } else if now < self.due(number) {
                sleep_until(self.due(number)).await;
            }
            tokio::task::consume_budget().await;
            value[8..STAMP_BYTES].copy_from_slice(&number.to_be_bytes());
            let delivery = producer.send(&self.topic, NewRecord::new(Bytes::copy_from_slice(&value))).await?;
            sent.send((number, delivery.unhurried()))?;
        }
        // No flush: the last records linger as the others did.
        drop(sent);
        sum(acks).await
    }

    /// A record's time runs until it and its producer's earlier records are all answered.
    async fn time_acks(self: Arc<Self>, mut deliveries: mpsc::UnboundedReceiver<(u64, Delivery)>) -> Result<Timings> {
        let mut timings = Timings::default();
        while let Some((number, delivery)) = deliveries.recv().await {
            match delivery.await {
                Ok(_) => self.count(&mut timings, number, Instant::now()),
                Err(error) if self.measured.contains(&number) => timings.fail(error),
                Err(_) => {}
            }
        }
        Ok(timings)
    }

    async fn consume(
        self: Arc<Self>,
        mut consumer: Consumer,
        mut written: watch::Receiver<Option<u64>>,
    ) -> Result<Timings> {
        let (mut timings, mut expected) = (Timings::default(), None);
        let (mut progress, pace) = (Instant::now(), self.pace);
        while expected.is_none_or(|expected| timings.records() < expected) {
            tokio::select! {
                biased;
                Ok(()) = written.changed(), if expected.is_none() => {
                    (expected, progress) = (*written.borrow(), Instant::now());
                }
                records = consumer.poll() => {
                    let now = Instant::now();
                    for number in records?.iter().filter_map(|one| self.number_in(one.record.value.as_deref()?)) {
                        self.count(&mut timings, number, now);
                        progress = now;
                    }
                }
                () = sleep((self.patience.max(OVERTIME) + pace).saturating_sub(progress.elapsed())), if expected.is_some() => break,
            }
        }
        Ok(timings)
    }

    fn number_in(&self, value: &[u8]) -> Option<u64> {
        value.strip_prefix(&self.id.to_be_bytes())?.first_chunk().copied().map(u64::from_be_bytes)
    }
}

async fn sum(mut tasks: JoinSet<Result<Timings>>) -> Result<Timings> {
    let mut total = Timings::default();
    while let Some(timings) = tasks.join_next().await {
        total.add(timings??)?;
    }
    Ok(total)
}
