//! Which records a trigger delivers.

use serde_json::Value;
use wadi_api::routing::point_into;
use wadi_api::trigger::Filter;
use wadi_api::{Error, Record, Result};

fn choices(pattern: &Value) -> &[Value] {
    pattern.as_array().map_or(std::slice::from_ref(pattern), Vec::as_slice)
}

fn prefix(choice: &Value) -> Option<&str> {
    choice.as_object().filter(|fields| fields.len() == 1)?.get("prefix")?.as_str()
}

pub fn check(filter: &Filter) -> Result<()> {
    let key = filter.key.iter().map(|pattern| ("key".to_owned(), pattern));
    let headers = filter.headers.iter().map(|(name, pattern)| (format!("headers[{name:?}]"), pattern));
    let fields = filter.fields.iter().map(|(name, pattern)| (format!("fields[{name:?}]"), pattern));
    let is_choice = |choice: &Value| !(choice.is_array() || choice.is_object()) || prefix(choice).is_some();
    let is_bad = |pattern: &Value| choices(pattern).is_empty() || !choices(pattern).iter().all(is_choice);
    match key.chain(headers).chain(fields).find(|(_, pattern)| is_bad(pattern)) {
        Some((place, _)) => Err(Error::invalid(format!(
            "filter.{place} must be a string, a number, true, false, null, {{\"prefix\": TEXT}}, or a list of those"
        ))),
        None => Ok(()),
    }
}

fn matches(pattern: &Value, found: Option<&[u8]>) -> bool {
    choices(pattern).iter().any(|choice| match (choice, found) {
        (_, None) => choice.is_null(),
        (Value::Null, Some(_)) => false,
        (Value::String(text), Some(found)) => found == text.as_bytes(),
        (Value::Object(_), Some(found)) => prefix(choice).is_some_and(|prefix| found.starts_with(prefix.as_bytes())),
        // `12` and `12.0` are one number. Two whole numbers are compared exactly, however long.
        (_, Some(found)) => serde_json::from_slice::<Value>(found).is_ok_and(|found| {
            found == *choice || (found.is_f64() || choice.is_f64()) && found.as_f64() == choice.as_f64()
        }),
    })
}

pub fn passes(filter: &Filter, record: &Record) -> bool {
    let header = |name: &str| record.headers.iter().rfind(|header| header.key == name)?.value.as_deref();
    let field = |name: &str| {
        let pointer = || format!("/{}", name.replace('~', "~0").replace('/', "~1"));
        point_into(record.value.as_deref()?, &if name.starts_with('/') { name.into() } else { pointer() })
    };
    filter.key.iter().all(|pattern| matches(pattern, record.key.as_deref()))
        && filter.headers.iter().all(|(name, pattern)| matches(pattern, header(name)))
        && filter.fields.iter().all(|(name, pattern)| matches(pattern, field(name).as_deref()))
}
