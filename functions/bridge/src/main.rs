//! The bridge function.

use std::sync::Arc;

use wadi_bridge::{Bridge, Event, Options};
use wadi_kinesis::Kinesis;
use wadi_lambda::{Error, Instance, required};

#[tokio::main]
async fn main() -> Result<(), Error> {
    let instance = Instance::start().await?;
    let stream = Kinesis::new(&instance.aws, &required("WADI_STREAM")?);
    let bridge = Bridge::new(instance.log.clone(), Arc::new(stream), Options::default());
    let job = move |event: Option<Event>, until_ms| {
        let bridge = bridge.clone();
        async move { bridge.handle(event.unwrap_or_default(), until_ms).await }
    };
    instance.handle(job).await
}
