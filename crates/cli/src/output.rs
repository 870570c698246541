//! Prints records, one a line.

use std::io::IsTerminal;

use anyhow::Result;
use wadi_api::fetch::Format;
use wadi_api::json;
use wadi_api::record::ConsumedRecord;

use crate::terminal;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Output {
    /// The value alone
    Value,
    /// The whole record, as fetch gives it, with its topic and partition
    Json,
}

#[derive(Clone, Copy, clap::Args)]
pub struct OutputOptions {
    /// What to print for each record
    #[arg(long, short, value_enum, default_value = "value")]
    output: Output,
    /// How `--output json` shows values: json, text or base64
    #[arg(long, default_value = "json", value_parser = crate::parse::named::<Format>)]
    format: Format,
}

impl OutputOptions {
    /// When this returns the records have left the process, so their offsets can be committed.
    pub fn print<'a>(&self, records: impl IntoIterator<Item = &'a ConsumedRecord>) -> Result<()> {
        let (mut out, on_terminal) = (Vec::new(), std::io::stdout().is_terminal());
        for consumed in records {
            let start = out.len();
            match self.output {
                Output::Value => out.extend_from_slice(consumed.record.value.as_deref().unwrap_or(b"null")),
                Output::Json => write_json(&mut out, consumed, self.format),
            }
            // In JSON a line end can only be white space, so a space can stand for it.
            if memchr::memchr2(b'\n', b'\r', &out[start..]).is_some()
                && (self.output == Output::Json || json::is_embeddable(&out[start..]))
            {
                out[start..].iter_mut().filter(|byte| matches!(byte, b'\n' | b'\r')).for_each(|byte| *byte = b' ');
            }
            if on_terminal {
                let line = out.split_off(start);
                out.extend(match self.output {
                    Output::Value => terminal::safe(line).into_bytes(),
                    Output::Json => terminal::safe_json(&String::from_utf8_lossy(&line)).into_bytes(),
                });
            }
            out.push(b'\n');
        }
        terminal::write_out(&out)
    }
}

pub fn write_json(out: &mut Vec<u8>, consumed: &ConsumedRecord, format: Format) {
    out.extend_from_slice(b"{\"topic\":");
    json::write_text(out, &consumed.topic);
    out.extend_from_slice(format!(",\"partition\":{},", consumed.partition).as_bytes());
    json::write_record_fields(out, &(&consumed.record).into(), format);
    out.push(b'}');
}
