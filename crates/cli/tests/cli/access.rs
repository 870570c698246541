use serde_json::Value;

use crate::harness::{Dev, Running, wadi};

const ADMIN: &str = "a-long-enough-admin-secret";

fn verdicts(report: &str) -> Vec<String> {
    let report: Value = serde_json::from_str(report).unwrap();
    let line = |check: &Value| format!("{} {}", check["check"].as_str().unwrap(), check["status"].as_str().unwrap());
    report["checks"].as_array().unwrap().iter().map(line).collect()
}

#[test]
fn a_key_does_what_it_allows_until_it_is_revoked() {
    let dev = Dev::with(&["--admin-key", ADMIN]);
    let with = |key: &str, line: &str| Running::start(dev.command(line).env("WADI_KEY", key)).finish();
    dev.run("topic list").fails(3, &["WADI_KEY"]);
    let key = with(ADMIN, "key create --allow produce:orders-*,consume:orders-eu shop --expires 1d").ok();
    let listed = with(ADMIN, "key list").ok();
    assert!(listed.contains("produce:orders-* consume:orders-eu") && !listed.contains(key.trim()));

    with(&key, "produce orders-eu SAMPLE").ok();
    assert_eq!(with(&key, "consume orders-eu --until-end").ok().lines().count(), 2_000);
    with(&key, "produce payments SAMPLE").fails(3, &["payments"]);
    with(&key, "topic delete orders-eu").fails(3, &[]);
    assert!(verdicts(&with(&key, "doctor --json").ok()).contains(&"round trip warn".into()));
    assert!(with(&key, "key token produce:orders-eu --expires 1h").ok().starts_with("wadi1."));
    with(&key, "key token produce:orders-eu --expires 2d").fails(3, &["outlives"]);
    with(ADMIN, "key revoke shop").ok();
    with(&key, "consume orders-eu --until-end").fails(3, &[]);
}

#[test]
fn without_a_key_the_server_listens_only_on_loopback() {
    let data = tempfile::tempdir().unwrap();
    let mut command = wadi(&["dev", "--listen", "0.0.0.0:0", "--data"]);
    Running::start(command.arg(data.path().join("unmade"))).finish().fails(2, &["--admin-key"]);
    assert!(!data.path().join("unmade").exists());
}

#[test]
fn the_doctor_passes_a_sound_server_and_says_what_to_fix_otherwise() {
    let mut dev = Dev::with(&["--admin-key", ADMIN]);
    let sound = verdicts(&dev.run(&format!("doctor --json --api-key {ADMIN}")).ok());
    for check in ["credentials", "admin", "produce", "fetch", "groups", "clock", "round trip"] {
        assert!(sound.contains(&format!("{check} ok")), "{sound:?}");
    }
    assert_eq!(dev.json(&format!("topic list --json --api-key {ADMIN}"))["topics"], serde_json::json!([]));
    let refused = dev.run("doctor --api-key wrong");
    assert!(refused.code == Some(1) && refused.out.contains("wrong, expired or revoked"), "{refused:?}");
    dev.kill();
    let down = dev.run("doctor");
    assert!(down.code == Some(1) && down.out.contains("start `wadi dev`"), "{down:?}");
    dev.run("topic list --retry-for 0s").fails(6, &["cannot reach", "wadi dev"]);
}
