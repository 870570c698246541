//! The forms that an export can take.

use std::io::{IsTerminal, Write};

use anyhow::Result;
use flate2::write::GzEncoder;
use wadi_api::fetch::Format;
use wadi_api::json;
use wadi_api::record::ConsumedRecord;

use super::Sink;
use super::parquet::Parquet;
use crate::{output, terminal};

pub(super) enum Encoder {
    Stdout,
    Ndjson(Sink),
    Gzip(Box<GzEncoder<Sink>>),
    Parquet(Box<Parquet>),
}

/// The lines that `consume --output json` prints, except that no byte of a value is ever changed.
fn lines(records: &[ConsumedRecord]) -> Vec<u8> {
    // JSON with a line end in it cannot stand on one line as it is, and plain text reads better than base64.
    let is_one_line = |value: &[u8]| memchr::memchr2(b'\n', b'\r', value).is_none() && json::is_embeddable(value);
    let mut out = Vec::new();
    for consumed in records {
        let format = if consumed.record.value.as_deref().is_none_or(is_one_line) { Format::Json } else { Format::Text };
        output::write_json(&mut out, consumed, format);
        out.push(b'\n');
    }
    out
}

impl Encoder {
    pub fn write(&mut self, records: Vec<ConsumedRecord>) -> Result<()> {
        match self {
            Self::Stdout if std::io::stdout().is_terminal() => {
                terminal::write_out(terminal::safe_json(&String::from_utf8_lossy(&lines(&records))).as_bytes())
            }
            Self::Stdout => terminal::write_out(&lines(&records)),
            Self::Ndjson(sink) => Ok(sink.write_all(&lines(&records))?),
            Self::Gzip(gzip) => Ok(gzip.write_all(&lines(&records))?),
            Self::Parquet(parquet) => parquet.write(records),
        }
    }

    pub fn finish(self) -> Result<()> {
        match self {
            Self::Stdout | Self::Ndjson(_) => Ok(()),
            Self::Gzip(gzip) => Ok(gzip.finish().map(drop)?),
            Self::Parquet(parquet) => parquet.finish(),
        }
    }
}
