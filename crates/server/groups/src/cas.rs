//! Reading, deciding and writing, again and again until the write holds.

use wadi_api::{Code, Error, Result};
use wadi_core::Backoff;
use wadi_core::env::Env;
use wadi_core::store::{Action, StoreError};

const TRIES: u32 = 40;

/// The attempts of one operation.
pub struct CasRetry<'a> {
    env: &'a Env,
    backoff: Backoff,
    left: u32,
}

impl<'a> CasRetry<'a> {
    pub fn new(env: &'a Env) -> Self {
        Self { env, backoff: Backoff::new(10, 400), left: TRIES }
    }

    pub fn used(&self) -> u32 {
        TRIES - self.left
    }

    /// After a try that seemed to fail, that very try may be the cause of `error`.
    pub fn doubt(&self, error: Error) -> Error {
        if self.used() > 0 { error.maybe_written() } else { error }
    }

    /// Waits before the next try, or gives up.
    pub async fn pause(&mut self) -> Result<()> {
        let busy = || Error::new(Code::Overloaded, "too many calls are changing the same state at once");
        self.left = self.left.checked_sub(1).ok_or_else(busy)?;
        self.env.pause(&mut self.backoff).await;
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
    match env.compare_and_set(&actions).await {
        Err(error) if error.is_transient() => Ok(false),
        outcome => Ok(outcome?),
    }
}
