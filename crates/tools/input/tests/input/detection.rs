use std::io::{self, Read};

use wadi_input::{Format, Options, Reader};

use crate::support::{Trickle, read, read_with};

#[test]
fn the_format_comes_from_the_name_or_the_first_lines() {
    use Format::{Csv, Json, Lines, Ndjson, Records};
    for (name, text, format, rows) in [
        ("", "{\"a\":1}\n{}", Ndjson, 2),
        ("", "\n [ {\"a\":1},{}]", Json, 2),
        ("", "[1,2,3]\n", Json, 3),
        ("", "[\n1,\n2]", Json, 2),
        ("", "[1,2,3]\n[4]\n", Ndjson, 2),
        ("", "[]", Json, 0),
        ("", "a,b\n1,2\n", Csv, 1),
        ("", ",a,b\n0,1,2\n", Csv, 1),
        ("", "Hello, world\nGoodbye, world\n", Lines, 2),
        ("", "[INFO] started\n", Lines, 1),
        ("", "{level} started\n", Lines, 1),
        ("", "1,2\n3,4\n", Lines, 2),
        ("", "a,b\n", Lines, 1),
        ("", "", Lines, 0),
        ("a.log", "a,b\n1,2\n", Lines, 2),
        ("a.ndjson", "[1,2,3]\n", Ndjson, 1),
        ("a.jsonl", "[{},{}]\n", Json, 2),
        ("a.json", "{}\n{}\n", Ndjson, 2),
        ("A.CSV.GZ", "a\n1\n", Csv, 1),
        ("a.records.ndjson.zst", "{\"value\":1}", Records, 1),
        ("a.ndjson", r#"{"topic":"t","partition":0,"offset":7,"timestamp":1,"key":null,"value":1}"#, Records, 1),
        ("a.ndjson", r#"{"topic":"t","partition":0,"offset":7,"value":1}"#, Ndjson, 1),
    ] {
        for step in [1, 1000] {
            let outcome = read_with(name, Trickle(text.as_bytes(), step), |_| {});
            assert_eq!((outcome.format, outcome.values().len()), (Some(format), rows), "{name} {text:?}");
        }
    }
}

#[test]
fn a_named_format_wins() {
    let outcome =
        read_with("a.csv", &b"{\"a\": 1}\r\n\n  null \n \n"[..], |options| options.format = "lines".parse().ok());
    assert_eq!(outcome.values(), ["{\"a\": 1}", "  null "]);
}

#[test]
fn a_doubtful_guess_is_announced() {
    assert!(read("", "a,b\n1,2\n").notices.contains("read as CSV"));
    for text in ["Fares\na,b,c\n1,2,3\n", "a, b, c\n1, 2, 3\n", "// exported today\n{\"a\":1}\n", "```json\n[\n1]\n```"]
    {
        assert!(read("", text).notices.contains("sent as plain text"), "{text:?}");
    }
    assert_eq!(read("", "Hello, world\nGoodbye, world\n").notices, "");
}

#[test]
fn what_is_not_text_is_refused() {
    let tar = [&b"flights.csv"[..], &[0; 501], b"a,b\n1,2\n"].concat();
    for (bytes, cause) in [
        (&b"PK\x03\x04\x14\0\x06\0\x08\0\0\0!\0"[..], "binary"),
        (b"BZh91AY&SY\xc1\xc0\x80\xe2\0\0\x01A\0\0\x10\n", "not valid UTF-8"),
        (b"\xff\xfe\0\0a\0\0\0", "UTF-32"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "binary"),
        (&tar, "binary"),
    ] {
        read("", bytes).stopped(0, 1, cause);
    }
    assert_eq!(read("", "one\0two\n").values(), ["one\0two"]);
    assert_eq!(read_with("", &b"a\0\0\0"[..], |options| options.encoding = "utf-8".parse().ok()).values(), ["a\0\0\0"]);
}

#[test]
fn a_record_is_given_without_waiting_for_the_next() {
    struct Silent;
    impl Read for Silent {
        fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
            panic!("this read would block")
        }
    }
    for text in ["{\"a\":1}\n", "[{\"a\":1},", "hello\n", "a\n", "héllo\r", "a,b\n1,2\n"] {
        let mut reader = Reader::new(text.as_bytes().chain(Silent), None, Options::default()).unwrap();
        assert!(reader.next().unwrap().is_ok());
    }
}

#[test]
fn a_failed_read_is_not_taken_for_the_end() {
    struct Broken;
    impl Read for Broken {
        fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
            Err(io::Error::other("the disk is gone"))
        }
    }
    for (name, text, line) in [("a.log", "one\ntw", 2), ("a.ndjson", "1\n2", 2), ("a.csv", "a,b\n1,2\n3,4", 3)] {
        read_with(name, text.as_bytes().chain(Broken), |_| {}).stopped(1, line, "the disk is gone");
    }
}
