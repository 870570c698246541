//! A producer's view of one topic: its routing, and a queue for each journal.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;
use wadi_api::produce::ProducerId;
use wadi_api::routing::{Router, Turn};
use wadi_api::topic::TopicSummary;
use wadi_api::{Error, NewRecord, Result, limits};

use super::Setup;
use super::delivery::{Delivery, Outcome};
use super::pending::{OpenAppend, RequestSize};
use super::queue::{Entry, JournalQueue, Status, is_routing_error};
use super::tracker::{DeliveryTracker, memory};

const UNPACED_LINGER: Duration = Duration::from_millis(100);

pub(super) struct Topic {
    pub name: Arc<str>,
    pub summary: TopicSummary,
    pub loaded_at: Instant,
    pub queues: Vec<JournalQueue>,
    /// A caller has seen newer settings.
    pub outdated: bool,
    pub reloading: bool,
    /// Times that records were routed again with none written in between.
    pub reload_retries: u32,
    router: Router,
    turn: Turn,
}

impl Topic {
    pub fn new(summary: TopicSummary, setup: &Setup) -> Self {
        let named = setup.named.as_ref().map(|named| *named.id.lock());
        let unnamed = || setup.options.idempotent.then(|| ProducerId::unnamed(setup.client.random()));
        Self {
            name: summary.name.as_str().into(),
            loaded_at: Instant::now(),
            queues: (0..summary.config.journals.max(1)).map(|_| JournalQueue::new(named.or_else(unnamed))).collect(),
            outdated: false,
            reloading: false,
            reload_retries: 0,
            router: Router::new(&summary.config),
            turn: Turn::new(setup.client.random()),
            summary,
        }
    }

    pub fn pace(&self) -> Duration {
        Duration::from_millis(self.summary.config.pace_ms.unwrap_or(0).min(limits::PACE_MS))
    }

    /// When an append that was opened at `since` leaves, unless something hurries it.
    pub fn due(&self, since: Instant, last_sent: Option<Instant>, setup: &Setup) -> Instant {
        match setup.options.linger {
            None if !self.pace().is_zero() => last_sent.map_or(since, |sent| sent + self.pace()),
            _ => since + self.linger(setup),
        }
    }

    /// The longest that a record waits for others.
    pub fn linger(&self, setup: &Setup) -> Duration {
        setup.options.linger.unwrap_or(if self.pace().is_zero() { UNPACED_LINGER } else { self.pace() })
    }

    pub fn needs_reload(&self) -> bool {
        self.outdated || self.queues.iter().any(|queue| queue.needs_reroute)
    }

    /// Keyless records stay together for one request, then move on.
    pub fn seal(&mut self, journal: usize, setup: &Setup) {
        self.queues[journal].seal();
        self.turn = Turn::new(setup.client.random());
    }

    /// `since` is when the record was first taken, unless that is now. Also says whether an append was opened.
    pub fn push(
        &mut self,
        record: &NewRecord,
        serial: u64,
        since: Option<Instant>,
        setup: &Setup,
        tracker: &mut DeliveryTracker,
    ) -> Result<(Delivery, bool)> {
        let partition = self.router.place(&self.name, record, &mut self.turn)?;
        let journal = self.summary.config.journal_of(partition) as usize;
        let size = RequestSize::of(&self.name, record);
        let is_full = |open: &OpenAppend| !open.size.plus(size).fits(setup.options.request_bytes);
        if self.queues[journal].open.as_ref().is_some_and(is_full) {
            self.seal(journal, setup);
        }
        let opened = self.queues[journal].open.is_none();
        let open = self.queues[journal].open.get_or_insert_with(|| {
            tracker.incomplete.insert(serial);
            OpenAppend::new(serial, since.unwrap_or_else(Instant::now), setup.work.clone())
        });
        let before = memory(open.size);
        let delivery = open.push(&self.name, partition, record, serial);
        tracker.buffered_bytes += memory(open.size) - before;
        Ok((delivery, opened))
    }

    /// Fails every record that is not on its way.
    pub fn abandon(&mut self, error: &Error, tracker: &mut DeliveryTracker) {
        for queue in &mut self.queues {
            queue.seal();
            let idle =
                queue.entries.iter_mut().filter(|entry| matches!(entry.status, Status::Queued | Status::Reroute));
            idle.for_each(|entry| entry.fail(error.clone(), tracker));
        }
    }

    /// With every queue idle, routes the unwritten records again, in their first order.
    pub fn reroute(&mut self, loaded: Result<TopicSummary>, setup: &Setup, tracker: &mut DeliveryTracker) {
        let mut entries: Vec<Entry> = self.queues.iter_mut().flat_map(JournalQueue::reset).collect();
        entries.retain(|entry| entry.sender.is_some());
        (self.outdated, self.reloading) = (false, false);
        self.reload_retries += 1;
        let summary = match tracker.halted.clone().map_or(loaded, Err) {
            Ok(summary) => summary,
            Err(error) => return entries.iter_mut().for_each(|entry| entry.fail(error.clone(), tracker)),
        };
        let unchanged = summary == self.summary;
        if summary.id == self.summary.id {
            (self.router, self.summary, self.loaded_at) = (Router::new(&summary.config), summary, Instant::now());
        } else {
            *self = Self::new(summary, setup);
        }
        let mut records = Vec::new();
        for (index, entry) in entries.iter_mut().enumerate() {
            match entry.last_error.clone() {
                Some(error) if unchanged && is_routing_error(error.code) => entry.fail(error, tracker),
                _ => {
                    tracker.release(&entry.pending);
                    records.extend(entry.pending.unpack().map(|record| (index, record)));
                }
            }
        }
        records.sort_by_key(|(_, (serial, ..))| *serial);
        let mut rerouted = vec![BTreeMap::<u32, Vec<_>>::new(); entries.len()];
        for (index, (serial, old_partition, record)) in records {
            let pushed = self.push(&record, serial, Some(entries[index].pending.since), setup, tracker);
            let delivery = pushed.map(|(delivery, _)| delivery).map_err(Error::not_written);
            let delivery = delivery.inspect_err(|error| tracker.note_failure(error));
            rerouted[index].entry(old_partition).or_default().push(delivery);
        }
        self.queues.iter_mut().for_each(JournalQueue::seal);
        for (entry, rerouted) in entries.into_iter().zip(rerouted) {
            entry.sender.map(|sender| sender.send(Arc::new(Outcome::Rerouted(rerouted))));
        }
    }
}
