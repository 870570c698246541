//! Metrics in CloudWatch's embedded format: one log line, written before the reply, since Lambda freezes after it.
//!
//! A metric is billed for each hour in which it gets data. So there is one dimension, and an idle stack sends nothing.

use std::collections::BTreeMap;
use std::io::Write;

use parking_lot::Mutex;
use serde_json::{Value, json};
use wadi_core::env::{Metric, Metrics};

/// CloudWatch drops a line in which a metric has more values.
const VALUES_MAX: usize = 100;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Timing,
    /// Summed within a line. Zero is not sent.
    Total,
    /// The greatest within a line. Zero is not sent.
    Lag,
}

fn describe(metric: Metric) -> (&'static str, &'static str, Kind) {
    match metric {
        Metric::UploadMs => ("UploadTime", "Milliseconds", Kind::Timing),
        Metric::CommitMs => ("CommitTime", "Milliseconds", Kind::Timing),
        Metric::ReadMs => ("ReadTime", "Milliseconds", Kind::Timing),
        Metric::AppendToFetchMs => ("AppendToFetchTime", "Milliseconds", Kind::Timing),
        Metric::BytesIn => ("BytesIn", "Bytes", Kind::Total),
        Metric::BytesOut => ("BytesOut", "Bytes", Kind::Total),
        Metric::Holes => ("Holes", "Count", Kind::Total),
        Metric::Throttles => ("Throttles", "Count", Kind::Total),
        Metric::DeadLetters => ("DeadLetters", "Count", Kind::Total),
        Metric::TriggerErrors => ("TriggerErrors", "Count", Kind::Total),
        Metric::TriggerDeadLetters => ("TriggerDeadLetters", "Count", Kind::Total),
        Metric::TriggerLoops => ("TriggerLoops", "Count", Kind::Total),
        Metric::TriggerLagMs => ("TriggerLag", "Milliseconds", Kind::Lag),
        Metric::MergeLagMs => ("MergeLag", "Milliseconds", Kind::Lag),
        Metric::BridgeLagMs => ("BridgeLag", "Milliseconds", Kind::Lag),
        Metric::GroupLagRecords => ("GroupLag", "Count", Kind::Lag),
    }
}

pub struct EmbeddedMetrics {
    stack: Option<String>,
    pending: Mutex<BTreeMap<Metric, Vec<f64>>>,
}

impl EmbeddedMetrics {
    /// Without a stack's name, it records nothing.
    pub fn new(stack: Option<String>) -> Self {
        Self { stack, pending: Mutex::default() }
    }

    pub fn flush(&self, now_ms: i64) {
        if let Some(line) = self.take_line(now_ms) {
            // One write keeps the line whole among those of other requests. A lost metric must not fail the reply.
            let _ = std::io::stdout().write_all(format!("{line}\n").as_bytes());
        }
    }

    fn take_line(&self, now_ms: i64) -> Option<Value> {
        let pending = Some(std::mem::take(&mut *self.pending.lock())).filter(|pending| !pending.is_empty())?;
        let mut line = json!({ "Stack": self.stack });
        let mut definitions = Vec::new();
        for (metric, values) in pending {
            let (name, unit, _) = describe(metric);
            definitions.push(json!({ "Name": name, "Unit": unit }));
            line[name] = values.into();
        }
        let directive = json!({ "Namespace": "Wadi", "Dimensions": [["Stack"]], "Metrics": definitions });
        line["_aws"] = json!({ "Timestamp": now_ms, "CloudWatchMetrics": [directive] });
        Some(line)
    }
}

impl Metrics for EmbeddedMetrics {
    fn record(&self, metric: Metric, value: f64) {
        let (.., kind) = describe(metric);
        if self.stack.is_none() || !value.is_finite() || (kind != Kind::Timing && value <= 0.0) {
            return;
        }
        let mut pending = self.pending.lock();
        let values = pending.entry(metric).or_default();
        let has_room = kind == Kind::Timing && values.len() < VALUES_MAX;
        match values.last_mut() {
            Some(total) if kind == Kind::Total => *total += value,
            Some(greatest) if !has_room => *greatest = greatest.max(value),
            _ => values.push(value),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn recorded(stack: Option<&str>, samples: impl IntoIterator<Item = (Metric, f64)>) -> EmbeddedMetrics {
        let metrics = EmbeddedMetrics::new(stack.map(String::from));
        samples.into_iter().for_each(|(metric, value)| metrics.record(metric, value));
        metrics
    }

    #[test]
    fn a_line_holds_every_timing_the_totals_and_the_worst_lag() {
        let kinds = [Metric::CommitMs, Metric::BytesIn, Metric::MergeLagMs];
        let metrics = recorded(Some("shop"), [7.0, 0.0, 5.0].into_iter().flat_map(|v| kinds.map(|metric| (metric, v))));
        let definitions = json!([
            { "Name": "CommitTime", "Unit": "Milliseconds" },
            { "Name": "BytesIn", "Unit": "Bytes" },
            { "Name": "MergeLag", "Unit": "Milliseconds" },
        ]);
        let expected = json!({
            "_aws": {
                "Timestamp": 1000,
                "CloudWatchMetrics": [{ "Namespace": "Wadi", "Dimensions": [["Stack"]], "Metrics": definitions }],
            },
            "Stack": "shop", "CommitTime": [7.0, 0.0, 5.0], "BytesIn": [12.0], "MergeLag": [7.0],
        });
        assert_eq!(metrics.take_line(1000), Some(expected));
        assert_eq!(metrics.take_line(1001), None);
    }

    #[test]
    fn nothing_is_sent_when_idle_or_off() {
        let idle = [(Metric::MergeLagMs, 0.0), (Metric::Holes, 0.0), (Metric::ReadMs, f64::NAN)];
        assert_eq!(recorded(Some("shop"), idle).take_line(0), None);
        assert_eq!(recorded(None, [(Metric::BytesIn, 9.0)]).take_line(0), None);
    }

    #[test]
    fn too_many_timings_keep_the_slowest() {
        let line = recorded(Some("shop"), (1..=1000).map(|ms| (Metric::ReadMs, ms.into()))).take_line(0).unwrap();
        assert_eq!(line["ReadTime"].as_array().unwrap().len(), VALUES_MAX);
        assert_eq!(line["ReadTime"][VALUES_MAX - 1], 1000.0);
    }
}
