pub(crate) use wadi_api::json::quote;
use wadi_api::limits;

pub(crate) type Result<T, E = InputError> = std::result::Result<T, E>;

/// Why the input cannot be read any further. Every record before `line` has been given.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {cause}")]
pub struct InputError {
    pub line: u64,
    pub cause: String,
}

impl InputError {
    pub(crate) fn new(line: u64, cause: impl Into<String>) -> Self {
        Self { line, cause: cause.into() }
    }

    pub(crate) fn too_long(line: u64, what: &str) -> Self {
        Self::new(line, format!("{what} is longer than the limit of {} bytes a record", limits::RECORD_BYTES))
    }
}
