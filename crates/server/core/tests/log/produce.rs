use futures::future::join_all;
use wadi_api::produce::ExpectedOffset;
use wadi_api::{Code, Written};
use wadi_sim::{Bucket, Latency, Verdict, run};

use super::*;

#[test]
fn a_warm_produce_costs_one_put_and_two_write_units() {
    for partitions in [1, 64] {
        run(async {
            let (world, log) = setup(r#"{"partitions": 64}"#).await;
            let append = Append::records("t", (0..partitions * 20).map(|n| to(n % partitions, &"x".repeat(900))));
            log.produce(&append).await.unwrap();
            let before = world.usage();
            assert_eq!(log.produce(&append).await.unwrap().batches.len(), partitions as usize);
            let used = world.usage() - before;
            assert_eq!((used.standard.puts, used.table.write_units, used.table.read_units), (1, 2, 0.0));
        });
    }
}

#[test]
fn many_topics_share_one_object() {
    run(async {
        let (world, log) = setup(r#"{"partitions": 4, "journals": 2}"#).await;
        log.create_topic("u", &settings("{}")).await.unwrap();
        let records = [("u", to(0, "a")), ("t", to(3, "b")), ("t", to(0, "c")), ("t", to(3, "d"))];
        let append = Payload::Records(records.map(|(topic, record)| (topic.into(), record)).into()).into();
        let placed: Vec<_> =
            log.produce_placed(&append).await.unwrap().1.iter().map(|at| (at.partition, at.offset)).collect();
        assert_eq!(placed, [(0, 0), (3, 0), (0, 0), (3, 1)]);
        assert_eq!(world.objects(Bucket::Standard).len(), 1);
        assert_eq!(values(&instance(&world), "t", 3).await, ["b", "d"]);
        assert_eq!(values(&instance(&world), "u", 0).await, ["a"]);
    });
}

#[test]
fn a_large_request_is_one_acknowledgement_but_several_batches() {
    run(async {
        let (_, log) = setup("{}").await;
        let reply = log.produce(&Append::records("t", (0..30).map(|_| to(0, &"x".repeat(100_000))))).await.unwrap();
        assert_eq!(reply.batches.iter().map(|ack| (ack.base_offset, ack.count)).collect::<Vec<_>>(), [(0, 30)]);
        assert_eq!(fetch(&log, "t", 0, Position::Earliest).await.unwrap().batches.len(), 3);
    });
}

#[test]
fn concurrent_requests_share_objects_and_entries_and_a_lone_one_does_not_wait() {
    run(async {
        let (world, log) = setup("{}").await;
        world.set_latency(Latency::aws());
        let (before, appends): (_, Vec<_>) = (world.usage(), (0..100).map(|n| one(&n.to_string())).collect());
        let replies = join_all(appends.iter().map(|append| log.produce(append))).await;
        let used = world.usage() - before;
        assert_eq!((used.standard.puts, used.table.updates), (3, 3));
        let stored = values(&log, "t", 0).await;
        for (n, reply) in replies.into_iter().enumerate() {
            assert_eq!(stored[reply.unwrap().batches[0].base_offset as usize], n.to_string());
        }
        world.set_latency(Latency::none());
        let started_ms = world.now_ms();
        log.produce(&one("alone")).await.unwrap();
        assert_eq!(world.now_ms(), started_ms);
    });
}

#[test]
fn one_bad_record_stores_nothing() {
    run(async {
        let (world, log) =
            setup(r#"{"partitions": 2, "cleanup": "compact", "key_rules": [{"key": "no", "action": "refuse"}]}"#).await;
        let good = || to(0, "fine").with_key("k");
        let items = world.items();
        for (topic, bad, code) in [
            ("missing", good(), Code::UnknownTopic),
            ("t", good().with_partition(2), Code::UnknownPartition),
            ("t", to(0, "no key"), Code::Invalid),
            ("t", good().with_key("no"), Code::KeyRefused),
            ("t", to(0, &"x".repeat(1 << 20)).with_key("k"), Code::TooLarge),
        ] {
            let error = log
                .produce(&Payload::Records(vec![("t".into(), good()), (topic.into(), bad)]).into())
                .await
                .unwrap_err();
            assert_eq!((error.code, error.written), (code, Some(Written::No)));
        }
        assert_eq!((world.items(), world.objects(Bucket::Standard).len()), (items, 0));
    });
}

#[test]
fn an_enforcing_topic_names_the_misplaced_record_of_a_batch() {
    run(async {
        let (_, log) = setup(r#"{"partitions": 12, "enforce_partitioning": true}"#).await;
        let batch = routed(6, &[to(6, "v").with_key("foobar"), to(6, "v").with_key("abc")]);
        let error = log.produce(&Payload::Batches { producer: None, batches: vec![batch] }.into()).await.unwrap_err();
        assert_eq!((error.code, error.facts.record, error.facts.partition), (Code::WrongPartition, Some(1), Some(3)));
    });
}

#[test]
fn of_racing_conditional_appends_one_wins_and_the_rest_learn_the_offset() {
    run(async {
        let (world, log) = setup("{}").await;
        world.set_latency(Latency::aws());
        let append = Append {
            expected_offsets: vec![ExpectedOffset { topic: "t".into(), partition: 0, offset: 0 }],
            ..one("first")
        };
        let replies = join_all((0..5).map(|_| async { instance(&world).produce(&append).await })).await;
        let lost: Vec<_> =
            replies.into_iter().filter_map(Result::err).map(|e| (e.code, e.facts.actual_offset, e.written)).collect();
        assert_eq!(lost, [(Code::OffsetMismatch, Some(1), Some(Written::No)); 4]);
        assert_eq!(values(&log, "t", 0).await, ["first"]);
    });
}

#[test]
fn small_inline_requests_skip_the_bucket_and_express_ones_use_their_own() {
    run(async {
        let (world, log) = setup(r#"{"tier": "inline"}"#).await;
        let large = "x".repeat(5000);
        log.produce(&one("small")).await.unwrap();
        assert_eq!(world.usage().standard.puts, 0);
        log.produce(&one(&large)).await.unwrap();
        log.alter_topic("t", &settings(r#"{"tier": "express"}"#), Default::default()).await.unwrap();
        log.produce(&one("quick")).await.unwrap();
        assert_eq!((world.usage().standard.puts, world.usage().express.puts), (1, 1));
        assert_eq!(values(&instance(&world), "t", 0).await, ["small", &large, "quick"]);
    });
}

#[test]
fn a_throttled_journal_sheds_writes_before_they_cost_anything() {
    run(async {
        let (world, log) = setup("{}").await;
        world.hook(|call| if call.request.subject().starts_with("head#") { Verdict::Throttle } else { Verdict::Pass });
        let first = log.produce(&one("a")).await.unwrap_err();
        let before = world.usage();
        let second = log.produce(&one("b")).await.unwrap_err();
        assert_eq!(
            [(first.code, first.written), (second.code, second.written)],
            [(Code::Overloaded, Some(Written::No)); 2]
        );
        assert_eq!(world.usage(), before);
        world.clear_hooks();
        log.env().sleep_ms(200).await;
        assert_eq!(log.produce(&one("c")).await.unwrap().batches[0].base_offset, 0);
    });
}

/// Debug builds copy futures on the stack many times over, and a thread has 2 MiB.
#[test]
fn the_futures_of_operations_are_small() {
    run(async {
        let (_, log) = setup("{}").await;
        let (settings, request) = (settings("{}"), FetchRequest::one("t", 0, Position::Earliest));
        let sizes = [
            size_of_val(&log.create_topic("t", &settings)),
            size_of_val(&log.delete_topic("t")),
            size_of_val(&log.fetch(&request)),
            size_of_val(&log.produce(&one("a"))),
        ];
        assert!(sizes.iter().all(|size| *size < 4096), "{sizes:?}");
    });
}
