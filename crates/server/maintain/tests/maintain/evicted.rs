//! Resends from producers that a journal's state has evicted.

use wadi_api::batch::{BatchBuilder, Compression};
use wadi_api::produce::{Append, Payload, ProducerId, RoutedBatch};
use wadi_api::{Code, Result, Written};
use wadi_core::Log;
use wadi_core::format::{Command, Rules, Stored};
use wadi_core::journal::Evicted;
use wadi_sim::run;

use crate::stack::*;

const MINE: ProducerId = ProducerId { id: 1 << 40, epoch: 0 };

/// A batch of one record for each partition and sequence.
fn append(producer: ProducerId, batches: &[(u32, u32)], routing_version: Option<u64>) -> Append {
    let batch = |&(partition, sequence): &(u32, u32)| {
        let mut builder = BatchBuilder::default();
        builder.push_new(&to(partition, if producer.id == MINE.id { "mine" } else { "other" }), 0);
        let routed = RoutedBatch::new("t", partition, builder.finish(Compression::None).unwrap());
        RoutedBatch { sequence: Some(sequence), routing_version, ..routed }
    };
    Payload::Batches { producer: Some(producer), batches: batches.iter().map(batch).collect() }.into()
}

async fn send(log: &Log, batches: &[(u32, u32)]) -> Result<Vec<u64>> {
    Ok(log.produce(&append(MINE, batches, None)).await?.batches.iter().map(|ack| ack.base_offset).collect())
}

async fn forgetful() -> Stack {
    let stack = Stack::new(r#"{"partitions": 4}"#).await;
    let rules = Command::SetRules(Rules { sequences_max: 8, ..Rules::default() });
    stack.log.journal(stack.journal().await).commit(vec![rules], &Default::default(), i64::MAX).await.unwrap();
    stack
}

async fn crowd(stack: &Stack, ids: std::ops::Range<u64>) {
    for id in ids {
        sleep(1).await;
        stack.log.produce(&append(ProducerId::unnamed(id), &[(3, 0)], None)).await.unwrap();
    }
}

#[test]
fn a_resend_gets_its_first_answer_wherever_the_eviction_is_recorded() {
    // In the instance's memory, behind a checkpoint, in the table, and there with the slots gone.
    for (others, rest_ms) in [(10, 0), (300, 0), (10, GRACE_MS), (10, 4 * HOUR_MS)] {
        run(async {
            let stack = forgetful().await;
            assert_eq!(send(&stack.log, &[(0, 0), (1, 0)]).await.unwrap(), [0, 0]);
            assert_eq!(send(&stack.log, &[(0, 1)]).await.unwrap(), [1]);
            crowd(&stack, 0..others).await;
            stack.maintain_for(rest_ms).await;
            for log in [stack.log.clone(), stack.cold()] {
                assert_eq!(send(&log, &[(0, 0), (1, 0)]).await.unwrap(), [0, 0]);
                assert_eq!(send(&log, &[(0, 1)]).await.unwrap(), [1]);
                let stale = log.produce(&append(MINE, &[(0, 1)], Some(1))).await.unwrap();
                assert_eq!(stale.batches[0].base_offset, 1);
                for partly_written in [[(0, 0), (2, 0)], [(0, 1), (1, 1)]] {
                    assert_eq!(send(&log, &partly_written).await.unwrap_err().written, Some(Written::Maybe));
                }
                let unwritten = send(&log, &[(0, 2)]).await.unwrap_err();
                assert_eq!((unwritten.code, unwritten.written), (Code::UnknownProducer, Some(Written::No)));
            }
            // What is really new is taken: another partition, and the next epoch.
            assert_eq!(send(&stack.cold(), &[(2, 0)]).await.unwrap(), [0]);
            stack.cold().produce(&append(ProducerId { epoch: 1, ..MINE }, &[(0, 0)], None)).await.unwrap();
            assert_eq!((stack.values(0).await.len(), stack.values(1).await.len()), (3, 1));
        });
    }
}

#[test]
fn a_copy_that_stalls_while_another_lands_and_is_evicted_is_not_written() {
    run(async {
        let stack = forgetful().await;
        crowd(&stack, 0..1).await;
        let gate = stack.world.hold(|call| call.request.is_write() && call.request.subject().starts_with("head#"));
        let cold = stack.cold();
        let stalled = tokio::spawn(async move { send(&cold, &[(0, 0)]).await });
        gate.reached().await;
        assert_eq!(send(&stack.log, &[(0, 0)]).await.unwrap(), [0]);
        crowd(&stack, 1..20).await;
        gate.release();
        assert_eq!(stalled.await.unwrap().unwrap(), [0]);
        assert_eq!(stack.values(0).await, ["mine"]);
    });
}

#[test]
fn version_1_of_an_eviction_opens() {
    run(async {
        let stack = forgetful().await;
        send(&stack.log, &[(0, 0), (1, 0)]).await.unwrap();
        crowd(&stack, 0..7).await;
        stack.merge().await;
        let (key, item) = stack.world.items().into_iter().find(|(key, _)| key.pk.starts_with("evicted#")).unwrap();

        let fixture = Evicted::open(include_bytes!("../fixtures/evicted-1.bin"), "the fixture").unwrap();
        assert_eq!((fixture.producer, &fixture), (MINE, &Evicted::from_item(&key, &item).unwrap()));
    });
}
