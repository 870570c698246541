//! What surrounds every invocation: its id in the logs, its deadline, and its metrics.

use std::panic::AssertUnwindSafe;

use futures::{FutureExt, TryFutureExt};
use lambda_runtime::Context;
use tracing::Instrument;
use wadi_api::{Code, Error, Result};

use crate::Instance;

/// Left at the end of a function's time, to write metrics and send a reply.
const REPLY_MS: i64 = 1_000;

pub fn deadline_ms(context: &Context) -> i64 {
    i64::try_from(context.deadline).unwrap_or(i64::MAX) - REPLY_MS
}

impl Instance {
    async fn check_deployment(&self) -> Result<()> {
        let checked = match self.config.format_level {
            Some(level) => self.log.store_grace().and_then(|_| self.log.raise_format_level(level)).await,
            None => self.log.deployment().await,
        };
        checked.map(drop).map_err(|error| match error.code {
            Code::Conflict | Code::Invalid => Error::new(Code::Internal, error.detail),
            // The caller is not yet known, so it does not get the stores' own words.
            code => {
                tracing::error!(%error, "cannot check the deployment");
                Error::new(code, "this function cannot read its stores just now; its log says why")
            }
        })
    }

    /// Managed Instances do not stop a function that runs over, so this does.
    pub(crate) async fn invoke<T>(&self, context: &Context, work: impl Future<Output = Result<T>>) -> Result<T> {
        let env = self.log.env();
        let work = async {
            self.check_deployment().await.map_err(Error::not_written)?;
            work.await
        };
        let guarded = async {
            let outcome = match env.until(deadline_ms(context), AssertUnwindSafe(work).catch_unwind()).await {
                Some(Ok(outcome)) => outcome,
                Some(Err(_)) => Err(Error::new(Code::Internal, "the function panicked").maybe_written()),
                None => Err(Error::unavailable("the function ran out of time").maybe_written()),
            };
            match &outcome {
                Err(error) if error.code.status() < 500 => tracing::info!(code = error.code.name(), "{error}"),
                Err(error) => tracing::error!(code = error.code.name(), "{error}"),
                Ok(_) => {}
            }
            outcome
        };
        let outcome = guarded.instrument(tracing::error_span!("invocation", request_id = context.request_id)).await;
        self.metrics.flush(env.now_ms());
        outcome
    }
}
