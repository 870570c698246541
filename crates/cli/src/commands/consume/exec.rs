//! `--exec`: a shell command for each record of a queue, whose exit code settles the record.

use std::future::pending;
use std::io;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use anyhow::{Result, anyhow};
use serde_json::{Map, Value};
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, Command};
use wadi_api::queue::SettleOptions;
use wadi_client::{Client, Code, QueueRecord};

use super::shared::Stop;
use crate::exit::Interrupted;

/// `EX_DATAERR` in `sysexits.h`.
const REJECT: i32 = 65;
/// On a queue with no backoff of its own. The default five deliveries then span 15 s.
const BACKOFF_MS: u64 = 1_000;
const BACKOFF_DOUBLINGS: u8 = 5;
/// Linux starts no program if one variable has 128 KiB.
const VARIABLE_BYTES: usize = 64 << 10;
/// Between SIGTERM and SIGKILL.
const GRACE: Duration = Duration::from_secs(5);

pub struct Exec<'a> {
    pub client: &'a Client,
    pub queue: &'a str,
    pub queue_has_backoff: bool,
    pub command: &'a str,
}

impl Exec<'_> {
    pub async fn work_off(&self, record: &QueueRecord, stop: &mut Stop<'_>) -> Result<()> {
        let run = run(self.command, record, stop);
        let ended = self.client.renewing(self.queue, std::slice::from_ref(record), run).await;
        let (mut settle, receipt) = (SettleOptions::default(), vec![record.receipt.clone()]);
        let place = format!("offset {} of partition {}", record.record.offset, record.partition);
        match &ended {
            Ok(status) if status.success() => settle.accept = receipt,
            Ok(status) => {
                let reason = format!("the command ended with {status}");
                note!("warning: {place}, delivery {}: {reason}", record.deliveries);
                settle.reason = Some(reason);
                if status.code() == Some(REJECT) {
                    settle.reject = receipt;
                } else {
                    let delay_ms = BACKOFF_MS << record.deliveries.saturating_sub(1).min(BACKOFF_DOUBLINGS);
                    (settle.release, settle.delay_ms) = (receipt, (!self.queue_has_backoff).then_some(delay_ms));
                }
            }
            Err(error) => {
                (settle.release, settle.delay_ms, settle.reason) = (receipt, Some(0), Some(error.to_string()))
            }
        }
        let settled = match self.client.settle_with(self.queue, &settle).await {
            // Format level 1 has no place for a reason.
            Err(error) if error.code == Code::Conflict && settle.reason.take().is_some() => {
                self.client.settle_with(self.queue, &settle).await
            }
            settled => settled,
        };
        if !settled?.lost.is_empty() && !settle.accept.is_empty() {
            note!("warning: {place} outlasted its lock, and may be delivered again");
        }
        ended.map(drop)
    }
}

/// An error is no fault of the record's, and stops the worker.
async fn run(command: &str, record: &QueueRecord, stop: &mut Stop<'_>) -> Result<ExitStatus> {
    let mut child = start(command, record).map_err(|error| anyhow!("cannot start sh for the command: {error}"))?;
    let stdin = child.stdin.take();
    let feed = async {
        if let Some(mut stdin) = stdin {
            // A command need not read its input.
            let _ = stdin.write_all(record.record.value.as_deref().unwrap_or_default()).await;
        }
        pending().await
    };
    let status = tokio::select! {
        status = child.wait() => status?,
        never = feed => never,
        Interrupted = stop => {
            end(&mut child).await;
            return Err(Interrupted.into());
        }
    };
    match status.code() {
        // Going on would dead-letter the whole queue for a typing mistake.
        Some(126 | 127) => Err(anyhow!("the shell cannot find or run the command ({status})")),
        _ => Ok(status),
    }
}

fn start(command: &str, record: &QueueRecord) -> io::Result<Child> {
    let mut shell = Command::new("sh");
    shell.args(["-c", command]).stdin(Stdio::piped()).kill_on_drop(true);
    #[cfg(unix)]
    shell.process_group(0);
    for (name, value) in variables(record) {
        match value.filter(|text| text.len() <= VARIABLE_BYTES && !text.contains('\0')) {
            Some(text) => shell.env(name, text),
            None => shell.env_remove(name),
        };
    }
    shell.spawn()
}

fn variables(locked: &QueueRecord) -> [(&'static str, Option<String>); 8] {
    let record = &locked.record;
    let text = |bytes: &Option<bytes::Bytes>| Some(str::from_utf8(bytes.as_deref()?).ok()?.to_owned());
    let headers: Map<_, _> = record.headers.iter().map(|one| (one.key.clone(), text(&one.value).into())).collect();
    [
        ("WADI_RECORD_TOPIC", Some(locked.topic.to_string())),
        ("WADI_RECORD_PARTITION", Some(locked.partition.to_string())),
        ("WADI_RECORD_OFFSET", Some(record.offset.to_string())),
        ("WADI_RECORD_TIMESTAMP", Some(record.timestamp.to_string())),
        ("WADI_RECORD_DELIVERIES", Some(locked.deliveries.to_string())),
        ("WADI_RECORD_KEY", text(&record.key)),
        ("WADI_RECORD_HEADERS", Some(Value::Object(headers).to_string())),
        ("WADI_RECORD_TOMBSTONE", record.value.is_none().then(|| "1".into())),
    ]
}

/// Ends the shell and all that it started, so that nothing works on a record that has been handed back.
async fn end(child: &mut Child) {
    let Some(group) = child.id() else { return };
    let signal = async |name: &str| {
        let kill = format!("kill -s {name} -- -{group}");
        let _ = Command::new("sh").args(["-c", &kill]).stderr(Stdio::null()).status().await;
    };
    signal("TERM").await;
    let _ = tokio::time::timeout(GRACE, child.wait()).await;
    signal("KILL").await;
}
