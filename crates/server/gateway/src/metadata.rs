//! The cluster as a client sees it: one broker, which leads every partition and coordinates every group.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use kafka_protocol::messages::{
    BrokerId, FindCoordinatorRequest, FindCoordinatorResponse, MetadataRequest, MetadataResponse,
};
use wadi_api::Code;

use crate::context::ConnectionContext;
use crate::errors::{self, Failure};
use crate::limits::in_parallel;
use crate::produce;
use crate::wire::{text, topic_name};

/// The same from every gateway, since a client that moves to another checks that the cluster has not changed.
const CLUSTER_ID: &str = "wadi";
const GROUP_COORDINATOR: i8 = 0;
const TRANSACTION_COORDINATOR: i8 = 1;

/// Fails if the topics cannot be listed: the response has no field to say so, and an empty list would be believed.
pub async fn metadata(context: &ConnectionContext, request: MetadataRequest, version: i16) -> Result<MetadataResponse> {
    let broker = BrokerId(context.broker.broker_id());
    let (upstream, may_create) = (&context.upstream, request.allow_auto_topic_creation);
    let topics = match request.topics.filter(|topics| version > 0 || !topics.is_empty()) {
        Some(topics) => {
            let names: BTreeSet<_> = topics.into_iter().map(|topic| topic.name.unwrap_or_default()).collect();
            let topics = names.into_iter().map(|name| async move {
                let found = if may_create { upstream.topic_to_write(&name).await } else { upstream.topic(&name).await };
                describe(&name, found.map(|topic| topic.config.partitions), broker)
            });
            in_parallel(topics).await
        }
        None => match upstream.client.list_topics().await {
            // As in Kafka, a client does not see what it may not describe.
            Err(error) if error.code == Code::Forbidden => Vec::new(),
            listed => {
                let topics = listed.context("cannot list the topics")?;
                topics.iter().map(|topic| describe(&topic.name, Ok(topic.config.partitions), broker)).collect()
            }
        },
    };
    let own = MetadataResponseBroker::default()
        .with_node_id(broker)
        .with_host(text(&context.broker.host))
        .with_port(context.broker.port.into());
    Ok(MetadataResponse::default()
        .with_brokers(vec![own])
        .with_cluster_id(Some(CLUSTER_ID.into()))
        .with_controller_id(broker)
        .with_topics(topics))
}

fn describe(name: &str, partitions: wadi_api::Result<u32>, broker: BrokerId) -> MetadataResponseTopic {
    // With no leader epoch, clients do not look for a truncated log when they move to another gateway.
    let partition = |index| {
        MetadataResponsePartition::default()
            .with_partition_index(index)
            .with_leader_id(broker)
            .with_leader_epoch(-1)
            .with_replica_nodes(vec![broker])
            .with_isr_nodes(vec![broker])
    };
    let topic = MetadataResponseTopic::default().with_name(Some(topic_name(name)));
    match partitions {
        Ok(count) => topic.with_partitions((0..count as i32).map(partition).collect()),
        Err(error) => topic.with_error_code(errors::of_metadata(&error).code()),
    }
}

pub fn find_coordinator(context: &ConnectionContext, request: FindCoordinatorRequest) -> FindCoordinatorResponse {
    let found = match request.key_type {
        GROUP_COORDINATOR => Ok(()),
        TRANSACTION_COORDINATOR => Err(produce::no_transactions()),
        _ => Err(Failure::new(ResponseError::InvalidRequest, "the gateway coordinates consumer groups only")),
    };
    let (code, message) = errors::fields(&found);
    let response = FindCoordinatorResponse::default().with_error_code(code).with_error_message(message);
    match found {
        Ok(()) => response
            .with_node_id(BrokerId(context.broker.broker_id()))
            .with_host(text(&context.broker.host))
            .with_port(context.broker.port.into()),
        Err(_) => response.with_node_id(BrokerId(-1)).with_port(-1),
    }
}
