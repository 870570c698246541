use std::time::Duration;

use bytes::Bytes;
use wadi_api::Code;
use wadi_api::batch::crc32c;

use wadi_core::store::{Action, EXPIRES, Item, Key};
use wadi_sim::{Call, Faults, Verdict, run};

use crate::kinesis::Kinesis;
use crate::rig::{Rig, fanout, pass_ms, woken};

const DAY_MS: u64 = 24 * 60 * 60 * 1000;
/// The body of a cursor of format 1, at offsets 2 and 300.
const FORMAT_1: &[u8] = include_bytes!("../fixtures/cursor-1.bin");

fn cursors(rig: &Rig) -> Vec<(Key, Item)> {
    rig.world.items().into_iter().filter(|(key, _)| key.pk.starts_with("bridge#")).collect()
}

async fn rig_with_cursor(body: impl Into<Bytes>) -> Rig {
    let rig = Rig::with_topic(2, 1).await;
    rig.produce("t", 301, 1).await;
    let key = Key::new("bridge#stream", rig.log.topic("t").await.unwrap().id.to_string());
    rig.world.set_item(&key, Item::default().with("b", body.into()).with("term", 7));
    rig
}

#[test]
fn a_cursor_of_format_1_opens() {
    run(async {
        let rig = rig_with_cursor(FORMAT_1).await;
        rig.publish().await;
        let first = |partition| rig.envelopes("t").iter().find(|it| it.partition == partition).unwrap().record.offset;
        assert_eq!([0, 1].map(first), [2, 300]);
    });
}

#[test]
fn a_cursor_from_a_newer_release_stops_its_topic_and_is_kept() {
    run(async {
        let mut body = vec![2, 0];
        body.extend(crc32c(&body).to_be_bytes());
        let rig = rig_with_cursor(body).await;
        let before = cursors(&rig);
        let error = rig.run(woken("t")).await.failures.remove("t").unwrap();
        assert!(error.code == Code::Damaged && error.detail.contains("newer release"), "{error}");
        assert_eq!((cursors(&rig), rig.envelopes("t").len()), (before, 0));
    });
}

#[test]
fn a_cursor_lives_as_long_as_its_topic_however_idle_or_paused() {
    run(async {
        let rig = Rig::with_topic(1, 1).await;
        rig.world.set_faults(Faults { ttl_delay: Some(Duration::ZERO), ..Faults::none() });
        rig.produce("t", 3, 10).await;
        rig.publish().await;
        rig.alter("t", fanout(false)).await;
        for _ in 0..10 {
            pass_ms(10 * DAY_MS).await;
            rig.publish().await;
            assert!(cursors(&rig)[0].1.number(EXPIRES).unwrap() * 1000 > rig.world.now_ms() + 10 * DAY_MS as i64);
        }
        rig.alter("t", fanout(true)).await;
        rig.publish().await;
        assert_eq!(rig.assert_published("t").await, 0);

        rig.log.delete_topic("t").await.unwrap();
        rig.publish().await;
        assert_eq!(cursors(&rig), []);
    });
}

#[test]
fn each_stream_has_its_own_cursors() {
    run(async {
        let mut rig = Rig::with_topic(1, 1).await;
        rig.produce("t", 3, 10).await;
        rig.publish().await;
        rig.kinesis = Kinesis::new(2, 1);
        rig.kinesis.name = "another";
        rig.publish().await;
        rig.assert_published("t").await;
        assert_eq!(cursors(&rig).len(), 2);
    });
}

#[test]
fn writes_that_apply_twice_or_land_late_neither_lose_the_lease_nor_turn_the_cursor_back() {
    let late = Verdict::LandLate(Duration::from_secs(20));
    for (verdict, every) in [(Verdict::Repeat, 1), (Verdict::FailAfter, 2), (late, 2)] {
        run(async {
            let rig = Rig::with_topic(1, 1).await;
            rig.produce("t", 1, 10).await;
            let mut writes = 0;
            rig.world.hook(move |call: &Call| {
                // A late release would mend what a late save had done.
                let ours =
                    matches!(call.request.actions(), [Action::Put(_, item, _)] if item.number("renewed_ms").is_some());
                writes += usize::from(ours);
                if ours && (writes - 1) % every == 0 { verdict.clone() } else { Verdict::Pass }
            });
            tokio::join!(rig.publish(), rig.trickle("t", 15));
            assert_eq!(rig.assert_published("t").await, 0);
            pass_ms(60_000).await;
            rig.publish().await;
            assert_eq!(rig.assert_published("t").await, 0);
        });
    }
}
