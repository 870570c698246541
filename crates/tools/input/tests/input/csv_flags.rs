//! A table that cannot be read as it stands gets a message, and the flag in that message reads it.

use serde_json::json;
use wadi_input::Options;

use crate::support::{Outcome, Trickle, awkward_text, for_seeds, read, read_with};

/// The values, which are the same at any pace and come with no note.
#[track_caller]
fn values_with(text: &str, set: impl Fn(&mut Options)) -> String {
    let [slowly, at_once] = [1, 1000].map(|step| read_with("a.csv", Trickle(text.as_bytes(), step), &set));
    assert_eq!((slowly.values(), &*at_once.notices), (at_once.values(), ""), "{text:?}");
    at_once.values().join(" ")
}

#[track_caller]
fn assert_names(flag: &str, text: &str) {
    let Outcome { notices, error, .. } = read("a.csv", text);
    let said = format!("{notices} {error:?}");
    assert!(said.contains(flag), "{text:?} gave {said}");
}

#[test]
fn backslash_escapes_are_refused_until_they_are_named() {
    for cell in [r#"The "Blue" Field"#, r#""Blue""#, r#"5""#, r#"a "b", c"#, r#"a",b"#, "two\n\"lines\"", r#"\ "é"#] {
        for below in ["", "\"z\",\"3\"\n"] {
            let typed = cell.replace('\\', r"\\").replace('"', "\\\"");
            let text = format!("a,b\n\"x\",\"1\"\n\"{typed}\",2\n{below}");
            read("a.csv", &text).stopped(1, 3, r"--escape '\'");
            let values = values_with(&text, |options| options.escape = "\\".parse().ok());
            assert!(values.contains(&json!({"a": cell, "b": "2"}).to_string()), "{values}");
        }
    }
}

#[test]
fn a_backslash_is_plain_text_in_a_sound_table() {
    let values = values_with("a,b\n\"C:\\\",\"{\"\"k\"\":\"\"\\\"\"\"\"}\"\n", |_| {});
    assert_eq!(values, json!({"a": "C:\\", "b": r#"{"k":"\""}"#}).to_string());
}

#[test]
fn any_cells_come_back_under_another_quote_and_an_escape() {
    for_seeds(200, |rng| {
        let [a, b] = [(); 2].map(|()| format!("{}'{}", awkward_text(rng), awkward_text(rng)));
        let [typed_a, typed_b] = [&a, &b].map(|cell| cell.replace('\\', r"\\").replace('\'', r"\'"));
        let values = values_with(&format!("a,b\n'{typed_a}','{typed_b}'"), |options| {
            (options.quote, options.escape) = ("'".parse().ok(), "\\".parse().ok());
        });
        assert_eq!(values, json!({"a": a, "b": b}).to_string());
    });
}

#[test]
fn quotes_that_are_kept_are_noted_once() {
    for cell in ["\"The \"Blue\" Field\"", " \"x\"", "'x'"] {
        let outcome = read("a.csv", format!("a,b\n1,{cell}\n2,{cell}\n"));
        assert_eq!(outcome.values()[0], json!({"a": "1", "b": cell}).to_string());
        assert!(outcome.notices.starts_with("line 2") && outcome.notices.matches("--quote").count() == 1);
    }
}

#[test]
fn a_first_row_of_data_is_noted_and_can_be_sent() {
    for [first, second] in [
        ["1,alpha", "2,beta"],
        ["x,2024-01-31T12:00Z", "y,never"],
        ["x,-$4.50", "y,"],
        ["Ada,ada@a.example", "Alan,alan@b.example"],
        ["x,https://a.example", "y,none"],
        ["user1,x", "user22,y"],
        ["Ada,London", "Alan,London"],
    ] {
        let text = format!("{first}\n{second}\n");
        assert_names("--no-header", &text);
        for (given, names) in [(&[][..], ["column_1", "column_2"]), (&["a", "b"], ["a", "b"])] {
            let row = |row: &str| row.split_once(',').map(|(a, b)| json!({names[0]: a, names[1]: b})).unwrap();
            let values =
                values_with(&text, |options| options.columns = Some(given.iter().map(|&n| n.into()).collect()));
            assert_eq!(values, format!("{} {}", row(first), row(second)));
            if given.is_empty() {
                assert_eq!(values_with(&text, |options| options.no_header = true), values);
            }
        }
    }
    let miscounted = read_with("", &b"1,2,3\n"[..], |options| options.columns = Some(vec!["a".into()]));
    miscounted.stopped(0, 1, "has 3 cells, but --columns has 1");
}

#[test]
fn ordinary_tables_get_no_note() {
    for text in
        ["id\n007\n", "name\n\"Smith, J\"\n", "#,q1,@type\n1,2,x\n", "a,b\n#f00,'tis; so\n", "a,\"b, c\"\n1,2\n"]
    {
        assert!(!values_with(text, |_| {}).is_empty());
    }
}

#[test]
fn a_wrong_layout_is_noted_and_can_be_named() {
    type Set = fn(&mut Options);
    let cases: [(&str, &str, Set); 8] = [
        ("a:b\n1:x\n", "--delimiter", |options| options.delimiter = ":".parse().ok()),
        ("  a   b\n  1   \"x\"  \n", "`spaces`", |options| options.delimiter = "spaces".parse().ok()),
        ("Fares\n1 of 1\na,b\n1,x\n", "--skip-lines", |options| options.skip_lines = Some(2)),
        ("\nTITLE\r\n\r\nFares;\r\na;b\r\n1;x\r\n", "--skip-lines", |options| options.skip_lines = Some(4)),
        ("# Dump\n#\n\"a\",\"b\"\n1,x\n#\n# END\n#\n", "--comment", |options| options.comment = "#".parse().ok()),
        ("#Dump, \"raw\na,b\n1,x\n", "--comment", |options| options.comment = "#".parse().ok()),
        ("a,b\n1,x\n# one, two", "--comment", |options| options.comment = "#".parse().ok()),
        ("'a','b'\n1,'x'\n", "--quote", |options| options.quote = "'".parse().ok()),
    ];
    for (text, flag, set) in cases {
        assert_names(flag, text);
        assert_eq!(values_with(text, set), r#"{"a":"1","b":"x"}"#);
    }
    assert_names("--skip-lines", "SEQUENTIAL\n1;2\n3;4\n");
    assert_names("--delimiter", "a\tb,c,d\nx\t1,2,3\n");
    assert!(
        read_with("", &b"a;b\n1;2\n"[..], |options| options.delimiter = ",".parse().ok()).notices.contains("split")
    );
}

#[test]
fn short_rows_are_refused_until_they_are_allowed() {
    let text = "a,b,c,\n1,2\n3\n";
    read("a.csv", text).stopped(0, 2, "--allow-short-rows");
    let values = values_with(text, |options| options.allow_short_rows = true);
    assert_eq!(values, r#"{"a":"1","b":"2","c":""} {"a":"3","b":"","c":""}"#);
    read_with("", &b"a,b\n1,2,3\n"[..], |options| options.allow_short_rows = true).stopped(0, 2, "has 3 cells");
}
