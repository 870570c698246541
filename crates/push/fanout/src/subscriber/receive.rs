//! Taking in what the stream pushes, and fetching what it does not.

use bytes::Bytes;
use tokio::time::{Instant, sleep_until};
use wadi_api::fetch::FetchRequest;
use wadi_api::{Code, Error, Result};

use super::Subscriber;
use super::feed::{self, Feed};
use super::pull::{self, Check, Pulled};
use super::shard::Note;
use super::topic::Verdict;
use crate::aggregate;
use crate::envelope::Envelope;

impl Subscriber {
    pub(super) async fn connect(&mut self) -> Result<&mut Feed> {
        let feed = match self.feed.take() {
            Some(feed) => feed,
            None => {
                let feed = Feed::open(self.source.clone(), &self.consumer).await?;
                self.ask_all(Check::CatchUp);
                feed
            }
        };
        Ok(self.feed.insert(feed))
    }

    pub(super) fn ask(&mut self, topic: String, check: Check) {
        let asked = self.checks.entry(topic).or_insert(check);
        *asked = check.max(*asked);
    }

    fn ask_all(&mut self, check: Check) {
        self.topics.keys().cloned().collect::<Vec<_>>().into_iter().for_each(|topic| self.ask(topic, check));
    }

    /// Pushed records wait while a fetch runs. They then follow on from it, and so a catch-up ends.
    pub(super) async fn step(&mut self) -> Result<()> {
        if let Some(joined) = self.pulling.join_next().await {
            let (check, pulled) =
                joined.map_err(|error| Error::new(Code::Internal, format!("a fetch did not finish: {error}")))?;
            let pulled = pulled.inspect_err(|_| self.ask(self.pulled.clone(), check))?;
            return self.absorb(check, pulled);
        }
        for topic in self.topics.values_mut() {
            if let Some(records) = topic.next_fetched()? {
                self.arrivals.fetched += records.len() as u64;
                self.ready.extend(records);
                return Ok(());
            }
        }
        // Only those that wait now, so that a busy stream cannot put off a fetch for ever.
        for _ in 0..self.connect().await?.notes.len() {
            let note = self.feed.as_mut().and_then(|feed| feed.notes.try_recv().ok());
            self.take(note)?;
        }
        if Instant::now() >= self.next_check {
            self.next_check = Instant::now() + self.options.check_every;
            self.ask_all(Check::Routine);
        }
        if self.start_pull() || !self.ready.is_empty() {
            return Ok(());
        }
        let next_check = self.next_check;
        let notes = &mut self.connect().await?.notes;
        tokio::select! {
            biased;
            note = notes.recv() => self.take(note),
            () = sleep_until(next_check) => Ok(()),
        }
    }

    fn take(&mut self, note: Option<Note>) -> Result<()> {
        match note.unwrap_or_else(|| Note::Failed(feed::stopped())) {
            Note::Records(records) => records.into_iter().for_each(|data| self.unpack(data)),
            Note::Joined(_) => self.ask_all(Check::CatchUp),
            Note::Struggling(error) => tracing::warn!("{error}; fetching until the stream is back"),
            Note::Failed(error) => {
                self.feed = None;
                return Err(error);
            }
        }
        Ok(())
    }

    fn unpack(&mut self, data: Bytes) {
        let parts = aggregate::unpack(data).unwrap_or_else(|error| {
            self.note_unreadable(&error);
            Vec::new()
        });
        for part in parts {
            match Envelope::parse(&part) {
                Ok(envelope) => self.judge(envelope),
                Err(error) => self.note_unreadable(&error),
            }
        }
    }

    fn judge(&mut self, envelope: Envelope) {
        let Some((name, topic)) = self.topics.iter_mut().find(|(name, _)| **name == envelope.topic) else { return };
        match topic.judge(envelope) {
            Verdict::Next(consumed) => {
                self.ready.push_back(consumed);
                self.arrivals.pushed += 1;
                self.warned_overdue = false;
            }
            Verdict::Duplicate => self.arrivals.duplicates += 1,
            Verdict::Deferred => {}
            Verdict::Stranger => drop(self.checks.entry(name.clone()).or_insert(Check::Identity)),
        }
    }

    /// If it was one of ours, its offset will be missed and fetched.
    fn note_unreadable(&mut self, error: &Error) {
        if self.arrivals.unreadable == 0 {
            tracing::warn!("passing over a record in stream {:?}: {error}", self.source.name());
        }
        self.arrivals.unreadable += 1;
    }

    fn start_pull(&mut self) -> bool {
        let (earlier, later): (Vec<_>, Vec<_>) = self.topics.iter().partition(|(name, _)| **name <= self.pulled);
        for (name, topic) in later.into_iter().chain(earlier) {
            let (wanted, check) = (topic.wanted(), self.checks.remove(name));
            if check.is_some() || !wanted.is_empty() {
                let (check, request) = (check.unwrap_or(Check::Identity), FetchRequest::new(wanted));
                let pulled = pull::pull(self.origin.clone(), name.clone(), request);
                self.pulling.spawn(async move { (check, pulled.await) });
                self.pulled.clone_from(name);
                return true;
            }
        }
        false
    }

    fn absorb(&mut self, check: Check, Pulled { topic: name, replies, described }: Pulled) -> Result<()> {
        let Some(topic) = self.topics.get_mut(&name) else { return Ok(()) };
        topic.confirm(&described)?;
        match check {
            Check::Identity => {}
            Check::CatchUp => topic.fetch_to_end(&described),
            Check::Routine => {
                if topic.fetch_overdue(&described) && !std::mem::replace(&mut self.warned_overdue, true) {
                    tracing::warn!(
                        "stream {:?} is late with records of {name:?}, so they are fetched; if this lasts, check that \
                         the topic's fanout is on and that the bridge writes to this stream",
                        self.source.name()
                    );
                }
            }
        }
        let progressed = pull::has_progress(&replies);
        let mut outcome = Ok(());
        for reply in replies {
            match reply.result {
                Ok(fetched) => topic.accept(reply.partition, fetched),
                Err(error) if error.retriable && progressed => {}
                Err(error) => outcome = outcome.and(Err(error.at(&name, reply.partition))),
            }
        }
        outcome
    }
}
