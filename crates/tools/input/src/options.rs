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
    /// A byte order mark overrides it.
    pub encoding: Option<Encoding>,
    /// Whether whole records stay in the partition that they name, or are routed afresh.
    pub keep_partition: bool,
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
pub struct Delimiter(pub(crate) u8);

impl FromStr for Delimiter {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.as_bytes() {
            b"tab" | b"\\t" => Ok(Self(b'\t')),
            &[byte] if !b"\"\r\n".contains(&byte) => Ok(Self(byte)),
            _ => Err("a delimiter is `tab`, or one ASCII character other than a quote or a line end".into()),
        }
    }
}

/// A text encoding, by any of the names that browsers know.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Encoding(pub(crate) &'static encoding_rs::Encoding);

impl FromStr for Encoding {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let find = |name: &str| encoding_rs::Encoding::for_label_no_replacement(name.as_bytes());
        let usual_name = match name.to_ascii_lowercase().replace(['-', '_'], "").as_str() {
            "latin1" => "latin1",
            "utf16" | "utf16le" => "utf-16le",
            "utf16be" => "utf-16be",
            "utf8sig" => "utf-8",
            "cp932" => "shift_jis",
            "macroman" => "macintosh",
            _ => name,
        };
        find(usual_name)
            .map(Self)
            .ok_or_else(|| "unknown encoding; try utf-8, utf-16, windows-1252 or shift_jis".into())
    }
}
