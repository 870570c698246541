//! How often each kind of client calls, on a virtual clock.

use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};
use wadi_api::queue::{QueueSettings, Receive, Settle};
use wadi_api::topic::{AlterOptions, TopicOptions, TopicSettings};
use wadi_client::{ConsumerOptions, GroupOptions, Position, ProducerOptions};
use wadi_core::{Log, Options};
use wadi_sim::run;

use crate::network::{Network, ms, numbered};

const MINUTE: Duration = Duration::from_secs(60);

async fn paced(pace_ms: u64) -> Network {
    let network = Network::new(1);
    Log::new(network.world.env(), Options::default()).register().await.unwrap();
    let settings = TopicOptions::from(TopicSettings::with_partitions(4)).with_pace(ms(pace_ms));
    network.admin().ensure_topic_with("t", &settings).await.unwrap();
    network
}

/// Fifty records a second, for this many seconds.
async fn trickle(network: &Network, options: ProducerOptions, seconds: u32) {
    let producer = network.client().producer(options);
    for number in 0..50 * seconds {
        producer.send("t", numbered(number)).await.unwrap();
        sleep(ms(20)).await;
    }
    producer.flush().await.unwrap();
}

fn waits(network: &Network, path: &str) -> Vec<u64> {
    let wait = |body: &[u8]| serde_json::from_slice::<serde_json::Value>(body).unwrap()["wait_ms"].as_u64().unwrap();
    network.requests(path).iter().map(|seen| wait(&seen.body)).collect()
}

#[test]
fn a_producer_sends_at_once_after_quiet_and_then_once_a_pace() {
    run(async {
        let (network, started) = (paced(1000).await, Instant::now());
        trickle(&network, ProducerOptions::default(), 5).await;
        let times: Vec<_> = network.appends().iter().map(|seen| (seen.at - started).as_millis() / 100).collect();
        assert_eq!(times[..6], [0, 10, 20, 30, 40, 50]);
        assert_eq!(network.numbers().await.len(), 250);
    });
}

#[test]
fn an_explicit_linger_wins_over_the_pace() {
    run(async {
        let network = paced(1000).await;
        trickle(&network, ProducerOptions::default().linger(ms(190)), 2).await;
        assert_eq!(network.appends().len(), 10);
    });
}

#[test]
fn a_loop_of_send_and_wait_is_not_slowed_but_watching_sends_nothing() {
    run(async {
        let network = paced(60_000).await;
        let (producer, started) = (network.client().producer(ProducerOptions::default()), Instant::now());
        for number in 0..20 {
            producer.send("t", numbered(number)).await.unwrap().await.unwrap();
        }
        assert_eq!(started.elapsed(), Duration::ZERO);
        let delivery = producer.send("t", numbered(20)).await.unwrap();
        assert!(delivery.peek().is_none());
        delivery.unhurried().await.unwrap();
        assert_eq!(started.elapsed(), MINUTE);
    });
}

#[test]
fn a_running_producer_follows_a_change_of_pace() {
    run(async {
        let network = paced(200).await;
        let change = async {
            sleep(ms(1000)).await;
            let slower = TopicOptions::default().with_pace(ms(2000));
            network.admin().alter_topic_with("t", &slower, AlterOptions::default()).await.unwrap();
        };
        tokio::join!(trickle(&network, ProducerOptions::default(), 12), change);
        let appends = network.appends();
        let gaps: Vec<_> = appends.windows(2).map(|pair| pair[1].at - pair[0].at).collect();
        assert_eq!((gaps[0], gaps[gaps.len() - 2]), (ms(200), ms(2000)));
        assert_eq!(network.numbers().await.len(), 600);
    });
}

#[test]
fn an_idle_consumer_holds_no_request_open_and_looks_ever_less_often() {
    run(async {
        let network = paced(1000).await;
        let mut consumer = network.client().consumer(ConsumerOptions::default());
        consumer.subscribe("t", Position::Earliest).await.unwrap();
        let started = Instant::now();
        while started.elapsed() < 5 * MINUTE {
            assert!(consumer.poll().await.unwrap().is_empty());
        }
        let looks = network.requests("/v1/fetch");
        let gaps: Vec<_> = looks.windows(2).map(|pair| pair[1].at - pair[0].at).collect();
        assert_eq!((gaps[0], gaps[9], gaps[gaps.len() - 1]), (ms(1000), ms(1000), ms(10_000)));
        assert!(waits(&network, "/v1/fetch").iter().all(|wait| *wait == 0));

        network.admin().produce("t", [numbered(1)]).await.unwrap();
        assert_eq!(timeout(ms(10_001), consumer.poll()).await.unwrap().unwrap().len(), 1);
        network.admin().produce("t", [numbered(2)]).await.unwrap();
        assert_eq!(timeout(ms(1001), consumer.poll()).await.unwrap().unwrap().len(), 1);
    });
}

#[test]
fn pace_zero_and_an_explicit_wait_are_long_polls() {
    for (pace_ms, options, wait_ms) in
        [(0, ConsumerOptions::default(), 20_000), (1000, ConsumerOptions::default().wait(ms(5000)), 5000)]
    {
        run(async {
            let network = paced(pace_ms).await;
            let mut consumer = network.client().consumer(options);
            consumer.subscribe("t", Position::Earliest).await.unwrap();
            assert!(consumer.poll().await.unwrap().is_empty());
            assert_eq!(waits(&network, "/v1/fetch"), [0, wait_ms]);
        });
    }
}

#[test]
fn no_reader_waits_while_it_has_a_backlog() {
    run(async {
        let network = paced(60_000).await;
        for number in 0..40 {
            network.admin().produce("t", [numbered(number).with_partition(number % 4)]).await.unwrap();
        }
        let (client, started) = (network.client(), Instant::now());
        client.put_queue("q", &QueueSettings { topic: "t".into(), ..QueueSettings::default() }).await.unwrap();
        let mut consumer = client.consumer(ConsumerOptions::default().fetch_bytes(1));
        consumer.subscribe("t", Position::Earliest).await.unwrap();
        let mut member = client.group_consumer("g", ["t"], GroupOptions::default().max_records(3));
        let mut worker = client.queue_worker("q");
        let few = Receive { max_records: Some(3), wait_ms: 20_000, ..Receive::default() };
        let mut counts = [0; 3];
        while counts[0] < 40 {
            counts[0] += consumer.poll().await.unwrap().len();
        }
        while counts[1] < 40 {
            counts[1] += member.poll().await.unwrap().iter().map(|record| record.ack()).count();
        }
        while counts[2] < 40 {
            counts[2] += worker.receive(&few).await.unwrap().len();
        }
        assert_eq!((counts, started.elapsed().as_secs()), ([40; 3], 0));
    });
}

#[test]
fn a_busy_member_makes_one_call_a_pace_and_its_commits_ride_along() {
    run(async {
        let network = paced(1000).await;
        let mut member = network.client().group_consumer("g", ["t"], GroupOptions::default());
        let consume = async {
            let mut count = 0;
            while count < 1000 {
                count += member.poll().await.unwrap().iter().map(|record| record.ack()).count();
            }
        };
        tokio::join!(trickle(&network, ProducerOptions::default(), 20), consume);
        let polls = waits(&network, "/v1/groups/g/poll");
        assert!((20..=23).contains(&polls.len()) && polls.iter().all(|wait| *wait == 0), "{polls:?}");
        assert_eq!(network.requests("/v1/groups/g/commit").len(), 0);
        // With no further poll, the heartbeat commits.
        sleep(ms(2100)).await;
        let committed = network.admin().group_offsets("g").await.unwrap();
        assert_eq!(committed.iter().map(|one| one.offset).sum::<u64>(), 1000);
    });
}

#[test]
fn an_idle_member_keeps_its_lease_and_shares_with_a_newcomer() {
    run(async {
        let network = paced(60_000).await;
        let options = || GroupOptions::default().lease(ms(6000));
        let mut first = network.client().group_consumer("g", ["t"], options());
        let started = Instant::now();
        while started.elapsed() < MINUTE {
            first.poll().await.unwrap();
            assert_eq!(first.assignment().len(), 4);
        }
        assert!(network.requests("/v1/groups/g/poll").len() <= 33);
        let mut second = network.client().group_consumer("g", ["t"], options());
        let poll = async |member: &mut wadi_client::GroupConsumer| loop {
            member.poll().await.unwrap();
        };
        let _ = timeout(ms(6000), async { tokio::join!(poll(&mut first), poll(&mut second)) }).await;
        assert_eq!((first.assignment().len(), second.assignment().len()), (2, 2));
    });
}

#[test]
fn an_idle_worker_looks_once_a_pace_and_gets_what_comes() {
    run(async {
        let network = paced(1000).await;
        let client = network.client();
        client.put_queue("q", &QueueSettings { topic: "t".into(), ..QueueSettings::default() }).await.unwrap();
        let mut worker = client.queue_worker("q");
        let write = async {
            sleep(ms(4500)).await;
            network.admin().produce("t", [numbered(1)]).await.unwrap();
        };
        let records = tokio::join!(worker.next(), write).0.unwrap();
        assert_eq!((records.len(), waits(&network, "/v1/queues/q/receive")), (1, vec![0; 6]));
        let accept = Settle { accept: vec![records[0].receipt.clone()], ..Settle::default() };
        assert!(client.settle("q", &accept).await.unwrap().lost.is_empty());
    });
}

#[test]
fn an_async_write_that_is_repeated_leaves_copies_with_one_id() {
    run(async {
        let network = paced(0).await;
        network.next_appends([crate::network::Fault::LoseReply]);
        network.client().produce_async("t", [numbered(1), numbered(2)]).await.unwrap();
        let mut ids: Vec<_> =
            network.read("t").await.into_iter().map(|read| read.record.headers[0].value.clone()).collect();
        assert_eq!(ids.len(), 4);
        ids.sort();
        ids.dedup();
        assert_eq!(ids.len(), 2);
    });
}
