//! Splits one row into cells.
//!
//! `csv-core` reads quotes and escapes. It is given one cell at a time, because it accepts any bytes: left alone, it
//! would join rows at a stray quote, drop the quotes of `"Heat" (1995)`, and split `a, "b, c"` in three.

use std::borrow::Cow;

use csv_core::{ReadFieldResult, Reader, ReaderBuilder};

use crate::{Delimiter, Options};

pub(super) struct Splitter {
    pub delimiter: Delimiter,
    /// A space follows every delimiter, and is no part of the cell.
    pub spaced: bool,
    quote: u8,
    pub escape: Option<u8>,
    comment: Option<u8>,
    /// Slow to build, and most of the delimiters that are tried never meet a quote.
    reader: Option<Box<Reader>>,
    unquoted: Vec<u8>,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Stop {
    /// The text ends before the row does.
    Unfinished,
    OpenQuote,
    TextAfterQuote,
}

#[derive(Default)]
pub(super) struct Row<'a> {
    /// Without the line end.
    pub text: &'a str,
    /// A comment has none.
    pub cells: Vec<Cow<'a, str>>,
    /// The last cell that starts with a quote of either kind, and is kept as typed all the same.
    pub misquoted: Option<&'a str>,
}

impl Row<'_> {
    /// The number of cells up to the last that is not blank.
    pub fn width(&self) -> usize {
        self.cells.iter().rposition(|cell| !cell.trim().is_empty()).map_or(0, |last| last + 1)
    }
}

impl Splitter {
    pub fn new(delimiter: Delimiter, options: &Options) -> Self {
        let [quote, escape, comment] = [options.quote, options.escape, options.comment].map(|mark| Some(mark?.0));
        let quote = quote.unwrap_or(b'"');
        Self { delimiter, spaced: false, quote, escape, comment, reader: None, unquoted: Vec::new() }
    }

    /// The row that starts `text`. `whole` says that no text follows.
    pub fn split<'a>(&mut self, text: &'a str, whole: bool) -> Result<Row<'a>, Stop> {
        let (bytes, mut row, mut at) = (text.as_bytes(), Row::default(), 0);
        if self.comment.is_some_and(|mark| bytes.first() == Some(&mark)) {
            let end = text.find(['\r', '\n']).or(whole.then_some(text.len())).ok_or(Stop::Unfinished)?;
            return Ok(Row { text: &text[..end], ..row });
        }
        loop {
            while self.delimiter.repeats && bytes.get(at) == Some(&self.delimiter.byte) {
                at += 1;
            }
            at += self.push_cell(&text[at..], &mut row)?;
            match bytes.get(at) {
                None if !whole => return Err(Stop::Unfinished),
                Some(byte) if *byte == self.delimiter.byte => at += 1,
                _ => return Ok(Row { text: &text[..at], ..row }),
            }
            at += usize::from(self.spaced && bytes.get(at) == Some(&b' '));
        }
    }

    /// Gives the cell's length in `text`.
    fn push_cell<'a>(&mut self, text: &'a str, row: &mut Row<'a>) -> Result<usize, Stop> {
        let plain = &text[..memchr::memchr3(self.delimiter.byte, b'\r', b'\n', text.as_bytes()).unwrap_or(text.len())];
        if plain.as_bytes().first() == Some(&self.quote) {
            match self.unquote(text)? {
                (Some(cell), length) => {
                    row.cells.push(cell);
                    return Ok(length);
                }
                // As in `"Heat" (1995)`: the quotes enclose no separator, so they are plain text.
                (None, length) if length == plain.len() => {}
                (None, _) => return Err(Stop::TextAfterQuote),
            }
        }
        if matches!(plain.as_bytes().trim_ascii(), [b'"', ..] | [b'\'', .., b'\'']) {
            row.misquoted = Some(plain);
        }
        row.cells.push(plain.into());
        Ok(plain.len())
    }

    /// The quoted cell that starts `text`, unless more than space follows its closing quote, and its length.
    fn unquote<'a>(&mut self, text: &'a str) -> Result<(Option<Cow<'a, str>>, usize), Stop> {
        let build =
            || ReaderBuilder::new().delimiter(self.delimiter.byte).quote(self.quote).escape(self.escape).build();
        let (reader, out) = (self.reader.get_or_insert_with(|| build().into()), &mut self.unquoted);
        out.resize(out.len().max(text.len()), 0);
        reader.reset();
        let (end, written) = match reader.read_field(text.as_bytes(), out) {
            (ReadFieldResult::Field { .. }, read, written) => (read - 1, written),
            // A line end is copied only inside quotes.
            _ if reader.read_field(b"\n", &mut [0]).2 == 1 => return Err(Stop::OpenQuote),
            (_, read, written) => (read, written),
        };
        let typed = text[..end].trim_ascii_end();
        let length = written - (end - typed.len());
        if let Some(inside) = typed.get(1..typed.len() - 1).filter(|inside| inside.as_bytes() == &out[..length]) {
            return Ok((Some(inside.into()), end));
        }
        // The last byte is the closing quote only if the cell is as long without it.
        reader.reset();
        let is_closed = reader.read_field(&typed.as_bytes()[..typed.len() - 1], out).2 == length;
        Ok((is_closed.then(|| String::from_utf8_lossy(&out[..length]).into_owned().into()), end))
    }
}
