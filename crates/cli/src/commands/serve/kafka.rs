//! The gateway's way to the routes: a call within the process, which checks the client's key like any other.

use async_trait::async_trait;
use axum::Router;
use axum::body::{Body, to_bytes};
use axum::http::{Request, Response};
use bytes::Bytes;
use tower::ServiceExt;
use wadi_client::transport::{Transport, TransportError};
use wadi_client::{Client, Endpoints};
use wadi_core::Log;
use wadi_gateway::Access;

use super::read_ahead::ReadAhead;

/// Nothing connects to it.
const URL: &str = "http://localhost";

#[derive(Clone)]
struct InProcess {
    routes: Router,
    read_ahead: ReadAhead,
}

pub fn access(routes: Router, log: Log) -> Access {
    let transport = InProcess { routes, read_ahead: ReadAhead::new(log) };
    Access::sasl(move |key| {
        Client::builder(URL).endpoints(Endpoints::all_at(URL)).key(key).transport(transport.clone()).build()
    })
}

#[async_trait]
impl Transport for InProcess {
    async fn send(&self, request: Request<Bytes>) -> Result<Response<Bytes>, TransportError> {
        let is_fetch = request.uri().path() == "/v1/fetch";
        let Ok(response) = self.routes.clone().oneshot(request.map(Body::from)).await;
        let (head, body) = response.into_parts();
        let body = to_bytes(body, usize::MAX).await.map_err(|error| TransportError::NoReply(error.to_string()))?;
        if is_fetch && head.status.is_success() {
            self.read_ahead.after(&body);
        }
        Ok(Response::from_parts(head, body))
    }
}
