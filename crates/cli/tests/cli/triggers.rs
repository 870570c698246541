//! `wadi trigger`. Every trigger here is paused or has no records; tests/webhooks has deliveries.

use serde_json::json;

use crate::harness::{Dev, Running};

const CREATE: &str = "trigger create hook --topic t --paused --webhook http://127.0.0.1/in?token=hidden";

fn with_topic() -> Dev {
    let dev = Dev::start();
    dev.run("topic create t --partitions 1").ok();
    dev
}

#[test]
fn every_flag_sets_its_setting_and_an_alter_keeps_the_rest() {
    let dev = with_topic();
    dev.run("topic create letters").ok();
    let mut expected = dev.json(&format!(
        "{CREATE} --json --from latest --batch-size 7 --concurrency 3 --ordered false --timeout 2s --max-attempts 4 \
         --backoff 250ms --dead-letter-topic letters --allow-loop --event msk --format text --filter-key a \
         --filter-header h=x=y --filter-field /n=1 --filter-field /n=2"
    ));
    assert!(expected.as_object_mut().unwrap().remove("secret").is_some());
    let settings = json!({
        "from": "latest", "batch_size": 7, "concurrency": 3, "ordered": false, "timeout_ms": 2000, "max_attempts": 4,
        "backoff_ms": 250, "dead_letter_topic": "letters", "allow_loop": true, "event": "msk", "format": "text",
        "filter": {"key": ["a"], "headers": {"h": ["x=y"]}, "fields": {"/n": ["1", "2"]}}, "paused": true,
    });
    settings.as_object().unwrap().iter().for_each(|(name, value)| assert_eq!(&expected[name], value, "{name}"));

    (expected["filter"], expected["allow_loop"]) = (json!({}), false.into());
    assert_eq!(dev.json("trigger alter hook --filter {} --allow-loop=false --json"), expected);
    assert_eq!(dev.json("trigger resume hook --json")["paused"], false);
    assert_eq!(dev.json("trigger pause hook --json"), expected);
    dev.run("trigger delete hook").ok();
    dev.run("trigger describe hook").fails(4, &["wadi trigger list"]);
}

#[test]
fn a_secret_is_shown_once_and_only_if_it_was_made() {
    let dev = with_topic();
    assert!(dev.run(CREATE).ok().contains("whsec_"));
    let again = dev.run(CREATE);
    assert!(again.err.contains("--new-secret") && !again.ok().contains("whsec_"));
    assert!(dev.run("trigger alter hook --new-secret").ok().contains("whsec_"));

    let mut given = dev.command("trigger alter hook --secret-env HOOK_SECRET");
    assert!(
        !Running::start(given.env("HOOK_SECRET", format!("whsec_{}", "A".repeat(32)))).finish().ok().contains("whsec_")
    );
    dev.run(&format!("{CREATE} --secret whsec_{}", "A".repeat(32))).ok();
    dev.run(&format!("{CREATE} --secret whsec_{}", "B".repeat(32))).fails(5, &["other settings"]);

    dev.pipe("produce t", "1\n2\n").ok();
    assert!(dev.run("trigger describe hook").ok().contains("2 records, the oldest"));
    for line in ["trigger list", "trigger list --json", "trigger describe hook", "trigger describe hook --json"] {
        let shown = dev.run(line).ok();
        assert!(shown.contains("/in") && !shown.contains("whsec_") && !shown.contains("hidden"), "{shown}");
    }
}

#[test]
fn a_mistake_is_named_and_makes_nothing() {
    let dev = with_topic();
    dev.run("trigger create hook --topic t").fails(2, &["--webhook"]);
    dev.run("trigger alter hook").fails(2, &["give a setting"]);
    for (flags, saying) in [
        ("--sqs arn", "cannot be used with"),
        ("--secret-env NO_SUCH_VARIABLE", "not set"),
        ("--secret short", "whsec_"),
        ("--batch-size 0", "batch_size"),
        ("--event kafka", "wadi or msk"),
        ("--filter-field n", "NAME=VALUE"),
        (r#"--filter {"field":{"n":1}}"#, "key, headers and fields"),
    ] {
        dev.run(&format!("{CREATE} {flags}")).fails(2, &[saying]);
    }
    assert_eq!(dev.json("trigger list --json"), json!({"triggers": []}));
}

#[test]
fn serve_allows_only_the_targets_that_it_is_given() {
    let create = |flags: &[&str], url: &str| {
        let server = Dev::launch("serve", tempfile::tempdir().unwrap(), &[&["--admin-key", "root"], flags].concat());
        server.run("topic create t --api-key root").ok();
        server.run(&format!("trigger create hook --topic t --paused --webhook {url} --api-key root"))
    };
    create(&[], "https://hook.test/").fails(3, &["--trigger-targets"]);
    let flags = ["--trigger-targets", "https://hook.test,https://127.0.0.1/in", "--trigger-private-addresses"];
    create(&flags[..2], "https://hook.test/in").ok();
    create(&flags[..2], "https://127.0.0.1/in").fails(3, &["--trigger-private-addresses"]);
    create(&flags, "https://127.0.0.1/in").ok();
    create(&flags, "http://127.0.0.1/in").fails(2, &["https://"]);
}
