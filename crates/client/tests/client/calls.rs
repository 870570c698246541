use bytes::Bytes;
use serde_json::{Value, json};
use wadi_api::limits;
use wadi_api::produce::Append;
use wadi_api::topic::TopicSettings;
use wadi_client::{Call, Client, Code, Error, Function, Header, NewRecord, Written};
use wadi_sim::run;

use crate::network::{Fault, Network, foreign, ms, numbered, refusal};

#[test]
fn topics_are_created_listed_truncated_and_deleted() {
    run(async {
        let client = Network::new(1).client();
        let settings = TopicSettings::with_partitions(2);
        assert!(client.ensure_topic("a", &settings).await.unwrap().1);
        assert!(!client.ensure_topic("a", &settings).await.unwrap().1);
        let other = client.create_topic("a", &TopicSettings::with_partitions(3)).await;
        assert_eq!(other.unwrap_err().code, Code::AlreadyExists);
        client.produce("a", (0..5).map(|n| numbered(n).with_partition(1))).await.unwrap();
        assert_eq!(client.truncate("a", 1, 3).await.unwrap().start_offset, 3);
        assert_eq!(client.describe_topic("a").await.unwrap().partitions[1].end_offset, 5);
        assert_eq!(client.list_topics().await.unwrap()[0].name, "a");
        assert_eq!(client.status().await.unwrap().version, client.health(Function::Fetch).await.unwrap().version);
        client.delete_topic("a").await.unwrap();
        let gone = client.describe_topic("a").await.unwrap_err();
        assert_eq!((gone.code, gone.written), (Code::UnknownTopic, None));
    });
}

#[test]
fn a_listing_too_long_for_one_reply_comes_in_pages() {
    run(async {
        let client = Network::new(1).client();
        let names: Vec<String> = (0..80).map(|number| format!("topic-{number:02}")).collect();
        let rules =
            Value::from_iter((0..250).map(|number| json!({"key": format!("{number:0200}"), "action": "spread"})));
        let settings = serde_json::from_value(json!({"key_rules": rules})).unwrap();
        for name in &names {
            client.create_topic(name, &settings).await.unwrap();
        }
        let first = client.call(Call::get(Function::Admin, &["topics"])).await.unwrap();
        assert!(first.body.len() * 4 / 3 < limits::LAMBDA_PAYLOAD_BYTES);
        assert!(first.json::<Value>().unwrap()["next"].is_string());
        assert_eq!(Vec::from_iter(client.list_topics().await.unwrap().into_iter().map(|topic| topic.name)), names);
    });
}

#[test]
fn a_name_cannot_change_which_route_is_called() {
    run(async {
        let network = Network::with_topic(1).await;
        for name in ["", ".", "..", "t?x=1", "t#", "x/../t", "t/partitions/0/records?before=1", "t "] {
            assert!(network.client().delete_topic(name).await.is_err(), "{name:?}");
        }
        network.admin().describe_topic("t").await.unwrap();
    });
}

#[test]
fn every_kind_of_record_comes_back_as_sent_by_either_path() {
    run(async {
        let network = Network::with_topic(1).await;
        let values: [&[u8]; 9] =
            [b"1234567890123456789", b"10.0", b"", b"null", b"\"null\"", b" 1", b"{\n}", b"\xff\0", "東京".as_bytes()];
        let mut records: Vec<_> = values.map(|value| NewRecord::new(value).with_key(value)).into();
        records.push(NewRecord::default());
        let header = |value: Option<&'static [u8]>| Header { key: "a\"".into(), value: value.map(Bytes::from) };
        records[0].headers = vec![header(Some(b"\xfe")), header(None), header(Some(b""))];
        records[1].partition_key = Some("\"".into());
        records.iter_mut().for_each(|record| record.timestamp = Some(7));

        network.client().produce("t", records.clone()).await.unwrap();
        let producer = network.client().producer(Default::default());
        for record in &records {
            producer.send("t", record.clone()).await.unwrap();
        }
        producer.flush().await.unwrap();

        let read = network.read("t").await;
        assert_eq!(read.len(), 2 * records.len());
        for (got, sent) in read.into_iter().map(|read| read.record).zip(records.iter().cycle().cloned()) {
            assert_eq!((got.key, got.value, got.headers, got.timestamp), (sent.key, sent.value, sent.headers, 7));
        }
    });
}

#[test]
fn records_are_sent_as_the_first_release_sent_them() {
    run(async {
        let network = Network::with_topic(1).await;
        let mut full = NewRecord::new(r#"{"n": 1.50}"#).with_key("k").with_partition(0);
        (full.partition_key, full.timestamp) = (Some("\"東".into()), Some(7));
        full.headers =
            vec![Header { key: "a".into(), value: Some("1".into()) }, Header { key: "b".into(), value: None }];
        let records = [full, NewRecord::new("null"), NewRecord::default()];
        let json = concat!(
            r#""records":[{"topic":"t","value":{"n": 1.50},"key_base64":"aw==","partition_key":"\"東","partition":0,"#,
            r#""timestamp":7,"headers":[{"key":"a","value_base64":"MQ=="},{"key":"b"}]},"#,
            r#"{"topic":"t","value_base64":"bnVsbA=="},{"topic":"t","value":null}]"#,
        );
        network.client().produce("t", records.clone()).await.unwrap();
        assert_eq!(network.appends()[0].body, format!(r#"{{{json},"expected_offsets":[]}}"#));

        let mut transaction = network.client().transaction("x");
        let path = format!("/v1/transactions/{}/commit", transaction.id());
        for record in records {
            transaction.send("t", record).await.unwrap();
        }
        transaction.commit().await.unwrap();
        let commit = format!(r#"{{"uploads":[],"group":null,"cursor":null,"generation":null,"offsets":null,{json}}}"#);
        assert_eq!(network.requests(&path)[0].body, commit);
    });
}

#[test]
fn a_plain_append_is_repeated_only_while_it_is_certainly_unwritten() {
    run(async {
        let network = Network::with_topic(1).await;
        let append = |n| Append::records("t", [numbered(n)]);
        network.next_appends([Fault::Unreachable, foreign(429, None)]);
        network.client().append(&append(1)).await.unwrap();
        for doubtful in [Fault::LoseReply, foreign(502, None)] {
            network.next_appends([doubtful]);
            assert_eq!(network.client().append(&append(2)).await.unwrap_err().written, Some(Written::Maybe));
        }
        assert_eq!(network.numbers().await, [1, 2]);
    });
}

#[test]
fn a_later_refusal_does_not_erase_doubt() {
    run(async {
        let network = Network::with_topic(1).await;
        let forbidden = || refusal(Error::new(Code::Forbidden, "revoked").not_written());
        network.next_appends([forbidden(), Fault::LoseReply, forbidden()]);
        for written in [Written::No, Written::Maybe] {
            let error = network.client().produce("t", [numbered(1)]).await.unwrap_err();
            assert_eq!((error.code, error.written), (Code::Forbidden, Some(written)));
        }
    });
}

#[test]
fn retry_after_is_honoured_and_retries_end() {
    run(async {
        let network = Network::with_topic(1).await;
        network.next_appends(std::iter::repeat_with(|| foreign(429, Some(7))));
        let error = network.client().produce("t", [numbered(1)]).await.unwrap_err();
        assert_eq!((error.code, error.written), (Code::Overloaded, Some(Written::No)));
        let attempts = network.appends();
        assert!(attempts.len() >= 6);
        assert!(attempts.windows(2).all(|pair| pair[1].at - pair[0].at >= ms(7_000)));
        assert!(attempts[0].at.elapsed() <= ms(60_000));
    });
}

#[test]
fn a_request_that_hangs_is_given_up_and_repeated() {
    run(async {
        let network = Network::with_topic(1).await;
        network.next_appends([Fault::Delay(ms(3_600_000))]);
        network.client().produce("t", [numbered(1)]).await.unwrap();
        assert!(network.appends()[0].at.elapsed() < ms(40_000));
    });
}

#[test]
fn an_idempotency_key_holds_across_lost_replies_and_clients() {
    run(async {
        let network = Network::with_topic(1).await;
        network.next_appends([Fault::LoseReply, Fault::DeliverLate(ms(500))]);
        let append = Append::records("t", [numbered(1)]);
        let first = network.client().append_with_key("order-1", &append).await.unwrap();
        assert_eq!(network.client().append_with_key("order-1", &append).await.unwrap(), first);
        let reused = network.client().append_with_key("order-1", &Append::records("t", [numbered(2)])).await;
        assert_eq!(reused.unwrap_err().code, Code::IdempotencyKeyReused);
        tokio::time::sleep(ms(1_000)).await;
        assert_eq!(network.numbers().await, [1]);
    });
}

#[test]
fn a_conditional_append_does_not_trip_over_its_own_retry() {
    run(async {
        let network = Network::with_topic(2).await;
        network.next_appends([Fault::LoseReply]);
        network.client().append_if("t", 1, 0, [numbered(1), numbered(2)]).await.unwrap();
        let error = network.client().append_if("t", 1, 0, [numbered(3)]).await.unwrap_err();
        assert_eq!((error.code, error.facts.actual_offset), (Code::OffsetMismatch, Some(2)));
        assert_eq!((error.written, network.numbers().await), (Some(Written::No), vec![1, 2]));
    });
}

#[test]
fn a_request_past_the_limit_is_refused_unsent() {
    run(async {
        let network = Network::with_topic(1).await;
        let error = network.client().produce("t", vec![NewRecord::new(vec![0; 900_000]); 5]).await.unwrap_err();
        assert_eq!((error.code, error.written, network.appends().len()), (Code::TooLarge, Some(Written::No), 0));
    });
}

#[test]
fn a_url_that_never_answers_fails_soon_and_a_bad_one_at_once() {
    run(async {
        let network = Network::new(1);
        network.script(|_| Fault::Unreachable);
        let started = tokio::time::Instant::now();
        let error = network.client().produce("t", [numbered(1)]).await.unwrap_err();
        assert_eq!((error.code, error.written), (Code::Unavailable, Some(Written::No)));
        assert!(started.elapsed() <= ms(3_000));
    });
    for url in ["", "localhost:7420", "ftp://host", "http://user:secret@host", "http://host/?a=1"] {
        let error = Client::builder(url).build().unwrap_err();
        assert!(error.code == Code::Invalid && !error.detail.contains("secret"), "{url}");
    }
}
