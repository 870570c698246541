//! A queue's routes.

use axum::response::Response;
use http::StatusCode;
use wadi_api::Result;
use wadi_api::json::{write_record_fields, write_text};
use wadi_api::queue::{Delivered, QueueOptions, Receive, SettleOptions};
use wadi_groups::{Queue, Queues};

use super::{permit, permit_topics};
use crate::access::Action;
use crate::call::Call;
use crate::{listing, reply};

pub(super) async fn list(call: Call) -> Result<Response> {
    let service = Queues::new(call.permit_anyone().clone());
    let is_wanted = |name: &str| listing::is_due(&call, name) && call.caller.may(Action::Group, name);
    Ok(listing::page(&call, "queues", &service.list(is_wanted).await?, |queue| &queue.summary.name))
}

pub(super) async fn describe(call: Call) -> Result<Response> {
    let (service, name) = permit(&call, "queue", Queues::new)?;
    Ok(reply::json(&service.status(&service.get(name).await?).await?))
}

pub(super) async fn put(call: Call) -> Result<Response> {
    let (service, name) = permit(&call, "queue", Queues::new)?;
    let settings: QueueOptions = call.json()?;
    call.permit(Action::Consume, [settings.topic.as_str()])?;
    let may_produce = |topic: &str| permit_topics(&call, Action::Produce, [topic]);
    let (queue, is_new) = service.put_with(name, &settings, may_produce).await?;
    Ok(if is_new { reply::created(&queue.status()) } else { reply::json(&queue.status()) })
}

pub(super) async fn delete(call: Call) -> Result<Response> {
    let (service, name) = permit(&call, "queue", Queues::new)?;
    service.delete(name).await?;
    Ok(reply::no_content())
}

/// The queue, if the caller may consume its topic.
async fn open(call: &Call, service: &Queues, name: &str) -> Result<Queue> {
    let queue = service.get(name).await.map_err(wadi_api::Error::not_written)?;
    call.permit(Action::Consume, [queue.topic()])?;
    Ok(queue)
}

pub(super) async fn receive(call: Call) -> Result<Response> {
    let (service, name) = permit(&call, "queue", Queues::new)?;
    let receive: Receive = call.json()?;
    let queue = open(&call, &service, name).await?;
    let mut out = b"{\"records\":[".to_vec();
    let (records, more) = service.receive_with_more(&queue, &receive).await?;
    for (index, delivered) in records.iter().enumerate() {
        let Delivered { partition, record, deliveries, receipt } = delivered;
        out.extend_from_slice(if index == 0 { b"{\"topic\":" } else { b",{\"topic\":" });
        write_text(&mut out, queue.topic());
        let fields = format!(r#","partition":{partition},"deliveries":{deliveries},"receipt":"{receipt}","#);
        out.extend_from_slice(fields.as_bytes());
        write_record_fields(&mut out, &record.into(), receive.format);
        out.push(b'}');
    }
    let lock_ms = receive.lock_ms.unwrap_or(queue.summary().lock_ms);
    out.extend_from_slice(format!("],\"lock_ms\":{lock_ms},\"more\":{more}}}\n").as_bytes());
    // The records are locked by now, so this reply is never refused for want of memory.
    let pace_ms = call.permit_anyone().shortest_pace_ms([queue.topic()]).await;
    Ok(reply::paced(reply::of(StatusCode::OK, reply::JSON, out), pace_ms))
}

pub(super) async fn settle(call: Call) -> Result<Response> {
    let (service, name) = permit(&call, "queue", Queues::new)?;
    let settle: SettleOptions = call.json()?;
    Ok(reply::json(&service.settle_with(&open(&call, &service, name).await?, &settle).await?))
}

pub(super) async fn redrive(call: Call) -> Result<Response> {
    let (service, name) = permit(&call, "queue", Queues::new)?;
    Ok(reply::json(&service.redrive(&open(&call, &service, name).await?).await?))
}
