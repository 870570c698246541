//! Which format an input is in, from its name and its first lines.

use std::path::Path;

use serde::de::IgnoredAny;

use crate::error::Result;
use crate::text::Text;
use crate::{Format, Options, csv};

/// The name's extension in lower case, past that of any compression.
pub(crate) fn extension(file_name: Option<&Path>) -> String {
    let name = file_name.and_then(Path::file_name).unwrap_or_default().to_string_lossy().to_lowercase();
    let name = [".gz", ".gzip", ".zst", ".zstd"].iter().find_map(|end| name.strip_suffix(end)).unwrap_or(&name);
    if name.ends_with(".records.ndjson") {
        return "records.ndjson".into();
    }
    name.rsplit_once('.').map_or("", |(_, extension)| extension).into()
}

pub(crate) fn format(text: &mut Text, extension: &str, options: &Options) -> Result<Format> {
    let named_ndjson = matches!(extension, "ndjson" | "jsonl" | "ldjson");
    let named_json = named_ndjson || extension == "json";
    match extension {
        "records.ndjson" => return Ok(Format::Records),
        "csv" | "tsv" | "tab" | "psv" => return Ok(Format::Csv),
        _ if options.csv_flag().is_some() && !named_json => return Ok(Format::Csv),
        _ => {}
    }
    let start = text.next_visible(0)?;
    let first = text.buffered().as_bytes().get(start).copied();
    if first == Some(b'[') && !named_ndjson && opens_an_object(text, start + 1)? {
        // Such an array may be one endless line, so its end is not waited for.
        return Ok(Format::Json);
    }
    if first != Some(b'[') && (named_json || opens_an_object(text, start)?) {
        if options.key_field.is_none() && options.partition_key_field.is_none() && opens_a_record(text, start)? {
            text.notices.push("the input is read as whole records; --format ndjson sends each line as a value".into());
            return Ok(Format::Records);
        }
        return Ok(Format::Ndjson);
    }
    let end = text.line_end(start)?;
    if first == Some(b'[') {
        let line = &text.buffered()[start..end];
        // A line cut at the limit may end inside a number.
        match serde_json::from_str::<IgnoredAny>(line.trim_end_matches(['-', '+', '.', 'e', 'E'])) {
            Ok(_) => return array_or_lines_of_arrays(text, start, end, named_ndjson),
            Err(error) if error.is_eof() => return Ok(Format::Json),
            Err(_) if named_json => return Ok(if named_ndjson { Format::Ndjson } else { Format::Json }),
            Err(_) => {}
        }
    }
    let has_fields = options.key_field.is_some() || options.partition_key_field.is_some();
    if has_fields || (extension != "log" && is_table(text, start, end)?) {
        if first.is_some() {
            text.notices.push("the input is read as CSV with a header; --format lines sends each line as it is".into());
        }
        return Ok(Format::Csv);
    }
    if extension != "log" && looks_structured(text.buffered()) {
        text.notices.push("each line is sent as plain text; for a table or JSON, name the format with --format".into());
    }
    Ok(Format::Lines)
}

/// Whether the lines at hand could be JSON or a table under a title. This only ever adds a notice.
fn looks_structured(text: &str) -> bool {
    let lines: Vec<&str> = text.split(['\r', '\n']).filter(|line| !line.is_empty()).take(20).collect();
    let is_json = |line: &&str| line.starts_with("{\"") || line.starts_with("[{") || matches!(*line, "[" | "{");
    lines.iter().any(is_json) || lines.windows(2).any(|pair| csv::split_alike(pair[0], pair[1]))
}

/// `{"` or `{}`, which tells JSON from text such as `{level} started`.
fn opens_an_object(text: &mut Text, from: usize) -> Result<bool> {
    let brace = text.next_visible(from)?;
    if !text.buffered()[brace..].starts_with('{') {
        return Ok(false);
    }
    let next = text.next_visible(brace + 1)?;
    Ok(text.buffered()[next..].starts_with(['"', '}']))
}

/// Whether the line starts exactly as `wadi export` and `wadi consume --output json` start theirs.
fn opens_a_record(text: &mut Text, start: usize) -> Result<bool> {
    // Byte by byte, so that no other input is waited for and a slow pipe gives the same answer.
    for (at, byte) in (start..).zip(b"{\"topic\":\"") {
        if text.next_visible(at)? != at || text.buffered().as_bytes().get(at) != Some(byte) {
            return Ok(false);
        }
    }
    let end = text.line_end(start)?;
    let mut fields = text.buffered()[start..end].split(',').skip(1);
    let names = ["\"partition\":", "\"offset\":", "\"timestamp\":", "\"key"];
    Ok(names.iter().all(|name| fields.next().is_some_and(|field| field.starts_with(name))))
}

/// The first line is a whole array: either the input is that array, or every line is a value.
fn array_or_lines_of_arrays(text: &mut Text, start: usize, end: usize, named_ndjson: bool) -> Result<Format> {
    if named_ndjson && !opens_an_object(text, start + 1)? {
        return Ok(Format::Ndjson);
    }
    let is_alone = text.next_visible(end)? == text.buffered().len();
    Ok(if is_alone { Format::Json } else { Format::Ndjson })
}

/// Only a line that could be a header waits for the next, so the answer never depends on how fast a pipe is.
fn is_table(text: &mut Text, start: usize, end: usize) -> Result<bool> {
    let line = &text.buffered()[start..end];
    if csv::declared_delimiter(line).is_some() {
        return Ok(true);
    }
    if !csv::could_be_header(line) {
        return Ok(false);
    }
    let second = text.next_visible(end)?;
    let second_end = text.line_end(second)?;
    Ok(csv::rows_agree(&text.buffered()[start..end], &text.buffered()[second..second_end]))
}
