//! Signs that a table is misread. Some sound tables show each of them, so they are notes and change no record.

use super::row::Row;
use super::sniff::DELIMITERS;
use crate::error::quote;

/// Enough to judge a header by, which may have half a million.
const NAMES_MAX: usize = 100;
const LAYOUT: &str = "may be split wrongly; --delimiter names what separates the cells (`spaces` for aligned columns), \
                      and --skip-lines passes over a title";
const COMMENT: &str = "looks like a comment, but is read as a row; --comment '#' skips such lines";
const QUOTES: &str = "has a cell whose quotes are kept as text; --quote names another quote than \", and a quoted cell \
                      starts at its delimiter and has each quote inside it written twice";
const DATA: &str = "is read as the header, though it looks like data; --no-header or --columns sends it as a record";

#[derive(Default)]
pub(super) struct Doubts {
    /// The usual delimiters that the user has not ruled out, less the one in use.
    rivals: Vec<char>,
    /// The header's line, text and names, until the row below has been compared with them.
    header: Option<(u64, String, Vec<String>)>,
    noted: Vec<&'static str>,
    pub notices: Vec<String>,
}

impl Doubts {
    /// `first` is the header, or the first row of a table that has none.
    pub fn new(line: u64, first: &Row, is_header: bool, delimiter: u8, is_guess: bool) -> Self {
        let rivals = DELIMITERS.into_iter().filter(|rival| *rival != delimiter).map(char::from).collect();
        let mut doubts = Self { rivals, ..Self::default() };
        let names: Vec<String> = first.cells.iter().take(NAMES_MAX).map(|cell| cell.trim().into()).collect();
        let is_word = |name: &str| name.chars().all(|c| c.is_alphanumeric() || "_-.".contains(c));
        let has_rival = first.text.contains(&*doubts.rivals);
        let misfits =
            if first.width() == 1 { has_rival || is_guess && !is_word(&names[0]) } else { has_rival && is_guess };
        doubts.note(misfits, line, first.text, LAYOUT);
        doubts.rivals.retain(|_| is_guess && first.width() == 1);
        if is_header {
            let is_value = |name: &String| {
                name.chars().find(|c| c.is_alphanumeric()).is_some_and(char::is_numeric)
                    || name.contains("://")
                    || name.split_once('@').is_some_and(|(user, host)| !user.is_empty() && host.contains('.'))
            };
            doubts.note(
                names.iter().any(is_value) || !first.text.contains(char::is_alphabetic),
                line,
                first.text,
                DATA,
            );
            doubts.note(first.text.starts_with('#') && first.cells[0] != "#", line, first.text, COMMENT);
            doubts.check(line, first);
            doubts.header = Some((line, first.text.into(), names));
        }
        doubts
    }

    pub fn check(&mut self, line: u64, row: &Row) {
        if let Some((line, text, names)) = self.header.take() {
            let undigited = |text: &str| text.trim().replace(char::is_numeric, "");
            let alike =
                |(name, cell): (&String, &str)| !undigited(name).is_empty() && undigited(name) == undigited(cell);
            self.note(names.iter().zip(row.cells.iter().map(AsRef::as_ref)).any(alike), line, &text, DATA);
        }
        self.note(!self.rivals.is_empty() && row.text.contains(&*self.rivals), line, row.text, LAYOUT);
        self.note(row.text.starts_with("# "), line, row.text, COMMENT);
        self.note(row.misquoted.is_some(), line, row.text, QUOTES);
    }

    fn note(&mut self, applies: bool, line: u64, text: &str, doubt: &'static str) {
        if applies && !self.noted.contains(&doubt) {
            self.noted.push(doubt);
            self.notices.push(format!("line {line}, {}, {doubt}", quote(text)));
        }
    }
}
