//! Serves routes behind a Function URL.
//!
//! `lambda_http` does not serve: it decodes binary replies as text, resolves dots in paths, and panics on a bad query.

mod event;
mod reply;
#[cfg(test)]
mod tests;

use std::convert::Infallible;
use std::sync::Arc;

use axum::Router;
use futures::future::LocalBoxFuture;
use lambda_runtime::{Context, LambdaEvent, service_fn};
use tower::ServiceExt;
use wadi_api::{Code, Error};
use wadi_core::Log;
use wadi_http::{Access, Config, IamCaller, RequestId};

use self::event::UrlEvent;
use self::reply::UrlReply;
use crate::Instance;
use crate::config::optional;

type Routes = fn(Log, Config) -> Router;
type Adjust = fn(&Instance, &mut Config);

/// Starts an instance, and answers with the routes of one function, such as [`wadi_http::produce`].
///
/// The future is boxed so that it is compiled here once, and not again in every function.
pub fn serve(routes: Routes) -> LocalBoxFuture<'static, Result<(), crate::Error>> {
    serve_with(routes, |_, _| ())
}

/// The same, for a function that adds to the configuration. The others then link none of what it adds.
pub fn serve_with(routes: Routes, adjust: Adjust) -> LocalBoxFuture<'static, Result<(), crate::Error>> {
    Box::pin(start_and_serve(routes, adjust))
}

async fn start_and_serve(routes: Routes, adjust: Adjust) -> Result<(), crate::Error> {
    let instance = Arc::new(Instance::start().await?);
    let mut config = Config::new(if instance.config.uses_keys { Access::Keys } else { Access::Open });
    config.endpoints.produce = optional("WADI_PRODUCE_URL");
    config.endpoints.fetch = optional("WADI_FETCH_URL");
    config.endpoints.groups = optional("WADI_GROUPS_URL");
    adjust(&instance, &mut config);
    let routes = routes(instance.log.clone(), config);
    let handler = service_fn(move |LambdaEvent { payload, context }: LambdaEvent<UrlEvent>| {
        let (instance, routes) = (instance.clone(), routes.clone());
        async move { Ok::<_, Infallible>(instance.answer(routes, payload, &context).await) }
    });
    lambda_runtime::run_concurrent(handler).await
}

impl Instance {
    async fn answer(&self, routes: Router, event: UrlEvent, context: &Context) -> UrlReply {
        let exchange = async {
            let signer = event.signer().map(|arn| IamCaller(arn.into()));
            // While a stack changes from keys to IAM, its functions stop checking keys before its URLs close.
            if !self.config.uses_keys && signer.is_none() {
                return Err(Error::new(Code::Unauthenticated, "this deployment needs an AWS signature").not_written());
            }
            let mut request = event.into_request().map_err(Error::not_written)?;
            request.extensions_mut().insert(RequestId(context.request_id.clone()));
            if let Some(signer) = signer {
                request.extensions_mut().insert(signer);
            }
            let Ok(response) = routes.oneshot(request).await;
            UrlReply::collect(response).await
        };
        self.invoke(context, exchange).await.unwrap_or_else(|error| {
            UrlReply::problem(&error.with(|facts| facts.request_id = Some(context.request_id.clone())))
        })
    }
}
