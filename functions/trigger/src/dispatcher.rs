//! Starts workers, and waits for none: the table's stream waits for this function.

use std::time::Duration;

use aws_sdk_lambda::error::DisplayErrorContext;
use aws_sdk_lambda::primitives::Blob;
use aws_sdk_lambda::types::InvocationType;
use aws_sdk_lambda::{Client, config};
use serde::Deserialize;
use serde_json::{Value, json};
use wadi_api::{Error, Result};
use wadi_core::concurrently;
use wadi_core::journal::NOTIFY;
use wadi_groups::trigger::{TriggerRef, Triggers};
use wadi_lambda::Instance;

const INVOKE_TIME: Duration = Duration::from_secs(3);

/// A batch from the table's stream, or anything else for the schedule.
#[derive(Default, Deserialize)]
pub struct Event {
    #[serde(rename = "Records")]
    records: Option<Vec<Value>>,
}

#[derive(Clone)]
pub struct Dispatcher {
    triggers: Triggers,
    lambda: Client,
    worker: String,
}

impl Dispatcher {
    /// The SDK's retries stay on, since a worker that is started twice does no harm.
    pub fn new(instance: &Instance, worker: String) -> Self {
        let timeouts = config::timeout::TimeoutConfig::builder().operation_attempt_timeout(INVOKE_TIME).build();
        let lambda = Client::from_conf(config::Builder::from(&instance.aws).timeout_config(timeouts).build());
        Self { triggers: Triggers::new(instance.log.clone()), lambda, worker }
    }

    /// Gives the triggers that it started. After an error, Lambda sends the batch again.
    pub async fn handle(&self, event: Event) -> Result<Vec<TriggerRef>> {
        let topic = |record: &Value| record["dynamodb"]["NewImage"][NOTIFY]["S"].as_str().map(String::from);
        let due = match event.records {
            Some(records) => self.triggers.woken(&records.iter().filter_map(topic).collect()).await?,
            None => self.triggers.scheduled().await?,
        };
        let starts: Vec<_> = due.iter().map(|trigger| self.start(trigger)).collect();
        concurrently(32, starts).await.into_iter().collect::<Result<()>>()?;
        Ok(due)
    }

    async fn start(&self, trigger: &TriggerRef) -> Result<()> {
        let invoke = self.lambda.invoke().function_name(&self.worker).invocation_type(InvocationType::Event);
        invoke.payload(Blob::new(json!(trigger).to_string())).send().await.map(drop).map_err(|error| {
            Error::unavailable(format!("cannot start a worker for {:?}: {}", trigger.name, DisplayErrorContext(error)))
        })
    }
}
