use wadi_api::produce::Append;
use wadi_core::format::BODY;
use wadi_core::store::{Item, Key};
use wadi_maintain::{Depth, Finding, check, check_to};
use wadi_sim::{Bucket, Verdict, run};

use crate::stack::*;

/// Three runs, a trimmed journal, and slots both merged and not.
async fn populated() -> Stack {
    let stack = Stack::new("{}").await;
    for value in ["a", "b", "c"] {
        stack.maintain_for(HOUR_MS).await;
        stack.produce([to(0, value)]).await;
    }
    stack.merge().await;
    stack.produce([to(0, "unmerged")]).await;
    stack
}

fn names(findings: &[Finding], subject: &str) -> bool {
    findings.iter().any(|finding| finding.to_string().contains(subject))
}

fn unmerged_object(stack: &Stack) -> String {
    stack.objects("wal/").into_iter().max_by_key(|key| key.rsplit('-').next().map(String::from)).unwrap()
}

#[test]
fn a_sound_deployment_is_clean_and_checking_it_writes_nothing() {
    run(async {
        let stack = populated().await;
        stack.world.hook(|call| {
            assert!(!call.request.is_write());
            Verdict::Pass
        });
        let findings = check(&stack.log).await.unwrap();
        assert!(findings.is_clean(), "{findings:?}");
        assert_eq!(
            (findings.topics, findings.records, findings.objects, findings.objects_awaiting_deletion),
            (1, 4, 7, 1)
        );
    });
}

#[test]
fn each_object_that_is_lost_cut_short_or_changed_is_named() {
    run(async {
        let stack = populated().await;
        // A warm cache must not hide the loss.
        read_all(&stack.log, "t", 0).await;
        for key in stack.objects("segments/").into_iter().chain([unmerged_object(&stack)]) {
            let body = stack.world.remove_object(Bucket::Standard, &key).unwrap();
            for depth in [Depth::Index, Depth::Records] {
                stack.world.remove_object(Bucket::Standard, &key);
                let findings = check_to(&stack.log, depth).await.unwrap();
                assert!(names(&findings.missing, &key) && names(&findings.missing, "partition 0 of \"t\""));
                stack.world.set_object(Bucket::Standard, &key, body.slice(..body.len() - 1));
                assert!(names(&check_to(&stack.log, depth).await.unwrap().damaged, &key));
            }
            let mut changed = body.to_vec();
            changed[body.len() - 2] ^= 1;
            stack.world.set_object(Bucket::Standard, &key, changed);
            assert!(names(&check(&stack.log).await.unwrap().damaged, &key));
            stack.world.set_object(Bucket::Standard, &key, body);
        }
    });
}

#[test]
fn each_item_that_is_lost_or_changed_is_named() {
    run(async {
        let stack = populated().await;
        let head = stack.head().await;
        let mut tried = 0;
        for (key, item) in stack.world.items().into_iter().filter(|(key, _)| !["sweeps", "status"].contains(&&*key.sk))
        {
            if let Some(body) = item.bytes(BODY) {
                stack.world.set_item(&key, item.clone().with(BODY, body.slice(1..)));
                let findings = check(&stack.log).await.unwrap();
                assert!(names(&findings.damaged, &key.to_string()), "{key}: {findings:?}");
            }
            let number = wadi_core::format::keys::number_in(&key);
            let is_needed = match key.pk.split('#').next().unwrap() {
                "slot" | "checkpoint" => number == Some(head.trim),
                kind => !["fence", "topics"].contains(&kind),
            };
            if is_needed {
                stack.world.remove_item(&key);
                let findings = check(&stack.log).await.unwrap();
                assert!(names(&findings.missing, &key.to_string()), "{key}: {findings:?}");
                tried += 1;
            }
            stack.world.set_item(&key, item);
        }
        assert_eq!(tried, 13);
    });
}

#[test]
fn garbage_is_leaked_once_it_is_overdue() {
    run(async {
        let stack = Stack::new("{}").await;
        stack.log.stage(&Append::records("t", [to(0, "orphan")])).await.unwrap();
        let findings = check(&stack.log).await.unwrap();
        assert!(findings.is_clean() && findings.objects_awaiting_deletion == 1);
        sleep(DAY_MS).await;
        let stray = Key::new(format!("fence#{}.0#1", "00".repeat(12)), "-");
        stack.world.set_item(&stray, Item::default().with("below", 1));
        let leaked = check(&stack.log).await.unwrap().leaked;
        assert!(leaked.len() == 2 && names(&leaked, &stack.objects("wal/")[0]) && names(&leaked, &stray.pk));
        stack.come_to_rest().await;
    });
}
