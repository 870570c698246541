use std::sync::Arc;

use wadi_api::group::Commit;
use wadi_api::produce::{Append, Payload, ProduceReply};
use wadi_api::transaction::Transaction;
use wadi_api::{Code, Error, NewRecord, Result, Written, limits};
use wadi_groups::{Groups, TransactionId};
use wadi_sim::{Latency, Limits, run};

use crate::support::*;

pub fn id(id: &str) -> TransactionId<'_> {
    TransactionId { principal: "ann", id }
}

/// One record for each of the topics.
pub fn to(topics: &[&str], value: &str) -> Append {
    Payload::Records(topics.iter().map(|topic| (Arc::from(*topic), NewRecord::new(value.to_string()))).collect()).into()
}

pub async fn commit(groups: &Groups, id: TransactionId<'_>, transaction: &Transaction) -> Result<ProduceReply> {
    groups.transactions().commit(id, transaction, format!("{transaction:?}").as_bytes(), |_| Ok(())).await
}

async fn values(groups: &Groups, topic: &str) -> Vec<String> {
    read(groups, topic).await.concat().iter().map(text).collect()
}

fn of_uploads(uploads: &[&String]) -> Transaction {
    Transaction { uploads: uploads.iter().map(|upload| upload.to_string()).collect(), ..Transaction::default() }
}

#[test]
fn staged_records_appear_at_the_commit_and_once_and_an_open_transaction_blocks_nobody() {
    run(async {
        let (world, groups) = setup(1).await;
        create(&groups, "u", 1).await;
        groups.transactions().stage(id("abandoned"), &to(&["t"], "never")).await.unwrap();
        let upload = groups.transactions().stage(id("x"), &to(&["t", "u"], "staged")).await.unwrap().upload;
        groups.log().produce(&to(&["t"], "plain")).await.unwrap();
        assert_eq!(values(&groups, "t").await, ["plain"]);

        let transaction = Transaction { append: Some(to(&["u"], "last")), ..of_uploads(&[&upload]) };
        let reply = commit(&instance(&world), id("x"), &transaction).await.unwrap();
        sleep_ms(2 * 60 * 60 * 1000).await;
        assert_eq!(commit(&instance(&world), id("x"), &transaction).await.unwrap(), reply);
        fails(commit(&groups, id("x"), &of_uploads(&[&upload])).await, Code::IdempotencyKeyReused, "already been");
        sleep_ms(2 * limits::IDEMPOTENCY_SECONDS as u64 * 1000).await;
        fails(commit(&groups, id("x"), &transaction).await, Code::UploadExpired, "in time");
        assert_eq!([values(&groups, "t").await, values(&groups, "u").await], [["plain", "staged"], ["staged", "last"]]);
    });
}

#[test]
fn an_upload_is_good_only_as_issued_to_its_caller_for_its_transaction() {
    run(async {
        let (_, groups) = setup(1).await;
        let upload = groups.transactions().stage(id("x"), &to(&["t"], "staged")).await.unwrap().upload;
        let whole = of_uploads(&[&upload]);
        fails(commit(&groups, id("y"), &whole).await, Code::Invalid, "not staged by you");
        fails(commit(&groups, TransactionId { principal: "bob", id: "x" }, &whole).await, Code::Invalid, "not staged");
        fails(commit(&groups, id("x"), &of_uploads(&[&upload, &upload])).await, Code::Invalid, "uploads[1] is listed");
        for at in 0..upload.len() {
            let mut changed = upload.clone();
            changed.replace_range(at..=at, if &upload[at..=at] == "A" { "B" } else { "A" });
            for bad in [changed, upload[..at].into()] {
                fails(commit(&groups, id("x"), &of_uploads(&[&bad])).await, Code::Invalid, "not staged by you");
            }
        }
        let forbid = |topic: &str| Err(Error::new(Code::Forbidden, topic));
        fails(groups.transactions().commit(id("x"), &whole, b"", forbid).await, Code::Forbidden, "t");
        assert_eq!(values(&groups, "t").await, [""; 0]);
    });
}

#[test]
fn the_output_of_one_poll_is_committed_once_and_only_by_the_owner() {
    run(async {
        let (_, groups) = setup(1).await;
        create(&groups, "out", 1).await;
        fill(&groups, "t", [0], 4).await;
        let blank =
            Member::of(&["t"]).manual().with(|poll| (poll.member, poll.max_records) = (Some("m".into()), Some(2)));
        let mut member = blank.clone();
        let output = |member: &Member, value| Transaction {
            append: Some(to(&["out"], value)),
            commit: Some(("g".into(), Commit { cursor: member.request.cursor.clone(), ..Commit::default() })),
            ..Transaction::default()
        };
        member.poll(&groups).await;
        let reply = commit(&groups, id("a"), &output(&member, "first")).await.unwrap();
        assert_eq!(commit(&groups, id("a"), &output(&member, "first")).await.unwrap(), reply);
        fails(commit(&groups, id("b"), &output(&member, "again")).await, Code::OffsetMismatch, "is 2, not 0");

        member.poll(&groups).await;
        blank.clone().poll(&groups).await;
        let fenced = commit(&groups, id("c"), &output(&member, "fenced")).await.unwrap_err();
        assert_eq!((fenced.code, fenced.written), (Code::Fenced, Some(Written::No)));
        assert_eq!((values(&groups, "out").await, committed(&groups).await), (vec!["first".into()], vec![2]));
    });
}

#[test]
fn the_most_journals_fit_beside_a_groups_offsets_and_one_more_is_refused() {
    run(async {
        let (_, groups) = setup(1).await;
        let names: Vec<_> = (0..=limits::ATOMIC_JOURNALS).map(|index| format!("t{index}")).collect();
        let names: Vec<_> = names.iter().map(String::as_str).collect();
        for name in &names {
            create(&groups, name, 1).await;
        }
        let offsets = Some(("g".into(), crate::classic::commit(None, 0)));
        let across = |names| Transaction { append: Some(to(names, "x")), commit: offsets.clone(), uploads: vec![] };
        fails(commit(&groups, id("a"), &across(&names)).await, Code::TooLarge, "48 journals");
        assert_eq!(commit(&groups, id("b"), &across(&names[1..])).await.unwrap().batches.len(), 48);
    });
}

/// Arrivals do not wait for earlier commits, so a livelock would show as failures and as a growing delay.
#[test]
fn fifty_two_topic_transactions_a_second_do_not_livelock() {
    const COUNT: usize = 1_000;
    run(async {
        let (world, groups) = setup(4).await;
        create(&groups, "u", 4).await;
        world.set_latency(Latency::aws());
        world.set_limits(Limits::aws());
        let instances: Vec<_> = (0..12).map(|_| instance(&world)).collect();
        let (mut rng, mut tasks) = (fastrand::Rng::with_seed(1), Vec::new());
        for number in 0..COUNT {
            let (groups, world) = (instances[number % instances.len()].clone(), world.clone());
            // A thousand moments in twenty seconds.
            let delay_ms = rng.u64(..COUNT as u64 * 20);
            tasks.push(tokio::spawn(async move {
                sleep_ms(delay_ms).await;
                let (name, started_ms) = (number.to_string(), world.now_ms());
                let transaction = Transaction { append: Some(to(&["t", "u"], &name)), ..Transaction::default() };
                commit(&groups, id(&name), &transaction).await.unwrap();
                world.now_ms() - started_ms
            }));
        }
        let mut times_ms: Vec<i64> = futures::future::try_join_all(tasks).await.unwrap();
        times_ms.sort_unstable();
        let (median, p99, tries) = (times_ms[COUNT / 2], times_ms[COUNT * 99 / 100], world.usage().table.transactions);
        println!("median {median} ms, P99 {p99} ms, {tries} table transactions");
        assert!(p99 < 1_000 && tries < COUNT as u64 * 11 / 10);
        assert_eq!([values(&groups, "t").await.len(), values(&groups, "u").await.len()], [COUNT; 2]);
    });
}
