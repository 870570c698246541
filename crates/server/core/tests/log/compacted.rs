//! A compacted topic keeps each key where its tombstone will find it.

use wadi_api::Code;
use wadi_sim::run;

use super::*;

async fn partition_of(log: &Log, record: NewRecord) -> Result<u32, Code> {
    let reply = log.produce(&Append::records("t", [record])).await;
    reply.map(|reply| reply.batches[0].partition).map_err(|error| error.code)
}

fn value() -> NewRecord {
    NewRecord::new("v").with_key("k")
}

#[test]
fn a_key_cannot_be_sent_away_from_its_partition() {
    run(async {
        let (_, log) = setup(r#"{"partitions": 4, "cleanup": "compact"}"#).await;
        let home = partition_of(&log, value()).await.unwrap();
        for partition in 0..4 {
            let expected = if partition == home { Ok(home) } else { Err(Code::WrongPartition) };
            assert_eq!(partition_of(&log, value().with_partition(partition)).await, expected);
        }
        let mut outcomes = Vec::new();
        for key in ["a", "b", "c", "d", "e", "f"] {
            outcomes.push(partition_of(&log, NewRecord { partition_key: Some(key.into()), ..value() }).await);
        }
        assert!(outcomes.contains(&Err(Code::WrongPartition)) && outcomes.iter().flatten().all(|at| *at == home));

        // Wadi's producer gives a routing version, and Kafka's gives none.
        let version = log.topic("t").await.unwrap().routing_version;
        for (routing_version, is_taken) in [(Some(version), false), (None, true)] {
            let batches = vec![RoutedBatch { routing_version, ..routed((home + 1) % 4, &[value()]) }];
            assert_eq!(log.produce(&Payload::Batches { producer: None, batches }.into()).await.is_ok(), is_taken);
        }
    });
}

#[test]
fn an_empty_key_that_would_go_anywhere_is_refused() {
    run(async {
        let (_, log) = setup(r#"{"partitions": 4, "cleanup": "compact", "partitioner": "crc32"}"#).await;
        assert_eq!(partition_of(&log, value().with_key("")).await, Err(Code::Invalid));
    });
}

#[test]
fn a_tombstone_needs_the_header_that_routed_its_values() {
    run(async {
        let (_, log) = setup(r#"{"partitions": 4, "cleanup": "compact", "partition_key": {"header": "tenant"}}"#).await;
        let headers = vec![wadi_api::Header { key: "tenant".into(), value: Some("a".into()) }];
        let home = partition_of(&log, NewRecord { headers: headers.clone(), ..value() }).await.unwrap();
        let tombstone = NewRecord { value: None, ..value() };
        assert_eq!(partition_of(&log, tombstone.clone()).await, Err(Code::Invalid));
        assert_eq!(partition_of(&log, NewRecord { headers, ..tombstone }).await, Ok(home));
    });
}
