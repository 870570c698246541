//! A call to a store, and its outcome.

use std::ops::Range;

use bytes::Bytes;
use wadi_core::store::{Action, Consistency, Item, Key, ObjectError, ObjectPage, Page, Query, TableError};

pub const EXPRESS_ZONES: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Bucket {
    Standard,
    /// In this zone, counted from 0.
    Express(usize),
}

#[derive(Clone, Debug)]
pub struct Call {
    /// The caller's [`Instance::id`](crate::Instance::id).
    pub instance: u64,
    pub request: Request,
}

#[derive(Clone, Debug)]
pub enum Request {
    PutObject {
        bucket: Bucket,
        key: String,
        body: Bytes,
    },
    GetObject {
        bucket: Bucket,
        key: String,
        range: Option<Range<u64>>,
    },
    DeleteObjects {
        bucket: Bucket,
        keys: Vec<String>,
    },
    ListObjects {
        bucket: Bucket,
        prefix: String,
        token: Option<String>,
    },
    Get(Key, Consistency),
    /// A put, update or delete of one item.
    Write(Action),
    Transact(Vec<Action>),
    Query(Query),
    Scan(Option<Key>),
}

impl Request {
    /// `None` for a call to the table.
    pub fn bucket(&self) -> Option<Bucket> {
        match self {
            Self::PutObject { bucket, .. }
            | Self::GetObject { bucket, .. }
            | Self::DeleteObjects { bucket, .. }
            | Self::ListObjects { bucket, .. } => Some(*bucket),
            _ => None,
        }
    }

    pub fn is_write(&self) -> bool {
        matches!(self, Self::PutObject { .. } | Self::DeleteObjects { .. } | Self::Write(_) | Self::Transact(_))
    }

    /// Empty unless this writes to the table.
    pub fn actions(&self) -> &[Action] {
        match self {
            Self::Write(action) => std::slice::from_ref(action),
            Self::Transact(actions) => actions,
            _ => &[],
        }
    }

    /// The object key, prefix or partition key; the first, if there are several.
    pub fn subject(&self) -> &str {
        match self {
            Self::PutObject { key, .. } | Self::GetObject { key, .. } | Self::ListObjects { prefix: key, .. } => key,
            Self::DeleteObjects { keys, .. } => keys.first().map_or("", String::as_str),
            Self::Get(key, _) => &key.pk,
            Self::Query(query) => &query.pk,
            Self::Write(_) | Self::Transact(_) | Self::Scan(_) => {
                self.actions().first().map_or("", |action| &action.key().pk)
            }
        }
    }
}

/// Each kind of request fills the one field that it answers with.
#[derive(Default)]
pub(crate) struct Reply {
    pub body: Bytes,
    pub listing: ObjectPage,
    pub item: Option<Item>,
    pub page: Page,
}

pub(crate) enum Failure {
    Throttled,
    Unknown(&'static str),
    Object(ObjectError),
    Table(TableError),
}

pub(crate) type Outcome = Result<Reply, Failure>;

impl From<TableError> for Failure {
    fn from(error: TableError) -> Self {
        Self::Table(error)
    }
}

impl From<Failure> for ObjectError {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Throttled => Self::Throttled,
            Failure::Unknown(cause) => Self::Failed(cause.into()),
            Failure::Object(error) => error,
            Failure::Table(error) => Self::Failed(error.to_string()),
        }
    }
}

impl From<Failure> for TableError {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Throttled => Self::Throttled,
            Failure::Unknown(cause) => Self::Unknown(cause.into()),
            Failure::Object(error) => Self::Unknown(error.to_string()),
            Failure::Table(error) => error,
        }
    }
}
