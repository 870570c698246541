use bytes::Bytes;
use serde_json::{Value, json};
use wadi_api::batch::Compression;
use wadi_api::fetch::{Fetched, Format};
use wadi_api::json::{self, ReplyBudget};
use wadi_api::produce::StartProducer;
use wadi_api::transaction::Transaction;
use wadi_api::{Code, frame, limits};

use crate::support::*;

fn list(element: &str, count: usize) -> String {
    format!("[{}]", vec![element; count].join(","))
}

#[test]
fn any_oversized_list_is_refused_with_the_limit() {
    let (names, limit) = (list("\"\"", limits::REQUEST_VALUES), "250000 values");
    refused(json::parse_request::<StartProducer>(format!(r#"{{"topics":{names}}}"#).as_bytes()), Code::TooLarge, limit);
    refused(Transaction::parse(&format!(r#"{{"uploads":{names}}}"#).into()), Code::TooLarge, limit);
    let header = json!({"appends": vec![json!({"batches": []}); limits::REQUEST_VALUES / 2]});
    refused(frame::decode_appends(&frame::encode(&header, std::iter::empty())), Code::TooLarge, limit);
    let name = json!({"name": "x".repeat(limits::REQUEST_BYTES)}).to_string();
    refused(json::parse_request::<StartProducer>(name.as_bytes()), Code::TooLarge, "4194304 bytes");
}

#[test]
fn neither_text_nor_records_count_as_a_requests_values() {
    let text = json!({"name": ",[{\"".repeat(limits::REQUEST_VALUES)}).to_string();
    json::parse_request::<Value>(text.as_bytes()).unwrap();
    let record = format!(r#"{{"topic":"t","value":{}}}"#, list("0", 500_000));
    let body = format!(r#"{{"uploads":["u"],"records":{}}}"#, list(&record, 5));
    assert!(Transaction::parse(&body.into()).unwrap().append.is_some());
}

#[test]
fn a_body_of_records_bounds_its_headers_and_expected_offsets() {
    let record = format!(r#"{{"value":1,"headers":{{{}}}}}"#, vec![r#""":"""#; limits::RECORD_HEADERS].join(","));
    let parse = |body: String| json::parse_records(&Bytes::from(body), Some("t")).map(drop);
    let with_headers = |count| parse(format!(r#"{{"records":{}}}"#, list(&record, count)));
    let most = limits::REQUEST_HEADERS / limits::RECORD_HEADERS;
    with_headers(most).unwrap();
    refused(with_headers(most + 1), Code::TooLarge, "400000 headers");
    let expected = list(r#"{"partition":0,"offset":0}"#, limits::REQUEST_BATCHES + 1);
    refused(parse(format!(r#"{{"records":[],"expected_offsets":{expected}}}"#)), Code::TooLarge, "4000 expected");
}

#[test]
fn a_record_that_is_left_out_of_a_reply_leaves_no_room_behind() {
    let batch = build(&[valued(0, "1"), valued(1, vec![0; limits::RECORD_BYTES])], Compression::Zstd);
    let fetched = Fetched { batches: vec![batch], next_offset: 2, end_offset: 2, ..Fetched::default() };
    let (mut out, mut budget) = (Vec::new(), ReplyBudget { bytes: 4096, records: 10, at_least_one: true });
    assert_eq!(json::write_fetched_fields(&mut out, &fetched, Format::Json, &mut budget), Ok(1));
    assert!(out.capacity() <= 4096);
}
