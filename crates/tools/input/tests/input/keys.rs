use bytes::Bytes;

use crate::support::{Outcome, read_with};

fn keyed(name: &str, text: &str, field: &str) -> Outcome {
    read_with(name, text.as_bytes(), |options| options.key_field = Some(field.into()))
}

#[test]
fn a_key_is_a_strings_text_or_another_value_as_written() {
    for (value, field, key) in [
        (r#"{"k":"N\u00e9"}"#, "k", Some("Né")),
        (r#"{"k":""}"#, "k", Some("")),
        (r#"{"k": 9223372036854775807 }"#, "k", Some("9223372036854775807")),
        (r#"{"k":10.0}"#, "k", Some("10.0")),
        (r#"{"k":null}"#, "k", None),
        (r#"{"k":1,"\u006b":2}"#, "k", Some("2")),
        (r#"{"a.b":1}"#, "a.b", Some("1")),
        (r#"{"a/b":[0,{"~":"x"}]}"#, "/a~1b/1/~0", Some("x")),
        (r#"{"a":null}"#, "/a/b", None),
    ] {
        let outcome = keyed("a.ndjson", value, field);
        assert_eq!((outcome.values(), &outcome.rows[0].record.key), (vec![value], &key.map(Bytes::from)));
    }
}

#[test]
fn a_column_gives_a_key_and_a_partition_key() {
    let outcome = read_with("", &b"zip,city\n08001,Bern\n"[..], |options| {
        options.key_field = Some("zip".into());
        options.partition_key_field = Some("city".into());
    });
    let record = &outcome.rows[0].record;
    assert_eq!((&record.key, &record.partition_key), (&Some("08001".into()), &Some("Bern".into())));
}

#[test]
fn a_missing_field_is_an_error_that_lists_the_others() {
    keyed("a.csv", "Zip,city\n1,2\n", "zip").stopped(0, 2, r#"no field "zip" among ["Zip", "city"]"#);
    keyed("a.ndjson", "{\"k\":1}\n7\n", "k").stopped(1, 2, "not a JSON object");
    keyed("a.ndjson", r#"{"user":{"id":1}}"#, "user.id").stopped(0, 1, "with a pointer");
}

#[test]
fn an_exported_tombstone_keeps_its_key() {
    let outcome = keyed("a.records.ndjson", r#"{"key":"gone","value":null}"#, "id");
    assert_eq!((outcome.values(), &outcome.rows[0].record.key), (vec!["∅"], &Some("gone".into())));
}

#[test]
fn the_sample_reads_whole() {
    let file = &include_bytes!("../../../../../samples/flights.ndjson.gz")[..];
    let outcome = read_with("", file, |options| options.key_field = Some("tailnum".into()));
    let plain = wadi_api::batch::Compression::Gzip.decompress(file.into(), usize::MAX).unwrap();
    assert_eq!(outcome.values(), std::str::from_utf8(&plain).unwrap().lines().collect::<Vec<_>>());
    assert_eq!((outcome.rows.len(), &outcome.rows[0].record.key), (2000, &Some("N14228".into())));
}
