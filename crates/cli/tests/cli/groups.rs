//! Groups, queues and the exactly-once example.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::harness::{Dev, Running, sample_lines};

#[allow(dead_code, reason = "the test has its own main")]
#[path = "../../../client/examples/transform.rs"]
mod example;

fn sorted<'a>(lines: impl IntoIterator<Item = &'a str>) -> Vec<String> {
    let mut lines: Vec<String> = lines.into_iter().map(String::from).collect();
    lines.sort();
    lines
}

fn with_flights() -> (Dev, Vec<String>) {
    let dev = Dev::start();
    dev.run("topic create flights --partitions 4").ok();
    dev.run("produce flights SAMPLE --key-field tailnum").ok();
    (dev, sorted(sample_lines().iter().map(String::as_str)))
}

#[test]
fn runs_in_a_row_neither_repeat_nor_skip_nor_wait_out_a_lease() {
    let (dev, flights) = with_flights();
    let consume = |flags: &str| dev.run(&format!("consume flights --group g --lease 1h {flags}")).ok();
    let (first, rest) = (consume("-n 7"), consume("--until-end"));
    assert_eq!((first.lines().count(), sorted(first.lines().chain(rest.lines()))), (7, flights));
    assert_eq!(consume("--until-end"), "");
    dev.pipe("produce flights", "1\n2\n").ok();
    assert_eq!(dev.json("group list --json")["groups"][0]["members"], 0);
    assert!(dev.run("group describe g").ok().starts_with("g: 0 members, 2 records behind"));
    assert_eq!(consume("--until-end"), "1\n2\n");
}

#[test]
fn a_group_is_reset_and_deleted_only_without_members() {
    let (dev, flights) = with_flights();
    let mut member = dev.spawn("consume flights --group g --member ann --lease 1h");
    let printed = BufReader::new(member.0.stdout.as_mut().unwrap()).lines().take(flights.len()).count();
    assert_eq!(printed, flights.len());
    assert_eq!(dev.json("group describe g --json")["partitions"][3]["member"], "ann");
    dev.run("group reset g --to earliest").fails(5, &["has members", "ann"]);
    dev.run("group delete g").fails(5, &["has members"]);
    member.signal("TERM");
    member.wait().fails(130, &["interrupted"]);

    assert_eq!(dev.json("group reset g --to earliest --dry-run --json")["partitions"][0]["offset"], 0);
    assert_eq!(dev.run("consume flights --group g --until-end").ok(), "");
    dev.run("group reset g --to 1h").ok();
    assert_eq!(sorted(dev.run("consume flights --group g --until-end").ok().lines()), flights);
    dev.run("group reset g --topic flights -p 2 --offset 0").ok();
    let again = dev.run("consume flights --group g --until-end").ok();
    assert_eq!(again, dev.run("consume flights -p 2 --until-end").ok());
    dev.run("group delete g").ok();
    dev.run("group describe g").fails(4, &["does not exist", "wadi group list"]);
}

#[test]
fn workers_of_a_queue_print_each_record_once_between_them() {
    let (dev, flights) = with_flights();
    let first = dev.run("consume flights --queue q -n 3").ok();
    let workers = [(); 6].map(|()| dev.spawn("consume flights --queue q --until-end --lease 1h"));
    let outputs = workers.map(|worker| std::thread::spawn(|| worker.finish().ok())).map(|one| one.join().unwrap());
    assert_eq!(sorted(outputs.iter().chain([&first]).flat_map(|output| output.lines())), flights);
    assert_eq!(dev.json("queue describe q --json")["partitions"][0]["waiting"], 0);
    let altered = dev.json("queue alter q --max-deliveries 2 --json");
    let expected = json!({
        "name": "q", "topic": "flights", "lock_ms": 30000, "max_deliveries": 2, "dead_letter_topic": "q.dead",
        "backoff_ms": 0,
    });
    assert_eq!(altered, expected);
    dev.run("consume q.dead --queue q").fails(5, &["reads \"flights\""]);
    dev.run("queue delete q").ok();
    dev.run("queue describe q").fails(4, &["wadi queue list"]);
}

/// The test starts copies of itself, which run the example in place of the test.
#[test]
fn the_example_writes_each_output_once_under_kill_9() {
    if let (Ok(url), Ok(member)) = (std::env::var("EXAMPLE_URL"), std::env::var("EXAMPLE_MEMBER")) {
        let client = wadi_client::Client::builder(url).build().unwrap();
        return tokio::runtime::Runtime::new().unwrap().block_on(example::run(&client, &member)).unwrap();
    }
    let (mut dev, flights) = with_flights();
    for topic in ["routes", "delays"] {
        dev.run(&format!("topic create {topic} --partitions 3")).ok();
    }
    let url = dev.url.clone();
    let start = |member: &str| {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args(["--exact", std::thread::current().name().unwrap(), "--nocapture"]);
        Running::start(command.env("EXAMPLE_URL", &url).env("EXAMPLE_MEMBER", member).stdout(Stdio::piped()))
    };
    let (mut rng, mut kills) = (fastrand::Rng::with_seed(1), 0);
    for round in 0..12 {
        let mut worker = start("one");
        let mut lines = BufReader::new(worker.0.stdout.as_mut().unwrap()).lines().map(Result::unwrap);
        if lines.any(|line| line.contains("committed")) {
            // Somewhere in the next poll or transaction.
            std::thread::sleep(std::time::Duration::from_micros(rng.u64(..15_000)));
            kills += 1;
        }
        if round % 4 == 3 {
            dev.restart();
        }
    }
    assert!(kills >= 3, "the example finished after only {kills} kills");
    for worker in [start("one"), start("two")] {
        worker.finish().ok();
    }

    let is_late = |line: &&String| serde_json::from_str::<Value>(line).unwrap()["dep_delay"].as_f64() > Some(15.0);
    let values = |topic| sorted(dev.values(topic).iter().map(String::as_str));
    assert!(values("routes") == flights, "routes is not a copy of flights");
    assert!(values("delays").iter().eq(flights.iter().filter(is_late)), "delays is not the late flights");
}

#[test]
fn a_member_that_loses_a_partition_with_records_in_hand_says_so() {
    let (dev, _) = with_flights();
    dev.pipe("produce flights", format!("\"{}\"\n", "x".repeat(500_000))).ok();
    // Nothing reads its output after the first line, so it keeps records in hand.
    let mut member = dev.spawn("consume flights --group g --member ann --lease 1s --until-end");
    BufReader::new(member.0.stdout.as_mut().unwrap()).lines().next();
    dev.run("consume flights --group g --member ann --until-end").ok();
    let mut warning = String::new();
    BufReader::new(member.0.stderr.as_mut().unwrap()).read_line(&mut warning).unwrap();
    assert!(warning.contains("will be delivered again"), "{warning}");
}
