//! DynamoDB's primitives.
//!
//! A write whose reply was lost may be repeated. So an add can apply twice, and a failed
//! condition can be the work of the caller's own first attempt.

use async_trait::async_trait;
use wadi_api::{Code, Error};

use super::{Condition, Item, Key, StoreError, Update};

pub const ITEM_BYTES_MAX: usize = 400 * 1024;
pub const TRANSACTION_ITEMS_MAX: usize = 100;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Consistency {
    #[default]
    Strong,
    /// Half the price, and may be stale.
    Eventual,
}

/// The items of one partition key whose sort keys lie in an inclusive range.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Query {
    pub pk: String,
    pub from: Option<String>,
    pub to: Option<String>,
    pub descending: bool,
    pub limit: Option<usize>,
    pub consistency: Consistency,
    /// The previous page's `next`.
    pub after: Option<Key>,
}

impl Query {
    pub fn all(pk: impl Into<String>) -> Self {
        Self { pk: pk.into(), ..Self::default() }
    }

    pub fn starting_at(first: Key) -> Self {
        Self::all(first.pk).from(first.sk)
    }

    pub fn from(self, sk: impl Into<String>) -> Self {
        Self { from: Some(sk.into()), ..self }
    }

    pub fn to(self, sk: impl Into<String>) -> Self {
        Self { to: Some(sk.into()), ..self }
    }

    pub fn descending(self) -> Self {
        Self { descending: true, ..self }
    }

    pub fn limit(self, limit: usize) -> Self {
        Self { limit: Some(limit), ..self }
    }

    pub fn consistency(self, consistency: Consistency) -> Self {
        Self { consistency, ..self }
    }
}

/// A page is no snapshot, and may be short or empty with more to come.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Page {
    pub items: Vec<(Key, Item)>,
    pub next: Option<Key>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    Put(Key, Item, Condition),
    Update(Key, Update, Condition),
    Delete(Key, Condition),
    Check(Key, Condition),
}

impl Action {
    pub fn key(&self) -> &Key {
        let (Self::Put(key, ..) | Self::Update(key, ..) | Self::Delete(key, _) | Self::Check(key, _)) = self;
        key
    }

    pub fn condition(&self) -> &Condition {
        let (Self::Put(.., condition)
        | Self::Update(.., condition)
        | Self::Delete(_, condition)
        | Self::Check(_, condition)) = self;
        condition
    }
}

/// One action's part in a cancelled transaction.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Cancellation {
    None,
    /// With the item as it stands.
    ConditionFailed(Option<Item>),
    Conflict,
    Throttled,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TableError {
    /// With the item as it stands.
    #[error("a condition failed")]
    ConditionFailed(Option<Item>),
    /// One reason for each action, in order.
    #[error("a transaction was cancelled")]
    Cancelled(Vec<Cancellation>),
    /// The item is inside a transaction. No attempt of this call took effect.
    #[error("the item is inside a transaction")]
    Conflict,
    /// No attempt of this call took effect.
    #[error("the table is throttling requests")]
    Throttled,
    /// Too large, not permitted or not well formed. No attempt took effect, and none would.
    #[error("the table refused the request: {0}")]
    Refused(String),
    /// A write may have taken effect, or may yet.
    #[error("the table failed: {0}")]
    Unknown(String),
}

impl StoreError for TableError {
    const FIRST_PAUSE_MS: u64 = 20;

    fn is_throttling(&self) -> bool {
        matches!(self, Self::Throttled)
            || matches!(self, Self::Cancelled(reasons) if reasons.contains(&Cancellation::Throttled))
    }

    fn may_have_applied(&self) -> bool {
        matches!(self, Self::Unknown(_))
    }

    fn is_transient(&self) -> bool {
        match self {
            Self::Conflict | Self::Throttled | Self::Unknown(_) => true,
            Self::Cancelled(reasons) => {
                !reasons.iter().any(|reason| matches!(reason, Cancellation::ConditionFailed(_)))
            }
            Self::ConditionFailed(_) | Self::Refused(_) => false,
        }
    }
}

impl From<TableError> for Error {
    fn from(error: TableError) -> Self {
        let code = match &error {
            _ if error.is_throttling() => Code::Overloaded,
            TableError::Refused(_) => Code::Internal,
            _ => Code::Unavailable,
        };
        Error::new(code, error.to_string())
    }
}

/// Writes are durable on return.
#[async_trait]
pub trait Table: Send + Sync {
    async fn get(&self, key: &Key, consistency: Consistency) -> Result<Option<Item>, TableError>;
    async fn put(&self, key: &Key, item: Item, condition: Condition) -> Result<(), TableError>;
    /// Returns the item as updated.
    async fn update(&self, key: &Key, update: Update, condition: Condition) -> Result<Item, TableError>;
    async fn delete(&self, key: &Key, condition: Condition) -> Result<(), TableError>;
    /// A range whose `from` is above its `to` is empty.
    async fn query(&self, query: &Query) -> Result<Page, TableError>;
    /// All or none, over distinct items.
    async fn transact(&self, actions: Vec<Action>) -> Result<(), TableError>;
    /// Walks the whole table, strongly consistent and in no promised order.
    async fn scan(&self, after: Option<Key>) -> Result<Page, TableError>;
    /// Fails while the table knows that it cannot write, as on a full disk. It calls no service.
    async fn check_writable(&self) -> Result<(), TableError> {
        Ok(())
    }
}
