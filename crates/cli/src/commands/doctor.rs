use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use wadi_api::fetch::FetchRequest;
use wadi_api::topic::TopicSettings;
use wadi_api::{Code, Error};
use wadi_client::{Client, Function, Health, NewRecord, Position};
use wadi_core::FORMAT_LEVEL;

use crate::connection::Connection;
use crate::terminal::{counted, print_json, safe, span};

/// Past this, record timestamps and `--from` mislead; AWS refuses signatures at five minutes.
const CLOCK_ERROR_MS: i64 = 30_000;
/// A deployment runs maintenance every few minutes.
const MAINTENANCE_GAP_MS: i64 = 30 * 60 * 1000;

#[derive(clap::Args)]
pub struct Args {
    /// Leave out the round trip, which creates a topic, writes to it and deletes it
    #[arg(long)]
    read_only: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, PartialEq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
enum Status {
    Ok,
    Warn,
    Fail,
}

#[derive(serde::Serialize)]
struct Finding {
    check: String,
    status: Status,
    detail: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    fix: Option<&'static str>,
}

struct Report {
    findings: Vec<Finding>,
    json: bool,
    has_key: bool,
}

impl Report {
    fn add(&mut self, check: &str, status: Status, detail: String, fix: Option<&'static str>) {
        if !self.json {
            let word = ["ok", "warn", "FAIL"][status as usize];
            let fix = fix.map(|fix| format!("\n{:18}Fix: {fix}.", "")).unwrap_or_default();
            // The checks go on with no reader, so that the round trip's topic is still deleted.
            let _ = outln!("{word:<5} {check:<11} {}{fix}", safe(&detail));
        }
        self.findings.push(Finding { check: check.into(), status, detail, fix });
    }

    fn pass(&mut self, check: &str, detail: String) {
        self.add(check, Status::Ok, detail, None);
    }

    fn fail(&mut self, check: &str, error: &Error) {
        let fix = match error.code {
            Code::Unauthenticated if self.has_key => {
                "the key is wrong, expired or revoked; `wadi key create` makes another"
            }
            Code::Unauthenticated => {
                "sign in to AWS, or set WADI_KEY; `wadi key create --stack NAME` makes a first key"
            }
            Code::Forbidden if self.has_key => {
                "use a key that allows this; if the deployment is behind IAM, unset WADI_KEY"
            }
            Code::Forbidden => {
                "attach a policy from the stack's outputs: ProducerPolicyArn for produce, ReaderPolicyArn for fetch, \
                 ConsumerPolicyArn for groups, or AdministratorPolicyArn for all; and check this machine's clock"
            }
            Code::Overloaded => "raise the function's concurrency cap, or the account's quota",
            Code::NotFound => "give the stack's AdminUrl output as --url, or use --stack",
            _ if error.detail.starts_with("cannot reach") => {
                "start `wadi dev`, or check --url, WADI_URL and the network"
            }
            _ => "read the function's log in CloudWatch, or the output of `wadi dev`",
        };
        self.add(check, Status::Fail, error.detail.clone(), Some(fix));
    }

    /// A caller who is known but may not administer has nothing to repair.
    fn fail_unless_forbidden(&mut self, check: &str, error: &Error) {
        match error.code {
            Code::Forbidden => self.add(check, Status::Warn, format!("not checked: {error}"), None),
            _ => self.fail(check, error),
        }
    }
}

pub async fn run(args: Args, connection: &Connection) -> Result<()> {
    let mut report = Report { findings: Vec::new(), json: args.json, has_key: connection.api_key().is_some() };
    match connection.client().await {
        Ok(client) => examine(&client.retrying_for(Duration::from_secs(2)), &args, &mut report).await,
        Err(error) => {
            let fix = "check --url or --stack, and for a stack your AWS credentials and AWS_REGION";
            report.add("deployment", Status::Fail, format!("{error:#}"), Some(fix));
        }
    }
    let failed = report.findings.iter().filter(|finding| finding.status == Status::Fail).count();
    if args.json {
        print_json(&serde_json::json!({ "healthy": failed == 0, "checks": report.findings }))?;
    }
    if failed > 0 {
        bail!("{} failed", counted(failed as u64, "check"));
    }
    Ok(())
}

async fn examine(client: &Client, args: &Args, report: &mut Report) {
    match client.endpoints().await {
        Ok(_) => report.pass("deployment", client.url().into()),
        Err(error) => return report.fail("deployment", &error),
    }
    match client.list_topics().await {
        Ok(topics) => {
            report.pass("credentials", format!("accepted; {} visible", counted(topics.len() as u64, "topic")))
        }
        Err(error) if error.code == Code::Unauthenticated => return report.fail("credentials", &error),
        Err(error) => report.fail_unless_forbidden("credentials", &error),
    }
    functions(client, report).await;
    maintenance(client, report).await;
    if !args.read_only {
        let topic = format!("wadi-doctor-{:08x}", client.random() as u32);
        match round_trip(client, &topic).await {
            Ok(detail) => report.pass("round trip", detail),
            Err(error) => report.fail_unless_forbidden("round trip", &error),
        }
    }
}

async fn functions(client: &Client, report: &mut Report) {
    // By the quickest reply: its time, and how far the server's clock is from ours beyond what that time explains.
    let mut clock: Option<(i64, i64)> = None;
    for &function in Function::ALL {
        let (name, sent_ms) = (function.to_string(), client.now_ms());
        match client.health(function).await {
            Ok(Health { version, now_ms, .. }) => {
                let received_ms = client.now_ms().max(sent_ms);
                let sample = (received_ms - sent_ms, now_ms.saturating_sub(now_ms.clamp(sent_ms, received_ms)));
                clock = clock.into_iter().chain([sample]).min();
                let detail = format!("version {version}, answered in {} ms", sample.0);
                match version == env!("CARGO_PKG_VERSION") {
                    true => report.pass(&name, detail),
                    false => report.add(&name, Status::Warn, detail, Some("upgrade the older of the stack and `wadi`")),
                }
            }
            Err(error) => report.fail(&name, &error),
        }
    }
    match clock {
        Some((_, error_ms)) if error_ms.saturating_abs() > CLOCK_ERROR_MS => {
            let side = if error_ms > 0 { "behind" } else { "ahead of" };
            let detail = format!("this machine is {} {side} the deployment", span(error_ms / 1000 * 1000));
            report.add("clock", Status::Fail, detail, Some("turn on time synchronisation"));
        }
        Some((took_ms, error_ms)) => report.pass("clock", format!("within {} ms", took_ms + error_ms.abs() + 1)),
        None => {}
    }
}

async fn maintenance(client: &Client, report: &mut Report) {
    let status = match client.status().await {
        Ok(status) => status,
        Err(error) => return report.fail_unless_forbidden("maintenance", &error),
    };
    if let Some(level) = status.format_level.filter(|level| *level < FORMAT_LEVEL) {
        let fix = "once you will not roll back, raise it with the stack's FormatLevel, or with `wadi upgrade`";
        report.add("formats", Status::Warn, format!("at level {level} of {FORMAT_LEVEL}"), Some(fix));
    }
    let Some(age_ms) = status.maintained_ms.map(|ms| status.now_ms.saturating_sub(ms).max(0)) else {
        let fix = "on a new deployment, wait a few minutes; otherwise check the maintain function's schedule and log";
        return report.add("maintenance", Status::Warn, "has never run".into(), Some(fix));
    };
    let detail = format!("last ran {} ago", span(age_ms / 1000 * 1000));
    match age_ms > MAINTENANCE_GAP_MS {
        true => report.add("maintenance", Status::Fail, detail, Some("check the maintain function's schedule and log")),
        false => report.pass("maintenance", detail),
    }
}

async fn round_trip(client: &Client, topic: &str) -> Result<String, Error> {
    client.create_topic(topic, &TopicSettings::with_partitions(1)).await?;
    let exchange = async {
        let (record, started) = (NewRecord::new(client.random().to_string()), Instant::now());
        client.produce(topic, [record.clone()]).await?;
        let produced = started.elapsed();
        let mut values = Vec::new();
        for reply in client.fetch(&FetchRequest::one(topic, 0, Position::Offset(0))).await? {
            values.extend(reply.result?.records()?.into_iter().map(|record| record.value));
        }
        if values != [record.value] {
            return Err(Error::new(Code::Internal, "the record that was written did not come back"));
        }
        let fetched = started.elapsed() - produced;
        Ok(format!("produced in {} ms, fetched in {} ms", produced.as_millis(), fetched.as_millis()))
    };
    let (outcome, deleted) = (exchange.await, client.delete_topic(topic).await);
    outcome.and_then(|detail| deleted.map(|()| detail))
}
