//! Compare-and-set on table items.
//!
//! Each write gives its item a random revision, so a write that lands late or twice finds its condition false.

use std::ops::Deref;

use wadi_api::{Code, Error, Result};
use wadi_core::Backoff;
use wadi_core::env::{Env, Metric};
use wadi_core::format::Stored;
use wadi_core::store::{Action, Condition, Item, Key, TableError};

const REVISION: &str = "r";
const TRIES: u32 = 40;

/// An item as it was read. One that was absent has the default value.
#[derive(Clone, Debug)]
pub struct Seen<T> {
    pub key: Key,
    pub value: T,
    revision: Option<i64>,
}

impl<T> Deref for Seen<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T: Stored + Default> Seen<T> {
    pub fn absent(key: Key) -> Self {
        Self { key, value: T::default(), revision: None }
    }

    pub fn parse(key: Key, item: &Item) -> Result<Self> {
        let revision = item.number(REVISION).ok_or_else(|| Error::damaged(&key, "it has no revision"))?;
        Ok(Self { value: T::from_item(&key, item)?, key, revision: Some(revision) })
    }

    pub async fn read(env: &Env, key: Key) -> Result<Self> {
        match env.get_item(&key).await? {
            Some(item) => Self::parse(key, &item),
            None => Ok(Self::absent(key)),
        }
    }

    pub fn exists(&self) -> bool {
        self.revision.is_some()
    }

    fn is_unchanged(&self) -> Condition {
        self.revision.map_or(Condition::Absent, |revision| Condition::Equals(REVISION, revision.into()))
    }

    /// Takes on `value`, and gives the write that makes it so.
    pub fn replace(&mut self, env: &Env, value: T) -> Action {
        let (condition, revision) = (self.is_unchanged(), (env.random.next_u64() >> 1) as i64);
        (self.value, self.revision) = (value, Some(revision));
        Action::Put(self.key.clone(), self.value.to_item().with(REVISION, revision), condition)
    }

    pub fn delete(&self) -> Action {
        Action::Delete(self.key.clone(), self.is_unchanged())
    }
}

/// The patience of one operation that reads, decides and writes until it has its way.
pub struct Tries<'a> {
    env: &'a Env,
    backoff: Backoff,
    left: u32,
}

impl<'a> Tries<'a> {
    pub fn new(env: &'a Env) -> Self {
        Self { env, backoff: Backoff::new(10, 400), left: TRIES }
    }

    pub fn used(&self) -> u32 {
        TRIES - self.left
    }

    /// Waits before the next try, or gives up.
    pub async fn pause(&mut self) -> Result<()> {
        let busy = || Error::new(Code::Overloaded, "too many calls are changing the same state at once");
        self.left = self.left.checked_sub(1).ok_or_else(busy)?;
        self.backoff.pause(self.env).await;
        Ok(())
    }

    /// Writes all or none, and pauses if it gives `false`. Then the write may still have happened: read again.
    pub async fn write(&mut self, actions: Vec<Action>) -> Result<bool> {
        let written = write(self.env, actions).await?;
        if !written {
            self.pause().await?;
        }
        Ok(written)
    }
}

/// Whether the actions are known to have taken effect.
pub async fn write(env: &Env, actions: Vec<Action>) -> Result<bool> {
    let outcome = match &actions[..] {
        [] => Ok(()),
        [Action::Put(key, item, condition)] => {
            match env.retry(|| env.table.put(key, item.clone(), condition.clone())).await {
                Err(TableError::ConditionFailed(Some(found))) if found == *item => Ok(()),
                outcome => outcome,
            }
        }
        _ => env.table.transact(actions).await,
    };
    match outcome {
        Ok(()) => Ok(true),
        Err(error @ TableError::Refused(_)) => Err(error.into()),
        Err(error) => {
            if Error::from(error).code == Code::Overloaded {
                env.metrics.record(Metric::Throttles, 1.0);
            }
            Ok(false)
        }
    }
}
