//! Every API that the gateway speaks, with its versions and the layout of its request.
//!
//! The versions stop short of topic ids, of the newer group protocol and of searching for the greatest timestamp.
//! Before raising one, see whether it adds a tagged field: the decoder reads those that it knows by their own
//! layout, whatever length they state.

use std::ops::RangeInclusive;

use anyhow::Result;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::ApiKey::{self, *};
use kafka_protocol::messages::ApiVersionsResponse;
use kafka_protocol::messages::api_versions_response::ApiVersion;

use super::response::Responder;
use super::shape::{BYTE, BYTES, Field, INT, INTS, LONG, SHORT, TEXT, TEXTS, structs};

const FETCHED_PARTITION: &[Field] = &[INT, INT.since(9), LONG, INT.since(12), LONG.since(5), INT];
const COMMITTED_PARTITION: &[Field] = &[INT, LONG, INT.since(6), TEXT];

#[rustfmt::skip]
const APIS: &[(ApiKey, RangeInclusive<i16>, &[Field])] = &[
    // Older releases of librdkafka compress only for a broker that has version 0.
    (Produce, 0..=9, &[TEXT.since(3), SHORT, INT, structs(&[TEXT, structs(&[INT, BYTES])])]),
    (Fetch, 4..=12, &[
        INT, INT, INT, INT, BYTE, INT.since(7), INT.since(7), structs(&[TEXT, structs(FETCHED_PARTITION)]),
        structs(&[TEXT, INTS]).since(7), TEXT.since(11),
    ]),
    (ListOffsets, 1..=6, &[INT, BYTE.since(2), structs(&[TEXT, structs(&[INT, INT.since(4), LONG])])]),
    (Metadata, 0..=9, &[structs(&[TEXT]), BYTE.since(4), BYTE.since(8), BYTE.since(8)]),
    (OffsetCommit, 2..=8, &[
        TEXT, INT, TEXT, TEXT.since(7), LONG.until(4), structs(&[TEXT, structs(COMMITTED_PARTITION)]),
    ]),
    (OffsetFetch, 1..=7, &[TEXT, structs(&[TEXT, INTS]), BYTE.since(7)]),
    (FindCoordinator, 0..=3, &[TEXT, BYTE.since(1)]),
    (JoinGroup, 0..=7, &[TEXT, INT, INT.since(1), TEXT, TEXT.since(5), TEXT, structs(&[TEXT, BYTES])]),
    (Heartbeat, 0..=4, &[TEXT, INT, TEXT, TEXT.since(3)]),
    (LeaveGroup, 0..=4, &[TEXT, TEXT.until(2), structs(&[TEXT, TEXT]).since(3)]),
    (SyncGroup, 0..=5, &[TEXT, INT, TEXT, TEXT.since(3), TEXT.since(5), TEXT.since(5), structs(&[TEXT, BYTES])]),
    (DescribeGroups, 0..=5, &[TEXTS, BYTE.since(3)]),
    (ListGroups, 0..=4, &[TEXTS.since(4)]),
    (SaslHandshake, 0..=1, &[TEXT]),
    (ApiVersions, 0..=4, &[TEXT.since(3), TEXT.since(3)]),
    (CreateTopics, 2..=6, &[structs(&[TEXT, INT, SHORT, structs(&[INT, INTS]), structs(&[TEXT, TEXT])]), INT, BYTE]),
    (DeleteTopics, 1..=5, &[TEXTS, INT]),
    (DeleteRecords, 0..=2, &[structs(&[TEXT, structs(&[INT, LONG])]), INT]),
    (InitProducerId, 0..=4, &[TEXT, INT, LONG.since(3), SHORT.since(3)]),
    (DescribeConfigs, 1..=4, &[structs(&[BYTE, TEXT, TEXTS]), BYTE, BYTE.since(3)]),
    // Version 2 adds nothing, and sarama encodes it wrongly.
    (AlterConfigs, 0..=1, &[structs(&[BYTE, TEXT, structs(&[TEXT, TEXT])]), BYTE]),
    (SaslAuthenticate, 0..=2, &[BYTES]),
    (CreatePartitions, 0..=3, &[structs(&[TEXT, INT, structs(&[INTS])]), INT, BYTE]),
    (DeleteGroups, 0..=2, &[TEXTS]),
    (IncrementalAlterConfigs, 0..=1, &[structs(&[BYTE, TEXT, structs(&[TEXT, BYTE, TEXT])]), BYTE]),
];

pub(super) fn shape(key: ApiKey, version: i16) -> Option<&'static [Field]> {
    APIS.iter().find(|(known, versions, _)| *known == key && versions.contains(&version)).map(|(_, _, shape)| *shape)
}

/// Answers `ApiVersions`.
pub fn advertise(mut responder: Responder) -> Result<Vec<u8>> {
    let apis = APIS.iter().map(|(key, versions, _)| {
        ApiVersion::default()
            .with_api_key(*key as i16)
            .with_min_version(*versions.start())
            .with_max_version(*versions.end())
    });
    let mut response = ApiVersionsResponse::default().with_api_keys(apis.collect());
    if shape(ApiVersions, responder.version).is_none() {
        (responder.version, response.error_code) = (0, ResponseError::UnsupportedVersion.code());
    }
    responder.reply(response)
}
