use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::Duration;

use parquet::file::reader::{FileReader, SerializedFileReader};
use tempfile::TempDir;

use crate::harness::Dev;

const AWKWARD: &str = r#"{"key":"k","value":{"a": 1.50},"timestamp":1000,"headers":[{"key":"h","value":"1"},{"key":"h","value_base64":"/w=="},{"key":"n","value":null}]}
{"key_base64":"/w==","value_base64":"AP8=","timestamp":2000}
{"key":"","value":null,"timestamp":-1}
{"value_text":"{\n\"a\":1\r\n}","timestamp":3000}
{"value_text":"null","timestamp":4000}
{"value_text":"","timestamp":5000}
"#;

fn files_under(dir: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path());
    entries.flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] }).collect()
}

fn objects(dev: &Dev, kind: &str) -> Vec<PathBuf> {
    let root = dev.data.path().join("objects");
    files_under(&root)
        .into_iter()
        .filter(|path| path.strip_prefix(&root).unwrap().to_string_lossy().starts_with(kind))
        .collect()
}

#[test]
fn an_export_loads_back_byte_for_byte() {
    let (dev, dir) = (Dev::start(), TempDir::new().unwrap());
    dev.pipe("produce a --format records", AWKWARD).ok();
    let exact = |topic: &str| {
        let lines = dev.run(&format!("consume {topic} --until-end --output json --format base64")).ok();
        lines.replace(&format!(r#""topic":"{topic}""#), "")
    };
    for name in ["b.ndjson", "c.ndjson.gz"] {
        let file = dir.path().join(name).display().to_string();
        assert!(dev.run(&format!("export a {file}")).err.starts_with("Exported 6 records"));
        dev.run(&format!("produce {} {file}", &name[..1])).ok();
        assert_eq!(exact(&name[..1]), exact("a"));
    }
    assert_eq!(dev.run("export a").ok(), fs::read_to_string(dir.path().join("b.ndjson")).unwrap());
}

#[test]
fn parquet_has_text_as_text_and_other_bytes_beside_it() {
    let (dev, dir) = (Dev::start(), TempDir::new().unwrap());
    dev.pipe("produce a --format records", AWKWARD).ok();
    let file = dir.path().join("a.parquet");
    dev.run(&format!("export a {}", file.display())).ok();
    let reader = SerializedFileReader::new(File::open(file).unwrap()).unwrap();
    let rows: Vec<String> = reader.get_row_iter(None).unwrap().map(|row| row.unwrap().to_string()).collect();
    assert_eq!(rows.len(), 6);
    for (row, cells) in [
        (0, r#"timestamp: 1970-01-01 00:00:01"#),
        (0, r#"key: "k", key_bytes: null, value: "{"a": 1.50}", value_bytes: null"#),
        (
            0,
            r#"[{key: "h", value: "1", value_bytes: null}, {key: "h", value: null, value_bytes: [255]}, {key: "n", value: null,"#,
        ),
        (1, "key: null, key_bytes: [255], value: null, value_bytes: [0, 255], headers: []"),
        (2, r#"offset: 2, timestamp: null, key: "", key_bytes: null, value: null, value_bytes: null"#),
    ] {
        assert!(rows[row].contains(cells), "{}", rows[row]);
    }
}

#[test]
fn a_failed_export_leaves_the_file_as_it_was() {
    let (dev, dir) = (Dev::start(), TempDir::new().unwrap());
    dev.pipe("produce a", "1\n").ok();
    let file = dir.path().join("a.parquet");
    fs::write(&file, "before").unwrap();
    dev.run(&format!("export a {} --partition 0,7", file.display())).fails(4, &["no partition 7"]);
    dev.run(&format!("export a {}.csv", file.display())).fails(2, &["not .csv"]);
    assert_eq!((fs::read_to_string(&file).unwrap(), files_under(dir.path()).len()), ("before".into(), 1));
}

#[test]
fn dev_merges_and_cleans_up_and_check_notices_a_lost_segment() {
    let mut dev = Dev::with(&["--maintain-every", "100ms", "--grace", "300ms"]);
    dev.run("topic create t --partitions 4").ok();
    dev.run("produce t SAMPLE --key-field tailnum").ok();
    let sorted = |dev: &Dev| dev.values("t").into_iter().collect::<std::collections::BTreeSet<_>>();
    let before = sorted(&dev);
    let is_merged = (0..1200).any(|_| {
        std::thread::sleep(Duration::from_millis(100));
        objects(&dev, "wal").is_empty()
    });
    assert!(is_merged && sorted(&dev) == before);

    let check = format!("check --data {}", dev.data.path().display());
    dev.run(&check).fails(1, &["in use"]);
    dev.kill();
    assert!(dev.run(&check).ok().contains("1 topic, 2,000 records"));
    fs::remove_file(&objects(&dev, "segments")[0]).unwrap();
    let ran = dev.run(&check);
    assert!(ran.out.starts_with("missing  object segments/"), "{ran:?}");
    ran.fails(1, &["1 missing, 0 damaged, 0 leaked"]);
    dev.run(&format!("{check}/nowhere")).fails(4, &["not a Wadi data directory"]);
}

#[test]
fn a_repair_names_what_it_gives_up_and_a_dry_run_changes_nothing() {
    let mut dev = Dev::with(&["--maintain-every", "1h"]);
    dev.pipe("produce t", "a\n").ok();
    let kept = objects(&dev, "wal");
    dev.pipe("produce t", "b\nc\n").ok();
    let lost = objects(&dev, "wal").into_iter().find(|path| !kept.contains(path)).unwrap();
    dev.pipe("produce t", "d\n").ok();
    dev.kill();
    fs::remove_file(lost).unwrap();

    let (check, named) =
        (format!("check --data {}", dev.data.path().display()), "offsets 1 to 2 of partition 0 of \"t\"");
    dev.run(&format!("{check} --repair --dry-run")).fails(1, &[named]);
    dev.run(&check).fails(1, &["1 missing", "--repair --dry-run"]);
    let repaired = dev.run(&format!("{check} --repair"));
    assert!(repaired.err.contains(named) && repaired.ok().contains("Nothing is missing"));
    dev.restart();
    let read = dev.run("consume t --until-end --output json").ok();
    let offsets = read.lines().map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap()["offset"].clone());
    assert_eq!(offsets.collect::<Vec<_>>(), [0, 3]);
}

#[test]
fn truncating_by_time_keeps_recent_records_that_have_no_timestamp() {
    let dev = Dev::start();
    let records = |timestamps: &[i64]| {
        String::from_iter(timestamps.iter().map(|ms| format!("{{\"value\":{ms},\"timestamp\":{ms}}}\n")))
    };
    for (topic, timestamps, left) in [
        ("none", &[-1, -1][..], "-1\n-1\n"),
        ("old-first", &[1000, -1, 2000], "-1\n2000\n"),
        ("new-last", &[-1, 9_000_000_000_000], "-1\n9000000000000\n"),
        ("old", &[1000, 2000], ""),
    ] {
        dev.pipe(&format!("produce {topic} --format records"), records(timestamps)).ok();
        dev.run(&format!("topic truncate {topic} --before-time 30d")).ok();
        assert_eq!(dev.run(&format!("consume {topic} --until-end")).ok(), left, "{topic}");
    }
    dev.run("topic truncate none --before-time 2999-01-01").ok();
    assert_eq!(dev.run("consume none --until-end").ok(), "");
}
