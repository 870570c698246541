//! Writes that are marked async.

use axum::response::Response;
use http::{HeaderValue, StatusCode};
use wadi_api::Result;
use wadi_api::produce::{Accepted, Append};
use wadi_core::Log;

use crate::call::Call;
use crate::{body, reply};

pub(super) const QUERY: &[&str] = &["async"];
/// From RFC 7240.
const PREFERENCE: &str = "respond-async";

pub(super) fn is_async(call: &Call) -> Result<bool> {
    let lists = call.headers().get_all("prefer").iter().flat_map(|value| value.to_str());
    let is_preferred =
        lists.flat_map(|list| list.split(',')).any(|one| body::essence(one).eq_ignore_ascii_case(PREFERENCE));
    Ok(call.query("async", "true or false")?.unwrap_or(is_preferred))
}

/// The reply, if the write is async and the intake has taken it.
pub(super) async fn offer(call: &Call, log: &Log, append: &Append) -> Result<Option<Response>> {
    let (true, Some(intake)) = (is_async(call)?, &call.app.config.intake) else { return Ok(None) };
    Ok(wadi_intake::accept(log, &**intake, append).await?.map(|count| {
        let mut response = reply::of(StatusCode::ACCEPTED, reply::JSON, reply::to_json(&Accepted::new(count)));
        response.headers_mut().insert("preference-applied", HeaderValue::from_static(PREFERENCE));
        response
    }))
}
