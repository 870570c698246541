//! The table of routes.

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
    /// Whether its errors say `written`.
    pub writes: bool,
    pub handler: Box<dyn Fn(Call) -> BoxFuture<'static, Result<Response>> + Send + Sync>,
}

#[derive(Default)]
pub(crate) struct Routes(Vec<Route>);

impl Routes {
    /// A route that changes nothing.
    pub fn read<F: Future<Output = Result<Response>> + Send + 'static>(
        mut self,
        method: Method,
        path: &'static str,
        query: &'static [&'static str],
        handler: impl Fn(Call) -> F + Send + Sync + 'static,
    ) -> Self {
        self.0.push(Route { method, path, query, writes: false, handler: Box::new(move |call| handler(call).boxed()) });
        self
    }

    /// A route whose errors say `written`. Unless the handler knows better, a refusal is `no` and a failure `maybe`.
    pub fn write<F: Future<Output = Result<Response>> + Send + 'static>(
        mut self,
        method: Method,
        path: &'static str,
        query: &'static [&'static str],
        handler: impl Fn(Call) -> F + Send + Sync + 'static,
    ) -> Self {
        self.0.push(Route { method, path, query, writes: true, handler: Box::new(move |call| handler(call).boxed()) });
        self
    }

    pub fn merge(mut self, other: Self) -> Self {
        self.0.extend(other.0);
        self
    }
}

impl IntoIterator for Routes {
    type Item = Route;
    type IntoIter = std::vec::IntoIter<Route>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}
