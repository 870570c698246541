//! The intake: async writes, IAM senders and SNS, through the deployed queue and drain.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::{sleep, timeout};
use wadi_api::fetch::{FetchRequest, Position};
use wadi_api::record::Record;
use wadi_api::topic::TopicSettings;
use wadi_client::{Call, Client, Function};

use crate::access::User;
use crate::harness::{Stack, call, command, fail, succeed};

/// The topic's records, once it has this many.
async fn wait_for(client: &Client, topic: &str, count: usize) -> Vec<Record> {
    let arrived = async {
        loop {
            let replies = client.fetch(&FetchRequest::one(topic, 0, Position::Offset(0))).await;
            match replies.unwrap().remove(0).result.and_then(|fetched| fetched.records()) {
                Ok(records) if records.len() >= count => return records,
                _ => sleep(Duration::from_millis(300)).await,
            }
        }
    };
    timeout(Duration::from_secs(90), arrived).await.unwrap_or_else(|_| panic!("{topic} never had {count} records"))
}

fn values(records: &[Record]) -> Vec<&str> {
    let mut values: Vec<_> = records.iter().map(|one| str::from_utf8(one.value.as_deref().unwrap()).unwrap()).collect();
    values.sort_unstable();
    values
}

fn has_id(record: &Record) -> bool {
    record.headers.iter().any(|header| header.key == "wadi-id")
}

fn naming(topic: &str) -> Value {
    json!({ "wadi-topic": { "DataType": "String", "StringValue": topic } })
}

#[tokio::test]
#[ignore = "needs MiniStack and SAM"]
async fn every_kind_of_sender_reaches_the_log_and_a_bad_message_is_dead_lettered() {
    let name = format!("source-{:08x}", fastrand::u32(..));
    let source = call("sns", "create_topic", json!({ "Name": name }))["TopicArn"].take();
    let sources = format!("IntakeSources={},arn:aws:s3:::{name}", source.as_str().unwrap());
    let mut stack = Stack::deploy("intake", &["Intake=true", "IntakeSeconds=1", "IntakeTopic=uploads", &sources]);
    let (client, arn) = (stack.client().await, stack.output("IntakeQueueArn"));
    for topic in ["orders", "uploads"] {
        client.create_topic(topic, &TopicSettings::with_partitions(1)).await.unwrap();
    }
    let write_async = async |value: u32| -> Value {
        let write = Call::post(Function::Produce, &["topics", "orders", "records"]).header("prefer", "respond-async");
        client.call(write.json(&json!({ "records": [{ "value": value }] }))).await.unwrap().json().unwrap()
    };
    assert_eq!(write_async(1).await, json!({ "accepted": 1 }));

    let send = |policy: &str, body: &str, topic: &str| {
        let queue = stack.output("IntakeQueueUrl");
        let message = json!({ "QueueUrl": queue, "MessageBody": body, "MessageAttributes": naming(topic) });
        let mut send = User::with_policy(stack.output(policy)).runs(command("python3"));
        send.args(["tests/stack/aws.py", "sqs", "send_message", &message.to_string()]);
        send
    };
    succeed(&mut send("IntakeSenderPolicyArn", "direct", "orders"));
    succeed(&mut send("IntakeSenderPolicyArn", "astray", "no-such-topic"));
    assert!(fail(&mut send("ProducerPolicyArn", "refused", "orders")).contains("AccessDenied"));

    let raw = json!({ "RawMessageDelivery": "true" });
    call("sns", "subscribe", json!({ "TopicArn": source, "Protocol": "sqs", "Endpoint": arn, "Attributes": raw }));
    call(
        "sns",
        "publish",
        json!({ "TopicArn": source, "Message": "published", "MessageAttributes": naming("orders") }),
    );

    call("s3", "create_bucket", json!({ "Bucket": name }));
    let notify = json!({ "QueueConfigurations": [{ "QueueArn": arn, "Events": ["s3:ObjectCreated:*"] }] });
    call("s3", "put_bucket_notification_configuration", json!({ "Bucket": name, "NotificationConfiguration": notify }));
    call("s3", "put_object", json!({ "Bucket": name, "Key": "cat.png", "Body": "" }));

    let orders = wait_for(&client, "orders", 3).await;
    assert_eq!(values(&orders), ["1", "direct", "published"]);
    assert!(orders.iter().all(has_id));
    assert_eq!(values(&wait_for(&client, "intake.dead", 1).await), ["astray"]);
    // S3 sends a test event too.
    assert!(values(&wait_for(&client, "uploads", 2).await).iter().any(|event| event.contains("cat.png")));

    stack.update(&["Intake=draining"]);
    assert!(stack.resource("DrainFunction").is_some());
    assert_eq!(write_async(2).await["batches"][0]["base_offset"], 3);
}
