//! A frame that decodes can be encoded again, and that form is stable.

use bytes::Bytes;
use wadi_api::batch::{BatchBuilder, Compression};
use wadi_api::fetch::{Fetched, PartitionReply};
use wadi_api::frame::{Plain, decode_appends, decode_fetched, encode_appends, encode_fetched};
use wadi_api::produce::{Append, ExpectedOffset, Payload, ProducerId, RoutedBatch};
use wadi_api::{Error, NewRecord};

pub fn seeds() -> Vec<Vec<u8>> {
    let mut builder = BatchBuilder::default();
    builder.push_new(&NewRecord::new("v"), 0);
    let batch = builder.finish(Compression::None).unwrap();
    let routed = RoutedBatch {
        sequence: Some(7),
        routing_version: Some(2),
        partition_keys: [(0, "k".into())].into(),
        ..RoutedBatch::new("orders", 1, batch.clone())
    };
    let append = Append {
        payload: Payload::Batches { producer: Some(ProducerId::unnamed(99)), batches: vec![routed] },
        expected_offsets: vec![ExpectedOffset { topic: "orders".into(), partition: 1, offset: 40 }],
    };
    let replies = [Ok(Fetched { batches: vec![batch; 2], ..Fetched::default() }), Err(Error::unknown_topic("orders"))]
        .map(|result| PartitionReply { topic: "orders".into(), topic_id: None, partition: 1, result });
    vec![encode_appends(&[append]).unwrap().into(), encode_fetched(&replies, &Plain {}).into()]
}

pub fn check(data: &[u8]) -> bool {
    let frame = Bytes::copy_from_slice(data);
    let as_produce = |frame: &Bytes| decode_appends(frame).map(|appends| encode_appends(&appends).unwrap());
    let as_fetch =
        |frame: &Bytes| decode_fetched::<Plain>(frame).map(|(replies, extra)| encode_fetched(&replies, &extra));
    let produce = as_produce(&frame).map(|again| assert_eq!(as_produce(&again).unwrap(), again));
    let fetch = as_fetch(&frame).map(|again| assert_eq!(as_fetch(&again).unwrap(), again));
    produce.is_ok() || fetch.is_ok()
}
