//! What stands before the routes: health, metrics, and the answers of a server that is full or stopping.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use axum::body::Body;
use axum::extract::{MatchedPath, Request, State};
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use futures::StreamExt;
use serde_json::json;
use tokio_util::sync::CancellationToken;
use wadi_api::{Code, Error};

use super::metrics::Prometheus;

/// The routes that can wait for records.
const LONG_POLLS: [(&str, &str); 5] = [
    ("POST", "/v1/fetch"),
    ("GET", "/v1/topics/{topic}/partitions/{partition}/records"),
    ("GET", "/v1/topics/{topic}/events"),
    ("POST", "/v1/groups/{group}/poll"),
    ("POST", "/v1/queues/{queue}/receive"),
];
/// What a stopping server gives them, so that one which has found records delivers them.
const LAST_CALL: Duration = Duration::from_secs(1);
const RETRY_AFTER_MS: u64 = 250;

pub struct Front {
    pub metrics: Arc<Prometheus>,
    pub stopping: CancellationToken,
    pub has_tls: bool,
    /// Whether the table answered when it was last checked.
    pub is_ready: AtomicBool,
}

impl Front {
    pub fn around(self: &Arc<Self>, routes: Router) -> Router {
        self.with_probes(routes.layer(from_fn_with_state(self.clone(), pass)))
    }

    /// For connections past the limit. A full server still shows its health and metrics.
    pub fn overflow(self: &Arc<Self>) -> Router {
        self.with_probes(Router::new().fallback(async |body: Body| {
            // A caller that is cut off in mid-send never sees the reply.
            let mut chunks = body.into_data_stream();
            while let Some(Ok(_)) = chunks.next().await {}
            try_again(Error::new(Code::Overloaded, "this server has all the connections that it allows").not_written())
        }))
    }

    fn with_probes(self: &Arc<Self>, routes: Router) -> Router {
        let probes = Router::new().route("/health", get(health)).route("/metrics", get(metrics));
        self.metrics.count(routes, "http").merge(probes.with_state(self.clone()))
    }
}

/// Anyone may ask, so it calls no store.
async fn health(State(front): State<Arc<Front>>) -> (StatusCode, &'static str) {
    match (front.stopping.is_cancelled(), front.is_ready.load(Ordering::Relaxed)) {
        (true, _) => (StatusCode::SERVICE_UNAVAILABLE, "stopping\n"),
        (false, false) => (StatusCode::SERVICE_UNAVAILABLE, "cannot read the table\n"),
        (false, true) => (StatusCode::OK, "ok\n"),
    }
}

async fn metrics(State(front): State<Arc<Front>>) -> impl IntoResponse {
    ([(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], front.metrics.text())
}

async fn pass(State(front): State<Arc<Front>>, mut request: Request, next: Next) -> Response {
    if front.has_tls {
        // Discovery takes its URLs' scheme from this.
        request.headers_mut().insert("x-forwarded-proto", HeaderValue::from_static("https"));
    }
    let route = request.extensions().get::<MatchedPath>().map_or("", MatchedPath::as_str);
    if !LONG_POLLS.contains(&(request.method().as_str(), route)) {
        return next.run(request).await;
    }
    let time_is_up = async {
        front.stopping.cancelled().await;
        tokio::time::sleep(LAST_CALL).await;
    };
    let response = tokio::select! {
        response = next.run(request) => response,
        () = time_is_up => return try_again(Error::unavailable("this server is stopping")),
    };
    if response.headers().get(header::CONTENT_TYPE).is_none_or(|media| media != "text/event-stream") {
        return response;
    }
    // Each chunk is whole events, and the reader comes back with the last one's id.
    response.map(|body| Body::from_stream(body.into_data_stream().take_until(front.stopping.clone().cancelled_owned())))
}

fn try_again(error: Error) -> Response {
    let status = StatusCode::from_u16(error.code.status()).unwrap_or(StatusCode::SERVICE_UNAVAILABLE);
    let mut problem = json!(error.with(|facts| facts.retry_after_ms = Some(RETRY_AFTER_MS)));
    problem["type"] = "about:blank".into();
    (problem["title"], problem["status"]) = (status.canonical_reason().into(), status.as_u16().into());
    let headers = [(header::CONTENT_TYPE, "application/problem+json"), (header::RETRY_AFTER, "1")];
    (status, headers, Json(problem)).into_response()
}

#[cfg(test)]
mod tests {
    use tokio::sync::Semaphore;

    use super::*;

    #[test]
    fn each_long_poll_names_exactly_one_route() {
        for poll in LONG_POLLS {
            let routes =
                wadi_http::route_table().into_iter().filter(|(method, path, _)| (method.as_str(), *path) == poll);
            assert_eq!(routes.count(), 1, "{poll:?}");
        }
    }

    #[tokio::test]
    async fn health_fails_without_the_table_and_while_stopping() {
        let metrics = Arc::new(Prometheus::new(Arc::new(Semaphore::new(1))));
        let front = Arc::new(Front { metrics, stopping: Default::default(), has_tls: false, is_ready: false.into() });
        assert_eq!(health(State(front.clone())).await.0, 503);
        front.is_ready.store(true, Ordering::Relaxed);
        assert_eq!(health(State(front.clone())).await.0, 200);
        front.stopping.cancel();
        assert_eq!(health(State(front)).await.0, 503);
    }
}
