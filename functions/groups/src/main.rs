#[tokio::main]
async fn main() -> Result<(), wadi_lambda::Error> {
    wadi_lambda::serve_with(wadi_http::groups, |instance, config| config.trigger_targets = instance.trigger_targets())
        .await
}
