//! What bounds a group consumer's memory, and what keeps late copies from undoing its client's commits.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use http::Response;
use tokio::time::sleep;
use wadi_api::group::{Commit, Leave, Offset, Reset, Start};
use wadi_client::{GroupOptions, GroupRecord, Header, NewRecord};
use wadi_sim::run;

use crate::network::{Fault, Network, ms};

async fn committed(network: &Network) -> Vec<u64> {
    network.admin().group_offsets("g").await.unwrap().iter().map(|one| one.offset).collect()
}

fn commit(offset: u64) -> Commit {
    Commit { offsets: Some(vec![Offset::new("t", 0, offset)]), ..Commit::default() }
}

#[test]
fn a_poll_stops_inside_a_batch_and_commits_only_what_it_handed_out() {
    let headers = vec![Header { key: String::new(), value: None }; 1_000];
    let kinds = [
        (NewRecord::new(vec![0; 200_000]), 12),
        (NewRecord::new(""), 20_000),
        (NewRecord { headers, ..NewRecord::new("") }, 50),
    ];
    for (record, count) in kinds {
        run(async {
            let network = Network::with_topic(1).await;
            network.admin().produce("t", vec![record; count]).await.unwrap();
            let mut offsets = Vec::new();
            while offsets.len() < count {
                let mut consumer = network.client().group_consumer("g", ["t"], GroupOptions::default());
                for _ in 0..if offsets.is_empty() { 1 } else { 2 } {
                    let records = consumer.poll().await.unwrap();
                    assert!(records.iter().map(|one| one.record.memory()).sum::<usize>() < 1_300_000);
                    records.iter().for_each(GroupRecord::ack);
                    offsets.extend(records.iter().map(|one| one.record.offset));
                }
                consumer.close().await.unwrap();
                assert_eq!(committed(&network).await, [offsets.len() as u64]);
            }
            assert!(offsets.into_iter().eq(0..count as u64));
        });
    }
}

#[test]
fn a_revoking_partition_gives_nothing_and_goes_on_where_it_was_if_it_stays() {
    run(async {
        let network = Network::with_topic(2).await;
        let records = vec![NewRecord::new(vec![0; 600_000]).with_partition(1); 4];
        network.admin().produce("t", records).await.unwrap();
        let mut consumer = network.client().group_consumer("g", ["t"], GroupOptions::default().wait(ms(0)));
        let mut offsets = async || Vec::from_iter(consumer.poll().await.unwrap().iter().map(|one| one.record.offset));
        assert_eq!(offsets().await, [0, 1]);
        let options = GroupOptions::default().member("visitor");
        network.client().group_consumer("g", ["t"], options).poll().await.unwrap();
        sleep(ms(5_000)).await;
        assert_eq!(offsets().await, [0; 0]);
        network.admin().leave_group("g", &Leave { member: Some("visitor".into()), ..Leave::default() }).await.unwrap();
        sleep(ms(5_000)).await;
        assert_eq!(offsets().await, [2, 3]);
    });
}

#[test]
fn a_late_copy_of_a_commit_or_reset_undoes_nothing() {
    for resets in [false, true] {
        run(async {
            let network = Network::with_topic(1).await;
            network.admin().produce("t", vec![NewRecord::new(""); 9]).await.unwrap();
            let client = network.client();
            client.commit_offsets("g", &commit(1)).await.unwrap();
            let mut late = Some(Fault::DeliverLate(ms(5_000)));
            network.script(move |_| late.take().unwrap_or(Fault::None));
            let reset = Reset { to: Start::Offset(2), topic: None, partitions: None, dry_run: false };
            match resets {
                true => drop(client.reset_group("g", &reset).await.unwrap()),
                false => drop(client.commit_offsets("g", &commit(2)).await.unwrap()),
            }
            network.admin().commit_offsets("g", &commit(7)).await.unwrap();
            sleep(ms(6_000)).await;
            assert_eq!((committed(&network).await, network.requests("/v1/groups/g/offsets").len()), (vec![7], 1));
            // Its version is stale now.
            client.commit_offsets("g", &commit(8)).await.unwrap();
            assert_eq!(committed(&network).await, [8]);
        });
    }
}

#[test]
fn a_server_that_gives_no_version_is_sent_none_even_after_a_rollback() {
    run(async {
        let client = |is_old: Arc<AtomicBool>| {
            let serve = move |request: http::Request<bytes::Bytes>| {
                let is_old = is_old.load(Ordering::SeqCst);
                let (status, body) = match (is_old, request.uri().query()) {
                    (false, _) => (200, r#"{"offsets": [], "version": 1}"#),
                    (true, None) => (200, r#"{"offsets": []}"#),
                    (true, Some(_)) => (
                        422,
                        r#"{"code": "invalid", "detail": "unknown query parameter \"if_version\"", "retriable": false}"#,
                    ),
                };
                async move { Ok(Response::builder().status(status).body(body.into()).unwrap()) }
            };
            wadi_client::Client::builder("http://127.0.0.1").endpoints(Default::default()).transport(serve).build()
        };
        let is_old = Arc::<AtomicBool>::default();
        let client = client(is_old.clone()).unwrap();
        for _ in 0..3 {
            client.commit_offsets("g", &commit(0)).await.unwrap();
            is_old.store(true, Ordering::SeqCst);
        }
    });
}
