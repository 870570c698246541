use serde_json::{Value, json};

use crate::harness::{Dev, Running, wadi};

const SHORT: &str = "--rate 200 --duration 500ms --warm-up 100ms --linger 5ms";

#[test]
fn a_run_counts_its_own_records_once_for_each_consumer_and_removes_its_topic() {
    let dev = Dev::start();
    let report = dev.json(&format!("bench {SHORT} --producers 2 --consumers 3 --json"));
    let written = report["produce"]["records"].as_u64().unwrap();
    assert_eq!(written + report["unsent"].as_u64().unwrap(), 100);
    assert_eq!([&report["end_to_end"]["records"], &report["undelivered"]], [&json!(3 * written), &json!(0)]);
    assert!(!dev.run("topic list").ok().contains("wadi-bench"));
}

#[test]
fn without_a_linger_a_run_follows_the_pace() {
    let report = Dev::start().json("bench --rate 100 --duration 1s --warm-up 0s --pace 900ms --json");
    // A record waits at least until its request is due, however fast the machine is.
    assert!(report["produce"]["max_ms"].as_f64().unwrap() > 500.0 && report["undelivered"] == 0, "{report}");
}

#[test]
fn a_named_topic_must_exist_and_is_kept() {
    let dev = Dev::start();
    dev.run(&format!("bench {SHORT} --topic mine")).fails(4, &["mine"]);
    dev.pipe("produce mine", "{\"earlier\":1}\n").ok();
    let table = dev.run(&format!("bench {SHORT} --topic mine --record-size 16")).ok();
    assert!(table.contains("P99 MS") && table.contains("end to end"), "{table}");
    assert!(dev.run("consume mine --from earliest --until-end --output json").ok().contains("earlier"));
    dev.run("bench --record-size 15").fails(2, &["16 bytes"]);
    dev.run("bench --duration 0s").fails(2, &["--duration"]);
}

#[test]
fn a_bill_needs_no_deployment_and_takes_a_users_prices() {
    let cost = |args: &[&str]| Running::start(wadi(&["cost"]).args(args)).finish();
    let table = cost(&["--rate", "10MB/s"]).ok();
    assert!(["S3 PUTs", "MSK Serverless", "Kinesis on demand", "Kafka on EC2"].iter().all(|row| table.contains(row)));

    let file = tempfile::NamedTempFile::new().unwrap();
    let with_file = ["--rate", "10MB", "--json", "--prices", file.path().to_str().unwrap()];
    let total = |prices: &str| {
        std::fs::write(&file, prices).unwrap();
        serde_json::from_str::<Value>(&cost(&with_file).ok()).unwrap()["wadi"]["dollars"].as_f64().unwrap()
    };
    assert!(total("s3.gb_month = 0") < total(&cost(&["--print-prices"]).ok()) - 100.0);
    std::fs::write(&file, "s3.gb_moth = 0").unwrap();
    cost(&with_file).fails(2, &["s3.gb_moth"]);
    cost(&["--rate", "1MB", "--request-size", "5MiB"]).fails(2, &["4MiB"]);
    cost(&["--rate", "1MB", "--via", "post"]).fails(2, &["intake"]);
    cost(&["--rate", "1MB", "--group", "--queue"]).fails(2, &["--queue"]);
    cost(&["--rate", "1MB", "--batch-size", "5"]).fails(2, &["--triggers"]);
    let triggered = cost(&["--rate", "50KB", "--triggers", "2", "--handler-time", "20s", "--batch-size", "5"]).ok();
    assert!(["trigger workers", "your own", "fall behind"].iter().all(|part| triggered.contains(part)), "{triggered}");
    assert!(!triggered.contains("Lambda time, fetch"), "{triggered}");
}

fn dollars(flags: &str) -> f64 {
    let estimate = Running::start(wadi(&["cost", "--json"]).args(flags.split(' '))).finish().ok();
    serde_json::from_str::<Value>(&estimate).unwrap()["wadi"]["dollars"].as_f64().unwrap()
}

#[test]
fn ordinary_workloads_stay_within_their_budgets() {
    for (flags, budget) in [
        ("--rate 0 --partitions 10 --members 10", 6.0),
        ("--rate 50KB --consumers 3", 45.0),
        ("--rate 50KB --consumers 3 --request-size 1KB --via intake", 160.0),
        ("--rate 50KB --consumers 3 --request-size 1KB --via serve", 50.0),
        ("--rate 1MB", 52.0),
        ("--rate 10MB", 285.0),
        ("--rate 10MB --nat --via serve", 320.0),
    ] {
        assert!(dollars(flags) <= budget, "{flags}: {}", dollars(flags));
    }
}

#[test]
fn the_manual_has_the_figures_that_the_command_gives() {
    let rows = include_str!("../../../../docs/cost.md")
        .lines()
        .take_while(|line| *line != "## Triggers")
        .filter_map(|row| row.split_once("| `--rate ")?.1.split_once("` | "));
    let rows: Vec<_> = rows.filter(|(flags, _)| *flags != "SIZE").collect();
    assert!(rows.len() > 10);
    for (flags, cells) in rows {
        let stated = cells.split(' ').next().unwrap().replace(',', "");
        assert_eq!(stated, format!("{:.0}", dollars(&format!("--rate {flags}"))), "{flags}");
    }
}
