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
    let mut key = Vec::with_capacity(name.len());
    let mut bytes = name.bytes();
    while let Some(byte) = bytes.next() {
        match byte {
            b'+' => key.push(b'/'),
            b'%' => key.extend(hex::decode([bytes.next()?, bytes.next()?]).ok()?),
            _ => key.push(byte),
        }
    }
    String::from_utf8(key).ok().filter(|key| from_key(key).as_deref() == Some(name))
}
