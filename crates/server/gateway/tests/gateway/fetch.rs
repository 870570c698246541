use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::*;
use wadi_api::batch::Batch;
use wadi_api::fetch::{Fetched, PartitionReply};
use wadi_api::topic::TopicSettings;
use wadi_api::{Code, Error, frame};
use wadi_client::NewKey;
use wadi_gateway::{Access, Config};

use crate::support::*;

fn partitions(response: FetchResponse) -> Vec<PartitionData> {
    response.responses.into_iter().flat_map(|topic| topic.partitions).collect()
}

/// Each batch's first offset, next offset and record count.
fn spans(data: &PartitionData) -> Vec<(u64, u64, u32)> {
    let batches = Batch::parse_all(data.records.clone().unwrap()).unwrap();
    batches.iter().map(|batch| (batch.base_offset(), batch.next_offset(), batch.record_count())).collect()
}

#[tokio::test]
async fn a_long_poll_ends_with_a_write_and_is_answered_before_what_follows_it() {
    let wadi = Deployment::new().await;
    let mut kafka = wadi.connect().await;
    kafka.send(12, &fetch_request(&[("t", 0, 0)], i32::MAX)).await;
    kafka.send(3, &ApiVersionsRequest::default()).await;
    while wadi.calls("/fetch") == 0 {
        tokio::task::yield_now().await;
    }
    wadi.connect().await.produce(batch("a")).await;
    let data = &partitions(kafka.receive(12).await)[0];
    assert_eq!((spans(data), data.high_watermark, data.last_stable_offset), (vec![(0, 1, 1)], 1, 1));
    kafka.receive::<ApiVersionsResponse>(3).await;
}

#[tokio::test]
async fn each_partition_fails_on_its_own() {
    let wadi = Deployment::new().await;
    wadi.connect().await.produce(batch("a")).await;
    let key = wadi.admin().create_key(&NewKey::new("reader", ["consume:t*"])).await.unwrap().key.unwrap();
    let mut kafka = Kafka::connect(start(Config::new(Access::shared(wadi.client(&key).unwrap()))).await).await;
    let wanted = [("t", 1, 5), ("t", 2, -1), ("t", 9, 0), ("two", 0, 0), ("t t", 0, 0), ("secret", 0, 0), ("t", 0, 0)];
    let read = partitions(kafka.call(12, &fetch_request(&wanted, 0)).await);
    let (range, unknown) = (OffsetOutOfRange.code(), UnknownTopicOrPartition.code());
    let codes: Vec<i16> = read.iter().map(|data| data.error_code).collect();
    assert_eq!(codes, [range, range, unknown, unknown, unknown, TopicAuthorizationFailed.code(), 0]);
    assert_eq!(spans(&read[6]), [(0, 1, 1)]);
}

#[tokio::test]
async fn an_outage_is_not_taken_for_an_empty_log_or_cluster() {
    let wadi = Deployment::new().await;
    let mut kafka = wadi.connect().await;
    let outage =
        || Fault::Refuse(Error::new(Code::Unavailable, "down").with(|facts| facts.retry_after_ms = Some(9_000)));
    wadi.inject("/fetch", outage());
    let read = partitions(kafka.call(12, &fetch_request(&[("t", 0, 0)], 0)).await);
    assert_eq!(read[0].error_code, NotLeaderOrFollower.code());
    wadi.inject("/offsets", outage());
    let offsets = kafka.call(7, &OffsetFetchRequest::default().with_group_id(text("g"))).await;
    assert_eq!(offsets.error_code, CoordinatorLoadInProgress.code());
    wadi.inject("/topics", outage());
    kafka.send(9, &MetadataRequest::default().with_topics(None)).await;
    assert_eq!(kafka.receive_frame().await, None);
}

#[tokio::test]
async fn a_gap_is_spanned_by_empty_batches() {
    let wadi = Deployment::new().await;
    let mut kafka = wadi.connect().await;
    let kept = Batch::parse(batch("kept")).unwrap().at_offset(6);
    let cases = [
        (vec![], 9, vec![(5, 9, 0)]),
        (vec![kept], 9, vec![(6, 7, 1), (7, 9, 0)]),
        (vec![], 1 << 40, vec![(5, 5 + (1 << 31), 0)]),
    ];
    for (batches, next_offset, expected) in cases {
        let result = Ok(Fetched { offset: 5, batches, next_offset, start_offset: 0, end_offset: next_offset });
        let reply = PartitionReply { topic: "t".into(), topic_id: None, partition: 0, result };
        wadi.inject("/fetch", Fault::Answer(frame::encode_fetched(&[reply], &frame::Plain {})));
        assert_eq!(spans(&partitions(kafka.call(12, &fetch_request(&[("t", 0, 5)], 0)).await)[0]), expected);
    }
}

#[tokio::test]
async fn a_fetch_may_name_more_partitions_than_one_call_can() {
    let wadi = Deployment::new().await;
    wadi.admin().create_topic("wide", &TopicSettings::with_partitions(1000)).await.unwrap();
    let mut kafka = wadi.connect().await;
    kafka.produce(batch("a")).await;
    let wanted: Vec<_> = (0..1000).map(|partition| ("wide", partition, 0)).chain([("t", 0, 0)]).collect();
    let read = partitions(kafka.call(12, &fetch_request(&wanted, i32::MAX)).await);
    assert!(read.iter().all(|data| data.error_code == 0));
    assert_eq!(spans(&read[1000]), [(0, 1, 1)]);
}

#[tokio::test]
async fn between_looks_a_consumer_at_the_end_is_answered_from_memory() {
    let wadi = Deployment::paced(60_000).await;
    let mut kafka = wadi.connect().await;
    kafka.produce(batch("a")).await;
    assert_eq!(spans(&partitions(kafka.call(12, &fetch_request(&[("t", 0, 0)], 5)).await)[0]), [(0, 1, 1)]);
    kafka.produce(batch("b")).await;
    for _ in 0..5 {
        let data = &partitions(kafka.call(12, &fetch_request(&[("t", 0, 1)], 5)).await)[0];
        assert_eq!((spans(data), data.high_watermark, wadi.calls("/fetch")), (vec![], 1, 1));
    }
    // A client that will not wait, and one that seeks, are both answered afresh.
    assert_eq!(spans(&partitions(kafka.call(12, &fetch_request(&[("t", 0, 1)], 0)).await)[0]), [(1, 2, 1)]);
    assert_eq!(spans(&partitions(kafka.call(12, &fetch_request(&[("t", 0, 0)], 5)).await)[0]).len(), 2);
}
