//! A topic's settings under Kafka's names.

use kafka_protocol::ResponseError;
use wadi_api::topic::{Cleanup, DEFAULT_RETENTION_MS, TopicConfig, TopicSettings, UNLIMITED};

use crate::errors::Failure;

const POLICY: &str = "cleanup.policy";
const RETENTION_MS: &str = "retention.ms";
const RETENTION_BYTES: &str = "retention.bytes";
const TOMBSTONE_RETENTION_MS: &str = "delete.retention.ms";
/// Wadi always behaves so.
pub const FIXED: [(&str, &str); 2] = [("compression.type", "producer"), ("message.timestamp.type", "CreateTime")];
/// These tune replicas and segment files, of which there are none. Tools set them out of habit.
const IGNORED: [&str; 4] = ["min.insync.replicas", "unclean.leader.election.enable", "segment.bytes", "segment.ms"];

fn invalid(detail: impl Into<String>) -> Failure {
    Failure::new(ResponseError::InvalidConfig, detail)
}

/// Kafka's `compact` alone ignores retention, where Wadi's applies any that is set.
fn policy(config: &TopicConfig) -> &'static str {
    match config.cleanup {
        Cleanup::Compact if (config.retention_ms, config.retention_bytes) == (UNLIMITED, UNLIMITED) => "compact",
        Cleanup::Compact => "compact,delete",
        _ => "delete",
    }
}

pub fn to_kafka(config: &TopicConfig) -> [(&'static str, String); 4] {
    [
        (POLICY, policy(config).into()),
        (RETENTION_MS, config.retention_ms.to_string()),
        (RETENTION_BYTES, config.retention_bytes.to_string()),
        (TOMBSTONE_RETENTION_MS, config.tombstone_retention_ms.to_string()),
    ]
}

/// The change to `current` that these configs ask for. One without a value goes back to its default.
pub fn from_kafka<'a>(
    configs: impl Iterator<Item = (&'a str, Option<&'a str>)>,
    current: &TopicConfig,
) -> Result<TopicSettings, Failure> {
    let (mut settings, mut new_policy) = (TopicSettings::default(), None);
    let defaults = TopicConfig::default();
    for (name, value) in configs {
        let number = |default| match value {
            None => Ok(Some(default)),
            Some(text) => text.trim().parse().map(Some).map_err(|_| invalid(format!("{name} must be a whole number"))),
        };
        match name {
            POLICY => new_policy = Some(value.unwrap_or("delete").replace(' ', "")),
            RETENTION_MS => settings.retention_ms = number(defaults.retention_ms)?,
            RETENTION_BYTES => settings.retention_bytes = number(defaults.retention_bytes)?,
            TOMBSTONE_RETENTION_MS => settings.tombstone_retention_ms = number(defaults.tombstone_retention_ms)?,
            _ if IGNORED.contains(&name) => {}
            _ => match FIXED.iter().find(|(fixed, _)| *fixed == name) {
                Some((_, fixed)) if value.is_none_or(|value| value == *fixed) => {}
                Some((_, fixed)) => return Err(invalid(format!("{name} can only be {fixed}"))),
                None => return Err(invalid(format!("Wadi has no topic config {name:?}"))),
            },
        }
    }
    match new_policy.as_deref().unwrap_or(policy(current)) {
        "compact" => {
            if [settings.retention_ms, settings.retention_bytes].iter().flatten().any(|limit| *limit != UNLIMITED) {
                return Err(invalid("retention on a compacted topic needs cleanup.policy=compact,delete"));
            }
            settings.cleanup = Some(Cleanup::Compact);
            (settings.retention_ms, settings.retention_bytes) = (Some(UNLIMITED), Some(UNLIMITED));
        }
        "compact,delete" | "delete,compact" => {
            settings.cleanup = Some(Cleanup::Compact);
            let kept = if policy(current) == "compact" { DEFAULT_RETENTION_MS } else { current.retention_ms };
            settings.retention_ms.get_or_insert(kept);
        }
        "delete" => settings.cleanup = Some(Cleanup::Delete),
        _ => return Err(invalid("cleanup.policy must be delete, compact, or compact,delete")),
    }
    settings.apply_to(current).map_err(|error| invalid(error.detail))?;
    Ok(settings)
}

/// Sets everything that Kafka has a name for: to these configs, or else to its default.
///
/// Unlike Kafka, it refuses if merely leaving a config out would delete records.
pub fn replacing(configs: &[(&str, Option<&str>)], current: &TopicConfig) -> Result<TopicSettings, Failure> {
    let defaults = TopicConfig::default();
    let mut settings = from_kafka(configs.iter().copied(), &defaults)?;
    let retention_ms = *settings.retention_ms.get_or_insert(defaults.retention_ms);
    let tombstone_ms = *settings.tombstone_retention_ms.get_or_insert(defaults.tombstone_retention_ms);
    settings.retention_bytes.get_or_insert(defaults.retention_bytes);
    let is_shorter = |new: i64, old: i64| new != UNLIMITED && (old == UNLIMITED || new < old);
    for (name, loses_records) in [
        (POLICY, current.cleanup == Cleanup::Compact),
        (RETENTION_MS, is_shorter(retention_ms, current.retention_ms)),
        (TOMBSTONE_RETENTION_MS, is_shorter(tombstone_ms, current.tombstone_retention_ms)),
    ] {
        if loses_records && configs.iter().all(|(given, _)| *given != name) {
            return Err(invalid(format!("left out, {name} would go back to a default that deletes records; name it")));
        }
    }
    Ok(settings)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn leaving_a_config_out_never_deletes_records() {
        let config = |json| serde_json::from_str::<TopicSettings>(json).unwrap().apply_to(&TopicConfig::default());
        for (current, name, value) in [
            (r#"{"cleanup": "compact"}"#, POLICY, "compact"),
            (r#"{"retention_ms": -1}"#, RETENTION_MS, "5"),
            (r#"{"retention_ms": 604800001}"#, RETENTION_MS, "5"),
            (r#"{"tombstone_retention_ms": 86400001}"#, TOMBSTONE_RETENTION_MS, "5"),
        ] {
            let current = config(current).unwrap();
            assert!(replacing(&[("segment.ms", Some("1"))], &current).unwrap_err().detail.contains(name));
            replacing(&[(name, Some(value))], &current).unwrap();
        }
        let short = config(r#"{"retention_ms": 5, "retention_bytes": 5}"#).unwrap();
        assert_eq!(replacing(&[], &short).unwrap().apply_to(&short).unwrap(), TopicConfig::default());
    }
}
