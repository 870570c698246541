//! What a target's answer means.

use std::time::{Duration, UNIX_EPOCH};

use serde::Deserialize;
use wadi_groups::trigger::{Delivery, Failure, Reply};

use crate::event::msk_partition;

/// The most of an answer that is read.
pub const BODY_BYTES: usize = 1 << 20;
const EXCERPT_BYTES: usize = 160;
const FAILURES: &str = "batchItemFailures";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Answer {
    batch_item_failures: Option<Vec<Item>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Item {
    item_identifier: Identifier,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Identifier {
    Offset(Offset),
    Msk { partition: String, offset: Offset },
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Offset {
    Number(u64),
    Text(String),
}

/// The meaning of a success's body. Wherever it might list failures that cannot be read, nothing is accepted.
pub fn of_success(delivery: Delivery, body: &[u8], is_whole: bool, retry_after_ms: u64) -> Reply {
    let failure = |reason: String| Failure { reason, retry_after_ms };
    let text = String::from_utf8_lossy(body);
    let text = text.trim_start_matches('\u{feff}').trim_start();
    if !is_whole && (text.is_empty() || text.starts_with('{')) {
        return Reply::Failed(failure(format!("the answer broke off, or has over {BODY_BYTES} bytes")));
    }
    if !text.contains(FAILURES) {
        return Reply::Accepted;
    }
    let partition = msk_partition(delivery);
    let offset = |item: Item| {
        let offset = match item.item_identifier {
            Identifier::Offset(offset) => offset,
            Identifier::Msk { partition: named, offset } => (named == partition).then_some(offset)?,
        };
        let offset = match offset {
            Offset::Number(offset) => offset,
            Offset::Text(text) => text.parse().ok()?,
        };
        delivery.records.binary_search_by_key(&offset, |record| record.offset).is_ok().then_some(offset)
    };
    // Serde would fill the struct from a list.
    let answer = serde_json::from_str::<Answer>(text).ok().filter(|_| text.starts_with('{'));
    match answer
        .and_then(|answer| answer.batch_item_failures.into_iter().flatten().map(offset).collect::<Option<Vec<_>>>())
    {
        Some(failed) if failed.is_empty() => Reply::Accepted,
        Some(failed) => Reply::Partial(failed, failure(format!("the target listed the record in {FAILURES}"))),
        None => Reply::Failed(failure(format!(
            "the answer must be a JSON object whose {FAILURES} is a list of {{\"itemIdentifier\": OFFSET}}, with \
             offsets from the delivery"
        ))),
    }
}

/// Whether a status says that the target took no notice of the records.
pub fn is_unavailable(status: u16) -> bool {
    matches!(status, 300..=399 | 401 | 403..=405 | 429 | 503)
}

/// `Retry-After` is in seconds, or is a date. Anything else asks for no wait.
pub fn retry_after_ms(header: Option<&str>, now_ms: i64) -> u64 {
    let wait = |text: &str| match text.parse() {
        Ok(seconds) => Some(Duration::from_secs(seconds)),
        Err(_) => {
            let date = httpdate::parse_http_date(text).ok()?.duration_since(UNIX_EPOCH).ok()?;
            date.checked_sub(Duration::from_millis(now_ms.try_into().ok()?))
        }
    };
    header.map(str::trim).and_then(wait).map_or(0, |wait| wait.as_millis().try_into().unwrap_or(u64::MAX))
}

/// `what`, and the start of `body` on one line.
pub fn with_excerpt(what: &str, body: &[u8]) -> String {
    let start = String::from_utf8_lossy(&body[..body.len().min(EXCERPT_BYTES)]);
    let words: Vec<_> = start.split_whitespace().collect();
    if words.is_empty() { what.into() } else { format!("{what}: {}", words.join(" ")) }
}
