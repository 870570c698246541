//! The environment variables that template.yaml sets.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use wadi_api::limits;
use wadi_core::Options;

const GRACE_SECONDS: RangeInclusive<i64> = 1..=86_400;

#[derive(Debug, PartialEq, Eq)]
pub struct Config {
    pub bucket: String,
    pub table: String,
    /// None, or one for each zone.
    pub express_buckets: Vec<String>,
    /// Otherwise IAM guards the URLs.
    pub uses_keys: bool,
    pub grace_ms: i64,
    pub pace_ms: u64,
    /// Above one only on Managed Instances.
    pub concurrency: usize,
    /// Set for the functions that register the deployment, and raise its level to at least this.
    pub format_level: Option<u32>,
    /// The value of the metrics' one dimension. Without it there are no metrics.
    pub metrics_stack: Option<String>,
    /// Patterns of the ARNs and URLs that triggers may deliver to.
    pub trigger_targets: Vec<String>,
    pub trigger_private_addresses: bool,
}

/// A variable's value. The template cannot always leave one out, so empty counts as absent.
pub fn optional(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// A variable that one function cannot do without.
pub fn required(name: &str) -> Result<String, String> {
    optional(name).ok_or_else(|| missing(name))
}

fn missing(name: &str) -> String {
    format!("the environment variable {name} is not set; template.yaml shows what each function needs")
}

impl Config {
    pub fn read(variable: impl Fn(&str) -> Option<String>) -> Result<Self, String> {
        let required = |name| variable(name).ok_or_else(|| missing(name));
        let uses_keys = match &*required("WADI_ACCESS")? {
            "iam" => false,
            "keys" => true,
            other => return Err(format!("WADI_ACCESS must be iam or keys, not {other:?}")),
        };
        let grace_ms = match variable("WADI_GRACE_SECONDS") {
            None => Options::default().grace_ms,
            Some(text) => {
                let seconds = text.parse().ok().filter(|seconds| GRACE_SECONDS.contains(seconds));
                1000 * seconds.ok_or_else(|| format!("WADI_GRACE_SECONDS must be 1 to 86400, not {text:?}"))?
            }
        };
        let pace = |text: String| {
            let pace_ms = text.parse().ok().filter(|pace_ms| *pace_ms <= limits::PACE_MS);
            pace_ms.ok_or_else(|| format!("WADI_PACE_MS must be 0 to {}, not {text:?}", limits::PACE_MS))
        };
        let level =
            |text: String| text.parse().map_err(|_| format!("WADI_FORMAT_LEVEL must be a number, not {text:?}"));
        Ok(Self {
            format_level: variable("WADI_FORMAT_LEVEL").map(level).transpose()?,
            bucket: required("WADI_BUCKET")?,
            table: required("WADI_TABLE")?,
            express_buckets: express_buckets(&variable("WADI_EXPRESS_BUCKETS").unwrap_or_default())?,
            uses_keys,
            grace_ms,
            pace_ms: variable("WADI_PACE_MS").map_or(Ok(0), pace)?,
            concurrency: variable("AWS_LAMBDA_MAX_CONCURRENCY").and_then(|text| text.parse().ok()).unwrap_or(1),
            metrics_stack: variable("WADI_METRICS_STACK"),
            trigger_targets: items(&variable("WADI_TRIGGER_TARGETS").unwrap_or_default()).map(String::from).collect(),
            trigger_private_addresses: variable("WADI_TRIGGER_PRIVATE_ADDRESSES").is_some_and(|text| text == "true"),
        })
    }
}

fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|item| !item.is_empty())
}

/// Two copies in one zone would be acknowledged as safe from its loss.
fn express_buckets(list: &str) -> Result<Vec<String>, String> {
    let buckets: Vec<_> = items(list).collect();
    let zone = |name: &&str| Some(name.strip_suffix("--x-s3")?.rsplit_once("--")?.1.to_owned());
    let zones: BTreeSet<_> = buckets.iter().map(|name| zone(name).unwrap_or_else(|| name.to_string())).collect();
    if buckets.len() == 1 || zones.len() < buckets.len() {
        return Err(format!("WADI_EXPRESS_BUCKETS must name two or more buckets in different zones, not {list:?}"));
    }
    Ok(buckets.into_iter().map(String::from).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(changes: &[(&str, Option<&str>)]) -> Result<Config, String> {
        let least = [("WADI_BUCKET", Some("b")), ("WADI_TABLE", Some("t")), ("WADI_ACCESS", Some("iam"))];
        Config::read(|name| changes.iter().chain(&least).find(|(key, _)| *key == name)?.1.map(String::from))
    }

    #[test]
    fn three_variables_are_enough() {
        let expected = Config {
            bucket: "b".into(),
            table: "t".into(),
            express_buckets: Vec::new(),
            uses_keys: false,
            grace_ms: 600_000,
            pace_ms: 0,
            concurrency: 1,
            format_level: None,
            metrics_stack: None,
            trigger_targets: Vec::new(),
            trigger_private_addresses: false,
        };
        assert_eq!(read(&[]), Ok(expected));
    }

    #[test]
    fn a_list_of_express_buckets_may_have_an_empty_place() {
        let config = read(&[("WADI_EXPRESS_BUCKETS", Some("a--use1-az4--x-s3,b--use1-az5--x-s3,"))]).unwrap();
        assert_eq!(config.express_buckets, ["a--use1-az4--x-s3", "b--use1-az5--x-s3"]);
    }

    #[test]
    fn either_list_of_trigger_targets_may_be_empty() {
        let targets = |list| read(&[("WADI_TRIGGER_TARGETS", Some(list))]).unwrap().trigger_targets;
        assert_eq!(targets(",https://*"), ["https://*"]);
        assert!(targets(",").is_empty());
    }

    #[test]
    fn a_bad_or_missing_variable_is_named() {
        for (name, value) in [
            ("WADI_BUCKET", None),
            ("WADI_TABLE", None),
            ("WADI_ACCESS", None),
            ("WADI_ACCESS", Some("none")),
            ("WADI_FORMAT_LEVEL", Some("newest")),
            ("WADI_PACE_MS", Some("1s")),
            ("WADI_PACE_MS", Some("60001")),
            ("WADI_GRACE_SECONDS", Some("0")),
            ("WADI_GRACE_SECONDS", Some("10m")),
            ("WADI_GRACE_SECONDS", Some("9223372036854775807")),
            ("WADI_EXPRESS_BUCKETS", Some("a--use1-az4--x-s3")),
            ("WADI_EXPRESS_BUCKETS", Some("a,a")),
            ("WADI_EXPRESS_BUCKETS", Some("a--use1-az4--x-s3,b--use1-az4--x-s3")),
        ] {
            let error = read(&[(name, value)]).unwrap_err();
            assert!(error.contains(name), "{name}={value:?}: {error}");
        }
    }
}
