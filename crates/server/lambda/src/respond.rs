//! Events whose sender waits for a response that is sent apart from the invocation.

use std::sync::Arc;

use lambda_runtime::{Diagnostic, LambdaEvent, service_fn};
use serde::de::DeserializeOwned;
use wadi_api::Result;

use crate::{Error, Instance};

/// Kept from the job's time, for the response.
const RESPONSE_MS: u64 = 12_000;

impl Instance {
    /// Gives `job` each event, and `respond` the outcome, even if the stores are unusable or the job panics or runs over.
    ///
    /// The invocation fails only if `respond` does, and Lambda then repeats it.
    pub async fn handle_and_respond<Event, Output, Job, Response>(
        self,
        job: impl Fn(Event) -> Job + Send + Sync + 'static,
        respond: impl Fn(Event, Result<Output>) -> Response + Send + Sync + 'static,
    ) -> Result<(), Error>
    where
        Event: DeserializeOwned + Clone + Send + 'static,
        Output: Send + 'static,
        Job: Future<Output = Result<Output>> + Send,
        Response: Future<Output = Result<()>> + Send,
    {
        let shared = Arc::new((self, job, respond));
        let handler = service_fn(move |LambdaEvent { payload, mut context }: LambdaEvent<Event>| {
            let shared = shared.clone();
            async move {
                let (instance, job, respond) = &*shared;
                context.deadline = context.deadline.saturating_sub(RESPONSE_MS);
                let event = payload.clone();
                let outcome = instance.invoke(&context, async { job(event).await }).await;
                let responded = respond(payload, outcome).await;
                responded
                    .map_err(|error| Diagnostic { error_type: error.code.name().into(), error_message: error.detail })
            }
        });
        lambda_runtime::run_concurrent(handler).await
    }
}
