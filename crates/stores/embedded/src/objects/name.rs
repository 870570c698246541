//! An object's file name: one path component, whatever its key holds.
//!
//! `/` becomes `+`. Capitals are escaped because some file systems ignore case, and so is a leading dot.

use std::fmt::Write;

pub const NAME_BYTES_MAX: usize = 255;

/// `None` if no file can have the name.
pub fn from_key(key: &str) -> Option<String> {
    let mut name = String::with_capacity(key.len());
    for byte in key.bytes() {
        match byte {
            b'/' => name.push('+'),
            b'.' if !name.is_empty() => name.push('.'),
            b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_' => name.push(byte.into()),
            _ => write!(name, "%{byte:02x}").ok()?,
        }
    }
    (1..=NAME_BYTES_MAX).contains(&name.len()).then_some(name)
}

/// `None` for a file that the store did not write, such as `.DS_Store`.
pub fn to_key(name: &str) -> Option<String> {
    let key = percent_encoding::percent_decode_str(&name.replace('+', "/")).decode_utf8().ok()?.into_owned();
    (from_key(&key)? == name).then_some(key)
}
