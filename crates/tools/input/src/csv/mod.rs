//! Turns each row of a table into a JSON object of strings, keyed by the header.

mod doubts;
mod row;
mod sniff;

use std::collections::{HashMap, HashSet};

use bytes::Bytes;
use wadi_api::json::write_text;
use wadi_api::limits;

pub(crate) use sniff::{could_be_header, declared_delimiter, rows_agree, split_alike};

use crate::error::{InputError, Result, quote};
use crate::text::Text;
use crate::{Delimiter, Options};
use doubts::Doubts;
use row::{Row, Splitter, Stop};

pub(crate) struct Table {
    splitter: Splitter,
    columns: Columns,
    doubts: Doubts,
}

struct Columns {
    /// Each column's `"name":`, and whether the table gave it that name.
    names: Vec<(Vec<u8>, bool)>,
    /// A row may leave out the columns past the last named one.
    named: usize,
    named_by: &'static str,
    allow_short_rows: bool,
}

impl Table {
    pub fn open(text: &mut Text, options: &Options, extension: &str) -> Result<Self> {
        let mut end = first_line(text, options)?;
        let declared = declared_delimiter(&text.buffered()[..end]);
        if declared.is_some() {
            text.consume(end);
            end = first_line(text, options)?;
        }
        // A quoted name can hold a line break.
        while text.buffered()[..end].matches('"').count() % 2 == 1 && end < text.buffered().len().min(4096) {
            end = text.line_end(end + 1)?;
        }
        let named_tabs = matches!(extension, "tsv" | "tab") && text.buffered().contains('\t');
        let stated = options.delimiter.or(declared);
        let known = stated.or(named_tabs.then_some(Delimiter::single(b'\t')));
        let (mut splitter, header_at) = sniff::layout(text.buffered(), known, options);
        let title = text.buffered()[..header_at].to_owned();
        text.consume(header_at);
        if title.contains(char::is_alphanumeric) {
            let (line, title) = (text.line(), quote(title.trim()));
            text.notices.push(format!(
                "line {line} is read as the header, and the text above it is skipped: {title}; \
                 --skip-lines says how many lines to skip"
            ));
        }
        let (is_header, delimiter) = (options.columns.is_none(), splitter.delimiter.byte);
        let first = peek_row(text, &mut splitter, |line, row| {
            let names: Vec<String> = row.cells.iter().map(|cell| cell.trim().into()).collect();
            Ok((names, Doubts::new(line, row, is_header, delimiter, stated.is_none())))
        })?;
        let ((cells, mut doubts), length) = first.unwrap_or_default();
        text.notices.append(&mut doubts.notices);
        let (names, named_by) = match &options.columns {
            None => (cells, "the header"),
            Some(names) if !names.is_empty() => (names.clone(), "--columns"),
            Some(_) => ((1..=cells.len()).map(|number| format!("column_{number}")).collect(), "the first row"),
        };
        text.consume(if is_header { length } else { 0 });
        let named = names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
        // pandas and R leave the first name empty, which is not worth a word.
        if let Some(index) = (1..named).find(|index| is_header && names[*index].is_empty()) {
            let (number, line) = (index + 1, text.line());
            text.notices.push(format!(
                "line {line} is read as the header, but gives column {number} no name; \
                 --skip-lines passes over a title"
            ));
        }
        let names = name_columns(&names, &mut text.notices);
        let columns = Columns { names, named, named_by, allow_short_rows: options.allow_short_rows };
        Ok(Self { splitter, columns, doubts })
    }

    pub fn next(&mut self, text: &mut Text) -> Result<Option<(u64, Bytes)>> {
        let delimiter = self.splitter.delimiter.byte;
        let row = peek_row(text, &mut self.splitter, |line, row| {
            let json = self.columns.to_json(row, delimiter.into())?;
            self.doubts.check(line, row);
            Ok((line, json))
        })?;
        text.notices.append(&mut self.doubts.notices);
        Ok(row.inspect(|(_, length)| text.consume(*length)).map(|(row, _)| row))
    }
}

impl Columns {
    fn to_json(&self, row: &Row, delimiter: char) -> Result<Bytes, String> {
        let Self { names, named, named_by, .. } = self;
        let (found, is_short) = (row.cells.len(), row.cells.len() < *named);
        if is_short && !self.allow_short_rows || row.width() > names.len() {
            let (first, plural) = (quote(&row.cells[0]), if found == 1 { "" } else { "s" });
            let hint = match is_short {
                true => "--allow-short-rows reads the missing cells as empty",
                false => "quote a cell that holds the delimiter, or name the layout with --delimiter or --skip-lines",
            };
            return Err(format!(
                "the row that starts with {first} has {found} cell{plural}, but {named_by} has {named}, \
                 split at {delimiter:?}; {hint}"
            ));
        }
        let mut json = Vec::with_capacity(found * 32);
        for (index, (name, is_named)) in names.iter().enumerate().take(found.max(*named)) {
            let cell = row.cells.get(index).map_or("", |cell| cell);
            if *is_named || !cell.trim().is_empty() {
                json.push(if json.is_empty() { b'{' } else { b',' });
                json.extend_from_slice(name);
                write_text(&mut json, cell);
            }
        }
        json.push(b'}');
        Ok(json.into())
    }
}

/// Passes empty lines, comments and the lines to skip, and buffers the next line.
fn first_line(text: &mut Text, options: &Options) -> Result<usize> {
    loop {
        text.skip_while(|c| c == '\r' || c == '\n')?;
        let end = text.line_end(0)?;
        let is_comment = options.comment.is_some_and(|mark| text.buffered().starts_with(char::from(mark.0)));
        if end == 0 || !is_comment && text.line() > options.skip_lines.unwrap_or(0) {
            return Ok(end);
        }
        if end > limits::RECORD_BYTES {
            return Err(InputError::too_long(text.line(), "the line"));
        }
        text.consume(end);
    }
}

/// Converts the next row that is not blank, and gives its length. The row stays in the buffer.
fn peek_row<T>(
    text: &mut Text,
    splitter: &mut Splitter,
    mut convert: impl FnMut(u64, &Row) -> Result<T, String>,
) -> Result<Option<(T, usize)>> {
    let (is_unescaped, mut whole) = (splitter.escape.is_none(), false);
    loop {
        text.skip_while(|c| c == '\r' || c == '\n')?;
        let (line, buffered) = (text.line(), text.buffered());
        if buffered.is_empty() {
            return Ok(None);
        }
        let is_over = buffered.len() > limits::RECORD_BYTES;
        let refuse = |cause: &str, row: &str| {
            let hint = match () {
                () if row.starts_with('#') => "; if it is a comment, add --comment '#'",
                () if is_unescaped && row.contains("\\\"") => r"; if a backslash escapes the quotes, add --escape '\'",
                () => "",
            };
            InputError::new(line, format!("{cause}{hint}"))
        };
        match splitter.split(buffered, whole) {
            Ok(row) if row.width() == 0 => text.consume(row.text.len()),
            Ok(Row { misquoted: Some(cell), .. }) if cell.starts_with('"') && cell.contains("\\\"") => {
                return Err(refuse("a quote inside a quoted cell is not written twice", cell));
            }
            Ok(row) => {
                let converted = convert(line, &row).map_err(|cause| refuse(&cause, row.text))?;
                return Ok(Some((converted, row.text.len())));
            }
            Err(Stop::TextAfterQuote) => {
                let cause = "text follows a cell's closing quote; a quote inside a quoted cell is written twice";
                return Err(refuse(cause, buffered));
            }
            Err(Stop::OpenQuote) if whole => return Err(refuse("a quote is never closed", buffered)),
            Err(Stop::OpenQuote) if is_over => return Err(InputError::too_long(line, "a quoted cell")),
            Err(_) if is_over => return Err(InputError::too_long(line, "the row")),
            Err(_) => whole = !text.more()?,
        }
    }
}

/// Gives every column a name of its own, so that no cell hides another.
fn name_columns(names: &[String], notices: &mut Vec<String>) -> Vec<(Vec<u8>, bool)> {
    let mut taken: HashSet<String> = names.iter().cloned().collect();
    let mut repeats: HashMap<&str, usize> = HashMap::new();
    let mut noted = false;
    let mut columns = Vec::new();
    for (index, name) in names.iter().enumerate() {
        let count = repeats.entry(name).or_default();
        *count += 1;
        let mut unique = name.clone();
        if name.is_empty() || *count > 1 {
            unique = if name.is_empty() { format!("column_{}", index + 1) } else { format!("{name}_{count}") };
            while !taken.insert(unique.clone()) {
                unique.push('_');
            }
            if !name.is_empty() && !std::mem::replace(&mut noted, true) {
                notices.push(format!("the header repeats {}; the repeat is called {}", quote(name), quote(&unique)));
            }
        }
        let mut json_name = Vec::new();
        write_text(&mut json_name, &unique);
        json_name.push(b':');
        columns.push((json_name, !name.is_empty()));
    }
    columns
}
