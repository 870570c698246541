//! Walks the table and the buckets, and reports what is missing, damaged or leaked. It changes no record.
//!
//! It may run beside writers and maintainers: only what two walks in a row agree on is reported.

mod inventory;
mod journal;
mod repair;

use std::collections::BTreeSet;
use std::fmt::{self, Display};

use serde::Serialize;
use wadi_api::{Code, Result};
use wadi_core::Log;
use wadi_core::format::{FINISHED_MS, keys};
use wadi_core::store::Key;

use repair::Remedy;
pub use repair::{Loss, repair};

use crate::status;

/// Lets a change that the first walk saw half of come to its end.
const PAUSE_MS: i64 = 500;
const HOUR_MS: i64 = 3_600_000;
const OVERDUE_HOURS: i64 = 3;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[non_exhaustive]
pub struct Finding {
    /// The object or item.
    pub subject: String,
    pub detail: String,
}

impl Display for Finding {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}: {}", self.subject, self.detail)
    }
}

#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Findings {
    /// Needed, and not there.
    pub missing: Vec<Finding>,
    /// There, and not what it should be.
    pub damaged: Vec<Finding>,
    /// Needed by nothing, and not on its usual way out.
    pub leaked: Vec<Finding>,
    /// What keeps maintenance from its work.
    pub failing: Vec<Finding>,
    /// The records that cannot be read, which [`repair`] would give up. Complete only if records were read.
    pub lost: Vec<Loss>,
    #[serde(skip)]
    remedies: BTreeSet<Remedy>,
    /// When maintenance last finished a pass.
    pub maintained_ms: Option<i64>,
    /// Objects that nothing needs any more, whose time to go has not come.
    pub objects_awaiting_deletion: u64,
    pub topics: u64,
    pub items: u64,
    pub objects: u64,
    pub object_bytes: u64,
    /// Zero unless records were read.
    pub records: u64,
}

impl Findings {
    pub fn is_clean(&self) -> bool {
        self.missing.is_empty() && self.damaged.is_empty() && self.leaked.is_empty() && self.failing.is_empty()
    }

    pub fn can_repair(&self) -> bool {
        !self.remedies.is_empty()
    }

    /// For stores that are maintained on a schedule. A pass that dies leaves no other sign.
    pub fn expect_maintenance(&mut self, now_ms: i64) {
        let hours = self.maintained_ms.map_or(0, |ms| now_ms.saturating_sub(ms) / HOUR_MS);
        if hours >= OVERDUE_HOURS {
            self.failing.push(finding("maintenance", format_args!("no pass has finished for {hours} hours")));
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Depth {
    /// Reads every item, and sees that each object is there and long enough.
    Index,
    /// Also reads every record, and checks it against its checksums.
    Records,
}

/// Checks everything, down to the records.
pub async fn check(log: &Log) -> Result<Findings> {
    check_to(log, Depth::Records).await
}

/// It fails only if a store does not answer.
pub async fn check_to(log: &Log, depth: Depth) -> Result<Findings> {
    let first = Box::pin(Walk::run(log, depth)).await?;
    if first.is_clean() {
        return Ok(first);
    }
    log.env().sleep_ms(PAUSE_MS).await;
    let mut second = Box::pin(Walk::run(log, depth)).await?;
    for (kept, before) in
        [(&mut second.missing, first.missing), (&mut second.damaged, first.damaged), (&mut second.leaked, first.leaked)]
    {
        let before: BTreeSet<String> = before.into_iter().map(|finding| finding.subject).collect();
        kept.retain(|finding| before.contains(&finding.subject));
        kept.sort();
        kept.dedup_by(|later, earlier| later.subject == earlier.subject);
    }
    let before = BTreeSet::from_iter(first.lost);
    second.lost.retain(|loss| before.contains(loss));
    second.remedies.retain(|remedy| first.remedies.contains(remedy));
    Ok(second)
}

struct Walk {
    /// A new instance, so that no cache hides what the stores have lost.
    log: Log,
    depth: Depth,
    findings: Findings,
    inventory: inventory::Inventory,
    needed_objects: BTreeSet<String>,
    needed_time_items: BTreeSet<Key>,
}

fn finding(subject: impl Display, detail: impl Display) -> Finding {
    Finding { subject: subject.to_string(), detail: detail.to_string() }
}

fn object(key: &str) -> String {
    format!("object {key}")
}

impl Walk {
    async fn run(log: &Log, depth: Depth) -> Result<Findings> {
        let mut walk = Self {
            log: Log::new(log.env().clone(), *log.options()),
            depth,
            findings: Findings::default(),
            inventory: inventory::Inventory::default(),
            needed_objects: BTreeSet::new(),
            needed_time_items: BTreeSet::new(),
        };
        walk.take_inventory().await?;
        for topic in walk.inventory.topics.clone() {
            for journal in topic.journal_ids() {
                let checked = walk.check_journal(&topic, journal).await;
                walk.note(format!("journal {} of topic {:?}", journal.index, topic.name), checked)?;
            }
        }
        walk.find_leaks();
        let status = log.env().get_item(&keys::maintenance_status()).await?.unwrap_or_default();
        walk.findings.failing.extend(status::lasting_failure(&status).map(|detail| finding("maintenance", detail)));
        walk.findings.maintained_ms = status.number(FINISHED_MS);
        Ok(walk.findings)
    }

    /// Turns damage into a finding, and passes on other failures.
    fn note(&mut self, subject: impl Display, outcome: Result<()>) -> Result<()> {
        let Some(error) = outcome.err().filter(|error| error.code != Code::UnknownTopic) else { return Ok(()) };
        if error.retriable || error.code == Code::Internal {
            return Err(error);
        }
        self.findings.damaged.push(finding(subject, error));
        Ok(())
    }
}
