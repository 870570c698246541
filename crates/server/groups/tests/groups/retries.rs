//! A queue's delays, backoff, reasons and redrives.

use wadi_api::queue::{Delivered, QueueOptions, SettleOptions, headers};
use wadi_api::{Code, limits};
use wadi_core::format::keys;
use wadi_groups::{Groups, Queue};
use wadi_sim::{Request, run};

use crate::queues::{queue, receipts, receive, seen};
use crate::support::*;

pub async fn settle(groups: &Groups, queue: &Queue, change: impl FnOnce(&mut SettleOptions)) {
    let mut options = SettleOptions::default();
    change(&mut options);
    assert_eq!(groups.queues().settle_with(queue, &options).await.unwrap(), Default::default());
}

pub async fn named(groups: &Groups, name: &str, change: impl FnOnce(&mut QueueOptions)) -> Queue {
    let mut options = QueueOptions::default();
    options.topic = "t".into();
    change(&mut options);
    groups.queues().put_with(name, &options, |_| Ok(())).await.unwrap().0
}

async fn reject_all(groups: &Groups, queue: &Queue) -> Vec<Delivered> {
    let records = receive(groups, queue, limits::QUEUE_RECORDS).await;
    settle(groups, queue, |it| it.reject = receipts(&records)).await;
    records
}

/// How many are unfinished, delayed and dead.
async fn backlog(groups: &Groups, queue: &Queue) -> [u64; 3] {
    let backlog = groups.queues().status(queue).await.unwrap().backlog.unwrap();
    [backlog.lag_records, backlog.delayed, backlog.dead_letters]
}

async fn redrive(groups: &Groups, queue: &Queue) -> (u64, u64, bool) {
    let counts = groups.queues().redrive(queue).await.unwrap();
    (counts.redriven, counts.expired, counts.more)
}

#[test]
fn a_released_record_waits_out_its_delay_and_its_receipt_is_spent() {
    run(async {
        let (_, groups) = setup_at_level_2(1).await;
        fill(&groups, "t", [0], 2).await;
        let queue = queue(&groups, |_| {}).await;
        let first = receive(&groups, &queue, 1).await;
        settle(&groups, &queue, |it| (it.release, it.delay_ms) = (receipts(&first), Some(5_000))).await;
        assert_eq!(backlog(&groups, &queue).await, [2, 1, 0]);
        let mut late = SettleOptions::default();
        late.accept = receipts(&first);
        assert_eq!(groups.queues().settle_with(&queue, &late).await.unwrap().lost, late.accept);
        late.accept = vec!["0-0-00000000".into()];
        assert_eq!(groups.queues().settle_with(&queue, &late).await.unwrap().lost, late.accept);
        (late.accept, late.delay_ms) = (Vec::new(), Some(u64::MAX));
        fails(groups.queues().settle_with(&queue, &late).await, Code::Invalid, "delay_ms must be");

        sleep_ms(4_900).await;
        assert_eq!(seen(&receive(&groups, &queue, 9).await), [(1, 1)]);
        sleep_ms(100).await;
        assert_eq!(seen(&receive(&groups, &queue, 9).await), [(0, 2)]);
        let listed = groups.queues().list(|_| true).await.unwrap();
        assert_eq!(listed[0].backlog.map(|it| (it.lag_ms, it.locked)), Some((5_000, 2)));
    });
}

#[test]
fn a_backoff_doubles_and_the_last_release_gives_its_reason() {
    run(async {
        let (world, groups) = setup_at_level_2(1).await;
        fill(&groups, "t", [0], 1).await;
        let queue = named(&groups, "q", |it| (it.backoff_ms, it.max_deliveries) = (Some(1_000), Some(4))).await;
        let mut times = Vec::new();
        while times.len() < 4 {
            let records = receive(&groups, &queue, 1).await;
            times.extend(records.first().map(|_| world.now_ms()));
            settle(&groups, &queue, |it| (it.release, it.reason) = (receipts(&records), Some("no mail".into()))).await;
            sleep_ms(10).await;
        }
        for (pair, most_ms) in times.windows(2).zip([1_000, 2_000, 4_000]) {
            assert!((most_ms / 2..=most_ms + 10).contains(&(pair[1] - pair[0])), "{times:?}");
        }
        let letter = &read(&groups, "q.dead").await[0][0];
        assert_eq!(
            [headers::REASON, headers::ERROR].map(|key| header(letter, key).unwrap()),
            ["delivery_limit", "no mail"]
        );
    });
}

#[test]
fn a_reason_outlasts_a_dead_letter_topic_that_is_missing() {
    run(async {
        let (_, groups) = setup_at_level_2(1).await;
        fill(&groups, "t", [0], 3).await;
        create(&groups, "dlt", 1).await;
        let queue = named(&groups, "q", |it| it.dead_letter_topic = Some("dlt".into())).await;
        groups.log().delete_topic("dlt").await.unwrap();
        for (record, reason) in receive(&groups, &queue, 3).await.chunks(1).zip([Some("a"), None, Some("c")]) {
            settle(&groups, &queue, |it| (it.reject, it.reason) = (receipts(record), reason.map(String::from))).await;
        }
        create(&groups, "dlt", 1).await;
        sleep_ms(10_000).await;
        receive(&groups, &queue, 1).await;
        let mut letters = read(&groups, "dlt").await.concat();
        letters.sort_by_key(text);
        let reasons: Vec<_> = letters.iter().map(|letter| header(letter, headers::ERROR)).collect();
        assert_eq!(reasons, [Some("a".into()), None, Some("c".into())]);
    });
}

#[test]
fn a_redrive_reaches_one_queue_and_its_records_can_die_again() {
    run(async {
        let (_, groups) = setup_at_level_2(2).await;
        fill(&groups, "t", 0..2, 2).await;
        create(&groups, "dlt", 2).await;
        let shared = |it: &mut QueueOptions| it.dead_letter_topic = Some("dlt".into());
        let (ours, other) = (named(&groups, "q", shared).await, named(&groups, "other", shared).await);
        reject_all(&groups, &other).await;
        for round in 1..=3 {
            let records = reject_all(&groups, &ours).await;
            assert_eq!(records.iter().map(|one| one.deliveries).collect::<Vec<_>>(), [1; 4]);
            assert_eq!(read(&groups, "dlt").await.concat().len(), 4 + 4 * round);
            assert_eq!(redrive(&groups, &ours).await, (4, 0, false));
            assert_eq!(redrive(&groups, &ours).await, (0, 0, false));
            assert_eq!(backlog(&groups, &ours).await, [4, 0, 0]);
        }
        assert_eq!(receive(&groups, &other, 9).await, []);
        assert_eq!(read(&groups, "t").await.concat().len(), 4);
    });
}

#[test]
fn a_redrive_counts_the_records_that_the_topic_has_lost() {
    run(async {
        let (_, groups) = setup_at_level_2(1).await;
        fill(&groups, "t", [0], 3).await;
        let queue = queue(&groups, |_| {}).await;
        reject_all(&groups, &queue).await;
        groups.log().truncate("t", 0, 2).await.unwrap();
        assert_eq!(redrive(&groups, &queue).await, (1, 2, false));
        assert_eq!(seen(&reject_all(&groups, &queue).await), [(2, 1)]);

        groups.log().delete_topic("t").await.unwrap();
        create(&groups, "t", 1).await;
        fill(&groups, "t", [0], 3).await;
        let fresh = receive(&groups, &queue, 9).await;
        settle(&groups, &queue, |it| it.accept = receipts(&fresh)).await;
        assert_eq!(redrive(&groups, &queue).await, (0, 1, false));
    });
}

#[test]
fn a_redrive_stops_when_the_queue_is_full_and_goes_on_later() {
    run(async {
        let (_, groups) = setup_at_level_2(1).await;
        fill(&groups, "t", [0], 12_000).await;
        let queue = queue(&groups, |_| {}).await;
        while !reject_all(&groups, &queue).await.is_empty() {}
        assert_eq!(redrive(&groups, &queue).await, (limits::QUEUE_UNFINISHED, 0, true));
        assert_eq!(redrive(&groups, &queue).await, (0, 0, true));
        let records = receive(&groups, &queue, 5_000).await;
        settle(&groups, &queue, |it| it.accept = receipts(&records)).await;
        assert_eq!(redrive(&groups, &queue).await, (2_000, 0, false));
        assert_eq!(backlog(&groups, &queue).await, [7_000, 0, 0]);
    });
}

#[test]
fn a_late_dead_letterer_does_not_finish_a_record_that_was_redriven() {
    run(async {
        let (world, groups) = setup_at_level_2(1).await;
        fill(&groups, "t", [0], 1).await;
        let queue = queue(&groups, |_| {}).await;
        let records = receive(&groups, &queue, 1).await;
        let (mut reads, slow, asked) = (0, instance(&world), queue.clone());
        let gate = world.hold(move |call| {
            let is_locks =
                matches!(&call.request, Request::Get(key, _) if key.pk.starts_with(&keys::all_locks(0).pk[..12]));
            reads += u32::from(is_locks);
            is_locks && reads == 2
        });
        let slow = tokio::spawn(async move { settle(&slow, &asked, |it| it.reject = receipts(&records)).await });
        gate.reached().await;
        assert_eq!(redrive(&groups, &queue).await, (0, 0, true), "its letter is not yet known to be written");
        sleep_ms(10_000).await;
        receive(&groups, &queue, 1).await;
        assert_eq!(redrive(&groups, &queue).await, (1, 0, false));
        gate.release();
        slow.await.unwrap();
        assert_eq!(seen(&receive(&groups, &queue, 1).await), [(0, 1)]);
    });
}

#[test]
fn what_an_older_release_could_not_read_waits_for_the_format_level() {
    run(async {
        let (_, groups) = setup(1).await;
        let (service, queue) = (groups.queues(), queue(&groups, |_| {}).await);
        let (mut options, mut settle) = (QueueOptions::default(), SettleOptions::default());
        (options.topic, options.backoff_ms, settle.reason) = ("t".into(), Some(1), Some("why".into()));
        fails(service.put_with("q", &options, |_| Ok(())).await, Code::Conflict, "format level 2");
        fails(service.settle_with(&queue, &settle).await, Code::Conflict, "format level 2");
        fails(service.redrive(&queue).await, Code::Conflict, "format level 2");
    });
}
