//! Cuts a stream of JSON into values, without ever re-encoding one.

use bytes::Bytes;
use serde::de::IgnoredAny;
use wadi_api::limits;

use crate::error::{InputError, Result, quote};
use crate::text::Text;

pub(crate) struct Values {
    unwrap_arrays: bool,
    bytes_max: usize,
    /// The line on which the array being unwrapped began.
    open_array: Option<u64>,
    /// Whether an element has been read since the last comma.
    after_element: bool,
}

impl Values {
    pub fn new(unwrap_arrays: bool, bytes_max: usize) -> Self {
        Self { unwrap_arrays, bytes_max, open_array: None, after_element: false }
    }

    pub fn next(&mut self, text: &mut Text) -> Result<Option<(u64, Bytes)>> {
        if !self.reach_value(text)? {
            return Ok(None);
        }
        let (line, length) = (text.line(), self.measure_value(text)?);
        let json = &text.buffered().as_bytes()[..length];
        if self.open_array.is_some() && length == text.buffered().len() && json.last().is_some_and(u8::is_ascii_digit) {
            return Err(InputError::new(line, "the input ends inside an array, at a number that may be cut short"));
        }
        if wadi_api::json::is_too_deep(json) && self.bytes_max == limits::RECORD_BYTES {
            return Err(InputError::new(line, format!("the value nests more than {} deep", limits::JSON_DEPTH)));
        }
        let value = on_one_line(json);
        text.consume(length);
        self.after_element = self.open_array.is_some();
        if self.open_array.is_none() {
            finish_line(text, &value)?;
        }
        Ok(Some((line, value)))
    }

    /// Passes the space and punctuation before a value. False at the end of the input.
    fn reach_value(&mut self, text: &mut Text) -> Result<bool> {
        loop {
            // Joined files leave byte order marks between values, and RFC 7464 puts a record separator there.
            text.skip_while(|c| matches!(c, ' ' | '\t' | '\r' | '\n' | '\u{feff}' | '\u{1e}'))?;
            match (text.buffered().bytes().next(), self.open_array) {
                (None, None) => return Ok(false),
                (None, Some(start)) => {
                    let cause = format!("the input ends inside the array that starts on line {start}");
                    return Err(InputError::new(text.line(), cause));
                }
                (Some(b'['), None) if self.unwrap_arrays => self.open_array = Some(text.line()),
                (Some(b']'), Some(_)) => self.open_array = None,
                (Some(b','), Some(_)) if self.after_element => {}
                _ if self.after_element => return Err(unexpected(text, "`,` or `]`")),
                _ => return Ok(true),
            }
            self.after_element = false;
            text.consume(1);
        }
    }

    /// Buffers the whole of the next value, and gives its length.
    fn measure_value(&self, text: &mut Text) -> Result<usize> {
        let mut ended = false;
        loop {
            let json = text.buffered();
            let mut values = serde_json::Deserializer::from_str(json).into_iter::<IgnoredAny>();
            let outcome = values.next().transpose().map(|_| values.byte_offset());
            let may_go_on = match &outcome {
                Ok(length) => *length == json.len() && !json.ends_with(['}', ']', '"']),
                // Serde calls a number that is cut short invalid.
                Err(error) => error.is_eof() || error_offset(json, error) + 1 >= json.len() && !json.ends_with('\n'),
            };
            let length = if may_go_on { json.len() } else { *outcome.as_ref().unwrap_or(&0) };
            if length > self.bytes_max {
                return Err(InputError::too_long(text.line(), "the value"));
            }
            if ended || !may_go_on {
                return outcome.map_err(|error| malformed(text, &error));
            }
            ended = !text.more()?;
        }
    }
}

/// Checks what follows a value on its line, so that no part of a bad line is sent.
fn finish_line(text: &mut Text, value: &[u8]) -> Result<()> {
    text.skip_while(|c| c == ' ' || c == '\t')?;
    let is_container = value.ends_with(b"}") || value.ends_with(b"]");
    match text.buffered().chars().next() {
        None | Some('\r' | '\n') => Ok(()),
        Some('{' | '[' | '\u{feff}' | '\u{1e}') if is_container => Ok(()),
        // Lines copied out of an array keep their commas.
        Some(',') if is_container => {
            text.consume(1);
            Ok(())
        }
        Some(_) => Err(unexpected(text, "the end of the line")),
    }
}

fn unexpected(text: &Text, expected: &str) -> InputError {
    let (line, column) = text.locate(0);
    let found = quote(text.buffered().split(['\r', '\n']).next().unwrap_or_default());
    InputError::new(line, format!("malformed JSON: expected {expected} at column {column}, not {found}"))
}

/// The byte at which serde stopped.
fn error_offset(json: &str, error: &serde_json::Error) -> usize {
    let line_start: usize = json.split_inclusive('\n').take(error.line().saturating_sub(1)).map(str::len).sum();
    (line_start + error.column()).saturating_sub(1)
}

fn malformed(text: &Text, error: &serde_json::Error) -> InputError {
    if error.is_eof() {
        return InputError::new(text.line(), "malformed JSON: the input ends before the value does");
    }
    let message = error.to_string();
    let reason = message.rsplit_once(" at line ").map_or(&*message, |(reason, _)| reason);
    let (json, mut at) = (text.buffered(), error_offset(text.buffered(), error));
    // Serde stops just before this one fault, and on every other.
    at += usize::from(
        reason.starts_with("control character") && json.as_bytes().get(at).is_some_and(|byte| *byte >= b' '),
    );
    let found = json[json.floor_char_boundary(at)..].split(['\r', '\n']).next().filter(|found| !found.is_empty());
    let found = found.map_or("the line ends".into(), |found| format!("it has {}", quote(found)));
    let place = match text.locate(at) {
        (line, column) if line == text.line() => format!("at column {column}"),
        (line, column) => format!("at line {line}, column {column}"),
    };
    InputError::new(text.line(), format!("malformed JSON: {reason} {place}, where {found}"))
}

/// A pretty-printed value loses the space between its tokens, so that consumers can print one value a line.
fn on_one_line(json: &[u8]) -> Bytes {
    if memchr::memchr2(b'\r', b'\n', json).is_none() {
        return Bytes::copy_from_slice(json);
    }
    let (mut in_string, mut escaped) = (false, false);
    let keep = |byte: &u8| {
        in_string ^= *byte == b'"' && !escaped;
        escaped = *byte == b'\\' && !escaped;
        in_string || !byte.is_ascii_whitespace()
    };
    json.iter().copied().filter(keep).collect()
}
