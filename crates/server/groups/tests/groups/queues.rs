use std::time::Duration;

use wadi_api::group::Start;
use wadi_api::produce::Append;
use wadi_api::queue::{Delivered, QueueSettings, Receive, Settle, Settled, headers};
use wadi_api::topic::{Cleanup, TopicSettings};
use wadi_api::{Code, Header, NewRecord, limits};
use wadi_groups::{Groups, Queue};
use wadi_sim::{Request, Verdict, run};

use crate::support::*;

pub async fn queue(groups: &Groups, change: impl FnOnce(&mut QueueSettings)) -> Queue {
    let mut settings = QueueSettings { topic: "t".into(), ..QueueSettings::default() };
    change(&mut settings);
    groups.queues().put("q", &settings, |_| Ok(())).await.unwrap().0
}

pub async fn receive(groups: &Groups, queue: &Queue, records: usize) -> Vec<Delivered> {
    groups.queues().receive(queue, &Receive { max_records: Some(records), ..Receive::default() }).await.unwrap()
}

pub fn receipts(records: &[Delivered]) -> Vec<String> {
    records.iter().map(|one| one.receipt.clone()).collect()
}

/// Each record's offset and delivery count.
pub fn seen(records: &[Delivered]) -> Vec<(u64, u8)> {
    records.iter().map(|one| (one.record.offset, one.deliveries)).collect()
}

fn accept(records: &[Delivered]) -> Settle {
    Settle { accept: receipts(records), ..Settle::default() }
}

fn reject(records: &[Delivered]) -> Settle {
    Settle { reject: receipts(records), ..Settle::default() }
}

async fn dead(groups: &Groups, topic: &str) -> Vec<(u64, String)> {
    let letters = read(groups, topic).await.concat();
    let origin =
        |letter| (header(letter, headers::OFFSET).unwrap().parse().unwrap(), header(letter, headers::REASON).unwrap());
    let mut origins: Vec<_> = letters.iter().map(origin).collect();
    origins.sort();
    origins
}

#[test]
fn workers_share_a_partition_and_finish_each_record_on_its_own() {
    run(async {
        let (_, groups) = setup(1).await;
        fill(&groups, "t", [0], 6).await;
        let queue = queue(&groups, |_| {}).await;
        let (first, second) = (receive(&groups, &queue, 4).await, receive(&groups, &queue, 4).await);
        assert_eq!(seen(&second), [(4, 1), (5, 1)]);
        sleep_ms(20_000).await;
        let [accept, release, reject, renew] = [0, 1, 2, 3].map(|at| receipts(&first[at..=at]));
        let settle = Settle { accept, release, reject, renew, lock_ms: None };
        assert_eq!(groups.queues().settle(&queue, &settle).await.unwrap(), Settled::default());
        let again = groups.queues().settle(&queue, &settle).await.unwrap();
        assert_eq!((again.lost, again.finished), (settle.release, [settle.accept, settle.reject].concat()));
        assert_eq!(seen(&receive(&groups, &queue, 9).await), [(1, 2)]);

        sleep_ms(10_000).await;
        assert_eq!(seen(&receive(&groups, &queue, 9).await), [(4, 2), (5, 2)]);
        assert_eq!(groups.queues().settle(&queue, &self::accept(&second)).await.unwrap().lost, receipts(&second));
        assert_eq!(dead(&groups, "q.dead").await, [(2, "rejected".into())]);
        let counts = groups.queues().describe(&queue).await.unwrap().partitions[0];
        assert_eq!((counts.offset, counts.waiting, counts.locked, counts.dying), (1, 0, 4, 0));
    });
}

#[test]
fn a_record_that_kills_its_worker_is_dead_lettered_alone_with_its_origin() {
    for max_deliveries in [2, 5] {
        run(async {
            let (_, groups) = setup(1).await;
            fill(&groups, "t", [0], 7).await;
            let own = Header { key: "trace".into(), value: Some("abc".into()) };
            let poison = NewRecord { headers: vec![own], ..NewRecord::new("poison").with_key("k") };
            groups.log().produce(&Append::records("t", [poison])).await.unwrap();
            fill(&groups, "t", [0], 12).await;
            let queue = queue(&groups, |settings| settings.max_deliveries = Some(max_deliveries)).await;
            let mut accepted = 0;
            while groups.queues().describe(&queue).await.unwrap().partitions[0].offset < 20 {
                let records = receive(&groups, &queue, 100).await;
                if records.iter().any(|one| text(&one.record) == "poison") {
                    sleep_ms(30_000).await;
                    continue;
                }
                groups.queues().settle(&queue, &accept(&records)).await.unwrap();
                accepted += records.len();
            }
            let letters = read(&groups, "q.dead").await.concat();
            assert_eq!((accepted, letters.len(), text(&letters[0])), (19, 1, "poison".into()));
            let keys = ["trace", headers::QUEUE, headers::TOPIC, headers::OFFSET, headers::DELIVERIES, headers::REASON];
            let expected = ["abc", "q", "t", "7", &max_deliveries.to_string(), "delivery_limit"];
            assert_eq!(keys.map(|key| header(&letters[0], key).unwrap()), expected);
        });
    }
}

#[test]
fn a_dead_letter_is_written_once_wherever_its_first_writer_stops() {
    for calls in 0..30 {
        run(async {
            let (world, groups) = setup(1).await;
            fill(&groups, "t", [0], 3).await;
            let queue = queue(&groups, |_| {}).await;
            let settle = reject(&receive(&groups, &queue, 3).await);
            let (victim, mut left) = (world.instance(), calls);
            let doomed = Groups::new(wadi_core::Log::new(victim.env(), Default::default()));
            world.hook(move |_| {
                left -= 1;
                if left == 0 {
                    victim.kill();
                }
                Verdict::Pass
            });
            world.env().until(world.now_ms() + 11_000, doomed.queues().settle(&queue, &settle)).await;
            groups.queues().settle(&queue, &settle).await.unwrap();
            assert_eq!(dead(&groups, "q.dead").await, [0, 1, 2].map(|offset| (offset, "rejected".to_string())));
            assert_eq!(groups.queues().describe(&queue).await.unwrap().partitions[0].offset, 3);
        });
    }
}

#[test]
fn a_dead_letter_topic_that_is_missing_or_refuses_a_record_loses_nothing_and_blocks_nothing() {
    run(async {
        let (_, groups) = setup(1).await;
        create(&groups, "dlt", 1).await;
        let queue = queue(&groups, |settings| settings.dead_letter_topic = Some("dlt".into())).await;
        let largest = NewRecord::new(vec![b'x'; limits::RECORD_BYTES - 1]).with_key("k");
        let records = [largest, NewRecord::new("no key"), NewRecord::new("fits").with_key("k"), NewRecord::new("good")];
        groups.log().produce(&Append::records("t", records)).await.unwrap();
        groups.log().delete_topic("dlt").await.unwrap();
        groups.queues().settle(&queue, &reject(&receive(&groups, &queue, 3).await)).await.unwrap();
        assert_eq!(seen(&receive(&groups, &queue, 9).await), [(3, 1)]);
        assert_eq!(groups.queues().describe(&queue).await.unwrap().partitions[0].dying, 3);

        let compact = TopicSettings { cleanup: Some(Cleanup::Compact), ..TopicSettings::default() };
        groups.log().create_topic("dlt", &compact).await.unwrap();
        sleep_ms(10_000).await;
        receive(&groups, &queue, 9).await;
        let letters = read(&groups, "dlt").await.concat();
        let omitted: Vec<_> = letters.iter().map(|letter| header(letter, headers::OMITTED)).collect();
        assert_eq!(omitted, [Some("too_large".into()), Some("invalid".into()), None]);
    });
}

#[test]
fn a_slow_dead_letter_topic_leaves_half_the_lock_of_records_delivered_meanwhile() {
    run(async {
        let (world, groups) = setup(1).await;
        fill(&groups, "t", [0], 1).await;
        let queue =
            queue(&groups, |settings| (settings.max_deliveries, settings.lock_ms) = (Some(1), Some(2_000))).await;
        receive(&groups, &queue, 1).await;
        fill(&groups, "t", [0], 1).await;
        sleep_ms(2_000).await;
        world.hook(|call| match call.request {
            Request::PutObject { .. } => Verdict::Delay(Duration::from_secs(60)),
            _ => Verdict::Pass,
        });
        let started_ms = world.now_ms();
        assert_eq!(seen(&receive(&groups, &queue, 9).await), [(1, 1)]);
        assert_eq!(world.now_ms() - started_ms, 1_000);
        assert_eq!(groups.queues().describe(&queue).await.unwrap().partitions[0].dying, 1);
    });
}

#[test]
fn records_that_do_not_fit_the_reply_are_not_charged_a_delivery() {
    run(async {
        let (_, groups) = setup(1).await;
        fill(&groups, "t", [0], 3).await;
        let queue = queue(&groups, |_| {}).await;
        let small = Receive { max_bytes: Some(1), ..Receive::default() };
        assert_eq!(seen(&groups.queues().receive(&queue, &small).await.unwrap()), [(0, 1)]);
        assert_eq!(seen(&receive(&groups, &queue, 9).await), [(1, 1), (2, 1)]);
    });
}

#[test]
fn a_lock_whose_write_seems_to_fail_is_recognised() {
    run(async {
        let (world, groups) = setup(1).await;
        fill(&groups, "t", [0], 4).await;
        let queue = queue(&groups, |_| {}).await;
        world.once(|call| matches!(call.request, Request::Write(_)), Verdict::FailAfter);
        let rival = async {
            sleep_ms(1).await;
            receive(&groups, &queue, 1).await
        };
        let (first, second) = tokio::join!(biased; receive(&groups, &queue, 2), rival);
        assert_eq!((seen(&first), seen(&second)), (vec![(0, 1), (1, 1)], vec![(2, 1)]));
    });
}

#[test]
fn a_waiting_receive_wakes_for_a_new_record_and_for_an_expired_lock() {
    run(async {
        let (world, groups) = setup(2).await;
        fill(&groups, "t", [1], 1).await;
        let queue = queue(&groups, |settings| (settings.from, settings.lock_ms) = (Start::Latest, Some(4_500))).await;
        let (waiting, started_ms) = (Receive { wait_ms: 20_000, ..Receive::default() }, world.now_ms());
        let write = async {
            world.env().clock.sleep(Duration::from_millis(2_500)).await;
            fill(&groups, "t", [1], 1).await;
        };
        let queues = groups.queues();
        assert_eq!(seen(&tokio::join!(biased; queues.receive(&queue, &waiting), write).0.unwrap()), [(1, 1)]);
        assert_eq!(seen(&groups.queues().receive(&queue, &waiting).await.unwrap()), [(1, 2)]);
        assert!((7_000..7_100).contains(&(world.now_ms() - started_ms)));
    });
}

#[test]
fn the_most_unfinished_records_fit_their_item_however_they_are_split() {
    run(async {
        let (_, groups) = setup(1).await;
        fill(&groups, "t", [0], limits::QUEUE_UNFINISHED as usize + 1).await;
        let queue = queue(&groups, |_| {}).await;
        for _ in 0..2 {
            let renew = receipts(&receive(&groups, &queue, limits::QUEUE_RECORDS).await).into_iter().step_by(2);
            let settle = Settle { renew: renew.collect(), lock_ms: Some(60_000), ..Settle::default() };
            assert_eq!(groups.queues().settle(&queue, &settle).await.unwrap(), Settled::default());
        }
        assert_eq!(receive(&groups, &queue, 1).await, []);
    });
}

#[test]
fn a_queue_follows_retention_and_starts_afresh_on_a_new_topic_or_under_a_reused_name() {
    run(async {
        let (_, groups) = setup(1).await;
        fill(&groups, "t", [0], 3).await;
        let first = queue(&groups, |_| {}).await;
        receive(&groups, &first, 1).await;
        groups.log().truncate("t", 0, 2).await.unwrap();
        sleep_ms(30_000).await;
        assert_eq!(seen(&receive(&groups, &first, 9).await), [(2, 1)]);
        groups.log().delete_topic("t").await.unwrap();
        create(&groups, "t", 1).await;
        fill(&groups, "t", [0], 1).await;
        assert_eq!(seen(&receive(&groups, &first, 9).await), [(0, 1)]);
        groups.queues().delete("q").await.unwrap();
        fails(groups.queues().get("q").await, Code::UnknownQueue, "\"q\"");
        assert_eq!(seen(&receive(&groups, &queue(&groups, |_| {}).await, 9).await), [(0, 1)]);
    });
}

#[test]
fn bad_settings_and_receipts_are_refused() {
    run(async {
        let (_, groups) = setup(1).await;
        let queue = queue(&groups, |_| {}).await;
        let cases: [(fn(&mut QueueSettings), _, _); 5] = [
            (|settings| settings.topic = "u".into(), Code::AlreadyExists, "reads \"t\""),
            (|settings| settings.lock_ms = Some(0), Code::Invalid, "lock_ms"),
            (|settings| settings.max_deliveries = Some(0), Code::Invalid, "max_deliveries"),
            (|settings| settings.dead_letter_topic = Some("t".into()), Code::Invalid, "cannot be the topic"),
            (|settings| settings.dead_letter_topic = Some("nope".into()), Code::UnknownTopic, "nope"),
        ];
        for (change, code, saying) in cases {
            let mut settings = QueueSettings { topic: "t".into(), ..QueueSettings::default() };
            change(&mut settings);
            fails(groups.queues().put("q", &settings, |_| Ok(())).await, code, saying);
        }
        let settle = |accept: &[&str]| Settle {
            accept: accept.iter().map(|one| one.to_string()).collect(),
            ..Settle::default()
        };
        fails(
            groups.queues().settle(&queue, &settle(&["0-0-00000000", "7"])).await,
            Code::Invalid,
            "accept[1] is not a receipt",
        );
        let far = format!("0-{}-00000000", u64::MAX);
        assert_eq!(groups.queues().settle(&queue, &settle(&[&far])).await.unwrap().lost, [far]);
    });
}
