//! Committing an entry: take a ticket, fill its slot, apply every slot up to it.
//!
//! A crash after the ticket leaves a hole, which the next reader or writer voids.

use std::sync::atomic::{AtomicBool, Ordering};

use futures::FutureExt;
use wadi_api::{Code, Error, Result};

use super::head::{BATCHES, NEXT, SEALED};
use super::{Journal, Mark, Outcome, deleted};
use crate::Backoff;
use crate::env::Metric;
use crate::format::{Command, Entry, Stored, keys};
use crate::log::out_of_time;
use crate::store::{Action, Condition, Item, TableError, Update};

/// The slot attribute that names the topic, if the bridge should be woken for it.
pub const WAKE: &str = "wake";
/// The attribute that names a topic whose triggers should be woken.
pub const NOTIFY: &str = "notify";
/// How long after a throttled call new writes are turned away.
const SHED_MS: i64 = 100;
/// After this many failures to put its entry, a writer tries to void its slot.
const PUT_ATTEMPTS: u32 = 3;

/// What must hold for a ticket. The default suits commands other than appends.
#[derive(Clone, Debug, Default)]
pub struct TicketConditions {
    /// The version of the topic's settings that routed the records.
    pub version: Option<u64>,
    /// The time of the oldest WAL object that the entry names.
    pub object_ms: Option<i64>,
    /// The topic's name, for those whom an append wakes.
    pub topic: Option<String>,
    pub fanout: bool,
    /// Seal the head, whether or not it is sealed already.
    pub seal: bool,
}

/// Why no ticket was given. Nothing was written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    StaleSettings,
    BelowFloor,
    Deleted,
}

#[derive(Clone, Debug)]
pub enum CommitError {
    Refused(Refusal),
    /// Says whether the entry may be in the journal.
    Failed(Error),
}

impl From<Error> for CommitError {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl From<CommitError> for Error {
    fn from(error: CommitError) -> Self {
        match error {
            CommitError::Refused(Refusal::Deleted) => deleted(),
            CommitError::Refused(Refusal::StaleSettings) => Error::unavailable("the topic's settings keep changing"),
            CommitError::Refused(Refusal::BelowFloor) => Error::unavailable("the upload took too long to commit"),
            CommitError::Failed(error) => return error,
        }
        .not_written()
    }
}

impl TicketConditions {
    fn ticket(&self, batches: u64) -> (Update, Condition) {
        let mut update = Update::default().increase(NEXT, 1);
        if batches > 0 {
            update = update.increase(BATCHES, batches as i64);
        }
        let mut conditions = vec![Condition::Exists];
        if self.seal {
            update = update.set(SEALED, 1);
        } else {
            conditions.push(Condition::Lacks(SEALED));
        }
        if let Some(version) = self.version {
            // Raising it here means that no append by old settings follows one by new.
            update = update.set(Mark::Version.name(), version as i64);
            conditions.push(Condition::AtMost(Mark::Version.name(), version as i64));
        }
        conditions.extend(self.object_ms.map(|time_ms| Condition::Below(Mark::Floor.name(), time_ms)));
        (update, Condition::All(conditions))
    }
}

impl Journal {
    /// Call it after taking the ticket, which shows whether the journal is watched.
    fn slot_item(&self, entry: &Entry, conditions: &TicketConditions) -> Item {
        let Some(topic) = conditions.topic.as_deref() else { return entry.to_item() };
        let marks = [(WAKE, conditions.fanout), (NOTIFY, self.known_head().watched_ms > self.env.now_ms())];
        marks.into_iter().filter(|(_, is_due)| *is_due).fold(entry.to_item(), |item, (name, _)| item.with(name, topic))
    }

    /// Turns a write away while the table is throttling, before it costs an upload or leaves a hole.
    pub(crate) fn admit(&self) -> Result<()> {
        if self.env.within(self.throttled_ms.load(Ordering::Relaxed), SHED_MS) {
            return Err(Error::new(Code::Overloaded, "the topic's journal is taking more commits than it can order"));
        }
        Ok(())
    }

    /// Gives the outcome of each command.
    pub async fn commit(
        &self,
        commands: Vec<Command>,
        conditions: &TicketConditions,
        deadline_ms: i64,
    ) -> Result<Vec<Outcome>, CommitError> {
        let started_ms = self.env.now_ms();
        let in_doubt = AtomicBool::new(false);
        let committed = self.env.until(deadline_ms, self.commit_until_placed(commands, conditions, &in_doubt)).await;
        match committed.unwrap_or_else(|| Err(out_of_time().into())) {
            Ok((slot, outcomes)) => {
                self.env.metrics.record(Metric::CommitMs, (self.env.now_ms() - started_ms) as f64);
                self.checkpoint_if_due(slot, deadline_ms).await;
                Ok(outcomes)
            }
            Err(CommitError::Failed(error)) if in_doubt.load(Ordering::SeqCst) => Err(error.maybe_written().into()),
            Err(CommitError::Failed(error)) => Err(error.not_written().into()),
            Err(refused) => Err(refused),
        }
    }

    async fn commit_until_placed(
        &self,
        commands: Vec<Command>,
        conditions: &TicketConditions,
        in_doubt: &AtomicBool,
    ) -> Result<(u64, Vec<Outcome>), CommitError> {
        let count = |command: &Command| match command {
            Command::Append(append) if append.producer.is_some() => append.batches.len() as u64,
            Command::Fence(_) => 1,
            _ => 0,
        };
        let (batches, whole) = (commands.iter().map(count).sum(), self.new_entry(commands));
        loop {
            let clearance = self.clear(&whole.commands).await.map_err(|error| match error.code {
                Code::UnknownTopic => CommitError::Refused(Refusal::Deleted),
                _ => error.into(),
            })?;
            let slot = self.take_ticket(conditions, batches).await?;
            let (mut entry, mut answers) = (whole.clone(), vec![None; whole.commands.len()]);
            let batches_before = Some(self.known_head().batches.saturating_sub(batches));
            if let Some(clearance) = clearance.filter(|clearance| clearance.batches_max < batches_before) {
                answers = self.answer_evicted(&whole.commands, clearance, slot).await?;
                let mut answered = answers.iter();
                entry.commands.retain(|_| answered.next() == Some(&None));
            }
            // Whatever settling fails to do here, `applied` does again below.
            let settling = self.settle(slot).map(|_| Ok(()));
            futures::future::try_join(self.fill(slot, &entry, self.slot_item(&entry, conditions), in_doubt), settling)
                .await?;
            if !self.is_void(slot) {
                let trimmed = || Error::unavailable("the journal was trimmed before this write was confirmed");
                let applied = self.applied(slot).await?.ok_or_else(trimmed)?;
                if applied.writer == entry.writer {
                    let mut outcomes = applied.outcomes.into_iter();
                    return Ok((slot, answers.into_iter().filter_map(|one| one.or_else(|| outcomes.next())).collect()));
                }
            }
            in_doubt.store(false, Ordering::SeqCst);
            self.admit()?;
        }
    }

    /// Seals a journal whose earlier slots cannot be read. Readers that are past the damage still see the entry.
    pub(crate) async fn seal_unread(&self) -> Result<()> {
        let slot = self.take_ticket(&TicketConditions { seal: true, ..TicketConditions::default() }, 0).await?;
        let entry = self.new_entry(vec![Command::Seal]);
        self.fill(slot, &entry, entry.to_item(), &AtomicBool::new(false)).await
    }

    pub(crate) fn new_entry(&self, commands: Vec<Command>) -> Entry {
        Entry { writer: self.env.random.next_u64() | 1, time_ms: self.env.now_ms(), commands }
    }

    /// A failure may leave a hole, but never an entry. `batches` is added to the head's count.
    pub(crate) async fn take_ticket(&self, conditions: &TicketConditions, batches: u64) -> Result<u64, CommitError> {
        let (key, sent_ms) = (keys::head(self.id), self.env.now_ms());
        let (update, condition) = conditions.ticket(batches);
        match self.env.update_item(&key, update, condition).await {
            Ok(item) => {
                let slot = self.note_head(Some(&item), sent_ms)?.and_then(|head| head.next.checked_sub(1));
                Ok(slot.ok_or_else(|| Error::damaged(&key, "its counter is below zero"))?)
            }
            Err(TableError::ConditionFailed(item)) => {
                let head =
                    if item.is_some() { self.note_head(item.as_ref(), sent_ms)? } else { self.read_head().await? };
                Err(CommitError::Refused(match head {
                    Some(head) if !head.sealed && conditions.version.is_some_and(|version| version < head.version) => {
                        Refusal::StaleSettings
                    }
                    Some(head) if !head.sealed => Refusal::BelowFloor,
                    _ => Refusal::Deleted,
                }))
            }
            Err(error) => Err(self.failed(error).into()),
        }
    }

    /// Returns once the slot is known to hold something: this entry, or a void.
    async fn fill(&self, slot: u64, entry: &Entry, item: Item, in_doubt: &AtomicBool) -> Result<()> {
        let mut backoff = Backoff::new(10, 200);
        for _ in 0..PUT_ATTEMPTS {
            let was_in_doubt = in_doubt.swap(true, Ordering::SeqCst);
            match self.put_slot(slot, entry, item.clone()).await {
                Ok(stored) => return self.learn(vec![(slot, stored?)]).await,
                Err(TableError::Unknown(_)) => {}
                Err(error) => {
                    in_doubt.store(was_in_doubt, Ordering::SeqCst);
                    let error = self.failed(error);
                    if !error.retriable {
                        return Err(error);
                    }
                }
            }
            self.env.pause(&mut backoff).await;
        }
        self.void_own(slot).await
    }

    /// Ends all doubt about a slot: afterwards it holds a void, or whatever got there first.
    pub(crate) async fn void_own(&self, slot: u64) -> Result<()> {
        let void = Entry::void();
        let stored = self.env.retry(|| self.put_slot(slot, &void, void.to_item())).await;
        self.learn(vec![(slot, stored.map_err(|error| self.failed(error))??)]).await
    }

    /// Whether the slot is known to hold a void.
    pub(crate) fn is_void(&self, slot: u64) -> bool {
        self.tail.lock().writer_of(slot) == Some(0)
    }

    /// A transaction's way to fill a slot.
    pub(crate) fn put_action(&self, slot: u64, entry: &Entry, conditions: &TicketConditions) -> Action {
        Action::Put(keys::slot(self.id, slot), self.slot_item(entry, conditions), Condition::Absent)
    }

    /// The writer of every so many slots stores the state. One that is missed only makes a cold start read more.
    pub(crate) async fn checkpoint_if_due(&self, slot: u64, deadline_ms: i64) {
        if (slot + 1).is_multiple_of(self.options.checkpoint_slots.max(1)) {
            let state = self.inspect(Clone::clone);
            let deadline_ms = deadline_ms.min(self.env.now_ms() + 1_000);
            if let Some(Err(error)) = self.env.until(deadline_ms, self.write_checkpoint(&state)).await {
                tracing::warn!(journal = %self.id, %error, "a checkpoint was not written");
            }
        }
    }
}
