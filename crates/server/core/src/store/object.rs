//! S3's primitives.

use std::ops::Range;

use async_trait::async_trait;
use bytes::Bytes;
use wadi_api::{Code, Error};

use super::StoreError;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ObjectError {
    #[error("no such object")]
    NotFound,
    /// The range starts past the end of the object.
    #[error("the object is too short")]
    BadRange,
    #[error("the object store is throttling requests")]
    Throttled,
    /// A write may have taken effect, or may yet.
    #[error("the object store failed: {0}")]
    Failed(String),
}

impl StoreError for ObjectError {
    const FIRST_PAUSE_MS: u64 = 50;

    fn is_transient(&self) -> bool {
        self.is_throttling() || self.may_have_applied()
    }

    fn is_throttling(&self) -> bool {
        matches!(self, Self::Throttled)
    }

    fn may_have_applied(&self) -> bool {
        matches!(self, Self::Failed(_))
    }
}

impl ObjectError {
    /// The error to give a caller, for an object that ought to be there.
    pub fn about(self, key: &str) -> Error {
        match self {
            Self::NotFound | Self::BadRange => Error::damaged(format_args!("object {key}"), self),
            Self::Throttled => Error::new(Code::Overloaded, self.to_string()),
            Self::Failed(_) => Error::unavailable(self.to_string()),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ObjectInfo {
    pub key: String,
    pub size: u64,
}

/// A page may be short or empty with more to come. Keys come in no promised order, and a later page may repeat one.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ObjectPage {
    pub objects: Vec<ObjectInfo>,
    pub next: Option<String>,
}

/// A key is only ever written with one content, so every call is safe to repeat.
#[async_trait]
pub trait ObjectStore: Send + Sync {
    /// All or nothing, and durable on return.
    async fn put(&self, key: &str, body: Bytes) -> Result<(), ObjectError>;
    /// A range is not empty, and its end is clipped to the object.
    async fn get(&self, key: &str, range: Option<Range<u64>>) -> Result<Bytes, ObjectError>;
    /// Takes any number of keys. Absent ones count as deleted.
    async fn delete(&self, keys: &[String]) -> Result<(), ObjectError>;
    /// `prefix` is empty or ends in `/`; `token` is the previous page's `next`.
    async fn list(&self, prefix: &str, token: Option<String>) -> Result<ObjectPage, ObjectError>;
    /// Fails while the store knows that it cannot write, as on a full disk. It calls no service.
    async fn check_writable(&self) -> Result<(), ObjectError> {
        Ok(())
    }
}
