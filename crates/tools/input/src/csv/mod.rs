//! Turns each row of a table into a JSON object of strings, keyed by the header.

mod row;
mod sniff;

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::io::Read;

use bytes::Bytes;
use wadi_api::json::write_text;
use wadi_api::limits;

pub(crate) use sniff::{could_be_header, declared_delimiter, rows_agree, split_alike};

use crate::Delimiter;
use crate::error::{InputError, Result, quote};
use crate::text::Text;
use row::{Dialect, Stop, filled_width};

pub(crate) struct Table {
    dialect: Dialect,
    columns: Vec<Column>,
    /// A row may leave out the columns past the last named one.
    cells_min: usize,
}

struct Column {
    /// `"name":`
    json_name: Vec<u8>,
    is_named: bool,
}

impl Table {
    pub fn open(text: &mut Text<impl Read>, asked: Option<Delimiter>, extension: &str) -> Result<Self> {
        let mut end = first_line(text)?;
        let declared = declared_delimiter(&text.buffered()[..end]);
        if declared.is_some() {
            text.consume(end);
            end = first_line(text)?;
        }
        // A quoted name can hold a line break.
        while text.buffered()[..end].matches('"').count() % 2 == 1 && end < text.buffered().len().min(4096) {
            end = text.line_end(end + 1)?;
        }
        let named_tabs = matches!(extension, "tsv" | "tab") && text.buffered().contains('\t');
        let known = asked.or(declared).map(|delimiter| delimiter.0).or(named_tabs.then_some(b'\t'));
        let layout = sniff::layout(text.buffered(), known.as_ref().map_or(&sniff::DELIMITERS, std::slice::from_ref));
        let title = text.buffered()[..layout.header_at].to_owned();
        text.consume(layout.header_at);
        if title.contains(char::is_alphanumeric) {
            let (line, title) = (text.line(), quote(title.trim()));
            text.notices.push(format!("line {line} is read as the header, and the text above it is skipped: {title}"));
        }
        let header = next_row(text, layout.dialect, |cells| Ok(cells.iter().map(|cell| cell.trim().into()).collect()))?;
        let names: Vec<String> = header.map(|(_, names)| names).unwrap_or_default();
        if !names.is_empty() && !names.iter().any(|name| name.contains(char::is_alphabetic)) {
            text.notices.push("the first row is read as the header, though it looks like data".into());
        }
        let cells_min = names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
        // pandas and R leave the first name empty, which is not worth a word.
        if let Some(index) = (1..cells_min).find(|index| names[*index].is_empty()) {
            let (number, line) = (index + 1, text.line());
            text.notices.push(format!("line {line} is read as the header, but gives column {number} no name"));
        }
        Ok(Self { dialect: layout.dialect, columns: name_columns(&names, &mut text.notices), cells_min })
    }

    pub fn next(&self, text: &mut Text<impl Read>) -> Result<Option<(u64, Bytes)>> {
        next_row(text, self.dialect, |cells| self.to_json(cells))
    }

    fn to_json(&self, cells: &[Cow<str>]) -> Result<Bytes, String> {
        if cells.len() < self.cells_min || filled_width(cells) > self.columns.len() {
            let (found, wanted, delimiter) = (cells.len(), self.cells_min, char::from(self.dialect.delimiter));
            let plural = if found == 1 { "" } else { "s" };
            let first = quote(&cells[0]);
            return Err(format!(
                "the row that starts with {first} has {found} cell{plural}, but the header has {wanted}, split at {delimiter:?}"
            ));
        }
        let mut json = Vec::with_capacity(cells.len() * 32);
        for (column, cell) in self.columns.iter().zip(cells) {
            if column.is_named || !cell.trim().is_empty() {
                json.push(if json.is_empty() { b'{' } else { b',' });
                json.extend_from_slice(&column.json_name);
                write_text(&mut json, cell);
            }
        }
        json.push(b'}');
        Ok(json.into())
    }
}

fn first_line(text: &mut Text<impl Read>) -> Result<usize> {
    text.skip_while(|c| c == '\r' || c == '\n')?;
    text.line_end(0)
}

/// Converts the next row that is not blank.
fn next_row<T>(
    text: &mut Text<impl Read>,
    dialect: Dialect,
    convert: impl Fn(&[Cow<str>]) -> Result<T, String>,
) -> Result<Option<(u64, T)>> {
    let mut whole = false;
    loop {
        text.skip_while(|c| c == '\r' || c == '\n')?;
        let (line, buffered) = (text.line(), text.buffered());
        if buffered.is_empty() {
            return Ok(None);
        }
        let is_over = buffered.len() > limits::RECORD_BYTES;
        match dialect.split(buffered, whole) {
            Ok((cells, length)) => {
                let converted = (filled_width(&cells) > 0).then(|| convert(&cells));
                text.consume(length);
                if let Some(converted) = converted {
                    return converted.map(|row| Some((line, row))).map_err(|cause| InputError::new(line, cause));
                }
            }
            Err(Stop::TextAfterQuote) => {
                let cause = "text follows a cell's closing quote; a quote inside a quoted cell is written twice";
                return Err(InputError::new(line, cause));
            }
            Err(Stop::OpenQuote) if whole => return Err(InputError::new(line, "a quote is never closed")),
            Err(Stop::OpenQuote) if is_over => return Err(InputError::too_long(line, "a quoted cell")),
            Err(_) if is_over => return Err(InputError::too_long(line, "the row")),
            Err(_) => whole = !text.more()?,
        }
    }
}

/// Gives every column a name of its own, so that no cell hides another.
fn name_columns(names: &[String], notices: &mut Vec<String>) -> Vec<Column> {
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
        columns.push(Column { json_name, is_named: !name.is_empty() });
    }
    columns
}
