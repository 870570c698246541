//! Receipts: what an idempotency key or a transaction wrote, so that a repeat gets the first answer.
//!
//! A receipt is stored in the same transaction as its entries, before their offsets are known. So it names their
//! slots, and a repeat reads the offsets from the journals. `maintain` copies them in before it trims those slots.

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use wadi_api::produce::ProduceReply;
use wadi_api::{Code, Error, Result, limits};

use super::reply::{BatchSummary, reply};
use crate::format::{JournalId, ReceiptId, Stored, keys};
use crate::journal::{Applied, Outcome};
use crate::store::{Action, Condition, EXPIRES, Item, Update};
use crate::{Log, concurrently, try_concurrently};

/// Covers the skew between the clock that stores a receipt and one that reads it.
const SKEW_SECONDS: i64 = 300;

/// The identity of a write that must happen at most once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IdempotencyToken {
    pub(super) id: ReceiptId,
    fingerprint: [u8; 16],
}

fn digest(fields: &[&[u8]]) -> [u8; 16] {
    let mut hasher = Sha256::new();
    for field in fields {
        hasher.update((field.len() as u64).to_be_bytes());
        hasher.update(field);
    }
    let digest = hasher.finalize();
    std::array::from_fn(|at| digest[at])
}

impl IdempotencyToken {
    /// `scope` keeps callers' keys apart. A repeat must have the same `content`.
    pub fn new(scope: &str, key: &[u8], content: &[&[u8]]) -> Self {
        Self { id: ReceiptId(digest(&[scope.as_bytes(), key])), fingerprint: digest(content) }
    }

    pub(super) fn seed(&self) -> u64 {
        u128::from_be_bytes(self.id.0) as u64
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Receipt {
    fingerprint: [u8; 16],
    entries: Vec<ReceiptEntry>,
}

impl Stored for Receipt {}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct ReceiptEntry {
    pub topic: String,
    pub journal: JournalId,
    pub slot: u64,
    /// For each command, its batches. Other requests' commands have none.
    pub summaries: Vec<Vec<BatchSummary>>,
}

fn outcomes_attribute(journal: JournalId, slot: u64) -> String {
    format!("{journal}.{slot}")
}

/// A shared entry has a command for each receipt. Each keeps only its own offsets, or the copies would cost the square.
fn own_outcomes(applied: &Applied, position: usize) -> Vec<Outcome> {
    if applied.receipts.len() == 1 {
        return applied.outcomes.clone();
    }
    std::iter::repeat_n(Ok(Vec::new()), position).chain(applied.outcomes.get(position).cloned()).collect()
}

impl Receipt {
    pub fn new(token: &IdempotencyToken, entries: Vec<ReceiptEntry>) -> Self {
        Self { fingerprint: token.fingerprint, entries }
    }

    pub fn put(&self, token: &IdempotencyToken, now_ms: i64) -> Action {
        let now = now_ms / 1000;
        let item = self.to_item().with(EXPIRES, now + limits::IDEMPOTENCY_SECONDS + SKEW_SECONDS);
        let is_free = Condition::Any(vec![Condition::Absent, Condition::Below(EXPIRES, now)]);
        Action::Put(keys::receipt(token.id), item, is_free)
    }
}

impl Log {
    /// The first answer, if this write has been made.
    pub async fn stored_reply(&self, token: &IdempotencyToken) -> Result<Option<ProduceReply>> {
        let key = keys::receipt(token.id);
        let now = self.env().now_ms() / 1000;
        let is_live = |item: &Item| !Condition::Below(EXPIRES, now).holds(Some(item));
        let Some(item) = self.env().get_item(&key).await?.filter(is_live) else { return Ok(None) };
        let receipt = Receipt::from_item(&key, &item)?;
        if receipt.fingerprint != token.fingerprint {
            return Err(Error::new(Code::IdempotencyKeyReused, "this idempotency key was used for another request")
                .not_written());
        }
        self.answer(token, &receipt, &item).await.map(Some)
    }

    pub(super) async fn answer(
        &self,
        token: &IdempotencyToken,
        receipt: &Receipt,
        item: &Item,
    ) -> Result<ProduceReply> {
        let lookups = receipt.entries.iter().map(|entry| self.outcomes(token, entry, item));
        let mut batches = Vec::new();
        for (entry, outcomes) in receipt.entries.iter().zip(concurrently(limits::ATOMIC_JOURNALS, lookups).await) {
            for (summaries, outcome) in entry.summaries.iter().zip(outcomes.map_err(Error::maybe_written)?) {
                if summaries.is_empty() {
                    continue;
                }
                // Only a conditional append can be rejected, and it has no other command.
                let base_offsets = outcome.map_err(|rejection| rejection.in_topic(&entry.topic))?;
                let placed = summaries.iter().zip(base_offsets);
                batches.extend(placed.map(|(summary, base_offset)| (&*entry.topic, *summary, base_offset)));
            }
        }
        Ok(reply(batches.into_iter()))
    }

    async fn outcomes(&self, token: &IdempotencyToken, entry: &ReceiptEntry, item: &Item) -> Result<Vec<Outcome>> {
        let (key, attribute) = (keys::receipt(token.id), outcomes_attribute(entry.journal, entry.slot));
        if let Some(copied) = item.bytes(&attribute) {
            return Stored::open(copied, key);
        }
        if let Some(applied) = self.journal(entry.journal).applied(entry.slot).await? {
            if !applied.receipts.contains(&token.id) {
                let slot = keys::slot(entry.journal, entry.slot);
                return Err(Error::damaged(slot, format_args!("it is not the entry that {key} names")));
            }
            return Ok(applied.outcomes);
        }
        match self.env().get_item(&key).await?.as_ref().and_then(|item| item.bytes(&attribute)) {
            Some(copied) => Stored::open(copied, key),
            None => Err(Error::unavailable("the records were written, but their offsets are no longer known")),
        }
    }

    /// Copies outcomes into their receipts. It must succeed before the trim point passes these slots.
    pub async fn complete_receipts(&self, journal: JournalId, applied: &[Applied]) -> Result<()> {
        let env = self.env();
        let receipts = applied.iter().flat_map(|applied| (0..applied.receipts.len()).map(move |at| (applied, at)));
        let copy = |(applied, at): (&Applied, usize)| {
            let (key, outcomes) = (keys::receipt(applied.receipts[at]), own_outcomes(applied, at).seal());
            let update = Update::default().set(&outcomes_attribute(journal, applied.slot), outcomes);
            async move { env.update_item_if(&key, update, Condition::Exists).await }
        };
        let copies: Vec<_> = receipts.map(copy).collect();
        Ok(try_concurrently(32, copies).await.map(drop)?)
    }
}
