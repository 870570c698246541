//! Splits one row into cells.
//!
//! The `csv` crate accepts any bytes, so one stray quote silently joins many rows into a cell. Here that is an error.

use std::borrow::Cow;

#[derive(Clone, Copy, Debug)]
pub(super) struct Dialect {
    pub delimiter: u8,
    /// A space follows every delimiter, and is no part of the cell.
    pub spaced: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Stop {
    /// The text ends before the row does.
    Unfinished,
    OpenQuote,
    TextAfterQuote,
}

pub(super) type Cells<'a> = Vec<Cow<'a, str>>;

impl Dialect {
    /// The cells of the row that starts `text`, and its length without the line end. `whole` says that no text follows.
    pub fn split(self, text: &str, whole: bool) -> Result<(Cells<'_>, usize), Stop> {
        let (bytes, mut cells, mut at) = (text.as_bytes(), Vec::new(), 0);
        loop {
            let (cell, length) = self.cell(&text[at..])?;
            cells.push(cell);
            at += length;
            match bytes.get(at) {
                None if !whole => return Err(Stop::Unfinished),
                Some(byte) if *byte == self.delimiter => at += 1,
                _ => return Ok((cells, at)),
            }
            at += usize::from(self.spaced && bytes.get(at) == Some(&b' '));
        }
    }

    fn cell(self, text: &str) -> Result<(Cow<'_, str>, usize), Stop> {
        let bytes = text.as_bytes();
        let end_from = |from: usize| {
            memchr::memchr3(self.delimiter, b'\r', b'\n', &bytes[from..]).map_or(bytes.len(), |at| from + at)
        };
        let plain_end = end_from(0);
        if !text.starts_with('"') {
            return Ok((text[..plain_end].into(), plain_end));
        }
        let mut close = 1;
        loop {
            close += memchr::memchr(b'"', &bytes[close..]).ok_or(Stop::OpenQuote)?;
            if bytes.get(close + 1) != Some(&b'"') {
                break;
            }
            close += 2;
        }
        let (end, inside) = (end_from(close + 1), &text[1..close]);
        if text[close + 1..end].trim_ascii().is_empty() {
            Ok((if inside.contains('"') { inside.replace("\"\"", "\"").into() } else { inside.into() }, end))
        } else if end == plain_end {
            // As in `"Heat" (1995)`: the quotes enclose no separator, so they are plain text.
            Ok((text[..end].into(), end))
        } else {
            Err(Stop::TextAfterQuote)
        }
    }
}

/// The number of cells up to the last that is not blank.
pub(super) fn filled_width(cells: &[Cow<str>]) -> usize {
    cells.iter().rposition(|cell| !cell.trim().is_empty()).map_or(0, |last| last + 1)
}
