//! The triggers' two functions. The one that is given a worker's name is the dispatcher, and the other is the worker.

mod dispatcher;

use std::sync::Arc;

use wadi_groups::trigger::{TriggerRef, Worker};
use wadi_lambda::{Error, Instance, optional};
use wadi_targets::Targets;

use crate::dispatcher::{Dispatcher, Event};

#[tokio::main]
async fn main() -> Result<(), Error> {
    let instance = Instance::start().await?;
    if let Some(worker) = optional("WADI_TRIGGER_WORKER") {
        let dispatcher = Dispatcher::new(&instance, worker);
        let job = move |event: Option<Event>, _| {
            let dispatcher = dispatcher.clone();
            async move { dispatcher.handle(event.unwrap_or_default()).await }
        };
        return instance.handle(job).await;
    }
    let allowed = instance.trigger_targets();
    let worker = Worker::new(instance.log.clone(), Arc::new(Targets::new(&instance.aws, &allowed)), allowed);
    let job = move |trigger: TriggerRef, until_ms| {
        let worker = worker.clone();
        async move { worker.run(&trigger, until_ms).await }
    };
    instance.handle(job).await
}
