//! Reads records from NDJSON, JSON, CSV and text files, as a stream and in bounded memory.
//!
//! Bytes are decompressed (`source`), decoded to UTF-8 (`text`), and cut into values by the format's own module.
//! Nothing waits for more input than it needs, so a slow pipe gives each record as it comes.

mod csv;
mod detect;
mod error;
mod json;
mod options;
mod source;
mod text;

use std::io::Read;
use std::path::Path;

use bytes::Bytes;
use wadi_api::{NewRecord, limits};

pub use error::InputError;
pub use options::{Delimiter, Encoding, Format, Mark, Options};

use error::Result;
use text::Text;
use wadi_api::json::Field;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Row {
    pub record: NewRecord,
    /// The line on which the record starts, from 1.
    pub line: u64,
}

/// An iterator over the records of one input. It ends after its first error.
pub struct Reader<'a> {
    text: Text<'a>,
    format: Format,
    parser: Parser,
    key: Option<Field>,
    partition_key: Option<Field>,
    keep_partition: bool,
    failed: bool,
}

enum Parser {
    Json(json::Values),
    Csv(Box<csv::Table>),
    Lines,
}

impl<'a> Reader<'a> {
    /// Blocks until the input shows its format, which its first line nearly always does.
    ///
    /// `file_name` is only a hint to the format; the file is not opened.
    pub fn new(read: impl Read + 'a, file_name: Option<&Path>, mut options: Options) -> Result<Self> {
        let mut text = Text::open(read, options.encoding)?;
        let extension = detect::extension(file_name);
        let format = match options.format {
            Some(format) => format,
            None => detect::format(&mut text, &extension, &options)?,
        };
        // No names stand for numbered columns.
        options.columns = options.columns.or(options.no_header.then(Vec::new));
        let parser = match format {
            Format::Ndjson => Parser::Json(json::Values::new(false, limits::RECORD_BYTES)),
            Format::Json => Parser::Json(json::Values::new(true, limits::RECORD_BYTES)),
            // Base64 and escapes make a record's JSON longer than the record, but it always fits a fetch reply.
            Format::Records => Parser::Json(json::Values::new(true, limits::FETCH_BYTES)),
            Format::Csv => Parser::Csv(csv::Table::open(&mut text, &options, &extension)?.into()),
            Format::Lines => Parser::Lines,
        };
        Ok(Self {
            text,
            format,
            parser,
            key: options.key_field.map(Field::new),
            partition_key: options.partition_key_field.map(Field::new),
            keep_partition: options.keep_partition,
            failed: false,
        })
    }

    pub fn format(&self) -> Format {
        self.format
    }

    /// What the reader has guessed since the last call, in sentences for the user. Any row can add one.
    pub fn take_notices(&mut self) -> Vec<String> {
        std::mem::take(&mut self.text.notices)
    }

    fn read_row(&mut self) -> Result<Option<Row>> {
        let next = match &mut self.parser {
            Parser::Json(values) => values.next(&mut self.text)?,
            Parser::Csv(table) => table.next(&mut self.text)?,
            Parser::Lines => next_line(&mut self.text)?,
        };
        let Some((line, value)) = next else { return Ok(None) };
        let record = self.record(value).map_err(|cause| InputError::new(line, cause))?;
        Ok(Some(Row { record, line }))
    }

    fn record(&self, value: Bytes) -> Result<NewRecord, String> {
        let mut record = match self.format {
            Format::Records => wadi_api::json::parse_record(&value).map_err(|error| error.detail)?,
            Format::Ndjson | Format::Json if value == "null" => NewRecord::default(),
            _ => NewRecord::new(value),
        };
        record.partition = record.partition.filter(|_| self.keep_partition);
        // An exported tombstone has no fields, and keeps the key that it came with.
        if record.value.is_some() || self.format != Format::Records {
            let value = record.value.as_deref().unwrap_or(b"null");
            if let Some(field) = &self.key {
                record.key = field.find(value)?;
            }
            if let Some(field) = &self.partition_key {
                record.partition_key = field.find(value)?;
            }
        }
        record.check_limits().map_err(|error| error.detail)?;
        Ok(record)
    }
}

impl Iterator for Reader<'_> {
    type Item = Result<Row>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.failed {
            return None;
        }
        let row = self.read_row().transpose();
        self.failed = matches!(row, Some(Err(_)));
        row
    }
}

fn next_line(text: &mut Text) -> Result<Option<(u64, Bytes)>> {
    loop {
        text.skip_while(|c| c == '\n' || c == '\r')?;
        if text.buffered().is_empty() {
            return Ok(None);
        }
        let (line, length) = (text.line(), text.line_end(0)?);
        if length > limits::RECORD_BYTES {
            return Err(InputError::too_long(line, "the line"));
        }
        let value = &text.buffered()[..length];
        let value = (!value.trim_ascii().is_empty()).then(|| Bytes::copy_from_slice(value.as_bytes()));
        text.consume(length);
        if let Some(value) = value {
            return Ok(Some((line, value)));
        }
    }
}
