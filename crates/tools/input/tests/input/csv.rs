use serde_json::json;

use crate::support::{Trickle, awkward_text, for_seeds, read, read_with};

const ROWS: [&str; 2] = [r#"{"zip":"08001","city":"Köln","fare":"1.50"}"#, r#"{"zip":"","city":"Bern","fare":"2"}"#];

#[test]
fn a_table_reads_the_same_however_it_was_saved() {
    let clean = "zip,city,fare\n08001,Köln,1.50\n,Bern,2\n";
    let quoted = "\"zip\",\"city\",\"fare\"\n\"08001\",\"Köln\",\"1.50\"\n\"\",\"Bern\",\"2\"\n";
    for text in [
        clean.into(),
        quoted.into(),
        clean.trim_end().into(),
        clean.replace('\n', "\r\n"),
        clean.replace('\n', "\r"),
        clean.replace('\n', "\n\n \n,,\n"),
        clean.replace('\n', ",\n"),
        clean.replace(',', ";"),
        clean.replace(',', "\t"),
        clean.replace(',', "|"),
        clean.replace(',', ", "),
        quoted.replace(',', ", "),
        clean.replace("zip,city", " zip ,city "),
        format!("\u{feff}{clean}"),
        format!("sep=:\r\n{}", clean.replace(',', ":")),
    ] {
        let outcome = read("a.csv", &text);
        assert_eq!((outcome.values(), &*outcome.notices), (ROWS.to_vec(), ""), "{text:?}");
    }
    for title in ["Fares\n", "Fares,,\n,,\n", "# Exported: 2024-01-01\n# By: a, b\n", "Fares, by city\n\n"] {
        let outcome = read("a.csv", format!("{title}{clean}"));
        assert_eq!(outcome.values(), ROWS, "{title:?}");
        assert!(outcome.notices.contains("the text above it is skipped"));
    }
}

#[test]
fn any_cells_come_back_as_typed_at_any_pace() {
    for_seeds(400, |rng| {
        let (delimiter, end) = ([",", ";", "\t", "|"][rng.usize(..4)], ["\n", "\r\n", "\r"][rng.usize(..3)]);
        let rows: Vec<[String; 3]> = (0..5).map(|id| [id.to_string(), awkward_text(rng), awkward_text(rng)]).collect();
        let write = |cell: &String| match cell.contains(['"', '\r', '\n']) || cell.contains(delimiter) {
            true => format!("\"{}\"", cell.replace('"', "\"\"")),
            false => cell.clone(),
        };
        let lines = rows.iter().map(|row| row.each_ref().map(write).join(delimiter));
        let text = [["a", "b", "c"].join(delimiter)].into_iter().chain(lines).collect::<Vec<_>>().join(end);
        let expected: Vec<_> = rows.iter().map(|[a, b, c]| json!({"a": a, "b": b, "c": c}).to_string()).collect();
        for step in [rng.usize(1..20), 1000] {
            assert_eq!(read_with("a.csv", Trickle(text.as_bytes(), step), |_| {}).values(), expected, "{text:?}");
        }
    });
}

#[test]
fn commas_in_cells_do_not_win_over_the_real_delimiter() {
    assert_eq!(read("a.csv", "name;price, net\na;1,5\nb;2\n").values()[0], r#"{"name":"a","price, net":"1,5"}"#);
    assert_eq!(read("a.tsv", "a,b\tc\n1,2\t3\n").values(), [r#"{"a,b":"1,2","c":"3"}"#]);
    let asked = read_with("", &b"a,b:c\n1,2:3\n"[..], |options| options.delimiter = ":".parse().ok());
    assert_eq!(asked.values(), [r#"{"a,b":"1,2","c":"3"}"#]);
}

#[test]
fn one_column_and_no_rows_are_tables_too() {
    assert_eq!(read("a.csv", "id\n007\n").values(), [r#"{"id":"007"}"#]);
    for text in ["", "\n\n", "a,b", "a,b\n,\n"] {
        assert!(read("a.csv", text).values().is_empty());
    }
}

#[test]
fn quotes_inside_a_cell_are_text() {
    let outcome = read("a.csv", "a,b\n5\" disk,\"Heat\" (1995)\n");
    assert_eq!(outcome.values(), [json!({"a": "5\" disk", "b": "\"Heat\" (1995)"}).to_string()]);
}

#[test]
fn no_column_hides_another_and_odd_headers_are_noted() {
    for (text, value, notice) in [
        ("a,a,a_2\n1,2,3", r#"{"a":"1","a_2_":"2","a_2":"3"}"#, "the header repeats \"a\""),
        ("a,,b\n1,2,3", r#"{"a":"1","column_2":"2","b":"3"}"#, "gives column 2 no name"),
        ("1,2\n3,4", r#"{"1":"3","2":"4"}"#, "looks like data"),
        (",a\n0,1", r#"{"column_1":"0","a":"1"}"#, ""),
        ("\"a\nb\",c\n0,1", r#"{"a\nb":"0","c":"1"}"#, ""),
    ] {
        let outcome = read("a.csv", text);
        assert_eq!(outcome.values(), [value]);
        assert!(outcome.notices.contains(notice) && outcome.notices.is_empty() == notice.is_empty(), "{outcome:?}");
    }
}

#[test]
fn a_bad_row_is_named_by_its_line() {
    for (bad, cause) in [
        ("x", "starts with \"x\" has 1 cell, but the header has 2"),
        ("x,y,z", "has 3 cells"),
        ("x,\"y", "a quote is never closed"),
        ("x,\"y\n1,\"2\"", "text follows a cell's closing quote"),
    ] {
        read("a.csv", format!("a,b\n1,\"two\nlines\"\n{bad}\n3,4\n")).stopped(1, 4, cause);
    }
}

#[test]
fn a_bad_first_row_is_not_mistaken_for_the_header() {
    read("a.csv", "name,city\nAda,London,UK\nAlan,Wilmslow,UK\n").stopped(0, 2, "has 3 cells");
}
