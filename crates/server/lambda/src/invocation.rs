//! What surrounds every invocation: its id in the logs, its deadline, and its metrics.

use std::panic::AssertUnwindSafe;

use futures::FutureExt;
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
    /// Managed Instances do not stop a function that runs over, so this does.
    pub(crate) async fn invoke<T>(&self, context: &Context, work: impl Future<Output = Result<T>>) -> Result<T> {
        let env = self.log().env();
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
