//! Produce requests in JSON and NDJSON.

use bytes::Bytes;
use wadi_api::produce::{Append, ExpectedOffset, Payload};
use wadi_api::{Code, Header, NewRecord, Result, json, limits};

use crate::support::{for_seeds, json_value, refused};

fn request(body: &str, topic: Option<&str>) -> Result<Append> {
    json::parse_records(&body.to_owned().into(), topic)
}

fn routed(append: Append) -> Vec<(String, NewRecord)> {
    let Payload::Records(records) = append.payload else { panic!("not records") };
    records.into_iter().map(|(topic, record)| (topic.to_string(), record)).collect()
}

/// Sends a record second in its request.
fn second(record: &str) -> Result<NewRecord> {
    request(&format!(r#"{{"records":[{{"value":1}},{record}]}}"#), Some("t")).map(|append| routed(append).remove(1).1)
}

fn ndjson(body: impl AsRef<[u8]>) -> Result<Vec<Option<Bytes>>> {
    Ok(json::parse_ndjson(&Bytes::copy_from_slice(body.as_ref()))?.into_iter().map(|record| record.value).collect())
}

fn header(key: &str, value: Option<&'static [u8]>) -> Header {
    Header { key: key.into(), value: value.map(Bytes::from) }
}

#[test]
fn a_value_is_stored_as_the_very_bytes_sent() {
    for_seeds(300, |rng| {
        let sent = json_value(rng, 3);
        let expected = (sent != "null").then(|| Bytes::from(sent.clone()));
        assert_eq!(second(&format!("{{ \"value\" :\n {sent} }}")).unwrap().value, expected);
        assert_eq!(ndjson(format!(" {sent} \r\n")).unwrap(), [expected]);
    });
}

#[test]
fn every_field_is_read() {
    let record = second(
        r#"{"key":"k\u00e9","value_text":"a\nb","partition":3,"partition_key":"p","timestamp":17,"headers":[
            {"key":"h","value":"1"},{"key":"h","value_base64":"/w=="},{"key":"n"},{"key":"","value":""}]}"#,
    );
    let expected = NewRecord {
        headers: vec![header("h", Some(b"1")), header("h", Some(b"\xff")), header("n", None), header("", Some(b""))],
        timestamp: Some(17),
        partition_key: Some("p".into()),
        ..NewRecord::new("a\nb").with_key("ké").with_partition(3)
    };
    assert_eq!(record.unwrap(), expected);
}

#[test]
fn headers_in_an_object_keep_their_order_and_repeats() {
    let record = second(r#"{"value":1,"headers":{"z":"1","a":null,"z":"2"}}"#).unwrap();
    assert_eq!(record.headers, [header("z", Some(b"1")), header("a", None), header("z", Some(b"2"))]);
}

#[test]
fn empty_is_not_absent() {
    for (record, key, value) in [
        (r#"{"value":null}"#, None, None),
        (r#"{"key":null,"value_text":null}"#, None, None),
        (r#"{"key":"","value_text":""}"#, Some(""), Some("")),
        (r#"{"key_base64":"","value_base64":""}"#, Some(""), Some("")),
        (r#"{"key_base64":"YQ","value_text":"null"}"#, Some("a"), Some("null")),
    ] {
        let record = second(record).unwrap();
        assert_eq!((record.key, record.value), (key.map(Bytes::from), value.map(Bytes::from)));
    }
}

#[test]
fn a_bad_record_is_named_with_its_fault() {
    use Code::{Invalid, Malformed};
    for (record, code, cause) in [
        (r#"{"value":01}"#, Malformed, "malformed JSON"),
        (r#"{"value":NaN}"#, Malformed, "malformed JSON"),
        (r#"{"key":"\ud800","value":1}"#, Malformed, ".key"),
        (r#"{"value_base64":"a"}"#, Malformed, "value_base64 is not standard base64"),
        (r#"{"value_base64":"-_-_"}"#, Malformed, "value_base64"),
        (r#"{"value":1,"key_base64":"é"}"#, Malformed, "key_base64"),
        (r#"{"value":1,"headers":[{"key":"h","value_base64":"!"}]}"#, Malformed, "header"),
        (r#"{"value":1,"value_text":"a"}"#, Invalid, "more than one of value"),
        (r#"{"value":null,"value_base64":null}"#, Invalid, "more than one of value"),
        (r#"{"value":1,"value":2}"#, Invalid, "duplicate field `value`"),
        (r#"{"key":"k"}"#, Invalid, "needs one of value"),
        (r#"{"value":1,"key":"a","key_base64":"YQ=="}"#, Invalid, "both key and key_base64"),
        (r#"{"value":1,"kye":"a"}"#, Invalid, "unknown field `kye`"),
        (r#"{"value":1,"offset":"last"}"#, Invalid, "offset"),
        (r#"{"value":1,"key":7}"#, Invalid, ".key"),
        (r#"{"value_text":{}}"#, Invalid, ".value_text"),
        (r#"{"value":1,"partition":-1}"#, Invalid, ".partition"),
        (r#"{"value":1,"partition":4294967296}"#, Invalid, ".partition"),
        (r#"{"value":1,"timestamp":1.5}"#, Invalid, ".timestamp"),
        (r#"{"value":1,"timestamp":1700000000000000}"#, Invalid, "milliseconds"),
        (r#"{"value":1,"headers":"h"}"#, Invalid, ".headers"),
        (r#"{"value":1,"headers":[["h","v"]]}"#, Invalid, ".headers[0]"),
        (r#"{"value":1,"headers":[{"key":"h","val":"v"}]}"#, Invalid, "`val`"),
        (r#"{"value":1,"topic":"other"}"#, Invalid, "another topic"),
        ("[1]", Invalid, "expected an object"),
    ] {
        let error = refused(second(record), code, cause);
        assert!(error.detail.contains("records[1]"), "{error}");
    }
}

#[test]
fn a_bad_body_is_refused() {
    for (body, code, cause) in [
        ("", Code::Malformed, "malformed JSON"),
        (r#"{"records":[{"value":1}"#, Code::Malformed, "EOF"),
        (r#"{"records":[]} x"#, Code::Malformed, "trailing"),
        ("{}", Code::Invalid, "missing field `records`"),
        (r#"[[{"value":1}]]"#, Code::Invalid, "expected an object"),
        (r#"{"records":{}}"#, Code::Invalid, "expected a list"),
        (r#"{"records":[],"acks":1}"#, Code::Invalid, "unknown field `acks`"),
        (r#"{"records":[],"expected_offsets":[{"partition":0}]}"#, Code::Invalid, "missing field `offset`"),
        (r#"{"records":[],"expected_offsets":[["t",0,5]]}"#, Code::Invalid, "expected an object"),
    ] {
        refused(request(body, Some("t")), code, cause);
    }
    refused(json::parse_records(&Bytes::from(&b"{\n\xff"[..]), None), Code::Malformed, "line 2 is not UTF-8");
}

#[test]
fn an_error_stays_short_and_printable() {
    let error = refused(second(&format!(r#"{{"\u001b[2J{}":1}}"#, "é".repeat(100_000))), Code::Invalid, "records[1]");
    assert!(error.detail.len() < 2000 && !error.detail.contains(char::is_control));
}

#[test]
fn each_record_goes_to_its_own_topic() {
    let body = r#"{"records":[{"topic":"a","value":1},{"topic":"b","value":2},{"topic":"a","value":3}],
        "expected_offsets":[{"topic":"c","partition":1,"offset":9}]}"#;
    let append = request(&format!("\u{feff}{body}"), None).unwrap();
    assert_eq!(Vec::from_iter(append.topics()), ["a", "b", "c"]);
    assert_eq!(routed(append).into_iter().map(|(topic, _)| topic).collect::<Vec<_>>(), ["a", "b", "a"]);
    let unnamed = r#"{"records":[{"topic":"a","value":1},{"value":2}]}"#;
    refused(request(unnamed, None), Code::Invalid, "records[1]: it names no topic");
}

#[test]
fn an_expected_offset_takes_the_topic_in_the_path() {
    let body = r#"{"records":[],"expected_offsets":[{"partition":1,"offset":9}]}"#;
    let expected = ExpectedOffset { topic: "t".into(), partition: 1, offset: 9 };
    assert_eq!(request(body, Some("t")).unwrap().expected_offsets, [expected]);
    refused(request(body, None), Code::Invalid, "names no topic");
}

#[test]
fn ndjson_skips_blank_lines_and_names_a_bad_one() {
    assert_eq!(ndjson("\u{feff}1\r\n\r\n \t\nnull\n\"\"").unwrap(), [Some("1".into()), None, Some("\"\"".into())]);
    refused(ndjson("1\n\n{\"a\":}\n"), Code::Malformed, "line 3: malformed JSON: expected value at column 6");
    refused(ndjson("1 2\n"), Code::Malformed, "line 1");
    refused(ndjson(b"1\n\"\xe9\"\n"), Code::Malformed, "line 2 is not UTF-8");
}

#[test]
fn a_record_may_take_one_mebibyte() {
    let string = |bytes: usize| format!("\"{}\"", "x".repeat(bytes - 2));
    let (fits, over) = (string(limits::RECORD_BYTES), string(limits::RECORD_BYTES + 1));
    second(&format!(r#"{{"value":{fits}}}"#)).unwrap();
    ndjson(&fits).unwrap();
    for record in [r#""key":"k""#, r#""headers":{"h":null}"#] {
        refused(
            second(&format!(r#"{{"value":{fits},{record}}}"#)),
            Code::TooLarge,
            "records[1]: the record has 1048577",
        );
    }
    refused(ndjson(format!("1\n{over}")), Code::TooLarge, "line 2: the record has 1048577");
}

#[test]
fn headers_are_limited_in_both_forms() {
    for (open, one, close) in [("[", r#"{"key":"h"}"#, "]"), ("{", r#""h":null"#, "}")] {
        let with = |count| second(&format!(r#"{{"value":1,"headers":{open}{}{close}}}"#, vec![one; count].join(",")));
        assert_eq!(with(limits::RECORD_HEADERS).unwrap().headers.len(), limits::RECORD_HEADERS);
        refused(with(limits::RECORD_HEADERS + 1), Code::TooLarge, "1000 headers");
        refused(with(limits::RECORD_HEADERS + 50), Code::TooLarge, "1000 headers");
    }
}

#[test]
fn the_number_of_records_is_limited() {
    let list = |count| request(&format!(r#"{{"records":[{}]}}"#, vec![r#"{"value":1}"#; count].join(",")), Some("t"));
    assert_eq!(routed(list(limits::REQUEST_RECORDS).unwrap()).len(), limits::REQUEST_RECORDS);
    refused(list(limits::REQUEST_RECORDS + 2), Code::TooLarge, "100000 records");
    refused(ndjson("1\n".repeat(limits::REQUEST_RECORDS + 1)), Code::TooLarge, "100000 records");
}

#[test]
fn depth_is_limited_and_never_overflows_the_stack() {
    for (open, close) in [("[", "]"), (r#"{"a":"#, "}")] {
        let nested = |depth| format!("{}0{}", open.repeat(depth), close.repeat(depth));
        second(&format!(r#"{{"value":{}}}"#, nested(limits::JSON_DEPTH))).unwrap();
        for depth in [limits::JSON_DEPTH + 1, 100_000] {
            refused(second(&format!(r#"{{"value":{}}}"#, nested(depth))), Code::Invalid, "128 deep");
            refused(ndjson(nested(depth)), Code::Invalid, "128 deep");
            refused(second(&format!(r#"{{"value":1,"offset":{}}}"#, nested(depth))), Code::Invalid, "offset");
        }
    }
    ndjson(format!(r#"["\\","\"{}"]"#, "[".repeat(300))).unwrap();
    ndjson(format!("[{}0]", "[],".repeat(300))).unwrap();
}
