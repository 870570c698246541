//! Each system's own binary protocol, with one request for each append or read.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use http::{Method, header};
use prost::Message;
use serde_json::json;
use wadi_api::batch::{BatchBuilder, Compression};
use wadi_api::produce::{Payload, RoutedBatch};
use wadi_api::{NewRecord, frame};

pub const RECORD_BYTES: usize = 1_000;
/// The most that S2 gives in one read. Wadi is asked for the same.
const READ_BYTES: usize = 1 << 20;
const NAME: &str = "benchmark";
const PROTOBUF: &str = "application/protobuf";

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum System {
    Wadi,
    S2,
    /// Unsigned PUTs and GETs, one object for each request, in a public bucket that the URL names
    Bucket,
}

/// S2's `AppendInput`.
#[derive(Message)]
struct S2Append {
    #[prost(message, repeated, tag = "1")]
    records: Vec<S2NewRecord>,
}

#[derive(Message)]
struct S2NewRecord {
    #[prost(bytes = "bytes", tag = "3")]
    body: Bytes,
}

/// S2's `ReadBatch`, with its records left undecoded.
#[derive(Message)]
struct S2Batch {
    #[prost(bytes = "bytes", repeated, tag = "1")]
    records: Vec<Bytes>,
}

#[derive(Clone)]
pub struct Target {
    system: System,
    url: Arc<str>,
    client: reqwest::Client,
    records: u64,
    /// An append's body, for each stream.
    bodies: Arc<[Bytes]>,
}

impl System {
    fn encode(self, stream: u32, values: Vec<Bytes>) -> Result<Bytes> {
        Ok(match self {
            Self::Bucket => values.concat().into(),
            Self::S2 => S2Append { records: values.into_iter().map(|body| S2NewRecord { body }).collect() }
                .encode_to_vec()
                .into(),
            Self::Wadi => {
                let mut builder = BatchBuilder::default();
                values.into_iter().for_each(|value| builder.push_new(&NewRecord::new(value), 0));
                let batch = builder.finish(Compression::None).context("a request needs a record")?;
                let batches = vec![RoutedBatch::new(NAME, stream, batch)];
                frame::encode_appends(&[Payload::Batches { producer: None, batches }.into()])?
            }
        })
    }
}

impl Target {
    pub fn new(system: System, url: &str, streams: u32, records: usize) -> Result<Self> {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut value = || std::iter::repeat_with(|| rng.u8(..)).take(RECORD_BYTES).collect::<Bytes>();
        let bodies = (0..streams).map(|stream| system.encode(stream, (0..records).map(|_| value()).collect()));
        let client = reqwest::Client::builder().no_proxy().build()?;
        Ok(Self { system, url: url.into(), client, records: records as u64, bodies: bodies.collect::<Result<_>>()? })
    }

    async fn call(&self, method: Method, path: &str, media_type: &str, body: Bytes) -> Result<Bytes> {
        let request = self.client.request(method, format!("{}{path}", self.url)).header("s2-basin", NAME).body(body);
        let reply = request.header(header::CONTENT_TYPE, media_type).header(header::ACCEPT, media_type).send().await?;
        let (status, body) = (reply.status(), reply.bytes().await?);
        ensure!(status.is_success(), "{path}: {status}: {}", String::from_utf8_lossy(&body));
        Ok(body)
    }

    pub async fn create(&self) -> Result<()> {
        let streams = 0..self.bodies.len();
        let calls = match self.system {
            System::Wadi => vec![(Method::PUT, format!("/v1/topics/{NAME}"), json!({ "partitions": streams.end }))],
            System::S2 => std::iter::once((Method::POST, "/v1/basins".into(), json!({ "basin": NAME })))
                .chain(streams.map(|at| (Method::POST, "/v1/streams".into(), json!({ "stream": at.to_string() }))))
                .collect(),
            System::Bucket => Vec::new(),
        };
        for (method, path, body) in calls {
            self.call(method, &path, "application/json", body.to_string().into()).await?;
        }
        Ok(())
    }

    /// Appends go round the streams by their number.
    pub async fn append(&self, number: u64) -> Result<()> {
        let streams = self.bodies.len() as u64;
        let stream = number % streams;
        let (method, path, media_type) = match self.system {
            System::Wadi => (Method::POST, format!("/v1/topics/{NAME}/records"), frame::MEDIA_TYPE),
            System::S2 => (Method::POST, format!("/v1/streams/{stream}/records"), PROTOBUF),
            System::Bucket => (Method::PUT, format!("/{stream}-{}", number / streams * self.records), "*/*"),
        };
        self.call(method, &path, media_type, self.bodies[stream as usize].clone()).await.map(drop)
    }

    /// Gives the number of records read.
    pub async fn read(&self, stream: u32, offset: u64) -> Result<u64> {
        let get = async |path: String, media_type| self.call(Method::GET, &path, media_type, Bytes::new()).await;
        Ok(match self.system {
            System::Wadi => {
                let path =
                    format!("/v1/topics/{NAME}/partitions/{stream}/records?offset={offset}&max_bytes={READ_BYTES}");
                let (mut replies, frame::Plain {}) = frame::decode_fetched(&get(path, frame::MEDIA_TYPE).await?)?;
                replies.remove(0).result?.batches.last().map_or(0, |last| last.next_offset() - offset)
            }
            System::S2 => {
                let path = format!("/v1/streams/{stream}/records?seq_num={offset}&bytes={READ_BYTES}");
                S2Batch::decode(get(path, PROTOBUF).await?)?.records.len() as u64
            }
            System::Bucket => (get(format!("/{stream}-{offset}"), "*/*").await?.len() / RECORD_BYTES) as u64,
        })
    }
}
