use std::sync::Arc;

use wadi_aws::SqsIntake;

#[tokio::main]
async fn main() -> Result<(), wadi_lambda::Error> {
    wadi_lambda::serve_with(wadi_http::produce, |instance, config| {
        if let Some(url) = wadi_lambda::optional("WADI_INTAKE_URL") {
            config.intake = Some(Arc::new(SqsIntake::new(&instance.aws, &url)));
        }
    })
    .await
}
