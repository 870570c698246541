use bytes::Bytes;
use fastrand::Rng;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use wadi_api::batch::{Batch, Compression};
use wadi_api::fetch::{Fetched, PartitionReply};
use wadi_api::frame::{self, Plain};
use wadi_api::produce::{Append, ExpectedOffset, Payload, ProducerId, RoutedBatch};
use wadi_api::{Code, Error, NewRecord, Result, limits};

use crate::support::{any_batch, build, field, for_seeds, refused, text, valued};

fn any_append(rng: &mut Rng) -> Append {
    let routed = |rng: &mut Rng| RoutedBatch {
        sequence: rng.bool().then(|| rng.u32(..1 << 31)),
        routing_version: rng.bool().then(|| rng.u64(..)),
        partition_keys: (0..rng.u32(..3)).filter_map(|at| Some((at * 7, field(rng)?))).collect(),
        ..RoutedBatch::new(text(rng), rng.u32(..), any_batch(rng))
    };
    let expected = |rng: &mut Rng| ExpectedOffset { topic: text(rng), partition: rng.u32(..), offset: rng.u64(..) };
    Append {
        payload: Payload::Batches {
            producer: rng.bool().then(|| ProducerId { id: rng.u64(..), epoch: rng.u32(..) }),
            batches: (0..rng.usize(..4)).map(|_| routed(rng)).collect(),
        },
        expected_offsets: (0..rng.usize(..3)).map(|_| expected(rng)).collect(),
    }
}

fn any_reply(rng: &mut Rng) -> PartitionReply {
    let fetched = Fetched {
        offset: rng.u64(..),
        batches: (0..rng.usize(..3)).map(|_| any_batch(rng)).collect(),
        next_offset: rng.u64(..),
        start_offset: rng.u64(..),
        end_offset: rng.u64(..),
    };
    let error = Error::new(Code::OffsetOutOfRange, text(rng)).with(|facts| facts.end_offset = Some(u64::MAX));
    PartitionReply {
        topic: text(rng),
        topic_id: rng.bool().then(|| text(rng)),
        partition: rng.u32(..),
        result: if rng.bool() { Ok(fetched) } else { Err(error) },
    }
}

/// Every field, and every record, in a form that can be compared.
fn appends_seen(appends: &[Append]) -> Vec<String> {
    let see = |append: &Append| {
        let Payload::Batches { producer, batches } = &append.payload else { panic!("not batches") };
        let see = |r: &RoutedBatch| {
            let named = (&r.topic, r.partition, r.sequence, r.routing_version, &r.partition_keys);
            format!("{named:?} {:?}", r.batch.records().unwrap())
        };
        format!("{producer:?} {:?} {:?}", append.expected_offsets, batches.iter().map(see).collect::<Vec<_>>())
    };
    appends.iter().map(see).collect()
}

fn replies_seen(replies: &[PartitionReply]) -> Vec<String> {
    let see = |f: &Fetched| {
        let records: Vec<_> = f.batches.iter().map(|batch| batch.records().unwrap()).collect();
        (f.offset, f.next_offset, f.start_offset, f.end_offset, records)
    };
    replies.iter().map(|r| format!("{:?}", (&r.topic, r.partition, r.result.as_ref().map(see)))).collect()
}

fn small_batch() -> Batch {
    build(&[valued(0, "v")], Compression::None)
}

fn decode(header: Value, batches: &[Batch]) -> Result<Vec<Append>> {
    frame::decode_appends(&frame::encode(&header, batches.iter()))
}

#[test]
fn appends_come_back() {
    for_seeds(50, |rng| {
        let sent: Vec<_> = (0..rng.usize(..4)).map(|_| any_append(rng)).collect();
        let read = frame::decode_appends(&frame::encode_appends(&sent).unwrap()).unwrap();
        assert_eq!(appends_seen(&read), appends_seen(&sent));
    });
}

#[test]
fn fetch_replies_come_back_with_their_extra_fields() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Extra {
        generation: u64,
    }
    for_seeds(50, |rng| {
        let sent: Vec<_> = (0..rng.usize(..5)).map(|_| any_reply(rng)).collect();
        let extra = Extra { generation: rng.u64(..) };
        let bytes = frame::encode_fetched(&sent, &extra);
        let (read, read_extra) = frame::decode_fetched::<Extra>(&bytes).unwrap();
        assert_eq!((replies_seen(&read), read_extra), (replies_seen(&sent), extra));
        assert_eq!(frame::decode_fetched::<Plain>(&bytes).unwrap().0.len(), sent.len());
    });
}

#[test]
fn the_wire_layout_is_fixed() {
    let append = Payload::Batches { producer: None, batches: vec![RoutedBatch::new("t", 3, small_batch())] };
    let header = br#"{"appends":[{"batches":[{"topic":"t","partition":3,"bytes":69}]}]}"#;
    let expected = [&b"WADI\x01\0\0\0\x42"[..], header, &small_batch().to_bytes()].concat();
    assert_eq!(frame::encode_appends(&[append.into()]).unwrap(), expected);
    refused(frame::encode_appends(&[Append::records("t", [NewRecord::new("v")])]), Code::Invalid, "routed");
}

/// The OpenAPI document cannot describe a frame's header, so the released fields are held here.
#[test]
fn the_headers_keep_their_released_fields() {
    let batch = json!({"topic": "t", "partition": 3, "bytes": 69, "sequence": 4, "routing_version": 5,
        "partition_keys_base64": {"0": "aw=="}});
    let sent = json!({"appends": [{"producer": {"id": 1, "epoch": 2}, "batches": [batch],
        "expected_offsets": [{"topic": "t", "partition": 3, "offset": 6}]}]});
    let encoded = frame::encode_appends(&decode(sent.clone(), &[small_batch()]).unwrap()).unwrap();
    assert_eq!(frame::decode::<Value>(&encoded).unwrap().0, sent);

    let fetched = Fetched { offset: 2, batches: vec![small_batch()], next_offset: 3, start_offset: 1, end_offset: 4 };
    let reply = |result| PartitionReply { topic: "t".into(), topic_id: Some("id".into()), partition: 5, result };
    let encoded = frame::encode_fetched(&[reply(Ok(fetched)), reply(Err(Error::invalid("no")))], &Plain {});
    let (header, _): (Value, _) = frame::decode(&encoded).unwrap();
    let released = json!({"topic": "t", "topic_id": "id", "partition": 5, "offset": 2, "next_offset": 3,
        "start_offset": 1, "end_offset": 4, "bytes": 69});
    for (field, value) in released.as_object().unwrap() {
        assert_eq!(&header["partitions"][0][field], value, "{field}");
    }
    assert_eq!(header["partitions"][1]["error"]["code"], "invalid");
}

#[test]
fn a_frame_cut_anywhere_is_refused() {
    let append = Payload::Batches { producer: None, batches: vec![RoutedBatch::new("t", 0, small_batch())] };
    let produce = frame::encode_appends(&[append.into()]).unwrap();
    for length in 0..produce.len() {
        refused(frame::decode_appends(&produce.slice(..length)), Code::Malformed, "");
    }
    let result = Ok(Fetched { batches: vec![small_batch()], ..Fetched::default() });
    let fetch =
        frame::encode_fetched(&[PartitionReply { topic: "t".into(), topic_id: None, partition: 0, result }], &Plain {});
    for length in 0..fetch.len() {
        refused(frame::decode_fetched::<Plain>(&fetch.slice(..length)), Code::Malformed, "");
    }
}

#[test]
fn a_header_that_lies_is_refused() {
    let one = |batch: Value| decode(json!({"appends": [{"batches": [batch]}]}), &[small_batch()]);
    refused(one(json!({"topic": "t", "partition": 0, "bytes": u64::MAX})), Code::Malformed, "batches[0]");
    refused(one(json!({"topic": "t", "partition": 0, "bytes": 68})), Code::CorruptBatch, "batches[0]");
    refused(one(json!({"topic": "t", "partition": -1, "bytes": 69})), Code::Invalid, "batches[0].partition");
    refused(one(json!({"topic": "t", "partition": 0, "bytes": 69, "acks": 1})), Code::Invalid, "`acks`");
    let bad_key = json!({"topic": "t", "partition": 0, "bytes": 69, "partition_keys_base64": {"0": "!"}});
    refused(one(bad_key), Code::Malformed, "batches[0]: partition_keys_base64");
    refused(decode(json!({"appends": []}), &[small_batch()]), Code::Malformed, "69 bytes follow");
    refused(frame::decode_appends(&Bytes::from("WADI\x02\0\0\0\x02{}")), Code::Malformed, "version 1");
}

#[test]
fn the_number_of_batches_is_limited() {
    let request = |count| {
        let listed = vec![json!({"topic": "t", "partition": 0, "bytes": 69}); count];
        decode(json!({"appends": [{"batches": listed}]}), &vec![small_batch(); count])
    };
    request(limits::REQUEST_BATCHES).unwrap();
    refused(request(limits::REQUEST_BATCHES + 1), Code::TooLarge, "4001 batches");
    let empty = vec![json!({"batches": []}); limits::REQUEST_BATCHES + 1];
    refused(decode(json!({"appends": empty}), &[]), Code::TooLarge, "limit");
}

/// A reply of the most partitions, with the longest names and numbers, whose first holds a full budget of data.
fn fullest_reply(others: impl Fn(&str, Fetched) -> Result<Fetched>) -> Fetched {
    let topic = "t".repeat(limits::NAME_BYTES);
    let big = 1 << 62;
    let empty = Fetched { offset: big, batches: vec![], next_offset: big + 4, start_offset: big, end_offset: big + 4 };
    let reply =
        |result| PartitionReply { topic: topic.clone(), topic_id: Some("f".repeat(24)), partition: 999, result };
    let mut replies = vec![reply(others(&topic, empty.clone())); limits::FETCH_PARTITIONS];
    let batch = build(&[valued(0, vec![0; limits::FETCH_BYTES / 4 - 80])], Compression::None);
    replies[0] = reply(Ok(Fetched { batches: vec![batch; 4], ..empty }));
    let bytes = frame::encode_fetched(&replies, &Plain {});
    assert!(bytes.len().div_ceil(3) * 4 + 4096 < limits::LAMBDA_PAYLOAD_BYTES);
    frame::decode_fetched::<Plain>(&bytes).unwrap().0.remove(0).result.unwrap()
}

#[test]
fn a_fetch_frame_fits_lambdas_reply_and_never_skips_what_it_leaves_out() {
    assert_eq!(fullest_reply(|_, fetched| Ok(fetched)).batches.len(), 4);
    let crowded_out = fullest_reply(|topic, _| Err(Error::unknown_topic(topic)));
    assert_eq!((crowded_out.batches.len(), crowded_out.next_offset), (0, crowded_out.offset));
}
