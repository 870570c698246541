use std::time::Duration;

use bytes::Bytes;
use serde_json::json;
use wadi_api::batch::Compression;
use wadi_api::json::to_base64;
use wadi_api::key::NewKey;
use wadi_core::store::{Item, Key};
use wadi_core::{Log, Options};
use wadi_http::access::{KeyStore, REVOCATION_MS};
use wadi_http::{Access, Config};
use wadi_sim::{Verdict, World, run};

use crate::support::{Server, append, batch, each};

fn keys_only(world: &World) -> Server {
    Server::instance(world, wadi_http::all, Config::new(Access::Keys))
}

#[test]
fn the_first_key_is_made_on_the_table_and_only_its_hash_is_stored() {
    run(async {
        let world = World::new(1);
        let key = KeyStore::new(world.env()).create(&NewKey::new("first_one", ["admin:*"])).await.unwrap().key.unwrap();
        let listing = keys_only(&world).using(&key).get("/v1/keys").await.is(200);
        assert_eq!(
            listing,
            json!({"keys": [{"name": "first_one", "allow": ["admin:*"], "created_ms": world.now_ms()}]})
        );

        let secret = key.rsplit('_').next().unwrap();
        let stored = world.item(&Key::new("keys", "first_one")).unwrap().bytes("b").unwrap().clone();
        assert!(!hex::encode(&stored).contains(secret) && !String::from_utf8_lossy(&stored).contains(secret));
    });
}

#[test]
fn a_key_stored_by_the_first_release_still_works() {
    run(async {
        let world = World::new(1);
        let stored = "01ebb808747438ab7ec0ee7d91cc7ae4294a1f668555c8bb11ce57934cf6f367c5\
                      010761646d696e3a2a020180e09ecce5ee0182d1daf6";
        let stored = Bytes::from(hex::decode(stored).unwrap());
        world.set_item(&Key::new("keys", "old"), Item::default().with("b", stored));
        let listing = keys_only(&world).using(&format!("wadi_old_{}", "0".repeat(64))).get("/v1/keys").await.is(200);
        let key = json!({"name": "old", "allow": ["admin:*"], "created_ms": 1, "expires_ms": 4_102_444_800_000_i64});
        assert_eq!(listing["keys"], json!([key]));
    });
}

#[test]
fn a_key_comes_as_bearer_or_basic() {
    run(async {
        let admin = Server::keyed();
        let key = admin.make_key("k", &["consume:a"]).await;
        let basic = |pair: String| format!("Basic {}", to_base64(pair.as_bytes()));
        for (authorization, status) in [
            (format!("bearer {key}"), 200),
            (basic(format!("anyone:{key}")), 200),
            (basic(format!("{key}:")), 200),
            (basic(format!("{key}:wrong")), 401),
            (basic(":".into()), 401),
            ("Basic !".into(), 401),
            ("Bearer ".into(), 401),
            (key.clone(), 401),
        ] {
            admin.call("GET", "/v1/health").header("authorization", &authorization).send().await.is(status);
        }
        let empty = Server::with(Config::new(Access::KeysAndAdmin(String::new())));
        empty.using("").get("/v1/health").await.is(401);
    });
}

#[test]
fn a_key_expires_on_time_though_it_is_cached() {
    run(async {
        let admin = Server::keyed();
        let new = json!({"name": "k", "allow": ["consume:*"], "expires_ms": admin.world.now_ms() + 1000});
        let user = admin.using(admin.post("/v1/keys", new).await.is(201)["key"].as_str().unwrap());
        user.get("/v1/health").await.is(200);
        admin.world.env().sleep_ms(1000).await;
        user.get("/v1/health").await.fails(401, "unauthenticated", "expired");
    });
}

#[test]
fn a_warm_instance_reads_a_key_once_and_trusts_it_no_longer_than_stated() {
    run(async {
        let admin = Server::keyed();
        let (world, key) = (&admin.world, admin.make_key("k", &["consume:*"]).await);
        let user = keys_only(world).using(&key);
        // The reply is slow, so the key's age must count from before the read.
        world.once(|_| true, Verdict::DelayReply(Duration::from_secs(2)));
        let (first, ()) = tokio::join!(user.get("/v1/health"), async {
            world.env().sleep_ms(1).await;
            admin.call("DELETE", "/v1/keys/k").send().await.is(204);
        });
        first.is(200);
        let before = world.usage();
        user.get("/v1/health").await.is(200);
        assert_eq!(world.usage(), before);
        world.env().sleep_ms(REVOCATION_MS - 2000).await;
        user.get("/v1/health").await.is(401);
    });
}

#[test]
fn a_clock_that_went_backwards_does_not_keep_a_revoked_key_alive() {
    run(async {
        let admin = Server::keyed();
        let (key, instance) = (admin.make_key("k", &["consume:*"]).await, admin.world.instance());
        let router = wadi_http::all(Log::new(instance.env(), Options::default()), Config::new(Access::Keys));
        let user = Server::of(&admin.world, router).using(&key);
        user.get("/v1/health").await.is(200);
        admin.call("DELETE", "/v1/keys/k").send().await.is(204);
        instance.set_skew_ms(-3_600_000);
        user.get("/v1/health").await.is(401);
    });
}

#[test]
fn a_key_made_again_under_its_name_works_at_once_and_the_old_one_stops() {
    run(async {
        let admin = Server::keyed();
        let (instance, old) = (keys_only(&admin.world), admin.make_key("k", &["consume:*"]).await);
        instance.using(&old).get("/v1/health").await.is(200);
        admin.post("/v1/keys", json!({"name": "k", "allow": ["admin:*"]})).await.fails(409, "already_exists", "revoke");
        admin.call("DELETE", "/v1/keys/k").send().await.is(204);
        admin.call("DELETE", "/v1/keys/k").send().await.fails(404, "not_found", "no key");
        instance.using(&admin.make_key("k", &["consume:*"]).await).get("/v1/health").await.is(200);
        instance.using(&old).get("/v1/health").await.is(401);
    });
}

#[test]
fn making_a_key_survives_a_lost_reply_and_checking_one_fails_closed() {
    run(async {
        let admin = Server::keyed();
        admin.world.once(|call| call.request.is_write(), Verdict::FailAfter);
        let user = admin.allowed("k", &["produce:*"]).await;
        admin.world.hook(|_| Verdict::FailBefore);
        let problem = user.post("/v1/records", json!({})).await.fails(503, "unavailable", "cannot be checked");
        assert_eq!(problem["written"], "no");
        admin.world.clear_hooks();
        user.get("/v1/health").await.is(200);
    });
}

#[test]
fn bad_keys_are_refused() {
    run(async {
        let admin = Server::keyed();
        for grant in ["write:a", "produce", "produce:", "produce:a*b", "produce:**", "produce:a b", "*"] {
            admin.post("/v1/keys", json!({"name": "k", "allow": [grant]})).await.fails(422, "invalid", "not a grant");
        }
        for (new, detail) in [
            (json!({"name": "k", "allow": []}), "1 to 100"),
            (json!({"name": "a/b", "allow": ["admin:*"]}), "key name"),
            (json!({"name": "k", "allow": ["admin:*"], "expires_ms": 1_800_000_000}), "milliseconds"),
            (json!({"name": "k", "allow": ["admin:*"], "expires": 1}), "unknown field"),
        ] {
            admin.post("/v1/keys", new).await.fails(422, "invalid", detail);
        }
        assert_eq!(admin.writes(), 0);
    });
}

#[test]
fn a_key_cannot_grant_more_than_it_has_or_for_longer() {
    run(async {
        let admin = Server::keyed();
        let until = admin.world.now_ms() + 60_000;
        let new = json!({"name": "k", "allow": ["admin:*", "produce:orders-*", "consume:a"], "expires_ms": until});
        let user = admin.using(admin.post("/v1/keys", new).await.is(201)["key"].as_str().unwrap());
        for (index, (grant, expires_ms, status)) in [
            ("produce:orders-*", Some(until), 201),
            ("produce:orders-eu*", Some(until), 201),
            ("consume:a", Some(until), 201),
            ("consume:a*", Some(until), 403),
            ("produce:orders*", Some(until), 403),
            ("produce:*", Some(until), 403),
            ("group:orders-1", Some(until), 403),
            ("consume:a", Some(until + 1), 403),
            ("consume:a", None, 403),
        ]
        .into_iter()
        .enumerate()
        {
            let new = json!({"name": format!("k{index}"), "allow": [grant], "expires_ms": expires_ms});
            user.post("/v1/keys", new).await.is(status);
        }
    });
}

#[test]
fn every_topic_that_a_request_names_is_checked_before_any_store_is_touched() {
    run(async {
        let admin = Server::keyed();
        for topic in ["mine", "mine2"] {
            admin.create(topic, 1).await;
        }
        let user = admin.allowed("k", &["produce:mine", "consume:mine", "group:*"]).await;
        assert_eq!(each(&user.get("/v1/topics").await.is(200)["topics"], "name"), json!(["mine"]));
        assert_eq!(user.get("/topics").await.is(200), json!(["mine"]));

        let before = admin.world.usage();
        let (mine, theirs) = (json!({"topic": "mine", "value": 1}), json!({"topic": "mine2", "value": 1}));
        let expected = json!([{"topic": "mine2", "partition": 0, "offset": 0}]);
        let partitions = json!([{"topic": "mine", "partition": 0}, {"topic": "mine2", "partition": 0}]);
        let one = |topic| append(topic, 0, batch(["1"], Compression::None));
        for call in [
            user.call("POST", "/v1/records").json(json!({"records": [mine, theirs]})),
            user.call("POST", "/v1/topics/mine/records").json(json!({"records": [mine], "expected_offsets": expected})),
            user.call("POST", "/v1/records").frame(&[one("mine2")]),
            user.call("POST", "/v1/appends").frame(&[one("mine"), one("mine2")]),
            user.call("POST", "/v1/producers").json(json!({"name": "p", "topics": ["mine", "mine2"]})),
            user.call("POST", "/v1/fetch").json(json!({"partitions": partitions})),
        ] {
            call.send().await.fails(403, "forbidden", ":mine2");
        }
        assert_eq!(admin.world.usage(), before);
        user.post("/v1/records", json!({"records": [mine]})).await.is(200);
    });
}

#[test]
fn a_copartitioned_set_is_changed_or_joined_only_with_rights_on_all_of_it() {
    run(async {
        let admin = Server::keyed();
        let joined = json!({"copartition": "set"});
        for topic in ["a-1", "secret"] {
            admin.call("PUT", &format!("/v1/topics/{topic}")).json(joined.clone()).send().await.is(201);
        }
        let user = admin.allowed("some", &["admin:a-*"]).await;
        user.create("a-2", 1).await;
        for (method, topic, body) in
            [("PATCH", "a-1", json!({"partitions": 4})), ("PATCH", "a-2", joined.clone()), ("PUT", "a-3", joined)]
        {
            let reply = user.call(method, &format!("/v1/topics/{topic}")).json(body).send().await;
            reply.fails(403, "forbidden", "co-partitioned");
            assert!(!reply.text().contains("secret"));
        }
        let both = admin.allowed("both", &["admin:a-*", "admin:secret"]).await;
        let altered = both.call("PATCH", "/v1/topics/a-1").json(json!({"partitions": 4})).send().await.is(200);
        assert_eq!(each(&altered["changes"], "name"), json!(["a-1", "secret"]));
    });
}

#[test]
fn only_a_key_with_a_right_on_a_producers_name_can_fence_it() {
    run(async {
        let admin = Server::keyed();
        let start = json!({"name": "billing"});
        let owner = admin.allowed("owner", &["produce:a", "group:billing"]).await;
        let first = owner.post("/v1/producers", start.clone()).await.is(200);
        let stranger = admin.allowed("stranger", &["produce:*"]).await;
        stranger.post("/v1/producers", start.clone()).await.fails(403, "forbidden", "group:billing");
        stranger.post("/v1/producers", json!({})).await.is(200);
        let rotated = admin.allowed("rotated", &["produce:a", "group:billing"]).await;
        assert_eq!(rotated.post("/v1/producers", start).await.is(200), json!({"id": first["id"], "epoch": 2}));
    });
}

#[test]
fn without_a_key_only_local_callers_are_served() {
    run(async {
        let mut config = Config::new(Access::Local);
        config.cors_origins = vec!["http://localhost:3000".into()];
        let server = Server::with(config);
        for (host, extra, status) in [
            ("127.0.0.1:7420", None, 200),
            ("LOCALHOST", None, 200),
            ("[::1]:7420", None, 200),
            ("localhost:7420", Some(("origin", "http://localhost:7420")), 200),
            ("localhost:7420", Some(("origin", "http://localhost:3000")), 200),
            ("localhost:7420", Some(("origin", "http://localhost:3001")), 403),
            ("localhost:7420", Some(("origin", "https://site.example")), 403),
            ("localhost:7420", Some(("origin", "null")), 403),
            ("localhost:7420", Some(("sec-fetch-site", "cross-site")), 403),
            ("site.example:7420", Some(("origin", "http://site.example:7420")), 403),
            ("localhost.site.example", None, 403),
            ("127.0.0.1.site.example", None, 403),
            ("site.example@localhost", None, 403),
            ("", None, 403),
        ] {
            let call = server.call("GET", "/v1/topics").header("host", host);
            let reply = extra.into_iter().fold(call, |call, (name, value)| call.header(name, value)).send().await;
            assert_eq!(reply.status, status, "{host} {extra:?}");
        }
    });
}

#[test]
fn cors_is_off_unless_an_origin_is_listed() {
    run(async {
        let preflight = |server: &Server, origin| {
            let call = server.call("OPTIONS", "/v1/records").header("origin", origin);
            call.header("access-control-request-method", "POST").send()
        };
        let allowed = |reply: &crate::support::Reply| reply.headers.get("access-control-allow-origin").cloned();
        assert_eq!(allowed(&preflight(&Server::open(), "https://app.example").await), None);

        let mut config = Config::new(Access::Keys);
        config.cors_origins = vec!["https://app.example".into()];
        let server = Server::with(config);
        assert_eq!(allowed(&preflight(&server, "https://app.example.net").await), None);
        let reply = preflight(&server, "https://app.example").await;
        assert_eq!((reply.status, allowed(&reply).unwrap()), (204, "https://app.example".try_into().unwrap()));
        let refused = server.call("GET", "/v1/topics").header("origin", "https://app.example").send().await;
        assert!(refused.status == 401 && allowed(&refused).is_some(), "a page can read its errors");
    });
}
