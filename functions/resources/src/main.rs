use std::time::Duration;

use wadi_lambda::{Error, Instance};
use wadi_resources::{Request, Resources};
use wadi_targets::HttpClient;

const CONNECT_TIME: Duration = Duration::from_millis(1_500);

/// The URL is signed for a request with no content type.
async fn put(http: &HttpClient, url: String, body: String) -> Result<(), String> {
    let request = http::Request::put(url).body(body.into()).map_err(|error| error.to_string())?;
    let status = http.send(request, CONNECT_TIME).await.map_err(|error| error.to_string())?.status;
    if status.is_success() { Ok(()) } else { Err(format!("it answered {status}")) }
}

#[tokio::main]
async fn main() -> Result<(), Error> {
    let instance = Instance::start().await?;
    let resources = Resources::new(instance.log.clone(), instance.trigger_targets());
    // A response goes to S3, or to a stand-in that the environment names.
    let (env, http) = (instance.log.env().clone(), HttpClient::new(instance.aws.endpoint_url().is_some()));
    let apply = move |request: Request| {
        let resources = resources.clone();
        async move { resources.apply(&request).await }
    };
    let respond = move |request: Request, outcome| {
        let (env, http) = (env.clone(), http.clone());
        async move { request.respond(&env, &outcome, |url, body| put(&http, url, body)).await }
    };
    instance.handle_and_respond(apply, respond).await
}
