//! What producers were told and readers saw, and what must follow from it.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use wadi_api::NewRecord;
use wadi_api::fetch::{Fetched, Position};
use wadi_api::produce::ProduceReply;

use super::actors::Table;
use super::{AGE_MS, PARTITIONS, SIZE, Sim, TOPICS};
use crate::stack::{fetch, read_all};

/// Two clocks, each two seconds off.
const SKEW_MS: i64 = 4000;
/// A record of the simulation takes no more than this as sent, with a batch to itself.
const RECORD_BYTES_MAX: u64 = 90;

#[derive(Default)]
struct Partition {
    /// The key and value at each offset.
    records: BTreeMap<u64, (Option<Bytes>, Option<Bytes>)>,
    sent_ms: BTreeMap<u64, i64>,
    allowed_start: u64,
}

#[derive(Default)]
pub struct Model(BTreeMap<(String, u32), Partition>);

impl Partition {
    fn learn(&mut self, offset: u64, key: &Option<Bytes>, value: &Option<Bytes>) {
        let record = (key.clone(), value.clone());
        assert_eq!(*self.records.entry(offset).or_insert(record.clone()), record, "offset {offset} changed");
    }
}

impl Model {
    fn partition(&mut self, topic: &str, partition: u32) -> &mut Partition {
        self.0.entry((topic.into(), partition)).or_default()
    }

    pub fn end_offset(&mut self, topic: &str, partition: u32) -> u64 {
        self.partition(topic, partition).records.last_key_value().map_or(0, |(offset, _)| offset + 1)
    }

    pub fn allow_start(&mut self, topic: &str, partition: u32, offset: u64) {
        let partition = self.partition(topic, partition);
        partition.allowed_start = partition.allowed_start.max(offset);
    }

    pub fn acknowledge(&mut self, records: &[(Arc<str>, NewRecord)], reply: &ProduceReply, sent_ms: i64) {
        for ack in &reply.batches {
            let sent =
                records.iter().filter(|(topic, one)| **topic == ack.topic && one.partition == Some(ack.partition));
            let partition = self.partition(&ack.topic, ack.partition);
            for (offset, (_, record)) in (ack.base_offset..).zip(sent) {
                partition.learn(offset, &record.key, &record.value);
                partition.sent_ms.insert(offset, sent_ms);
            }
        }
    }

    pub fn observe(&mut self, topic: &str, partition: u32, fetched: &Fetched, now_ms: i64) {
        let (known, records) = (self.partition(topic, partition), fetched.records().unwrap());
        records.iter().for_each(|record| known.learn(record.offset, &record.key, &record.value));
        if topic == "table" {
            assert!(records.is_sorted_by(|left, right| left.offset < right.offset));
        } else {
            assert!(
                records.iter().map(|record| record.offset).eq(fetched.offset..fetched.next_offset),
                "{topic} skips"
            );
        }
        let start = fetched.start_offset;
        let is_allowed = match topic {
            "aged" => known.sent_ms.range(..start).all(|(_, sent_ms)| sent_ms + AGE_MS - SKEW_MS <= now_ms),
            "sized" => start == 0 || (fetched.end_offset - start) * RECORD_BYTES_MAX >= SIZE,
            _ => start <= known.allowed_start,
        };
        assert!(is_allowed, "{topic} starts at {start} too soon");
    }
}

/// Gives the value of every live record.
pub async fn check_end(sim: &Sim, followed: Table) -> Vec<Option<Bytes>> {
    let (log, mut live, mut table) = (sim.log(), Vec::new(), Table::new());
    for (topic, _) in TOPICS.into_iter().filter(|(topic, _)| *topic != "doomed") {
        for partition in 0..PARTITIONS {
            let first = fetch(&log, topic, partition, Position::Earliest).await.unwrap();
            let records = read_all(&log, topic, partition).await;
            let mut model = sim.model.lock();
            model.observe(topic, partition, &first, sim.world.now_ms());
            assert!(first.end_offset >= model.end_offset(topic, partition));
            let known = model.partition(topic, partition);
            records.iter().for_each(|record| known.learn(record.offset, &record.key, &record.value));
            match topic {
                "table" => {
                    for record in &records {
                        let value = record.value.clone().expect("no tombstone is left");
                        assert!(
                            table.insert((partition, record.key.clone().unwrap()), value).is_none(),
                            "a key is there twice"
                        );
                    }
                    // Only a write whose answer was lost can have taken the place of the last that is known.
                    let latest: BTreeMap<_, _> =
                        known.records.iter().map(|(at, (key, value))| (key, (at, value))).collect();
                    for (key, (offset, value)) in latest {
                        let kept = table.get(&(partition, key.clone().unwrap()));
                        let has_unknown = (*offset..first.end_offset).any(|later| !known.records.contains_key(&later));
                        assert!(kept == value.as_ref() || (kept.is_none() && has_unknown), "key {key:?} is {kept:?}");
                    }
                }
                "aged" => assert!(records.is_empty()),
                "sized" => assert!(records.len() as u64 * 24 <= SIZE + SIZE / 4),
                _ => assert_eq!(records.len() as u64, first.end_offset - first.start_offset),
            }
            live.extend(records.into_iter().map(|record| record.value));
        }
    }
    assert_eq!(followed, table, "a reader of the compacted topic missed a change");
    live
}
