//! Printing that other people's text cannot turn into terminal commands, and that a closed pipe ends quietly.

use std::fmt::Write as _;
use std::io::{self, IsTerminal, Write};
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result};
use comfy_table::{CellAlignment, Table, presets};
use indicatif::{ProgressBar, ProgressStyle};

/// Prints a line of data to stdout. Unlike `println!`, it gives a `Result`.
macro_rules! outln {
    ($($format:tt)*) => { $crate::terminal::write_out((format!($($format)*) + "\n").as_bytes()) };
}

/// Prints a line for the user to stderr, if anyone is there.
macro_rules! note {
    ($($format:tt)*) => { $crate::terminal::write_note(&format!($($format)*)) };
}

/// Whatever was reading stdout has had enough, as `head` does. That is no failure.
#[derive(Debug, thiserror::Error)]
#[error("stdout was closed")]
pub struct ReaderGone;

pub fn write_out(bytes: &[u8]) -> Result<()> {
    let mut out = io::stdout().lock();
    match out.write_all(bytes).and_then(|()| out.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Err(ReaderGone.into()),
        written => written.context("cannot write to stdout"),
    }
}

pub fn write_note(line: &str) {
    let _ = io::stderr().write_all(format!("{line}\n").as_bytes());
}

/// Controls, and the characters that hide or reorder text.
fn is_unsafe(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{feff}')
}

/// Any bytes as one printable line.
pub fn safe(bytes: impl AsRef<[u8]>) -> String {
    let mut out = String::new();
    for chunk in bytes.as_ref().utf8_chunks() {
        for c in chunk.valid().chars() {
            if is_unsafe(c) { out.extend(c.escape_default()) } else { out.push(c) }
        }
        out.extend(chunk.invalid().escape_ascii().map(char::from));
    }
    out
}

/// [`safe`], cut to `width` characters.
pub fn safe_within(bytes: impl AsRef<[u8]>, width: usize) -> String {
    let text = safe(bytes);
    if text.chars().count() <= width {
        text
    } else {
        text.chars().take(width.saturating_sub(1)).chain(['…']).collect()
    }
}

/// The same JSON, with its unsafe characters written as escapes.
pub fn safe_json(json: &str) -> String {
    let mut out = String::with_capacity(json.len());
    for c in json.chars() {
        match c {
            '\u{7f}'.. if is_unsafe(c) => write!(out, "\\u{:04x}", c as u32).expect("writing into memory cannot fail"),
            _ => out.push(c),
        }
    }
    out
}

/// Prints JSON: indented for a terminal, and on one line for a program.
pub fn print_json(value: &impl serde::Serialize) -> Result<()> {
    let json =
        if io::stdout().is_terminal() { serde_json::to_string_pretty(value) } else { serde_json::to_string(value) };
    outln!("{}", safe_json(&json?))
}

/// Prints rows under a header, with their cells made safe. `>` before a column's name sets its numbers to the right.
pub fn print_table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> Result<()> {
    outln!("{}", table(header, rows.into_iter().collect()))
}

fn table<const N: usize>(header: [&str; N], rows: Vec<[String; N]>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header.map(|name| safe(name.trim_start_matches('>'))));
    for (index, column) in table.column_iter_mut().enumerate() {
        // Scripts know a column that has a stand-in for a number, such as `-`, as set to the left.
        let right = header[index].starts_with('>') && rows.iter().all(|row| row[index].contains(char::is_numeric));
        column.set_padding((0, 2)).set_cell_alignment(if right { CellAlignment::Right } else { CellAlignment::Left });
    }
    table.add_rows(rows.into_iter().map(|row| row.map(safe))).trim_fmt()
}

/// A bar on stderr that shows only on a terminal, and clears itself. `message` stands beside it.
pub fn progress(length: Option<u64>) -> ProgressBar {
    let template = if length.is_some() { "{bar:30} {percent:>3}%  {msg}  {eta} left" } else { "{spinner} {msg}" };
    let bar = length.map_or_else(ProgressBar::new_spinner, ProgressBar::new);
    bar.with_style(ProgressStyle::with_template(template).expect("the templates are valid"))
}

/// `27,004`.
pub fn count(number: u64) -> String {
    indicatif::HumanCount(number).to_string()
}

/// `1 record`, `27,004 records`.
pub fn counted(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", count(number), if number == 1 { "" } else { "s" })
}

/// `1.50 MiB`.
pub fn size(bytes: u64) -> String {
    indicatif::HumanBytes(bytes).to_string()
}

/// `7days 12h`.
pub fn span(ms: i64) -> String {
    humantime::format_duration(Duration::from_millis(ms.unsigned_abs())).to_string()
}

/// `2026-01-31T12:00:00Z`.
pub fn time(ms: i64) -> String {
    let since_epoch = Duration::from_millis(ms.clamp(0, wadi_api::limits::TIMESTAMP_MAX) as u64);
    humantime::format_rfc3339_seconds(UNIX_EPOCH + since_epoch).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn commands_and_stray_bytes_are_spelled_out_and_text_is_kept() {
        assert_eq!(safe(b"a\x1b[2J\r\n\xff"), r"a\u{1b}[2J\r\n\xff");
        assert_eq!(safe("\u{9b}\u{202e}東京 é"), r"\u{9b}\u{202e}東京 é");
        assert_eq!(safe_within("東京都渋谷区", 4), "東京都…");
    }

    #[test]
    fn columns_line_up_by_width_on_the_screen_and_only_declared_numbers_go_right() {
        let rows =
            [["東京", "7", "1.50 KiB", "-", ""], ["a\n", "12", "3 B", "5", "x"]].map(|row| row.map(String::from));
        let expected =
            ["KEY   NAME     BYTES  FROM  LAST", "東京  7     1.50 KiB  -", r"a\n   12         3 B  5     x"];
        assert_eq!(table(["KEY", "NAME", ">BYTES", ">FROM", "LAST"], rows.into()), expected.join("\n"));
        assert_eq!(table(["A", ">B"], Vec::new()), "A  B");
    }

    #[test]
    fn safe_json_means_the_same() {
        let text = "\u{7f}\u{9b}\u{202e}\n東京";
        let json = safe_json(&serde_json::to_string(text).unwrap());
        assert_eq!(json, r#""\u007f\u009b\u202e\n東京""#);
        assert_eq!(serde_json::from_str::<String>(&json).unwrap(), text);
    }
}
