//! Triggers on quiet topics: what they cost, and how soon they wake.

use std::sync::Arc;
use std::time::Duration;

use http::Request;
use tokio::time::{sleep, timeout};
use wadi_cost::{Usage, Workload};
use wadi_sim::{Latency, Limits};

use super::Load;
use super::stack::Stack;
use crate::Percentiles;

const HOUR_SECONDS: u32 = 3600;
pub const WEEK_SECONDS: u32 = 7 * 24 * HOUR_SECONDS;
/// What DynamoDB adds to each stored item.
const ITEM_OVERHEAD_BYTES: usize = 100;

fn topic(number: u32) -> String {
    format!("customer-orders-{number}")
}

/// Topics of eight partitions, the first `triggers` of which have a trigger each.
async fn deploy(topics: u32, triggers: u32) -> Arc<Stack> {
    let load = Load { partitions: 8, ..Load::default() };
    let stack = Stack::new(&Workload::default(), &load).await;
    let client = stack.client(load.seed, 0);
    for number in 0..topics {
        client.create_topic(&topic(number), &load.settings()).await.expect("the settings are valid");
    }
    for number in 0..triggers {
        stack.dispatcher.create_trigger(&format!("send-receipts-{number}"), &topic(number)).await;
    }
    stack.world.set_latency(Latency::aws());
    stack.world.set_limits(Limits::aws());
    stack
}

async fn write(stack: &Stack, topic: &str) {
    let body = serde_json::json!({ "records": [{ "value": "x".repeat(1000) }] }).to_string();
    let request = Request::post(format!("http://produce/v1/topics/{topic}/records"));
    let request = request.header("content-type", "application/json").body(body.into());
    let reply = stack.call(request.expect("the request is valid"), 0).await;
    assert!(reply.status().is_success(), "{reply:?}");
}

/// What the stack uses in an hour with no writes.
async fn hour(stack: &Stack, has_triggers: bool) -> Usage {
    let before = stack.usage();
    tokio::select! {
        biased;
        () = stack.maintain.maintain(HOUR_SECONDS) => {}
        () = stack.dispatcher.clone().run(), if has_triggers => {}
    }
    stack.usage() + before * -1.0
}

/// What a trigger on each of `count` idle topics adds in a week, and the bytes that they add to the table.
///
/// Once a week a worker renews each topic's mark. So it counts that hour, and one ordinary hour for all the others.
pub fn idle(count: u32) -> (Usage, f64) {
    let [(with, with_bytes), (without, without_bytes)] = [count, 0].map(|triggers| {
        wadi_sim::run(async {
            let stack = deploy(count, triggers).await;
            // A trigger that has delivered something has items of their full size.
            for number in 0..count {
                write(&stack, &topic(number)).await;
            }
            hour(&stack, triggers > 0).await;
            assert_eq!(stack.dispatcher.handler.arrivals_ms.borrow().len(), triggers as usize, "deliveries");
            let ordinary = hour(&stack, triggers > 0).await;
            let items = stack.world.items();
            let bytes: usize = items.iter().map(|(key, item)| item.size(key) + ITEM_OVERHEAD_BYTES).sum();
            sleep(Duration::from_secs(WEEK_SECONDS.into())).await;
            let renewing = hour(&stack, triggers > 0).await;
            (ordinary * f64::from(WEEK_SECONDS / HOUR_SECONDS - 1) + renewing, bytes as f64)
        })
    });
    (with + without * -1.0, with_bytes - without_bytes)
}

/// Milliseconds from a record's acknowledgement to a warm handler's start, for records one to two minutes apart.
pub fn wake_delay(records: usize) -> Percentiles {
    wadi_sim::run(async {
        let (stack, mut rng) = (deploy(1, 1).await, fastrand::Rng::with_seed(1));
        tokio::spawn(stack.dispatcher.clone().run());
        let (mut arrivals_ms, mut delays_ms) = (stack.dispatcher.handler.arrivals_ms.subscribe(), Vec::new());
        for number in 0..records {
            sleep(Duration::from_millis(rng.u64(60_000..120_000))).await;
            write(&stack, &topic(0)).await;
            let acknowledged_ms = stack.world.now_ms();
            let arrived = timeout(Duration::from_secs(60), arrivals_ms.wait_for(|times| times.len() > number)).await;
            let arrived_ms = arrived.ok().and_then(Result::ok).expect("the record is delivered")[number];
            delays_ms.push((arrived_ms - acknowledged_ms) as f64);
        }
        delays_ms.into_iter().collect()
    })
}
