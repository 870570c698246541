//! What a caller can say about an input. Each type parses from the text of a command-line flag.

use std::fmt;
use std::str::FromStr;

/// Whatever is left `None` is detected.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    pub format: Option<Format>,
    /// The field that gives each record its key: a name, or a JSON pointer if it starts with `/`.
    pub key_field: Option<String>,
    /// The same, for the bytes that are hashed in place of the key.
    pub partition_key_field: Option<String>,
    pub delimiter: Option<Delimiter>,
    pub quote: Option<Mark>,
    /// Inside a quoted cell, it makes the next character plain text.
    pub escape: Option<Mark>,
    /// A line of CSV that starts with it is skipped.
    pub comment: Option<Mark>,
    /// How many lines stand above the table.
    pub skip_lines: Option<u64>,
    /// The names for a table that has no header. If there are none, the columns are numbered.
    pub columns: Option<Vec<String>>,
    /// Whether the cells that a row leaves off its end are empty, or an error.
    pub allow_short_rows: bool,
    /// A byte order mark overrides it.
    pub encoding: Option<Encoding>,
    /// Whether whole records stay in the partition that they name, or are routed afresh.
    pub keep_partition: bool,
}

impl Options {
    /// The flag of an option that is set, and that only CSV has a use for.
    pub fn csv_flag(&self) -> Option<&'static str> {
        (self.delimiter.map(|_| "--delimiter"))
            .or(self.quote.map(|_| "--quote"))
            .or(self.escape.map(|_| "--escape"))
            .or(self.comment.map(|_| "--comment"))
            .or(self.skip_lines.map(|_| "--skip-lines"))
            .or(self.columns.as_ref().map(|names| if names.is_empty() { "--no-header" } else { "--columns" }))
            .or(self.allow_short_rows.then_some("--allow-short-rows"))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// JSON values, one after another. An array is one value.
    Ndjson,
    /// The same, but each element of an outermost array is a value.
    Json,
    /// A header, then rows. Each row becomes a JSON object of strings.
    Csv,
    /// Each line is a value.
    Lines,
    /// Whole records in JSON, with their keys, headers and timestamps.
    Records,
}

impl FromStr for Format {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        match name.to_ascii_lowercase().as_str() {
            "ndjson" | "jsonl" => Ok(Self::Ndjson),
            "json" => Ok(Self::Json),
            "csv" | "tsv" => Ok(Self::Csv),
            "lines" | "text" => Ok(Self::Lines),
            "records" => Ok(Self::Records),
            _ => Err("the formats are ndjson, json, csv, lines and records".into()),
        }
    }
}

impl fmt::Display for Format {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(match self {
            Self::Ndjson => "ndjson",
            Self::Json => "json",
            Self::Csv => "csv",
            Self::Lines => "lines",
            Self::Records => "records",
        })
    }
}

/// What separates the cells of a CSV row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Delimiter {
    pub(crate) byte: u8,
    /// A run of it counts as one.
    pub(crate) repeats: bool,
}

impl Delimiter {
    pub(crate) fn single(byte: u8) -> Self {
        Self { byte, repeats: false }
    }
}

impl FromStr for Delimiter {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.as_bytes() {
            b"tab" | b"\\t" => Ok(Self::single(b'\t')),
            b"spaces" => Ok(Self { byte: b' ', repeats: true }),
            &[byte] if !b"\"\r\n".contains(&byte) => Ok(Self::single(byte)),
            _ => Err("a delimiter is `tab`, `spaces`, or one ASCII character other than a quote or a line end".into()),
        }
    }
}

/// The character that quotes, escapes or starts a comment in CSV.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mark(pub(crate) u8);

impl FromStr for Mark {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.as_bytes() {
            &[byte] if byte.is_ascii_punctuation() => Ok(Self(byte)),
            _ => Err("it must be one ASCII punctuation mark".into()),
        }
    }
}

/// A text encoding, by any of the names that browsers know.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Encoding(pub(crate) &'static encoding_rs::Encoding);

impl FromStr for Encoding {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        // These spellings are promised, and encoding_rs does not know them.
        let usual_name = match name.to_ascii_lowercase().replace(['-', '_'], "").as_str() {
            "latin1" => "latin1",
            "utf16" | "utf16le" => "utf-16le",
            "utf16be" => "utf-16be",
            "utf8sig" => "utf-8",
            "cp932" => "shift_jis",
            "macroman" => "macintosh",
            _ => name,
        };
        encoding_rs::Encoding::for_label_no_replacement(usual_name.as_bytes())
            .map(Self)
            .ok_or_else(|| "unknown encoding; try utf-8, utf-16, windows-1252 or shift_jis".into())
    }
}
