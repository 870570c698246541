//! The fetch function.

mod events;
mod request;
mod share;
mod write;

use axum::response::Response;
use http::{Method, StatusCode};
use wadi_api::fetch::FetchRequest;
use wadi_api::{Result, frame};

use crate::access::Action;
use crate::call::Call;
use crate::reply;
use crate::routes::Routes;
use write::{Shape, fetched};
pub(crate) use write::{open_partition, write_error};

pub(crate) fn routes() -> Routes {
    let one_query = &["offset", "timestamp", "max_records", "max_bytes", "wait_ms", "format"];
    Routes::default()
        .read(Method::GET, "/v1/topics/{topic}/partitions/{partition}/records", one_query, one)
        .read(Method::POST, "/v1/fetch", &[], many)
        .read(Method::GET, "/v1/topics/{topic}/offsets", &[], offsets)
        .read(Method::GET, "/v1/topics/{topic}/events", &["partitions", "from", "format", "wait_ms"], events::events)
}

async fn one(call: Call) -> Result<Response> {
    let log = call.permit(Action::Consume, [call.param("topic")])?;
    let (request, format) = request::from_query(&call)?;
    let replies = log.fetch(&request).await?;
    let read = replies[0].result.as_ref().map_err(Clone::clone)?;
    let shape = Shape::of(&request, format);
    if call.accepts_frames() {
        return Ok(fetched(&call, replies, shape, &frame::Plain {}));
    }
    Ok(reply::of(StatusCode::OK, reply::JSON, write::one_partition(&replies[0], read, shape)?))
}

async fn many(call: Call) -> Result<Response> {
    let (request, format): (FetchRequest, _) = request::from_body(&call)?;
    let log = call.permit(Action::Consume, request.partitions.iter().map(|one| one.topic.as_str()))?;
    let replies = log.fetch(&request).await?;
    Ok(fetched(&call, replies, Shape::of(&request, format), &frame::Plain {}))
}

async fn offsets(call: Call) -> Result<Response> {
    let topic = call.param("topic");
    Ok(reply::json(&call.permit(Action::Consume, [topic])?.describe_topic(topic).await?))
}
