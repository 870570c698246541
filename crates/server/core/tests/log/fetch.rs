use futures::future::{join, join_all};
use wadi_api::Code;
use wadi_api::fetch::PartitionRequest;
use wadi_core::format::BODY;
use wadi_sim::{Bucket, Latency, run};

use super::*;

fn all_of(partitions: u32) -> FetchRequest {
    FetchRequest::new(
        (0..partitions)
            .map(|partition| PartitionRequest { topic: "t".into(), partition, position: Position::Offset(0) })
            .collect(),
    )
}

#[test]
fn the_end_is_empty_and_outside_the_log_is_an_error() {
    run(async {
        let (_, log) = setup("{}").await;
        log.produce(&Append::records("t", [to(0, "a"), to(0, "b"), to(0, "c")])).await.unwrap();
        log.truncate("t", 0, 1).await.unwrap();
        assert_eq!(values(&log, "t", 0).await, ["b", "c"]);
        assert!(fetch(&log, "t", 0, Position::Offset(3)).await.unwrap().batches.is_empty());
        assert_eq!(fetch(&log, "t", 0, Position::Latest).await.unwrap().next_offset, 3);
        for outside in [0, 4, u64::MAX] {
            let error = fetch(&log, "t", 0, Position::Offset(outside)).await.unwrap_err();
            assert_eq!(
                (error.code, error.facts.start_offset, error.facts.end_offset),
                (Code::OffsetOutOfRange, Some(1), Some(3))
            );
        }
        assert_eq!(log.truncate("t", 0, 4).await.unwrap_err().code, Code::OffsetOutOfRange);
        assert_eq!(fetch(&log, "t", 1, Position::Earliest).await.unwrap_err().code, Code::UnknownPartition);
    });
}

#[test]
fn a_cold_instance_finds_any_offset_or_time_in_a_few_calls() {
    run(async {
        let (world, log) = setup(r#"{"partitions": 2}"#).await;
        let mut rng = fastrand::Rng::with_seed(3);
        let times: Vec<i64> = (0..6000).map(|n| n * 10 + rng.i64(0..200)).collect();
        for (offset, time) in times.iter().enumerate() {
            log.produce(&Append::records("t", [NewRecord { timestamp: Some(*time), ..to(1, &offset.to_string()) }]))
                .await
                .unwrap();
        }
        for time in (0..25).map(|_| rng.i64(0..61_000)).chain([-1, 70_000]) {
            let expected = times.iter().position(|at| *at >= time).unwrap_or(times.len()) as u64;
            let before = world.usage();
            let request = FetchRequest { max_records: 1, ..FetchRequest::one("t", 1, Position::Timestamp(time)) };
            let fetched = instance(&world).fetch(&request).await.unwrap().remove(0).result.unwrap();
            assert_eq!(fetched.offset, expected);
            assert_eq!(texts(&fetched).first(), (expected < 6000).then(|| expected.to_string()).as_ref());
            assert!((world.usage() - before).table.queries < 32, "{:?}", world.usage() - before);
        }
        assert!(values(&instance(&world), "t", 1).await.into_iter().eq((0..6000).map(|n| n.to_string())));
    });
}

#[test]
fn the_budget_is_shared_fairly_and_never_blocks_a_reader() {
    run(async {
        let (_, log) = setup(r#"{"partitions": 4}"#).await;
        for _ in 0..20 {
            log.produce(&Append::records("t", (0..4).map(|partition| to(partition, &"x".repeat(1000))))).await.unwrap();
        }
        let counts = async |max_bytes| {
            let replies = log.fetch(&FetchRequest { max_bytes, ..all_of(4) }).await.unwrap();
            replies.into_iter().map(|reply| reply.result.unwrap().next_offset).collect::<Vec<_>>()
        };
        assert_eq!(counts(22_000).await, [5, 5, 5, 5]);
        let mut served = [0; 4];
        for _ in 0..40 {
            let counts = counts(1).await;
            assert_eq!(counts.iter().sum::<u64>(), 1);
            served.iter_mut().zip(counts).for_each(|(sum, count)| *sum += count);
        }
        assert!(!served.contains(&0), "{served:?}");
    });
}

#[test]
fn neighbouring_ranges_are_one_get_shared_by_concurrent_and_later_readers() {
    run(async {
        let (world, log) = setup(r#"{"partitions": 32}"#).await;
        log.produce(&Append::records("t", (0..32).map(|partition| to(partition, "v")))).await.unwrap();
        world.set_latency(Latency::aws());
        let (reader, request) = (instance(&world), all_of(32));
        for replies in join_all((0..5).map(|_| reader.fetch(&request))).await {
            assert!(replies.unwrap().iter().all(|reply| texts(reply.result.as_ref().unwrap()) == ["v"]));
        }
        assert_eq!(values(&reader, "t", 9).await, ["v"]);
        assert_eq!(world.usage().standard.gets, 1);
    });
}

#[test]
fn a_long_poll_ends_with_the_first_record_or_its_wait() {
    run(async {
        let (world, log) = setup("{}").await;
        let (reader, request) = (instance(&world), FetchRequest { wait_ms: 10_000, ..all_of(1) });
        let (started_ms, before) = (world.now_ms(), world.usage());
        assert!(reader.fetch(&request).await.unwrap()[0].result.as_ref().unwrap().batches.is_empty());
        assert_eq!(world.now_ms() - started_ms, 10_000);
        assert!((world.usage() - before).table.read_units < 45.0);

        let later = async {
            log.env().sleep_ms(3_000).await;
            log.produce(&one("news")).await.unwrap();
        };
        let (replies, ()) = join(reader.fetch(&request), later).await;
        assert_eq!(texts(replies.unwrap()[0].result.as_ref().unwrap()), ["news"]);
        assert!(world.now_ms() - started_ms <= 13_200);
    });
}

#[test]
fn any_damaged_byte_gives_the_right_record_or_an_error_that_names_its_place() {
    run(async {
        let (world, log) = setup("{}").await;
        log.produce(&one("precious")).await.unwrap();
        let read = async |location: &str| match fetch(&instance(&world), "t", 0, Position::Offset(0)).await {
            Ok(fetched) => {
                assert_eq!((texts(&fetched), fetched.batches[0].base_offset()), (vec!["precious".into()], 0))
            }
            Err(error) => assert!(error.code == Code::Damaged && error.detail.contains(location), "{error}"),
        };
        let damaged = |bytes: &[u8]| {
            let flip = |at: usize| [&bytes[..at], &[bytes[at] ^ 0x41], &bytes[at + 1..]].concat();
            (0..bytes.len()).flat_map(|at| [flip(at), bytes[..at].to_vec()]).collect::<Vec<_>>()
        };
        for (key, item) in world.items() {
            for bytes in item.bytes(BODY).map_or(Vec::new(), |bytes| damaged(bytes)) {
                world.set_item(&key, item.clone().with(BODY, bytes::Bytes::from(bytes)));
                read(&key.pk).await;
            }
            world.set_item(&key, item);
        }
        let (key, object) = world.objects(Bucket::Standard).pop_first().unwrap();
        for bytes in damaged(&object) {
            world.set_object(Bucket::Standard, &key, bytes);
            read(&key).await;
        }
        world.remove_object(Bucket::Standard, &key);
        assert!(fetch(&instance(&world), "t", 0, Position::Offset(0)).await.unwrap_err().detail.contains(&key));
    });
}

#[test]
fn a_search_by_append_time_ignores_timestamps() {
    run(async {
        let (world, log) = setup("{}").await;
        let mut times = Vec::new();
        for _ in 0..9 {
            times.push(world.now_ms());
            log.produce(&Append::records("t", vec![NewRecord { timestamp: Some(-1), ..to(0, "a") }; 2])).await.unwrap();
            world.env().sleep_ms(1000).await;
        }
        for (offset, time_ms) in (0..).step_by(2).zip(times.into_iter().chain([world.now_ms()])) {
            assert_eq!(instance(&world).appended_since("t", 0, time_ms).await.unwrap(), offset);
        }
    });
}

#[test]
fn a_damaged_checkpoint_that_has_been_trimmed_since_is_not_reported() {
    use wadi_core::format::{BODY, keys};
    use wadi_core::journal::Mark;
    wadi_sim::run(async {
        let (world, log) = setup("{}").await;
        for _ in 0..4 {
            log.produce(&one("a")).await.unwrap();
        }
        let id = log.topic("t").await.unwrap().journal_of(0);
        world.set_item(&keys::checkpoint(id, 2), wadi_core::store::Item::default().with(BODY, "damaged"));
        let stalled = log.journal(id);
        stalled.raise(Mark::Trim, 2).await.unwrap();
        assert_eq!(stalled.replay(2..3).await.err().unwrap().code, wadi_api::Code::Damaged);
        instance(&world).journal(id).raise(Mark::Trim, 4).await.unwrap();
        assert!(stalled.replay(2..3).await.err().unwrap().retriable);
    });
}
