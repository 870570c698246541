//! The flags of `wadi produce` that describe its input. Whatever they leave open is detected.

use std::fmt;
use std::str::FromStr;

#[derive(Clone, Debug, Default, clap::Args)]
#[non_exhaustive]
pub struct Options {
    /// The field that gives each record its key: a name, or a JSON pointer such as /user/id
    #[arg(long, value_name = "FIELD")]
    pub key_field: Option<String>,
    /// The field that chooses the partition, in place of the key
    #[arg(long, value_name = "FIELD")]
    pub partition_key_field: Option<String>,

    /// ndjson, json, csv, lines, or records (what `consume --output json` prints). Detected by default
    #[arg(long, help_heading = "Input")]
    pub format: Option<Format>,
    /// Such as utf-8, utf-16, windows-1252 or shift_jis. Detected by default
    #[arg(long, help_heading = "Input")]
    pub encoding: Option<Encoding>,
    /// With `--format records`, send each record to the partition that it names
    #[arg(long, help_heading = "Input")]
    pub keep_partition: bool,

    /// What separates cells: one character, `tab`, or `spaces` for aligned columns. Detected by default
    #[arg(long, help_heading = "CSV")]
    pub delimiter: Option<Delimiter>,
    /// What encloses a cell, if not a double quote
    #[arg(long, value_name = "CHAR", help_heading = "CSV")]
    pub quote: Option<Mark>,
    /// What stands before a quote inside a quoted cell, such as a backslash
    #[arg(long, value_name = "CHAR", help_heading = "CSV")]
    pub escape: Option<Mark>,
    /// Skip the lines that start with this
    #[arg(long, value_name = "CHAR", help_heading = "CSV")]
    pub comment: Option<Mark>,
    /// How many lines stand above the table. Detected by default
    #[arg(long, value_name = "N", help_heading = "CSV")]
    pub skip_lines: Option<u64>,
    /// The first row is a record, and the columns are called column_1, column_2 and so on
    #[arg(long, help_heading = "CSV")]
    pub no_header: bool,
    /// The first row is a record, and the columns have these names
    #[arg(long, value_name = "NAME,...", value_delimiter = ',', help_heading = "CSV")]
    pub columns: Option<Vec<String>>,
    /// Read the cells that a row leaves off its end as empty
    #[arg(long, help_heading = "CSV")]
    pub allow_short_rows: bool,
}

impl Options {
    /// The flag of an option that is set, and that only CSV has a use for.
    pub fn csv_flag(&self) -> Option<&'static str> {
        (self.delimiter.map(|_| "--delimiter"))
            .or(self.quote.map(|_| "--quote"))
            .or(self.escape.map(|_| "--escape"))
            .or(self.comment.map(|_| "--comment"))
            .or(self.skip_lines.map(|_| "--skip-lines"))
            .or(self.columns.as_ref().map(|_| "--columns"))
            .or(self.no_header.then_some("--no-header"))
            .or(self.allow_short_rows.then_some("--allow-short-rows"))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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
        out.write_str(&format!("{self:?}").to_lowercase())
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
