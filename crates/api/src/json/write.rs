//! Writes fetched records as JSON.

use super::is_embeddable;
use crate::batch::RecordRef;
use crate::fetch::{Fetched, Format};
use crate::{Result, limits};

/// How much more one partition may add to a reply.
#[derive(Clone, Copy, Debug)]
pub struct ReplyBudget {
    pub bytes: usize,
    pub records: usize,
    /// The first record goes in whatever its size, so that no record can block a consumer.
    pub at_least_one: bool,
}

/// Writes `"records":[...],"next_offset":N,"start_offset":N,"end_offset":N`, and takes it from the budget.
///
/// Returns the next offset, which never passes a record that was left out. An error leaves `out` and
/// `budget` as they were.
pub fn write_fetched_fields(
    out: &mut Vec<u8>,
    fetched: &Fetched,
    format: Format,
    budget: &mut ReplyBudget,
) -> Result<u64> {
    let (length, unspent) = (out.len(), *budget);
    write_within(out, fetched, format, budget).inspect_err(|_| {
        out.truncate(length);
        out.shrink_to_fit();
        *budget = unspent;
    })
}

fn write_within(out: &mut Vec<u8>, fetched: &Fetched, format: Format, budget: &mut ReplyBudget) -> Result<u64> {
    out.extend_from_slice(b"\"records\":[");
    let first = out.len();
    let mut next_offset = fetched.next_offset;
    'batches: for batch in &fetched.batches {
        for record in batch.decode()?.records() {
            let record = record?;
            if record.offset < fetched.offset {
                continue;
            }
            let (start, capacity) = (out.len(), out.capacity());
            if budget.records > 0 {
                if start > first {
                    out.push(b',');
                }
                write_record(out, &record, format);
            }
            let size = out.len() - start;
            if budget.records == 0 || (size > budget.bytes && !budget.at_least_one) {
                out.truncate(start);
                // A reply has a buffer for each of up to a thousand partitions.
                out.shrink_to(capacity);
                next_offset = record.offset;
                break 'batches;
            }
            budget.bytes = budget.bytes.saturating_sub(size);
            budget.records -= 1;
            budget.at_least_one = false;
        }
    }
    write_number(out, "],\"next_offset\":", next_offset);
    write_number(out, ",\"start_offset\":", fetched.start_offset);
    write_number(out, ",\"end_offset\":", fetched.end_offset);
    Ok(next_offset)
}

pub fn write_record(out: &mut Vec<u8>, record: &RecordRef, format: Format) {
    out.push(b'{');
    write_record_fields(out, record, format);
    out.push(b'}');
}

/// A record without its braces, for callers that add fields.
pub fn write_record_fields(out: &mut Vec<u8>, record: &RecordRef, format: Format) {
    write_number(out, "\"offset\":", record.offset);
    write_number(out, ",\"timestamp\":", record.timestamp);
    let readable = format != Format::Base64;
    write_bytes(out, "key", readable.then_some("key"), record.key);
    match (format, record.value) {
        (Format::Json, Some(json)) if is_embeddable(json) => {
            out.extend_from_slice(b",\"value\":");
            out.extend_from_slice(json);
        }
        (Format::Json, None) => out.extend_from_slice(b",\"value\":null"),
        (Format::Text, value) => write_bytes(out, "value", Some("value_text"), value),
        (_, value) => write_bytes(out, "value", None, value),
    }
    out.extend_from_slice(b",\"headers\":[");
    for (index, (key, value)) in record.headers.iter().enumerate() {
        out.extend_from_slice(if index == 0 { b"{\"key\":" } else { b",{\"key\":" });
        write_text(out, key);
        write_bytes(out, "value", readable.then_some("value"), value);
        out.push(b'}');
    }
    out.push(b']');
}

pub fn write_text(out: &mut Vec<u8>, text: &str) {
    serde_json::to_writer(out, text).expect("writing into memory cannot fail");
}

fn write_number(out: &mut Vec<u8>, before: &str, number: impl itoa::Integer) {
    out.extend_from_slice(before.as_bytes());
    out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
}

/// Writes text under `text_name` if there is one and the bytes suit it, else base64 under `{name}_base64`.
fn write_bytes(out: &mut Vec<u8>, name: &str, text_name: Option<&str>, bytes: Option<&[u8]>) {
    let start = out.len();
    let open = |out: &mut Vec<u8>, parts: [&str; 2]| {
        [",\"", parts[0], parts[1], "\":"].iter().for_each(|part| out.extend_from_slice(part.as_bytes()));
    };
    let Some(bytes) = bytes else {
        open(out, text_name.map_or([name, "_base64"], |text_name| [text_name, ""]));
        return out.extend_from_slice(b"null");
    };
    if let (Some(text_name), Ok(text)) = (text_name, std::str::from_utf8(bytes)) {
        open(out, [text_name, ""]);
        write_text(out, text);
        // Control characters take six bytes each, and a record of them would not fit in a reply.
        if out.len() - start <= 2 * bytes.len() + ESCAPE_ALLOWANCE {
            return;
        }
        out.truncate(start);
    }
    open(out, [name, "_base64"]);
    out.push(b'"');
    base64_simd::STANDARD.encode_append(bytes, out);
    out.push(b'"');
}

const ESCAPE_ALLOWANCE: usize = 1024;

const _: () = assert!(
    2 * limits::RECORD_BYTES + 6 * limits::HEADER_KEYS_BYTES + (limits::RECORD_HEADERS + 2) * (ESCAPE_ALLOWANCE + 64)
        < limits::FETCH_BYTES
);
