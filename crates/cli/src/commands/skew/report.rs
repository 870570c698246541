//! Prints the counts.

use anyhow::Result;
use serde_json::{Value, json};
use wadi_api::routing::Route;

use super::heavy::Heavy;
use super::{Args, Counts, PartitionLoad};
use crate::terminal::{count, counted, print_json, print_table, safe_within, size, time};

const BAR_CELLS: u64 = 20;
const KEY_WIDTH: usize = 48;

impl Counts {
    fn total(&self, measure: impl Fn(&PartitionLoad) -> u64) -> u64 {
        self.partitions.iter().map(measure).sum()
    }

    fn most(&self, measure: impl Fn(&PartitionLoad) -> u64) -> u64 {
        self.partitions.iter().map(measure).max().unwrap_or(0)
    }

    /// The fullest partition's records over the mean: 1 is even.
    fn skew(&self) -> f64 {
        ratio(self.most(|load| load.records) * self.partitions.len() as u64, self.total(|load| load.records))
    }

    fn home(&self, heavy: &Heavy) -> Option<Route> {
        (!heavy.truncated).then(|| self.router.route_key(Some(&heavy.key)))
    }
}

fn ratio(part: u64, whole: u64) -> f64 {
    part as f64 / whole.max(1) as f64
}

fn bar(value: u64, most: u64) -> String {
    let eighths = (ratio(value, most) * (8 * BAR_CELLS) as f64).ceil() as usize;
    "█".repeat(eighths / 8) + ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"][eighths % 8]
}

fn with_key(mut object: Value, key: &[u8]) -> Value {
    match std::str::from_utf8(key) {
        Ok(text) => object["key"] = text.into(),
        Err(_) => object["key_base64"] = wadi_api::json::to_base64(key).into(),
    }
    object
}

pub fn json(args: &Args, counts: &Counts) -> Result<()> {
    let records = counts.total(|load| load.records);
    let key = |heavy: &Heavy| {
        let fields = json!({
            "records": heavy.weight.records,
            "bytes": heavy.weight.bytes,
            "share": ratio(heavy.weight.records, records),
            "uncounted": heavy.weight.uncounted,
            "truncated": heavy.truncated,
            "partition": if let Some(Route::Partition(home)) = counts.home(heavy) { Some(home) } else { None },
        });
        with_key(fields, &heavy.key)
    };
    let examples = counts.examples.iter().map(|example| {
        let fields = json!({ "partition": example.partition, "offset": example.offset, "belongs_in": example.home });
        with_key(fields, &example.key)
    });
    print_json(&json!({
        "topic": args.topic,
        "records": records,
        "bytes": counts.total(|load| load.bytes),
        "skew": counts.skew(),
        "partitions": counts.partitions,
        "keys": counts.keys.heaviest(args.top).iter().map(key).collect::<Vec<_>>(),
        "distinct_keys": counts.keys.distinct(),
        "keyless": counts.keyless,
        "misplaced": counts.total(|load| load.misplaced),
        "misplaced_examples": examples.collect::<Vec<_>>(),
    }))
}

pub fn text(args: &Args, counts: &Counts) -> Result<()> {
    let records = counts.total(|load| load.records);
    let bound = |word, ms: Option<i64>| ms.map(|ms| format!(" {word} {}", time(ms))).unwrap_or_default();
    let heading = format!(
        "{}: {}{}{}",
        args.topic,
        counted(records, "record"),
        bound("since", args.since),
        bound("until", args.until)
    );
    if records == 0 {
        return outln!("{heading}.");
    }
    let bytes = size(counts.total(|load| load.bytes));
    outln!("{heading}, {bytes}. The fullest partition has {:.2} times the mean.\n", counts.skew())?;
    let share = |part| format!("{:.1}%", 100.0 * ratio(part, records));
    let (most_records, most_bytes) = (counts.most(|load| load.records), counts.most(|load| load.bytes));
    let row = |&PartitionLoad { partition, records, bytes, .. }: &PartitionLoad| {
        [
            partition.to_string(),
            count(records),
            share(records),
            bar(records, most_records),
            size(bytes),
            bar(bytes, most_bytes),
        ]
    };
    print_table([">PARTITION", ">RECORDS", ">SHARE", "", ">BYTES", ""], counts.partitions.iter().map(row))?;

    let heaviest = counts.keys.heaviest(args.top);
    if !heaviest.is_empty() {
        let row = |heavy: &Heavy| {
            let home = match counts.home(heavy) {
                Some(Route::Partition(home)) => home.to_string(),
                Some(_) => "spread".into(),
                None => "?".into(),
            };
            let at_least = if heavy.weight.uncounted > 0 { "≥" } else { "" };
            let records = format!("{at_least}{}", count(heavy.weight.records));
            [records, share(heavy.weight.records), size(heavy.weight.bytes), home, show_key(&heavy.key)]
        };
        outln!("")?;
        print_table([">RECORDS", ">SHARE", ">BYTES", ">PARTITION", "KEY"], heaviest.iter().map(row))?;
    }
    let keys = counts.keys.distinct().map_or("Too many keys to count each".into(), |keys| counted(keys, "key"));
    outln!("\n{keys}; {} with no key.", counted(counts.keyless, "record"))?;
    misplaced(counts)
}

fn misplaced(counts: &Counts) -> Result<()> {
    let total = counts.total(|load| load.misplaced);
    if total == 0 {
        return outln!("No record is in the wrong partition.");
    }
    outln!("Misplaced: {}, in another partition than the key now gives. For example:", counted(total, "record"))?;
    for example in &counts.examples {
        let (partition, offset, key) = (example.partition, example.offset, show_key(&example.key));
        outln!("  partition {partition}, offset {offset}: {key} belongs in {}", example.home)?;
    }
    outln!("Either the producer chose the partition or a partition key, or the topic's settings have changed since.")
}

/// Quoted if it could not otherwise be told from another key.
fn show_key(key: &[u8]) -> String {
    let text = safe_within(key, KEY_WIDTH);
    if text.is_empty() || text.trim() != text { format!("\"{text}\"") } else { text }
}
