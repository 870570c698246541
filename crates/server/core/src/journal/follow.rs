//! Reading a journal's new slots, and voiding its holes.

use std::ops::Range;
use std::sync::atomic::Ordering;

use wadi_api::{Code, Error, Result};

use super::{Journal, deleted};
use crate::env::Metric;
use crate::format::keys::{self, BLOCK_SLOTS};
use crate::format::{Entry, Stored};
use crate::store::{Condition, Consistency, Item, Key, Query, StoreError, TableError};
use crate::{Backoff, concurrently};

/// How many blocks are read at once.
pub(super) const PARALLEL_BLOCKS: usize = 16;
const PARALLEL_VOIDS: usize = 32;

/// An entry takes several times its stored size, so it is parsed only when it is about to be applied.
pub(super) fn parse_slot((key, item): &(Key, Item)) -> Result<(u64, Entry)> {
    let slot = keys::number_in(key).ok_or_else(|| Error::damaged(key, "it is not a slot"))?;
    Ok((slot, Entry::from_item(key, item)?))
}

impl Journal {
    /// Applies at least every entry that was acknowledged before this call. Concurrent callers share their reads.
    pub async fn refresh(&self) -> Result<()> {
        let started_before = self.refreshes_started.load(Ordering::SeqCst);
        let mut finished = self.reading.lock().await;
        if *finished <= started_before {
            let number = self.refreshes_started.fetch_add(1, Ordering::SeqCst) + 1;
            self.read_on(None, Consistency::Strong).await?;
            *finished = number;
        }
        Ok(())
    }

    /// Looks for new entries at half the price, and may miss the newest.
    pub async fn refresh_eventually(&self) -> Result<()> {
        match self.reading.try_lock() {
            Ok(_reading) => self.read_on(None, Consistency::Eventual).await,
            Err(_) => Ok(()),
        }
    }

    /// Returns once every slot below `end` is filled or voided, and applied. Their tickets must have been taken.
    ///
    /// It outlasts passing failures, so give it a deadline.
    pub async fn settle(&self, end: u64) -> Result<()> {
        let mut backoff = Backoff::new(4, 60);
        while self.next_slot() < end {
            let read = {
                let _reading = self.reading.lock().await;
                self.read_on(Some(end), Consistency::Strong).await
            };
            let advanced = self.advanced();
            match read {
                Err(error) if !error.retriable => return Err(error),
                _ if self.next_slot() >= end => break,
                _ if self.tail.lock().gone => return Err(deleted()),
                Err(_) => self.env.sleep_about_ms(200).await,
                Ok(()) => tokio::select! {
                    biased;
                    () = advanced => {}
                    () = self.env.pause(&mut backoff) => {}
                },
            }
        }
        Ok(())
    }

    /// Reads up to `until`, or else to the first slot that is empty.
    async fn read_on(&self, until: Option<u64>, consistency: Consistency) -> Result<()> {
        let mut may_skip = true;
        for round in 0.. {
            if until.is_some_and(|until| self.next_slot() >= until) {
                break;
            }
            // Two full blocks in a row: ask how far behind this instance is.
            let head = if round == 2 && until.is_none() { self.read_head().await? } else { self.fresh_head().await? };
            let Some(head) = head.filter(|_| !self.tail.lock().gone) else { break };
            let behind = until.unwrap_or(head.next).saturating_sub(self.next_slot());
            let far = if self.next_slot() == 0 { 1 } else { 4 } * self.options.checkpoint_slots;
            if head.trim > self.next_slot() || (may_skip && behind > far) {
                may_skip = false;
                self.skip_ahead(head.trim, until).await?;
            }

            let (end, unread) = {
                let tail = self.tail.lock();
                let reach = (tail.next_slot() / BLOCK_SLOTS + PARALLEL_BLOCKS as u64) * BLOCK_SLOTS;
                let end = until.unwrap_or((tail.taken_below() + 1).next_multiple_of(BLOCK_SLOTS)).min(reach);
                (end, tail.unread(end))
            };
            let mut failure = Ok(());
            let reads = unread.into_iter().map(|span| self.read_block(span, consistency));
            for block in concurrently(PARALLEL_BLOCKS, reads).await {
                match block.and_then(|items| items.iter().map(parse_slot).collect()) {
                    Ok(entries) => self.learn(entries).await?,
                    Err(error) => failure = Err(error),
                }
            }
            failure?;
            if self.known_head().trim > self.next_slot() {
                continue;
            }
            self.void_holes(end).await?;
            if self.next_slot() < end {
                break;
            }
        }
        Ok(())
    }

    /// Jumps to the latest checkpoint, but not past `until` if the slots there can still be read.
    async fn skip_ahead(&self, trim: u64, until: Option<u64>) -> Result<()> {
        let last = until.filter(|until| *until >= trim).unwrap_or(u64::MAX);
        if let Some(state) = self.restore(trim, trim.max(self.next_slot() + 1)..=last).await? {
            self.tail.lock().jump(state);
            self.advanced.notify_waiters();
        } else if trim > self.next_slot()
            && let Some(head) = self.read_head().await?.filter(|head| head.trim == trim)
        {
            if !head.sealed {
                let key = keys::checkpoint(self.id, trim);
                return Err(Error::damaged(key, "it is missing, and the slots before it are trimmed"));
            }
            self.tail.lock().gone = true;
        }
        Ok(())
    }

    /// The filled slots of a span within one block. A gap means "not known yet".
    pub(super) async fn read_block(&self, span: Range<u64>, consistency: Consistency) -> Result<Vec<(Key, Item)>> {
        let query = Query::starting_at(keys::slot(self.id, span.start)).to(keys::sortable(span.end - 1));
        self.env.query_items(query.consistency(consistency)).await.map_err(|error| self.failed(error))
    }

    /// Applies what the table was seen to hold, unless it may have been trimmed since.
    pub(crate) async fn learn(&self, entries: Vec<(u64, Entry)>) -> Result<()> {
        if self.fresh_head().await?.is_none() {
            return Ok(());
        }
        let mut tail = self.tail.lock();
        let before = tail.next_slot();
        tail.learn(entries, self.env.now_ms());
        if tail.next_slot() > before {
            self.advanced.notify_waiters();
        }
        Ok(())
    }

    async fn void_holes(&self, end: u64) -> Result<()> {
        let holes = self.tail.lock().holes(end, |since_ms| !self.env.within(since_ms, self.options.hole_ms));
        if holes.is_empty() {
            return Ok(());
        }
        let void = Entry::void();
        let voids = holes.iter().map(|slot| self.put_slot(*slot, &void, void.to_item()));
        let mut entries = Vec::new();
        for (slot, filled) in holes.iter().zip(concurrently(PARALLEL_VOIDS, voids).await) {
            match filled {
                Ok(entry) => entries.push((*slot, entry?)),
                // Its writer or the next reader will see to it.
                Err(error) if error.is_transient() => drop(self.failed(error)),
                Err(error) => return Err(error.into()),
            }
        }
        self.env.metrics.record(Metric::Holes, entries.iter().filter(|(_, entry)| entry.is_void()).count() as f64);
        self.learn(entries).await
    }

    /// Puts an entry in a slot if it is empty, and gives whichever entry is there.
    pub(super) async fn put_slot(&self, slot: u64, entry: &Entry, item: Item) -> Result<Result<Entry>, TableError> {
        let key = keys::slot(self.id, slot);
        match self.env.table.put(&key, item, Condition::Absent).await {
            Ok(()) => Ok(Ok(entry.clone())),
            Err(TableError::ConditionFailed(Some(stored))) => Ok(Entry::from_item(&key, &stored)),
            Err(TableError::ConditionFailed(None)) => {
                Err(TableError::Unknown("a full slot came without its entry".into()))
            }
            Err(error) => Err(error),
        }
    }

    /// Notes a throttled call, so that new writes are shed for a moment.
    pub(super) fn failed(&self, error: TableError) -> Error {
        let error = Error::from(error);
        if error.code == Code::Overloaded {
            self.env.metrics.record(Metric::Throttles, 1.0);
            self.throttled_ms.store(self.env.now_ms(), Ordering::Relaxed);
        }
        error
    }
}
