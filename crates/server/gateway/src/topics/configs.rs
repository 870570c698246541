//! Reading and changing a topic's configs.

use kafka_protocol::ResponseError as Kafka;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_configs_response::{DescribeConfigsResourceResult, DescribeConfigsResult};
use kafka_protocol::messages::incremental_alter_configs_request::AlterableConfig;
use kafka_protocol::messages::{
    AlterConfigsRequest, AlterConfigsResponse, DescribeConfigsRequest, DescribeConfigsResponse,
    IncrementalAlterConfigsRequest, IncrementalAlterConfigsResponse, alter_configs_response,
    incremental_alter_configs_response,
};
use wadi_api::topic::{AlterOptions, TopicConfig, TopicSettings};

use super::settings;
use crate::errors::{self, Failure, of_admin};
use crate::limits::in_parallel;
use crate::upstream::Upstream;

const TOPIC_RESOURCE: i8 = 2;
const BROKER_RESOURCE: i8 = 4;
const SET_ON_TOPIC: i8 = 1;
const DEFAULT: i8 = 5;
const SET: i8 = 0;
const DELETE: i8 = 1;

async fn config_of(upstream: &Upstream, resource_type: i8, name: &str) -> Result<TopicConfig, Failure> {
    if resource_type != TOPIC_RESOURCE {
        return Err(Failure::new(Kafka::InvalidRequest, "in Wadi, only topics have configs"));
    }
    Ok(upstream.topic(name).await.map_err(|error| of_admin(&error, Kafka::InvalidTopicException))?.config)
}

pub async fn describe_configs(upstream: &Upstream, request: DescribeConfigsRequest) -> DescribeConfigsResponse {
    let results = request.resources.into_iter().map(|resource| async move {
        let configs = describe(upstream, &resource).await;
        let (code, message) = errors::fields(&configs);
        DescribeConfigsResult::default()
            .with_resource_type(resource.resource_type)
            .with_resource_name(resource.resource_name)
            .with_error_code(code)
            .with_error_message(message)
            .with_configs(configs.unwrap_or_default())
    });
    DescribeConfigsResponse::default().with_results(in_parallel(results).await)
}

async fn describe(
    upstream: &Upstream,
    resource: &DescribeConfigsResource,
) -> Result<Vec<DescribeConfigsResourceResult>, Failure> {
    if resource.resource_type == BROKER_RESOURCE {
        return Ok(Vec::new());
    }
    let config = config_of(upstream, resource.resource_type, &resource.resource_name).await?;
    let entry = |name: &'static str, value: String, is_default: bool| {
        DescribeConfigsResourceResult::default()
            .with_name(name.into())
            .with_value(Some(value.into()))
            .with_config_source(if is_default { DEFAULT } else { SET_ON_TOPIC })
    };
    let own = settings::to_kafka(&config).into_iter().zip(settings::to_kafka(&TopicConfig::default()));
    let own = own.map(|((name, value), (_, default))| entry(name, value.clone(), value == default));
    let fixed = settings::FIXED.map(|(name, value)| entry(name, value.into(), true).with_read_only(true));
    let wanted = resource.configuration_keys.as_deref().unwrap_or_default();
    Ok(own.chain(fixed).filter(|entry| wanted.is_empty() || wanted.contains(&entry.name)).collect())
}

pub async fn alter_configs(
    upstream: &Upstream,
    request: IncrementalAlterConfigsRequest,
) -> IncrementalAlterConfigsResponse {
    let results = request.resources.into_iter().map(|resource| async move {
        let change = |current: &TopicConfig| incremental_change(&resource.configs, current);
        let altered = alter(upstream, resource.resource_type, &resource.resource_name, request.validate_only, change);
        let (code, message) = errors::fields(&altered.await);
        incremental_alter_configs_response::AlterConfigsResourceResponse::default()
            .with_resource_type(resource.resource_type)
            .with_resource_name(resource.resource_name)
            .with_error_code(code)
            .with_error_message(message)
    });
    IncrementalAlterConfigsResponse::default().with_responses(in_parallel(results).await)
}

fn incremental_change(configs: &[AlterableConfig], current: &TopicConfig) -> Result<TopicSettings, Failure> {
    let changes = configs.iter().map(|config| match (config.config_operation, config.value.as_deref()) {
        (SET, value @ Some(_)) => Ok((config.name.as_str(), value)),
        (DELETE, _) => Ok((config.name.as_str(), None)),
        _ => Err(Failure::new(Kafka::InvalidConfig, "a config can only be set to a value, or deleted")),
    });
    settings::from_kafka(changes.collect::<Result<Vec<_>, _>>()?.into_iter(), current)
}

/// The older API, in which a config that is left out goes back to its default.
pub async fn replace_configs(upstream: &Upstream, request: AlterConfigsRequest) -> AlterConfigsResponse {
    let results = request.resources.into_iter().map(|resource| async move {
        let configs = Vec::from_iter(resource.configs.iter().map(|one| (one.name.as_str(), one.value.as_deref())));
        let change = |current: &TopicConfig| settings::replacing(&configs, current);
        let altered = alter(upstream, resource.resource_type, &resource.resource_name, request.validate_only, change);
        let (code, message) = errors::fields(&altered.await);
        alter_configs_response::AlterConfigsResourceResponse::default()
            .with_resource_type(resource.resource_type)
            .with_resource_name(resource.resource_name)
            .with_error_code(code)
            .with_error_message(message)
    });
    AlterConfigsResponse::default().with_responses(in_parallel(results).await)
}

async fn alter(
    upstream: &Upstream,
    resource_type: i8,
    name: &str,
    dry_run: bool,
    change: impl FnOnce(&TopicConfig) -> Result<TopicSettings, Failure>,
) -> Result<(), Failure> {
    let settings = change(&config_of(upstream, resource_type, name).await?)?;
    let altered = upstream.client.alter_topic(name, &settings, AlterOptions { force: false, dry_run }).await;
    altered.map(drop).map_err(|error| of_admin(&error, Kafka::InvalidConfig))
}
