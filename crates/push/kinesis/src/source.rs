use async_trait::async_trait;
use aws_sdk_kinesis::types::{
    ConsumerStatus, ShardIteratorType, StartingPosition, StreamDescriptionSummary, SubscribeToShardEvent,
    SubscribeToShardEventStream,
};
use futures::StreamExt;
use wadi_api::{Code, Error, Result};
use wadi_fanout::stream::{Event, Registration, Shard, Source, Start, Subscription};

use crate::Kinesis;

impl Kinesis {
    pub(crate) async fn summary(&self) -> Result<StreamDescriptionSummary> {
        let call = self.client.describe_stream_summary();
        let reply = call.set_stream_name(self.given_name()).set_stream_arn(self.given_arn.clone()).send().await;
        let reply = reply.map_err(|error| self.failed("DescribeStreamSummary", &error))?;
        reply.stream_description_summary.ok_or_else(|| Error::unavailable("DescribeStreamSummary gave no summary"))
    }

    async fn arn(&self) -> Result<&str> {
        match &self.given_arn {
            Some(arn) => Ok(arn),
            None => Ok(self.found_arn.get_or_try_init(async || self.summary().await.map(|it| it.stream_arn)).await?),
        }
    }
}

#[async_trait]
impl Source for Kinesis {
    fn name(&self) -> &str {
        &self.name
    }

    async fn registration(&self, consumer: &str) -> Result<Registration> {
        let call = self.client.describe_stream_consumer().stream_arn(self.arn().await?).consumer_name(consumer);
        let reply = call.send().await.map_err(|error| self.failed("DescribeStreamConsumer", &error));
        match reply.map(|reply| reply.consumer_description.filter(|it| it.consumer_status == ConsumerStatus::Active)) {
            Ok(Some(active)) => Ok(Registration::Active(active.consumer_arn)),
            Ok(None) => Ok(Registration::Changing),
            Err(error) if error.code == Code::NotFound => Ok(Registration::Absent),
            Err(error) => Err(error),
        }
    }

    async fn register(&self, consumer: &str) -> Result<()> {
        let call = self.client.register_stream_consumer().stream_arn(self.arn().await?).consumer_name(consumer);
        call.send().await.map(drop).map_err(|error| self.failed("RegisterStreamConsumer", &error))
    }

    async fn consumer_count(&self) -> Result<u32> {
        Ok(self.summary().await?.consumer_count.unwrap_or(0).max(0) as u32)
    }

    async fn shards(&self) -> Result<Vec<Shard>> {
        let mut call = self.client.list_shards().set_stream_name(self.given_name());
        let mut shards = Vec::new();
        loop {
            let page = call.set_stream_arn(self.given_arn.clone()).send().await;
            let page = page.map_err(|error| self.failed("ListShards", &error))?;
            shards.extend(page.shards.into_iter().flatten().map(|shard| Shard {
                closed: shard.sequence_number_range.is_some_and(|range| range.ending_sequence_number.is_some()),
                parents: shard.parent_shard_id.into_iter().chain(shard.adjacent_parent_shard_id).collect(),
                id: shard.shard_id,
            }));
            let Some(token) = page.next_token else { return Ok(shards) };
            // A token must not come with the stream's name.
            call = self.client.list_shards().next_token(token);
        }
    }

    async fn subscribe(&self, consumer_arn: &str, shard: &str, start: Start) -> Result<Subscription> {
        let position = StartingPosition::builder();
        let position = match start {
            Start::Latest => position.r#type(ShardIteratorType::Latest),
            Start::Oldest => position.r#type(ShardIteratorType::TrimHorizon),
            Start::After(number) => position.r#type(ShardIteratorType::AfterSequenceNumber).sequence_number(number),
        };
        let call = self.client.subscribe_to_shard().consumer_arn(consumer_arn).shard_id(shard);
        let reply = call.starting_position(position.build().expect("the type is set")).send().await;
        let events = reply.map_err(|error| self.failed("SubscribeToShard", &error))?.event_stream;
        let events = futures::stream::try_unfold((self.clone(), events), async |(kinesis, mut events)| {
            loop {
                match events.recv().await.map_err(|error| kinesis.failed("SubscribeToShard", &error))? {
                    Some(SubscribeToShardEventStream::SubscribeToShardEvent(event)) => {
                        return Ok(Some((convert(event), (kinesis, events))));
                    }
                    Some(_) => {}
                    None => return Ok(None),
                }
            }
        });
        Ok(events.boxed())
    }
}

fn convert(event: SubscribeToShardEvent) -> Event {
    let children = event.child_shards.into_iter().flatten();
    let children = children.map(|child| Shard { id: child.shard_id, parents: child.parent_shards, closed: false });
    Event {
        records: event.records.into_iter().map(|record| record.data.into_inner().into()).collect(),
        // The SDK turns the null at a shard's end into an empty string.
        continuation: Some(event.continuation_sequence_number).filter(|number| !number.is_empty()),
        children: children.collect(),
    }
}
