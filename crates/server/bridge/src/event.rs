//! What invokes the bridge: a batch from the table's stream, or anything else for the schedule.

use std::collections::BTreeSet;

use serde::Deserialize;
use wadi_api::{Error, Result};

use crate::{Bridge, Wake};

/// A batch this large and this old has more queued behind it.
const QUEUED_CHANGES: usize = 500;
const QUEUED_MS: i64 = 5_000;

#[derive(Debug, Default, Deserialize)]
pub struct Event {
    #[serde(rename = "Records")]
    records: Option<Vec<StreamRecord>>,
}

#[derive(Debug, Deserialize)]
struct StreamRecord {
    #[serde(default)]
    dynamodb: Change,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Change {
    approximate_creation_date_time: f64,
    new_image: Image,
}

#[derive(Debug, Default, Deserialize)]
struct Image {
    /// `wadi_core::journal::WAKE`.
    wake: Option<Text>,
}

#[derive(Debug, Deserialize)]
struct Text {
    #[serde(rename = "S")]
    text: Option<String>,
}

impl Bridge {
    /// [Runs](Self::run) for one invocation.
    ///
    /// A topic's failure fails a scheduled run, so that it is seen. It does not fail a batch of changes: Lambda would
    /// send the batch again, and hold every other topic's wake-ups behind it.
    pub async fn handle(&self, event: Event, until_ms: i64) -> Result<()> {
        let Some(records) = event.records else {
            let failures = self.run(Wake::Schedule, until_ms).await?.failures;
            let count = failures.len();
            return failures.into_iter().next().map_or(Ok(()), |(topic, error)| {
                let detail = format!("cannot publish {topic:?} (1 of {count} topics that fail): {error}");
                Err(Error::new(error.code, detail))
            });
        };
        let now_ms = self.log.env().now_ms();
        let seconds = records.iter().map(|record| record.dynamodb.approximate_creation_date_time).fold(0.0, f64::max);
        if records.len() >= QUEUED_CHANGES && now_ms - (seconds * 1000.0) as i64 > QUEUED_MS {
            // They piled up behind a run that was tailing. Tailing again for each batch would never work them off.
            return self.run(Wake::Schedule, now_ms.min(until_ms)).await.map(drop);
        }
        let topics: BTreeSet<_> = records.into_iter().filter_map(|it| it.dynamodb.new_image.wake?.text).collect();
        self.run(Wake::Topics(topics), until_ms).await.map(drop)
    }
}
