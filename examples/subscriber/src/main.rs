//! A Lambda function that receives pushed records. Copy it, and put your own work in `process`.

use lambda_runtime::{Error, LambdaEvent, service_fn};
use serde::Deserialize;
use serde_json::{Value, json};
use wadi_api::fetch::{FetchRequest, Position};
use wadi_api::json::from_base64;
use wadi_client::{Client, Code, Record};
use wadi_fanout::aggregate;
use wadi_fanout::envelope::Envelope;

/// A record can come again. Make this safe to repeat, or store each partition's next offset with your results and
/// pass over anything below it.
async fn process(envelope: &Envelope) -> Result<(), Error> {
    let Envelope { topic, partition, record, .. } = envelope;
    let value_bytes = record.value.as_ref().map(|value| value.len());
    println!(
        "{}",
        json!({"topic": topic, "partition": partition, "offset": record.offset, "value_bytes": value_bytes})
    );
    Ok(())
}

#[derive(Deserialize)]
struct Event {
    #[serde(rename = "Records")]
    records: Vec<EventRecord>,
}

#[derive(Deserialize)]
struct EventRecord {
    kinesis: StreamRecord,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct StreamRecord {
    data: String,
    sequence_number: String,
}

#[tokio::main]
async fn main() -> Result<(), Error> {
    // For a stack with AccessMode=keys, use `.key(..)` in place of `.aws(..)`.
    let client = Client::builder(std::env::var("WADI_URL")?).aws(&aws_config::load_from_env().await).build()?;
    let topic = std::env::var("WADI_TOPIC")?;
    lambda_runtime::run(service_fn(|event: LambdaEvent<Event>| handle(&client, &topic, event.payload))).await
}

/// Stops at the first failure, to keep the order. Lambda sends that record again, and all after it.
async fn handle(client: &Client, topic: &str, event: Event) -> Result<Value, Error> {
    for EventRecord { kinesis } in event.records {
        if let Err(error) = receive(client, topic, &kinesis.data).await {
            eprintln!("cannot process {}: {error}", kinesis.sequence_number);
            return Ok(json!({"batchItemFailures": [{"itemIdentifier": kinesis.sequence_number}]}));
        }
    }
    Ok(json!({"batchItemFailures": []}))
}

async fn receive(client: &Client, topic: &str, data: &str) -> Result<(), Error> {
    for part in aggregate::unpack(from_base64("data", data)?)? {
        let mut envelope = Envelope::parse(&part)?;
        // One stream carries every topic whose fan-out is on.
        if envelope.topic != topic {
            continue;
        }
        if envelope.pointer {
            let Some(record) = resolve(client, &envelope).await? else {
                eprintln!(
                    "offset {} of partition {} is no longer in the log",
                    envelope.record.offset, envelope.partition
                );
                continue;
            };
            envelope.record = record;
        }
        process(&envelope).await?;
    }
    Ok(())
}

/// Fetches a record that was too big for Kinesis. `None` if retention, compaction or a deletion has taken it.
async fn resolve(client: &Client, pointer: &Envelope) -> wadi_client::Result<Option<Record>> {
    let offset = pointer.record.offset;
    let mut request = FetchRequest::one(&pointer.topic, pointer.partition, Position::Offset(offset));
    request.max_records = 1;
    let found = async {
        let fetched = client.fetch(&request).await?.remove(0).result?;
        let same_topic = client.offsets(&pointer.topic).await?.summary.id == pointer.topic_id;
        Ok::<_, wadi_client::Error>(fetched.records()?.into_iter().find(|record| same_topic && record.offset == offset))
    };
    match found.await {
        Err(error) if matches!(error.code, Code::OffsetOutOfRange | Code::UnknownTopic | Code::UnknownPartition) => {
            Ok(None)
        }
        found => found,
    }
}
