//! Text encodings and compression.

use encoding_rs::{EUC_KR, GBK, SHIFT_JIS, WINDOWS_1251, WINDOWS_1252};
use wadi_api::batch::Compression;

use crate::support::{Trickle, read, read_with};

#[test]
fn utf16_is_read_with_or_without_its_mark() {
    for mark in ["\u{feff}", ""] {
        for order in [u16::to_le_bytes, u16::to_be_bytes] {
            let bytes: Vec<u8> = format!("{mark}a\tb\r\n日本\t🦀\r\n").encode_utf16().flat_map(order).collect();
            for step in [1, 3, 1000] {
                assert_eq!(read_with("a.txt", Trickle(&bytes, step), |_| {}).values(), [r#"{"a":"日本","b":"🦀"}"#]);
            }
        }
    }
}

#[test]
fn an_older_encoding_is_guessed_and_announced() {
    for (encoding, line) in [
        (WINDOWS_1252, "Zürich"),
        (WINDOWS_1252, "café"),
        (WINDOWS_1252, "£512"),
        (WINDOWS_1252, "Köln\0"),
        (WINDOWS_1252, "São Paulo – 5 €, “Montréal”"),
        (WINDOWS_1251, "Рейс из Москвы задержан на два часа"),
        (SHIFT_JIS, "東京からの便は二時間遅れています"),
        (GBK, "从北京起飞的航班延误了两个小时"),
        (EUC_KR, "서울에서 출발하는 항공편이 지연되었습니다"),
    ] {
        for end in ["\n", ""] {
            let outcome = read("a.log", encoding.encode(&format!("plain\n{line}{end}")).0);
            assert_eq!(outcome.values(), ["plain", line]);
            assert!(outcome.notices.contains(encoding.name()));
        }
    }
}

#[test]
fn the_first_accent_may_come_late() {
    let bytes = ["plain\n".repeat(30_000).as_bytes(), b"K\xf6ln\n"].concat();
    assert_eq!(read("a.log", bytes).values().last(), Some(&"Köln"));
}

#[test]
fn a_named_encoding_wins_over_the_guess_but_not_over_a_mark() {
    let as_latin2 = |bytes: &[u8]| read_with("a.log", bytes, |options| options.encoding = "latin2".parse().ok());
    assert_eq!(as_latin2(b"\xa3\xf3d\xbc").values(), ["Łódź"]);
    assert_eq!(as_latin2("\u{feff}Łódź".as_bytes()).values(), ["Łódź"]);
}

#[test]
fn an_encoding_may_be_spelled_as_python_does() {
    for (spelling, label) in [
        ("latin-1", "windows-1252"),
        ("UTF16", "utf-16le"),
        ("utf_16_be", "utf-16be"),
        ("utf-8-sig", "utf-8"),
        ("cp932", "shift_jis"),
        ("mac_roman", "macintosh"),
    ] {
        assert_eq!(spelling.parse::<wadi_input::Encoding>().unwrap(), label.parse().unwrap());
    }
}

#[test]
fn damaged_utf8_is_an_error_at_its_line() {
    read("a.log", ["Köln\nZürich\n".as_bytes(), b"K\xf6ln\nBern\n"].concat()).stopped(2, 3, "not valid UTF-8");
    read("a.log", ["Köln\n".as_bytes(), b"K\xc3"].concat()).stopped(1, 2, "not valid UTF-8");
}

#[test]
fn compression_is_known_by_content_and_parts_may_be_joined() {
    for compression in [Compression::Gzip, Compression::Zstd] {
        let joined = [compression.compress(b"{\"a\":1}\n{\"a\""), compression.compress(b":2}\n")].concat();
        for step in [1, 1000] {
            assert_eq!(read_with("", Trickle(&joined, step), |_| {}).values(), [r#"{"a":1}"#, r#"{"a":2}"#]);
        }
    }
}

#[test]
fn a_compressed_file_cut_anywhere_is_an_error_after_whole_records_only() {
    let lines: Vec<String> = (0..50).map(|number| format!("line {}", number * 7919)).collect();
    for compression in [Compression::Gzip, Compression::Zstd] {
        let packed = compression.compress(lines.join("\n").as_bytes());
        for length in 4..packed.len() {
            let outcome = read("a.log", &packed[..length]);
            outcome.stopped(outcome.rows.len(), outcome.rows.len() as u64 + 1, compression.name());
            assert!(outcome.rows.iter().zip(&lines).all(|(row, line)| row.record.value.as_ref().unwrap() == line));
        }
    }
}
