//! What happens to every request, whatever its route: an id, authentication, limits, a log line.

use std::collections::BTreeMap;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::Request;
use axum::response::Response;
use futures::FutureExt;
use http::request::Parts;
use http::{HeaderValue, Method, header};
use tracing::Instrument;
use wadi_api::{Code, Error, Result, Written};
use wadi_core::Log;

use crate::access::TOKEN;
use crate::call::{App, Call, quote};
use crate::routes::Route;
use crate::{Config, RequestId, body, cors, problem, reply};

pub(crate) const VERSION: &str = env!("CARGO_PKG_VERSION");

pub(crate) fn with_health(routes: Vec<Route>) -> impl Iterator<Item = Route> {
    routes.into_iter().chain([Route::new(Method::GET, "/v1/health", health)])
}

async fn health(call: Call) -> Result<Response> {
    let (app, env) = (&call.app, call.permit_anyone().env());
    env.table.check_writable().await?;
    env.objects.check_writable().await.map_err(|error| Error::unavailable(error.to_string()))?;
    Ok(reply::json(&serde_json::json!({"function": app.function, "version": VERSION, "now_ms": app.now_ms()})))
}

pub(crate) fn router(function: &'static str, routes: Vec<Route>, log: Log, config: Config) -> Router {
    let app = Arc::new(App::new(function, log, config));
    let mut paths: BTreeMap<&str, Vec<Route>> = BTreeMap::new();
    with_health(routes).for_each(|route| paths.entry(route.path).or_default().push(route));
    let handler = |routes: Vec<Route>| {
        let (app, routes) = (app.clone(), Arc::<[Route]>::from(routes));
        move |request: Request| serve(app.clone(), routes.clone(), request)
    };
    let router = Router::new().fallback(handler(Vec::new()));
    paths.into_iter().fold(router, |router, (path, routes)| router.route(path, axum::routing::any(handler(routes))))
}

/// `routes` are those of the request's path.
async fn serve(app: Arc<App>, routes: Arc<[Route]>, request: Request) -> Response {
    let (head, body) = request.into_parts();
    let started_ms = app.now_ms();
    let id = head.extensions.get::<RequestId>().map_or_else(|| format!("{:016x}", app.random()), |id| id.0.clone());
    let span = tracing::info_span!("request", request_id = %id, key = tracing::field::Empty);
    let method = if head.method == Method::HEAD { &Method::GET } else { &head.method };
    let route = routes.iter().find(|route| route.method == method);
    let origin = cors::allowed_origin(&app.config.cors_origins, &head.headers);
    let style = problem::Style::of(head.uri.path());

    let answered = match origin {
        Some(_) if cors::is_preflight(&head) => Ok(cors::preflight()),
        _ => answer(&app, &routes, route, &id, head, body).instrument(span.clone()).await,
    };
    let code = answered.as_ref().err().map(|error| error.code.name());
    let mut response = answered.unwrap_or_else(|error| problem::render(error, &id, style));

    let status = response.status();
    let headers = response.headers_mut();
    if status == http::StatusCode::METHOD_NOT_ALLOWED {
        headers.extend(HeaderValue::try_from(methods(&routes)).ok().map(|methods| (header::ALLOW, methods)));
    }
    if let Ok(id) = HeaderValue::try_from(id) {
        headers.insert("x-request-id", id);
    }
    headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    origin.into_iter().for_each(|origin| cors::allow(headers, origin));

    // Paths and error details can quote what the caller sent, so the log has only the route's pattern and the code.
    let (method, route) = (route.map(|route| route.method.as_str()), routes.first().map(|route| route.path));
    let (failed, status, ms) = (status.is_server_error(), status.as_u16(), app.now_ms() - started_ms);
    span.in_scope(|| match failed {
        true => tracing::error!(method, route, status, code, ms, "failed"),
        false => tracing::info!(method, route, status, code, ms, "answered"),
    });
    response
}

async fn answer(
    app: &Arc<App>,
    routes: &[Route],
    route: Option<&Route>,
    id: &str,
    head: Parts,
    mut body: Body,
) -> Result<Response> {
    let writes = route.map_or(!head.method.is_safe(), |route| route.writes);
    let sends_unasked = !head.headers.contains_key(header::EXPECT);
    let admitted = async {
        let caller = app.admit(&head, route.is_some_and(|route| route.query.contains(&TOKEN))).await?;
        tracing::Span::current().record("key", caller.key_name());
        let route = route.ok_or_else(|| no_route(app, routes, &head))?;
        Ok((route, Call::read(app.clone(), route, caller, id.into(), head, &mut body).await?))
    };
    let admitted: Result<_> = admitted.await;
    let (route, call) = admitted.map_err(|error| {
        if app.config.streaming && sends_unasked {
            body::discard(body);
        }
        if writes { error.not_written() } else { error }
    })?;
    let handled = AssertUnwindSafe((route.handler)(call)).catch_unwind().await;
    handled.unwrap_or_else(|_| Err(Error::new(Code::Internal, "the server has a bug"))).map_err(|mut error| {
        if writes {
            error.written.get_or_insert(if error.code.status() < 500 { Written::No } else { Written::Maybe });
        }
        error
    })
}

fn methods(routes: &[Route]) -> String {
    routes.iter().map(|route| route.method.as_str()).collect::<Vec<_>>().join(", ")
}

fn no_route(app: &App, routes: &[Route], head: &Parts) -> Error {
    let (path, method) = (quote(head.uri.path()), quote(head.method.as_str()));
    let elsewhere = match app.function {
        "all" => "GET /v1/openapi.json lists the routes".into(),
        name => format!("this is the {name} function, and GET /v1/endpoints on admin gives each function's URL"),
    };
    match routes {
        [] => Error::new(Code::NotFound, format!("there is no route {path}; {elsewhere}")),
        _ => Error::new(Code::MethodNotAllowed, format!("{path} takes {}, not {method}; {elsewhere}", methods(routes))),
    }
}
