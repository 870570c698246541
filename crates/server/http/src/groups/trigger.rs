//! A trigger's routes.

use axum::response::Response;
use wadi_api::trigger::{TriggerOptions, TriggerStatus};
use wadi_api::{Error, Result};
use wadi_groups::trigger::{Trigger, Triggers};

use super::{permit, permit_topics};
use crate::access::Action;
use crate::call::Call;
use crate::{listing, reply};

/// The trigger, if the caller may consume its topic. Its errors can quote records, and its target receives them.
async fn open(call: &Call) -> Result<(Triggers, Trigger)> {
    let (service, name) = permit(call, "trigger", Triggers::new)?;
    let trigger = service
        .get(name)
        .await
        .map_err(|error| if call.head.method.is_safe() { error } else { Error::not_written(error) })?;
    call.permit(Action::Consume, [trigger.config.topic.as_str()])?;
    Ok((service, trigger))
}

pub(super) async fn list(call: Call) -> Result<Response> {
    let service = Triggers::new(call.permit_anyone().clone());
    let is_wanted = |name: &str| listing::is_due(&call, name) && call.caller.may(Action::Group, name);
    let mut triggers: Vec<TriggerStatus> = service.list(is_wanted).await?;
    triggers.retain(|trigger| call.caller.may(Action::Consume, &trigger.config.topic));
    Ok(listing::page(&call, "triggers", &triggers, |trigger| &trigger.name))
}

pub(super) async fn describe(call: Call) -> Result<Response> {
    let (service, trigger) = open(&call).await?;
    Ok(reply::json(&service.describe(&trigger).await?))
}

pub(super) async fn create(call: Call) -> Result<Response> {
    let (service, name) = permit(&call, "trigger", Triggers::new)?;
    let options: TriggerOptions = call.json()?;
    call.permit(Action::Consume, options.topic.as_deref())?;
    let may_produce = |topic: &str| permit_topics(&call, Action::Produce, [topic]);
    let (status, is_new) = service.create(name, &options, &call.app.config.trigger_targets, may_produce).await?;
    Ok(if is_new { reply::created(&status) } else { reply::json(&status) })
}

pub(super) async fn alter(call: Call) -> Result<Response> {
    let (service, trigger) = open(&call).await?;
    let options: TriggerOptions = call.json()?;
    let may_produce = |topic: &str| permit_topics(&call, Action::Produce, [topic]);
    Ok(reply::json(&service.alter(&trigger, &options, &call.app.config.trigger_targets, may_produce).await?))
}

pub(super) async fn redrive(call: Call) -> Result<Response> {
    let (service, trigger) = open(&call).await?;
    Ok(reply::json(&service.redrive(&trigger).await?))
}

pub(super) async fn delete(call: Call) -> Result<Response> {
    let (service, trigger) = open(&call).await?;
    service.delete(&trigger).await?;
    Ok(reply::no_content())
}
