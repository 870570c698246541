use futures::future::join_all;
use wadi_api::Code;
use wadi_core::produce::{Atomic, AtomicError, IdempotencyToken};
use wadi_core::store::{Action, Condition, Key};
use wadi_sim::{Latency, Request, Verdict, run};

use super::*;

fn key(content: &str) -> IdempotencyToken {
    IdempotencyToken::new("scope", b"key", &[content.as_bytes()])
}

async fn two_topics() -> (World, Log, Append) {
    let (world, log) = setup("{}").await;
    log.create_topic("u", &settings("{}")).await.unwrap();
    (world, log, Payload::Records(vec![("t".into(), to(0, "a")), ("u".into(), to(0, "b"))]).into())
}

#[test]
fn racing_repeats_get_one_answer_and_write_once() {
    run(async {
        let (world, log, append) = two_topics().await;
        world.set_latency(Latency::aws());
        let replies =
            join_all((0..6).map(|_| async { instance(&world).produce_once(&append, key("body")).await.unwrap() }))
                .await;
        assert!(replies.iter().all(|reply| *reply == replies[0] && reply.batches.len() == 2));
        assert_eq!((values(&log, "t", 0).await, values(&log, "u", 0).await), (vec!["a".into()], vec!["b".into()]));
    });
}

#[test]
fn a_key_is_remembered_for_a_day_and_only_for_its_own_body() {
    run(async {
        let (world, log) = setup("{}").await;
        let first = log.produce_once(&one("a"), key("a")).await.unwrap();
        for _ in 0..400 {
            log.produce(&one("filler")).await.unwrap();
        }
        log.env().sleep_ms(24 * 3_600_000).await;
        let before = world.usage();
        assert_eq!(instance(&world).produce_once(&one("a"), key("a")).await.unwrap(), first);
        assert_eq!(log.produce_once(&one("b"), key("b")).await.unwrap_err().code, Code::IdempotencyKeyReused);
        assert_eq!(((world.usage() - before).table.write_units, (world.usage() - before).standard.puts), (0, 0));
        log.env().sleep_ms(3_600_000).await;
        assert_eq!(log.produce_once(&one("b"), key("b")).await.unwrap().batches[0].base_offset, 401);
    });
}

#[test]
fn a_first_attempt_that_dies_at_any_call_is_finished_by_the_repeat() {
    for calls_before_death in 0..14 {
        run(async {
            let (world, log, append) = two_topics().await;
            let (doomed, mut calls) = (world.instance(), 0);
            let first = Log::new(doomed.env(), Options::default());
            world.hook(move |call| {
                calls += usize::from(call.instance == doomed.id());
                if calls > calls_before_death {
                    doomed.kill();
                }
                Verdict::Pass
            });
            log.env().until(log.deadline_ms(), first.produce_once(&append, key("body"))).await;
            log.produce_once(&append, key("body")).await.unwrap();
            assert_eq!((values(&log, "t", 0).await.len(), values(&log, "u", 0).await.len()), (1, 1));
        });
    }
}

#[test]
fn staged_records_appear_only_with_their_guards() {
    run(async {
        let (world, log, append) = two_topics().await;
        let staged = [log.stage(&append).await.unwrap(), log.stage(&one("c")).await.unwrap()];
        let guarded = |condition| Atomic {
            token: key("body"),
            staged: &staged,
            append: None,
            guards: vec![Action::Check(Key::new("g", "g"), condition)],
        };
        assert!(matches!(log.commit_atomic(guarded(Condition::Exists)).await, Err(AtomicError::Guard(0, None))));
        assert!(values(&log, "t", 0).await.is_empty());
        world.once(|call| matches!(call.request, Request::Transact(_)), Verdict::FailAfter);
        instance(&world).commit_atomic(guarded(Condition::Absent)).await.unwrap();
        assert_eq!(values(&log, "t", 0).await, ["a", "c"]);
    });
}
