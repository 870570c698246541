//! Gathering batches from every connection into few requests, since each request costs an upload.
//!
//! Concurrent requests reach the deployment in any order, so a lane is in one request at a time.

mod send;

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};
use wadi_api::batch::Compression;
use wadi_api::limits::{DECOMPRESSED_BYTES, REQUEST_BYTES};
use wadi_api::produce::BATCHES_REMEMBERED;
use wadi_client::Client;

use send::deliver;
pub use send::{Doubt, Job, is_early};

/// With this many requests under way, the next waits for one of them, for company, or for [`PATIENCE`].
const EAGER_REQUESTS: usize = 2;
const REQUESTS_MAX: usize = 16;
const PATIENCE: Duration = Duration::from_millis(250);
/// Enough to be worth an upload of its own.
const WORTHWHILE_BYTES: usize = 1 << 20;
const BATCHES_MAX: usize = 1_000;
/// The most that a batch adds to a frame's header, beside its topic's name.
const BATCH_HEADER_BYTES: usize = 192;
/// A guess that saves decompressing. Where it is too low, the request is refused and its batches go one by one.
const COMPRESSION_RATIO: usize = 8;

/// The batches that must reach a partition in order.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Lane {
    pub sender: Sender,
    pub topic: Arc<str>,
    pub partition: u32,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Sender {
    Idempotent { id: u64, epoch: u32 },
    Connection(std::net::SocketAddr),
}

pub struct Gatherer {
    queue: mpsc::UnboundedSender<Waiting>,
    hasher: RandomState,
}

struct Waiting {
    /// A hash. Lanes that share one only wait for each other.
    lane: u64,
    since: Instant,
    job: Job,
}

impl Gatherer {
    /// Its task ends once the gatherer is dropped and every batch is settled.
    pub fn start(client: &Client, linger: Duration) -> Self {
        let (queue, arrivals) = mpsc::unbounded_channel();
        tokio::spawn(run(client.retrying_for(Duration::ZERO), linger, arrivals));
        Self { queue, hasher: RandomState::new() }
    }

    pub fn push(&self, lane: &Lane, job: Job) {
        // Should the task be gone, the job's reply is dropped, which its sender reports.
        let _ = self.queue.send(Waiting { lane: self.hasher.hash_one(lane), since: Instant::now(), job });
    }
}

async fn run(client: Client, linger: Duration, mut arrivals: mpsc::UnboundedReceiver<Waiting>) {
    let (mut waiting, mut busy) = (Vec::new(), HashSet::new());
    let mut requests = FuturesUnordered::new();
    let mut open = true;
    loop {
        let mut due = None;
        while requests.len() < REQUESTS_MAX {
            let Some(load) = Load::choose(&waiting, &busy) else { break };
            let wait = if requests.len() < EAGER_REQUESTS { linger } else { linger.max(PATIENCE) };
            if !load.is_worthwhile && Instant::now() < load.since + wait {
                due = Some(load.since + wait);
                break;
            }
            let mut chosen = load.chosen.into_iter();
            let (lanes, jobs): (Vec<_>, Vec<_>) =
                waiting.extract_if(.., |_| chosen.next() == Some(true)).map(|one| (one.lane, one.job)).unzip();
            busy.extend(&lanes);
            let delivery = tokio::spawn(deliver(client.clone(), jobs));
            requests.push(async move {
                // Even a panic frees the lanes.
                let _ = delivery.await;
                lanes
            });
        }
        tokio::select! {
            count = arrivals.recv_many(&mut waiting, BATCHES_MAX), if open => open = count > 0,
            Some(lanes) = requests.next() => lanes.iter().for_each(|lane| _ = busy.remove(lane)),
            () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => {}
            else => return,
        }
    }
}

/// What the next request would carry.
struct Load {
    /// By position among those waiting.
    chosen: Vec<bool>,
    since: Instant,
    is_worthwhile: bool,
}

impl Load {
    fn choose(waiting: &[Waiting], busy: &HashSet<u64>) -> Option<Self> {
        let (mut chosen, mut since, mut is_full) = (Vec::new(), None, false);
        let (mut count, mut bytes, mut plain_bytes) = (0, 0, 0);
        let mut sequences: HashMap<u64, usize> = HashMap::new();
        for Waiting { lane, since: arrived, job } in waiting {
            let earlier = sequences.get(lane).copied().unwrap_or(0);
            if busy.contains(lane) || earlier == BATCHES_REMEMBERED {
                chosen.push(false);
                continue;
            }
            let batch = &job.routed.batch;
            let size = batch.size() + job.routed.topic.len() + BATCH_HEADER_BYTES;
            let plain = batch.size() * if batch.compression() == Ok(Compression::None) { 1 } else { COMPRESSION_RATIO };
            is_full = count == BATCHES_MAX || bytes + size > REQUEST_BYTES || plain_bytes + plain > DECOMPRESSED_BYTES;
            if is_full && count > 0 {
                break;
            }
            (count, bytes, plain_bytes) = (count + 1, bytes + size, plain_bytes + plain);
            if job.producer.is_some() {
                sequences.insert(*lane, earlier + 1);
            }
            since.get_or_insert(*arrived);
            chosen.push(true);
        }
        Some(Self { chosen, since: since?, is_worthwhile: is_full || bytes >= WORTHWHILE_BYTES })
    }
}
