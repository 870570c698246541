//! Wadi's routes as plain HTTP services.
//!
//! Each function has a router of its own, so that its binary links no other's code. [`all`] serves them together.

pub mod access;
mod admin;
mod body;
mod call;
mod config;
mod cors;
mod fetch;
mod groups;
mod listing;
mod memory;
mod problem;
mod produce;
mod reply;
mod routes;
mod serve;

use axum::Router;
use wadi_core::Log;

pub use config::{Access, Config, Endpoints, IamCaller, RequestId};

use routes::Route;

/// The OpenAPI document of every route.
pub const OPENAPI: &str = include_str!("../openapi.json");

/// Topics, keys and discovery.
pub fn admin(log: Log, config: Config) -> Router {
    serve::router("admin", admin::routes(), log, config)
}

pub fn produce(log: Log, config: Config) -> Router {
    serve::router("produce", produce::routes(), log, config)
}

pub fn fetch(log: Log, config: Config) -> Router {
    serve::router("fetch", fetch::routes(), log, config)
}

/// Consumer groups, transactions, queues and triggers.
pub fn groups(log: Log, config: Config) -> Router {
    serve::router("groups", groups::routes(), log, config)
}

/// Every function in one service.
pub fn all(log: Log, config: Config) -> Router {
    serve::router("all", all_routes(), log, config)
}

/// The method, path and query parameters of everything that [`all`] serves.
pub fn route_table() -> Vec<(http::Method, &'static str, &'static [&'static str])> {
    serve::with_health(all_routes()).map(|route| (route.method, route.path, route.query)).collect()
}

fn all_routes() -> Vec<Route> {
    [admin::routes(), produce::routes(), fetch::routes(), groups::routes()].into_iter().flatten().collect()
}
