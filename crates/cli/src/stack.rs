//! Finds a deployment from its CloudFormation outputs.

use anyhow::Result;
use aws_sdk_cloudformation::error::ProvideErrorMetadata;
use wadi_api::{Code, Error};
use wadi_aws::SdkConfig;
use wadi_client::Endpoints;

pub struct Stack {
    pub endpoints: Endpoints,
    pub bucket: String,
    pub table: String,
    pub express_buckets: Vec<String>,
    /// If it has fan-out.
    pub stream: Option<String>,
    /// If it has an intake.
    pub intake_url: Option<String>,
    /// Otherwise it uses IAM.
    pub uses_keys: bool,
}

impl Stack {
    pub async fn find(aws: &SdkConfig, name: &str) -> Result<Self> {
        let region = aws.region().ok_or_else(|| Error::invalid("--stack needs an AWS Region; set AWS_REGION"))?;
        let reply = aws_sdk_cloudformation::Client::new(aws).describe_stacks().stack_name(name).send().await;
        let reply = reply.map_err(|error| {
            let code = match error.code() {
                Some("ValidationError") => Code::NotFound,
                Some("Throttling") | None => Code::Unavailable,
                Some(_) => Code::Forbidden,
            };
            let message = error.message().map(String::from);
            let why = message.unwrap_or_else(|| anyhow::Error::from(error).root_cause().to_string());
            Error::new(code, format!("cannot find stack {name:?} in {region}: {why}"))
        })?;
        let output = |key: &str| {
            let mut outputs = reply.stacks().iter().flat_map(|stack| stack.outputs());
            let value =
                outputs.find(|output| output.output_key() == Some(key)).and_then(|output| output.output_value());
            value.map(String::from).ok_or_else(|| {
                Error::new(
                    Code::NotFound,
                    format!("stack {name:?} has no output {key}: it is not Wadi, or is not ready"),
                )
            })
        };
        let mut endpoints = Endpoints::all_at(&output("AdminUrl")?);
        endpoints.produce = output("ProduceUrl")?;
        endpoints.fetch = output("FetchUrl")?;
        endpoints.groups = output("GroupsUrl")?;
        let uses_keys = output("AccessMode")? == "keys";
        let stream = output("StreamName").ok();
        let express = output("ExpressBuckets").unwrap_or_default();
        let express_buckets = express.split(',').filter(|name| !name.is_empty()).map(String::from).collect();
        Ok(Self {
            endpoints,
            bucket: output("BucketName")?,
            table: output("TableName")?,
            express_buckets,
            stream,
            intake_url: output("IntakeQueueUrl").ok(),
            uses_keys,
        })
    }
}
