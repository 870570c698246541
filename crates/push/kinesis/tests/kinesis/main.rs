//! Replies that real Kinesis gives and its stand-ins do not, from a scripted server.

use std::sync::{Arc, Mutex};

use aws_config::{BehaviorVersion, Region, SdkConfig};
use aws_sdk_kinesis::config::{Credentials, SharedCredentialsProvider};
use axum::http::StatusCode;
use bytes::Bytes;
use futures::StreamExt;
use serde_json::{Value, json};
use wadi_api::Code;
use wadi_fanout::stream::{Entry, Event, Registration, Route, Shard, Sink, Source, Start};
use wadi_kinesis::Kinesis;

const ARN: &str = "arn:aws:kinesis:us-east-1:123456789012:stream/s";

type Reply = (StatusCode, Vec<u8>);
type Requests = Arc<Mutex<Vec<Value>>>;

async fn serve(replies: Vec<Reply>) -> (SdkConfig, Requests) {
    let (requests, replies) = (Requests::default(), Arc::new(Mutex::new(replies.into_iter())));
    let seen = requests.clone();
    let answer = move |body: Bytes| async move {
        seen.lock().unwrap().push(serde_json::from_slice(&body).unwrap());
        replies.lock().unwrap().next().expect("the script has a reply for each call")
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let config = SdkConfig::builder()
        .behavior_version(BehaviorVersion::latest())
        .endpoint_url(format!("http://{}", listener.local_addr().unwrap()))
        .region(Region::new("us-east-1"))
        .credentials_provider(SharedCredentialsProvider::new(Credentials::new("test", "test", None, None, "test")));
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(answer)).into_future());
    (config.build(), requests)
}

fn ok(body: Value) -> Reply {
    (StatusCode::OK, body.to_string().into())
}

fn refusal(code: &str) -> Reply {
    (StatusCode::BAD_REQUEST, json!({"__type": code, "message": "because"}).to_string().into())
}

/// One message of an event stream. `kind` is `event` or `exception`.
fn message(kind: &str, name: &str, payload: Value) -> Vec<u8> {
    let mut headers = Vec::new();
    for (key, value) in
        [(":message-type", kind), (&format!(":{kind}-type"), name), (":content-type", "application/json")]
    {
        headers.extend([&[key.len() as u8], key.as_bytes(), &[7, 0, value.len() as u8], value.as_bytes()].concat());
    }
    let payload = payload.to_string().into_bytes();
    let mut out = [16 + headers.len() + payload.len(), headers.len()].map(|size| (size as u32).to_be_bytes()).concat();
    out.extend(crc32fast::hash(&out).to_be_bytes());
    out.extend([headers, payload].concat());
    out.extend(crc32fast::hash(&out).to_be_bytes());
    out
}

fn subscription(messages: &[Vec<u8>]) -> Reply {
    (StatusCode::OK, [message("event", "initial-response", json!({})), messages.concat()].concat())
}

fn entries(count: usize) -> Vec<Entry> {
    vec![Entry { route: Route { partition_key: "t/0".into(), hash_key: u128::MAX }, data: "hi".into() }; count]
}

#[tokio::test]
async fn a_put_confirms_only_entries_with_a_sequence_number() {
    let results = json!([
        {"ErrorCode": "ProvisionedThroughputExceededException", "ErrorMessage": "Rate exceeded"},
        {"SequenceNumber": "1", "ShardId": "shardId-000000000000"},
        {"ErrorCode": "InternalFailure"},
        {},
    ]);
    let (config, requests) = serve(vec![ok(json!({"FailedRecordCount": 3, "Records": results})); 2]).await;
    let kinesis = Kinesis::new(&config, "s");
    let codes: Vec<_> =
        kinesis.put(entries(4)).await.unwrap().into_iter().map(|it| it.err().map(|it| it.code)).collect();
    assert_eq!(codes, [Some(Code::Overloaded), None, Some(Code::Unavailable), Some(Code::Unavailable)]);
    let sent = json!({"Data": "aGk=", "PartitionKey": "t/0", "ExplicitHashKey": u128::MAX.to_string()});
    assert_eq!(requests.lock().unwrap()[0]["Records"][0], sent);
    assert_eq!(kinesis.put(entries(5)).await.unwrap_err().code, Code::Unavailable);
}

#[tokio::test]
async fn each_refusal_has_its_code_and_is_not_retried() {
    let cases = [
        ("ProvisionedThroughputExceededException", Code::Overloaded),
        ("KMSThrottlingException", Code::Overloaded),
        ("KMSAccessDeniedException", Code::Forbidden),
        ("AccessDeniedException", Code::Forbidden),
        ("ResourceNotFoundException", Code::NotFound),
        ("InternalFailureException", Code::Unavailable),
    ];
    let (config, requests) = serve(cases.map(|(name, _)| refusal(name)).into()).await;
    let kinesis = Kinesis::new(&config, "s");
    for (name, code) in cases {
        let error = kinesis.put(entries(1)).await.unwrap_err();
        assert!(error.code == code && error.detail.ends_with(&format!("{name}: because")), "{error:?}");
    }
    assert_eq!(requests.lock().unwrap().len(), cases.len());
}

#[tokio::test]
async fn a_missing_region_is_named_and_final() {
    let config = serve(Vec::new()).await.0.into_builder().region(None).build();
    let error = Kinesis::new(&config, "s").check().await.unwrap_err();
    assert!(!error.retriable && error.detail.contains("AWS_REGION"), "{error:?}");
}

#[tokio::test]
async fn later_pages_of_shards_are_asked_for_by_their_token_alone() {
    let closed =
        json!({"ShardId": "a", "SequenceNumberRange": {"StartingSequenceNumber": "1", "EndingSequenceNumber": "2"}});
    let merged = json!({"ShardId": "c", "ParentShardId": "a", "AdjacentParentShardId": "b"});
    let pages = vec![ok(json!({"Shards": [closed], "NextToken": "more"})), ok(json!({"Shards": [merged]}))];
    let (config, requests) = serve(pages).await;
    let expected = [
        Shard { id: "a".into(), parents: Vec::new(), closed: true },
        Shard { id: "c".into(), parents: vec!["a".into(), "b".into()], closed: false },
    ];
    assert_eq!(Kinesis::new(&config, "s").shards().await.unwrap(), expected);
    assert_eq!(*requests.lock().unwrap(), [json!({"StreamName": "s"}), json!({"NextToken": "more"})]);
}

#[tokio::test]
async fn a_consumer_is_absent_then_changing_then_active() {
    let described = |status| ok(json!({"ConsumerDescription": {"ConsumerARN": "its-arn", "ConsumerStatus": status}}));
    let (config, requests) =
        serve(vec![refusal("ResourceNotFoundException"), described("CREATING"), described("ACTIVE")]).await;
    let kinesis = Kinesis::new(&config, ARN);
    for expected in [Registration::Absent, Registration::Changing, Registration::Active("its-arn".into())] {
        assert_eq!(kinesis.registration("c").await.unwrap(), expected);
    }
    assert_eq!(requests.lock().unwrap()[0], json!({"StreamARN": ARN, "ConsumerName": "c"}));
    assert_eq!(Source::name(&kinesis), "s");
}

#[tokio::test]
async fn a_subscription_tells_the_end_of_a_shard_from_a_takeover() {
    let event = |payload| message("event", "SubscribeToShardEvent", payload);
    let records = json!([{"Data": "aGk=", "PartitionKey": "t/0", "SequenceNumber": "7"}]);
    let children = json!([{"ShardId": "b", "ParentShards": ["a"]}]);
    let ending = subscription(&[
        event(json!({"Records": records, "ContinuationSequenceNumber": "8", "MillisBehindLatest": 0})),
        event(
            json!({"Records": [], "ContinuationSequenceNumber": null, "MillisBehindLatest": 0, "ChildShards": children}),
        ),
    ]);
    let taken = subscription(&[message("exception", "ResourceInUseException", json!({"message": "taken"}))]);
    let (config, requests) = serve(vec![ending, taken]).await;
    let (kinesis, consumer) = (Kinesis::new(&config, "s"), format!("{ARN}/consumer/c:1"));

    let events: Vec<_> = kinesis.subscribe(&consumer, "a", Start::After("6".into())).await.unwrap().collect().await;
    let child = Shard { id: "b".into(), parents: vec!["a".into()], closed: false };
    let first = Event { records: vec!["hi".into()], continuation: Some("8".into()), children: Vec::new() };
    assert_eq!(events, [Ok(first), Ok(Event { children: vec![child], ..Event::default() })]);
    let start = json!({"Type": "AFTER_SEQUENCE_NUMBER", "SequenceNumber": "6"});
    assert_eq!(requests.lock().unwrap()[0]["StartingPosition"], start);

    let mut events = kinesis.subscribe(&consumer, "a", Start::Latest).await.unwrap();
    assert_eq!(events.next().await.unwrap().unwrap_err().code, Code::Conflict);
}
