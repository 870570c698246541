//! Batches records, and writes each once and in order.
//!
//! `send` encodes a record into the open append of its journal's queue. The driver task sends appends and retries them.

mod delivery;
mod driver;
mod options;
mod pending;
mod queue;
mod topic;
mod tracker;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;
use wadi_api::produce::{ProducerId, StartProducer};
use wadi_api::topic::check_name;
use wadi_api::{Code, Error, NewRecord, Result, limits};

pub use delivery::{Ack, Delivery};
pub use options::ProducerOptions;

use crate::Client;
use topic::Topic;
use tracker::DeliveryTracker;

/// A record that a topic's rules refuse is checked against settings no older than this.
const RULES_FRESH: Duration = Duration::from_secs(1);

/// Clones share one buffer. Once all are dropped, what is buffered is still sent, for as long as the runtime lives.
#[derive(Clone)]
pub struct Producer(Arc<Handle>);

struct Handle(Arc<Shared>);

struct Setup {
    client: Client,
    options: ProducerOptions,
    named: Option<Named>,
    /// Wakes the driver.
    work: Arc<Notify>,
}

struct Named {
    name: String,
    /// One epoch serves every queue, and only the server can raise it.
    id: Mutex<ProducerId>,
}

struct Shared {
    setup: Setup,
    state: Mutex<State>,
    /// Wakes callers, each time that the driver has looked at the state.
    progress: Notify,
}

#[derive(Default)]
struct State {
    topics: BTreeMap<Arc<str>, Topic>,
    tracker: DeliveryTracker,
    /// Records with lower serials are being flushed, and do not linger.
    flush_below: u64,
    /// When a request last left. The pace counts from here.
    last_sent: Option<Instant>,
    /// A named producer has asked for its next epoch.
    renewing: bool,
    dropped: bool,
}

/// Why a record cannot be taken just now.
enum NotTaken {
    Full,
    /// The topic's settings are not known, or may have changed.
    Routing,
    Final(Error),
}

impl Client {
    /// A producer that needs no registration. It must be made inside a tokio runtime.
    pub fn producer(&self, options: ProducerOptions) -> Producer {
        Producer::start(self, options, None)
    }

    /// A producer that fences any older one of this name. In `topics`, none of that one's requests can land later.
    pub async fn named_producer(&self, name: &str, topics: &[&str], options: ProducerOptions) -> Result<Producer> {
        let topics = topics.iter().map(|&topic| topic.into()).collect();
        let id = self.start_producer(&StartProducer { name: Some(name.into()), topics, current_epoch: None }).await?;
        let named = Some(Named { name: name.into(), id: Mutex::new(id) });
        Ok(Producer::start(self, options.idempotent(true), named))
    }
}

impl Producer {
    fn start(client: &Client, options: ProducerOptions, named: Option<Named>) -> Self {
        let setup = Setup { client: client.clone(), options, named, work: Arc::default() };
        let mut state = State::default();
        state.tracker.halt_on_failure = setup.options.halt_on_failure;
        let shared = Arc::new(Shared { setup, state: Mutex::new(state), progress: Notify::new() });
        tokio::spawn(driver::drive(shared.clone()));
        Self(Arc::new(Handle(shared)))
    }

    /// Puts a record in the buffer, waiting while that is full. Await the [`Delivery`] to learn its offset.
    ///
    /// If this fails or is cancelled, the record was not taken.
    pub async fn send(&self, topic: &str, mut record: NewRecord) -> Result<Delivery> {
        let shared = &*self.0.0;
        check(&record).map_err(Error::not_written)?;
        record.timestamp.get_or_insert_with(|| shared.setup.client.now_ms());
        let mut refreshed = false;
        loop {
            match shared.take(topic, &record, refreshed) {
                Ok(delivery) => return Ok(delivery),
                Err(NotTaken::Final(error)) => return Err(error.not_written()),
                Err(NotTaken::Full) => {
                    shared.setup.work.notify_one();
                    shared.until(|state| state.tracker.buffered_bytes < shared.setup.options.buffer_bytes).await;
                }
                Err(NotTaken::Routing) => {
                    Box::pin(shared.refresh(topic)).await.map_err(Error::not_written)?;
                    refreshed = true;
                }
            }
        }
    }

    /// Sends what is buffered and waits until each record is written or has failed.
    ///
    /// Fails if any record has since the last flush, with the first such error; it says `written: maybe` if any did.
    pub async fn flush(&self) -> Result<()> {
        let shared = &*self.0.0;
        let (end, reported) = {
            let mut state = shared.state.lock();
            state.flush_below = state.tracker.next_serial;
            (state.flush_below, state.tracker.failures_reported)
        };
        shared.setup.work.notify_one();
        shared.until(|state| state.tracker.incomplete.first().is_none_or(|first| *first >= end)).await;
        shared.state.lock().tracker.report(reported)
    }

    /// The memory that unacknowledged records count for.
    pub fn buffered_bytes(&self) -> usize {
        self.0.0.state.lock().tracker.buffered_bytes
    }
}

fn check(record: &NewRecord) -> Result<()> {
    if record.partition_key.as_ref().is_some_and(|key| key.len() > limits::RECORD_BYTES) {
        return Err(Error::too_large(format!("a partition key may have {} bytes", limits::RECORD_BYTES)));
    }
    record.check_limits()
}

impl Shared {
    fn take(&self, topic: &str, record: &NewRecord, refreshed: bool) -> Result<Delivery, NotTaken> {
        let State { topics, tracker, .. } = &mut *self.state.lock();
        if let Some(error) = &tracker.halted {
            return Err(NotTaken::Final(error.clone()));
        }
        if tracker.buffered_bytes >= self.setup.options.buffer_bytes {
            return Err(NotTaken::Full);
        }
        let topic = topics.get_mut(topic).ok_or(NotTaken::Routing)?;
        let (delivery, opened) =
            topic.push(record, tracker.next_serial, None, &self.setup, tracker).map_err(|error| {
                let may_be_stale = error.code == Code::UnknownPartition || topic.loaded_at.elapsed() > RULES_FRESH;
                if may_be_stale && !refreshed { NotTaken::Routing } else { NotTaken::Final(error) }
            })?;
        tracker.next_serial += 1;
        if opened {
            self.setup.work.notify_one();
        }
        Ok(delivery)
    }

    /// Reads a topic's settings, and returns once the producer routes by them.
    async fn refresh(&self, name: &str) -> Result<()> {
        check_name("topic", name)?;
        let summary = self.setup.client.routing_paced(name).await?;
        {
            let topics = &mut self.state.lock().topics;
            let topic = topics.entry(name.into()).or_insert_with(|| Topic::new(summary.clone(), &self.setup));
            if topic.summary == summary {
                topic.loaded_at = Instant::now();
                return Ok(());
            }
            topic.outdated = true;
        }
        self.setup.work.notify_one();
        self.until(|state| !state.topics[name].outdated || state.tracker.halted.is_some()).await;
        Ok(())
    }

    async fn until(&self, done: impl Fn(&State) -> bool) {
        loop {
            let progress = self.progress.notified();
            if done(&self.state.lock()) {
                return;
            }
            progress.await;
        }
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.0.state.lock().dropped = true;
        self.0.setup.work.notify_one();
    }
}
