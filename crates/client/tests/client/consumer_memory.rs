use wadi_api::batch::{BatchBuilder, Compression};
use wadi_api::produce::{Payload, RoutedBatch};
use wadi_api::{Header, NewRecord};
use wadi_client::{ConsumerOptions, Position};
use wadi_sim::run;

use crate::network::Network;

#[test]
fn a_poll_stops_inside_a_batch_of_tiny_records_or_empty_headers() {
    for (count, headers, most) in [(50_000, 0, 10_000), (200, 1_000, 20)] {
        run(async {
            let network = Network::with_topic(1).await;
            let headers = vec![Header { key: String::new(), value: None }; headers];
            let (record, mut builder) = (NewRecord { headers, ..NewRecord::default() }, BatchBuilder::default());
            (0..count).for_each(|_| builder.push_new(&record, 0));
            let batches = vec![RoutedBatch::new("t", 0, builder.finish(Compression::Zstd).unwrap())];
            network.admin().append(&Payload::Batches { producer: None, batches }.into()).await.unwrap();

            let mut consumer = network.client().consumer(ConsumerOptions::default().stop_at_end(true));
            consumer.subscribe("t", Position::Offset(3)).await.unwrap();
            let mut next = 3;
            while !consumer.is_finished() {
                let records = consumer.poll().await.unwrap();
                assert!(records.len() <= most, "one poll holds {} records", records.len());
                assert!(records.iter().zip(next..).all(|(consumed, offset)| consumed.record.offset == offset));
                next += records.len() as u64;
                assert_eq!(consumer.position("t", 0), Some(next));
            }
            assert_eq!(next, count);
        });
    }
}
