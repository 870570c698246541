use serde_json::{Value, json};
use wadi_api::{Header, NewRecord};

use crate::support::{Trickle, awkward_text, for_seeds, read, read_with};

#[test]
fn values_keep_their_spelling() {
    let values = [
        "9223372036854775807",
        "10.0",
        "-1E+400",
        r#""""#,
        r#""null""#,
        "0",
        r#""日本語\u00e9""#,
        r#"{"b": 1, "b": 2}"#,
    ];
    for (name, text) in [("a.ndjson", values.join("\n")), ("a.json", format!("[{}]", values.join(" , ")))] {
        for step in [1, 2, 1000] {
            assert_eq!(read_with(name, Trickle(text.as_bytes(), step), |_| {}).values(), values);
        }
    }
    assert_eq!(read("a.ndjson", "null\n").values(), ["∅"]);
}

#[test]
fn any_values_come_back_in_any_layout_and_at_any_pace() {
    for_seeds(200, |rng| {
        let value = |_| json!({awkward_text(rng): [awkward_text(rng), rng.f64() * -1e30, {}], "n": rng.i64(..)});
        let values: Vec<Value> = (0..5).map(value).collect();
        let compact: Vec<String> = values.iter().map(Value::to_string).collect();
        let pretty: Vec<String> = values.iter().map(|value| format!("{value:#}")).collect();
        let layouts = [
            compact.join("\n"),
            compact.join("\r\n\r\n"),
            compact.join("\r"),
            compact.join(",\n"),
            compact.join("\n\u{feff}"),
            compact.concat(),
            pretty.join("\n"),
            json!(values).to_string(),
            format!("{:#}\n", json!(values)),
        ];
        for text in layouts {
            assert_eq!(read_with("", Trickle(text.as_bytes(), rng.usize(1..200)), |_| {}).values(), compact);
        }
    });
}

#[test]
fn each_row_knows_its_line() {
    let outcome = read("a.json", "\r\n[\r\n{\"a\":\r\n1},\r\r2,\n3]");
    assert_eq!(outcome.rows.iter().map(|row| row.line).collect::<Vec<_>>(), [3, 6, 7]);
}

#[test]
fn a_bad_line_is_named_and_no_part_of_it_is_given() {
    for (bad, cause) in [
        (r#"{"a":NaN}"#, r#"expected value at column 6, where it has "NaN}""#),
        (r#"{"a":1,}"#, "at column 8"),
        ("{'a':1}", "key must be a string"),
        ("// a comment", r#""// a comment""#),
        (r#"{"a":1} x"#, r#"expected the end of the line at column 9, not "x""#),
        ("1 2", "expected the end of the line"),
        (r#"{"a":1"#, "at line 4, column 1"),
        (r#"{"a":"b"#, "where the line ends"),
        ("\u{1b}[2J", "expected value"),
    ] {
        read("a.ndjson", format!("{{}}\n\n{bad}\n{{}}\n")).stopped(1, 3, cause);
    }
}

#[test]
fn an_input_cut_short_is_an_error() {
    read("a.ndjson", "{}\n{\"a\":").stopped(1, 2, "ends before the value does");
    read("a.json", "[\n1,\n2,\n").stopped(2, 4, "inside the array that starts on line 1");
    read("a.json", "[{}\n{}]").stopped(1, 2, "expected `,` or `]`");
}

#[test]
fn a_number_that_the_end_of_an_array_may_have_cut_is_not_given() {
    read("a.json", "[1234,\n12").stopped(1, 2, "ends");
}

#[test]
fn depth_is_limited() {
    let nested = |depth| format!("{{}}\n{}{}", "[".repeat(depth), "]".repeat(depth));
    assert_eq!(read("a.ndjson", nested(128)).values().len(), 2);
    for depth in [129, 100_000] {
        read("a.ndjson", nested(depth)).stopped(1, 2, "128 deep");
    }
}

#[test]
fn whole_records_keep_all_but_their_place() {
    let line =
        r#"{"topic":"t","partition":3,"offset":9,"timestamp":5,"key":"k","value_base64":"/w==","headers":{"h":null}}"#;
    let headers = vec![Header { key: "h".into(), value: None }];
    let expected = NewRecord { headers, timestamp: Some(5), ..NewRecord::new(vec![0xff]).with_key("k") };
    assert_eq!(read("a.records.ndjson", line).rows[0].record, expected);
    let kept = read_with("a.records.ndjson", line.as_bytes(), |options| options.keep_partition = true);
    assert_eq!(kept.rows[0].record, expected.with_partition(3));
    read("a.records.ndjson", format!("{line}\n{{\"vale\":1}}")).stopped(1, 2, "unknown field `vale`");
}
