use tokio::time::{Instant, sleep, timeout};
use wadi_api::topic::TopicSettings;
use wadi_client::{Code, Consumer, ConsumerOptions, NewRecord, OutOfRange, Position};
use wadi_sim::{Faults, Latency, run};

use crate::network::{Fault, Network, assert_ordered_by_key, foreign, ms, number, numbered};

async fn write(network: &Network, partition: u32, numbers: std::ops::Range<u32>) {
    let record = |n| NewRecord { timestamp: Some(1_000 * i64::from(n)), ..numbered(n).with_partition(partition) };
    network.admin().produce("t", numbers.map(record)).await.unwrap();
}

async fn subscribed(network: &Network, options: ConsumerOptions, from: Position) -> Consumer {
    let mut consumer = network.client().consumer(options);
    consumer.subscribe("t", from).await.unwrap();
    consumer
}

async fn next(consumer: &mut Consumer) -> Vec<u32> {
    consumer.poll().await.unwrap().iter().map(number).collect()
}

#[test]
fn reading_starts_where_it_is_told_to_even_inside_a_batch() {
    run(async {
        let network = Network::with_topic(1).await;
        write(&network, 0, 0..5).await;
        let mut consumers = Vec::new();
        for from in [Position::Earliest, Position::Offset(3), Position::Timestamp(1_500), Position::Latest] {
            consumers.push(subscribed(&network, ConsumerOptions::default(), from).await);
        }
        write(&network, 0, 5..6).await;
        for (mut consumer, first) in consumers.into_iter().zip([0, 3, 2, 5]) {
            assert_eq!(next(&mut consumer).await, Vec::from_iter(first..6));
            assert_eq!((consumer.position("t", 0), consumer.lag()), (Some(6), 0));
        }
    });
}

#[test]
fn a_seek_drops_what_was_prefetched() {
    run(async {
        let network = Network::with_topic(1).await;
        for n in 0..3 {
            write(&network, 0, n..n + 1).await;
        }
        let mut consumer = subscribed(&network, ConsumerOptions::default().fetch_bytes(1), Position::Earliest).await;
        assert_eq!(next(&mut consumer).await, [0]);
        sleep(ms(1_000)).await;
        assert_eq!((network.requests("/v1/fetch").len(), consumer.position("t", 0)), (2, Some(1)));
        consumer.assign("t", 0, Position::Offset(2));
        assert_eq!(next(&mut consumer).await, [2]);
    });
}

#[test]
fn after_a_backlog_one_long_poll_covers_every_partition() {
    run(async {
        let network = Network::with_topic(8).await;
        for n in 0..36 {
            write(&network, n % 8, n..n + 1).await;
        }
        let mut consumer = subscribed(&network, ConsumerOptions::default().fetch_bytes(100), Position::Earliest).await;
        let mut read = 0;
        while read < 36 {
            read += next(&mut consumer).await.len();
        }
        assert!(next(&mut consumer).await.is_empty());
        let (before, started) = (network.requests("/v1/fetch").len(), Instant::now());
        while started.elapsed() < ms(95_000) {
            assert!(next(&mut consumer).await.is_empty());
        }
        assert!((4..=6).contains(&(network.requests("/v1/fetch").len() - before)));

        let (writer, started) = (network.clone(), Instant::now());
        tokio::spawn(async move {
            sleep(ms(300)).await;
            write(&writer, 5, 99..100).await;
        });
        assert_eq!(next(&mut consumer).await, [99]);
        assert!(started.elapsed() < ms(2_000));
    });
}

#[test]
fn stopping_at_the_end_ignores_later_records() {
    run(async {
        let network = Network::with_topic(2).await;
        write(&network, 0, 0..3).await;
        let mut consumer = subscribed(&network, ConsumerOptions::default().stop_at_end(true), Position::Earliest).await;
        write(&network, 0, 3..5).await;
        write(&network, 1, 5..6).await;
        assert_eq!(next(&mut consumer).await, [0, 1, 2]);
        assert!(consumer.is_finished());
        assert_eq!(consumer.positions().collect::<Vec<_>>(), [("t", 0, Some(3)), ("t", 1, Some(0))]);
    });
}

#[test]
fn an_offset_outside_the_log_is_an_error_unless_a_policy_says_otherwise() {
    run(async {
        let network = Network::with_topic(1).await;
        write(&network, 0, 0..5).await;
        network.admin().truncate("t", 0, 3).await.unwrap();
        sleep(ms(60_000)).await;
        let options = |policy| ConsumerOptions::default().out_of_range(policy);
        let mut strict = subscribed(&network, ConsumerOptions::default(), Position::Offset(1)).await;
        for _ in 0..2 {
            let error = strict.poll().await.unwrap_err();
            assert_eq!((error.code, error.facts.start_offset), (Code::OffsetOutOfRange, Some(3)));
        }
        let mut early = subscribed(&network, options(OutOfRange::Earliest), Position::Offset(1)).await;
        assert_eq!(next(&mut early).await, [3, 4]);
        let mut late = subscribed(&network, options(OutOfRange::Latest), Position::Offset(1)).await;
        assert_eq!((next(&mut late).await, late.position("t", 0)), (vec![], Some(5)));
    });
}

#[test]
fn a_new_partition_is_read_from_its_start() {
    run(async {
        let network = Network::with_topic(1).await;
        let mut consumer = subscribed(&network, ConsumerOptions::default(), Position::Latest).await;
        network.alter(TopicSettings::with_partitions(2)).await;
        write(&network, 1, 0..2).await;
        let read = timeout(ms(31_000), async {
            loop {
                if let read @ [_, ..] = &next(&mut consumer).await[..] {
                    return read.to_vec();
                }
            }
        });
        assert_eq!(read.await.unwrap(), [0, 1]);
    });
}

#[test]
fn a_topic_made_anew_is_not_taken_for_the_old_one() {
    // The old position is inside the new topic, or past its end.
    for (is_subscribed, last) in [(true, 15), (true, 11), (false, 15), (false, 11)] {
        run(async {
            let network = Network::with_topic(1).await;
            write(&network, 0, 0..2).await;
            let mut consumer = network.client().consumer(ConsumerOptions::default().out_of_range(OutOfRange::Earliest));
            let start = async |consumer: &mut Consumer| match is_subscribed {
                true => consumer.subscribe("t", Position::Earliest).await.unwrap(),
                false => consumer.assign("t", 0, Position::Earliest),
            };
            start(&mut consumer).await;
            assert_eq!(next(&mut consumer).await, [0, 1]);
            consumer.assign("t", 0, Position::Offset(2));
            network.admin().delete_topic("t").await.unwrap();
            network.admin().create_topic("t", &TopicSettings::default()).await.unwrap();
            write(&network, 0, 10..last).await;
            for _ in 0..2 {
                let error = consumer.poll().await.unwrap_err();
                assert!(error.code == Code::UnknownTopic && error.detail.contains("made anew"), "{error}");
            }
            start(&mut consumer).await;
            assert_eq!(next(&mut consumer).await, Vec::from_iter(10..last));
        });
    }
}

#[test]
fn a_deleted_topics_end_is_not_where_the_new_one_stops() {
    run(async {
        let network = Network::with_topic(1).await;
        write(&network, 0, 0..2).await;
        let mut consumer = subscribed(&network, ConsumerOptions::default().stop_at_end(true), Position::Earliest).await;
        network.admin().delete_topic("t").await.unwrap();
        network.admin().create_topic("t", &TopicSettings::default()).await.unwrap();
        write(&network, 0, 10..15).await;
        assert_eq!(consumer.poll().await.unwrap_err().code, Code::UnknownTopic);
        consumer.assign("t", 0, Position::Earliest);
        assert_eq!(next(&mut consumer).await, [10, 11, 12, 13, 14]);
        assert!(consumer.is_finished());
    });
}

#[test]
fn faults_and_cancelled_polls_neither_lose_nor_repeat_a_record() {
    for seed in 0..5 {
        run(async {
            let (network, mut rng) = (Network::new(seed), fastrand::Rng::with_seed(seed));
            network.admin().create_topic("t", &TopicSettings::with_partitions(5)).await.unwrap();
            for n in 0..60 {
                write(&network, rng.u32(..5), 5 * n..5 * n + 5).await;
            }
            let options = ConsumerOptions::default().fetch_bytes(400).stop_at_end(true);
            let mut consumer = subscribed(&network, options, Position::Earliest).await;
            network.world.set_latency(Latency::aws());
            network.world.set_faults(Faults::random(&mut rng));
            let mut dice = rng.fork();
            network.script(move |_| match dice.u8(..8) {
                0 => Fault::LoseReply,
                1 => foreign(429, None),
                2 => Fault::Delay(ms(dice.u64(..2_000))),
                _ => Fault::None,
            });
            let mut read = Vec::new();
            while !consumer.is_finished() {
                read.extend(timeout(ms(rng.u64(1..200)), consumer.poll()).await.into_iter().flat_map(Result::unwrap));
            }
            assert_eq!(read.len(), 300, "seed {seed}");
            assert_ordered_by_key(&read, &format!("seed {seed}"));
        });
    }
}
