//! Produce and fetch through the HTTP routers on one thread, with the stores in memory and no sockets.

use std::io::Read;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use axum::Router;
use axum::body::Body;
use bytes::Bytes;
use http::{Request, header};
use serde::{Deserialize, Serialize};
use tower::ServiceExt;
use wadi_api::batch::{BatchBuilder, Compression};
use wadi_api::produce::{Payload, RoutedBatch};
use wadi_api::topic::TopicSettings;
use wadi_api::{NewRecord, frame};
use wadi_core::{Log, Options};
use wadi_http::{Access, Config};
use wadi_sim::World;

const FLIGHTS: &[u8] = include_bytes!("../../../../samples/flights.ndjson.gz");
const REQUEST_BYTES: usize = 1 << 20;
const JSON: &str = "application/json";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Form {
    Batches,
    ZstdBatches,
    Json,
    Ndjson,
}

/// Megabytes of record values for each second of the thread's time, the kernel's share included.
#[derive(Debug, Serialize)]
pub struct Speed {
    pub form: Form,
    pub record_bytes: usize,
    pub produce_mb_per_second: f64,
    pub fetch_mb_per_second: f64,
}

/// Gives the median of `rounds`, each of which writes `requests` of 1 MiB to a new log and reads them back.
pub fn measure(form: Form, rounds: usize, requests: usize) -> Result<Speed> {
    let mut sample = String::new();
    flate2::read::GzDecoder::new(FLIGHTS).read_to_string(&mut sample)?;
    let mut bytes = 0;
    let fits = |value: &&str| {
        bytes += value.len();
        bytes <= REQUEST_BYTES
    };
    let values: Vec<&str> = sample.lines().cycle().take_while(fits).collect();
    let value_bytes: usize = values.iter().map(|value| value.len()).sum();
    let body = form.encode(&values)?;

    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build()?;
    let round = |_| runtime.block_on(round(form, &body, requests, (values.len() * requests) as u64));
    let (writes, reads): (Vec<_>, Vec<_>) = (0..rounds).map(round).collect::<Result<_>>()?;
    let speed = |mut times: Vec<Duration>| {
        times.sort_unstable();
        (value_bytes * requests) as f64 / 1e6 / times[times.len() / 2].as_secs_f64()
    };
    let record_bytes = value_bytes / values.len();
    Ok(Speed { form, record_bytes, produce_mb_per_second: speed(writes), fetch_mb_per_second: speed(reads) })
}

impl Form {
    fn media_type(self) -> &'static str {
        match self {
            Self::Batches | Self::ZstdBatches => frame::MEDIA_TYPE,
            Self::Json => JSON,
            Self::Ndjson => "application/x-ndjson",
        }
    }

    fn encode(self, values: &[&str]) -> Result<Bytes> {
        let compression = match self {
            Self::Ndjson => return Ok(values.join("\n").into()),
            Self::Json => return Ok(format!(r#"{{"records":[{{"value":{}}}]}}"#, values.join(r#"},{"value":"#)).into()),
            Self::Batches => Compression::None,
            Self::ZstdBatches => Compression::Zstd,
        };
        let mut builder = BatchBuilder::default();
        values.iter().for_each(|value| builder.push_new(&NewRecord::new(value.to_string()), wadi_sim::EPOCH_MS));
        let batches = vec![RoutedBatch::new("bench", 0, builder.finish(compression).context("there are no records")?)];
        Ok(frame::encode_appends(&[Payload::Batches { producer: None, batches }.into()])?)
    }
}

async fn round(form: Form, body: &Bytes, requests: usize, records: u64) -> Result<(Duration, Duration)> {
    let world = World::new(1);
    let log = || Log::new(world.env(), Options::default());
    log().create_topic("bench", &TopicSettings::with_partitions(1)).await?;
    let produce = wadi_http::produce(log(), Config::new(Access::Open));
    let fetch = wadi_http::fetch(log(), Config::new(Access::Open));

    let (mut writing, mut reading, mut offset) = (Duration::ZERO, Duration::ZERO, 0);
    for _ in 0..requests {
        let request = Request::post("/v1/topics/bench/records").header(header::CONTENT_TYPE, form.media_type());
        call(&produce, request.body(body.clone().into())?, &mut writing).await?;
    }
    let framed = form.media_type() == frame::MEDIA_TYPE;
    while offset < records {
        let request = Request::get(format!("/v1/topics/bench/partitions/0/records?offset={offset}&max_bytes=4194304"))
            .header(header::ACCEPT, if framed { frame::MEDIA_TYPE } else { JSON });
        let reply = call(&fetch, request.body(Body::empty())?, &mut reading).await?;
        let count = if framed { count_framed(&reply)? } else { count_json(&reply)? };
        ensure!(count > 0, "the log ends at {offset}, not {records}");
        offset += count;
    }
    Ok((writing, reading))
}

fn count_framed(reply: &Bytes) -> Result<u64> {
    let (mut replies, frame::Plain {}) = frame::decode_fetched(reply)?;
    Ok(replies.remove(0).result?.batches.iter().map(|batch| u64::from(batch.record_count())).sum())
}

fn count_json(reply: &[u8]) -> Result<u64> {
    #[derive(Deserialize)]
    struct Reply {
        records: Vec<serde::de::IgnoredAny>,
    }
    Ok(serde_json::from_slice::<Reply>(reply)?.records.len() as u64)
}

async fn call(router: &Router, request: Request<Body>, spent: &mut Duration) -> Result<Bytes> {
    let before = thread_time()?;
    let reply = router.clone().oneshot(request).await?;
    let (status, body) = (reply.status(), axum::body::to_bytes(reply.into_body(), usize::MAX).await?);
    *spent += thread_time()? - before;
    ensure!(status.is_success(), "{status}: {}", String::from_utf8_lossy(&body));
    Ok(body)
}

/// Unlike the wall clock, it stands still while other programs have the core.
fn thread_time() -> Result<Duration> {
    // The kernel brings the count up to date when the thread yields.
    std::thread::yield_now();
    let counts = std::fs::read_to_string("/proc/thread-self/schedstat").context("this benchmark needs Linux")?;
    Ok(Duration::from_nanos(counts.split(' ').next().unwrap_or_default().parse()?))
}
