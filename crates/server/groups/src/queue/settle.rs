//! Accepting, releasing, rejecting and renewing locked records.

use std::collections::BTreeMap;
use std::fmt;

use wadi_api::queue::{Settle, Settled};
use wadi_api::{Error, Result, limits};
use wadi_core::concurrently;

use super::Queues;
use super::locks::{Locks, Run, State};
use super::{Place, Queue};

/// Names one delivery of one record.
#[derive(Clone, Copy)]
pub struct Receipt {
    pub partition: u32,
    pub offset: u64,
    pub lock: u32,
}

impl fmt::Display for Receipt {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}-{}-{:08x}", self.partition, self.offset, self.lock)
    }
}

impl Receipt {
    fn parse(text: &str) -> Option<Self> {
        let (partition, rest) = text.split_once('-')?;
        let (offset, lock) = rest.split_once('-').filter(|(_, lock)| lock.len() == 8)?;
        let lock = u32::from_str_radix(lock, 16).ok()?;
        Some(Self { partition: partition.parse().ok()?, offset: offset.parse().ok()?, lock })
    }
}

#[derive(Clone, Copy)]
enum Verdict {
    Accept,
    Release,
    Reject,
    Renew,
}

/// One partition's verdicts, by offset and lock.
type Verdicts = BTreeMap<(u64, u32), Verdict>;

fn parse(settle: &Settle) -> Result<BTreeMap<u32, Verdicts>> {
    let lists = [
        ("accept", Verdict::Accept, &settle.accept),
        ("release", Verdict::Release, &settle.release),
        ("reject", Verdict::Reject, &settle.reject),
        ("renew", Verdict::Renew, &settle.renew),
    ];
    if lists.iter().map(|(.., receipts)| receipts.len()).sum::<usize>() > limits::QUEUE_RECORDS {
        return Err(Error::too_large(format!("a request may settle {} records", limits::QUEUE_RECORDS)));
    }
    let mut partitions: BTreeMap<u32, Verdicts> = BTreeMap::new();
    for (field, verdict, receipts) in lists {
        for (index, text) in receipts.iter().enumerate() {
            let Receipt { partition, offset, lock } =
                Receipt::parse(text).ok_or_else(|| Error::invalid(format!("{field}[{index}] is not a receipt")))?;
            if partitions.entry(partition).or_default().insert((offset, lock), verdict).is_some() {
                return Err(Error::invalid(format!("{field}[{index}] is listed twice")));
            }
        }
    }
    Ok(partitions)
}

impl Queues {
    /// One partition's verdicts take effect together. A repeat changes nothing more.
    pub async fn settle(&self, queue: &Queue, settle: &Settle) -> Result<Settled> {
        let (partitions, lock_ms) = (parse(settle)?, queue.lock_ms(settle.lock_ms)?);
        let settle = async {
            let topic = self.log.reload_topic(queue.topic()).await?;
            partitions.keys().try_for_each(|partition| topic.check_partition(*partition))?;
            let each = partitions.iter().map(|(at, verdicts)| self.settle_one((queue, &topic, *at), verdicts, lock_ms));
            let mut all = Settled::default();
            for settled in concurrently(16, each).await {
                let Settled { lost, finished } = settled?;
                all.lost.extend(lost);
                all.finished.extend(finished);
            }
            Ok(all)
        };
        self.log.in_time(Box::pin(settle)).await
    }

    async fn settle_one(&self, place: Place<'_>, verdicts: &Verdicts, lock_ms: i64) -> Result<Settled> {
        let (queue, _, partition) = place;
        let (receipts, verdicts): (Vec<_>, Vec<_>) = verdicts.iter().map(|(key, verdict)| (*key, *verdict)).unzip();
        let apply = |locks: &mut Locks| {
            let (now_ms, mut settled) = (self.env().now_ms(), Settled::default());
            for &(offset, lock) in &receipts {
                let list = match locks.run_at(offset) {
                    Some(run) if run.is_held_by(lock) => continue,
                    None if offset < locks.next_offset => &mut settled.finished,
                    _ => &mut settled.lost,
                };
                list.push(Receipt { partition, offset, lock }.to_string());
            }
            locks.change(&receipts, |index, run| {
                let state = match verdicts[index] {
                    Verdict::Accept => return None,
                    Verdict::Release if run.deliveries < queue.config.max_deliveries => State::Waiting,
                    Verdict::Release => State::dying(false),
                    Verdict::Reject => State::dying(true),
                    Verdict::Renew => State::Locked { lock: receipts[index].1, until_ms: now_ms + lock_ms },
                };
                Some(Run { state, ..run })
            });
            (settled, locks.claim_dying(now_ms, super::dead::RUNS_MAX))
        };
        let (settled, dying) = self.update_locks(place, None, apply).await?;
        self.bury(place, &dying).await;
        Ok(settled)
    }
}
