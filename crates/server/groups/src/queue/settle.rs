//! Accepting, releasing, rejecting and renewing locked records.

use std::collections::BTreeMap;
use std::fmt;

use wadi_api::queue::{Settle, SettleOptions, Settled};
use wadi_api::{Error, Result, limits};
use wadi_core::concurrently;

use super::locks::{Dying, LockRange, Locks, State, range_at};
use super::{Queue, QueuePartitionRef, Queues};
use crate::{backoff_ms, check_delay};

/// Names one delivery of one record.
#[derive(Clone, Copy)]
pub struct ReceiptHandle {
    pub partition: u32,
    pub offset: u64,
    pub lock: u32,
}

impl fmt::Display for ReceiptHandle {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}-{}-{:08x}", self.partition, self.offset, self.lock)
    }
}

impl ReceiptHandle {
    fn parse(text: &str) -> Option<Self> {
        let (partition, rest) = text.split_once('-')?;
        let (offset, lock) = rest.split_once('-').filter(|(_, lock)| lock.len() == 8)?;
        let lock = u32::from_str_radix(lock, 16).ok()?;
        Some(Self { partition: partition.parse().ok()?, offset: offset.parse().ok()?, lock })
    }
}

#[derive(Clone, Copy)]
enum Acknowledgement {
    Accept,
    Release,
    Reject,
    Renew,
}

/// What applies to all of a call's acknowledgements.
struct Terms<'a> {
    lock_ms: i64,
    delay_ms: Option<i64>,
    reason: Option<&'a str>,
}

/// One partition's acknowledgements, by offset and lock.
type Acknowledgements = BTreeMap<(u64, u32), Acknowledgement>;

fn parse(settle: &SettleOptions) -> Result<BTreeMap<u32, Acknowledgements>> {
    let lists = [
        ("accept", Acknowledgement::Accept, &settle.accept),
        ("release", Acknowledgement::Release, &settle.release),
        ("reject", Acknowledgement::Reject, &settle.reject),
        ("renew", Acknowledgement::Renew, &settle.renew),
    ];
    if lists.iter().map(|(.., receipts)| receipts.len()).sum::<usize>() > limits::QUEUE_RECORDS {
        return Err(Error::too_large(format!("a request may settle {} records", limits::QUEUE_RECORDS)));
    }
    let mut partitions: BTreeMap<u32, Acknowledgements> = BTreeMap::new();
    for (field, ack, receipts) in lists {
        for (index, text) in receipts.iter().enumerate() {
            let ReceiptHandle { partition, offset, lock } = ReceiptHandle::parse(text)
                .ok_or_else(|| Error::invalid(format!("{field}[{index}] is not a receipt")))?;
            if partitions.entry(partition).or_default().insert((offset, lock), ack).is_some() {
                return Err(Error::invalid(format!("{field}[{index}] is listed twice")));
            }
        }
    }
    Ok(partitions)
}

impl Queues {
    pub async fn settle(&self, queue: &Queue, settle: &Settle) -> Result<Settled> {
        self.settle_with(queue, &settle.clone().into()).await
    }

    /// One partition's acknowledgements take effect together. A repeat changes nothing more.
    pub async fn settle_with(&self, queue: &Queue, settle: &SettleOptions) -> Result<Settled> {
        let (partitions, lock_ms) = (parse(settle)?, queue.lock_ms(settle.lock_ms)?);
        let delay_ms = settle.delay_ms.map(|ms| check_delay("delay_ms", ms)).transpose()?;
        let reason = settle.reason.as_deref().filter(|reason| !reason.is_empty());
        if reason.is_some_and(|reason| reason.len() > limits::REASON_BYTES) {
            return Err(Error::invalid(format!("reason may have {} bytes", limits::REASON_BYTES)));
        }
        let terms = &Terms { lock_ms, delay_ms, reason };
        let settle = async {
            if reason.is_some() {
                self.log.require_level(2, "a reason for dead letters").await?;
            }
            let topic = self.log.reload_topic(queue.topic()).await?;
            partitions.keys().try_for_each(|partition| topic.check_partition(*partition))?;
            let each = partitions.iter().map(|(at, acks)| self.settle_one((queue, &topic, *at), acks, terms));
            let outcomes = concurrently(16, each).await;
            let dying = partitions.keys().zip(&outcomes).filter_map(|(at, one)| Some((*at, &one.as_ref().ok()?.1[..])));
            self.dead_letter(queue, &topic, dying.collect()).await;
            let mut all = Settled::default();
            for outcome in outcomes {
                let (Settled { lost, finished }, _) = outcome?;
                all.lost.extend(lost);
                all.finished.extend(finished);
            }
            Ok(all)
        };
        self.log.in_time(Box::pin(settle)).await
    }

    /// Also gives the dying ranges that this call is to see to.
    async fn settle_one(
        &self,
        source: QueuePartitionRef<'_>,
        acks: &Acknowledgements,
        &Terms { lock_ms, delay_ms, reason }: &Terms<'_>,
    ) -> Result<(Settled, Vec<Dying>)> {
        let (queue, _, partition) = source;
        // One draw for all, so that neighbours stay one range.
        let random = self.env().random.next_u64();
        let delay_ms =
            |deliveries: u8| delay_ms.unwrap_or_else(|| backoff_ms(queue.config.backoff_ms, deliveries.into(), random));
        let (receipts, acks): (Vec<_>, Vec<_>) = acks.iter().map(|(key, ack)| (*key, *ack)).unzip();
        let apply = |locks: &mut Locks| {
            let (now_ms, mut settled) = (self.env().now_ms(), Settled::default());
            for &(offset, lock) in &receipts {
                let list = match range_at(&locks.ranges, offset) {
                    Some(range) if range.is_held_by(lock) => continue,
                    None if offset < locks.next_offset => &mut settled.finished,
                    _ => &mut settled.lost,
                };
                list.push(ReceiptHandle { partition, offset, lock }.to_string());
            }
            let mut died = Vec::new();
            locks.change(&receipts, |index, range| {
                let state = match acks[index] {
                    Acknowledgement::Accept => return None,
                    Acknowledgement::Release if range.deliveries < queue.config.max_deliveries => {
                        State::delayed(now_ms, delay_ms(range.deliveries))
                    }
                    Acknowledgement::Release => State::dying(false),
                    Acknowledgement::Reject => State::dying(true),
                    Acknowledgement::Renew => State::Locked { lock: receipts[index].1, until_ms: now_ms + lock_ms },
                };
                died.extend(state.is_dying().then_some(range.first));
                Some(LockRange { state, ..range })
            });
            if let Some(reason) = reason {
                locks.explain(&died, reason);
            }
            (settled, locks.claim_dead_letters(now_ms, super::dead::RANGES_MAX))
        };
        self.update_locks(source, None, apply).await
    }
}
