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
const MOOT: [&str; 4] = ["min.insync.replicas", "unclean.leader.election.enable", "segment.bytes", "segment.ms"];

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
            _ if MOOT.contains(&name) => {}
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
pub fn replacing<'a>(configs: impl Iterator<Item = (&'a str, Option<&'a str>)>) -> Result<TopicSettings, Failure> {
    let defaults = TopicConfig::default();
    let mut settings = from_kafka(configs, &defaults)?;
    settings.retention_ms.get_or_insert(defaults.retention_ms);
    settings.retention_bytes.get_or_insert(defaults.retention_bytes);
    settings.tombstone_retention_ms.get_or_insert(defaults.tombstone_retention_ms);
    Ok(settings)
}
