use wadi_api::fetch::Position;
use wadi_api::produce::Append;
use wadi_sim::run;

use crate::stack::*;

#[test]
fn an_idle_topic_costs_one_cheap_read_a_pass() {
    run(async {
        let stack = Stack::new("{}").await;
        for number in 0..20 {
            stack.create(&number.to_string(), r#"{"partitions": 100}"#).await;
            stack.log.produce(&Append::records(&number.to_string(), [to(0, "a")])).await.unwrap();
        }
        stack.come_to_rest().await;
        let before = stack.world.usage();
        stack.maintain_for(DAY_MS).await;
        let (used, passes, sweeps) = (stack.world.usage() - before, 288, 12);
        assert_eq!((used.table.queries, used.table.gets), (3 * passes + 2 * sweeps, 21 * (passes + sweeps)));
        assert!(used.table.write_units <= passes + 3 * sweeps, "{used:?}");
        assert_eq!((used.standard.lists, used.standard.gets + used.standard.puts), (3 * sweeps, 0));
    });
}

#[test]
fn a_trickle_over_many_partitions_is_merged_seldom() {
    run(async {
        let stack = Stack::new(r#"{"partitions": 1000}"#).await;
        let mut merges = 0;
        for _ in 0..41 {
            stack.produce((0..1000).map(|partition| to(partition, "a"))).await;
            sleep(60_000).await;
            merges += stack.pass().await.segments_written;
        }
        assert_eq!((merges, stack.items("index#")), (2, 2000));
    });
}

#[test]
fn merging_makes_a_replay_take_a_hundred_times_fewer_gets() {
    run(async {
        let stack = Stack::new(r#"{"partitions": 4}"#).await;
        for _ in 0..300 {
            stack.produce((0..4).map(|partition| to(partition, "a"))).await;
        }
        let gets = async || {
            let before = stack.world.usage();
            assert_eq!(stack.records(1).await.len(), 300);
            (stack.world.usage() - before).standard.gets
        };
        assert_eq!(gets().await, 300);
        stack.merge().await;
        assert_eq!(gets().await, 1);
    });
}

#[test]
fn a_cold_fetch_makes_the_same_calls_at_any_lag() {
    run(async {
        let stack = Stack::new("{}").await;
        for _ in 0..50 {
            stack.produce([wadi_api::NewRecord::new(noise(1, 600_000))]).await;
            stack.merge().await;
        }
        let mut costs = Vec::new();
        for offset in [0, 20, 49] {
            let (before, request) =
                (stack.world.usage(), wadi_api::fetch::FetchRequest::one("t", 0, Position::Offset(offset)));
            let replies =
                stack.cold().fetch(&wadi_api::fetch::FetchRequest { max_records: 1, ..request }).await.unwrap();
            assert_eq!(replies[0].result.as_ref().unwrap().next_offset, offset + 1);
            let used = stack.world.usage() - before;
            costs.push((used.table.gets, used.table.queries, used.standard.gets));
        }
        assert_eq!(costs, [costs[0]; 3]);
    });
}
