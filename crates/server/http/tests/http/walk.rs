//! Calls every route of the OpenAPI document with keys that must not work.

use wadi_groups::trigger::AllowedTargets;
use wadi_http::access::REVOCATION_MS;
use wadi_http::{Access, Config};
use wadi_sim::run;

use crate::document::{Operation, operations};
use crate::support::Server;

const EVERYTHING: &[&str] = &["admin:*", "produce:*", "consume:*", "group:*"];

/// A deployment with records in the examples' topic, and a cold instance of it that knows only the table's keys.
async fn deployment() -> (Server, Server) {
    let admin = Server::keyed();
    admin.create("orders", 8).await;
    admin.write("orders", 0, ["private"]).await;
    let mut config = Config::new(Access::Keys);
    config.trigger_targets = AllowedTargets::any();
    let instance = Server::instance(&admin.world, wadi_http::all, config);
    (admin, instance)
}

async fn expect_refusal(server: &Server, operation: &Operation, status: u16) {
    let (writes, objects) = (server.writes(), server.world.usage().standard);
    let reply = operation.example(server).send().await;
    let route = format!("{} {}: {}", operation.method, operation.path, reply.text());
    assert_eq!(reply.status, status, "{route}");
    assert_eq!((server.writes(), server.world.usage().standard), (writes, objects), "{route}");
    assert_eq!(reply.headers.contains_key("www-authenticate"), status == 401, "{route}");
}

async fn expect_every_route_to_refuse(server: &Server) {
    for operation in operations() {
        expect_refusal(server, &operation, 401).await;
    }
}

#[test]
fn no_key_is_refused() {
    run(async { expect_every_route_to_refuse(&deployment().await.1).await });
}

#[test]
fn a_wrong_key_is_refused() {
    run(async {
        let (admin, instance) = deployment().await;
        let key = admin.make_key("real", EVERYTHING).await;
        instance.using(&key).get("/v1/health").await.is(200);
        let near_miss = format!("{}{}", &key[..key.len() - 1], if key.ends_with('0') { 1 } else { 0 });
        for wrong in ["nonsense", &near_miss, &key.replace("real", "fake"), crate::support::ADMIN_KEY] {
            expect_every_route_to_refuse(&instance.using(wrong)).await;
        }
    });
}

#[test]
fn a_revoked_key_is_refused_by_an_instance_that_had_accepted_it() {
    run(async {
        let (admin, instance) = deployment().await;
        let instance = instance.using(&admin.make_key("gone", EVERYTHING).await);
        instance.get("/v1/health").await.is(200);
        admin.call("DELETE", "/v1/keys/gone").send().await.is(204);
        admin.world.env().sleep_ms(REVOCATION_MS).await;
        expect_every_route_to_refuse(&instance).await;
    });
}

#[test]
fn a_key_for_other_names_is_refused_or_shown_nothing() {
    run(async {
        let (admin, instance) = deployment().await;
        let allow = ["admin:other-*", "produce:other-*", "consume:other-*", "group:other-*"];
        let instance = instance.using(&admin.make_key("other", &allow).await);
        for operation in operations() {
            if operation.spec["x-wadi-needs"] != "any key" {
                expect_refusal(&instance, &operation, 403).await;
                continue;
            }
            let shown = operation.example(&instance).send().await.is(200).to_string();
            assert!(operation.path == "/v1/openapi.json" || !shown.contains("orders"), "{}: {shown}", operation.path);
        }
    });
}

#[test]
fn a_key_without_the_action_that_a_route_needs_is_refused() {
    run(async {
        let (admin, instance) = deployment().await;
        for action in ["admin", "produce", "consume", "group"] {
            let instance = instance.using(&admin.make_key(action, &[&format!("{action}:*")]).await);
            for operation in operations() {
                let needs = operation.spec["x-wadi-needs"].as_str().expect("every operation has x-wadi-needs");
                if needs != "any key" && !needs.contains(action) {
                    expect_refusal(&instance, &operation, 403).await;
                }
            }
        }
    });
}

/// Shows that the refusals above are owed to the keys, and not to the examples.
#[test]
fn a_key_with_every_right_gets_a_documented_answer() {
    run(async {
        for operation in operations() {
            let (admin, instance) = deployment().await;
            let reply = operation.example(&instance.using(&admin.make_key("all", EVERYTHING).await)).send().await;
            let route = format!("{} {}: {}", operation.method, operation.path, String::from_utf8_lossy(&reply.body));
            assert!(!matches!(reply.status, 401 | 403 | 500..), "{route}");
            assert!(operation.spec["responses"].get(reply.status.to_string()).is_some(), "{route}");
        }
    });
}
