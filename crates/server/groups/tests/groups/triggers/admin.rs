use serde_json::json;
use wadi_api::trigger::{Secret, Target, TriggerOptions};
use wadi_api::{Code, Error};
use wadi_groups::trigger::AllowedTargets;
use wadi_sim::run;

use super::*;

#[test]
fn a_made_secret_is_given_once_and_a_query_never() {
    run(async {
        let (_, groups) = setup(1).await;
        let target = |it: &mut TriggerOptions| it.target = Some(Target::url("https://hooks.example/in?token=hush"));
        let made = trigger(&groups, "hook", target).await;
        let secret = made.secret.clone().unwrap().0;
        assert!(secret.starts_with("whsec_") && !format!("{made:?}").contains(&secret[6..]));
        let listed = triggers(&groups).list(|_| true).await.unwrap();
        let later = [trigger(&groups, "hook", target).await, describe(&groups, "hook").await, listed[0].clone()];
        for status in later.into_iter().chain([alter(&groups, "hook", |it| it.batch_size = Some(5)).await]) {
            assert_eq!((status.secret, status.config.target), (None, Target::url("https://hooks.example/in")));
        }
        let kept = triggers(&groups).get("hook").await.unwrap();
        assert_eq!(kept.config.target.url.unwrap(), "https://hooks.example/in?token=hush");
        assert_eq!(format!("whsec_{}", base64_simd::STANDARD.encode_to_string(kept.secret)), secret);
    });
}

#[test]
fn bad_settings_are_named_and_leave_nothing_behind() {
    run(async {
        let (world, groups) = setup(1).await;
        let (before, sqs) = (world.items(), json!({"sqs": "arn:aws:sqs:us-east-1:111122223333:q"}));
        for (change, code, saying) in [
            (json!({"topic": null}), Code::Invalid, "needs a topic"),
            (json!({"topic": "missing"}), Code::UnknownTopic, "missing"),
            (json!({"target": {}}), Code::Invalid, "just one of"),
            (json!({"target": {"url": "https://a.example", "sqs": "q"}}), Code::Invalid, "just one of"),
            (json!({"target": {"function": "billing"}}), Code::Invalid, "must be an ARN"),
            (json!({"batch_size": 0}), Code::Invalid, "batch_size must be 1 to 5000"),
            (json!({"concurrency": 51}), Code::Invalid, "concurrency must be 1 to 50"),
            (json!({"max_attempts": 0}), Code::Invalid, "max_attempts"),
            (json!({"backoff_ms": u64::MAX}), Code::Invalid, "backoff_ms"),
            (json!({"timeout_ms": u64::MAX}), Code::Invalid, "timeout_ms"),
            (json!({"secret": "hush"}), Code::Invalid, "secret must be whsec_"),
            (json!({"event": "kinesis"}), Code::Invalid, "wadi or msk"),
            (json!({"event": "msk", "target": sqs}), Code::Invalid, "not for an SQS queue"),
            (json!({"dead_letter_topic": "t"}), Code::Invalid, "cannot be the topic"),
            (json!({"dead_letter_topic": "nowhere"}), Code::UnknownTopic, "nowhere"),
            (json!({"filter": {"fields": {"a": {"suffix": "x"}}}}), Code::Invalid, "filter.fields[\"a\"]"),
            (json!({"filter": {"key": []}}), Code::Invalid, "filter.key"),
            (json!({"filter": {"key": "k".repeat(20_000)}}), Code::TooLarge, "16384 bytes"),
        ] {
            let mut body = serde_json::to_value(options(|_| {})).unwrap();
            body.as_object_mut().unwrap().extend(change.as_object().unwrap().clone());
            let options = serde_json::from_value(body).unwrap();
            fails(triggers(&groups).create("hook", &options, &AllowedTargets::any(), |_| Ok(())).await, code, saying);
        }
        let refuse = |topic: &str| Err(Error::new(Code::Forbidden, topic));
        let plain = options(|_| {});
        fails(
            triggers(&groups).create("hook", &plain, &AllowedTargets::any(), refuse).await,
            Code::Forbidden,
            "hook.dead",
        );
        assert_eq!(world.items(), before);
    });
}

#[test]
fn a_name_is_not_taken_over_and_a_deleted_trigger_leaves_nothing() {
    run(async {
        let (world, groups) = setup(1).await;
        let (service, any) = (triggers(&groups), AllowedTargets::any());
        fill(&groups, "t", [0], 1).await;
        trigger(&groups, "hook", |_| {}).await;
        let secret = Secret(format!("whsec_{}", "A".repeat(32)));
        for other in [options(|it| it.batch_size = Some(1)), options(|it| it.secret = Some(secret))] {
            fails(service.create("hook", &other, &any, |_| Ok(())).await, Code::AlreadyExists, "other settings");
        }
        let old = service.get("hook").await.unwrap();
        let moved = options(|it| it.topic = Some("u".into()));
        fails(service.alter(&old, &moved, &any, |_| Ok(())).await, Code::Invalid, "fixed");

        let handler = Handler::accepting();
        handler.serve(&world);
        sleep_ms(500).await;
        service.delete(&old).await.unwrap();
        assert_eq!(world.items().keys().find(|key| key.pk.starts_with("group")), None);
        assert_eq!(groups.log().list_topics().await.unwrap().len(), 1);

        trigger(&groups, "hook", |_| {}).await;
        fails(service.alter(&old, &options(|_| {}), &any, |_| Ok(())).await, Code::UnknownTrigger, "hook");
        service.delete(&old).await.unwrap();
        sleep_ms(500).await;
        assert_eq!(handler.batches(), [[0], [0]]);
    });
}
