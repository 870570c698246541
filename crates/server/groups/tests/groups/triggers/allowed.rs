//! The rules on targets, judged without connecting to any.

use wadi_api::Code;
use wadi_api::trigger::Target;
use wadi_groups::trigger::{AllowedTargets, Worker, is_public};
use wadi_sim::run;

use super::*;

fn allowing(patterns: &[&str]) -> AllowedTargets {
    AllowedTargets { patterns: patterns.iter().map(ToString::to_string).collect(), ..AllowedTargets::default() }
}

#[test]
fn only_addresses_on_the_internet_are_public() {
    let private = "0.0.0.0 10.1.2.3 100.64.0.1 127.0.0.1 169.254.169.254 169.254.170.2 172.16.0.1 172.31.255.255 \
        192.0.0.8 192.168.1.1 198.18.0.1 224.0.0.1 255.255.255.255 :: ::1 ::ffff:10.0.0.1 ::ffff:169.254.169.254 \
        ::127.0.0.1 64:ff9b::a9fe:a9fe 64:ff9b:1::1 2002:7f00:1:: 2001::1 2001:db8::1 fd00:ec2::254 fe80::1 ff02::1";
    let public = "1.1.1.1 100.63.255.255 100.128.0.0 172.15.255.255 172.32.0.0 223.255.255.255 ::ffff:1.1.1.1 \
        64:ff9b::101:101 2606:4700::1111";
    for (addresses, expected) in [(private, false), (public, true)] {
        for address in addresses.split(' ') {
            assert_eq!(is_public(address.parse().unwrap()), expected, "{address}");
        }
    }
}

#[test]
fn a_url_must_be_https_and_match_by_host_and_by_path() {
    let allowed = allowing(&["https://*.shop.example", "https://hooks.example/wadi/*", "https://*/open"]);
    for url in [
        "https://a.shop.example",
        "https://A.b.Shop.example/x?y",
        "https://hooks.example/wadi/",
        "https://1.1.1.1/open",
    ] {
        allowed.check(&Target::url(url)).unwrap();
    }
    for (url, code, saying) in [
        ("https://other.example/.shop.example", Code::Forbidden, "TriggerUrls"),
        ("https://other.example?.shop.example", Code::Forbidden, "TriggerUrls"),
        ("https://a.shop.example.other.example", Code::Forbidden, "TriggerUrls"),
        ("https://a.shop.example:8443", Code::Forbidden, "TriggerUrls"),
        ("https://hooks.example/admin", Code::Forbidden, "TriggerUrls"),
        ("https://hooks.example/wadi/%2E./admin", Code::Invalid, ".."),
        ("https://hush:hush@a.shop.example", Code::Invalid, "password"),
        ("https://a.shop.example:99999", Code::Invalid, "port"),
        ("http://a.shop.example", Code::Invalid, "https://"),
        ("file:///etc/hosts", Code::Invalid, "target.url"),
        ("https://a.shop.example/a b", Code::Invalid, "not a URL"),
        ("https://169.254.169.254/open", Code::Forbidden, "not a public address"),
        ("https://[::ffff:7f00:1]/open", Code::Forbidden, "not a public address"),
        ("https://LOCALHOST/open", Code::Forbidden, "not a public address"),
    ] {
        fails(allowed.check(&Target::url(url)), code, saying);
    }
    AllowedTargets { private_addresses: true, ..allowed }.check(&Target::url("https://10.0.0.1/open")).unwrap();
}

#[test]
fn an_arn_must_be_of_its_kind_and_match() {
    let function = |name: &str| Target::function(format!("arn:aws:lambda:us-east-1:111122223333:function:{name}"));
    let allowed = allowing(&["arn:aws:lambda:*:111122223333:function:shop-*", "https://*"]);
    allowed.check(&function("shop-bill:$LATEST")).unwrap();
    fails(allowed.check(&function("payroll")), Code::Forbidden, "TriggerArns");
    fails(allowed.check(&function("shop-a/../b")), Code::Invalid, "must be an ARN");
    fails(allowed.check(&Target::sqs(function("shop-a").to_string())), Code::Invalid, "target.sqs");
    fails(AllowedTargets::default().check(&function("shop-a")), Code::Forbidden, "TriggerArns");
}

#[test]
fn a_target_that_is_no_longer_allowed_gets_nothing_and_loses_nothing() {
    run(async {
        let (world, groups) = setup(1).await;
        fill(&groups, "t", [0], 1).await;
        trigger(&groups, "hook", |it| it.max_attempts = Some(1)).await;
        let handler = Handler::accepting();
        let worker = Worker::new(groups.log().clone(), handler.clone(), allowing(&["https://other.example"]));
        world.env().until(world.now_ms() + 10_000, worker.serve()).await;
        assert_eq!((handler.sent().len(), left(&groups, "hook").await), (0, (1, 0)));
        assert!(describe(&groups, "hook").await.last_error.unwrap().detail.contains("may not deliver"));
    });
}
