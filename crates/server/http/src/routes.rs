//! One entry in the table of routes.

use axum::response::Response;
use futures::FutureExt;
use futures::future::BoxFuture;
use http::Method;
use wadi_api::Result;

use crate::call::Call;

pub(crate) struct Route {
    pub method: Method,
    pub path: &'static str,
    /// Any other query parameter is refused.
    pub query: &'static [&'static str],
    /// Whether its errors say `written`. Unless the handler knows better, a refusal is `no` and a failure `maybe`.
    pub writes: bool,
    pub handler: Box<dyn Fn(Call) -> BoxFuture<'static, Result<Response>> + Send + Sync>,
}

impl Route {
    /// It takes no query, and writes unless its method is safe.
    pub fn new<F>(method: Method, path: &'static str, handler: impl Fn(Call) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Response>> + Send + 'static,
    {
        let writes = !method.is_safe();
        Self { method, path, query: &[], writes, handler: Box::new(move |call| handler(call).boxed()) }
    }

    pub fn with_query(self, query: &'static [&'static str]) -> Self {
        Self { query, ..self }
    }
}
