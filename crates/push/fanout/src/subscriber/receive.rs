//! Taking in what the stream pushes, and fetching what it does not.

use bytes::Bytes;
use tokio::time::{Instant, sleep_until};
use wadi_api::fetch::FetchRequest;
use wadi_api::{Code, Error, Result};

use super::pull::{self, Check, Pulled};
use super::reader::{self, StreamReader};
use super::shard::Message;
use super::topic::Disposition;
use super::{POLL_BYTES, Subscriber};
use crate::aggregate;
use crate::envelope::Envelope;

impl Subscriber {
    pub(super) async fn connect(&mut self) -> Result<&mut StreamReader> {
        let reader = match self.reader.take() {
            Some(reader) => reader,
            None => {
                let reader = StreamReader::open(self.source.clone(), &self.consumer).await?;
                self.schedule_checks(Check::CatchUp);
                reader
            }
        };
        Ok(self.reader.insert(reader))
    }

    pub(super) fn schedule_check(&mut self, topic: String, check: Check) {
        let asked = self.checks.entry(topic).or_insert(check);
        *asked = check.max(*asked);
    }

    fn schedule_checks(&mut self, check: Check) {
        self.topics.keys().cloned().collect::<Vec<_>>().into_iter().for_each(|topic| self.schedule_check(topic, check));
    }

    /// Pushed records wait while a fetch runs. They then follow on from it, and so a catch-up ends.
    pub(super) async fn step(&mut self) -> Result<()> {
        if let Some(joined) = self.pulling.join_next().await {
            let (check, pulled) =
                joined.map_err(|error| Error::new(Code::Internal, format!("a fetch did not finish: {error}")))?;
            let pulled = pulled.inspect_err(|_| self.schedule_check(self.pulled.clone(), check))?;
            return self.handle_pull(check, pulled);
        }
        for topic in self.topics.values_mut() {
            let records = topic.next_fetched()?;
            if !records.is_empty() {
                self.arrivals.fetched += records.len() as u64;
                self.ready.extend(records);
                return Ok(());
            }
        }
        // Only those that wait now, so that a busy stream cannot put off a fetch for ever.
        let waiting = if self.pushed.is_empty() { self.connect().await?.messages.len() } else { 0 };
        for _ in 0..waiting {
            let message = self.reader.as_mut().and_then(|reader| reader.messages.try_recv().ok());
            self.handle_message(message)?;
        }
        self.unpack_pushed();
        if !self.pushed.is_empty() {
            return Ok(());
        }
        if Instant::now() >= self.next_check {
            self.next_check = Instant::now() + self.options.check_every;
            self.schedule_checks(Check::Routine);
        }
        if self.start_pull() || !self.ready.is_empty() {
            return Ok(());
        }
        let next_check = self.next_check;
        let messages = &mut self.connect().await?.messages;
        tokio::select! {
            biased;
            message = messages.recv() => self.handle_message(message),
            () = sleep_until(next_check) => Ok(()),
        }
    }

    fn handle_message(&mut self, message: Option<Message>) -> Result<()> {
        match message.unwrap_or_else(|| Message::Failed(reader::stopped())) {
            Message::Records(records) => self.pushed.extend(records),
            Message::Joined(_) => self.schedule_checks(Check::CatchUp),
            Message::Retrying(error) => tracing::warn!("{error}; fetching until the stream is back"),
            Message::Failed(error) => {
                self.reader = None;
                return Err(error);
            }
        }
        Ok(())
    }

    fn unpack_pushed(&mut self) {
        let mut bytes = 0;
        while let Some(data) = self.pushed.pop_front_if(|_| bytes < POLL_BYTES) {
            let before = self.ready.len();
            self.unpack(data);
            bytes += self.ready.range(before..).map(|consumed| consumed.record.memory()).sum::<usize>();
        }
    }

    fn unpack(&mut self, data: Bytes) {
        let parts = aggregate::unpack(data).unwrap_or_else(|error| {
            self.note_unreadable(&error);
            Vec::new()
        });
        for part in parts {
            match Envelope::parse(&part) {
                Ok(envelope) => self.handle_envelope(envelope),
                Err(error) => self.note_unreadable(&error),
            }
        }
    }

    fn handle_envelope(&mut self, envelope: Envelope) {
        let Some((name, topic)) = self.topics.iter_mut().find(|(name, _)| **name == envelope.topic) else { return };
        match topic.receive(envelope) {
            Disposition::Next(consumed) => {
                self.ready.push_back(consumed);
                self.arrivals.pushed += 1;
                self.warned_overdue = false;
            }
            Disposition::Duplicate => self.arrivals.duplicates += 1,
            Disposition::Deferred => {}
            Disposition::Unknown => drop(self.checks.entry(name.clone()).or_insert(Check::Identity)),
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

    fn handle_pull(&mut self, check: Check, Pulled { topic: name, replies, described }: Pulled) -> Result<()> {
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
