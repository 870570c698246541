use std::io::{self, Read};
use std::path::Path;

use wadi_input::{Format, InputError, Options, Reader, Row};

/// All that a reader gave.
#[derive(Debug, Default)]
pub struct Outcome {
    pub format: Option<Format>,
    pub rows: Vec<Row>,
    pub notices: String,
    pub error: Option<InputError>,
}

impl Outcome {
    /// The values of an input that was read to its end. A tombstone shows as `∅`.
    #[track_caller]
    pub fn values(&self) -> Vec<&str> {
        assert_eq!(self.error, None);
        self.rows.iter().map(|row| row.record.value.as_ref().map_or("∅", |v| std::str::from_utf8(v).unwrap())).collect()
    }

    #[track_caller]
    pub fn stopped(&self, after_rows: usize, line: u64, cause: &str) {
        let error = self.error.as_ref().unwrap_or_else(|| panic!("no error; expected {cause:?}"));
        assert!(error.cause.contains(cause), "expected {cause:?}, got {error}");
        assert!(error.cause.len() < 2000 && !error.cause.contains(char::is_control), "{error:?}");
        assert_eq!((self.rows.len(), error.line), (after_rows, line), "{error}");
    }
}

/// An empty name stands for standard input.
pub fn read_with(name: &str, input: impl Read, set: impl FnOnce(&mut Options)) -> Outcome {
    let mut options = Options::default();
    set(&mut options);
    let mut reader = match Reader::new(input, (!name.is_empty()).then(|| Path::new(name)), options) {
        Ok(reader) => reader,
        Err(error) => return Outcome { error: Some(error), ..Outcome::default() },
    };
    let mut outcome = Outcome { format: Some(reader.format()), ..Outcome::default() };
    for row in reader.by_ref() {
        assert_eq!(outcome.error, None, "the reader went on after an error");
        match row {
            Ok(row) => outcome.rows.push(row),
            Err(error) => outcome.error = Some(error),
        }
    }
    outcome.notices = reader.take_notices().join("\n");
    outcome
}

pub fn read(name: &str, input: impl AsRef<[u8]>) -> Outcome {
    read_with(name, input.as_ref(), |_| {})
}

/// Gives a few bytes a read, as a slow pipe does.
pub struct Trickle<'a>(pub &'a [u8], pub usize);

impl Read for Trickle<'_> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        self.0.by_ref().take(self.1 as u64).read(into)
    }
}

pub fn for_seeds(cases: u64, property: impl Fn(&mut fastrand::Rng)) {
    for seed in 0..cases {
        println!("seed {seed}");
        property(&mut fastrand::Rng::with_seed(seed));
    }
}

pub fn awkward_text(rng: &mut fastrand::Rng) -> String {
    let pieces = ["a", "08001", "\"", "\\", ",", ";", "\t", "|", "\n", "\r\n", "\r", " ", "日本語", "🦀", "]", "}"];
    (0..rng.usize(..5)).map(|_| pieces[rng.usize(..pieces.len())]).collect()
}
