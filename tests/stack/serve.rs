//! `wadi serve` on a stack's stores, beside its functions.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use crate::harness::{Stack, succeed};

#[tokio::test]
#[ignore = "needs MiniStack and SAM"]
async fn verify_finds_no_anomaly_with_serve_and_the_functions_on_the_same_stores() {
    let stack = Stack::deploy("serve", &["AccessMode=keys"]);
    let key = succeed(&mut stack.wadi(&["key", "create", "all", "--allow", "admin:*,produce:*,consume:*,group:*"]));
    let mut command = tokio::process::Command::from(stack.wadi(&["serve", "--listen", "127.0.0.1:0"]));
    let (errors, writer) = std::io::pipe().unwrap();
    let _server = command.stdout(Stdio::null()).stderr(writer).kill_on_drop(true).spawn().unwrap();
    drop(command);
    let mut lines = BufReader::new(errors).lines().map_while(Result::ok);
    let banner = lines.next().unwrap();
    let url = banner.split(' ').find(|word| word.starts_with("http://")).expect(&banner);
    std::thread::spawn(move || lines.for_each(|line| eprintln!("serve: {line}")));

    let summary = succeed(stack.wadi(&["verify", "--also", url, "--duration", "10s"]).env("WADI_KEY", key.trim()));
    assert!(summary.ends_with(" 0 anomalies\n"), "{summary}");

    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    let metrics = client.get(format!("{url}/metrics")).send().await.unwrap().text().await.unwrap();
    for name in ["wadi_written_bytes_total ", "wadi_read_bytes_total "] {
        let bytes: f64 = metrics.lines().find_map(|line| line.strip_prefix(name)).unwrap().parse().unwrap();
        assert!(bytes > 0.0, "{name}is zero");
    }
    assert!(stack.logs().contains("BytesIn"), "the functions wrote nothing");
}
