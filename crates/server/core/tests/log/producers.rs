use futures::future::join_all;
use wadi_api::produce::StartProducer;
use wadi_api::topic::AlterOptions;
use wadi_api::{Code, Written};
use wadi_core::format::{Command, Rules};
use wadi_core::journal::TicketConditions;
use wadi_sim::{Latency, Verdict, run};

use super::*;

const PRODUCER: ProducerId = ProducerId { id: 7, epoch: 0 };

async fn offset_of(log: &Log, append: &Append) -> Result<u64, Code> {
    log.produce(append).await.map(|reply| reply.batches[0].base_offset).map_err(|error| error.code)
}

#[test]
fn the_last_five_batches_get_their_first_offsets_from_any_instance() {
    run(async {
        let (world, log) = setup("{}").await;
        for sequence in 0..6 {
            assert_eq!(offset_of(&log, &sequenced(PRODUCER, sequence, "v")).await, Ok(sequence.into()));
        }
        assert_eq!(offset_of(&instance(&world), &sequenced(PRODUCER, 1, "v")).await, Ok(1));
        let forgotten = log.produce(&sequenced(PRODUCER, 0, "v")).await.unwrap_err();
        assert_eq!((forgotten.code, forgotten.written), (Code::SequenceTooOld, Some(Written::Maybe)));
        assert_eq!(offset_of(&log, &sequenced(PRODUCER, 9, "v")).await, Err(Code::OutOfOrderSequence));
        assert_eq!(offset_of(&log, &sequenced(ProducerId::unnamed(8), 1, "v")).await, Err(Code::UnknownProducer));
        assert_eq!(values(&log, "t", 0).await.len(), 6);
    });
}

#[test]
fn pipelined_requests_land_in_order_with_one_upload_and_one_slot_each() {
    run(async {
        let (world, log) = setup("{}").await;
        world.set_latency(Latency::aws());
        let (world, before) = (&world, world.usage());
        let send = |sequence: u32| async move {
            offset_of(&instance(world), &sequenced(PRODUCER, sequence, &sequence.to_string())).await
        };
        assert_eq!(join_all((0..5).rev().map(send)).await, [Ok(4), Ok(3), Ok(2), Ok(1), Ok(0)]);
        let used = world.usage() - before;
        assert_eq!((used.standard.puts, used.table.updates), (5, 5));
        assert_eq!(values(&log, "t", 0).await, ["0", "1", "2", "3", "4"]);
    });
}

#[test]
fn a_named_producer_that_starts_again_fences_even_a_request_in_flight() {
    run(async {
        let (world, log) = setup("{}").await;
        let start = StartProducer { name: Some("p".into()), topics: vec!["t".into()], ..Default::default() };
        let old = log.start_producer(&start).await.unwrap();
        let upload = world.hold(|call| call.request.bucket().is_some());
        let stalled = tokio::spawn({
            let log = instance(&world);
            async move { offset_of(&log, &sequenced(old, 0, "old")).await }
        });
        upload.reached().await;
        let new = log.start_producer(&start).await.unwrap();
        upload.release();
        assert_eq!(stalled.await.unwrap(), Err(Code::Fenced));
        assert_eq!(offset_of(&log, &sequenced(new, 0, "new")).await, Ok(0));

        log.start_producer(&StartProducer { topics: Vec::new(), ..start }).await.unwrap();
        assert_eq!(offset_of(&log, &sequenced(new, 1, "late")).await, Err(Code::Fenced));
    });
}

#[test]
fn renewing_an_epoch_survives_a_lost_reply_but_not_a_successor() {
    run(async {
        let (world, log) = setup("{}").await;
        let start = |current_epoch| StartProducer { name: Some("p".into()), current_epoch, ..Default::default() };
        let first = log.start_producer(&start(None)).await.unwrap().epoch;
        world.once(|call| call.request.is_write(), Verdict::FailAfter);
        assert_eq!(log.start_producer(&start(Some(first))).await.unwrap().epoch, first + 1);
        log.start_producer(&start(None)).await.unwrap();
        for stale in [first, first + 1] {
            assert_eq!(log.start_producer(&start(Some(stale))).await.unwrap_err().code, Code::Fenced);
        }
    });
}

#[test]
fn after_growth_a_repeat_is_answered_and_a_new_batch_is_sent_back() {
    run(async {
        let (world, log) = setup("{}").await;
        let routing_version = Some(log.topic("t").await.unwrap().routing_version);
        let by_old_count = |sequence| {
            let batch = RoutedBatch { sequence: Some(sequence), routing_version, ..routed(0, &[to(0, "v")]) };
            Append::from(Payload::Batches { producer: Some(PRODUCER), batches: vec![batch] })
        };
        log.produce(&by_old_count(0)).await.unwrap();
        instance(&world).alter_topic("t", &settings(r#"{"partitions": 2}"#), AlterOptions::default()).await.unwrap();
        assert_eq!(offset_of(&log, &by_old_count(0)).await, Ok(0));
        let error = log.produce(&by_old_count(1)).await.unwrap_err();
        assert_eq!((error.code, error.written), (Code::StaleRouting, Some(Written::No)));
    });
}

#[test]
fn producer_state_is_capped_and_expires_by_the_journals_own_rules() {
    run(async {
        let (world, log) = setup("{}").await;
        let journal = log.journal(log.topic("t").await.unwrap().journal_of(0));
        let rules = Command::SetRules(Rules { sequences_max: 200, producer_expiry_ms: 86_400_000 });
        journal.commit(vec![rules], &TicketConditions::default(), log.deadline_ms()).await.unwrap();
        for id in 0..260 {
            log.env().sleep_ms(1).await;
            log.produce(&sequenced(ProducerId::unnamed(id), 0, "v")).await.unwrap();
        }
        // So many producers put the checkpoint's state in an object.
        assert!(world.objects(wadi_sim::Bucket::Standard).keys().any(|key| key.starts_with("state/")));
        let cold = instance(&world);
        assert_eq!(offset_of(&cold, &sequenced(ProducerId::unnamed(0), 1, "v")).await, Err(Code::UnknownProducer));
        assert_eq!(offset_of(&cold, &sequenced(ProducerId::unnamed(200), 0, "v")).await, Ok(200));
        log.env().sleep_ms(2 * 86_400_000).await;
        log.produce(&one("time passes")).await.unwrap();
        assert_eq!(offset_of(&cold, &sequenced(ProducerId::unnamed(200), 1, "v")).await, Err(Code::UnknownProducer));
    });
}

#[test]
fn a_start_that_lands_late_does_not_fence_its_own_producer() {
    run(async {
        let (world, log) = setup("{}").await;
        world.once(|call| call.request.is_write(), Verdict::LandLate(std::time::Duration::from_secs(1)));
        let producer =
            log.start_producer(&StartProducer { name: Some("p".into()), ..Default::default() }).await.unwrap();
        log.env().sleep_ms(5_000).await;
        assert_eq!(offset_of(&log, &sequenced(producer, 0, "v")).await, Ok(0));
    });
}
