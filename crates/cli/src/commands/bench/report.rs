//! What a run found.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use hdrhistogram::Histogram;
use serde::Serialize;
use wadi_api::Error;

use crate::terminal;

const LONGEST_MICROS: u64 = 24 * 60 * 60 * 1_000_000;

pub struct Timings {
    micros: Histogram<u64>,
    /// From the end of the warm-up to the last record.
    elapsed: Duration,
    failed: u64,
    first_error: Option<Error>,
}

impl Default for Timings {
    fn default() -> Self {
        let micros = Histogram::new_with_max(LONGEST_MICROS, 3).expect("the bounds are valid");
        Self { micros, elapsed: Duration::ZERO, failed: 0, first_error: None }
    }
}

impl Timings {
    pub fn count(&mut self, latency: Duration, elapsed: Duration) {
        self.micros.saturating_record(latency.as_micros() as u64);
        self.elapsed = elapsed;
    }

    pub fn fail(&mut self, error: Error) {
        self.failed += 1;
        self.first_error.get_or_insert(error);
    }

    pub fn records(&self) -> u64 {
        self.micros.len()
    }

    pub fn add(&mut self, other: Self) -> Result<()> {
        self.elapsed = self.elapsed.max(other.elapsed);
        self.failed += other.failed;
        self.first_error = self.first_error.take().or(other.first_error);
        Ok(self.micros.add(other.micros)?)
    }

    /// `None` if no record got this far.
    fn stage(&self, planned: Duration, record_bytes: usize) -> Option<Stage> {
        let records = Some(self.records()).filter(|records| *records > 0)?;
        let records_per_second = records as f64 / self.elapsed.max(planned).as_secs_f64();
        let at = |quantile| self.micros.value_at_quantile(quantile) as f64 / 1000.0;
        Some(Stage {
            records,
            records_per_second,
            bytes_per_second: records_per_second * record_bytes as f64,
            p50_ms: at(0.5),
            p90_ms: at(0.9),
            p99_ms: at(0.99),
            max_ms: at(1.0),
        })
    }
}

#[derive(Serialize)]
struct Stage {
    records: u64,
    records_per_second: f64,
    bytes_per_second: f64,
    p50_ms: f64,
    p90_ms: f64,
    p99_ms: f64,
    max_ms: f64,
}

#[derive(Serialize)]
pub struct Report {
    due: u64,
    /// The producers were too far behind to send them in time.
    unsent: u64,
    failed: u64,
    /// Acknowledged records that did not arrive, counted for each consumer.
    undelivered: u64,
    produce: Option<Stage>,
    end_to_end: Option<Stage>,
    #[serde(skip)]
    first_error: Option<Error>,
}

impl Report {
    pub fn new(due: u64, rate: u32, record_bytes: usize, consumers: u32, produced: Timings, consumed: Timings) -> Self {
        let planned = Duration::from_secs_f64(due as f64 / f64::from(rate));
        Self {
            due,
            unsent: due - produced.records() - produced.failed,
            failed: produced.failed,
            undelivered: (produced.records() * u64::from(consumers)).saturating_sub(consumed.records()),
            produce: produced.stage(planned, record_bytes),
            end_to_end: consumed.stage(planned, record_bytes),
            first_error: produced.first_error,
        }
    }

    pub fn print(&self) -> Result<()> {
        let row = |(name, stage): (&str, &Option<Stage>)| {
            let stage = stage.as_ref()?;
            let [mb, p50, p90, p99, max] =
                [stage.bytes_per_second / 1e6, stage.p50_ms, stage.p90_ms, stage.p99_ms, stage.max_ms]
                    .map(|number| format!("{number:.1}"));
            let rate = terminal::count(stage.records_per_second.round() as u64);
            Some([name.into(), terminal::count(stage.records), rate, mb, p50, p90, p99, max])
        };
        let rows = [("produce", &self.produce), ("end to end", &self.end_to_end)].into_iter().filter_map(row);
        terminal::print_table(
            ["STAGE", ">RECORDS", ">RECORDS/S", ">MB/S", ">P50 MS", ">P90 MS", ">P99 MS", ">MAX MS"],
            rows,
        )
    }

    /// Falling behind is a finding. Losing records is a failure.
    pub fn verdict(self) -> Result<()> {
        let [due, unsent, failed] = [self.due, self.unsent, self.failed].map(terminal::count);
        if self.unsent > 0 {
            note!("warning: the rate was not sustained: {unsent} of {due} records were never sent, and are not timed");
        }
        if let Some(error) = self.first_error {
            return Err(error).context(format!("{failed} of {due} records failed"));
        }
        ensure!(self.undelivered == 0, "{} acknowledged records did not reach a consumer", self.undelivered);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A record each 10 ms, of which the nth takes n ms.
    fn timings(records: u64) -> Timings {
        let mut timings = Timings::default();
        (1..=records).for_each(|n| timings.count(Duration::from_millis(n), Duration::from_millis(11 * n)));
        timings
    }

    #[test]
    fn throughput_counts_the_time_until_the_last_record() {
        let report = Report::new(100, 100, 1000, 1, timings(100), timings(100));
        let stage = report.produce.as_ref().unwrap();
        assert_eq!([stage.p50_ms, stage.p99_ms, stage.records_per_second].map(f64::round), [50.0, 99.0, 91.0]);
        assert!(report.verdict().is_ok());
    }

    #[test]
    fn records_that_were_unsent_failed_or_lost_are_told_apart() {
        let mut produced = timings(90);
        produced.fail(Error::unavailable("no reply"));
        let report = Report::new(100, 100, 1000, 2, produced, timings(175));
        assert_eq!([report.unsent, report.failed, report.undelivered], [9, 1, 5]);
        assert_eq!(report.verdict().unwrap_err().to_string(), "1 of 100 records failed");
        assert!(Report::new(100, 100, 1000, 1, timings(100), timings(99)).verdict().is_err());
    }
}
