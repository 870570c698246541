use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};

use serde_json::{Value, json};

use crate::harness::{Dev, Running, sample_lines, wadi};

/// Each tail number's lines in order. Flights with none have no order, so they are sorted.
fn by_tail(lines: Vec<String>) -> BTreeMap<String, Vec<String>> {
    let mut tails = BTreeMap::<_, Vec<_>>::new();
    for line in lines {
        tails.entry(serde_json::from_str::<Value>(&line).unwrap()["tailnum"].to_string()).or_default().push(line);
    }
    tails.entry("null".into()).or_default().sort();
    tails
}

#[test]
fn the_flights_come_back_whole_and_in_order_by_key_after_a_kill() {
    let mut dev = Dev::start();
    dev.run("topic create flights --partitions 8").ok();
    let produced = dev.run("produce flights SAMPLE --key-field tailnum --request-size 32KiB");
    assert!(produced.err.starts_with("Wrote 2,000 records") && produced.ok().is_empty());
    assert_eq!(by_tail(dev.values("flights")), by_tail(sample_lines()));
    dev.restart();
    assert_eq!(by_tail(dev.values("flights")), by_tail(sample_lines()));
}

#[test]
fn a_produce_outlives_kills_of_the_server_with_no_loss_or_repeat() {
    let mut dev = Dev::start();
    dev.run("topic create flights --partitions 8 --journals 2").ok();
    let mut producing = dev.spawn("produce flights --key-field tailnum --request-size 8KiB --linger 1ms");
    for lines in sample_lines().chunks(500) {
        // More than a pipe holds, so the producer is at work when this returns.
        producing.type_in(lines.join("\n") + "\n");
        dev.restart();
    }
    producing.finish().ok();
    assert_eq!(by_tail(dev.values("flights")), by_tail(sample_lines()));
}

#[test]
fn a_bad_line_is_named_and_the_file_can_be_resumed() {
    let dev = Dev::start();
    dev.pipe("produce t", "{\"n\":1}\n\n{\"n\":2}\n{\"n\":oops}\n{\"n\":4}\n")
        .fails(2, &["line 4", "Wrote 2 records", "line 3", "--skip 2"]);
    dev.pipe("produce t --skip 2", "{\"n\":1}\n\n{\"n\":2}\n{\"n\":3}\n{\"n\":4}\n").ok();
    assert_eq!(dev.values("t"), (1..=4).map(|n| format!("{{\"n\":{n}}}")).collect::<Vec<_>>());
    dev.pipe("produce t --skip 2", "1\n").fails(2, &["--skip"]);
    dev.run("produce t no-such-file").fails(2, &["no-such-file"]);
}

#[test]
fn a_slow_pipe_is_delivered_while_it_is_open() {
    let dev = Dev::start();
    dev.run("topic create t").ok();
    let mut producing = dev.spawn("produce t");
    producing.type_in("{\"first\":1}\n");
    assert_eq!(dev.run("consume t --max-records 1").ok(), "{\"first\":1}\n");
    producing.finish().ok();
}

#[test]
fn a_produce_that_cannot_go_on_ends_though_its_input_is_open() {
    let mut dev = Dev::start();
    dev.run("topic create t").ok();
    let mut producing = dev.spawn("produce t --retry-for 1s");
    producing.type_in("{\"n\":1}\n");
    dev.run("consume t -n 1").ok();
    dev.run("topic delete t").ok();
    dev.kill();
    producing.type_in("{\"n\":2}\n");
    let ran = producing.wait();
    // A connection that dies as it is reused leaves the request in doubt.
    assert!(matches!(ran.code, Some(6 | 7)) && ran.err.contains("gave up"), "{ran:?}");
}

#[cfg(unix)]
#[test]
fn an_interrupted_produce_says_how_far_it_got() {
    let dev = Dev::start();
    dev.run("topic create t").ok();
    let mut producing = dev.spawn("produce t");
    producing.type_in("{\"n\":1}\n");
    dev.run("consume t -n 1").ok();
    let signal = std::process::Command::new("sh").args(["-c", &format!("kill -INT {}", producing.0.id())]).status();
    assert!(signal.unwrap().success());
    producing.wait().fails(130, &["Wrote 1 record ", "--skip 1"]);
}

#[test]
fn csv_cells_stay_as_typed_and_whole_records_can_be_copied() {
    let dev = Dev::start();
    dev.pipe("produce a --format csv --key-field zip -H source=shop", "zip;city\r\n08001;Barcelona\r\n").ok();
    dev.pipe("produce a --format lines", "plain \x1b[2J text\n").ok();
    dev.pipe("produce a --format ndjson", "null\n").ok();
    assert_eq!(dev.values("a"), [r#"{"zip":"08001","city":"Barcelona"}"#, "plain \x1b[2J text", "null"]);

    let whole = dev.run("consume a --until-end --output json").ok();
    let mut first: Value = serde_json::from_str(whole.lines().next().unwrap()).unwrap();
    assert!(first["timestamp"].take().is_i64());
    let expected = json!({
        "topic": "a", "partition": 0, "offset": 0, "timestamp": null, "key": "08001",
        "value": {"zip": "08001", "city": "Barcelona"}, "headers": [{"key": "source", "value": "shop"}],
    });
    assert_eq!(first, expected);
    dev.pipe("produce b --format records", &whole).ok();
    assert_eq!(dev.run("consume b --until-end -o json").ok(), whole.replace(r#""topic":"a""#, r#""topic":"b""#));
}

#[test]
fn each_csv_flag_reaches_the_reader() {
    let dev = Dev::start();
    dev.pipe("produce t --format csv", "a,b\n1,\"x \\\"y\\\"\"\n").fails(2, &["line 2", "--escape", "no records"]);
    let flags = r"--skip-lines 1 --comment # --delimiter spaces --quote ' --escape \ --allow-short-rows";
    dev.pipe(&format!("produce t --columns id,name {flags}"), "Title\n# note\n 1  'it\\'s so'\n22\n").ok();
    dev.pipe("produce t --no-header --key-field column_1", "3,c\n").ok();
    let expected = [r#"{"id":"1","name":"it's so"}"#, r#"{"id":"22","name":""}"#, r#"{"column_1":"3","column_2":"c"}"#];
    assert_eq!(dev.values("t"), expected);
}

#[test]
fn json_that_spans_lines_is_printed_on_one() {
    let dev = Dev::start();
    dev.pipe("produce t --format records", r#"{"value_text":"{\n\"a\":1\r\n}"}"#).ok();
    assert_eq!(dev.values("t"), ["{ \"a\":1  }"]);
    assert_eq!(dev.json("consume t --until-end -o json")["value"], json!({"a": 1}));
    assert_eq!(dev.json("consume t --until-end -o json --format text")["value_text"], "{\n\"a\":1\r\n}");
}

#[test]
fn consume_starts_at_a_time_or_an_offset() {
    let dev = Dev::start();
    let record = |n: i64| format!("{{\"value\":{n},\"timestamp\":{}}}\n", 1_769_860_800_000 + n * 60_000);
    dev.pipe("produce t --format records", (0..4).map(record).collect::<String>()).ok();
    assert_eq!(dev.run("consume t --until-end --from 2026-01-31T12:01:30Z").ok(), "2\n3\n");
    assert_eq!(dev.run("consume t --until-end --from latest").ok(), "");
    assert_eq!(dev.run("consume t -p 0 --offset 1 -n 2").ok(), "1\n2\n");
    dev.run("consume t -p 0 --offset 9").fails(5, &["9"]);
    dev.run("consume t -p 1").fails(4, &["no partition 1"]);
    dev.run("consume absent").fails(4, &["absent", "wadi topic list"]);
}

#[test]
fn a_closed_pipe_ends_consume_quietly() {
    let dev = Dev::start();
    dev.run("produce t SAMPLE").ok();
    let mut consuming = dev.spawn("consume t");
    let first = BufReader::new(consuming.0.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let ran = consuming.finish();
    assert_eq!((first, ran.code, ran.err), (sample_lines().remove(0), Some(0), String::new()));
}

#[test]
fn a_second_server_on_the_same_data_is_refused() {
    let dev = Dev::start();
    Running::start(wadi(&["dev", "--listen", "127.0.0.1:0", "--data"]).arg(dev.data.path()))
        .finish()
        .fails(1, &["in use"]);
}

#[test]
fn a_flag_that_cannot_do_its_work_says_so() {
    let dev = Dev::start();
    dev.run("produce t --request-size 10MiB").fails(2, &["at most 4MiB"]);
    dev.run("queue create q --topic t --lock 2h").fails(2, &["--lock", "1s to 1h"]);
    dev.run("consume t --group g --lease 10ms").fails(2, &["--lease", "1s to 1h"]);
    dev.run("key create shop --allow produce:t").fails(0, &["checks no keys"]);
    dev.run("dev --cors-origin localhost:3000").fails(2, &["a scheme and a host"]);
    dev.pipe("produce t --skip 5", "1\n").fails(2, &["--skip 5 is past the end: the input has 1 record"]);
    let noted = dev.pipe("produce t --format ndjson --keep-partition --delimiter ;", "{\"id\": 1}\n");
    noted.fails(0, &["--delimiter is for --format csv", "--keep-partition is for --format records"]);
    let export = dev.run("export t").ok();
    dev.pipe("produce copy --key-field id", &export).fails(2, &["for an export, add --format records"]);
    dev.pipe("produce copy --key-field id --format records", &export).ok();
}
