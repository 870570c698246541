//! `wadi consume --exec`, and redriving a queue.

use std::io::{BufRead, BufReader};

use serde_json::{Value, json};

use crate::harness::{Dev, Running};

fn with_records(input: &str) -> Dev {
    let dev = Dev::start();
    dev.pipe("produce t --format records", input).ok();
    dev
}

fn exec(dev: &Dev, flags: &str, command: &str) -> Running {
    Running::start(dev.command(&format!("consume t --queue q {flags} --exec")).arg(command))
}

fn backlog(dev: &Dev) -> Value {
    dev.json("queue describe q --json")["backlog"].take()
}

#[test]
fn a_record_reaches_the_command_as_data_whatever_it_holds() {
    let key = "$(echo a); `echo b` '\"";
    let records = [
        json!({"key": key, "value": {"n": 1}, "timestamp": 1_700_000_000_000_u64, "headers": [{"key": "h", "value": "v"}]}),
        json!({"key": "nul\0", "value": null}),
    ];
    let dev = with_records(&records.map(|record| format!("{record}\n")).concat());
    let print = r#"printf '%s|' "$(cat)" "${WADI_RECORD_KEY-unset}" $WADI_RECORD_TOPIC $WADI_RECORD_PARTITION \
        $WADI_RECORD_OFFSET $WADI_RECORD_DELIVERIES "$WADI_RECORD_HEADERS" "$WADI_RECORD_TOMBSTONE"; echo"#;
    let expected = format!("{{\"n\":1}}|{key}|t|0|0|1|{{\"h\":\"v\"}}||\n|unset|t|0|1|1|{{}}|1|\n");
    assert_eq!(exec(&dev, "--until-end", print).finish().ok(), expected);
    assert_eq!(backlog(&dev)["lag_records"], 0);
}

#[test]
fn exit_codes_settle_records_and_a_redrive_brings_back_the_dead() {
    let dev = with_records("{\"value\":0}\n{\"value\":3}\n{\"value\":65}\n");
    dev.run("queue create q --topic t --backoff 10ms --max-deliveries 3").ok();
    let tried = exec(&dev, "--until-end", "code=$(cat); echo $code; exit $code").finish().ok();
    assert_eq!(["0", "3", "65"].map(|code| tried.lines().filter(|line| *line == code).count()), [1, 3, 1]);
    let letters = dev.run("consume q.dead --until-end --output json").ok();
    for (why, code) in [("rejected", 65), ("delivery_limit", 3)] {
        let error = format!("exit status: {code}");
        assert!(letters.lines().any(|letter| letter.contains(why) && letter.contains(&error)), "{letters}");
    }
    assert!(dev.run("queue list").ok().ends_with(" 2\n"));

    assert_eq!(dev.json("queue redrive q --json"), json!({"redriven": 2, "expired": 0, "more": false}));
    assert_eq!(exec(&dev, "--until-end", "cat; echo").finish().ok(), "3\n65\n");
    assert_eq!((&backlog(&dev)["dead_letters"], dev.values("t").len()), (&json!(0), 3));
}

#[test]
fn a_failure_waits_even_on_a_queue_with_no_backoff() {
    let dev = with_records("{\"value\":1}\n");
    let started = std::time::Instant::now();
    assert_eq!(exec(&dev, "--until-end", "echo; test $WADI_RECORD_DELIVERIES = 2").finish().ok(), "\n\n");
    assert!(started.elapsed().as_millis() >= 1_000);
}

#[test]
fn a_slow_command_keeps_its_lock_and_need_not_read_its_input() {
    let dev = with_records(&format!("{}\n", json!({"value": "x".repeat(900_000)})));
    let workers = [(); 2].map(|()| exec(&dev, "--until-end --lease 2s", "sleep 4; echo ran"));
    assert_eq!(workers.map(|worker| worker.finish().ok()).concat(), "ran\n");
}

#[test]
fn a_command_that_cannot_start_stops_the_worker_and_kills_no_record() {
    let dev = with_records("{\"value\":1}\n{\"value\":2}\n");
    exec(&dev, "--until-end", "./no-such-program").finish().fails(1, &["cannot find or run"]);
    exec(&dev, "--until-end", " ").finish().fails(2, &["the command is empty"]);
    dev.run("consume t --group g --exec cat").fails(2, &["--exec"]);
    assert_eq!(dev.run("consume t --queue q --until-end").ok(), "1\n2\n");
}

#[test]
fn an_interrupt_ends_all_that_the_command_started_and_hands_the_record_back() {
    let dev = with_records("{\"value\":1}\n");
    let mut worker = exec(&dev, "--lease 1h", "(echo started; sleep 60; echo finished) | cat");
    BufReader::new(worker.0.stdout.as_mut().unwrap()).lines().next();
    worker.signal("INT");
    let ran = worker.wait();
    assert_eq!((ran.code, &*ran.out), (Some(130), ""));
    assert_eq!(["lag_records", "locked", "delayed"].map(|name| backlog(&dev)[name].take()), [1, 0, 0]);
}

#[test]
fn a_failure_is_settled_without_its_reason_at_format_level_1() {
    let data = tempfile::tempdir().unwrap();
    let fixture = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/data-44bbe66.tar.gz");
    assert!(
        std::process::Command::new("tar").args(["-xzf", fixture, "-C"]).arg(data.path()).status().unwrap().success()
    );
    let dev = Dev::on(data, &[]);
    dev.run("queue delete q").ok();
    dev.pipe("produce t", "1\n").ok();
    exec(&dev, "--until-end", "exit 65").finish().ok();
    let letter = dev.run("consume q.dead --until-end --output json").ok();
    assert!(letter.contains("rejected") && !letter.contains("wadi-error"), "{letter}");
}
