//! The one list of stored keys, held against the template and against what was really stored.

use wadi_core::journal::WAKE;

const LIST: &str = include_str!("../../src/format/keys/mod.rs");
const TEMPLATE: &str = include_str!("../../../../../template.yaml");

/// A partition key up to and including its first `#`.
fn kind(pk: &str) -> &str {
    pk.split_inclusive('#').next().unwrap()
}

fn listed() -> Vec<&'static str> {
    let firsts = LIST.lines().filter_map(|line| line.strip_prefix("//! | `")?.split('`').next());
    firsts.filter(|first| !first.contains('/')).map(kind).collect()
}

#[test]
fn the_roles_may_write_every_listed_key_and_no_other() {
    let lists = TEMPLATE.split("dynamodb:LeadingKeys:").skip(1).map(|rest| rest.split(']').next().unwrap());
    let allowed: Vec<&str> = lists.flat_map(|list| list.split('"').skip(1).step_by(2)).collect();
    let covers = |pattern: &str, kind: &str| pattern.strip_suffix('*').map_or(pattern == kind, |p| kind.starts_with(p));
    assert!(listed().len() > 20);
    for kind in listed() {
        assert!(allowed.iter().any(|pattern| covers(pattern, kind)), "no role may write {kind}");
    }
    for pattern in allowed {
        assert!(listed().iter().any(|kind| covers(pattern, kind)), "{pattern} is not in the list of keys");
    }
}

#[test]
fn every_item_of_the_fixtures_is_listed() {
    for fixture in [
        include_str!("../fixtures/log-v1.json"),
        include_str!("../../../maintain/tests/fixtures/maintain-v1.json"),
        include_str!("../../../groups/tests/fixtures/groups-v1.json"),
    ] {
        let fixture: serde_json::Value = serde_json::from_str(fixture).unwrap();
        for key in fixture["items"].as_object().unwrap().keys() {
            assert!(listed().contains(&kind(key.split(' ').next().unwrap())), "{key} is not in the list of keys");
        }
    }
}

#[test]
fn the_tables_stream_is_filtered_by_the_attribute_that_writers_set() {
    assert!(TEMPLATE.contains(&format!(r#""NewImage": {{"{WAKE}": "#)));
}
