//! A data directory that a release wrote opens whole. `tests/upgrade/write_data.py` makes the fixtures.

use std::process::Command;

use serde_json::Value;

use crate::harness::{Dev, Running, wadi};

/// Whether `now` says all that `then` did. A later release may add fields.
fn says_all(now: &Value, then: &Value) -> bool {
    match (now, then) {
        (Value::Object(_), Value::Object(then)) => then.iter().all(|(name, then)| says_all(&now[name], then)),
        (Value::Array(now), Value::Array(then)) => {
            now.len() == then.len() && now.iter().zip(then).all(|(now, then)| says_all(now, then))
        }
        _ => now == then,
    }
}

/// By partition, since a consumer keeps no order between them.
fn lines(text: &str) -> Value {
    let mut lines: Vec<Value> = text.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    lines.sort_by_key(|line| line["partition"].as_u64());
    lines.into()
}

#[test]
fn every_released_data_directory_reads_as_it_did_and_takes_writes() {
    let fixtures: Vec<_> = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures")).unwrap().collect();
    assert!(!fixtures.is_empty());
    for fixture in fixtures {
        let data = tempfile::tempdir().unwrap();
        let unpacked = Command::new("tar").arg("-xzf").arg(fixture.unwrap().path()).arg("-C").arg(data.path()).status();
        assert!(unpacked.unwrap().success());
        let expected: Value =
            serde_json::from_slice(&std::fs::read(data.path().join("expected.json")).unwrap()).unwrap();
        // Its merged WAL objects have been overdue ever since, so they count as leaked.
        let check = Running::start(wadi(&["check", "--json", "--data"]).arg(data.path())).finish();
        let findings: Value = serde_json::from_str(&check.out).expect(&check.err);
        assert_eq!([&findings["missing"], &findings["damaged"]], [&Value::Array(vec![]); 2]);

        let [admin_key, key] = ["admin_key", "key"].map(|name| expected[name].as_str().unwrap());
        let dev = Dev::on(data, &["--admin-key", admin_key]);
        let run = |line: &str, input: &str| dev.pipe(&format!("{line} --api-key {admin_key}"), input).ok();
        for (line, then) in expected["reads"].as_object().unwrap() {
            let (now, then) = (lines(&run(line, "")), lines(then.as_str().unwrap()));
            assert!(says_all(&now, &then), "wadi {line}\nnow:  {now}\nthen: {then}");
        }
        run("produce plain --producer-name p", "later\n");
        assert!(dev.run(&format!("consume plain --until-end --api-key {key}")).ok().contains("later\n"));
    }
}

#[test]
fn a_data_directory_takes_any_grace_period_and_shows_its_level() {
    let mut dev = Dev::start();
    dev.pipe("produce t", "a\n").ok();
    dev.kill();
    let mut dev = Dev::on(dev.data, &["--grace", "200ms", "--maintain-every", "50ms"]);
    dev.run("topic delete t").ok();
    let objects = || std::fs::read_dir(dev.data.path().join("objects")).unwrap().count();
    // Only the mark that pairs the stores is left. With the default, that would take half an hour.
    let mut waits = (0..1200).map(|_| std::thread::sleep(std::time::Duration::from_millis(50)));
    assert!(waits.any(|()| objects() == 1));
    dev.kill();

    let upgrade =
        |flags: &[&str]| Running::start(wadi(&["upgrade", "--data"]).arg(dev.data.path()).args(flags)).finish();
    let level: Value = serde_json::from_str(&upgrade(&["--json"]).ok()).unwrap();
    assert_eq!(level["format_level"], level["highest_format_level"]);
    upgrade(&["--to", "99"]).fails(2, &["99", "--to"]);
}
