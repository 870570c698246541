//! The two stores, as narrow as the services behind them.

mod hedged;
mod item;
mod latency;
mod object;
mod quorum;
pub mod rules;
mod table;
mod versioned;

pub use hedged::Hedged;
pub use item::{Condition, EXPIRES, Item, Key, Update, Value};
pub use object::{ObjectError, ObjectInfo, ObjectPage, ObjectStore};
pub use quorum::Quorum;
pub use table::{
    Action, Cancellation, Consistency, ITEM_BYTES_MAX, Page, Query, TRANSACTION_ITEMS_MAX, Table, TableError,
};
pub use versioned::Versioned;

/// What a retry needs to know of a failed call.
pub trait StoreError {
    const FIRST_PAUSE_MS: u64;

    /// Whether the very same call can succeed later.
    fn is_transient(&self) -> bool;
    fn is_throttling(&self) -> bool;
    /// Whether a write may have taken effect, or may yet.
    fn may_have_applied(&self) -> bool;
}
