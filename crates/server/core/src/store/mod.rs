//! The two stores, as narrow as the services behind them.

mod hedged;
mod item;
mod object;
mod pace;
mod quorum;
pub mod rules;
mod table;

pub use hedged::Hedged;
pub use item::{Condition, EXPIRES, Item, Key, Update, Value};
pub use object::{ObjectError, ObjectInfo, ObjectPage, ObjectStore};
pub use quorum::Quorum;
pub use table::{
    Action, Cancellation, Consistency, ITEM_BYTES_MAX, Page, Query, TRANSACTION_ITEMS_MAX, Table, TableError,
};
