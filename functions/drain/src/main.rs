use wadi_intake::{Drain, Event};
use wadi_lambda::{Error, Instance, optional};

#[tokio::main]
async fn main() -> Result<(), Error> {
    let instance = Instance::start().await?;
    let drain = Drain::new(instance.log.clone(), optional("WADI_INTAKE_TOPIC"));
    let job = move |event: Event, _| {
        let drain = drain.clone();
        async move { Ok(drain.run(&event).await) }
    };
    instance.handle(job).await
}
