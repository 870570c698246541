//! What a release stored, or gave out, must work in every later one. A fixture is never changed.

use serde::{Deserialize, Serialize};
use wadi_api::Code;
use wadi_api::group::{Commit, Offset, Start};
use wadi_api::queue::Settle;
use wadi_api::transaction::Transaction;
use wadi_sim::{Request, run};

use crate::fixture::{Stores, save};
use crate::queues::{queue, receipts, receive, seen};
use crate::support::*;
use crate::{classic, transactions};

#[derive(Serialize, Deserialize)]
struct Fixture {
    #[serde(flatten)]
    stores: Stores,
    cursor: String,
    upload: String,
    receipt: String,
}

/// Writes one of everything, each field of it in use.
async fn populate() -> Fixture {
    let (world, groups) = setup(2).await;
    fill(&groups, "t", 0..2, 5).await;
    let mut member = Member::of(&["t"]).manual();
    member.poll(&groups).await;
    member.request.commit = Some(vec![Offset::new("t", 0, 2)]);
    member.poll(&groups).await;
    Member::of(&["t"]).poll(&groups).await;
    let gate = world.hold(|call| matches!(call.request, Request::Transact(_)));
    let joiner = instance(&world);
    tokio::spawn(async move { Member::of(&["t"]).with(|poll| poll.from = Start::Timestamp(7)).poll(&joiner).await });
    gate.reached().await;

    groups.put_classic("kafka", &classic::state(0, 3)).await.unwrap();
    groups.classic_heartbeat("kafka", "kafka #1").await.unwrap();
    groups.commit("kafka", &classic::commit(Some(3), 4)).await.unwrap();
    let upload =
        groups.transactions().stage(transactions::id("x"), &transactions::to(&["t"], "staged")).await.unwrap().upload;

    create(&groups, "dlt", 1).await;
    groups.log().truncate("t", 1, 5).await.unwrap();
    let queue = queue(&groups, |it| (it.from, it.dead_letter_topic) = (Start::Offset(1), Some("dlt".into()))).await;
    groups.log().delete_topic("dlt").await.unwrap();
    let mut held = receipts(&receive(&groups, &queue, 3).await);
    let settle = Settle { release: held.split_off(2), reject: held.split_off(1), ..Settle::default() };
    groups.queues().settle(&queue, &settle).await.unwrap();

    Fixture { stores: Stores::of(&world), cursor: member.last.cursor, upload, receipt: held.remove(0) }
}

async fn check(fixture: Fixture) {
    let groups = instance(&fixture.stores.open());

    assert_eq!(committed(&groups).await, [2, 0]);
    assert!(groups.describe("g").await.unwrap().rebalancing);
    groups.commit("g", &Commit { cursor: Some(fixture.cursor), ..Commit::default() }).await.unwrap();
    assert_eq!(committed(&groups).await, [5, 5]);
    Member::of(&["t"]).poll(&groups).await;
    assert_eq!(groups.describe("g").await.unwrap().members.len(), 4);

    let state = groups.classic("kafka").await.unwrap().state;
    assert_eq!(state, classic::state(state.version, 3));
    assert_eq!(Some(groups.offsets("kafka").await.unwrap()), classic::commit(None, 4).offsets);
    fails(groups.commit("kafka", &classic::commit(Some(2), 0)).await, Code::Fenced, "generation");

    let queue = groups.queues().get("q").await.unwrap();
    let counts = groups.queues().describe(&queue).await.unwrap().partitions[0];
    assert_eq!((counts.offset, counts.waiting, counts.locked, counts.dying), (1, 2, 1, 1));
    let settled = groups.queues().settle(&queue, &Settle { accept: vec![fixture.receipt], ..Settle::default() }).await;
    assert_eq!(settled.unwrap(), Default::default());
    assert_eq!(seen(&receive(&groups, &queue, 9).await), [(3, 2), (4, 1)]);

    let transaction = Transaction { uploads: vec![fixture.upload], ..Transaction::default() };
    let reply = transactions::commit(&groups, transactions::id("x"), &transaction).await.unwrap();
    assert_eq!(reply.batches[0].base_offset, 5);
}

#[test]
fn version_1_opens() {
    run(check(serde_json::from_str(include_str!("../fixtures/groups-v1.json")).unwrap()));
}

/// With `WADI_WRITE_FIXTURE=PATH`, this also saves a new format's fixture.
#[test]
fn what_this_release_writes_opens() {
    let fixture = run(populate());
    save(&fixture);
    run(check(fixture));
}
