//! Any file gives sound records or a printable error, and a pipe's pace changes nothing that was not a guess.
//!
//! The first byte picks the options; the rest is the file.

use std::io::{self, Read};

use wadi_api::batch::Compression;
use wadi_input::{Format, InputError, Options, Reader, Row};

const FORMATS: [Option<Format>; 6] =
    [None, Some(Format::Ndjson), Some(Format::Json), Some(Format::Csv), Some(Format::Lines), Some(Format::Records)];
const WITH_KEY: u8 = 6;
const WITH_CSV_FLAGS: u8 = 12;
/// A small compressed file can hold millions.
const ROWS_MAX: usize = 1000;

pub fn seeds() -> Vec<Vec<u8>> {
    let table = "Fares\n\nk;city;fare\r\n1;\"Köln; \"\"Hbf\"\"\n2\";1,5\r\n;;\r\n2;Bern;3";
    let lines = "{\"k\":\"é\\n\",\"n\":[-1.5e3,null]}\r\n\n{\n \"k\": 2\n}\n";
    let utf16: Vec<u8> = "\u{feff}k\tv\n1\t日本\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    let seeds: [(u8, &[u8]); 12] = [
        (0, b"sep=|\nk|k|\n1|caf\xe9|\n"),
        (0, b"[1,2]\n[3]\n"),
        (0, &utf16),
        (0, &Compression::Gzip.compress(lines.as_bytes())),
        (0, &Compression::Zstd.compress(lines.as_bytes())),
        (1 + WITH_KEY, lines.as_bytes()),
        (2, b"[\n {\"k\": 1},\n -2.5e1, true, \"x\"\n]\n"),
        (3, table.as_bytes()),
        (3 + WITH_KEY, b"k, v\n1, \"a\"\n"),
        (3 + WITH_CSV_FLAGS, "Title\n# note\n k  'é \\' a'  x\n1\n".as_bytes()),
        (4, "one\r\n\n two\rtré".as_bytes()),
        (5, br#"{"offset":1,"key":"k","value_base64":"/w==","headers":{"h":"x"}}"#),
    ];
    seeds.map(|(options, file)| [&[options], file].concat()).into()
}

pub fn check(data: &[u8]) -> bool {
    let Some((choice, file)) = data.split_first() else { return false };
    let mut options = Options::default();
    options.format = FORMATS[usize::from(*choice) % FORMATS.len()];
    options.key_field = (choice / WITH_KEY % 2 == 1).then(|| "k".into());
    if choice / WITH_CSV_FLAGS % 2 == 1 {
        [options.quote, options.escape, options.comment] = ["'", "\\", "#"].map(|mark| mark.parse().ok());
        (options.delimiter, options.skip_lines) = ("spaces".parse().ok(), Some(1));
        (options.columns, options.allow_short_rows) = (Some(Vec::new()), true);
    }
    let (_, error) = read(file, options.clone());

    if matches!(options.format, Some(format) if format != Format::Csv) && std::str::from_utf8(file).is_ok() {
        options.encoding = "utf-8".parse().ok();
        let (at_once, slowly) = (read(file, options.clone()), read(Trickle(file, 1 + file.len() / 32), options));
        assert_eq!((at_once.0, at_once.1.map(|error| error.line)), (slowly.0, slowly.1.map(|error| error.line)));
    }
    error.is_none()
}

fn read(file: impl Read, options: Options) -> (Vec<Row>, Option<InputError>) {
    let mut rows: Vec<Row> = Vec::new();
    let outcome = Reader::new(file, None, options).and_then(|mut reader| {
        let gives_json = matches!(reader.format(), Format::Ndjson | Format::Json | Format::Csv);
        for row in reader.by_ref().take(ROWS_MAX) {
            let row = row?;
            row.record.check_limits().unwrap();
            assert!(rows.last().map_or(1, |last| last.line) <= row.line);
            if let Some(value) = row.record.value.as_ref().filter(|_| gives_json) {
                assert!(wadi_api::json::is_embeddable(value) && !value.contains(&b'\n'), "{value:?}");
            }
            rows.push(row);
        }
        assert!(!reader.take_notices().concat().contains(char::is_control));
        Ok(())
    });
    (rows, outcome.err().inspect(|error| assert!(!error.cause.contains(char::is_control), "{error:?}")))
}

struct Trickle<'a>(&'a [u8], usize);

impl Read for Trickle<'_> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        self.0.by_ref().take(self.1 as u64).read(into)
    }
}
