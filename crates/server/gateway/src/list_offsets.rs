//! `ListOffsets`: a partition's start, its end, or its first record from a time on.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::list_offsets_response::{ListOffsetsPartitionResponse, ListOffsetsTopicResponse};
use kafka_protocol::messages::{ListOffsetsRequest, ListOffsetsResponse};
use wadi_api::fetch::{PartitionRequest, Position};
use wadi_api::limits::TIMESTAMP_MAX;
use wadi_client::Client;

use crate::errors;
use crate::fetch::{Limits, Read, locate, read};
use crate::limits::in_parallel;

const LATEST: i64 = -1;
const EARLIEST: i64 = -2;
const NONE: i64 = -1;

pub async fn list_offsets(client: &Client, request: ListOffsetsRequest) -> ListOffsetsResponse {
    let mut wanted = Vec::new();
    for topic in &request.topics {
        wanted.extend(topic.partitions.iter().map(|asked| {
            let position = match asked.timestamp {
                EARLIEST => Position::Earliest,
                LATEST => Position::Latest,
                time @ 0.. => Position::Timestamp(time.min(TIMESTAMP_MAX)),
                _ => return Err(ResponseError::UnsupportedVersion),
            };
            locate(&topic.name, asked.partition_index, position)
        }));
    }
    let reads = read(client, wanted.clone(), Limits { bytes: 1, records: 0, wait_ms: 0 }).await;
    let mut found =
        in_parallel(wanted.into_iter().zip(reads).map(|(asked, read)| resolve(client, asked, read))).await.into_iter();
    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut found).map(|(asked, found)| {
            let response = ListOffsetsPartitionResponse::default().with_partition_index(asked.partition_index);
            match found {
                Ok((offset, timestamp)) => response.with_offset(offset).with_timestamp(timestamp),
                Err(error) => response.with_error_code(error.code()),
            }
        });
        ListOffsetsTopicResponse::default().with_partitions(partitions.collect()).with_name(topic.name)
    });
    ListOffsetsResponse::default().with_topics(topics.collect())
}

/// The offset and the timestamp to answer with. A search by time gives the record's own, which takes reading it.
async fn resolve(
    client: &Client,
    asked: Result<PartitionRequest, ResponseError>,
    located: Read,
) -> Result<(i64, i64), ResponseError> {
    let (asked, located) = (asked?, located?);
    if !matches!(asked.position, Position::Timestamp(_)) {
        return Ok((located.offset as i64, NONE));
    }
    if located.offset >= located.end_offset {
        return Ok((NONE, NONE));
    }
    let fetched = read(client, vec![Ok(asked)], Limits { bytes: 1, records: 1, wait_ms: 0 }).await.remove(0)?;
    let first = fetched.reader().next_record().map_err(|error| errors::of_read(&error))?;
    Ok(first.map_or((NONE, NONE), |record| (record.offset as i64, record.timestamp)))
}
