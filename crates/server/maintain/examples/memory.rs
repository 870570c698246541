//! The peak memory of a process that merges and compacts one partition on the embedded stores. Linux only.
//!
//! `cargo run -p wadi-maintain --example memory [KEYS]`

use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use wadi_api::NewRecord;
use wadi_api::produce::Append;
use wadi_api::topic::{Cleanup, TopicSettings};
use wadi_core::env::Env;
use wadi_core::{Log, Options};
use wadi_embedded::{FileStore, RedbTable};
use wadi_maintain::{Maintainer, Settings};

const REQUEST_RECORDS: usize = 50_000;

fn open(dir: &Path) -> Log {
    let env = Env::system(Arc::new(FileStore::open(dir).unwrap()), Arc::new(RedbTable::open(dir).unwrap()));
    Log::new(env, Options { grace_ms: 1000, ..Options::default() })
}

/// Writes every key, and then a tenth of them again.
async fn load(dir: &Path, keys: u64) {
    let log = open(dir);
    log.create_topic("t", &TopicSettings { cleanup: Some(Cleanup::Compact), ..Default::default() }).await.unwrap();
    let mut numbers = (0..keys).chain((0..keys).step_by(10)).peekable();
    while numbers.peek().is_some() {
        let record = |key: u64| NewRecord::new(format!("{:032x}", fastrand::u128(..))).with_key(key.to_string());
        let append = Append::records("t", numbers.by_ref().take(REQUEST_RECORDS).map(record));
        log.produce(&append).await.unwrap();
    }
    // Long enough that every round of compaction is due.
    log.env().sleep_ms(30_000).await;
}

/// The file store reads on a pool of threads, each with a heap of its own, which the S3 client has no need of.
fn main() {
    tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .max_blocking_threads(1)
        .build()
        .unwrap()
        .block_on(run());
}

async fn run() {
    let args: Vec<String> = std::env::args().collect();
    let keys: u64 = args.get(1).map_or(2_000_000, |keys| keys.parse().expect("KEYS is a number"));
    if let Some(dir) = args.get(2) {
        return load(dir.as_ref(), keys).await;
    }
    // Another process loads the topic, so that its memory does not count.
    let (dir, program) = (tempfile::tempdir().unwrap(), std::env::current_exe().unwrap());
    assert!(Command::new(program).arg(keys.to_string()).arg(dir.path()).status().unwrap().success());
    let log = open(dir.path());
    let report = Maintainer::new(log.clone(), Settings::default()).run(log.env().now_ms() + 36_000_000).await.unwrap();
    assert_eq!(report.records_compacted, keys.div_ceil(10), "{report:?}");
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap().trim();
    println!(
        "{keys} keys, {} records dropped, {} bytes written: peak {peak}",
        report.records_compacted, report.bytes_written
    );
}
