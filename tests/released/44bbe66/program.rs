// A program written against the client of release 44bbe66. IT IS NEVER EDITED.
//
// If it stops building or passing, a change has broken the programs of users, and it is the change that must go.
// Struct literals and matches are exhaustive on purpose: a new field or variant would break them for users too.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use wadi_client::api::batch::{self, Batch, BatchBuilder, Decoded, HeadersRef, KafkaProducer, RecordRef};
use wadi_client::api::error::Facts;
use wadi_client::api::fetch::{FetchRequest, Fetched, Format, PartitionReply, PartitionRequest};
use wadi_client::api::group::{
    self, Assigned, Classic, ClassicMember, ClassicVersion, ClassicView, Commit, Committed, Expired, GroupDescription,
    GroupSummary, Heartbeat, Leave, MemberDescription, Membership, Moved, Offset, Offsets, PartitionLag, Partitions,
    Poll, Protocol, Reset, ResetReply, Start,
};
use wadi_client::api::produce::{
    self, Append, BatchAck, ExpectedOffset, Payload, ProduceReply, ProducerId, RoutedBatch, StartProducer,
};
use wadi_client::api::queue::{
    self, Delivered, QueueDescription, QueuePartition, QueueSettings, QueueSummary, Receive, Settle, Settled,
};
use wadi_client::api::routing::{self, Route, Router, Turn};
use wadi_client::api::topic::{
    self, AlterOptions, Altered, Cleanup, KeyAction, KeyRule, KeySource, PartitionOffsets, Partitioner, Tier,
    TopicChange, TopicConfig, TopicDescription, TopicSettings, TopicSummary,
};
use wadi_client::api::transaction::{self, Upload};
use wadi_client::api::{self, frame, json, limits};
use wadi_client::push::{Arrivals, Bookmark, Kinesis, Subscriber, SubscriberOptions};
use wadi_client::transport::{Http, Transport, TransportError};
use wadi_client::{
    Ack, ApiKey, Call, Client, ClientBuilder, Code, Compression, ConsumedRecord, Consumer, ConsumerOptions, Delivery,
    Endpoints, Error, Function, GroupConsumer, GroupEvent, GroupOptions, GroupRecord, Header, Health, NewKey,
    NewRecord, OutOfRange, Position, Producer, ProducerOptions, QueueRecord, Record, Reply, Result, Status,
    Transaction, Written,
};

const MINUTE: Duration = Duration::from_secs(60);

/// `url` is that of an empty deployment, in which `key` may do anything.
pub async fn run(url: &str, key: &str) -> Result<()> {
    let client = Client::builder(url).key(key).build()?;
    deployment(&client, key).await?;
    topics(&client).await?;
    produce_and_consume(&client).await?;
    single_calls(&client).await?;
    group_consumer(&client).await?;
    group_calls(&client).await?;
    classic_group(&client).await?;
    queues(&client).await?;
    transactions(&client).await?;
    batches_and_json()?;
    routing_and_errors()?;
    enums_and_constants();
    client.delete_topic("orders").await?;
    assert_eq!(client.describe_topic("orders").await.unwrap_err().code, Code::UnknownTopic);
    Ok(())
}

/// Spawning needs futures and handles that can cross threads.
pub fn spawn(url: String, key: String) -> tokio::task::JoinHandle<Result<()>> {
    fn shared<T: Clone + Send + Sync + 'static>() {}
    let _ = (shared::<Client>, shared::<Producer>, shared::<Delivery>, shared::<GroupRecord>, shared::<Error>);
    tokio::spawn(async move { run(&url, &key).await })
}

fn text(record: &Record) -> &str {
    std::str::from_utf8(record.value.as_deref().unwrap()).unwrap()
}

async fn values(client: &Client, topic: &str, partition: u32) -> Result<Vec<String>> {
    let fetched = client.fetch(&FetchRequest::one(topic, partition, Position::Earliest)).await?.remove(0).result?;
    Ok(fetched.records()?.iter().map(|record| text(record).into()).collect())
}

/// A topic of one partition that holds 1, 2 and 3.
async fn numbers(client: &Client, topic: &str) -> Result<()> {
    client.create_topic(topic, &TopicSettings::with_partitions(1)).await?;
    client.produce(topic, ["1", "2", "3"].map(NewRecord::new)).await.map(drop)
}

fn offset(topic: &str, offset: u64) -> Offset {
    Offset { topic: topic.into(), partition: 0, offset, expected: None, metadata: String::new() }
}

struct Relay(Http);

#[async_trait::async_trait]
impl Transport for Relay {
    async fn send(&self, request: http::Request<Bytes>) -> Result<http::Response<Bytes>, TransportError> {
        self.0.send(request).await
    }
}

async fn deployment(client: &Client, key: &str) -> Result<()> {
    let Status { version, now_ms, maintained_ms, .. } = client.status().await?;
    assert!(!version.is_empty() && now_ms > 0 && maintained_ms.is_none_or(|ms: i64| ms > 0));
    let Health { function, version: same, now_ms: _, .. } = client.health(Function::Fetch).await?;
    assert_eq!((function.as_str(), same), ("all", version));
    let Endpoints { admin, produce, fetch, groups, .. } = client.endpoints().await?;
    assert_eq!([admin, produce, fetch, groups], [client.url(); 4]);
    let endpoints = Endpoints::all_at(client.url());
    for function in [Function::Admin, Function::Produce, Function::Fetch, Function::Groups] {
        assert!(Function::ALL.contains(&function), "{function}");
        assert_eq!(endpoints.url(function), client.url());
    }

    let builder: ClientBuilder = Client::builder(client.url()).key(key).endpoints(endpoints).seed(1).clock(|| 7);
    let relayed =
        builder.transport(Relay(Http::new(client.url())?)).retry_for(MINUTE).request_timeout(MINUTE).build()?;
    assert_eq!(relayed.now_ms(), 7);
    assert_ne!(relayed.random(), relayed.random());
    assert!(relayed.backoff(1, &Error::unavailable("down")) < MINUTE);
    let call = Call::new(http::Method::PUT, Function::Admin, &["topics", "raw"]).body("application/json", "{}");
    let reply: Reply = relayed.call(call.header("accept", "*/*").idempotent().long_poll(MINUTE)).await?;
    assert_eq!(
        (reply.status, reply.headers.is_empty(), reply.body.is_empty()),
        (http::StatusCode::CREATED, false, false)
    );
    assert_eq!(reply.json::<TopicSummary>()?.name, "raw");
    let call = Call::patch(Function::Admin, &["topics", "raw"]).query("dry_run", true).json(&TopicSettings::default());
    assert!(relayed.call_json::<Altered>(call.read_only()).await?.dry_run);
    relayed.call(Call::delete(Function::Admin, &["topics", "raw"])).await?;
    let _: [fn(Function, &[&str]) -> Call; 3] = [Call::get, Call::post, Call::put];

    for (failure, written) in [
        (TransportError::NotSent("down".into()), Written::No),
        (TransportError::NoReply("lost".into()), Written::Maybe),
    ] {
        let transport = move |_: http::Request<Bytes>| std::future::ready(Err(failure.clone()));
        let cut_off = Client::builder(client.url()).key(key).endpoints(Endpoints::default()).transport(transport);
        let error = cut_off.build()?.retrying_for(Duration::ZERO).delete_topic("raw").await.unwrap_err();
        assert_eq!((error.code, error.retriable, error.written), (Code::Unavailable, true, Some(written)));
    }

    let mut new_key = NewKey::new("shop", ["produce:orders-*"]);
    new_key.expires_ms = Some(limits::TIMESTAMP_MAX);
    let ApiKey { name, allow, created_ms, expires_ms, key: secret, .. } = client.create_key(&new_key).await?;
    assert_eq!((name, allow, expires_ms), (new_key.name, new_key.allow, new_key.expires_ms));
    assert!(created_ms > 0 && secret.is_some());
    assert_eq!(client.list_keys().await?[0].key, None);
    client.revoke_key("shop").await
}

async fn topics(client: &Client) -> Result<()> {
    let source = KeySource { header: Some("user".into()), json_pointer: None, default: Some("nobody".into()) };
    let rule = KeyRule { key: Some("bad".into()), prefix: None, action: KeyAction::Refuse, partition: None };
    let settings = TopicSettings {
        partitions: Some(2),
        journals: Some(1),
        retention_ms: Some(topic::DEFAULT_RETENTION_MS),
        retention_bytes: Some(topic::UNLIMITED),
        cleanup: Some(Cleanup::Compact),
        tombstone_retention_ms: Some(topic::DEFAULT_TOMBSTONE_RETENTION_MS),
        fanout: Some(false),
        tier: Some(Tier::Inline),
        enforce_partitioning: Some(true),
        partitioner: Some(Partitioner::Crc32),
        partition_map: Some(BTreeMap::from([("ann".into(), 1)])),
        partition_key: Some(None),
        key_rules: Some(vec![rule.clone()]),
        copartition: Some(None),
    };
    let (created, is_new) = client.ensure_topic("users", &settings).await?;
    let config = settings.apply_to(&TopicConfig::default())?;
    let TopicSummary { id, routing_version, .. } = created.summary.clone();
    let summary = TopicSummary { name: "users".into(), id, routing_version, config: config.clone() };
    let partitions = [0, 1].map(|partition| PartitionOffsets { partition, start_offset: 0, end_offset: 0 }).into();
    let described = TopicDescription { summary: summary.clone(), partitions };
    assert_eq!((&created, is_new), (&described, true));
    assert_eq!(client.describe_topic("users").await?, described);
    assert_eq!(client.offsets("users").await?, described);
    assert_eq!(client.routing("users").await?, summary);
    assert_eq!(client.list_topics().await?, [summary]);

    let TopicConfig { partitions, journals, retention_ms, retention_bytes, tombstone_retention_ms, .. } = config;
    assert_eq!((partitions, journals, retention_ms, retention_bytes), (2u32, 1u32, 604_800_000i64, -1i64));
    assert_eq!((tombstone_retention_ms, config.fanout, config.enforce_partitioning), (86_400_000i64, false, true));
    assert_eq!((config.cleanup, config.tier, config.partitioner), (Cleanup::Compact, Tier::Inline, Partitioner::Crc32));
    assert_eq!((config.partition_map["ann"], &config.key_rules, &config.copartition), (1, &vec![rule], &None));

    let change =
        TopicSettings { cleanup: Some(Cleanup::Delete), partition_key: Some(Some(source)), ..Default::default() };
    let altered = client.alter_topic("users", &change, AlterOptions { force: false, dry_run: true }).await?;
    let after = change.apply_to(&config)?;
    assert!(after.partition_key.is_some() && !after.routes_like(&config) && after.journal_of(1) == 0);
    let change =
        TopicChange { name: "users".into(), config: after, needs_force: false, keys_sampled: 0, keys_moved: 0 };
    assert_eq!(altered, Altered { topic: described, dry_run: true, changes: vec![change] });
    Ok(())
}

async fn produce_and_consume(client: &Client) -> Result<()> {
    client.create_topic("orders", &TopicSettings::with_partitions(1)).await?;
    let options = ProducerOptions::default().linger(Duration::ZERO).request_bytes(1 << 20).buffer_bytes(1 << 20);
    let options = options.compression(Compression::Lz4).delivery_timeout(MINUTE).idempotent(true).in_flight(2);
    let producer: Producer = client.producer(options.halt_on_failure(true));
    let delivery: Delivery = producer.send("orders", NewRecord::new(r#"{"total":12}"#).with_key("ann")).await?;
    producer.flush().await?;
    assert_eq!((producer.buffered_bytes(), delivery.peek().is_some()), (0, true));
    let Ack { partition, offset, .. } = delivery.await?;
    assert_eq!((partition, offset), (0u32, 0u64));

    let headers = vec![Header { key: "trace".into(), value: Some(Bytes::from("x")) }];
    let (key, value) = (Some(Bytes::from("bob")), Some(Bytes::from("2")));
    let record = Record { offset: 1, timestamp: 5, key: key.clone(), value: value.clone(), headers: headers.clone() };
    let new = NewRecord { key, value, headers, timestamp: Some(5), partition: Some(0), partition_key: None };
    assert_eq!((new.size(), new.check_limits()), (record.size(), Ok(())));
    let named = client.named_producer("till", &["orders"], ProducerOptions::default().linger(Duration::ZERO)).await?;
    assert_eq!(named.send("orders", new).await?.await?.offset, 1);

    let options = ConsumerOptions::default().wait(MINUTE).fetch_bytes(1 << 20).parallel_fetches(2);
    let mut consumer: Consumer =
        client.consumer(options.out_of_range(OutOfRange::Fail).refresh_every(MINUTE).stop_at_end(true));
    consumer.subscribe("orders", Position::Earliest).await?;
    let mut consumed = Vec::new();
    while !consumer.is_finished() {
        consumed.extend(consumer.poll().await?);
    }
    assert_eq!(text(&consumed[0].record), r#"{"total":12}"#);
    assert_eq!(consumed[1..], [ConsumedRecord { topic: "orders".into(), partition: 0, record }]);
    assert_eq!((consumer.position("orders", 0), consumer.lag()), (Some(2), 0));
    consumer.assign("orders", 0, Position::Offset(1));
    assert_eq!(consumer.positions().collect::<Vec<_>>(), [("orders", 0, Some(1))]);
    consumer.unassign("orders", 0);
    assert_eq!(consumer.position("orders", 0), None);
    Ok(())
}

fn batch_of(value: &'static str) -> Batch {
    let mut builder = BatchBuilder::with_capacity(100);
    builder.push_new(&NewRecord::new(value), 5);
    builder.finish(Compression::None).unwrap()
}

async fn single_calls(client: &Client) -> Result<()> {
    numbers(client, "log").await?;
    let ack = |base_offset| ProduceReply {
        batches: vec![BatchAck { topic: "log".into(), partition: 0, base_offset, count: 1 }],
    };
    assert_eq!(client.append_if("log", 0, 3, [NewRecord::new("4")]).await?, ack(3));
    let error = client.append_if("log", 0, 3, [NewRecord::new("4")]).await.unwrap_err();
    assert_eq!(
        (error.code, error.written, error.facts.actual_offset),
        (Code::OffsetMismatch, Some(Written::No), Some(4))
    );

    let append = Append {
        payload: Payload::Records(vec![("log".into(), NewRecord::new("5").with_partition(0))]),
        expected_offsets: vec![ExpectedOffset { topic: "log".into(), partition: 0, offset: 4 }],
    };
    assert_eq!(append.topics(), BTreeSet::from(["log"]));
    assert_eq!(
        [client.append_with_key("k", &append).await?, client.append_with_key("k", &append).await?],
        [ack(4), ack(4)]
    );
    assert_eq!(client.append(&Append::records("log", [NewRecord::new("6")])).await?, ack(5));

    let start = StartProducer { name: Some("clerk".into()), topics: vec!["log".into()], current_epoch: None };
    let ProducerId { id, epoch } = client.start_producer(&start).await?;
    let producer = ProducerId { id, epoch };
    assert!(producer.is_named() && id & ProducerId::NAMED != 0 && !ProducerId::unnamed(id).is_named());
    let routed = RoutedBatch {
        topic: "log".into(),
        partition: 0,
        sequence: Some(0),
        routing_version: None,
        partition_keys: BTreeMap::<u32, Bytes>::new(),
        batch: batch_of("7"),
    };
    let appends: [Append; 2] = [
        Payload::Batches { producer: Some(producer), batches: vec![routed] }.into(),
        Payload::Batches { producer: None, batches: vec![RoutedBatch::new("log", 9, batch_of("8"))] }.into(),
    ];
    assert_eq!(frame::decode_appends(&frame::encode_appends(&appends)?)?.len(), 2);
    let results = client.appends(&appends).await?;
    assert_eq!((&results[0], results[1].as_ref().unwrap_err().code), (&Ok(ack(6)), Code::UnknownPartition));

    assert_eq!(client.truncate("log", 0, 2).await?, PartitionOffsets { partition: 0, start_offset: 2, end_offset: 7 });
    assert_eq!(values(client, "log", 0).await?, ["3", "4", "5", "6", "7"]);
    let partitions = vec![PartitionRequest { topic: "log".into(), partition: 0, position: Position::Offset(6) }];
    let request = FetchRequest {
        partitions: partitions.clone(),
        max_bytes: limits::FETCH_BYTES,
        max_records: usize::MAX,
        wait_ms: 0,
    };
    assert_eq!(request, FetchRequest::new(partitions));
    let PartitionReply { topic, topic_id, partition, result } = client.fetch(&request).await?.remove(0);
    let Fetched { offset, batches, next_offset, start_offset, end_offset } = result?;
    assert_eq!([offset, next_offset, start_offset, end_offset], [6u64, 7, 2, 7]);
    let fetched = Fetched { offset, batches, next_offset, start_offset, end_offset };
    let reply = PartitionReply { topic, topic_id, partition, result: Ok(fetched) };
    assert!(reply.is_from_another("another id"));
    let (replies, frame::Plain {}) = frame::decode_fetched(&frame::encode_fetched(&[reply], &frame::Plain {}))?;
    assert_eq!(text(&replies[0].result.clone()?.records()?[0]), "7");
    Ok(())
}

async fn group_consumer(client: &Client) -> Result<()> {
    numbers(client, "bills").await?;
    let events = Arc::new(Mutex::new(Vec::new()));
    let heard = events.clone();
    let options = GroupOptions::default().from(Position::Earliest).member("ann").lease(MINUTE).max_idle(MINUTE);
    let options = options.wait(Duration::from_millis(100)).max_records(2).together(false).stop_at_end(true);
    let options = options.on_event(move |event| heard.lock().unwrap().push(event));
    let mut consumer: GroupConsumer = client.group_consumer("billing", ["bills"], options);
    let mut billed = Vec::new();
    while !consumer.is_finished() {
        for order in consumer.poll().await? {
            billed.push(text(&order.record).to_owned());
            assert!(!order.is_lost());
            tokio::spawn(async move { order.ack() }).await.unwrap();
        }
        consumer.commit().await?;
    }
    assert_eq!((consumer.member(), consumer.assignment()), ("ann", vec![("bills".into(), 0)]));
    consumer.close().await?;
    assert_eq!(billed, ["1", "2", "3"]);
    assert_eq!(events.lock().unwrap()[0], GroupEvent::Assigned("bills".into(), vec![0]));
    assert_eq!(client.group_offsets("billing").await?, [Offset::new("bills", 0, 3)]);
    client.delete_group("billing").await
}

async fn group_calls(client: &Client) -> Result<()> {
    numbers(client, "polled").await?;
    let topic = || String::from("polled");
    let commit = Commit {
        cursor: None,
        generation: None,
        member: None,
        offsets: Some(vec![offset("polled", 0)]),
        forget: vec![],
    };
    assert_eq!(client.commit_offsets("g", &commit).await?, Committed { refused: vec![] });
    client.truncate("polled", 0, 1).await?;
    let poll = Poll {
        topics: vec![topic()],
        cursor: None,
        member: Some("ann".into()),
        from: Start::Earliest,
        lease_ms: Some(2 * group::DEFAULT_LEASE_MS),
        together: false,
        commit: None,
        release: Vec::<Partitions>::new(),
        max_records: Some(10),
        max_bytes: Some(1 << 20),
        wait_ms: 0,
        format: Format::Json,
    };
    let (_, membership) = client.poll_group("g", &poll).await?;
    let expected = Membership {
        member: "ann".into(),
        cursor: membership.cursor.clone(),
        lease_ms: membership.lease_ms,
        assignment: vec![Assigned { topic: topic(), partitions: vec![0], revoking: vec![], gained: vec![(0, 0)] }],
        pending: 0,
        idle: false,
        rejoined: false,
        refused: vec![],
        expired: vec![Expired { topic: topic(), partition: 0, offset: 0, next_offset: 1 }],
        missing: vec![],
    };
    assert_eq!(membership, expected);
    let (replies, membership) = client.poll_group("g", &Poll { cursor: Some(membership.cursor), ..poll }).await?;
    assert_eq!(replies[0].result.clone()?.records()?.iter().map(text).collect::<Vec<_>>(), ["2", "3"]);

    let summary = GroupSummary { name: "g".into(), protocol: Protocol::Poll, topics: vec![topic()], members: 1 };
    assert_eq!(client.list_groups().await?, [summary]);
    let described = client.describe_group("g").await?;
    let assignment = vec![Partitions { topic: topic(), partitions: vec![0] }];
    let member = MemberDescription { member: "ann".into(), expires_ms: described.members[0].expires_ms, assignment };
    let lag = PartitionLag {
        topic: topic(),
        partition: 0,
        member: Some("ann".into()),
        offset: Some(1),
        start_offset: 1,
        end_offset: 3,
        lag_records: 2,
        lag_ms: described.partitions[0].lag_ms,
    };
    let (members, partitions) = (vec![member], vec![lag]);
    assert_eq!(
        described,
        GroupDescription { name: "g".into(), protocol: Protocol::Poll, rebalancing: false, members, partitions }
    );

    client.leave_group("g", &Leave { cursor: Some(membership.cursor), member: None, offsets: None }).await?;
    let reset = Reset { to: Start::Offset(2), topic: Some(topic()), partitions: Some(vec![0]), dry_run: false };
    let moved = Moved { topic: topic(), partition: 0, previous: Some(3), offset: 2 };
    assert_eq!(client.reset_group("g", &reset).await?, ResetReply { dry_run: false, partitions: vec![moved] });
    let offsets: Offsets = client.call_json(Call::get(Function::Groups, &["groups", "g", "offsets"])).await?;
    assert_eq!(offsets, Offsets { offsets: vec![offset("polled", 2)] });
    Ok(())
}

async fn classic_group(client: &Client) -> Result<()> {
    let members = vec![ClassicMember { id: "m".into(), lease_ms: 60_000, assignment: vec![] }];
    let state = Classic { version: 0, generation: 1, members, document: "opaque".into() };
    let ClassicVersion { version, now_ms } = client.put_classic_group("kafka", &state).await?;
    let Heartbeat { member } = Heartbeat { member: "m".into() };
    let beat = client.classic_heartbeat("kafka", &member).await?;
    assert!(now_ms > 0 && beat == ClassicVersion { version, now_ms: beat.now_ms });
    let view = client.classic_group("kafka").await?;
    let heard_ms = BTreeMap::from([(member, view.heard_ms["m"])]);
    assert_eq!(view, ClassicView { state: Classic { version, ..state }, heard_ms, now_ms: view.now_ms });
    Ok(())
}

async fn queues(client: &Client) -> Result<()> {
    numbers(client, "mail").await?;
    let settings = QueueSettings {
        topic: "mail".into(),
        from: Start::Earliest,
        lock_ms: None,
        max_deliveries: None,
        dead_letter_topic: None,
    };
    let summary = QueueSummary {
        name: "emails".into(),
        topic: "mail".into(),
        lock_ms: queue::DEFAULT_LOCK_MS,
        max_deliveries: queue::DEFAULT_MAX_DELIVERIES,
        dead_letter_topic: queue::default_dead_letter_topic("emails"),
    };
    assert_eq!(client.put_queue("emails", &settings).await?, summary);
    assert_eq!(client.list_queues().await?, std::slice::from_ref(&summary));

    let jobs: Vec<QueueRecord> = client.receive("emails", &Receive { wait_ms: 20_000, ..Default::default() }).await?;
    assert_eq!(jobs.iter().map(|job| text(&job.record)).collect::<Vec<_>>(), ["1", "2", "3"]);
    let receipt = |index: usize| vec![jobs[index].receipt.clone()];
    let work =
        async { Settle { accept: receipt(0), release: receipt(1), reject: receipt(2), renew: vec![], lock_ms: None } };
    let settle = client.renewing("emails", &jobs, work).await;
    assert_eq!(client.settle("emails", &settle).await?, Settled { lost: vec![], finished: vec![] });

    let max_records = Some(queue::DEFAULT_MAX_RECORDS);
    let receive =
        Receive { max_records, max_bytes: None, wait_ms: 20_000, lock_ms: Some(60_000), format: Format::Text };
    let QueueRecord { consumed, deliveries, receipt, lock, .. } = client.receive("emails", &receive).await?.remove(0);
    let again = Delivered { partition: consumed.partition, record: consumed.record, deliveries, receipt };
    assert_eq!((text(&again.record), again.deliveries, lock), ("2", 2, MINUTE));
    let partition = QueuePartition { partition: 0, offset: 1, end_offset: 3, waiting: 0, locked: 1, dying: 0 };
    assert_eq!(client.describe_queue("emails").await?, QueueDescription { summary, partitions: vec![partition] });
    assert_eq!(values(client, "emails.dead", 0).await?, ["3"]);
    client.delete_queue("emails").await
}

async fn transactions(client: &Client) -> Result<()> {
    numbers(client, "sales").await?;
    client.create_topic("invoices", &TopicSettings::default()).await?;
    let options = GroupOptions::default().transactional(true).member("worker-1").stop_at_end(true);
    let mut consumer = client.group_consumer("enrich", ["sales"], options.wait(Duration::from_millis(100)));
    while !consumer.is_finished() {
        let sales: Vec<GroupRecord> = consumer.poll().await?;
        if sales.is_empty() {
            continue;
        }
        let mut transaction: Transaction<'_> = consumer.transaction();
        for sale in &sales {
            transaction.send("invoices", NewRecord::new(format!("{}0", text(&sale.record)))).await?;
        }
        transaction.commit().await?;
    }
    consumer.close().await?;
    assert_eq!(client.group_offsets("enrich").await?, [offset("sales", 3)]);

    let mut dropped = client.transaction("manual");
    dropped.send("invoices", NewRecord::new("0")).await?;
    assert!(dropped.id().starts_with("manual."));
    drop(dropped);
    let mut manual: Transaction<'static> = client.transaction("manual");
    manual.send("invoices", NewRecord::new("40")).await?;
    let commit =
        Commit { offsets: Some(vec![Offset { expected: Some(3), ..offset("sales", 1) }]), ..Default::default() };
    assert_eq!(manual.commit_with_offsets("enrich", commit).await?.batches[0].base_offset, 3);
    assert_eq!(client.group_offsets("enrich").await?, [offset("sales", 1)]);

    let step =
        |step, body: String| Call::post(Function::Groups, &["transactions", "x", step]).body("application/json", body);
    let Upload { upload, expires_ms } =
        client.call_json(step("stage", r#"{"records":[{"topic":"invoices","value":50}]}"#.into())).await?;
    let staged = Upload { upload, expires_ms };
    let body = format!(r#"{{"uploads":["{}"]}}"#, staged.upload);
    let transaction::Transaction { uploads, append, commit } = transaction::Transaction::parse(&body.clone().into())?;
    assert_eq!(transaction::Transaction { uploads, append, commit }.uploads, [staged.upload]);
    client.call(step("commit", body)).await?;
    assert_eq!(values(client, "invoices", 0).await?, ["10", "20", "30", "40", "50"]);
    Ok(())
}

/// Push needs Kinesis, so this is built and not run.
#[allow(dead_code)]
async fn push(url: &str, config: &aws_config::SdkConfig) -> Result<Vec<ConsumedRecord>> {
    let client = Client::builder(url).aws(config).build()?;
    let stream = Kinesis::new(config, "wadi-stream");
    stream.check().await?;
    let mut subscriber: Subscriber =
        client.subscriber(stream, "billing", SubscriberOptions::default().check_every(MINUTE));
    let _ = Subscriber::new;
    subscriber.subscribe("orders", Position::Earliest).await?;
    subscriber.poll_at_most(1).await?;
    let Bookmark { topic, topic_id, offsets, .. } = subscriber.bookmark("orders").unwrap();
    subscriber.unsubscribe("orders");
    subscriber.resume(&Bookmark::new(topic, topic_id, offsets)).await?;
    let Arrivals { pushed, fetched, duplicates, unreadable, .. } = subscriber.arrivals();
    let _: [u64; 4] = [pushed, fetched, duplicates, unreadable];
    subscriber.poll().await
}

fn batches_and_json() -> Result<()> {
    let headers = [Header { key: "h".into(), value: None }];
    let view = RecordRef {
        offset: 0,
        timestamp: 5,
        key: Some(b"k"),
        value: Some(b"1"),
        headers: HeadersRef::from(&headers[..]),
    };
    assert_eq!((view.size(), view.headers.iter().collect::<Vec<_>>()), (3, vec![("h", None)]));
    let mut builder = BatchBuilder::default();
    assert!(builder.accepts(0));
    builder.push(&view);
    assert_eq!((builder.record_count(), builder.max_timestamp(), builder.size() > batch::HEADER_BYTES), (1, 5, true));
    let batch = builder.finish(Compression::None).unwrap().at_offset(7);
    let mut bytes = Vec::new();
    batch.write_to(&mut bytes);
    assert_eq!((batch.to_bytes(), batch.size()), (bytes.clone().into(), bytes.len()));
    assert_eq!(
        (Batch::parse(batch.to_bytes())?.base_offset(), Batch::parse_all(bytes.repeat(2).into())?.len()),
        (7, 2)
    );
    assert_eq!(
        (batch.next_offset(), batch.record_count(), batch.attributes(), batch.compression()?),
        (8, 1, 0, Compression::None)
    );
    assert_ne!(batch.kafka_producer(), Some(KafkaProducer { id: 1, epoch: 0, base_sequence: 0 }));
    assert_eq!(batch_of("1").validate(&mut 1000, |_: usize, _: &RecordRef| Ok(()))?, 5);
    let decoded: Decoded = batch.decode()?;
    assert!(decoded.size() > 0 && decoded.records().count() == 1);
    assert_eq!(batch::crc32c(b"123456789"), 0xe306_9283);
    let (header, rest): (BTreeMap<String, u8>, Bytes) =
        frame::decode(&frame::encode(&BTreeMap::from([("n", 1)]), [&batch].into_iter()))?;
    assert_eq!((header["n"], rest, frame::MEDIA_TYPE), (1, batch.to_bytes(), "application/vnd.wadi.batches"));

    let record = batch.records()?.remove(0);
    let (mut whole, mut fields, mut page, mut quoted) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    json::write_record(&mut whole, &RecordRef::from(&record), Format::Json);
    json::write_record_fields(&mut fields, &RecordRef::from(&record), Format::Json);
    assert_eq!(fields, whole[1..whole.len() - 1]);
    assert_eq!(json::parse_record(&whole.into())?.key, record.key);
    let fetched = Fetched { offset: 7, batches: vec![batch], next_offset: 8, ..Default::default() };
    let mut budget = json::ReplyBudget { bytes: 1000, records: 1, at_least_one: true };
    assert_eq!(json::write_fetched_fields(&mut page, &fetched, Format::Base64, &mut budget)?, 8);
    json::write_text(&mut quoted, "a");
    assert_eq!(json::parse::<String>(&quoted)?, "a");
    assert_eq!(json::parse_ndjson(&"1\n2\n".into())?, ["1", "2"].map(NewRecord::new));
    assert_eq!(json::parse_records(&r#"{"records":[{"value":1}]}"#.into(), Some("t"))?.topics().len(), 1);
    assert_eq!(json::from_base64("value", &json::to_base64(b"hi"))?, "hi");
    assert!(json::is_embeddable(b"{}") && !json::is_too_deep(b"[]"));
    Ok(())
}

fn routing_and_errors() -> api::Result<()> {
    let router = Router::new(&TopicSettings::with_partitions(8).apply_to(&TopicConfig::default())?);
    let record: api::NewRecord = api::record::NewRecord::new("v").with_key("foobar");
    let view = record.view(0, 0);
    assert_eq!(router.partition_key(&view).as_deref(), Some(&b"foobar"[..]));
    assert_eq!([router.route_key(Some(b"foobar")), router.route(&view, None)?], [Route::Partition(6); 2]);
    assert_eq!((router.place("t", &record, &mut Turn::new(1))?, routing::murmur2(b"foobar") % 8), (6, 6));
    router.check_placed(&view, None, 6)?;
    assert_eq!(routing::point_into(br#"{"a":"b"}"#, "/a").as_deref(), Some(&b"b"[..]));
    assert_eq!((produce::next_sequence(produce::SEQUENCE_MODULUS - 1, 2), produce::BATCHES_REMEMBERED), (1, 5));
    topic::check_name("topic", "orders")?;

    for (error, code) in [
        (Error::malformed("x"), api::Code::Malformed),
        (Error::invalid("x"), api::error::Code::Invalid),
        (Error::too_large("x"), Code::TooLarge),
        (Error::damaged("x", "y"), Code::Damaged),
        (Error::unknown_topic("t"), Code::UnknownTopic),
        (Error::replaced_topic("t"), Code::UnknownTopic),
        (Error::unknown_partition("t", 1, 1), Code::UnknownPartition),
    ] {
        assert_eq!(error.code, code);
    }
    let error = api::Error::new(Code::Fenced, "no").at("t", 1).in_record(2).in_batch(3).not_written().maybe_written();
    let error: api::error::Error = error.with(|facts: &mut Facts| facts.retry_after_ms = Some(4));
    assert_eq!((error.to_string(), error.written), (error.detail.clone(), Some(api::Written::Maybe)));
    let Facts { topic, partition, record, start_offset, end_offset, actual_offset, retry_after_ms, request_id, .. } =
        *error.facts;
    assert_eq!(
        (topic.as_deref(), partition, record, request_id),
        (Some("t"), Some(1u32), Some(2usize), None::<String>)
    );
    assert_eq!([start_offset, end_offset, actual_offset, retry_after_ms], [None, None, None, Some(4u64)]);
    let _: Option<(api::Header, api::Record, api::record::Header, api::record::Record, api::record::ConsumedRecord)> =
        None;
    let _: Option<(api::error::Result<()>, api::error::Written, api::fetch::Position, batch::Compression)> = None;
    Ok(())
}

/// Every enum that users can match with no `_`.
#[allow(dead_code)]
fn closed_enums(
    (position, start, payload): (Position, Start, Payload),
    rest: (Compression, Format, Protocol, Written, Route),
) {
    let (Position::Offset(_) | Position::Earliest | Position::Latest | Position::Timestamp(_)) = position;
    let (Start::Offset(_) | Start::Earliest | Start::Latest | Start::Timestamp(_)) = start;
    let (Payload::Records(_) | Payload::Batches { producer: _, batches: _ }) = payload;
    let (Compression::None | Compression::Gzip | Compression::Snappy | Compression::Lz4 | Compression::Zstd) = rest.0;
    let (Format::Json | Format::Text | Format::Base64) = rest.1;
    let (Protocol::None | Protocol::Poll | Protocol::Classic) = rest.2;
    let (Written::No | Written::Maybe) = rest.3;
    let (Route::Partition(_) | Route::Together | Route::Spread) = rest.4;
}

fn enums_and_constants() {
    assert_eq!(Start::from(Position::Timestamp(5)), Start::Timestamp(5));
    let codecs: [Compression; 5] = Compression::ALL;
    assert_eq!(codecs.map(Compression::name), ["none", "gzip", "snappy", "lz4", "zstd"]);
    for codec in codecs {
        assert_eq!(codec.decompress(codec.compress(b"hi").into(), 100), Ok("hi".into()));
    }
    let tiers = [Tier::Standard, Tier::Express, Tier::Inline];
    let partitioners = [Partitioner::Murmur2, Partitioner::Crc32, Partitioner::RoundRobin];
    let actions = [KeyAction::Refuse, KeyAction::Pin, KeyAction::Spread];
    let names = r#"[["standard","express","inline"],["murmur2","crc32","round_robin"],["refuse","pin","spread"]]"#;
    assert_eq!(serde_json::from_str(names).ok(), Some((tiers, partitioners, actions)));
    assert!(
        tiers.is_sorted()
            && (Tier::default(), Partitioner::default(), Cleanup::default())
                == (tiers[0], partitioners[0], Cleanup::Delete)
    );
    let _ = [OutOfRange::default(), OutOfRange::Earliest, OutOfRange::Latest];
    let _: [fn(Arc<str>, Vec<u32>) -> GroupEvent; 3] = [GroupEvent::Revoking, GroupEvent::Released, GroupEvent::Lost];
    let _ = [GroupEvent::Idle, GroupEvent::Expired(Expired::default())];

    for (code, name, status, retriable) in [
        (Code::Malformed, "malformed", 400, false),
        (Code::CorruptBatch, "corrupt_batch", 400, false),
        (Code::Unauthenticated, "unauthenticated", 401, false),
        (Code::Forbidden, "forbidden", 403, false),
        (Code::NotFound, "not_found", 404, false),
        (Code::UnknownTopic, "unknown_topic", 404, false),
        (Code::UnknownPartition, "unknown_partition", 404, false),
        (Code::UnknownGroup, "unknown_group", 404, false),
        (Code::UnknownQueue, "unknown_queue", 404, false),
        (Code::MethodNotAllowed, "method_not_allowed", 405, false),
        (Code::AlreadyExists, "already_exists", 409, false),
        (Code::Conflict, "conflict", 409, false),
        (Code::ForceRequired, "force_required", 409, false),
        (Code::StaleRouting, "stale_routing", 409, false),
        (Code::Fenced, "fenced", 409, false),
        (Code::OutOfOrderSequence, "out_of_order_sequence", 409, true),
        (Code::UnknownProducer, "unknown_producer", 409, true),
        (Code::SequenceTooOld, "sequence_too_old", 409, false),
        (Code::UploadExpired, "upload_expired", 410, false),
        (Code::OffsetMismatch, "offset_mismatch", 412, false),
        (Code::TooLarge, "too_large", 413, false),
        (Code::UnsupportedMediaType, "unsupported_media_type", 415, false),
        (Code::OffsetOutOfRange, "offset_out_of_range", 416, false),
        (Code::Invalid, "invalid", 422, false),
        (Code::IdempotencyKeyReused, "idempotency_key_reused", 422, false),
        (Code::WrongPartition, "wrong_partition", 422, false),
        (Code::KeyRefused, "key_refused", 422, false),
        (Code::Overloaded, "overloaded", 429, true),
        (Code::Damaged, "damaged", 500, false),
        (Code::Internal, "internal", 500, false),
        (Code::Unavailable, "unavailable", 503, true),
    ] {
        assert_eq!((code.name(), code.status(), code.retriable()), (name, status, retriable));
        assert!(Code::ALL.contains(&code));
    }
    assert_eq!(serde_json::from_str(r#""from the future""#).ok(), Some(Code::Unrecognized));

    use queue::headers::{DELIVERIES, OFFSET, OMITTED, PARTITION, QUEUE, REASON, TIMESTAMP, TOPIC};
    let headers = [QUEUE, TOPIC, PARTITION, OFFSET, TIMESTAMP, DELIVERIES, REASON, OMITTED].join(" ");
    assert_eq!(headers.replace("wadi-", ""), "queue topic partition offset timestamp deliveries reason omitted");
    let _: [usize; 24] = [
        limits::LAMBDA_PAYLOAD_BYTES,
        limits::REQUEST_BYTES,
        limits::DECOMPRESSED_BYTES,
        limits::FETCH_BYTES,
        limits::RECORD_BYTES,
        limits::REQUEST_RECORDS,
        limits::REQUEST_BATCHES,
        limits::ATOMIC_JOURNALS,
        limits::RECORD_HEADERS,
        limits::HEADER_KEYS_BYTES,
        limits::JSON_DEPTH,
        limits::NAME_BYTES,
        limits::TOPIC_SETTINGS_BYTES,
        limits::COPARTITIONED_TOPICS,
        limits::FETCH_PARTITIONS,
        limits::IDEMPOTENCY_KEY_BYTES,
        limits::GROUP_MEMBERS,
        limits::GROUP_TOPICS,
        limits::GROUP_PARTITIONS,
        limits::OFFSET_METADATA_BYTES,
        limits::GROUP_METADATA_BYTES,
        limits::CLASSIC_BYTES,
        limits::TRANSACTION_UPLOADS,
        limits::QUEUE_RECORDS,
    ];
    let _: [u32; 2] = [limits::PARTITIONS, limits::JOURNALS];
    let _: [u64; 2] = [limits::WAIT_MS, limits::QUEUE_UNFINISHED];
    let _: [i64; 2] = [limits::IDEMPOTENCY_SECONDS, limits::TIMESTAMP_MAX];
    let _: [std::ops::RangeInclusive<u64>; 1] = [limits::LEASE_MS];
    let _: [u8; 1] = [limits::QUEUE_DELIVERIES];
}
