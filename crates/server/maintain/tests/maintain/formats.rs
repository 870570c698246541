//! What a release stored must open in every later one. A fixture is never changed; a new format adds another.

use wadi_core::format::{Stored, keys};
use wadi_maintain::format::Sweeps;
use wadi_sim::{World, run};

use crate::stack::*;

/// Leaves maintenance in the middle of everything: a merge, a GC task, a tombstone's delay and each mark's wait.
async fn populate() -> World {
    let stack =
        Stack::new(r#"{"partitions": 2, "cleanup": "compact", "partition_map": {"a": 0, "b": 0, "c": 1, "d": 1}}"#)
            .await;
    let record = |partition, key, value| keyed(key, value).with_partition(partition);
    stack.produce([record(0, "a", Some("old")), record(0, "b", Some("old")), record(1, "c", Some("other"))]).await;
    stack.merge().await;
    stack.produce(["superseded", "superseded", "new"].map(|value| record(0, "a", Some(value)))).await;
    stack.produce([record(0, "b", None)]).await;
    stack.maintain_for(GRACE_MS * 3 / 2).await;
    stack.produce([record(1, "d", Some("last"))]).await;
    sleep(GRACE_MS / 2).await;
    let (gate, pass) = (stack.world.hold(puts("checkpoint#")), stack.start_pass());
    gate.reached().await;
    pass.abort();
    stack.world
}

async fn check_contents(dump: &str) {
    let stack = Stack::on(World::load(dump).await);
    assert!(
        ["maintain-manifest#", "maintain-review#", "maintain-compaction#"].iter().all(|kind| stack.items(kind) > 0)
    );
    Sweeps::from_item(&keys::sweeps(), &stack.world.item(&keys::sweeps()).unwrap()).unwrap();
    assert!(wadi_maintain::check(&stack.log).await.unwrap().is_clean());
    assert_eq!([stack.values(0).await, stack.values(1).await], [["new", "-"], ["other", "last"]]);
    assert_eq!(stack.pass().await.slots_merged, 1);
    sleep(DAY_MS).await;
    stack.come_to_rest().await;
    assert_eq!(Vec::from_iter(stack.stored_values()), ["last", "new", "other"]);
}

#[test]
fn version_1_opens_and_its_work_is_taken_up() {
    run(check_contents(include_str!("../fixtures/maintain-v1.json")));
}

/// To keep a fixture of a new format, name its file in `WADI_WRITE_FIXTURE`.
#[test]
fn what_this_release_writes_opens_and_its_work_is_taken_up() {
    run(check_contents(&run(async { populate().await.dump() })));
}
