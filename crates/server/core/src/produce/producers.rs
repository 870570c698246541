//! Idempotent producers: epochs for named ones, and requests that arrive out of turn or twice.

use crate::log::out_of_time;
use sha2::{Digest, Sha256};
use wadi_api::produce::{ProducerId, StartProducer};
use wadi_api::topic::check_name;
use wadi_api::{Code, Error, Result};

use super::flush::Attempt;
use super::prepare::Part;
use crate::format::{AppendCommand, Command, EPOCH, Source, keys};
use crate::journal::{CommitError, Journal, Outcome, Rejection, TicketConditions};
use crate::store::{Condition, TableError, Update};
use crate::{Backoff, Log, try_concurrently};

const RENEWED_FROM: &str = "renewed_from";
/// How long a request waits for the ones before it. A slow PUT takes a few hundred milliseconds.
const TURN_WAIT_MS: i64 = 1_500;
const FENCED_TOPICS_MAX: usize = 100;

impl Log {
    /// Gives a new producer its id. A named one gets the id that it had, and an epoch that fences its older self.
    pub async fn start_producer(&self, start: &StartProducer) -> Result<ProducerId> {
        let Some(name) = &start.name else { return Ok(ProducerId::unnamed(self.env().random.next_u64())) };
        check_name("producer", name)?;
        if start.topics.len() > FENCED_TOPICS_MAX {
            return Err(Error::invalid(format!("topics may name at most {FENCED_TOPICS_MAX}")));
        }
        self.in_time(async {
            let mut journals = Vec::new();
            for name in &start.topics {
                journals.extend(self.reload_topic_for_produce(name).await?.journal_ids().map(|id| self.journal(id)));
            }
            let id = Self::named_producer_id(name);
            let epoch = match start.current_epoch {
                Some(own) => self.renew_epoch(id, own).await?,
                None => self.take_over(id).await?,
            };
            let producer = ProducerId { id, epoch };
            let conditions = TicketConditions::default();
            let fence = || vec![Command::Fence(producer)];
            let fences = journals.iter().map(|journal| journal.commit(fence(), &conditions, self.deadline_ms()));
            try_concurrently(32, fences).await?;
            Ok(producer)
        })
        .await
    }

    /// Compares and sets, since an add that landed late would fence the producer that asked for it.
    async fn take_over(&self, id: u64) -> Result<u32> {
        let (env, key) = (self.env(), keys::producer(id));
        let mut backoff = Backoff::new(10, 200);
        loop {
            let known = env.get_item(&key).await?.and_then(|item| item.number(EPOCH));
            let unchanged = known.map_or(Condition::Absent, |epoch| Condition::Equals(EPOCH, epoch.into()));
            let epoch =
                u32::try_from(known.unwrap_or(0) + 1).map_err(|_| Error::damaged(&key, "its epoch is out of range"))?;
            let update = Update::default().set(EPOCH, i64::from(epoch)).remove(RENEWED_FROM);
            match env.table.update(&key, update, unchanged).await {
                Ok(_) => return Ok(epoch),
                Err(error @ TableError::Refused(_)) => return Err(error.into()),
                Err(_) => env.pause(&mut backoff).await,
            }
        }
    }

    /// Safe to repeat, so that a lost reply does not read as a successor.
    async fn renew_epoch(&self, id: u64, own: u32) -> Result<u32> {
        let key = keys::producer(id);
        let epoch = own.checked_add(1).ok_or_else(|| Error::invalid("current_epoch is out of range"))?;
        let update = Update::default().set(EPOCH, i64::from(epoch)).set(RENEWED_FROM, i64::from(own));
        let is_own = |name| Condition::Equals(name, i64::from(own).into());
        let is_newest = Condition::Any(vec![is_own(EPOCH), is_own(RENEWED_FROM)]);
        match self.env().update_item(&key, update, is_newest).await {
            Ok(_) => Ok(epoch),
            Err(TableError::ConditionFailed(_)) => Err(Rejection::Fenced.in_topic("")),
            Err(error) => Err(error.into()),
        }
    }

    pub fn named_producer_id(name: &str) -> u64 {
        let digest = Sha256::digest(name);
        ProducerId::NAMED | (u64::from_be_bytes(std::array::from_fn(|at| digest[at])) % ProducerId::NAMED)
    }

    /// Fences a named producer in journals that its newer self has not yet written to.
    pub(super) async fn check_epoch(&self, producer: ProducerId) -> Result<()> {
        if !producer.is_named() {
            return Ok(());
        }
        let current = self.env().get_item(&keys::producer(producer.id)).await?.and_then(|item| item.number(EPOCH));
        match current.unwrap_or(-1).cmp(&producer.epoch.into()) {
            std::cmp::Ordering::Equal => Ok(()),
            std::cmp::Ordering::Greater => Err(Rejection::Fenced.in_topic("")),
            std::cmp::Ordering::Less => Err(Error::invalid("no named producer has been given this id and epoch")),
        }
    }

    /// Saves a slot if the append looks too early. What this instance knows may be old, so the caller looks again.
    pub(super) fn answer_without_slot(&self, journal: &Journal, command: &AppendCommand) -> Option<Outcome> {
        journal.inspect(|state| state.judge(command)).err().filter(|rejection| rejection.is_early()).map(Err)
    }

    /// Commits the same upload again once the requests before it are in. It holds no slot meanwhile.
    pub(super) async fn await_turn(
        &self,
        part: &Part,
        attempt: Attempt,
        deadline_ms: i64,
    ) -> Result<Outcome, CommitError> {
        let Attempt { command, mut outcome } = attempt;
        let (env, journal) = (self.env(), self.journal(part.journal));
        let until_ms = deadline_ms.min(env.now_ms() + TURN_WAIT_MS);
        let mut last_try = false;
        while !last_try && matches!(outcome, Ok(Err(rejection)) if rejection.is_early()) {
            let in_turn = async {
                let mut backoff = Backoff::new(5, 50);
                let is_early = || self.answer_without_slot(&journal, &command).is_some() && !journal.is_dead();
                while is_early() && journal.refresh().await.is_ok() {
                    let advanced = journal.advanced();
                    if is_early() {
                        tokio::select! { biased; () = advanced => {}, () = env.pause(&mut backoff) => {} }
                    }
                }
            };
            // The journal has the last word, even when the wait is over.
            last_try = env.until(until_ms, in_turn).await.is_none() || env.now_ms() >= until_ms;
            let conditions = part.topic.ticket_conditions(command.object_ms());
            let committed = journal.commit(vec![Command::Append(command.clone())], &conditions, deadline_ms).await;
            outcome = committed.map(|mut outcomes| outcomes.remove(0));
        }
        // These rejections say that nothing was written, which is not yet known of a producer that was evicted.
        if let (Ok(Err(rejection)), Some(producer)) = (&outcome, command.producer)
            && rejection.is_early()
        {
            let recalled = env.until(deadline_ms, journal.recall(producer, &command.partitions())).await;
            let recalled = recalled.unwrap_or_else(|| Err(out_of_time())).map_err(Error::maybe_written)?;
            if !recalled.evicted.is_empty() {
                return recalled.producers.answer_resend(producer, &command.batches).map_or(outcome, Ok);
            }
        }
        outcome
    }

    /// A part that was routed by old settings can only be a repeat of something already written.
    ///
    /// `stale_routing` tells the sender to route its records again, so it must be certain that they are absent.
    pub(super) async fn find_misrouted(&self, part: &Part) -> Result<Vec<u64>> {
        let name = &part.topic.name;
        let Some(producer) = part.producer else { return Err(stale_routing(name)) };
        // Held, so that it is still the settled one below.
        let journal = self.journal(part.journal);
        self.retire_settings(part.journal, part.topic.version).await?;
        let command = part.command(Source::Inline(Default::default()), &vec![0; part.batches.len()]);
        let known = journal.recall(producer, &command.partitions()).await?.producers;
        match (known.answer_resend(producer, &command.batches), known.judge(producer, &command.batches)) {
            (Some(Ok(base_offsets)), _) => Ok(base_offsets),
            (_, Err(rejection @ (Rejection::Fenced | Rejection::TooOld { .. }))) => Err(rejection.in_topic(name)),
            (Some(Err(_)), _) => Err(stale_routing(name).maybe_written()),
            (None, _) => Err(stale_routing(name)),
        }
    }
}

pub(super) fn stale_routing(topic: &str) -> Error {
    let detail = format!("the partitioning of topic {topic:?} has changed since these records were routed");
    Error::new(Code::StaleRouting, detail).with(|facts| facts.topic = Some(topic.into()))
}
