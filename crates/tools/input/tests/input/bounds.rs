//! The reader holds only what it has read and not yet given, so bounding that bounds its memory.

use std::cell::Cell;
use std::io::{self, Read};

use wadi_api::batch::Compression;
use wadi_api::limits::{FETCH_BYTES, RECORD_BYTES};
use wadi_input::{Options, Reader};

use crate::support::{read, read_with};

const READ_AHEAD_BYTES: usize = 256 * 1024;

/// Repeats a pattern for ever, and fails the test once more than `allowed` bytes are taken.
struct Endless<'a> {
    pattern: &'a [u8],
    given: usize,
    allowed: &'a Cell<usize>,
}

impl Read for Endless<'_> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        into.iter_mut().zip(self.given..).for_each(|(byte, at)| *byte = self.pattern[at % self.pattern.len()]);
        self.given += into.len();
        assert!(self.given <= self.allowed.get(), "read {} bytes", self.given);
        Ok(into.len())
    }
}

#[test]
fn an_endless_record_is_refused_soon_after_the_limit() {
    for (name, start, pattern, rows, line) in [
        ("", "", "x", 0, 1),
        ("a.log", "one\n", "é", 1, 2),
        ("", "{}\n{\"a\":\"", "x", 1, 2),
        ("", "{}\n", "[", 1, 2),
        ("", "{}\n", "1", 1, 2),
        ("", "{}\n{", "\n", 1, 2),
        ("", "[{},\n\"", "x", 1, 2),
        ("a.csv", "", "x", 0, 1),
        ("a.csv", "a,b\n1,2\n", "cell,", 1, 3),
        ("a.csv", "a,b\n1,2\n\"", "3,4\n", 1, 3),
        ("a.records.ndjson", "{\"value_text\":\"", "x", 0, 1),
    ] {
        println!("{name} {start:?} {pattern:?}");
        let limit = if name.contains("records") { FETCH_BYTES } else { RECORD_BYTES };
        let endless = Endless { pattern: pattern.as_bytes(), given: 0, allowed: &Cell::new(limit + READ_AHEAD_BYTES) };
        read_with(name, start.as_bytes().chain(endless), |_| {}).stopped(rows, line, "longer than the limit");
    }
}

#[test]
fn an_endless_input_streams() {
    let cell = "x".repeat(1000);
    let object = format!("{{\"a\":\"{cell}\"}}");
    for (start, pattern) in [
        ("", format!("{cell}\n")),
        ("", format!("{object}\n")),
        ("[", format!("{object},")),
        ("a,b\n", format!("1,{cell}\n")),
    ] {
        let allowed = Cell::new(READ_AHEAD_BYTES);
        let endless = Endless { pattern: pattern.as_bytes(), given: 0, allowed: &allowed };
        let mut reader = Reader::new(start.as_bytes().chain(endless), None, Options::default()).unwrap();
        for _ in 0..3000 {
            reader.next().unwrap().unwrap();
            allowed.set(allowed.get() + pattern.len());
        }
    }
}

#[test]
fn a_record_may_be_exactly_as_long_as_the_limit() {
    // The name, what stands around the text, and what the value adds to it.
    for (name, before, after, added, line) in
        [("a.log", "", "\n", 0, 1), ("a.ndjson", "\"", "\"\n", 2, 1), ("a.csv", "a\n", "\n", 8, 2)]
    {
        let file = |bytes: usize| format!("{before}{}{after}", "x".repeat(bytes - added));
        assert_eq!(read(name, file(RECORD_BYTES)).values()[0].len(), RECORD_BYTES);
        read(name, file(RECORD_BYTES + 1)).stopped(0, line, "1048576");
    }
}

#[test]
fn a_compressed_line_is_held_to_the_same_limit() {
    read("", Compression::Zstd.compress(&vec![b'x'; 64 * RECORD_BYTES])).stopped(0, 1, "longer than the limit");
}
