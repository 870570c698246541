//! Members that are slow: what they keep, what they are told, and how much they are given.

use std::collections::BTreeSet;

use parking_lot::Mutex;
use wadi_api::group::Partitions;
use wadi_groups::Groups;
use wadi_sim::run;

use crate::support::*;

/// Its partition 1 is revoked, with a record in hand.
async fn revoked(groups: &Groups) -> Member {
    fill(groups, "t", 0..2, 1).await;
    let mut busy = Member::of(&["t"]).manual();
    busy.poll(groups).await;
    Member::of(&["t"]).with(|poll| poll.lease_ms = Some(600_000)).poll(groups).await;
    busy.with(|poll| poll.max_records = Some(0))
}

#[test]
fn a_member_that_heartbeats_keeps_a_revoked_partition_for_five_minutes_and_is_told_when_it_goes() {
    run(async {
        let (_, groups) = setup(2).await;
        let mut busy = revoked(&groups).await;
        for _ in 0..30 {
            busy.poll(&groups).await;
            assert_eq!((busy.owned("t"), &busy.lost), (vec![0, 1], &vec![]));
            sleep_ms(10_000).await;
        }
        // The first reply is lost.
        for mut member in [busy.clone(), busy] {
            member.poll(&groups).await;
            assert_eq!((member.owned("t"), &member.lost), (vec![0], &vec![1]));
            member.poll(&groups).await;
            assert_eq!(member.lost, [0; 0]);
        }
    });
}

#[test]
fn a_partition_that_was_committed_or_released_is_not_lost() {
    for commits in [true, false] {
        run(async {
            let (_, groups) = setup(2).await;
            let busy = revoked(&groups).await.with(|poll| match commits {
                true => poll.commit = None,
                false => poll.release = vec![Partitions { topic: "t".into(), partitions: vec![1] }],
            });
            for mut member in [busy.clone(), busy] {
                member.poll(&groups).await;
                assert_eq!((member.owned("t"), member.lost), (vec![0], vec![]));
            }
        });
    }
}

/// One poll of the manual's loop.
async fn poll_json(groups: &Groups, member: &mut Member) -> Vec<(u32, u64)> {
    member.take(groups.poll_for("g", &member.request, true).await.unwrap())
}

#[test]
fn a_json_poll_starts_small_and_grows_only_for_a_member_that_is_quick_with_a_full_reply() {
    run(async {
        let (_, groups) = setup(1).await;
        let (mut member, mut counts) = (Member::of(&["t"]), Vec::new());
        for _ in 0..3 {
            poll_json(&groups, &mut member).await;
        }
        fill(&groups, "t", [0], 3_000).await;
        for work_ms in [8_000, 0, 0, 0, 0, 0] {
            counts.push(poll_json(&groups, &mut member).await.len());
            sleep_ms(work_ms).await;
        }
        assert_eq!(counts, [100, 100, 200, 400, 500, 500]);
        assert_eq!(member.poll(&groups).await.len(), 1_200);
    });
}

#[test]
fn two_members_slower_than_their_lease_finish_with_few_repeats() {
    for (work_ms, max_records, most) in [(100, None, 400), (100, Some(1_000), 600), (3_000, None, 410)] {
        run(async {
            let (_, groups) = setup(2).await;
            fill(&groups, "t", 0..2, 100).await;
            let handled = Mutex::new(Vec::new());
            let work = async |delay_ms| {
                sleep_ms(delay_ms).await;
                let mut member = Member::of(&["t"])
                    .with(|poll| (poll.lease_ms, poll.max_records, poll.wait_ms) = (Some(2_000), max_records, 500));
                let mut in_hand = BTreeSet::new();
                while committed(&groups).await != [100, 100] {
                    let records = poll_json(&groups, &mut member).await;
                    assert!(!member.last.rejoined || in_hand.iter().eq(&member.lost));
                    in_hand = records.iter().map(|(partition, _)| *partition).collect();
                    sleep_ms(work_ms * records.len() as u64).await;
                    handled.lock().extend(records);
                    assert!(handled.lock().len() <= most, "{} handled", handled.lock().len());
                }
            };
            futures::join!(work(0), work(300));
            println!("{work_ms} ms a record, max_records {max_records:?}: {} handled", handled.lock().len());
            assert_eq!(BTreeSet::from_iter(handled.into_inner()).len(), 200);
        });
    }
}
