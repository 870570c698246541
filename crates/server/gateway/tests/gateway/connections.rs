use std::time::Duration;

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::Decodable;
use tokio::io::AsyncWriteExt;
use wadi_api::{Code, Error};
use wadi_gateway::{Access, Address, Config, Gateway, Tls};

use crate::support::*;

fn sasl(wadi: &Deployment) -> Config {
    let wadi = wadi.clone();
    Config::new(Access::sasl(move |key| wadi.client(key)))
}

async fn shake_hands(address: std::net::SocketAddr, version: i16) -> Kafka {
    let mut kafka = Kafka::connect(address).await;
    assert_eq!(kafka.call(version, &SaslHandshakeRequest::default().with_mechanism(text("PLAIN"))).await.error_code, 0);
    kafka
}

fn token(key: &str) -> SaslAuthenticateRequest {
    SaslAuthenticateRequest::default().with_auth_bytes(format!("\0anyone\0{key}").into())
}

#[tokio::test]
async fn what_cannot_be_answered_closes_its_own_connection_only() {
    let wadi = Deployment::new().await;
    let address = start(wadi.config()).await;
    let mut bystander = Kafka::connect(address).await;
    let cases: [&[u8]; 7] = [
        b"GET / HTTP/1.1\r\n\r\n",
        b"\xff\xff\xff\xff",
        b"\0\0\0\0",
        b"\0\0\0\x0a\x7f\x00\0\0\0\0\0\x01\0\0",
        // EndTxn, Fetch version 99, and Metadata for two thousand million topics.
        b"\0\0\0\x0a\0\x1a\0\0\0\0\0\x01\0\0",
        b"\0\0\0\x0a\0\x01\0\x63\0\0\0\x01\0\0",
        b"\0\0\0\x0e\0\x03\0\x01\0\0\0\x01\0\0\x7f\xff\xff\xff",
    ];
    for bytes in cases {
        let mut kafka = Kafka::connect(address).await;
        kafka.socket.write_all(bytes).await.unwrap();
        assert_eq!(kafka.receive_frame().await, None, "{bytes:?}");
    }
    assert_eq!(bystander.produce(batch("a")).await, (0, 0));
}

#[tokio::test]
async fn a_client_from_the_future_is_told_which_versions_to_use() {
    let mut kafka = Deployment::new().await.connect().await;
    kafka.send_frame(b"\0\x12\0\x63\0\0\0\x07 whatever comes then").await;
    let response = ApiVersionsResponse::decode(&mut kafka.receive_frame().await.unwrap().slice(4..), 0).unwrap();
    assert_eq!(response.error_code, UnsupportedVersion.code());
    let own = response.api_keys.iter().find(|api| api.api_key == ApiKey::ApiVersions as i16).unwrap();
    assert_eq!(kafka.call(own.max_version, &ApiVersionsRequest::default()).await.error_code, 0);
}

#[tokio::test]
async fn connections_are_bounded_and_one_that_leaves_a_long_poll_makes_room() {
    let wadi = Deployment::new().await;
    let mut config = wadi.config();
    config.max_connections = 1;
    let address = start(config).await;
    let mut first = Kafka::connect(address).await;
    wadi.inject("/fetch", Fault::Delay(Duration::from_secs(3600)));
    first.send(12, &fetch_request(&[("t", 0, 0)], i32::MAX)).await;
    assert_eq!(Kafka::connect(address).await.receive_frame().await, None);
    first.socket.shutdown().await.unwrap();
    assert_eq!(first.receive_frame().await, None);
    assert_eq!(Kafka::connect(address).await.produce(batch("a")).await, (0, 0));
}

#[tokio::test]
async fn a_full_buffer_holds_up_large_requests_and_not_small_ones() {
    let address = start(Deployment::new().await.config()).await;
    let mut stalled = Vec::new();
    for _ in 0..17 {
        // The answer shows that the gateway has got as far as the length behind it.
        let mut kafka = Kafka::connect(address).await;
        kafka.socket.write_all(b"\0\0\0\x0a\0\x12\0\0\0\0\0\x01\0\0\x01\0\0\0").await.unwrap();
        kafka.receive_frame().await.unwrap();
        stalled.push(kafka);
    }
    let (mut large, mut small) = (Kafka::connect(address).await, Kafka::connect(address).await);
    large.send(9, &produce_request("t", 0, batch(&"x".repeat(2_000)))).await;
    assert_eq!(small.produce(batch("a")).await, (0, 0));
    drop(stalled);
    assert_eq!(large.acks().await, [(0, 1)]);
}

#[tokio::test]
async fn a_stopping_gateway_answers_the_writes_that_it_has_read() {
    let wadi = Deployment::new().await;
    let gateway = bind(wadi.config()).await;
    let mut kafka = Kafka::connect(gateway.address()).await;
    wadi.inject("/appends", Fault::Delay(Duration::from_millis(200)));
    kafka.send(9, &produce_request("t", 0, batch("a"))).await;
    let write_begun = async {
        while wadi.calls("/appends") == 0 {
            tokio::task::yield_now().await;
        }
    };
    gateway.serve(write_begun).await;
    assert_eq!(kafka.acks().await, [(0, 0)]);
    assert_eq!(kafka.receive_frame().await, None);
}

#[tokio::test]
async fn gateways_that_advertise_one_address_are_one_broker() {
    let wadi = Deployment::new().await;
    let mut brokers = Vec::new();
    for advertise in [Some("kafka.example:9093"), Some("kafka.example:9093"), None] {
        let mut config = wadi.config();
        config.advertise = advertise.map(|address| address.parse().unwrap());
        let mut kafka = Kafka::connect(start(config).await).await;
        brokers.extend(kafka.call(9, &MetadataRequest::default()).await.brokers);
    }
    assert_eq!((brokers[0].host.as_str(), brokers[0].port, &brokers[0]), ("kafka.example", 9093, &brokers[1]));
    assert_ne!(brokers[0].node_id, brokers[2].node_id);
    assert_eq!("[::1]:9".parse::<Address>().unwrap().to_string(), "[::1]:9");
    assert!(["host", ":9", "host:0", "::1:9", "http://host:9"].iter().all(|bad| bad.parse::<Address>().is_err()));
}

#[tokio::test]
async fn another_address_than_loopback_needs_both_tls_and_sasl() {
    let wadi = Deployment::new().await;
    let made = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
    let (cert, key) = (made.cert.pem(), made.signing_key.serialize_pem());
    let mut tls_only = wadi.config();
    tls_only.tls = Some(Tls::from_pem(format!("\u{feff}{cert}").as_bytes(), key.as_bytes()).unwrap());
    for config in [wadi.config(), sasl(&wadi), tls_only] {
        let error = Gateway::bind(([0, 0, 0, 0], 0).into(), config).await.err().unwrap();
        assert!(error.to_string().contains("not a loopback address"));
    }
    let other_key = rcgen::KeyPair::generate().unwrap().serialize_pem();
    assert!(Tls::from_pem(cert.as_bytes(), other_key.as_bytes()).is_err());
}

#[tokio::test]
async fn sasl_admits_a_key_in_both_framings() {
    let wadi = Deployment::new().await;
    let address = start(sasl(&wadi)).await;
    let mut old = shake_hands(address, 0).await;
    old.send_frame(&token(ADMIN_KEY).auth_bytes).await;
    assert_eq!(old.receive_frame().await.unwrap().len(), 0);
    assert_eq!(old.produce(batch("a")).await, (0, 0));
    let mut new = shake_hands(address, 1).await;
    assert_eq!(new.call(2, &token(ADMIN_KEY)).await.error_code, 0);
    assert_eq!(new.produce(batch("b")).await, (0, 1));
}

#[tokio::test]
async fn nothing_is_served_before_sasl_succeeds() {
    let wadi = Deployment::new().await;
    let address = start(sasl(&wadi)).await;
    for mut kafka in [Kafka::connect(address).await, shake_hands(address, 1).await, shake_hands(address, 0).await] {
        kafka.send(9, &produce_request("t", 0, batch("x"))).await;
        assert_eq!(kafka.receive_frame().await, None);
    }
    for key in ["wrong", "", "line\nbreak"] {
        let mut kafka = shake_hands(address, 1).await;
        assert_eq!(kafka.call(2, &token(key)).await.error_code, SaslAuthenticationFailed.code());
        assert_eq!(kafka.receive_frame().await, None);
    }
    let mut kafka = Kafka::connect(address).await;
    let refused = kafka.call(1, &SaslHandshakeRequest::default().with_mechanism(text("GSSAPI"))).await;
    assert_eq!((refused.error_code, refused.mechanisms), (UnsupportedSaslMechanism.code(), vec![text("PLAIN")]));
    let mut kafka = Kafka::connect(address).await;
    kafka.socket.write_u32(1 << 20).await.unwrap();
    assert_eq!(kafka.receive_frame().await, None);
    assert!(wadi.values(0).await.is_empty());
}

#[tokio::test]
async fn an_outage_is_not_reported_as_a_wrong_key() {
    let wadi = Deployment::new().await;
    let mut kafka = shake_hands(start(sasl(&wadi)).await, 1).await;
    wadi.inject("/health", Fault::Refuse(Error::new(Code::Internal, "down")));
    kafka.send(2, &token(ADMIN_KEY)).await;
    assert_eq!(kafka.receive_frame().await, None);
}
