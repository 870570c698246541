use std::time::Duration;

use bytes::Bytes;
use wadi_core::store::{Hedged, ObjectError, ObjectStore};
use wadi_sim::{Faults, Latency, Verdict, World, run};

use crate::{percentile, timed};

const STALL: Duration = Duration::from_secs(5);

fn hedged() -> (World, Hedged) {
    let world = World::new(1);
    world.set_latency(Latency::aws());
    let env = world.env();
    (world, Hedged::new(env.objects, env.clock))
}

async fn put_many(world: &World, store: &dyn ObjectStore, count: usize, bytes: usize) -> Vec<i64> {
    let (body, mut latencies) = (Bytes::from(vec![0; bytes]), Vec::new());
    for _ in 0..count {
        let (outcome, ms) = timed(world, store.put("k", body.clone())).await;
        outcome.unwrap();
        latencies.push(ms);
    }
    latencies
}

#[test]
fn even_a_first_put_or_get_outruns_a_stall() {
    run(async {
        let (world, store) = hedged();
        world.once(|_| true, Verdict::Delay(STALL));
        let (put, put_ms) = timed(&world, store.put("k", "hello".into())).await;
        world.once(|_| true, Verdict::DelayReply(STALL));
        let (got, get_ms) = timed(&world, store.get("k", Some(1..3))).await;
        assert_eq!((put, got), (Ok(()), Ok("el".into())));
        assert!(put_ms < 600 && get_ms < 600, "{put_ms} {get_ms}");
    });
}

#[test]
fn the_delay_is_learnt_for_each_size() {
    run(async {
        let (world, store) = hedged();
        put_many(&world, &store, 100, 1000).await;
        put_many(&world, &store, 100, 8 << 20).await;
        assert!(world.usage().standard.puts <= 206, "large puts were taken for slow ones");
        world.once(|_| true, Verdict::Delay(STALL));
        let ms = put_many(&world, &store, 1, 1000).await[0];
        assert!((120..260).contains(&ms), "{ms}");
    });
}

#[test]
fn a_heavy_tail_is_cut_for_a_few_more_calls() {
    run(async {
        let (world, store) = hedged();
        world.set_faults(Faults { slow: 0.02, slow_max: STALL, ..Faults::none() });
        let hedged_p99 = percentile(put_many(&world, &store, 3000, 1000).await, 99);
        tokio::time::sleep(STALL).await;
        let puts = world.usage().standard.puts;
        let plain_p99 = percentile(put_many(&world, &*world.env().objects, 3000, 1000).await, 99);
        assert!(hedged_p99 < 220 && plain_p99 > 800 && puts < 3120, "{hedged_p99} {plain_p99} {puts}");
    });
}

#[test]
fn a_store_that_turns_slow_gets_no_flood() {
    run(async {
        let (world, store) = hedged();
        put_many(&world, &store, 300, 1000).await;
        let before = world.usage();
        world.hook(|_| Verdict::DelayReply(STALL));
        futures::future::join_all((0..400).map(|_| store.put("k", "x".into()))).await;
        let hedges = (world.usage() - before).standard.puts - 400;
        assert!((1..=20).contains(&hedges), "{hedges}");
    });
}

#[test]
fn a_failed_hedge_leaves_the_first_call_to_finish() {
    for verdict in [Verdict::FailBefore, Verdict::Throttle] {
        run(async {
            let (world, store) = hedged();
            world.once(|_| true, Verdict::Delay(STALL));
            world.once(|_| true, verdict);
            assert!(put_many(&world, &store, 1, 1).await[0] > 5000);
        });
    }
}

#[test]
fn a_prompt_error_is_not_hedged() {
    run(async {
        let (world, store) = hedged();
        assert_eq!(store.get("absent", None).await, Err(ObjectError::NotFound));
        world.once(|_| true, Verdict::Throttle);
        assert_eq!(store.put("k", "x".into()).await, Err(ObjectError::Throttled));
        assert_eq!((world.usage().standard.gets, world.usage().standard.puts), (1, 0));
    });
}
