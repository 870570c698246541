//! Seeded generators and shared assertions.

use std::fmt::Debug;

use bytes::Bytes;
use fastrand::Rng;
use wadi_api::batch::{Batch, BatchBuilder, Compression};
use wadi_api::topic::{TopicConfig, TopicSettings};
use wadi_api::{Code, Error, Header, Record, Result, json, limits};

/// Runs a property on seeds 0 to `cases`. The last seed that a failed test prints is the one at fault.
pub fn for_seeds(cases: u64, property: impl Fn(&mut Rng)) {
    for seed in 0..cases {
        println!("seed {seed}");
        property(&mut Rng::with_seed(seed));
    }
}

pub fn pick<T: Clone>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())].clone()
}

pub fn text(rng: &mut Rng) -> String {
    let pieces =
        ["a", "null", "\"", "\\", "\n", "\0", "\u{1b}[2J", "日本語", "🦀", " ", "{", "[", "\u{2028}", "\u{feff}"];
    (0..rng.usize(..6)).map(|_| pick(rng, &pieces)).collect()
}

/// JSON in spellings that a parser and a printer would not keep.
pub fn json_value(rng: &mut Rng, depth: usize) -> String {
    let scalars = ["9223372036854775807", "10.0", "-0", "1E+400", "0.10", "true", "null", r#""\u00e9\/""#];
    let space = pick(rng, &["", " ", "\t "]);
    match rng.usize(..if depth == 0 { 2 } else { 4 }) {
        0 => pick(rng, &scalars).into(),
        1 => serde_json::to_string(&text(rng)).unwrap(),
        2 => format!(
            "[{space}{}]",
            (0..rng.usize(..4)).map(|_| json_value(rng, depth - 1)).collect::<Vec<_>>().join(",")
        ),
        _ => format!("{{\"z\":{space}{},\"z\":{}}}", json_value(rng, depth - 1), json_value(rng, depth - 1)),
    }
}

pub fn field(rng: &mut Rng) -> Option<Bytes> {
    Some(match rng.usize(..40) {
        0..5 => return None,
        5..10 => Bytes::new(),
        10..18 => text(rng).into(),
        18..26 => json_value(rng, 2).into(),
        // Each side of the lengths at which a varint grows.
        26 => vec![rng.u8(..); pick(rng, &[63, 64, 8191, 8192])].into(),
        _ => (0..rng.usize(..80)).map(|_| rng.u8(..)).collect(),
    })
}

/// Records at consecutive offsets, with timestamps in no order.
pub fn records(rng: &mut Rng, base_offset: u64) -> Vec<Record> {
    let record = |offset| {
        let timestamps = [-1, 0, limits::TIMESTAMP_MAX, rng.i64(0..limits::TIMESTAMP_MAX)];
        Record {
            offset,
            timestamp: pick(&mut rng.fork(), &timestamps),
            key: field(rng),
            value: field(rng),
            headers: (0..rng.usize(..4)).map(|_| Header { key: text(rng), value: field(rng) }).collect(),
        }
    };
    (base_offset..).map(record).take(1 + base_offset as usize % 23).collect()
}

pub fn any_records(rng: &mut Rng) -> Vec<Record> {
    let base_offset = rng.u64(..1 << 62);
    records(rng, base_offset)
}

pub fn valued(offset: u64, value: impl Into<Bytes>) -> Record {
    Record { offset, value: Some(value.into()), ..Record::default() }
}

pub fn build(records: &[Record], compression: Compression) -> Batch {
    let mut builder = BatchBuilder::default();
    records.iter().for_each(|record| builder.push(&record.into()));
    builder.finish(compression).unwrap()
}

pub fn any_batch(rng: &mut Rng) -> Batch {
    build(&any_records(rng), pick(rng, &Compression::ALL))
}

pub fn validate(batch: &Batch) -> Result<i64> {
    batch.validate(&mut { limits::DECOMPRESSED_BYTES }, |_, _| Ok(()))
}

pub fn try_config(settings: &str) -> Result<TopicConfig> {
    json::parse_request::<TopicSettings>(settings.as_bytes())?.apply_to(&TopicConfig::default())
}

pub fn config(settings: &str) -> TopicConfig {
    try_config(settings).unwrap()
}

#[track_caller]
pub fn refused<T: Debug>(outcome: Result<T>, code: Code, naming: &str) -> Error {
    let error = match outcome {
        Ok(value) => panic!("expected {naming:?}, got {:.300}", format!("{value:?}")),
        Err(error) => error,
    };
    assert!(error.code == code && error.detail.contains(naming), "expected {code:?} with {naming:?}, got {error:?}");
    error
}
