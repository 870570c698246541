//! Commits that would skip records, and late copies of commits, resets and joins.

use wadi_api::Code;
use wadi_api::group::{Commit, Offset, Partitions, Reset, Start};
use wadi_api::transaction::Transaction;
use wadi_core::format::keys;
use wadi_sim::run;

use crate::support::*;
use crate::{classic, transactions};

pub fn commit(topic: &str, partition: u32, offset: u64) -> Commit {
    Commit { offsets: Some(vec![Offset::new(topic, partition, offset)]), ..Commit::default() }
}

pub fn forget(topic: &str) -> Commit {
    Commit { forget: vec![Partitions { topic: topic.into(), partitions: vec![0] }], ..Commit::default() }
}

pub fn reset(topic: &str, offset: u64) -> Reset {
    Reset { to: Start::Offset(offset), topic: Some(topic.into()), partitions: Some(vec![0]), dry_run: false }
}

#[test]
fn a_commit_past_the_end_is_refused_and_one_up_to_an_end_that_is_news_is_not() {
    run(async {
        let (world, groups) = setup(1).await;
        fill(&groups, "t", [0], 3).await;
        fails(groups.commit("g", &commit("t", 0, 4)).await, Code::OffsetOutOfRange, "past the end");
        let within = Transaction { commit: Some(("g".into(), commit("t", 0, 4))), ..Transaction::default() };
        fails(transactions::commit(&groups, transactions::id("x"), &within).await, Code::OffsetOutOfRange, "past");
        fill(&instance(&world), "t", [0], 1).await;
        groups.commit("g", &commit("t", 0, 4)).await.unwrap();
    });
}

#[test]
fn an_offset_that_was_stored_past_the_end_counts_as_none() {
    run(async {
        // Worlds of one seed give their topics one id.
        let ((longer, earlier), (world, groups)) = (setup(1).await, setup(1).await);
        fill(&earlier, "t", [0], 9).await;
        earlier.commit("g", &commit("t", 0, 9)).await.unwrap();
        world.set_item(&keys::roster("g"), longer.item(&keys::roster("g")).unwrap());
        fill(&groups, "t", [0], 2).await;
        assert_eq!(committed(&groups).await, [0; 0]);
        assert_eq!(groups.describe("g").await.unwrap().partitions[0].lag_records, 2);
        assert_eq!(Member::of(&["t"]).poll(&groups).await, [(0, 0), (0, 1)]);
    });
}

#[test]
fn no_late_commit_forget_or_reset_undoes_a_newer_one_even_if_that_changed_nothing() {
    for (late, newer) in (0..4).flat_map(|late| (0..4).map(move |newer| (late, newer))) {
        run(async {
            let (_, groups) = setup(1).await;
            fill(&groups, "t", [0], 9).await;
            let (_, seen) = groups.commit_if("g", &commit("t", 0, 1), Some(0)).await.unwrap();
            let send = async |kind, offset| match kind {
                0 => groups.commit_if("g", &commit("t", 0, offset), Some(seen)).await.map(drop),
                1 => groups.commit_if("g", &commit("t", 0, 1), Some(seen)).await.map(drop),
                2 => groups.commit_if("g", &forget("t"), Some(seen)).await.map(drop),
                _ => groups.reset_if("g", &reset("t", offset), Some(seen)).await.map(drop),
            };
            send(newer, 5).await.unwrap();
            fails(send(late, 7).await, Code::OffsetMismatch, "since version");
            assert_eq!(committed(&groups).await, [&[5][..], &[1], &[], &[5]][newer]);
        });
    }
}

#[test]
fn only_the_named_partitions_count_unless_another_kind_of_writer_came_between() {
    run(async {
        let (world, groups) = setup(2).await;
        fill(&groups, "t", 0..2, 9).await;
        let send = async |partition, offset, seen| {
            let commit = Commit { generation: Some(1), ..commit("t", partition, offset) };
            groups.commit_if("g", &commit, Some(seen)).await.map(|(_, version)| version)
        };
        groups.put_classic("g", &classic::state(0, 1)).await.unwrap();
        fails(send(0, 1, 0).await, Code::OffsetMismatch, "is at 1");
        fails(send(0, 1, 2).await, Code::OffsetMismatch, "is at 1");
        assert_eq!([send(0, 1, 1).await, send(0, 2, 2).await, send(1, 1, 1).await], [Ok(2), Ok(3), Ok(4)]);

        let before = world.usage();
        assert_eq!(send(0, 2, 3).await, Ok(4));
        assert_eq!((world.usage() - before).table.write_units, 0);

        // An earlier release writes the roster without its stamps.
        let mut item = world.item(&keys::roster("g")).unwrap();
        item.0.remove("s").unwrap();
        world.set_item(&keys::roster("g"), item);
        fails(send(0, 3, 3).await, Code::OffsetMismatch, "is at 4");
        assert_eq!(send(0, 3, 4).await, Ok(5));
    });
}

fn named() -> Member {
    Member::of(&["t"]).with(|poll| poll.member = Some("m".into()))
}

#[test]
fn a_member_takes_its_name_back_from_a_late_copy_of_its_join_or_rejoin() {
    run(async {
        let (_, groups) = setup(1).await;
        let mut member = named();
        member.poll(&groups).await;
        member.poll(&groups).await;
        let mut copy = named();
        for offset in 0..3 {
            sleep_ms(100).await;
            copy.clone().poll(&groups).await;
            fill(&groups, "t", [0], 1).await;
            copy = member.clone();
            assert_eq!((member.poll(&groups).await, member.last.rejoined), (vec![(0, offset)], true));
            member.poll(&groups).await;
        }
    });
}

#[test]
fn a_late_join_that_waits_through_a_rebalance_still_gives_the_name_back() {
    run(async {
        let (_, groups) = setup(2).await;
        let mut member = named();
        member.poll(&groups).await;
        let late = async { named().with(|poll| poll.wait_ms = 5_000).poll(&groups).await };
        let other = async {
            sleep_ms(1_000).await;
            Member::of(&["t"]).poll(&groups).await
        };
        futures::join!(late, other);
        member.poll(&groups).await;
    });
}

#[test]
fn a_newer_self_wins_in_the_end_and_blocks_only_while_it_lives() {
    run(async {
        let (_, groups) = setup(1).await;
        let (mut old, mut new) = (named(), named());
        old.poll(&groups).await;
        new.poll(&groups).await;
        old.poll(&groups).await;
        new.poll(&groups).await;
        assert!(old.last.rejoined && new.last.rejoined);
        fails(old.try_poll(&groups).await, Code::Fenced, "took its name");
        sleep_ms(30_000).await;
        old.poll(&groups).await;
    });
}
