use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;
use wadi_api::group::{Commit, Leave, Offset, Poll, Start};
use wadi_api::topic::TopicSettings;
use wadi_api::{Code, limits};
use wadi_core::env::{Env, Metric, Metrics};
use wadi_core::{Log, Options};
use wadi_groups::Groups;
use wadi_sim::{Request, Verdict, run};

use crate::support::*;

fn commit(member: &Member) -> Commit {
    Commit { cursor: member.request.cursor.clone(), ..Commit::default() }
}

fn leave(member: &Member) -> Leave {
    Leave { cursor: member.request.cursor.clone(), ..Leave::default() }
}

#[test]
fn a_poll_commits_the_one_before_and_a_lost_reply_skips_nothing() {
    run(async {
        let (world, groups) = setup(1).await;
        fill(&groups, "t", [0], 5).await;
        let mut member = Member::of(&["t"]).with(|poll| poll.max_records = Some(2));
        assert_eq!(member.poll(&groups).await, [(0, 0), (0, 1)]);
        assert_eq!(committed(&groups).await, [0]);
        assert_eq!(member.clone().poll(&instance(&world)).await, [(0, 2), (0, 3)]);
        assert_eq!(member.poll(&instance(&world)).await, [(0, 2), (0, 3)]);
        assert_eq!(committed(&groups).await, [2]);
    });
}

#[test]
fn leaving_hands_over_at_once_with_no_repeat() {
    run(async {
        let (_, groups) = setup(1).await;
        fill(&groups, "t", [0], 3).await;
        let mut first = Member::of(&["t"]).with(|poll| poll.max_records = Some(2));
        first.poll(&groups).await;
        for _ in 0..2 {
            assert_eq!(groups.leave("g", &leave(&first)).await.unwrap().refused, []);
        }
        assert_eq!(Member::of(&["t"]).poll(&groups).await, [(0, 2)]);
    });
}

#[test]
fn members_share_evenly_move_no_more_than_they_must_and_the_surplus_idle() {
    run(async {
        let (_, groups) = setup(12).await;
        let mut members = Vec::new();
        for count in 1..=14 {
            let before: Vec<_> = members.iter().map(|member: &Member| member.owned("t")).collect();
            members.push(Member::of(&["t"]));
            settle(&groups, &mut members).await;
            let owned: Vec<_> = members.iter().map(|member| member.owned("t")).collect();
            assert_eq!(owned.concat().iter().collect::<BTreeSet<_>>().len(), 12);
            assert!(owned.iter().all(|one| (12 / count..=12usize.div_ceil(count)).contains(&one.len())), "{owned:?}");
            assert!(before.iter().zip(&owned).all(|(was, is)| is.iter().all(|partition| was.contains(partition))));
            assert_eq!(members.iter().filter(|member| member.last.idle).count(), count.saturating_sub(12));
        }
    });
}

#[test]
fn each_topic_is_spread_unless_topics_are_to_stay_together() {
    for (together, set) in [(false, None), (true, None), (false, Some("set".to_string()))] {
        run(async {
            let (_, groups) = setup(1).await;
            let settings = TopicSettings { copartition: Some(set.clone()), ..TopicSettings::with_partitions(6) };
            for topic in ["a", "b"] {
                groups.log().create_topic(topic, &settings).await.unwrap();
            }
            let mut members = vec![Member::of(&["a", "b"]).with(|poll| poll.together = together); 4];
            settle(&groups, &mut members).await;
            assert!(members.iter().all(|one| ["a", "b"].iter().all(|topic| (1..=2).contains(&one.owned(topic).len()))));
            assert_eq!(members.iter().all(|one| one.owned("a") == one.owned("b")), together || set.is_some());
        });
    }
}

#[test]
fn a_member_gets_only_its_own_topics() {
    run(async {
        let (_, groups) = setup(4).await;
        create(&groups, "u", 4).await;
        let mut members = [Member::of(&["t", "u"]), Member::of(&["t"])];
        settle(&groups, &mut members).await;
        assert_eq!((members[0].owned("u").len(), members[1].owned("t").len()), (4, 4));
        members[0].request.topics.pop();
        fails(members[0].try_poll(&groups).await, Code::Invalid, "leave, and join again");
    });
}

#[test]
fn a_silent_member_holds_its_partitions_for_its_lease_and_then_cannot_commit() {
    run(async {
        let (world, groups) = setup(1).await;
        fill(&groups, "t", [0], 2).await;
        let (mut silent, started_ms) = (Member::of(&["t"]).with(|poll| poll.lease_ms = Some(7_000)), world.now_ms());
        silent.poll(&groups).await;
        let mut heir = Member::of(&["t"]).with(|poll| poll.wait_ms = 20_000);
        assert_eq!(heir.poll(&groups).await, [(0, 0), (0, 1)]);
        assert!((7_000..7_100).contains(&(world.now_ms() - started_ms)));

        fails(groups.commit("g", &commit(&silent)).await, Code::Fenced, "lease ran out");
        fails(silent.clone().manual().try_poll(&groups).await, Code::Fenced, "no longer in group");
        assert_eq!(groups.leave("g", &leave(&silent)).await.unwrap().refused, [Offset::new("t", 0, 2)]);
        silent.poll(&groups).await;
        assert!(silent.last.rejoined && silent.last.idle);
        assert_eq!(committed(&groups).await, [0]);
    });
}

#[test]
fn a_commit_that_lands_after_its_member_is_fenced_changes_nothing() {
    run(async {
        let (world, groups) = setup(1).await;
        fill(&groups, "t", [0], 2).await;
        let mut old = Member::of(&["t"]).with(|poll| poll.member = Some("one".into()));
        let mut new = old.clone();
        old.poll(&groups).await;
        let gate = world.hold(|call| matches!(call.request, Request::Write(_)));
        let late = tokio::spawn({
            let (groups, commit) = (groups.clone(), commit(&old));
            async move { groups.commit("g", &commit).await }
        });
        gate.reached().await;
        assert_eq!(new.poll(&groups).await, [(0, 0), (0, 1)]);
        gate.release();
        fails(late.await.unwrap(), Code::Fenced, "took its name");
        new.manual().poll(&groups).await;
        fails(old.try_poll(&groups).await, Code::Fenced, "took its name");
        assert_eq!(committed(&groups).await, [0]);
    });
}

#[test]
fn a_commit_that_lands_during_an_eviction_is_kept() {
    run(async {
        let (world, groups) = setup(1).await;
        fill(&groups, "t", [0], 2).await;
        let mut slow = Member::of(&["t"]);
        slow.poll(&groups).await;
        sleep_ms(31_000).await;
        let gate = world.hold(|call| matches!(call.request, Request::Transact(_)));
        let other = instance(&world);
        let heir = tokio::spawn(async move { Member::of(&["t"]).poll(&other).await });
        gate.reached().await;
        groups.commit("g", &commit(&slow)).await.unwrap();
        gate.release();
        assert_eq!(heir.await.unwrap(), []);
        assert_eq!(committed(&groups).await, [2]);
    });
}

#[test]
fn a_revoked_partition_waits_for_its_commit_but_not_for_a_whole_lease() {
    for commits in [true, false] {
        run(async {
            let (_, groups) = setup(2).await;
            fill(&groups, "t", 0..2, 1).await;
            let (mut busy, mut heir) = (Member::of(&["t"]).manual(), Member::of(&["t"]));
            busy.poll(&groups).await;
            heir.poll(&groups).await;
            sleep_ms(19_000).await;
            fill(&groups, "t", [1], 1).await;
            assert_eq!((busy.poll(&groups).await, &busy.last.assignment[0].revoking), (vec![], &vec![1]));
            assert_eq!((heir.poll(&groups).await, heir.last.pending), (vec![], 1));

            let done = vec![Offset::new("t", 1, 1)];
            match commits {
                true => busy.request.commit = Some(done.clone()),
                false => sleep_ms(1_000).await,
            }
            busy.poll(&groups).await;
            assert_eq!(heir.poll(&groups).await, [(1, 0), (1, 1)][usize::from(commits)..]);
            let late = Commit { offsets: Some(done.clone()), ..commit(&busy) };
            assert_eq!(groups.commit("g", &late).await.unwrap().refused, done);
        });
    }
}

#[test]
fn work_from_an_earlier_spell_of_owning_a_partition_cannot_be_committed() {
    run(async {
        let (_, groups) = setup(2).await;
        fill(&groups, "t", [1], 1).await;
        let (mut member, mut visitor) = (Member::of(&["t"]).manual(), Member::of(&["t"]).manual());
        member.poll(&groups).await;
        let stale = commit(&member);
        visitor.poll(&groups).await;
        sleep_ms(20_000).await;
        member.poll(&groups).await;
        groups.leave("g", &leave(&visitor)).await.unwrap();
        assert_eq!((member.poll(&groups).await, &member.last.assignment[0].gained), (vec![(1, 0)], &vec![(1, 0)]));
        assert_eq!(groups.commit("g", &stale).await.unwrap().refused, [Offset::new("t", 1, 1)]);
    });
}

#[test]
fn latest_is_fixed_on_joining_and_new_partitions_are_read_from_their_start() {
    run(async {
        let (_, groups) = setup(1).await;
        fill(&groups, "t", [0], 3).await;
        let blank = Member::of(&["t"]).with(|poll| (poll.from, poll.member) = (Start::Latest, Some("m".into())));
        assert_eq!(blank.clone().poll(&groups).await, []);
        fill(&groups, "t", [0], 1).await;
        let mut member = blank.with(|poll| poll.wait_ms = 10_000);
        assert_eq!(member.poll(&groups).await, [(0, 3)]);
        grow(&groups, "t", 2).await.unwrap();
        fill(&groups, "t", [1], 2).await;
        assert_eq!(member.poll(&groups).await, [(1, 0), (1, 1)]);
    });
}

#[test]
fn a_deleted_topics_offsets_do_not_apply_to_a_new_one_of_its_name() {
    run(async {
        let (world, groups) = setup(1).await;
        fill(&groups, "t", [0], 2).await;
        let mut member = Member::of(&["t"]);
        member.poll(&groups).await;
        member.poll(&groups).await;
        let other = instance(&world);
        for polls_between in [false, true] {
            other.log().delete_topic("t").await.unwrap();
            if polls_between {
                fails(member.try_poll(&groups).await, Code::UnknownTopic, "\"t\"");
            }
            create(&other, "t", 1).await;
            fill(&other, "t", [0], 3).await;
            assert_eq!(committed(&other).await, [0; 0]);
            assert_eq!(member.poll(&groups).await, [(0, 0), (0, 1), (0, 2)]);
        }
    });
}

#[test]
fn records_that_retention_took_are_reported_and_passed() {
    run(async {
        let (_, groups) = setup(1).await;
        let mut member = Member::of(&["t"]);
        member.poll(&groups).await;
        fill(&groups, "t", [0], 3).await;
        groups.log().truncate("t", 0, 2).await.unwrap();
        assert_eq!(member.poll(&groups).await, []);
        assert_eq!((member.last.expired[0].offset, member.last.expired[0].next_offset), (0, 2));
        assert_eq!(member.poll(&groups).await, [(0, 2)]);
    });
}

#[test]
fn a_steady_poll_is_one_write_of_at_most_two_units_to_an_item_of_the_members_own() {
    for (partitions, count, most) in [(4, 1, 1), (200, 50, 1), (1_000, 1, 2)] {
        run(async {
            let (world, groups) = setup(partitions).await;
            let mut members = vec![Member::of(&["t"]); count];
            settle(&groups, &mut members).await;
            let written = Arc::new(Mutex::new(Vec::new()));
            world.hook({
                let written = written.clone();
                move |call| {
                    if let Request::Write(action) = &call.request {
                        written.lock().push(action.key().clone());
                    }
                    Verdict::Pass
                }
            });
            fill(&groups, "t", 0..partitions, 3).await;
            let (mut records, mut all_keys) = (0, BTreeSet::new());
            for member in &mut members {
                written.lock().clear();
                for _ in 0..=partitions.div_ceil(128) {
                    let before = world.usage();
                    records += member.poll(&groups).await.len();
                    assert!((world.usage() - before).table.write_units <= most);
                }
                assert!(written.lock().drain(..).all(|key| all_keys.insert(key)));
            }
            assert_eq!(records, 3 * partitions as usize);
            assert_eq!(committed(&groups).await, vec![3; partitions as usize]);
        });
    }
}

#[test]
fn a_poll_records_its_lag() {
    struct Lags(Mutex<Vec<f64>>);
    impl Metrics for Lags {
        fn record(&self, metric: Metric, value: f64) {
            self.0.lock().extend((metric == Metric::GroupLagRecords).then_some(value));
        }
    }
    run(async {
        let (world, groups) = setup(2).await;
        fill(&groups, "t", 0..2, 3).await;
        let lags = Arc::new(Lags(Mutex::default()));
        let groups = Groups::new(Log::new(Env { metrics: lags.clone(), ..world.env() }, Options::default()));
        let mut member = Member::of(&["t"]);
        member.poll(&groups).await;
        member.poll(&groups).await;
        assert_eq!(*lags.0.lock(), [6.0, 0.0]);
    });
}

#[test]
fn a_bad_poll_is_refused_and_leaves_nothing_behind() {
    run(async {
        let (world, groups) = setup(1).await;
        for index in 0..4 {
            create(&groups, &format!("big{index}"), limits::PARTITIONS).await;
        }
        let before = world.items();
        let cases: [(fn(&mut Poll), _, _); 6] = [
            (|poll| poll.topics.clear(), Code::Invalid, "topics must name"),
            (|poll| poll.topics.push("nope".into()), Code::UnknownTopic, "nope"),
            (|poll| poll.topics.extend((0..4).map(|index| format!("big{index}"))), Code::TooLarge, "4000 partitions"),
            (|poll| poll.lease_ms = Some(u64::MAX), Code::Invalid, "lease_ms"),
            (|poll| poll.member = Some("a#b".into()), Code::Invalid, "member name"),
            (|poll| poll.cursor = Some("null".into()), Code::Invalid, "cursor"),
        ];
        for (change, code, saying) in cases {
            fails(Member::of(&["t"]).with(change).try_poll(&groups).await, code, saying);
        }
        assert_eq!(world.items(), before);

        let mut member = Member::of(&["t"]);
        member.poll(&groups).await;
        fails(groups.poll("other", &member.request).await, Code::Invalid, "cursor");
        member.request.commit = Some(vec![Offset::new("t", 0, 1)]);
        fails(member.try_poll(&groups).await, Code::Invalid, "past what was delivered");
    });
}
