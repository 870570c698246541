//! A member's calls: the application's polls, and the heartbeats and commits between them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use wadi_api::group::{Commit, Leave, Poll};
use wadi_api::{Code, Error, Result};

use super::calls::Standing;
use super::tracker::{Key, OffsetTracker};
use super::{GroupOptions, GroupRecord};
use crate::Client;
use crate::pace::{Found, Pacer, WAIT};

const COMMIT_EVERY: Duration = Duration::from_secs(1);
/// How soon a busy member learns that a partition is revoked. A heartbeat writes only if the lease needs it.
const HEARTBEAT_EVERY: Duration = Duration::from_secs(3);
/// How often a member that has read its share looks whether the others have.
const END_CHECK_EVERY: Duration = Duration::from_millis(250);

pub(crate) struct Session {
    pub client: Client,
    pub group: String,
    pub(super) member: String,
    pub(super) tracker: Mutex<OffsetTracker>,
    topics: Vec<String>,
    options: GroupOptions,
    /// Held for each call that moves the cursor, so that none starts from a stale one.
    cursor_lock: tokio::sync::Mutex<()>,
    times: Mutex<Times>,
}

#[derive(Clone, Copy)]
struct Times {
    answered: Instant,
    lease_ends: Instant,
    /// When the application last showed signs of life.
    active: Instant,
    /// When a reply last changed what the member owns.
    changed: Option<Instant>,
    /// It learns no pace if the application has set its own wait.
    pacer: Pacer,
}

impl Session {
    pub(super) fn new(client: Client, group: &str, topics: Vec<String>, options: GroupOptions) -> Self {
        // Chosen here, so that a join whose reply was lost is replaced by its repeat.
        let member = options.member.clone().unwrap_or_else(|| format!("member-{:012x}", client.random() >> 16));
        let now = Instant::now();
        Self {
            client,
            group: group.into(),
            member,
            tracker: Mutex::new(OffsetTracker::new(options.transactional)),
            topics,
            options,
            cursor_lock: tokio::sync::Mutex::default(),
            times: Mutex::new(Times {
                answered: now,
                lease_ends: now,
                active: now,
                changed: None,
                pacer: Pacer::default(),
            }),
        }
    }

    /// Changes the tracker, and then tells the application what that meant.
    fn update<T>(&self, change: impl FnOnce(&mut OffsetTracker) -> T) -> T {
        let mut tracker = self.tracker.lock();
        let (outcome, events) = (change(&mut tracker), std::mem::take(&mut tracker.events));
        drop(tracker);
        if let Some(listener) = &self.options.listener {
            events.into_iter().for_each(|event| listener(event));
        }
        outcome
    }

    pub(super) async fn poll(&self) -> Result<Vec<GroupRecord>> {
        let _cursor = self.cursor_lock.lock().await;
        self.times.lock().active = Instant::now();
        if self.options.stop_at_end && self.tracker.lock().ends.is_none() {
            let ends = self.ends().await?;
            self.tracker.lock().ends = Some(ends);
        }
        let records = self.next_records().await;
        self.times.lock().active = Instant::now();
        records
    }

    async fn next_records(&self) -> Result<Vec<GroupRecord>> {
        let hand_out = || self.update(|tracker| tracker.hand_out(self.options.max_records.unwrap_or(usize::MAX)));
        if self.tracker.lock().has_unread() {
            // An application that polls without a pause leaves the heartbeat task no turn.
            let answered = self.times.lock().answered;
            if answered.elapsed() >= COMMIT_EVERY.min(self.options.lease / 4) {
                self.poll_once(&self.client, false).await?;
            }
            let records = hand_out()?;
            if !records.is_empty() {
                return Ok(records);
            }
        }
        let is_at_end = self.tracker.lock().is_at_end();
        if is_at_end {
            self.poll_once(&self.client, false).await?;
            self.check_finished().await?;
            return Ok(Vec::new());
        }
        let failure = self.wait_for_news().await?;
        let records = hand_out()?;
        match failure {
            Some(error) if records.is_empty() && !error.retriable => return Err(error),
            Some(error) if records.is_empty() => sleep(self.client.backoff(4, &error)).await,
            Some(error) => tracing::warn!(%error, "a partition cannot be read"),
            None => {}
        }
        Ok(records)
    }

    /// The wait that the server is asked for, if it is not the pace's to choose.
    fn own_wait(&self) -> Option<Duration> {
        if self.options.stop_at_end { Some(END_CHECK_EVERY) } else { self.options.wait }
    }

    /// Looks once a pace until there is something to report, or for as long as a long poll would last.
    async fn wait_for_news(&self) -> Result<Option<Error>> {
        let (started, renew_every) = (Instant::now(), self.options.lease / 3);
        let changed = self.times.lock().changed;
        loop {
            let Times { pacer, answered, .. } = *self.times.lock();
            if self.update(|tracker| tracker.has_joined() && tracker.releasable().is_empty()) {
                sleep_until(pacer.next_look().min(answered + renew_every)).await;
            }
            let failure = self.poll_once(&self.client, true).await?;
            let has_news = failure.is_some() || self.tracker.lock().has_unread();
            let has_waited =
                self.own_wait().is_some() || pacer.long_polls() || started.elapsed() >= WAIT.min(renew_every);
            if has_news || has_waited || self.times.lock().changed != changed {
                return Ok(failure);
            }
        }
    }

    async fn ends(&self) -> Result<BTreeMap<Key, u64>> {
        let mut ends = BTreeMap::new();
        for topic in &self.topics {
            let (name, described): (Arc<str>, _) = (topic.as_str().into(), self.client.offsets(topic).await?);
            let filled = described.partitions.iter().filter(|bounds| bounds.start_offset < bounds.end_offset);
            ends.extend(filled.map(|bounds| ((name.clone(), bounds.partition), bounds.end_offset)));
        }
        Ok(ends)
    }

    /// The whole group must be done: the share of a member that has died is yet to come to this one.
    async fn check_finished(&self) -> Result<()> {
        let offsets = self.client.group_offsets(&self.group).await?;
        let committed: BTreeMap<Key, u64> =
            offsets.into_iter().map(|one| ((one.topic.into(), one.partition), one.offset)).collect();
        let is_waiting = self.update(|tracker| {
            tracker.is_finished = tracker.ends.iter().flatten().all(|(key, end)| committed.get(key) >= Some(end));
            !tracker.is_finished && tracker.is_at_end()
        });
        if is_waiting {
            sleep(END_CHECK_EVERY).await;
        }
        Ok(())
    }

    /// One poll on the wire, which gives a partition's error if there is one. The caller holds the cursor lock.
    async fn poll_once(&self, client: &Client, fetches: bool) -> Result<Option<Error>> {
        let (cursor, is_rejoin, sent, release) = self.update(|tracker| {
            (tracker.cursor.clone(), tracker.must_rejoin, tracker.acknowledged(), tracker.releasable())
        });
        if is_rejoin {
            if !fetches {
                return Ok(None);
            }
            let leave = Leave { cursor: cursor.clone(), member: None, offsets: Some(Vec::new()) };
            client.leave_group(&self.group, &leave).await?;
        }
        let (started, wait) = (Instant::now(), self.own_wait().unwrap_or(self.times.lock().pacer.wait()));
        let poll = Poll {
            topics: self.topics.clone(),
            cursor,
            member: Some(self.member.clone()),
            from: self.options.from.into(),
            lease_ms: Some(self.options.lease.as_millis() as u64),
            together: self.options.together,
            // Without it the server lets a fenced member back in, unless a newer one has taken its name.
            commit: (!is_rejoin).then(|| sent.offsets.clone()),
            release,
            max_records: if fetches { self.options.max_records } else { Some(0) },
            wait_ms: if fetches && !is_rejoin { wait.as_millis() as u64 } else { 0 },
            ..Poll::default()
        };
        let (replies, Standing { membership, more }, pace) = match client.poll_group_paced(&self.group, &poll).await {
            Err(error) if error.code == Code::Fenced && !is_rejoin => {
                self.update(OffsetTracker::abandon);
                return Ok(None);
            }
            // Nobody else has a name that was drawn here, so the rival is a late copy of this member's own join.
            Err(error) if error.code == Code::Fenced && self.options.member.is_none() => {
                self.update(|tracker| (tracker.cursor, tracker.must_rejoin) = (None, false));
                return Ok(None);
            }
            polled => polled?,
        };
        let (mut read, mut failure) = (Vec::new(), None);
        for reply in replies {
            let key: Key = (reply.topic.as_str().into(), reply.partition);
            match reply.result {
                Ok(fetched) => read.push((key, fetched)),
                Err(error) => failure = Some(error.at(&reply.topic, reply.partition)),
            }
        }
        let now = Instant::now();
        let lease_ends = now + Duration::from_millis(membership.lease_ms);
        self.update(|tracker| {
            tracker.must_rejoin &= !is_rejoin;
            if !tracker.must_rejoin {
                let mut times = self.times.lock();
                (times.answered, times.lease_ends) = (now, lease_ends);
                tracker.note_committed(&sent, &membership.refused);
                // A partition that is on its way here must be noticed soon, however quiet it has been.
                let is_lively = !read.is_empty() || membership.pending > 0;
                tracker.apply_membership(membership);
                if !tracker.events.is_empty() {
                    times.changed = Some(now);
                }
                if fetches && self.own_wait().is_none() {
                    times.pacer.note(started, pace, Found::of(is_lively || !tracker.events.is_empty(), more));
                }
                read.into_iter().for_each(|(key, fetched)| tracker.receive(&key, fetched));
            }
        });
        Ok(failure)
    }

    /// Needs no lock, since it leaves the cursor alone.
    pub(super) async fn commit(&self, client: &Client) -> Result<()> {
        let (cursor, sent) = self.update(|tracker| (tracker.cursor.clone(), tracker.acknowledged()));
        if sent.offsets.is_empty() {
            return Ok(());
        }
        let commit = Commit { cursor, offsets: Some(sent.offsets.clone()), ..Commit::default() };
        let committed = client.commit_offsets(&self.group, &commit).await?;
        self.update(|tracker| tracker.note_committed(&sent, &committed.refused));
        self.check_refused(&committed.refused)
    }

    fn check_refused(&self, refused: &[wadi_api::group::Offset]) -> Result<()> {
        let Some(first) = refused.first() else { return Ok(()) };
        let (topic, partition) = (&first.topic, first.partition);
        let detail =
            format!("partition {partition} of {topic:?} was lost, so its last records will be delivered again");
        Err(Error::new(Code::Fenced, detail).at(topic, partition))
    }

    pub(super) async fn leave(&self) -> Result<()> {
        let _cursor = self.cursor_lock.lock().await;
        self.leave_now(&self.client).await
    }

    async fn leave_now(&self, client: &Client) -> Result<()> {
        let (cursor, sent) = self.update(|tracker| (tracker.cursor.clone(), tracker.acknowledged()));
        let leave = match cursor {
            Some(_) => Leave { cursor, member: None, offsets: Some(sent.offsets.clone()) },
            // A join may have got through, though its reply has not.
            None => Leave { member: Some(self.member.clone()), ..Leave::default() },
        };
        let refused = client.leave_group(&self.group, &leave).await?.refused;
        self.update(|tracker| {
            tracker.note_committed(&sent, &refused);
            tracker.abandon();
        });
        self.check_refused(&refused)
    }

    pub(super) async fn keep_alive(self: Arc<Self>) {
        let client = self.client.retrying_for(Duration::ZERO);
        let interval = (self.options.lease / 4).max(Duration::from_millis(100));
        let mut unacked = 0;
        loop {
            sleep(COMMIT_EVERY.min(interval / 2)).await;
            let now = Instant::now();
            let is_member = self.update(|tracker| {
                let mut times = self.times.lock();
                if std::mem::replace(&mut unacked, tracker.unacked()) != unacked {
                    times.active = now;
                }
                if now > times.lease_ends && !tracker.partitions.is_empty() {
                    tracker.abandon();
                }
                tracker.has_joined()
            });
            let heartbeat = self.heartbeat(&client, interval.min(HEARTBEAT_EVERY));
            if is_member && let Ok(Err(error)) = timeout(2 * interval, heartbeat).await {
                tracing::debug!(%error, "a heartbeat failed");
            }
        }
    }

    async fn heartbeat(&self, client: &Client, interval: Duration) -> Result<()> {
        let times = *self.times.lock();
        let commits = !times.pacer.looks_soon();
        let Ok(_cursor) = self.cursor_lock.try_lock() else {
            return if commits && !self.options.transactional { self.commit(client).await } else { Ok(()) };
        };
        let has_changes = self.update(|tracker| {
            commits && !tracker.acknowledged().offsets.is_empty() || !tracker.releasable().is_empty()
        });
        if times.active.elapsed() > self.options.max_idle {
            self.leave_now(client).await?;
        } else if has_changes || times.answered.elapsed() >= interval {
            self.poll_once(client, false).await?;
        }
        Ok(())
    }

    /// Lets `send` commit all that was delivered, as part of a transaction.
    pub async fn commit_delivered<T, F: Future<Output = Result<T>>>(
        &self,
        send: impl FnOnce(Commit) -> F,
    ) -> Result<T> {
        if !self.options.transactional {
            return Err(Error::invalid("the consumer was not made with GroupOptions::transactional").not_written());
        }
        let _cursor = self.cursor_lock.lock().await;
        let (cursor, sent) = self.update(|tracker| {
            (tracker.cursor.clone().filter(|_| !tracker.must_abort && !tracker.must_rejoin), tracker.delivered())
        });
        if cursor.is_none() {
            let detail = "the member lost its partitions, or has none yet; poll again";
            return Err(Error::new(Code::Fenced, detail).not_written());
        }
        let outcome = send(Commit { cursor, offsets: Some(sent.offsets.clone()), ..Commit::default() }).await?;
        self.update(|tracker| tracker.note_committed(&sent, &[]));
        Ok(outcome)
    }

    /// Goes back to the committed offsets as a new member, which also fences a commit that is still on its way.
    pub fn rewind(&self) {
        self.update(|tracker| {
            if self.options.transactional && !tracker.delivered().offsets.is_empty() {
                tracker.abandon();
            }
            tracker.must_abort = false;
        });
    }
}
