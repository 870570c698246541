use bytes::Bytes;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use wadi_api::{Code, Header, Record};
use wadi_fanout::aggregate::{Aggregate, PART_BYTES, unpack};
use wadi_fanout::envelope::{Envelope, Writer};
use wadi_fanout::stream::{RECORD_BYTES, Route};
use wadi_fanout::subscriber::Bookmark;

const ENVELOPES_1: &str = include_str!("../fixtures/envelopes-1.ndjson");
/// Those envelopes, packed by the `aws-kinesis-agg` package for Python.
const AGGREGATE: &[u8] = include_bytes!("../fixtures/aggregate.bin");
const TOPIC_ID: &str = "00112233445566778899aabb";

/// Each with its `skipped`, and whether it is a pointer.
fn fixture_records() -> Vec<(Record, u64, bool)> {
    let bytes = |bytes: &'static [u8]| Some(Bytes::from_static(bytes));
    let record = |offset, key, value| Record { offset, timestamp: 1_767_225_600_000, key, value, headers: Vec::new() };
    let header = |key: &str, value| Header { key: key.into(), value };
    let headers = vec![header("a", bytes(b"1")), header("a", bytes(b"\xff")), header("b", None)];
    vec![
        (record(0, bytes("東京".as_bytes()), bytes(br#"{"total": 1.50}"#)), 0, false),
        (Record { headers, ..record(1, bytes(b"\xfe"), bytes(b"not JSON")) }, 0, false),
        (record(5, bytes(b""), None), 3, false),
        (record(6, None, bytes(b"null")), 0, false),
        (record(7, None, None), 0, true),
    ]
}

#[test]
fn envelopes_of_version_1_are_read_and_written() {
    assert_eq!(ENVELOPES_1.lines().count(), fixture_records().len());
    for (line, (record, skipped, pointer)) in ENVELOPES_1.lines().zip(fixture_records()) {
        let bytes_max = if pointer { 0 } else { PART_BYTES };
        assert_eq!(Writer::new("orders", TOPIC_ID, 2).write(&(&record).into(), skipped, bytes_max), line);
        let read = Envelope::parse(&line.into()).unwrap();
        assert_eq!((&*read.topic, &*read.topic_id, read.partition), ("orders", TOPIC_ID, 2));
        assert_eq!((read.record, read.skipped, read.pointer), (record, skipped, pointer));
    }
}

#[test]
fn aggregates_match_an_independent_encoder_byte_for_byte() {
    let lines: Vec<Bytes> = ENVELOPES_1.lines().map(Bytes::from).collect();
    assert_eq!(unpack(AGGREGATE.into()).unwrap(), lines);
    let mut aggregate = Aggregate::default();
    assert!(lines.into_iter().all(|line| aggregate.push(line, RECORD_BYTES)));
    assert_eq!(aggregate.finish(&Route::of("orders", 2)).data, AGGREGATE);
}

#[test]
fn a_damaged_aggregate_is_refused_and_a_bare_record_is_its_own_part() {
    let mut damaged = AGGREGATE.to_vec();
    damaged[100] ^= 1;
    assert_eq!(unpack(damaged.into()).unwrap_err().code, Code::Damaged);
    for bare in [&b"{}"[..], b"", &AGGREGATE[..10]] {
        assert_eq!(unpack(bare.into()).unwrap(), [bare]);
    }
}

#[test]
fn the_largest_part_fits_a_record_whatever_its_keys() {
    let mut aggregate = Aggregate::default();
    assert!(aggregate.push(vec![0; PART_BYTES].into(), 0) && !aggregate.push(Bytes::new(), PART_BYTES));
    assert!(aggregate.finish(&Route { partition_key: "k".repeat(256), hash_key: u128::MAX }).size() <= RECORD_BYTES);
}

#[test]
fn a_new_field_is_ignored_and_anything_doubtful_is_refused() {
    let first = ENVELOPES_1.lines().next().unwrap();
    let changed = |from, to| Envelope::parse(&first.replacen(from, to, 1).into());
    assert_eq!(changed("\"topic\"", "\"later\":[1],\"topic\""), Envelope::parse(&first.into()));
    for newer in [changed("\"wadi\":1", "\"wadi\":2"), Envelope::parse(&r#"{"wadi":2}"#.into())] {
        assert!(newer.unwrap_err().detail.contains("newer release"));
    }
    for (from, to) in
        [("\"value\"", "\"other\""), ("\"offset\":0", "\"offset\":18446744073709551615"), ("{", "{\"skipped\":1,")]
    {
        assert_eq!(changed(from, to).unwrap_err().code, Code::Malformed, "{to}");
    }
}

#[test]
fn a_bookmark_of_version_1_is_read_and_written() {
    let text = include_str!("../fixtures/bookmark-1.json").trim_end();
    let bookmark = Bookmark::new("orders", TOPIC_ID, vec![0, 300]);
    assert_eq!(serde_json::from_str::<Bookmark>(text).unwrap(), bookmark);
    assert_eq!(serde_json::to_string(&bookmark).unwrap(), text);
    let newer = serde_json::from_str::<Bookmark>(&text.replace("\"version\":1", "\"version\":2"));
    assert!(newer.unwrap_err().to_string().contains("newer release"));
}

fn any_bytes() -> impl Strategy<Value = Option<Bytes>> {
    let nearly_json = prop::sample::select(vec!["null", " 1", "1 ", "1e999", "\"\\ud800\"", "{\n\"a\": 1}", "[", ""]);
    let bytes = prop_oneof![any::<Vec<u8>>(), any::<String>().prop_map(Vec::from), nearly_json.prop_map(Vec::from)];
    prop::option::of(bytes.prop_map(Bytes::from))
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_record_keeps_its_very_bytes(
        key in any_bytes(),
        value in any_bytes(),
        headers in prop::collection::vec((any::<String>(), any_bytes()), 0..3),
    ) {
        let headers = headers.into_iter().map(|(key, value)| Header { key, value }).collect();
        let record = Record { offset: 9, timestamp: -1, key, value, headers };
        let written = Writer::new("t", TOPIC_ID, 0).write(&(&record).into(), 0, PART_BYTES);
        prop_assert_eq!(Envelope::parse(&written).unwrap().record, record);
    }
}
