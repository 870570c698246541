//! A trigger's formats, and version 2 of a queue's. A fixture is never changed.

use wadi_api::Code;
use wadi_api::group::Start;
use wadi_api::queue::headers;
use wadi_api::trigger::Secret;
use wadi_core::format::{BODY, keys};
use wadi_sim::run;

use super::*;
use crate::fixture::{Stores, save};
use crate::queues::{receipts, receive, seen};
use crate::retries::{named, settle};

async fn populate() -> Stores {
    let (world, groups) = setup_at_level_2(1).await;
    fill(&groups, "t", [0], 5).await;
    create(&groups, "dlt", 1).await;
    let queue = named(&groups, "q", |it| (it.backoff_ms, it.dead_letter_topic) = (Some(7), Some("dlt".into()))).await;
    let held = receipts(&receive(&groups, &queue, 2).await);
    settle(&groups, &queue, |it| it.reject = held[..1].into()).await;
    groups.queues().redrive(&queue).await.unwrap();
    groups.log().delete_topic("dlt").await.unwrap();
    settle(&groups, &queue, |it| (it.reject, it.reason) = (held[1..].into(), Some("why".into()))).await;

    let secret = Secret(format!("whsec_{}", "A".repeat(32)));
    trigger(&groups, "hook", |it| (it.from, it.secret) = (Some(Start::Offset(1)), Some(secret))).await;
    let worker = Handler::new(async |_| failed("down")).serve(&world);
    sleep_ms(300).await;
    worker.abort();
    Stores::of(&world)
}

async fn check(stores: Stores) {
    let world = stores.open();
    let groups = instance(&world);
    create(&groups, "dlt", 1).await;
    sleep_ms(10_000).await;
    let queue = groups.queues().get("q").await.unwrap();
    assert_eq!((queue.status().backoff_ms, seen(&receive(&groups, &queue, 2).await)), (7, vec![(0, 1), (2, 1)]));
    assert_eq!(header(&read(&groups, "dlt").await[0][0], headers::ERROR).unwrap(), "why");
    assert_eq!(groups.queues().redrive(&queue).await.unwrap().redriven, 1);

    assert_eq!(triggers(&groups).get("hook").await.unwrap().secret, [0; 24]);
    assert_eq!(describe(&groups, "hook").await.last_error.unwrap().detail, "down");
    let handler = Handler::accepting();
    handler.serve(&world);
    sleep_ms(1_000).await;
    assert_eq!(handler.batches(), [[1, 2], [3, 4]]);
}

#[test]
fn level_2_opens() {
    run(check(serde_json::from_str(include_str!("../../fixtures/triggers-v1.json")).unwrap()));
}

#[test]
fn what_this_release_writes_of_triggers_opens() {
    let stores = run(populate());
    save(&stores);
    run(check(stores));
}

#[test]
fn a_setting_from_a_later_release_is_neither_disobeyed_nor_erased() {
    run(async {
        let (world, groups) = setup(1).await;
        fill(&groups, "t", [0], 1).await;
        trigger(&groups, "hook", |_| {}).await;
        let (known, key) = (triggers(&groups).get("hook").await.unwrap(), keys::trigger("hook"));
        let item = world.item(&key).unwrap();
        let mut body = item.bytes(BODY).unwrap().to_vec();
        let at = body.windows(7).position(|window| window == b"ordered").unwrap();
        body[at..at + 7].copy_from_slice(b"rate_ms");
        body.truncate(body.len() - 4);
        body.extend(wadi_api::batch::crc32c(&body).to_be_bytes());
        world.set_item(&key, item.with(BODY, bytes::Bytes::from(body)));

        let handler = Handler::accepting();
        handler.serve(&world);
        sleep_ms(1_000).await;
        assert_eq!(handler.sent().len(), 0);
        let altered = triggers(&groups).alter(&known, &options(|_| {}), &AllowedTargets::any(), |_| Ok(())).await;
        fails(altered, Code::Damaged, "newer release");
    });
}
