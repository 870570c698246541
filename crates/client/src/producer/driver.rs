//! The task that decides what leaves when, and the tasks that carry it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep, sleep_until};
use wadi_api::produce::{Append, Payload, ProduceReply, RoutedBatch, StartProducer};
use wadi_api::{Error, Result, Written};

use super::pending::{PendingAppend, RequestSize};
use super::queue::{JournalQueue, Sequences};
use super::topic::Topic;
use super::{Setup, Shared, State};
use crate::records::mismatch;

/// One attempt at one append.
struct Attempt {
    topic: Arc<str>,
    journal: usize,
    routing_version: u64,
    pending: Arc<PendingAppend>,
    sequences: Option<Sequences>,
    alone: bool,
}

#[derive(Default)]
struct Plan {
    attempts: Vec<Attempt>,
    /// Topics whose routing must be read again, each with the reloads that have already come to nothing.
    reloads: Vec<(Arc<str>, u32)>,
    renew: bool,
    wake_at: Option<Instant>,
}

impl Plan {
    fn wake_by(&mut self, time: Option<Instant>) {
        self.wake_at = self.wake_at.into_iter().chain(time).min();
    }
}

/// Runs until the producer has been dropped and every record is complete.
pub(super) async fn drive(shared: Arc<Shared>) {
    loop {
        let (plan, finished) = {
            let mut state = shared.state.lock();
            (plan(&mut state, &shared.setup), state.dropped && state.tracker.incomplete.is_empty())
        };
        shared.progress.notify_waiters();
        if finished {
            return;
        }
        for request in group_into_requests(plan.attempts, shared.setup.options.request_bytes) {
            tokio::spawn(send(shared.clone(), request));
        }
        for (topic, retries) in plan.reloads {
            tokio::spawn(reload(shared.clone(), topic, retries));
        }
        if plan.renew {
            tokio::spawn(renew(shared.clone()));
        }
        tokio::select! {
            biased;
            () = shared.setup.work.notified() => {}
            () = sleep_until(plan.wake_at.unwrap_or_else(Instant::now)), if plan.wake_at.is_some() => {}
        }
    }
}

fn plan(state: &mut State, setup: &Setup) -> Plan {
    let (now, options, mut plan) = (Instant::now(), &setup.options, Plan::default());
    let State { topics, tracker, .. } = state;
    for topic in topics.values_mut() {
        let linger = topic.linger(setup);
        topic.queues.iter_mut().for_each(|queue| plan.wake_by(queue.expire(now, linger, options, tracker)));
    }
    if let Some(error) = tracker.halted.clone() {
        topics.values_mut().for_each(|topic| topic.abandon(&error, tracker));
    }

    // An append keeps filling while its queue has no room for it.
    let has_room = |queue: &JournalQueue| queue.open.is_some() && queue.entries.len() < options.window();
    let is_full = tracker.buffered_bytes >= options.buffer_bytes;
    let mut due = false;
    for (topic, queue) in topics.values().flat_map(|topic| topic.queues.iter().map(move |queue| (topic, queue))) {
        let Some(open) = queue.open.as_ref().filter(|_| has_room(queue)) else { continue };
        // Many tasks that each await a record share a request for each round trip.
        let is_hurried = options.linger.is_none() && open.hurry.is_awaited() && queue.entries.is_empty();
        let due_at = topic.due(open.since, state.last_sent, setup);
        due |= now >= due_at || is_hurried || open.first_serial < state.flush_below || is_full || state.dropped;
        plan.wake_by(Some(due_at));
    }
    // A new epoch fences all of a named producer's requests, so every topic must first be idle.
    let paused =
        setup.named.is_some() && topics.values().flat_map(|topic| &topic.queues).any(|queue| queue.needs_new_epoch);
    for topic in topics.values_mut() {
        for journal in 0..topic.queues.len() {
            // When one leaves they all do, so that topics share a request.
            if due && has_room(&topic.queues[journal]) {
                topic.seal(journal, setup);
            }
        }
        start_attempts(topic, now, options.window(), paused, &mut plan);
    }
    let is_idle = |topic: &Topic| !topic.reloading && topic.queues.iter().all(JournalQueue::is_idle);
    plan.renew = paused && !state.renewing && tracker.halted.is_none() && topics.values().all(is_idle);
    state.renewing |= plan.renew;
    if !plan.attempts.is_empty() {
        state.last_sent = Some(now);
    }
    plan
}

fn start_attempts(topic: &mut Topic, now: Instant, window: usize, paused: bool, plan: &mut Plan) {
    let needs_reload = topic.needs_reload();
    for (journal, queue) in topic.queues.iter_mut().enumerate() {
        let next = loop {
            match queue.start_next(now, window, !needs_reload && !paused) {
                Ok(entry) => plan.attempts.push(Attempt {
                    topic: topic.name.clone(),
                    journal,
                    routing_version: topic.summary.routing_version,
                    pending: entry.pending.clone(),
                    sequences: entry.sequences.clone(),
                    alone: entry.alone,
                }),
                Err(next) => break next,
            }
        };
        plan.wake_by(next);
    }
    if needs_reload && !paused && !topic.reloading && topic.queues.iter().all(JournalQueue::is_idle) {
        topic.reloading = true;
        plan.reloads.push((topic.name.clone(), topic.reload_retries));
    }
}

/// Small appends of different topics share a request, and so one object. A topic's journals never do.
fn group_into_requests(attempts: Vec<Attempt>, request_bytes: usize) -> Vec<Vec<Attempt>> {
    let mut requests: Vec<(RequestSize, Vec<Attempt>)> = Vec::new();
    for attempt in attempts {
        let suits = |(size, others): &&mut (RequestSize, Vec<Attempt>)| {
            size.plus(attempt.pending.size).fits(request_bytes)
                && others.iter().all(|other| other.topic != attempt.topic && !other.alone && !attempt.alone)
        };
        match requests.iter_mut().find(suits) {
            Some((size, others)) => {
                *size = size.plus(attempt.pending.size);
                others.push(attempt);
            }
            None => requests.push((attempt.pending.size, vec![attempt])),
        }
    }
    requests.into_iter().map(|(_, attempts)| attempts).collect()
}

async fn send(shared: Arc<Shared>, attempts: Vec<Attempt>) {
    let setup = &shared.setup;
    let appends: Vec<Append> = attempts.iter().map(|attempt| attempt.append(setup)).collect();
    // Queues do their own retrying, since they must see every answer.
    let client = setup.client.retrying_for(Duration::ZERO);
    let answers = match &appends[..] {
        [append] => Ok(match client.append_paced(append).await {
            Ok((reply, pace)) => (vec![Ok(reply)], pace),
            Err(error) => (vec![Err(error)], Duration::ZERO),
        }),
        appends => client.appends_paced(appends).await,
    };
    let pace = answers.as_ref().ok().filter(|(all, _)| all.iter().all(Result::is_ok)).map(|(_, pace)| *pace);
    let answers = answers.map(|(answers, _)| answers);
    let refused_whole = answers.as_ref().is_err_and(|error| !error.retriable && error.written == Some(Written::No));
    let answers = answers.unwrap_or_else(|mut error| {
        // The fault may be one topic's, and each can find out alone.
        error.retriable |= refused_whole;
        vec![Err(error); attempts.len()]
    });

    let State { topics, tracker, .. } = &mut *shared.state.lock();
    // A change of pace leaves the routing as it was, so only the reply shows it.
    let has_new_pace = pace.is_some() && pace != attempts.iter().map(|attempt| topics[&attempt.topic].pace()).min();
    for (attempt, answer) in attempts.iter().zip(answers) {
        let topic = topics.get_mut(&attempt.topic).expect("topics are never removed");
        topic.outdated |= has_new_pace && setup.options.linger.is_none();
        let answer = answer.and_then(|reply| attempt.base_offsets(&reply));
        match &answer {
            Ok(_) => topic.reload_retries = 0,
            Err(error) => tracing::debug!(topic = %attempt.topic, code = error.code.name(), %error, "an append failed"),
        }
        let queue = &mut topic.queues[attempt.journal];
        queue.handle_response(attempt.pending.first_serial, answer, &client, tracker);
        queue.entries.iter_mut().for_each(|entry| entry.alone |= refused_whole);
    }
    shared.setup.work.notify_one();
}

async fn reload(shared: Arc<Shared>, topic: Arc<str>, retries: u32) {
    let client = shared.setup.client.retrying_for(shared.setup.options.delivery_timeout);
    if retries > 0 {
        sleep(client.backoff(retries, &Error::unavailable(""))).await;
    }
    let loaded = client.routing_paced(&topic).await;
    let State { topics, tracker, .. } = &mut *shared.state.lock();
    topics.get_mut(&topic).expect("topics are never removed").reroute(loaded, &shared.setup, tracker);
    shared.setup.work.notify_one();
}

/// Takes a named producer's next epoch, unless a successor has one: an older self must never fence a newer.
async fn renew(shared: Arc<Shared>) {
    let Some(named) = &shared.setup.named else { return };
    let current_epoch = Some(named.id.lock().epoch);
    let start = StartProducer { name: Some(named.name.clone()), topics: Vec::new(), current_epoch };
    let started = shared.setup.client.retrying_for(shared.setup.options.delivery_timeout).start_producer(&start).await;
    let state = &mut *shared.state.lock();
    match started {
        Ok(id) => {
            *named.id.lock() = id;
            state.topics.values_mut().flat_map(|topic| &mut topic.queues).for_each(|queue| queue.start_epoch(Some(id)));
        }
        Err(error) => state.tracker.halt(error),
    }
    state.renewing = false;
    shared.setup.work.notify_one();
}

impl Attempt {
    fn append(&self, setup: &Setup) -> Append {
        let partitions =
            self.pending.partitions.iter().zip(self.pending.batches(setup.options.compression)).enumerate();
        let batches = partitions.map(|(index, ((partition, info), batch))| {
            let mut routed = RoutedBatch::new(self.topic.clone(), *partition, batch.clone());
            routed.sequence = self.sequences.as_ref().map(|(_, bases)| bases[index]);
            routed.routing_version = Some(self.routing_version);
            routed.partition_keys = info.partition_keys.clone();
            routed
        });
        Payload::Batches { producer: self.sequences.as_ref().map(|(id, _)| *id), batches: batches.collect() }.into()
    }

    fn base_offsets(&self, reply: &ProduceReply) -> Result<BTreeMap<u32, u64>> {
        let sent = self.pending.partitions.iter().map(|(partition, info)| (*partition, info.records.len()));
        if !sent.eq(reply.batches.iter().map(|ack| (ack.partition, ack.count as usize))) {
            return Err(mismatch("batches").maybe_written());
        }
        Ok(reply.batches.iter().map(|ack| (ack.partition, ack.base_offset)).collect())
    }
}
