use wadi_api::batch::{BatchBuilder, Compression};
use wadi_api::fetch::Position;
use wadi_api::produce::{Append, Payload, RoutedBatch};
use wadi_api::{Header, NewRecord, limits};
use wadi_core::format::{IndexItem, Stored};
use wadi_core::produce::IdempotencyToken;
use wadi_maintain::Maintainer;
use wadi_sim::{Bucket, Latency, Verdict, run};

use crate::stack::*;

fn index_items(stack: &Stack) -> Vec<IndexItem> {
    let items = stack.world.items().into_iter().filter(|(key, _)| key.pk.starts_with("index#"));
    items.map(|(key, item)| IndexItem::from_item(&key, &item).unwrap()).collect()
}

#[test]
fn records_and_times_read_the_same_after_merging_in_every_tier() {
    for tier in ["standard", "inline", "express"] {
        run(async {
            let stack = Stack::new(&format!(r#"{{"partitions": 3, "journals": 2, "tier": "{tier}"}}"#)).await;
            let mut rng = fastrand::Rng::with_seed(1);
            for commit in 0..120 {
                let record = |partition| NewRecord {
                    key: (commit % 3 > 0).then(|| "k".into()),
                    value: (commit % 7 > 0).then(|| format!("value {commit}").into()),
                    headers: vec![Header { key: "h".into(), value: None }; commit as usize % 3],
                    timestamp: Some(commit * 10 + rng.i64(0..200)),
                    ..to(partition, "")
                };
                stack.produce([0, 1, 2, 0].map(record)).await;
                if commit % 9 == 8 && commit < 110 {
                    stack.merge().await;
                }
            }
            let before = [stack.records(0).await, stack.records(1).await, stack.records(2).await];
            assert_eq!(before.each_ref().map(Vec::len), [240, 120, 120]);
            stack.come_to_rest().await;
            assert_eq!((stack.items("slot#"), stack.objects("wal/").len()), (0, 0));
            assert_eq!(stack.world.objects(Bucket::Express(0)).len(), 0);
            for (partition, before) in (0..).zip(before) {
                assert_eq!(stack.records(partition).await, before);
                assert_eq!(read_all(&stack.log, "t", partition).await, before);
                for time in (0..1500).step_by(37) {
                    let first = before.iter().position(|record| record.timestamp >= time).unwrap_or(before.len());
                    let found = fetch(&stack.log, "t", partition, Position::Timestamp(time)).await.unwrap();
                    assert_eq!(found.offset, first as u64, "time {time}");
                }
            }
        });
    }
}

#[test]
fn tiny_batches_are_joined_and_compressed_and_large_ones_copied() {
    run(async {
        let stack = Stack::new(r#"{"partitions": 2}"#).await;
        for _ in 0..100 {
            stack.produce([to(0, &"tiny ".repeat(20))]).await;
        }
        let mut builder = BatchBuilder::default();
        (0..3).for_each(|seed| {
            builder.push_new(&NewRecord::new([noise(seed, 400_000), vec![0; 9999].into()].concat()), 0)
        });
        let large = builder.finish(Compression::Lz4).unwrap();
        let batches = vec![RoutedBatch::new("t", 1, large.clone())];
        stack.log.produce(&Payload::Batches { producer: None, batches }.into()).await.unwrap();
        assert_eq!(stack.merge().await.segments_written, 1);
        let joined = fetch(&stack.cold(), "t", 0, Position::Earliest).await.unwrap().batches;
        assert_eq!((joined.len(), joined[0].record_count()), (1, 100));
        assert!(joined[0].size() < 1000);
        let copied = fetch(&stack.cold(), "t", 1, Position::Earliest).await.unwrap().batches;
        assert_eq!(copied[0].to_bytes(), large.to_bytes());
    });
}

#[test]
fn segments_chunks_and_items_stay_within_their_sizes() {
    run(async {
        let mut stack = Stack::new(r#"{"partitions": 2}"#).await;
        stack.settings.segment_bytes = 5 << 20;
        let mut rng = fastrand::Rng::with_seed(2);
        for seed in 0..200 {
            let (count, bytes) = if seed % 40 == 0 { (4, 1_000_000) } else { (1, rng.usize(1..60_000)) };
            let partition = rng.u32(0..2);
            stack.produce((0..count).map(|_| NewRecord::new(noise(seed, bytes)).with_partition(partition))).await;
        }
        let before = [stack.records(0).await, stack.records(1).await];
        stack.come_to_rest().await;
        assert!(before == [stack.records(0).await, stack.records(1).await]);
        assert!(stack.world.objects(Bucket::Standard).values().all(|body| body.len() <= 5 << 20));
        assert!(stack.world.items().iter().all(|(key, item)| item.size(key) < 4096));
        let chunks: Vec<_> = index_items(&stack).into_iter().flat_map(|item| item.chunks).collect();
        assert!(chunks.iter().all(|chunk| chunk.bytes as usize <= limits::FETCH_BYTES));
        assert!((20..45).contains(&chunks.len()), "{}", chunks.len());
    });
}

#[test]
fn a_merge_waits_for_enough_slots_or_enough_time() {
    run(async {
        let mut stack = Stack::new("{}").await;
        stack.settings.merge_slots = 3;
        stack.produce([to(0, "a")]).await;
        sleep(60_000).await;
        stack.produce([to(0, "b")]).await;
        let report = stack.pass().await;
        assert_eq!((report.slots_merged, report.merge_lag_ms / 1000), (0, 60));
        stack.produce([to(0, "c")]).await;
        assert_eq!(stack.pass().await.slots_merged, 3);
        stack.produce([to(0, "d")]).await;
        assert_eq!(stack.merge().await.slots_merged, 1);
        let status = stack.world.item(&wadi_core::store::Key::new("maintain", "status")).unwrap();
        assert_eq!(status.number("finished_ms"), Some(stack.world.now_ms()));
    });
}

#[test]
fn a_merge_that_is_cut_short_goes_on_where_it_stopped() {
    run(async {
        let stack = Stack::new(r#"{"partitions": 120}"#).await;
        stack.produce((0..120).map(|partition| to(partition, "a"))).await;
        let (mut seen, mut is_indexing) = (0, puts("index#"));
        stack.world.hook(move |call| {
            seen += usize::from(is_indexing(call));
            if seen > 1 && is_indexing(call) { Verdict::FailBefore } else { Verdict::Pass }
        });
        sleep(GRACE_MS).await;
        assert_eq!(stack.start_pass().await.unwrap().failures.len(), 1);
        assert_eq!((stack.items("index#"), stack.head().await.merged), (48, 0));
        assert_eq!(
            wadi_maintain::check(&stack.log)
                .await
                .unwrap()
                .leaked
                .iter()
                .filter(|one| one.subject.contains("time#"))
                .count(),
            0
        );
        stack.world.clear_hooks();
        stack.produce((0..120).map(|partition| to(partition, "b"))).await;
        assert_eq!(stack.pass().await.slots_merged, 2);
        assert_eq!(stack.items("index#"), 240);
        stack.come_to_rest().await;
        for partition in [0, 47, 48, 119] {
            assert_eq!(stack.values(partition).await, ["a", "b"]);
        }
        assert_eq!(records_in_buckets(&stack.world).len(), 240);
    });
}

#[test]
fn short_passes_keep_their_deadline_and_get_through_a_backlog() {
    run(async {
        let stack = Stack::new("{}").await;
        for _ in 0..1500 {
            stack.produce([to(0, "a")]).await;
        }
        sleep(GRACE_MS).await;
        stack.world.set_latency(Latency::aws());
        let mut passes = 0;
        while stack.head().await.merged < 1500 {
            let deadline_ms = stack.world.now_ms() + 2500;
            Maintainer::new(stack.cold(), stack.settings).run(deadline_ms).await.unwrap();
            passes += 1;
            assert!(stack.world.now_ms() <= deadline_ms && passes < 20);
        }
        assert!(passes > 1);
        assert_eq!(stack.values(0).await.len(), 1500);
    });
}

#[test]
fn a_reader_that_stalls_while_its_records_move_finds_them_again() {
    run(async {
        let stack = Stack::new("{}").await;
        stack.produce([to(0, "a")]).await;
        let reader = stack.world.instance();
        let (id, log) = (
            reader.id(),
            wadi_core::Log::new(reader.env(), wadi_core::Options { timeout_ms: DAY_MS, ..Default::default() }),
        );
        let gate = stack.world.hold(move |call| call.instance == id && call.request.bucket().is_some());
        let reading = tokio::spawn(async move { read_all(&log, "t", 0).await });
        gate.reached().await;
        stack.come_to_rest().await;
        assert!(stack.objects("wal/").is_empty());
        gate.release();
        assert_eq!(text(&reading.await.unwrap()[0].value), "a");
    });
}

#[test]
fn small_runs_are_joined_so_that_the_table_follows_the_data() {
    run(async {
        let stack = Stack::new(r#"{"partitions": 2, "retention_ms": -1}"#).await;
        for commit in 0..150 {
            stack.produce([0, 1].map(|partition| to(partition, &commit.to_string()))).await;
            stack.merge().await;
        }
        stack.come_to_rest().await;
        assert!(stack.items("index#") < 16 && stack.items("") < 64 && stack.objects("").len() < 8);
        assert_eq!(stack.values(1).await, (0..150).map(|commit| commit.to_string()).collect::<Vec<_>>());
    });
}

#[test]
fn an_idempotency_key_gets_its_first_answer_after_its_slot_is_deleted() {
    run(async {
        let stack = Stack::new("{}").await;
        stack.produce([to(0, "a")]).await;
        let (append, once) = (Append::records("t", [to(0, "b")]), IdempotencyToken::new("scope", b"key", &[]));
        let first = stack.log.produce_once(&append, once).await.unwrap();
        stack.come_to_rest().await;
        assert_eq!(stack.items("slot#"), 0);
        assert_eq!(stack.cold().produce_once(&append, once).await.unwrap(), first);
    });
}

#[test]
fn a_merge_that_is_cut_short_inside_a_batch_goes_on_inside_it() {
    run(async {
        let mut stack = Stack::new("{}").await;
        (stack.settings.chunk_bytes, stack.settings.run_bytes, stack.settings.transaction_items) = (4000, 1, 2);
        stack.settings.copied_bytes = 500;
        // Each batch is small enough to be joined, and the chunk fills up in the middle of one.
        for request in 0..100 {
            stack.produce((0..3).map(|record| NewRecord::new(noise(3 * request + record, 50)))).await;
        }
        let (mut seen, mut is_indexing) = (0, puts("index#"));
        stack.world.hook(move |call| {
            seen += usize::from(is_indexing(call));
            if seen > 1 && is_indexing(call) { Verdict::FailBefore } else { Verdict::Pass }
        });
        sleep(GRACE_MS).await;
        stack.start_pass().await.unwrap();
        let first = stack.world.items().into_keys().find(|key| key.pk.starts_with("index#")).unwrap();
        assert_ne!(wadi_core::format::keys::number_in(&first).unwrap() % 3, 2, "the first run must end inside a batch");
        stack.world.clear_hooks();
        stack.pass().await;
        assert_eq!(wadi_maintain::check(&stack.log).await.unwrap().damaged, []);
        assert_eq!(records_in_order(&stack).await, Vec::from_iter(0..300));
    });
}

async fn records_in_order(stack: &Stack) -> Vec<u64> {
    stack.records(0).await.iter().map(|record| record.offset).collect()
}
