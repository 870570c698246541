//! The log's metrics and the server's own, for Prometheus. No label holds a caller's text.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use axum::Router;
use axum::extract::{MatchedPath, Request};
use axum::middleware::{Next, from_fn};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;
use tokio::sync::Semaphore;
use wadi_core::env::{Metric, Metrics};

use super::read_ahead;

const SECONDS: [f64; 12] = [0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 60.0];
const TIMINGS: [(Metric, &str, &str); 5] = [
    (Metric::UploadMs, "upload_seconds", "Time to upload a WAL object"),
    (Metric::CommitMs, "commit_seconds", "Time to commit an entry to a journal"),
    (Metric::ReadMs, "read_seconds", "Time to read the records of a fetch"),
    (Metric::AppendToFetchMs, "append_to_fetch_seconds", "Time from a record's append to its fetch"),
    (Metric::MergeLagMs, "merge_lag_seconds", "How far behind a pass of maintenance found merging"),
];
const TOTALS: [(Metric, &str, &str); 4] = [
    (Metric::BytesIn, "written_bytes", "Bytes of records written"),
    (Metric::BytesOut, "read_bytes", "Bytes of records read"),
    (Metric::Holes, "holes", "Slots that were voided because their writer was late"),
    (Metric::Throttles, "throttles", "Calls that a store throttled"),
];

pub struct Prometheus {
    registry: Registry,
    timings: BTreeMap<Metric, Histogram>,
    totals: BTreeMap<Metric, Counter<f64, AtomicU64>>,
    requests: Family<[(&'static str, String); 3], Counter>,
    places: Arc<Semaphore>,
    free_places: Gauge,
}

fn registered<M>(registry: &mut Registry, name: &str, help: &str, metric: M) -> M
where
    M: prometheus_client::registry::Metric + Clone,
{
    registry.register(name, help, metric.clone());
    metric
}

impl Prometheus {
    /// `places` has a permit for each HTTP connection that may yet open.
    pub fn new(places: Arc<Semaphore>) -> Self {
        let mut registry = Registry::with_prefix("wadi");
        let all = &mut registry;
        let timings = TIMINGS.map(|(of, name, help)| (of, registered(all, name, help, Histogram::new(SECONDS)))).into();
        let totals = TOTALS.map(|(of, name, help)| (of, registered(all, name, help, Counter::default()))).into();
        let requests = registered(all, "requests", "Requests answered", Family::default());
        let free_places = registered(all, "free_connections", "HTTP connections that may yet open", Gauge::default());
        Self { registry, timings, totals, requests, places, free_places }
    }

    /// The same routes, with their answers counted.
    pub fn count(&self, routes: Router, protocol: &'static str) -> Router {
        let requests = self.requests.clone();
        routes.layer(from_fn(move |request: Request, next: Next| {
            let requests = requests.clone();
            async move {
                let route = request.extensions().get::<MatchedPath>().map_or("", MatchedPath::as_str).to_owned();
                let response = next.run(request).await;
                let status = response.status().as_str().to_owned();
                requests.get_or_create(&[("protocol", protocol.into()), ("route", route), ("status", status)]).inc();
                response
            }
        }))
    }

    pub fn text(&self) -> String {
        self.free_places.set(self.places.available_permits() as i64);
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &self.registry).expect("a string takes any text");
        text
    }
}

impl Metrics for Prometheus {
    fn record(&self, metric: Metric, value: f64) {
        if read_ahead::is_running() {
            return;
        }
        self.timings.get(&metric).inspect(|timing| timing.observe(value / 1000.0));
        self.totals.get(&metric).map(|total| total.inc_by(value));
    }
}
