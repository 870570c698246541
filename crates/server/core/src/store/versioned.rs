//! Compare-and-set on table items.
//!
//! Each write gives its item a random revision, so a write that lands late or twice finds its condition false.

use std::ops::Deref;

use wadi_api::{Error, Result};

use super::{Action, Cancellation, Condition, Item, Key, StoreError, TableError};
use crate::env::Env;
use crate::format::Stored;

/// An item as it was read. One that was absent has the default value.
#[derive(Clone, Debug)]
pub struct Versioned<T> {
    pub key: Key,
    pub value: T,
    revision: Option<i64>,
}

impl<T> Deref for Versioned<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T: Stored + Default> Versioned<T> {
    pub fn absent(key: Key) -> Self {
        Self { key, value: T::default(), revision: None }
    }

    pub fn parse(key: Key, item: Option<&Item>) -> Result<Self> {
        let Some(item) = item else { return Ok(Self::absent(key)) };
        let revision = item.number(T::REVISION).ok_or_else(|| Error::damaged(&key, "it has no revision"))?;
        Ok(Self { value: T::from_item(&key, item)?, key, revision: Some(revision) })
    }

    pub async fn read(env: &Env, key: Key) -> Result<Self> {
        let item = env.get_item(&key).await?;
        Self::parse(key, item.as_ref())
    }

    pub fn exists(&self) -> bool {
        self.revision.is_some()
    }

    fn is_unchanged(&self) -> Condition {
        self.revision.map_or(Condition::Absent, |revision| Condition::Equals(T::REVISION, revision.into()))
    }

    /// Takes on `value`, and gives the write that makes it so.
    pub fn replace(&mut self, env: &Env, value: T) -> Action {
        self.replace_with(env, value, Item::default())
    }

    /// The same, for an item with other attributes too.
    pub fn replace_with(&mut self, env: &Env, value: T, mut attributes: Item) -> Action {
        let (condition, revision) = (self.is_unchanged(), (env.random.next_u64() >> 1) as i64);
        attributes.0.extend(value.to_item().with(T::REVISION, revision).0);
        (self.value, self.revision) = (value, Some(revision));
        Action::Put(self.key.clone(), attributes, condition)
    }

    pub fn delete(&self) -> Action {
        Action::Delete(self.key.clone(), self.is_unchanged())
    }
}

impl Env {
    /// Writes all of the actions or none. `false` means that a condition failed.
    ///
    /// That can be the work of this call's own first attempt, which is recognised by the first action's item. So if
    /// the first action is a conditional put, its item must hold something random. Otherwise, read again on `false`.
    pub async fn compare_and_set(&self, actions: &[Action]) -> Result<bool, TableError> {
        let outcome = match actions {
            [] => Ok(()),
            [Action::Put(key, item, condition)] => {
                self.retry(|| self.table.put(key, item.clone(), condition.clone())).await
            }
            _ => self.retry(|| self.table.transact(actions.to_vec())).await,
        };
        let found = match outcome {
            Ok(()) => return Ok(true),
            Err(TableError::ConditionFailed(found)) => found,
            Err(ref error @ TableError::Cancelled(ref reasons)) if !error.is_transient() => match reasons.first() {
                Some(Cancellation::ConditionFailed(found)) => found.clone(),
                _ => None,
            },
            Err(error) => return Err(error),
        };
        Ok(matches!(&actions[0], Action::Put(_, item, _) if found.as_ref() == Some(item)))
    }
}
