//! What one client can make a gateway hold.

use std::time::Duration;

use kafka_protocol::messages::*;
use tokio::io::AsyncWriteExt;
use wadi_api::Error;
use wadi_gateway::{Access, Config};

use crate::support::*;

#[tokio::test]
async fn a_connection_that_never_asks_or_stops_in_mid_request_is_closed_long_before_an_idle_one() {
    let address = start(Deployment::new().await.config()).await;
    let (mut idle, mut silent) = (Kafka::connect(address).await, vec![Kafka::connect(address).await]);
    for begun in [&b"\0\0"[..], b"\0\0\0\x20\0"] {
        let mut kafka = Kafka::connect(address).await;
        kafka.call(0, &ApiVersionsRequest::default()).await;
        kafka.socket.write_all(begun).await.unwrap();
        silent.push(kafka);
    }
    idle.call(0, &ApiVersionsRequest::default()).await;
    tokio::time::pause();
    for _ in 0..120 {
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
    tokio::time::resume();
    for mut kafka in silent {
        assert_eq!(kafka.receive_frame().await, None);
    }
    assert_eq!(idle.call(0, &ApiVersionsRequest::default()).await.error_code, 0);
}

#[tokio::test]
async fn a_fetch_of_many_calls_stops_reading_once_it_holds_enough() {
    let mut kafka = Deployment::new().await.connect().await;
    assert_eq!(kafka.produce(batch(&"x".repeat(1_000_000))).await, (0, 0));
    let mut request = fetch_request(&[("t", 0, 0)], 0);
    request.topics[0].partitions = vec![request.topics[0].partitions[0].clone(); 12_000];
    let partitions = kafka.call(11, &request).await.responses.remove(0).partitions;
    let given = partitions.iter().filter(|one| one.records.as_ref().is_some_and(|records| !records.is_empty()));
    assert!((1..=8).contains(&given.count()));
}

#[tokio::test]
async fn records_that_nobody_takes_hold_up_large_fetches_until_their_clients_go() {
    let mut config = Deployment::new().await.config();
    // The least that is allowed, which leaves room for two such responses.
    config.buffer_bytes = 0;
    let address = start(config).await;
    let mut kafka = Kafka::connect(address).await;
    for offset in 0..3 {
        assert_eq!(kafka.produce(batch(&"x".repeat(1_000_000))).await, (0, offset));
    }
    let mut large = fetch_request(&[("t", 0, 0)], 0);
    large.topics[0].partitions[0].partition_max_bytes = 4 << 20;
    let mut stalled = [Kafka::connect(address).await, Kafka::connect(address).await];
    for _ in 0..30 {
        for one in &mut stalled {
            one.send(11, &large).await;
        }
    }
    for attempt in 0.. {
        assert!(attempt < 100, "no fetch had to wait");
        kafka.send(11, &large).await;
        if tokio::time::timeout(Duration::from_secs(1), kafka.socket.peek(&mut [0])).await.is_err() {
            break;
        }
        kafka.receive::<FetchResponse>(11).await;
    }
    let small = Kafka::connect(address).await.call(11, &fetch_request(&[("t", 0, 3)], 0)).await;
    assert_eq!(small.responses[0].partitions[0].high_watermark, 3);
    drop(stalled);
    let response: FetchResponse = kafka.receive(11).await;
    assert!(response.responses[0].partitions[0].records.as_ref().unwrap().len() > 3_000_000);
}

#[tokio::test]
async fn a_deployment_that_cannot_write_still_admits_readers() {
    let wadi = Deployment::new().await;
    let keyed = wadi.clone();
    let mut kafka = Kafka::connect(start(Config::new(Access::sasl(move |key| keyed.client(key)))).await).await;
    let mut full = Error::unavailable("the disk is full");
    full.retriable = false;
    wadi.inject("/health", Fault::Refuse(full));
    kafka.call(1, &SaslHandshakeRequest::default().with_mechanism(text("PLAIN"))).await;
    let token = SaslAuthenticateRequest::default().with_auth_bytes(format!("\0\0{ADMIN_KEY}").into());
    assert_eq!(kafka.call(1, &token).await.error_code, 0);
}
