//! A bound on a request's JSON, checked before anything is built from it.

use crate::{Error, Result, limits};

/// `records` is a part of `json` that has limits of its own, and so is not counted.
pub(crate) fn check_size(json: &[u8], records: &[u8]) -> Result<()> {
    let (most, things) = if json.len() - records.len() > limits::REQUEST_BYTES {
        (limits::REQUEST_BYTES, "bytes")
    } else if count_values(json).saturating_sub(count_values(records)) > limits::REQUEST_VALUES {
        (limits::REQUEST_VALUES, "values")
    } else {
        return Ok(());
    };
    Err(Error::too_large(format!("apart from its records, a request may hold at most {most} {things} of JSON")))
}

/// Each value inside a list or an object follows a comma or the opening bracket. An empty one counts twice.
fn count_values(json: &[u8]) -> usize {
    punctuation(json).filter(|byte| matches!(byte, b',' | b'[' | b'{')).count()
}

/// The bytes outside strings.
pub(super) fn punctuation(json: &[u8]) -> impl Iterator<Item = u8> {
    let (mut in_string, mut escaped) = (false, false);
    json.iter().copied().filter(move |byte| {
        match (in_string, byte) {
            (true, _) if escaped => escaped = false,
            (true, b'\\') => escaped = true,
            (_, b'"') => in_string = !in_string,
            _ => return !in_string,
        }
        false
    })
}
