use std::sync::atomic::{AtomicBool, Ordering};

use wadi_api::queue::headers;
use wadi_sim::{Bucket, Latency, run};

use super::waking::stack;
use super::*;

const HOUR_MS: i64 = 60 * 60_000;

/// Each letter's offset and error.
async fn letters(groups: &Groups) -> Vec<(u64, String)> {
    let origin =
        |letter| (header(letter, headers::OFFSET).unwrap().parse().unwrap(), header(letter, headers::ERROR).unwrap());
    let mut letters: Vec<_> = read(groups, "hook.dead").await.concat().iter().map(origin).collect();
    letters.sort();
    letters
}

#[test]
fn a_target_that_is_down_for_an_hour_loses_nothing_and_dead_letters_nothing() {
    let replies: [fn(&Sent) -> Reply; 3] = [
        |_| Reply::Unavailable(Failure::new("down")),
        |_| failed("down"),
        |sent| Reply::Partial(sent.offsets(), Failure::new("down")),
    ];
    for (reply, ordered) in replies.into_iter().flat_map(|reply| [(reply, true), (reply, false)]) {
        run(async {
            let (world, groups) = setup_unhurried().await;
            let (clock, up_ms) = (world.clone(), world.now_ms() + HOUR_MS);
            let handler = Handler::new(move |sent| {
                std::future::ready(if clock.now_ms() < up_ms { reply(&sent) } else { Reply::Accepted })
            });
            stack(&world, &handler);
            trigger(&groups, "hook", |it| it.ordered = Some(ordered)).await;
            fill(&groups, "t", [0], 3).await;
            sleep_ms(HOUR_MS as u64).await;
            let status = describe(&groups, "hook").await;
            assert_eq!((status.failing, &*status.last_error.unwrap().detail), (true, "down"));
            assert!(handler.sent().len() < 150, "it was called {} times", handler.sent().len());
            sleep_ms(6 * 60_000).await;
            assert_eq!((left(&groups, "hook").await, describe(&groups, "hook").await.failing), ((0, 0), false));
        });
    }
}

#[test]
fn retries_back_off_with_jitter_and_wait_as_long_as_the_target_asks() {
    for reply in [Reply::Unavailable, Reply::Failed] {
        run(async {
            let (world, groups) = setup(1).await;
            let asks = Mutex::new([0, 0, 0, 0, 200_000, 0].into_iter());
            let handler = Handler::new(move |_| {
                let failure = |retry_after_ms| reply(Failure { reason: "busy".into(), retry_after_ms });
                std::future::ready(asks.lock().next().map_or(Reply::Accepted, failure))
            });
            stack(&world, &handler);
            trigger(&groups, "hook", |_| {}).await;
            fill(&groups, "t", [0], 1).await;
            sleep_ms(300_000).await;
            let waits: Vec<_> = handler.sent().windows(2).map(|pair| pair[1].time_ms - pair[0].time_ms).collect();
            let bounds = [500..1_000, 1_000..2_000, 2_000..4_000, 4_000..8_000, 200_000..200_001, 16_000..32_000];
            assert!(waits.len() == 6 && waits.iter().zip(bounds).all(|(ms, within)| within.contains(ms)), "{waits:?}");
        });
    }
}

#[test]
fn a_poison_record_dies_alone_with_its_reason_and_can_be_redriven() {
    for (ordered, max_attempts) in [(true, 1), (true, 3), (false, 1), (false, 3)] {
        run(async {
            let (world, groups) = setup(1).await;
            fill(&groups, "t", [0], 150).await;
            trigger(&groups, "hook", |it| (it.ordered, it.max_attempts) = (Some(ordered), Some(max_attempts))).await;
            let (is_mended, accepted) = (Arc::new(AtomicBool::new(false)), Arc::new(Mutex::new(Vec::new())));
            let (mended, kept) = (is_mended.clone(), accepted.clone());
            let handler = Handler::new(move |sent| {
                let is_poisoned =
                    [37, 38].iter().any(|at| sent.offsets().contains(at)) && !mended.load(Ordering::SeqCst);
                kept.lock().extend(sent.offsets().into_iter().filter(|_| !is_poisoned));
                std::future::ready(if is_poisoned { failed("no such\ncustomer") } else { Reply::Accepted })
            });
            stack(&world, &handler);
            sleep_ms(120_000).await;
            assert_eq!(letters(&groups).await, [37, 38].map(|at| (at, "no such customer".into())));
            assert_eq!(handler.batches().iter().filter(|batch| **batch == [37]).count(), usize::from(max_attempts));
            let mut others = std::mem::take(&mut *accepted.lock());
            assert!(others.is_sorted() || !ordered);
            others.sort_unstable();
            assert_eq!(others, Vec::from_iter((0..37).chain(39..150)));

            is_mended.store(true, Ordering::SeqCst);
            let service = triggers(&groups);
            assert_eq!(service.redrive(&service.get("hook").await.unwrap()).await.unwrap().redriven, 2);
            sleep_ms(1_000).await;
            assert_eq!(left(&groups, "hook").await, (0, 0));
            assert_eq!(*accepted.lock(), [37, 38]);
        });
    }
}

#[test]
fn a_record_that_fails_by_name_holds_back_what_follows_only_if_order_matters() {
    let in_order: &[&[u64]] = &[&[0, 1, 2, 3], &[1], &[2, 3]];
    for (ordered, expected) in [(true, in_order), (false, &in_order[..2])] {
        run(async {
            let (world, groups) = setup(1).await;
            fill(&groups, "t", [0], 4).await;
            trigger(&groups, "hook", |it| (it.ordered, it.max_attempts) = (Some(ordered), Some(2))).await;
            let handler = Handler::new(async |sent| {
                Reply::Partial(sent.offsets().into_iter().filter(|at| *at == 1).collect(), Failure::new("listed"))
            });
            handler.serve(&world);
            sleep_ms(5_000).await;
            assert_eq!(handler.batches(), expected);
            assert_eq!(letters(&groups).await, [(1, "listed".into())]);
        });
    }
}

#[test]
fn a_target_that_never_answers_or_names_a_stranger_has_failed() {
    run(async {
        let (world, groups) = setup(2).await;
        fill(&groups, "t", 0..2, 1).await;
        trigger(&groups, "hook", |it| (it.timeout_ms, it.max_attempts) = (Some(40_000), Some(1))).await;
        let handler = Handler::new(async |sent| match sent.partition {
            0 => std::future::pending().await,
            _ => Reply::Partial(vec![99], Failure::new("listed")),
        });
        handler.serve(&world);
        sleep_ms(41_000).await;
        assert_eq!(
            letters(&groups).await,
            [(0, "listed".into()), (0, "the target did not answer within timeout_ms, 40000".into())]
        );
        assert_eq!(handler.sent().len(), 2);
    });
}

#[test]
fn damaged_records_get_letters_and_their_neighbours_are_delivered_in_order() {
    run(async {
        let (world, groups) = setup(1).await;
        fill(&groups, "t", [0], 2).await;
        let sound = world.objects(Bucket::Standard);
        fill(&groups, "t", [0], 2).await;
        let lost = world.objects(Bucket::Standard).into_keys().find(|key| !sound.contains_key(key)).unwrap();
        fill(&groups, "t", [0], 2).await;
        world.remove_object(Bucket::Standard, &lost);
        trigger(&groups, "hook", |it| it.max_attempts = Some(2)).await;
        let handler = Handler::accepting();
        handler.serve(&world);
        sleep_ms(10_000).await;
        assert_eq!(handler.batches(), [[0, 1], [4, 5]]);
        assert_eq!(letters(&groups).await.iter().map(|(offset, _)| *offset).collect::<Vec<_>>(), [2, 3]);
    });
}

#[test]
fn mending_the_target_ends_the_wait() {
    for reply in [Reply::Unavailable, Reply::Failed] {
        run(async {
            let (world, groups) = setup(1).await;
            fill(&groups, "t", [0], 1).await;
            let is_first = AtomicBool::new(true);
            let handler = Handler::new(move |_| {
                let is_first = is_first.swap(false, Ordering::SeqCst);
                std::future::ready(if is_first { reply(Failure::new("wrong address")) } else { Reply::Accepted })
            });
            stack(&world, &handler);
            trigger(&groups, "hook", |it| it.backoff_ms = Some(HOUR_MS as u64)).await;
            sleep_ms(5_000).await;
            alter(&groups, "hook", |it| it.target = Some(Target::url("https://hooks.example/new"))).await;
            sleep_ms(1_000).await;
            assert_eq!(left(&groups, "hook").await, (0, 0));
        });
    }
}

#[test]
fn an_ordered_handler_may_list_all_that_follows_a_failure_without_condemning_it() {
    run(async {
        let (world, groups) = setup(1).await;
        fill(&groups, "t", [0], 4).await;
        trigger(&groups, "hook", |it| it.max_attempts = Some(1)).await;
        let handler = Handler::new(async |sent| {
            Reply::Partial(sent.offsets().into_iter().skip_while(|at| *at != 1).collect(), Failure::new("listed"))
        });
        handler.serve(&world);
        sleep_ms(1_000).await;
        assert_eq!(handler.batches(), [&[0, 1, 2, 3][..], &[2, 3]]);
        assert_eq!(letters(&groups).await, [(1, "listed".into())]);
    });
}

#[test]
fn records_too_scattered_to_read_within_one_lock_go_in_several_batches() {
    run(async {
        let (world, groups) = setup_unhurried().await;
        for _ in 0..60 {
            fill(&groups, "t", [0], 1).await;
        }
        trigger(&groups, "hook", |it| (it.ordered, it.backoff_ms) = (Some(false), Some(10_000))).await;
        let handler = Handler::new(async |sent| {
            let odd = sent.offsets().into_iter().filter(|at| at % 2 == 1 && sent.records.len() == 60);
            Reply::Partial(odd.collect(), Failure::new("listed"))
        });
        let first = handler.serve(&world);
        sleep_ms(1_000).await;
        first.abort();
        world.set_latency(Latency::aws());
        world.set_faults(wadi_sim::Faults { slow: 1.0, slow_max: Duration::from_secs(1), ..wadi_sim::Faults::none() });
        handler.serve(&world);
        sleep_ms(200_000).await;
        let again = &handler.batches()[1..];
        assert!(again.len() > 1 && again.concat().len() == 30, "{again:?}");
    });
}
