use async_trait::async_trait;
use aws_sdk_kinesis::primitives::Blob;
use aws_sdk_kinesis::types::{PutRecordsRequestEntry, PutRecordsResultEntry};
use wadi_api::{Error, Result};
use wadi_fanout::stream::{Entry, Sink};

use crate::Kinesis;

#[async_trait]
impl Sink for Kinesis {
    fn name(&self) -> &str {
        &self.name
    }

    async fn put(&self, entries: Vec<Entry>) -> Result<Vec<Result<()>>> {
        let count = entries.len();
        let record = |Entry { route, data }| {
            let record = PutRecordsRequestEntry::builder().data(Blob::new(data)).partition_key(route.partition_key);
            record.explicit_hash_key(route.hash_key.to_string()).build().expect("the required fields are set")
        };
        let call = self.client.put_records().set_stream_name(self.given_name()).set_stream_arn(self.given_arn.clone());
        let reply = call.set_records(Some(entries.into_iter().map(record).collect())).send().await;
        let results = reply.map_err(|error| self.failed("PutRecords", &error))?.records;
        if results.len() != count {
            return Err(Error::unavailable(format!("PutRecords gave {} results for {count} records", results.len())));
        }
        // Only a sequence number shows that a record is in the stream.
        let outcome = |result: &PutRecordsResultEntry| match (result.error_code(), result.sequence_number()) {
            (None, Some(_)) => Ok(()),
            (code, _) => Err(self.refused("PutRecords", code.unwrap_or(""), result.error_message().unwrap_or(""))),
        };
        Ok(results.iter().map(outcome).collect())
    }
}
