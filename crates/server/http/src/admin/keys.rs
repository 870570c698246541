//! Routes that manage API keys, and make tokens of them.

use axum::response::Response;
use wadi_api::Result;
use wadi_api::key::NewKey;

use crate::call::Call;
use crate::{listing, reply};

pub(super) async fn list(call: Call) -> Result<Response> {
    Ok(listing::page(&call, "keys", &call.permit_keys()?.list().await?, |key| &key.name))
}

pub(super) async fn create(call: Call) -> Result<Response> {
    let keys = call.permit_keys()?;
    let new: NewKey = call.json()?;
    call.caller.require_to_grant(&new)?;
    Ok(reply::created(&keys.create(&new).await?))
}

pub(super) async fn revoke(call: Call) -> Result<Response> {
    call.permit_keys()?.revoke(call.param("name")).await.map(|()| reply::no_content())
}

pub(super) async fn make_token(call: Call) -> Result<Response> {
    Ok(reply::created(&call.caller.make_token(&call.json()?, call.app.now_ms())?))
}
