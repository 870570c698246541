//! The input as UTF-8, with a look-ahead buffer and a line count. CR, LF and CRLF each end a line.
//!
//! ASCII reads the same in every encoding that can be guessed, so the guess waits for the first other byte.
//! A fault is held back until the text before it has been used, so it is reported at its own line.

use std::io::Read;

use encoding_rs::{Decoder, DecoderResult, Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};
use wadi_api::limits;

use crate::error::{InputError, Result};
use crate::source::Source;

pub(crate) struct Text<'a> {
    source: Source<'a>,
    /// Read, but not yet decoded.
    raw: Vec<u8>,
    /// `None` while everything has been ASCII.
    decoder: Option<Decoder>,
    source_ended: bool,
    ended: bool,
    fault: Option<String>,
    decoded: String,
    used: usize,
    position: Position,
    pub notices: Vec<String>,
}

#[derive(Clone, Copy)]
struct Position {
    line: u64,
    /// Bytes since the line began.
    column: usize,
    after_cr: bool,
}

impl Position {
    fn after(mut self, text: &str) -> Self {
        let bytes = text.as_bytes();
        let mut line_start = None;
        for at in memchr::memchr2_iter(b'\r', b'\n', bytes) {
            let after_cr = at.checked_sub(1).map_or(self.after_cr, |before| bytes[before] == b'\r');
            self.line += u64::from(bytes[at] == b'\r' || !after_cr);
            line_start = Some(at + 1);
        }
        self.column = line_start.map_or(self.column + bytes.len(), |start| bytes.len() - start);
        self.after_cr = bytes.last().map_or(self.after_cr, |last| *last == b'\r');
        self
    }
}

impl<'a> Text<'a> {
    pub fn open(read: impl Read + 'a, asked: Option<crate::Encoding>) -> Result<Self> {
        let source = Source::open(read).map_err(|error| InputError::new(1, format!("cannot read: {error}")))?;
        let mut text = Self {
            source,
            raw: Vec::new(),
            decoder: None,
            source_ended: false,
            ended: false,
            fault: None,
            decoded: String::new(),
            used: 0,
            position: Position { line: 1, column: 0, after_cr: false },
            notices: Vec::new(),
        };
        // A byte order mark may come in pieces.
        while matches!(text.raw[..], [] | [_] | [0xef, 0xbb]) && text.read_raw() {}
        // Archives, spreadsheets and UTF-32 have runs of zeros early on, and would pass for some older encoding.
        if asked.is_none() && text.raw.windows(3).take(1024).any(|run| run == [0; 3]) {
            return Err(InputError::new(1, "the input is binary or UTF-32; unpack it, or save it as UTF-8 text"));
        }
        let stated = Encoding::for_bom(&text.raw).map(|(marked, _)| marked).or(asked.map(|asked| asked.0));
        let encoding = stated.or_else(|| {
            let guess = unmarked_utf16(&text.raw)?;
            text.note_guess(guess);
            Some(guess)
        });
        text.decoder = encoding.map(Encoding::new_decoder_with_bom_removal);
        Ok(text)
    }

    pub fn buffered(&self) -> &str {
        &self.decoded[self.used..]
    }

    /// The line of the first buffered byte.
    pub fn line(&self) -> u64 {
        self.position.line
    }

    /// The line and the column of a buffered byte, both from 1.
    pub fn locate(&self, at: usize) -> (u64, usize) {
        let text = self.buffered();
        let position = self.position.after(&text[..text.floor_char_boundary(at)]);
        (position.line, position.column + 1)
    }

    pub fn consume(&mut self, bytes: usize) {
        self.position = self.position.after(&self.buffered()[..bytes]);
        self.used += bytes;
    }

    /// Afterwards the buffer is empty only at the end of the input.
    pub fn skip_while(&mut self, skip: impl Fn(char) -> bool) -> Result<()> {
        loop {
            let text = self.buffered();
            self.consume(text.len() - text.trim_start_matches(&skip).len());
            if !self.buffered().is_empty() || !self.more()? {
                return Ok(());
            }
        }
    }

    /// Buffers up to the first wanted byte at or after `from`, and gives its place.
    /// Gives the buffer's length if the input ends first, or if that is more than a record away.
    pub fn find(&mut self, from: usize, search: impl Fn(&[u8]) -> Option<usize>) -> Result<usize> {
        let mut searched = from;
        loop {
            if let Some(at) = search(&self.buffered().as_bytes()[searched..]) {
                return Ok(searched + at);
            }
            searched = self.buffered().len();
            if searched - from > limits::RECORD_BYTES || !self.more()? {
                return Ok(searched);
            }
        }
    }

    pub fn line_end(&mut self, from: usize) -> Result<usize> {
        self.find(from, |bytes| memchr::memchr2(b'\r', b'\n', bytes))
    }

    pub fn next_visible(&mut self, from: usize) -> Result<usize> {
        self.find(from, |bytes| bytes.iter().position(|byte| !byte.is_ascii_whitespace()))
    }

    /// Adds at least one character to the buffer. False at the end of the input.
    pub fn more(&mut self) -> Result<bool> {
        self.decoded.drain(..self.used);
        self.used = 0;
        let before = self.decoded.len();
        while self.decoded.len() == before {
            if self.ended {
                let line = self.position.after(&self.decoded).line;
                return self.fault.as_ref().map_or(Ok(false), |cause| Err(InputError::new(line, cause)));
            }
            if self.raw.is_empty() {
                self.read_raw();
            }
            self.decode();
        }
        Ok(true)
    }

    fn read_raw(&mut self) -> bool {
        if !self.source_ended {
            let outcome = self.source.read_more(&mut self.raw);
            self.source_ended = outcome != Ok(true);
            self.fault = outcome.err();
        }
        !self.source_ended
    }

    fn decode(&mut self) {
        let Some(decoder) = &mut self.decoder else { return self.pass_ascii() };
        let room = decoder.max_utf8_buffer_length_without_replacement(self.raw.len());
        self.decoded.reserve(room.expect("a chunk is far smaller than the address space"));
        let last = self.source_ended && self.fault.is_none();
        let (outcome, _) = decoder.decode_to_string_without_replacement(&self.raw, &mut self.decoded, last);
        self.raw.clear();
        self.ended = self.source_ended;
        if outcome != DecoderResult::InputEmpty {
            let name = decoder.encoding().name();
            self.fault =
                Some(format!("the input is not valid {name}; if it is text, name its encoding with --encoding"));
            self.ended = true;
        }
    }

    fn pass_ascii(&mut self) {
        if self.raw.is_ascii() {
            self.decoded.push_str(std::str::from_utf8(&self.raw).expect("ASCII is UTF-8"));
            self.raw.clear();
            self.ended = self.source_ended;
            return;
        }
        // A whole line is the least to guess from, and no record could be given without it.
        let has_line = |raw: &[u8]| memchr::memchr2(b'\r', b'\n', &raw[Encoding::ascii_valid_up_to(raw)..]).is_some();
        while !has_line(&self.raw) && self.raw.len() < 64 * 1024 && self.read_raw() {}
        let encoding = guess_encoding(&self.raw, self.source_ended);
        if encoding != UTF_8 {
            self.note_guess(encoding);
        }
        self.decoder = Some(encoding.new_decoder_without_bom_handling());
        self.decode();
    }

    fn note_guess(&mut self, encoding: &'static Encoding) {
        let name = encoding.name();
        self.notices.push(format!("the input is not UTF-8, and is read as {name}; --encoding names another"));
    }
}

/// Nearly any table or JSON has enough ASCII to put zeros on one side of UTF-16's byte pairs.
fn unmarked_utf16(raw: &[u8]) -> Option<&'static Encoding> {
    let (pairs, _) = raw[..raw.len().min(4096)].as_chunks::<2>();
    let [first, second] = [0, 1].map(|side| pairs.iter().filter(|pair| pair[side] == 0).count());
    let dominates = |zeros: usize, others: usize| zeros > pairs.len() / 4 && zeros > others * 4;
    dominates(second, first).then_some(UTF_16LE).or(dominates(first, second).then_some(UTF_16BE))
}

fn guess_encoding(raw: &[u8], whole: bool) -> &'static Encoding {
    let (mut valid, mut invalid) = (0, 0);
    let mut chunks = raw.utf8_chunks().peekable();
    while let Some(chunk) = chunks.next() {
        valid += chunk.valid().chars().filter(|c| !c.is_ascii()).count();
        let may_go_on = !whole && chunks.peek().is_none();
        invalid += usize::from(!chunk.invalid().is_empty() && !may_go_on);
    }
    // Damaged UTF-8 and binary data must give an error, and chardetng would find an encoding for either.
    if valid >= invalid || raw.contains(&0) && raw.iter().any(|byte| (1..8).contains(byte)) {
        return UTF_8;
    }
    let mut detector = chardetng::EncodingDetector::new();
    detector.feed(raw, whole);
    let guess = detector.guess(None, false);
    // A few lone accents are too little evidence against the commonest encoding.
    let only_lone = !raw.windows(2).any(|pair| !pair[0].is_ascii() && !pair[1].is_ascii());
    let distinct: std::collections::BTreeSet<_> = raw.iter().filter(|byte| !byte.is_ascii()).collect();
    if only_lone && distinct.len() < 4 { WINDOWS_1252 } else { guess }
}
