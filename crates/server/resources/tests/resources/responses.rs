use wadi_resources::Attributes;
use wadi_sim::{Faults, run};

use crate::*;

#[test]
fn an_unknown_type_fails_and_can_be_deleted() {
    run(async {
        let resource = Resource::new("Custom::WadiQueue", 1).await;
        let response = resource.create(&json!({})).await;
        resource.delete(failed(&response, "not Custom::WadiQueue"), &json!({})).await;
    });
}

#[test]
fn stores_that_are_down_still_get_a_response() {
    run(async {
        let topic = Resource::new("Custom::WadiTopic", 1).await;
        topic.world.set_faults(Faults { fail_before: 1.0, ..Faults::none() });
        let response = topic.send(&topic.event("Create", &json!({}))).await;
        assert_eq!(failed(&response, " "), "shop-Orders");
    });
}

#[test]
fn a_response_is_sent_again_after_an_error_or_a_silence() {
    run(async {
        let topic = Resource::new("Custom::WadiTopic", 1).await;
        let request: Request = serde_json::from_value(topic.event("Create", &json!({}))).unwrap();
        let (env, outcome, calls) = (topic.log.env(), Ok(Attributes::new()), &Cell::new(0));
        let put = |_, _| async move {
            match calls.replace(calls.get() + 1) {
                0 => std::future::pending().await,
                2 => Ok(()),
                _ => Err("it answered 503".to_owned()),
            }
        };
        request.respond(env, &outcome, put).await.unwrap();
        assert_eq!(calls.get(), 3);
        let error = request.respond(env, &outcome, put).await.unwrap_err();
        assert_eq!(error.detail, "cannot respond to CloudFormation: it answered 503");
    });
}
