//! A call's journey to a store and back.

use std::hash::Hash;
use std::mem::discriminant;
use std::time::Duration;

use tokio::time::sleep;
use wadi_core::store::rules;
use wadi_core::store::{Action, Cancellation, Page, Query, TableError};

use crate::call::{Failure, Outcome, Reply};
use crate::world::State;
use crate::{Call, FaultCounts, Faults, Instance, Latency, Request, Verdict, World};

const LOST: Failure = Failure::Unknown("simulated timeout");

pub(crate) async fn pause(ms: u64) {
    if ms > 0 {
        sleep(Duration::from_millis(ms)).await;
    }
}

pub(crate) async fn send(instance: &Instance, request: Request) -> Outcome {
    let call = Call { instance: instance.id(), request };
    let scripted = instance.world.scripted(&call);
    let (verdict, instant) = {
        let mut state = instance.world.state();
        (instance.world.now_ms(), call.instance, discriminant(&call.request), call.request.subject())
            .hash(&mut state.trace);
        call.request.actions().iter().for_each(|action| action.key().hash(&mut state.trace));
        let verdict = scripted.unwrap_or_else(|| draw(&mut state, &call.request));
        count(&mut state.usage.faults, &verdict);
        let calm = state.latency == Latency::none() && state.faults == Faults::none();
        let instant = calm && matches!(verdict, Verdict::Pass);
        (verdict, instant)
    };
    if instant {
        let outcome = attempt(instance, &call.request).await;
        tokio::task::yield_now().await;
        return outcome;
    }
    // Its own task, so that the call lands even if the caller gives up, freezes or dies.
    match tokio::spawn(deliver(instance.clone(), call.request, verdict)).await {
        Ok(outcome) => outcome,
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        Err(_) => Err(LOST),
    }
}

fn draw(state: &mut State, request: &Request) -> Verdict {
    let faults = state.faults;
    if state.chance(faults.fail_before) {
        Verdict::FailBefore
    } else if state.chance(faults.fail_after) {
        Verdict::FailAfter
    } else if state.chance(faults.throttle) {
        Verdict::Throttle
    } else if request.is_write() && state.chance(faults.land_late) {
        Verdict::LandLate(state.span(faults.late_max))
    } else if request.is_write() && state.chance(faults.repeat) {
        Verdict::Repeat
    } else if state.chance(faults.slow) {
        let delay = faults.slow_max.mul_f64(state.rng.f64().powi(2));
        if state.rng.bool() { Verdict::Delay(delay) } else { Verdict::DelayReply(delay) }
    } else {
        Verdict::Pass
    }
}

fn count(counts: &mut FaultCounts, verdict: &Verdict) {
    match verdict {
        Verdict::Pass => {}
        Verdict::FailBefore => counts.failed_before += 1,
        Verdict::FailAfter => counts.failed_after += 1,
        Verdict::Throttle => counts.throttled += 1,
        Verdict::Repeat => counts.repeated += 1,
        Verdict::Delay(_) | Verdict::DelayReply(_) => counts.slowed += 1,
        Verdict::LandLate(_) | Verdict::LandOnRelease(_) => counts.landed_late += 1,
        Verdict::Hold(_) | Verdict::HoldReply(_) => counts.held += 1,
    }
}

async fn deliver(instance: Instance, request: Request, verdict: Verdict) -> Outcome {
    let world = instance.world.clone();
    let failing_ms = latency_ms(&world, &request);
    let failure = match verdict {
        Verdict::Pass => return attempt(&instance, &request).await,
        Verdict::Repeat => return attempt_twice(&instance, &request).await,
        Verdict::Delay(_) | Verdict::Hold(_) => {
            wait(&verdict).await;
            return attempt(&instance, &request).await;
        }
        Verdict::DelayReply(_) | Verdict::HoldReply(_) => {
            let outcome = attempt(&instance, &request).await;
            wait(&verdict).await;
            return outcome;
        }
        Verdict::FailAfter => return attempt(&instance, &request).await.and(Err(LOST)).or(Err(LOST)),
        Verdict::FailBefore => LOST,
        Verdict::Throttle => match &request {
            Request::Transact(actions) => TableError::Cancelled(vec![Cancellation::Throttled; actions.len()]).into(),
            _ => Failure::Throttled,
        },
        Verdict::LandLate(_) | Verdict::LandOnRelease(_) => {
            tokio::spawn(async move {
                pause(failing_ms).await;
                wait(&verdict).await;
                let _unheard = attempt(&instance, &request).await;
            });
            LOST
        }
    };
    pause(failing_ms).await;
    Err(failure)
}

async fn wait(verdict: &Verdict) {
    match verdict {
        Verdict::Delay(delay) | Verdict::DelayReply(delay) | Verdict::LandLate(delay) => sleep(*delay).await,
        Verdict::Hold(gate) | Verdict::HoldReply(gate) | Verdict::LandOnRelease(gate) => gate.pass().await,
        _ => {}
    }
}

async fn attempt_twice(instance: &Instance, request: &Request) -> Outcome {
    let first = attempt(instance, request).await;
    // A transaction's request token makes its repeat a success with no effect.
    if first.is_ok() && matches!(request, Request::Transact(_)) {
        return first;
    }
    let backoff_ms = instance.world.state().rng.u64(..50);
    pause(backoff_ms).await;
    match attempt(instance, request).await {
        // These promise that no attempt took effect.
        Err(Failure::Table(TableError::Throttled | TableError::Conflict | TableError::Refused(_))) if first.is_ok() => {
            Err(LOST)
        }
        second => second,
    }
}

fn latency_ms(world: &World, request: &Request) -> u64 {
    let state = &mut *world.state();
    state.latency.sample_ms(request, &mut state.rng)
}

async fn attempt(instance: &Instance, request: &Request) -> Outcome {
    let world = &instance.world;
    let total_ms = latency_ms(world, request);
    let mut there_ms = world.state().rng.u64(total_ms / 4..=total_ms - total_ms / 4);
    match request {
        Request::Transact(actions) => return transact(world, actions, total_ms).await,
        // A PUT's latency already covers sending its body over an idle link.
        Request::PutObject { body, .. } => there_ms = there_ms.max(instance.transfer_ms(body.len())),
        _ => {}
    }
    pause(there_ms).await;
    let now_ms = world.now_ms();
    let outcome = match request {
        Request::Get(key, consistency) => world.state().get(key, *consistency, now_ms).map_err(Failure::from),
        Request::Write(action) => world.state().write(action, now_ms).map_err(Failure::from),
        Request::Scan(after) => Ok(world.state().scan(after.as_ref(), now_ms)),
        Request::Query(range) => query(world, range).await,
        _ => world.state().serve_objects(request),
    };
    pause(total_ms.saturating_sub(there_ms)).await;
    if let (Request::GetObject { .. }, Ok(reply)) = (request, &outcome) {
        pause(instance.transfer_ms(reply.body.len())).await;
    }
    outcome
}

async fn transact(world: &World, actions: &[Action], total_ms: u64) -> Outcome {
    let leg_ms = total_ms / 8;
    pause(leg_ms).await;
    let prepared = world.state().prepare(actions, world.now_ms());
    pause(total_ms - 2 * leg_ms).await;
    let outcome = match prepared {
        Ok(effects) => {
            let mut changes: Vec<_> = actions.iter().map(Action::key).zip(effects).collect();
            let tear = world.state().tear(&mut changes);
            if let Some((cut, gap_ms)) = tear {
                world.state().commit(changes.split_off(cut), world.now_ms());
                pause(gap_ms).await;
            }
            let mut state = world.state();
            state.commit(changes, world.now_ms());
            state.unlock(actions);
            Ok(Reply::default())
        }
        Err(error) => Err(error.into()),
    };
    pause(leg_ms).await;
    outcome
}

async fn query(world: &World, query: &Query) -> Outcome {
    rules::check_query(query)?;
    let (limit, mut tears) = world.state().begin_query(query, world.now_ms())?;
    // An empty first page needs a cursor that stands for the start. No item has an empty sort key.
    let mut rest = Query { after: query.after.clone().filter(|key| !key.sk.is_empty()), ..query.clone() };
    let (mut items, mut bytes) = (Vec::new(), 0);
    let full = loop {
        let room = limit - items.len();
        let step = if tears > 0 { room.min(world.state().rng.usize(1..4)) } else { room };
        let read = world.state().read_range(&rest, step, &mut bytes, world.now_ms());
        let ended = read.len() < step;
        rest.after = read.last().map(|(key, _)| key.clone()).or(rest.after);
        items.extend(read);
        let full = items.len() == limit || bytes >= rules::PAGE_BYTES_MAX;
        if full || ended {
            break full;
        }
        tears -= 1;
        let gap_ms = world.state().rng.u64(1..20);
        pause(gap_ms).await;
    };
    world.state().charge_read(Some(&query.pk), bytes, query.consistency);
    let next = full.then(|| rest.after.unwrap_or_else(|| wadi_core::store::Key::new(&query.pk, "")));
    Ok(Reply { page: Page { items, next }, ..Reply::default() })
}
