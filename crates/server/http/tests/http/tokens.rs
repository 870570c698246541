//! Tokens, which may go in a URL.

use serde_json::json;
use wadi_http::access::REVOCATION_MS;
use wadi_sim::run;

use crate::support::{Reply, Server};

const MINUTE_MS: i64 = 60_000;

async fn ask(server: &Server, allow: &str, for_ms: i64) -> Reply {
    server.post("/v1/tokens", json!({"allow": allow, "expires_ms": server.world.now_ms() + for_ms})).await
}

async fn token(server: &Server, allow: &str) -> String {
    ask(server, allow, MINUTE_MS).await.is(201)["token"].as_str().unwrap().into()
}

async fn ingest(server: &Server, topic: &str, token: &str) -> Reply {
    let call = server.anonymous().call("POST", &format!("/v1/topics/{topic}/ingest?token={token}"));
    call.header("authorization", "Bearer the sender's own").json(json!({})).send().await
}

async fn setup() -> (Server, Server) {
    let admin = Server::keyed();
    admin.create("t", 1).await;
    admin.create("u", 1).await;
    let shop = admin.allowed("shop", &["produce:*", "consume:t"]).await;
    (admin, shop)
}

#[test]
fn a_token_opens_one_route_of_one_topic() {
    run(async {
        let (admin, shop) = setup().await;
        let visitor = admin.anonymous();
        for maker in [&admin, &shop] {
            let (writes, reads) = (token(maker, "produce:t").await, token(maker, "consume:t").await);
            ingest(&admin, "t", &writes).await.is(200);
            ingest(&admin, "u", &writes).await.fails(403, "forbidden", "the token does not have");
            ingest(&admin, "t", &reads).await.is(403);
            for (token, status) in [(&reads, 200), (&writes, 403)] {
                assert_eq!(visitor.get(&format!("/v1/topics/t/events?wait_ms=0&token={token}")).await.status, status);
                visitor.get(&format!("/v1/topics/t/partitions/0/records?token={token}")).await.is(401);
                ask(&admin.using(token), "produce:t", 1).await.is(401);
            }
        }
    });
}

#[test]
fn a_token_ends_on_time_and_with_its_key_and_cannot_be_altered() {
    run(async {
        let (admin, shop) = setup().await;
        let (ours, other) = (token(&shop, "produce:t").await, token(&shop, "produce:u").await);
        let spliced = format!("{}.{}", other.rsplit_once('.').unwrap().0, ours.rsplit_once('.').unwrap().1);
        for wrong in [spliced.as_str(), "", "wadi1..", &admin.make_key("whole", &["produce:u"]).await] {
            ingest(&admin, "u", wrong).await.is(401);
        }
        admin.call("DELETE", "/v1/keys/shop").send().await.is(204);
        let again = token(&admin.allowed("shop", &["produce:*"]).await, "produce:t").await;
        admin.world.env().sleep_ms(REVOCATION_MS).await;
        ingest(&admin, "t", &ours).await.fails(401, "unauthenticated", "revoked");
        ingest(&admin, "t", &again).await.is(200);
        admin.world.env().sleep_ms(MINUTE_MS).await;
        ingest(&admin, "t", &again).await.fails(401, "unauthenticated", "expired");
    });
}

#[test]
fn only_a_narrow_part_of_a_key_becomes_a_token() {
    run(async {
        let (_, shop) = setup().await;
        for allow in ["produce:*", "admin:t", "group:t", "t"] {
            ask(&shop, allow, MINUTE_MS).await.fails(422, "invalid", "just one topic");
        }
        ask(&shop, "consume:u", MINUTE_MS).await.is(403);
        ask(&shop, "consume:t", 0).await.fails(422, "invalid", "a time to come");
        ask(&Server::open(), "consume:t", MINUTE_MS).await.fails(409, "conflict", "--admin-key");
    });
}

/// A token lives in other people's settings, so its form is kept like a stored one.
#[test]
fn a_token_of_the_first_form_still_works() {
    run(async {
        let (admin, _) = setup().await;
        ingest(&admin, "t", "wadi1.IHByb2R1Y2U6dCA0MTAyNDQ0ODAwMDAw.eQuNy2BPN0JSuBUZ9O4zcfW6Xiag7eO1w-501nkXeys")
            .await
            .is(200);
    });
}
