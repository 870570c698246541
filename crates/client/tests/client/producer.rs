use std::collections::BTreeSet;

use futures::future::try_join_all;
use tokio::time::{Instant, sleep, timeout};
use wadi_api::limits;
use wadi_api::topic::{KeyAction, KeyRule, TopicSettings};
use wadi_client::{Code, Compression, NewRecord, ProducerOptions, Written};
use wadi_sim::run;

use crate::network::{Fault, Network, foreign, ms, number, numbered};

#[test]
fn each_record_learns_its_own_offset_under_every_codec() {
    for compression in Compression::ALL {
        run(async {
            let network = Network::with_topic(4).await;
            let producer = network.client().producer(ProducerOptions::default().compression(compression));
            let mut deliveries = Vec::new();
            for n in 0..500 {
                deliveries.push(producer.send("t", numbered(n).with_key(format!("key {}", n % 7))).await.unwrap());
            }
            assert!(deliveries[0].peek().is_none());
            let acks = try_join_all(deliveries).await.unwrap();
            let read = network.read("t").await;
            assert_eq!(read.len(), 500);
            for read in read {
                let ack = acks[number(&read) as usize];
                assert_eq!((ack.partition, ack.offset), (read.partition, read.record.offset));
            }
            let [request] = &network.appends()[..] else { panic!("one request holds them all") };
            assert_eq!(request.appends()[0].1[0].batch.compression().unwrap(), compression);
        });
    }
}

#[test]
fn a_request_leaves_at_the_linger_at_its_size_at_a_flush_or_at_the_drop() {
    run(async {
        let network = Network::with_topic(1).await;
        let options = ProducerOptions::default().linger(ms(5_000)).request_bytes(10_000);
        let (producer, started) = (network.client().producer(options), Instant::now());
        producer.send("t", numbered(0)).await.unwrap().await.unwrap();
        let filled = producer.send("t", numbered(1).with_key(vec![0; 6_000])).await.unwrap();
        producer.send("t", numbered(2).with_key(vec![0; 6_000])).await.unwrap();
        filled.await.unwrap();
        sleep(ms(1_000)).await;
        producer.flush().await.unwrap();
        let last = producer.send("t", numbered(3)).await.unwrap();
        drop(producer);
        last.await.unwrap();
        let seconds: Vec<_> = network.appends().iter().map(|seen| (seen.at - started).as_secs()).collect();
        assert_eq!((seconds, network.numbers().await), (vec![5, 5, 6, 6], vec![0, 1, 2, 3]));
    });
}

#[test]
fn a_full_buffer_makes_send_wait_and_five_requests_fly_at_most() {
    run(async {
        let network = Network::with_topic(1).await;
        network.next_appends(std::iter::repeat_with(|| Fault::Delay(ms(10_000))));
        let options = ProducerOptions::default().request_bytes(2_000).buffer_bytes(50_000).in_flight(99);
        let producer = network.client().producer(options);
        let mut taken = 0;
        while let Ok(sent) = timeout(ms(1_000), producer.send("t", numbered(taken).with_key(vec![0; 500]))).await {
            sent.unwrap();
            taken += 1;
        }
        assert!((50_000..51_000).contains(&producer.buffered_bytes()));
        assert_eq!(network.appends().len(), 5);
        network.heal();
        producer.flush().await.unwrap();
        assert_eq!((producer.buffered_bytes(), network.numbers().await), (0, (0..taken).collect()));
    });
}

#[test]
fn a_lost_reply_holds_the_window_so_that_the_server_still_remembers_it() {
    run(async {
        let network = Network::with_topic(1).await;
        let mut faults = [Fault::LoseReply].into_iter().chain(std::iter::repeat_with(|| foreign(429, Some(1))).take(5));
        network.script(move |seen| {
            let is_first = seen.is_append() && seen.appends()[0].1[0].sequence == Some(0);
            is_first.then(|| faults.next()).flatten().unwrap_or(Fault::None)
        });
        let producer = network.client().producer(ProducerOptions::default().request_bytes(1));
        for n in 0..30 {
            producer.send("t", numbered(n)).await.unwrap();
        }
        producer.flush().await.unwrap();
        assert_eq!(network.numbers().await, Vec::from_iter(0..30));
    });
}

#[test]
fn a_request_keeps_to_one_journal_of_a_topic_and_is_shared_between_topics() {
    run(async {
        let network = Network::new(1);
        let settings = TopicSettings { journals: Some(3), ..TopicSettings::with_partitions(9) };
        let producer = network.client().producer(ProducerOptions::default());
        for topic in ["a", "b"] {
            network.admin().create_topic(topic, &settings).await.unwrap();
            for n in 0..9 {
                producer.send(topic, numbered(n).with_partition(n)).await.unwrap();
            }
        }
        producer.flush().await.unwrap();
        assert_eq!(network.appends().len(), 3);
        for request in network.appends() {
            let journals = |batches: &[wadi_api::produce::RoutedBatch]| {
                batches.iter().map(|batch| batch.partition % 3).collect::<BTreeSet<_>>().len()
            };
            assert_eq!(request.appends().iter().map(|(_, batches)| journals(batches)).collect::<Vec<_>>(), [1, 1]);
        }
        assert_eq!((network.read("a").await.len(), network.read("b").await.len()), (9, 9));
    });
}

#[test]
fn keyless_records_move_on_from_request_to_request() {
    run(async {
        let network = Network::with_topic(4).await;
        let producer = network.client().producer(ProducerOptions::default());
        for n in 0..120 {
            producer.send("t", numbered(n)).await.unwrap();
            if n % 3 == 2 {
                producer.flush().await.unwrap();
            }
        }
        assert!(network.appends().iter().all(|request| request.appends()[0].1.len() == 1));
        assert_eq!(network.read("t").await.iter().map(|read| read.partition).collect::<BTreeSet<_>>().len(), 4);
    });
}

#[test]
fn full_requests_of_the_most_awkward_records_stay_within_the_limits() {
    run(async {
        let (network, topic) = (Network::new(1), "t".repeat(limits::NAME_BYTES));
        let settings = TopicSettings { enforce_partitioning: Some(true), ..TopicSettings::with_partitions(1_000) };
        network.admin().create_topic(&topic, &settings).await.unwrap();
        let producer = network.client().producer(ProducerOptions::default().compression(Compression::None));
        for n in 0..6_000 {
            let partition_key = Some(format!("{n:500}").into());
            producer.send(&topic, NewRecord { partition_key, ..numbered(n) }).await.unwrap();
        }
        for _ in 0..5 {
            producer.send(&topic, NewRecord::new(vec![0; limits::RECORD_BYTES])).await.unwrap();
        }
        producer.flush().await.unwrap();
        assert!(network.appends()[0].body.len() > limits::REQUEST_BYTES * 9 / 10);
        assert_eq!(network.read(&topic).await.len(), 6_005);
    });
}

#[test]
fn a_bad_record_is_refused_alone() {
    run(async {
        let network = Network::with_topic(2).await;
        let rule = KeyRule { key: None, prefix: Some("test-".into()), action: KeyAction::Refuse, partition: None };
        network.alter(TopicSettings { key_rules: Some(vec![rule]), ..Default::default() }).await;
        let producer = network.client().producer(ProducerOptions::default());
        producer.send("t", numbered(1).with_partition(0)).await.unwrap();
        for (topic, record, code) in [
            ("t", numbered(0).with_key("test-1"), Code::KeyRefused),
            ("t", numbered(0).with_partition(2), Code::UnknownPartition),
            ("t", NewRecord::new(vec![0; limits::RECORD_BYTES + 1]), Code::TooLarge),
            ("absent", numbered(0), Code::UnknownTopic),
            ("a/b", numbered(0), Code::Invalid),
        ] {
            let error = producer.send(topic, record).await.unwrap_err();
            assert_eq!((error.code, error.written), (code, Some(Written::No)));
        }
        network.alter(TopicSettings::with_partitions(3)).await;
        producer.send("t", numbered(2).with_partition(2)).await.unwrap();
        producer.flush().await.unwrap();
        assert_eq!(network.numbers().await, [1, 2]);
    });
}

#[test]
fn without_idempotence_a_lost_reply_is_reported_and_not_repeated() {
    run(async {
        let network = Network::with_topic(1).await;
        network.next_appends([foreign(429, None), Fault::LoseReply]);
        let producer = network.client().producer(ProducerOptions::default().idempotent(false).request_bytes(1));
        let first = producer.send("t", numbered(1)).await.unwrap();
        producer.send("t", numbered(2)).await.unwrap().await.unwrap();
        assert_eq!(first.await.unwrap_err().written, Some(Written::Maybe));
        assert_eq!(producer.flush().await.unwrap_err().written, Some(Written::Maybe));
        producer.flush().await.unwrap();
        assert_eq!(network.numbers().await, [1, 2]);
    });
}
