use std::io::Read;
use std::thread::sleep;
use std::time::Duration;

use serde_json::Value;

use crate::harness::{Dev, Running};

#[test]
fn no_guarantee_breaks_while_the_server_is_killed_again_and_again() {
    let mut dev = Dev::with(&["--maintain-every", "500ms", "--grace", "2s"]);
    let folder = tempfile::tempdir().unwrap();
    let history = folder.path().join("history.json");
    let mut verify = Running::start(dev.command("verify --duration 8s --history").arg(&history));
    // Its first words say that the workload is starting.
    verify.0.stderr.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    for _ in 0..4 {
        sleep(Duration::from_millis(1_100));
        dev.kill();
        sleep(Duration::from_millis(200));
        dev.restart();
    }
    let summary = verify.finish().ok();
    assert!(summary.ends_with(" 0 anomalies\n"), "{summary}");

    let history: Value = serde_json::from_slice(&std::fs::read(history).unwrap()).unwrap();
    let fates: Vec<&Value> = history["sends"].as_array().unwrap().iter().map(|send| &send["fate"]).collect();
    assert!(fates.iter().any(|fate| fate.get("Acknowledged").is_some()));
    assert!(fates.iter().any(|fate| fate.is_string()), "no send met a dead server");
    assert_eq!(dev.run("topic list --json").ok().matches("wadi-verify").count(), 0);
}

#[test]
fn an_interrupted_run_deletes_its_topics() {
    let dev = Dev::start();
    let mut verify = dev.spawn("verify --duration 1h");
    verify.0.stderr.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    assert!(dev.run("topic list").ok().contains("wadi-verify"));
    verify.signal("INT");
    verify.finish().fails(130, &[]);
    assert!(!dev.run("topic list").ok().contains("wadi-verify"));
}

#[test]
fn a_missing_grant_is_not_taken_for_an_anomaly() {
    let dev = Dev::with(&["--admin-key", "root"]);
    for (index, lacking) in ["produce", "consume", "group", "nothing"].into_iter().enumerate() {
        let actions = ["admin", "produce", "consume", "group"].into_iter().filter(|action| *action != lacking);
        let grants = Vec::from_iter(actions.map(|action| format!("{action}:wadi-verify-*"))).join(",");
        let key = dev.run(&format!("key create key-{index} --allow {grants} --api-key root")).ok();
        let verified = dev.run(&format!("verify --duration 500ms --api-key {}", key.trim()));
        if lacking == "nothing" {
            drop(verified.ok())
        } else {
            verified.fails(3, &[lacking])
        }
        assert!(!dev.run("topic list --api-key root").ok().contains("wadi-verify"));
    }
}
