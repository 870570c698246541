//! Holds today's routes, commands and templates to the record of each release.

mod commands;
mod routes;
mod templates;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// Short claims about each subject, which is a route, field, flag or parameter.
///
/// A claim that starts with `needs` or `may` is a burden on users, who must supply it or cope with it. A later release
/// can drop one, but cannot add one to a released subject. Any other claim is a promise, which it must keep.
#[derive(Default, Serialize, Deserialize)]
struct Surface(BTreeMap<String, BTreeSet<String>>);

/// Said of a reply's object whose readers ignore unknown fields.
const OPEN: &str = "may have any field";

impl Surface {
    fn claims(&mut self, subject: &str) -> &mut BTreeSet<String> {
        self.0.entry(subject.into()).or_default()
    }

    fn add(&mut self, subject: &str, claim: impl Into<String>) {
        self.claims(subject).insert(claim.into());
    }

    /// Whatever would break a program written against `released`.
    fn breaks(&self, released: &Self) -> Vec<String> {
        let mut breaks = Vec::new();
        for (subject, then) in &released.0 {
            let Some(now) = self.0.get(subject) else {
                breaks.push(format!("{subject} is gone"));
                continue;
            };
            let lost = then.difference(now).filter(|claim| !is_burden(claim));
            breaks.extend(lost.map(|claim| format!("{subject} no longer {claim}")));
            let added = now.iter().filter(|claim| is_burden(claim) && !then.iter().any(|old| covers(old, claim)));
            breaks.extend(added.map(|claim| format!("{subject} now {claim}")));
        }
        breaks
    }
}

fn is_burden(claim: &str) -> bool {
    claim.starts_with("needs ") || claim.starts_with("may ")
}

/// Whether a user who bore the `old` burden bears the `new` one.
fn covers(old: &str, new: &str) -> bool {
    let bounds = |prefix| {
        let number = |claim: &str| claim.strip_prefix(prefix)?.parse::<i128>().ok();
        number(old).zip(number(new))
    };
    old == new
        || (old == OPEN && new.starts_with("may have "))
        || bounds("needs at least ").is_some_and(|(old, new)| new <= old)
        || bounds("needs at most ").is_some_and(|(old, new)| new >= old)
}

#[track_caller]
fn assert_breaks(changed: &Surface, released: &Surface, expected: &str) {
    let breaks = changed.breaks(released);
    assert!(breaks.iter().any(|one| one == expected), "no {expected:?} in {breaks:#?}");
}

fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

fn read(path: &str) -> String {
    std::fs::read_to_string(in_repository(path)).expect(path)
}

/// Objects get a line for each entry, down to `depth`.
fn lay_out(value: &Value, depth: usize) -> String {
    let Some(object) = value.as_object().filter(|_| depth > 0) else { return value.to_string() };
    let entries: Vec<_> =
        object.iter().map(|(key, value)| format!("{}: {}", json!(key), lay_out(value, depth - 1))).collect();
    format!("{{\n{}\n}}", entries.join(",\n"))
}

fn record(release: &str) {
    let helps = commands::helps();
    let record = json!({
        "commands": commands::surface(&helps),
        "values": commands::values(&helps),
        "templates": templates::surface(read),
        "openapi": routes::without_prose(routes::document()),
    });
    let folder = in_repository("tests/released").join(release);
    assert!(!folder.join("surface.json").exists(), "a release is recorded once");
    std::fs::create_dir_all(&folder).unwrap();
    std::fs::write(folder.join("surface.json"), lay_out(&record, 4) + "\n").unwrap();
}

#[test]
fn all_that_was_released_is_still_there() {
    if let Ok(release) = std::env::var("WADI_RECORD_RELEASE") {
        record(&release);
    }
    let folders = std::fs::read_dir(in_repository("tests/released")).unwrap();
    let records = folders.map(|folder| folder.unwrap().path().join("surface.json")).filter(|path| path.exists());
    let records: Vec<_> = records.collect();
    assert!(!records.is_empty());
    let (routes, commands) = (routes::surface(&routes::document()), commands::surface(&commands::helps()));
    for path in records {
        let record: Value = serde_json::from_slice(&std::fs::read(&path).unwrap()).unwrap();
        let breaks = [
            routes.breaks(&routes::surface(&record["openapi"])),
            commands.breaks(&Surface::deserialize(&record["commands"]).unwrap()),
            commands::refused(&Deserialize::deserialize(&record["values"]).unwrap()),
            templates::surface(read).breaks(&Surface::deserialize(&record["templates"]).unwrap()),
        ];
        assert!(breaks.iter().all(Vec::is_empty), "against {}:\n{}", path.display(), breaks.concat().join("\n"));
    }
}
