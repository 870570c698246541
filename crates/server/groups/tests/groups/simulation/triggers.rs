//! No record is skipped or first sent out of order, only poison is dead-lettered, each once, and a redrive loses none.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use parking_lot::Mutex;
use wadi_api::Record;
use wadi_api::queue::headers;
use wadi_groups::trigger::{AllowedTargets, Failure, Reply, SWEEP_MINUTES, Worker};
use wadi_sim::{Faults, Verdict};

use super::{Place, Sim, check_letters, for_seeds};
use crate::support::{create, header, read, sleep_ms, text};
use crate::triggers::waking::notified;
use crate::triggers::{Handler, Sent, failed, left, trigger, triggers};

const SEEDS: u64 = 3;
const MAX_ATTEMPTS: u8 = 3;
const TIMEOUT_MS: u64 = 1_000;

#[derive(Default)]
struct History {
    is_ordered: bool,
    /// From then on nothing is poison, and redrives may come.
    is_mended: bool,
    accepted: BTreeSet<Place>,
    /// The poison that the target has refused.
    refused: BTreeSet<Place>,
    /// How often each sound record has failed alone or by name. The target stops one short of the limit.
    blamed: BTreeMap<Place, u8>,
    /// When the stream will name the topic.
    wake_ups: Vec<i64>,
}

fn is_poison(record: &Record) -> bool {
    text(record).parse::<u64>().unwrap() % 40 == 7
}

/// Gives the target's reply, and how long it takes.
fn answer(sim: &Sim, history: &mut History, sent: &Sent) -> (Reply, u64) {
    let (offsets, place) = (sent.offsets(), |offset: &u64| (sent.partition, *offset));
    if history.is_ordered {
        assert!(offsets.is_sorted());
        for earlier in (0..offsets[offsets.len() - 1]).filter(|at| !offsets.contains(at)).map(|at| place(&at)) {
            let is_done = history.accepted.contains(&earlier) || history.refused.contains(&earlier);
            assert!(is_done, "{offsets:?} were sent before {earlier:?}");
        }
    }
    let poison = sent.records.iter().filter(|record| is_poison(record) && !history.is_mended);
    let mut failing: Vec<u64> = poison.map(|record| record.offset).collect();
    let mut may_blame = |offset: &u64| {
        let count = history.blamed.entry(place(offset)).or_default();
        *count = MAX_ATTEMPTS.min(*count + 1);
        *count < MAX_ATTEMPTS
    };
    if sim.mishap(20) {
        return (Reply::Unavailable(Failure { reason: "down".into(), retry_after_ms: sim.pick(0..500) }), 0);
    }
    let mut delay_ms = sim.pick(0..100);
    if failing.is_empty() && sim.mishap(8) && (offsets.len() > 1 || may_blame(&offsets[0])) {
        match sim.pick(0..3) {
            0 => return (failed("flaky"), delay_ms),
            1 => return (Reply::Accepted, 3_600_000),
            _ => delay_ms = 2 * TIMEOUT_MS,
        }
    } else if !failing.is_empty() && sim.pick(0..2) == 0 {
        history.refused.extend(offsets.iter().filter(|_| offsets.len() == 1).map(place));
        return (failed("poison"), delay_ms);
    } else {
        history.refused.extend(failing.iter().map(place));
        let flaky = offsets[sim.pick(0..offsets.len() as u64) as usize];
        failing.extend((sim.mishap(10) && may_blame(&flaky)).then_some(flaky));
    }
    // An ordered handler stops at its first failure, and may list all that it did not reach.
    let stop = failing.iter().min().copied().filter(|_| history.is_ordered).unwrap_or(u64::MAX);
    history.accepted.extend(offsets.iter().filter(|at| **at < stop && !failing.contains(at)).map(place));
    if sim.pick(0..2) == 0 {
        failing.extend(offsets.iter().filter(|at| **at > stop));
    }
    (Reply::Partial(failing, Failure::new("listed")), delay_ms)
}

/// A dispatcher with its workers. A clock that runs ahead makes them take leases and locks that are still in use.
async fn dispatcher(sim: Arc<Sim>, handler: Arc<Handler>, history: Arc<Mutex<History>>) {
    let (instance, groups) = sim.start_instance();
    instance.set_skew_ms(if sim.is_stormy() { sim.pick(0..4) as i64 * 35_000 } else { 0 });
    let (service, env) = (triggers(&groups), groups.log().env());
    let worker = Worker::new(groups.log().clone(), handler, AllowedTargets::any());
    let (starts, mut started) = futures::channel::mpsc::unbounded();
    let dispatch = async {
        for tick in 0.. {
            let now_ms = sim.world.now_ms();
            let is_woken = history.lock().wake_ups.extract_if(.., |at| *at <= now_ms).count() > 0;
            let mut due = if is_woken { service.woken(&["t".into()].into()).await } else { Ok(Vec::new()) };
            if tick % 20 == 0 {
                due = service.scheduled().await.map(|more| [due.unwrap_or_default(), more].concat());
            }
            due.into_iter().flatten().for_each(|trigger| starts.unbounded_send(trigger).unwrap());
            if sim.mishap(60) {
                instance.freeze(Duration::from_millis(sim.pick(100..40_000)));
            }
            if history.lock().is_mended && sim.mishap(10) {
                let redrive = |groups| async move {
                    let service = triggers(&groups);
                    service.redrive(&service.get("hook").await?).await
                };
                drop(sim.call(redrive).await);
            }
            sleep_ms(if sim.is_stormy() { 200 } else { 1_000 }).await;
        }
    };
    let work = async {
        let (mut workers, worker) = (FuturesUnordered::new(), &worker);
        loop {
            tokio::select! {
                biased;
                Some(trigger) = started.next() => {
                    let until_ms = env.now_ms() + sim.pick(25_000..90_000) as i64;
                    workers.push(async move { worker.run(&trigger, until_ms).await });
                }
                Some(outcome) = workers.next() => {
                    sim.surprises.lock().extend(outcome.err().filter(|error| !error.retriable));
                }
            }
        }
    };
    futures::join!(dispatch, work);
}

/// Gives the number of dead letters.
async fn scenario(sim: Arc<Sim>, is_ordered: bool) -> u64 {
    let history = Arc::new(Mutex::new(History { is_ordered, ..History::default() }));
    let parts = (sim.clone(), history.clone());
    let handler = Handler::new(move |sent| {
        let (reply, delay_ms) = answer(&parts.0, &mut parts.1.lock(), &sent);
        async move {
            sleep_ms(delay_ms).await;
            reply
        }
    });
    let (weak, stream) = (Arc::downgrade(&sim), history.clone());
    let clock = tokio::time::Instant::now;
    let (began, began_ms) = (clock(), sim.world.now_ms());
    sim.world.hook(move |call| {
        if let Some(sim) = weak.upgrade().filter(|sim| !notified(&call.request).is_empty() && !sim.mishap(5)) {
            let delay_ms = if sim.mishap(5) { sim.pick(0..20_000) } else { 200 };
            stream.lock().wake_ups.push(began_ms + (clock() - began).as_millis() as i64 + delay_ms as i64);
        }
        Verdict::Pass
    });
    create(&sim.observer, "hook.dead", 1).await;
    trigger(&sim.observer, "hook", |it| {
        (it.ordered, it.batch_size, it.concurrency) = (Some(is_ordered), Some(sim.pick(5..30) as u32), Some(4));
        (it.max_attempts, it.backoff_ms, it.timeout_ms) = (Some(MAX_ATTEMPTS), Some(50), Some(TIMEOUT_MS));
    })
    .await;

    let dispatcher = || dispatcher(sim.clone(), handler.clone(), history.clone());
    let mends_early = sim.pick(0..2) == 0;
    let mend = async {
        sleep_ms(25_000).await;
        history.lock().is_mended = mends_early;
    };
    let (mut dispatchers, ()) = futures::join!(sim.storm(dispatcher), mend);
    for crashed in dispatchers.drain(..dispatchers.len() - 1) {
        crashed.abort();
        assert!(!crashed.await.is_err_and(|error| error.is_panic()));
    }
    // A wake-up that was lost is made good only by the sweep.
    let drain = async || {
        let deadline_ms = sim.world.now_ms() + i64::from(SWEEP_MINUTES + 5) * 60_000;
        while left(&sim.observer, "hook").await.0 > 0 {
            assert!(!dispatchers[0].is_finished() && sim.world.now_ms() < deadline_ms, "no progress without faults");
            sleep_ms(10_000).await;
        }
    };
    sleep_ms(Faults::none().late_max.as_millis() as u64).await;
    drain().await;
    history.lock().is_mended = true;
    let service = triggers(&sim.observer);
    assert!(!service.redrive(&service.get("hook").await.unwrap()).await.unwrap().more);
    drain().await;

    let (log, letters) = (read(&sim.observer, "t").await, read(&sim.observer, "hook.dead").await.concat());
    check_letters(&log, &letters, |letter| is_poison(letter) && header(letter, headers::ERROR).is_some());
    for (partition, records) in (0..).zip(&log) {
        for place in records.iter().map(|record| (partition, record.offset)) {
            assert!(history.lock().accepted.contains(&place), "{place:?} was skipped");
        }
    }
    assert_eq!(*sim.surprises.lock(), []);
    letters.len() as u64
}

#[test]
fn nothing_is_skipped_or_out_of_order_and_only_poison_dies() {
    assert!(for_seeds(SEEDS, |sim| scenario(sim, true)) > 0, "nothing was ever dead-lettered");
}

#[test]
fn without_order_nothing_is_skipped_and_only_poison_dies() {
    assert!(for_seeds(SEEDS, |sim| scenario(sim, false)) > 0, "nothing was ever dead-lettered");
}
