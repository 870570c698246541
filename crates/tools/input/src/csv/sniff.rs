//! Finds a table's delimiter and its header row.

use std::cmp::Reverse;

use super::row::{Row, Splitter, Stop};
use crate::{Delimiter, Options};

/// Commonest first.
pub(super) const DELIMITERS: [u8; 4] = *b",\t;|";
const SAMPLE_ROWS: usize = 40;

struct SampleRow<'a> {
    start: usize,
    row: Row<'a>,
    after_blank: bool,
}

/// Excel's `sep=;` line.
pub(crate) fn declared_delimiter(line: &str) -> Option<Delimiter> {
    let line = line.strip_prefix('"').and_then(|line| line.strip_suffix('"')).unwrap_or(line);
    let declared = line.get(..4).filter(|start| start.eq_ignore_ascii_case("sep=")).and(line.get(4..5))?;
    line[5..].trim_matches(|c: char| c == ' ' || declared.starts_with(c)).is_empty().then(|| declared.parse().ok())?
}

/// Whether a line of an input that nobody called a table is a list of column names. Prose has spaces after its commas.
pub(crate) fn could_be_header(line: &str) -> bool {
    DELIMITERS.into_iter().any(|delimiter| header_width(line, delimiter).is_some())
}

pub(crate) fn rows_agree(header: &str, row: &str) -> bool {
    DELIMITERS.into_iter().any(|delimiter| {
        header_width(header, delimiter).is_some_and(|width| match plain(delimiter).split(row, true) {
            Ok(row) => fits(&row, width),
            Err(stop) => stop == Stop::OpenQuote,
        })
    })
}

/// Whether some delimiter cuts both lines into the same number of cells, and more than a sentence would have.
pub(crate) fn split_alike(first: &str, second: &str) -> bool {
    DELIMITERS.into_iter().any(|delimiter| {
        let count = |line| plain(delimiter).split(line, true).map_or(0, |row| row.cells.len());
        count(first) > 2 && count(first) == count(second)
    })
}

fn header_width(line: &str, delimiter: u8) -> Option<usize> {
    let row = plain(delimiter).split(line, true).ok()?;
    let names = &row.cells[..row.width()];
    let is_plain_name = |cell: &str| is_name(cell) && !cell.starts_with(' ') && !cell.contains(['=', ':']);
    // pandas and R leave the first name empty.
    let named = names.iter().skip(usize::from(names.first()?.is_empty()));
    (named.clone().count() > 1 && named.clone().all(|cell| is_plain_name(cell))).then_some(names.len())
}

fn is_name(cell: &str) -> bool {
    cell.trim_start().starts_with(|c: char| c.is_alphabetic() || "_#@$%".contains(c)) && cell.chars().count() <= 64
}

fn plain(delimiter: u8) -> Splitter {
    Splitter::new(Delimiter::single(delimiter), &Options::default())
}

fn fits(row: &Row, width: usize) -> bool {
    row.cells.len() >= width && row.width() <= width
}

/// The splitter under which most rows are as wide as the header, and where the header starts, past any title.
/// `text` holds at least the first row.
pub(super) fn layout(text: &str, known: Option<Delimiter>, options: &Options) -> (Splitter, usize) {
    let delimiters = known.map_or(DELIMITERS.map(Delimiter::single).into(), |known| vec![known]);
    let judge = |delimiter: &Delimiter| {
        let mut splitter = Splitter::new(*delimiter, options);
        let rows = sample(text, &mut splitter);
        let index = if options.skip_lines.is_some() || options.columns.is_some() { 0 } else { header_index(&rows) };
        let (SampleRow { row: header, start, .. }, body) = rows[index..].split_first()?;
        let width = header.width();
        let fitting = body.iter().filter(|below| fits(&below.row, width)).count();
        let score = (header.cells.len() > 1, fitting * 2 >= body.len(), Reverse(index), fitting == body.len(), width);
        splitter.spaced = width > 1 && header.cells[1..width].iter().all(|cell| cell.starts_with(' '));
        Some((score, (splitter, *start)))
    };
    let best = delimiters.iter().rev().filter_map(judge).max_by_key(|(score, _)| *score);
    best.map_or((Splitter::new(delimiters[0], options), 0), |(_, layout)| layout)
}

/// The first rows that are not blank.
fn sample<'a>(text: &'a str, splitter: &mut Splitter) -> Vec<SampleRow<'a>> {
    let (mut rows, mut start, mut after_blank) = (Vec::new(), 0, false);
    while rows.len() < SAMPLE_ROWS && start < text.len() {
        let Ok(row) = splitter.split(&text[start..], true) else { break };
        let (is_blank, end) = (row.width() == 0, start + row.text.len());
        if !is_blank {
            rows.push(SampleRow { start, row, after_blank });
        }
        after_blank = is_blank;
        start = end + if text[end..].starts_with("\r\n") { 2 } else { 1 };
    }
    rows
}

/// The first row, unless it is plainly a title or a note above a wider table.
fn header_index(rows: &[SampleRow]) -> usize {
    let width = |sampled: &SampleRow| sampled.row.width();
    let is_header = |index: &usize| {
        let (above, header, below) = (&rows[..*index], &rows[*index], &rows[*index + 1..]);
        let notes = above.iter().filter(|above| !above.row.cells[0].starts_with("# "));
        let above_width = notes.map(width).max().unwrap_or(0).max(1);
        // NumPy writes its header as a comment, so only the next row tells the two apart.
        let is_note =
            header.row.cells[0].starts_with("# ") && below.first().is_some_and(|row| width(row) != width(header));
        !is_note
            && (above_width == 1 || header.after_blank)
            && width(header) > above_width
            && header.row.cells[..width(header)].iter().filter(|cell| is_name(cell)).count() * 2 > width(header)
            && below.iter().filter(|row| width(row) > above_width).count() * 2 > below.len()
    };
    let starts_full = rows.len() > 1 && rows[0].row.cells.len() > 2 && width(&rows[0]) == width(&rows[1]);
    if starts_full && width(&rows[0]) > 1 {
        0
    } else {
        (1..rows.len().min(SAMPLE_ROWS / 2)).find(is_header).unwrap_or(0)
    }
}
