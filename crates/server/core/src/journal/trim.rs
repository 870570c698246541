//! Deleting trimmed slots without letting a stalled transaction into them.
//!
//! A lone writer that fills a deleted slot finds out afterwards, from the trim point. A transaction cannot: by then
//! it would have committed its other items too. So it checks a trim guard, which is raised before any slot is deleted.

use std::ops::Range;

use tokio::sync::SemaphorePermit;
use wadi_api::Result;

use super::Journal;
use crate::format::keys::{self, TRIM_GUARD_STRIPES};
use crate::store::{Action, Condition, Update};
use crate::try_concurrently;

const BELOW: &str = "below";
const PARALLEL_DELETES: usize = 32;
/// Transactions that check the same guard at once cancel each other, and slots take the guards in turn.
pub(super) const PARALLEL_TRANSACTIONS: usize = TRIM_GUARD_STRIPES as usize / 2;

impl Journal {
    /// Waits until this instance has room for another transaction. Ask before the ticket, and in order of journal id.
    pub(crate) async fn transaction_permit(&self) -> Option<SemaphorePermit<'_>> {
        self.transactions.acquire().await.ok()
    }

    /// The check that goes with a transaction's put into `slot`.
    pub(crate) fn trim_guard_check(&self, slot: u64) -> Action {
        let open = Condition::Any(vec![Condition::Absent, Condition::AtMost(BELOW, slot as i64)]);
        Action::Check(keys::trim_guard(self.id, slot), open)
    }

    /// Deletes slots that have been below the trim point for a grace period. Safe to repeat.
    pub async fn delete_slots(&self, slots: Range<u64>) -> Result<()> {
        let (env, below) = (&self.env, slots.end as i64);
        let raise = |slot| async move {
            let key = keys::trim_guard(self.id, slot);
            let is_lower = Condition::Any(vec![Condition::Absent, Condition::Below(BELOW, below)]);
            env.update_item_if(&key, Update::default().set(BELOW, below), is_lower).await
        };
        let stripes = slots.clone().take(TRIM_GUARD_STRIPES as usize);
        try_concurrently(PARALLEL_DELETES, stripes.map(raise)).await?;

        let delete = |slot| async move { env.delete_item(&keys::slot(self.id, slot)).await };
        Ok(try_concurrently(PARALLEL_DELETES, slots.map(delete)).await.map(drop)?)
    }
}
