//! Gathering concurrent requests, so that they share a WAL object.
//!
//! A request that is not [held](super::hold) goes at once while few flushes are under way. Otherwise it waits for one
//! of them to end, for an object's worth of records, or for a quarter of a second.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures::FutureExt;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use wadi_api::{Code, Error, Result, limits};

use super::flush::{Attempt, Job};
use super::hold::{Alarm, Holds, Writer};
use super::prepare::Part;
use super::upload::UploadTarget;
use crate::Log;
use crate::log::out_of_time;

const EAGER_FLUSHES: usize = 2;
pub(super) const OBJECT_BYTES: usize = 4 << 20;
const WAIT_MS: i64 = 250;
/// How long past its deadline a write waits for its flush, which can tell better than it what was written.
const VERDICT_MS: i64 = 500;
/// Bounds the memory of a process that serves many requests.
const UNFLUSHED_BYTES_MAX: usize = 256 << 20;
/// Keeps an entry far below DynamoDB's 400 KB.
const ENTRY_BYTES: usize = 128 << 10;
const COMMAND_BYTES: usize = 100;
const BATCH_REF_BYTES: usize = 30;

const _: () = assert!(COMMAND_BYTES + 2 * limits::REQUEST_BATCHES * BATCH_REF_BYTES < crate::store::ITEM_BYTES_MAX);

pub(super) struct PendingWrite {
    pub parts: Vec<Part>,
    pub bytes: usize,
    pub deadline_ms: i64,
    pub job: Job,
    target: UploadTarget,
    entry_bytes: usize,
    /// When it joined its upload queue.
    queued_ms: i64,
}

#[derive(Default)]
struct UploadQueue {
    writes: VecDeque<PendingWrite>,
    flushing: usize,
    waiting_bytes: usize,
}

#[derive(Default)]
struct State {
    holds: Holds,
    queues: BTreeMap<UploadTarget, UploadQueue>,
    unflushed_bytes: usize,
}

#[derive(Default)]
pub(crate) struct UploadBatcher(Mutex<State>);

/// The appends of one request. None is queued until all have arrived or failed, so that they share an object.
#[derive(Clone, Default)]
pub(super) struct RequestGroup(Arc<Mutex<Vec<PendingWrite>>>);

/// Counts a write as under way until it is dropped, also by a panic.
pub(super) struct Active(Log, Vec<Writer>);

impl Active {
    pub fn new(log: &Log, parts: &[Part]) -> Self {
        Self(log.clone(), parts.iter().map(Part::writer).collect())
    }
}

impl Drop for Active {
    fn drop(&mut self) {
        self.0.0.batcher.0.lock().holds.finish(&self.1);
    }
}

impl UploadQueue {
    /// Writes that were queued by `overdue_ms` wait no longer.
    fn take(&mut self, overdue_ms: Option<i64>) -> Option<Vec<PendingWrite>> {
        let overdue = Some(self.writes.front()?.queued_ms) <= overdue_ms;
        if !(overdue || self.flushing < EAGER_FLUSHES || self.waiting_bytes >= OBJECT_BYTES) {
            return None;
        }
        let (mut writes, mut bytes, mut entry_bytes) = (Vec::new(), 0, 0);
        while let Some(write) = self.writes.pop_front_if(|write| {
            writes.is_empty() || (bytes + write.bytes <= OBJECT_BYTES && entry_bytes + write.entry_bytes <= ENTRY_BYTES)
        }) {
            bytes += write.bytes;
            entry_bytes += write.entry_bytes;
            writes.push(write);
        }
        self.flushing += 1;
        self.waiting_bytes -= bytes;
        Some(writes)
    }
}

impl Log {
    /// Uploads and commits the parts, and gives an attempt for each. Unless an error says otherwise, nothing was
    /// written.
    pub(super) async fn write_batched(
        &self,
        parts: Vec<Part>,
        deadline_ms: i64,
        request: RequestGroup,
    ) -> Result<Vec<Attempt>> {
        self.submit(parts, deadline_ms, request, Job::Append).await
    }

    pub(super) async fn submit<T>(
        &self,
        parts: Vec<Part>,
        deadline_ms: i64,
        request: RequestGroup,
        job: impl FnOnce(oneshot::Sender<Result<T>>) -> Job,
    ) -> Result<T> {
        let target = self.upload_target(&parts);
        let bytes = parts.iter().map(Part::bytes).sum();
        let refs = |part: &Part| COMMAND_BYTES + (part.batches.len() + part.expected.len()) * BATCH_REF_BYTES;
        let entry_bytes =
            parts.iter().map(refs).sum::<usize>() + if target == UploadTarget::Inline { bytes } else { 0 };
        let (reply, replied) = oneshot::channel();
        let job = job(reply);
        request.0.lock().push(PendingWrite { parts, bytes, deadline_ms, job, target, entry_bytes, queued_ms: 0 });
        self.queue_request(request);
        let lost = |_| Err(Error::new(Code::Internal, "a flush ended without an answer").maybe_written());
        let replied = self.env().until(deadline_ms + VERDICT_MS, replied).await;
        replied.unwrap_or_else(|| Ok(Err(out_of_time().maybe_written()))).unwrap_or_else(lost)
    }

    /// The last append to arrive or fail queues the request's writes.
    pub(super) fn queue_request(&self, request: RequestGroup) {
        let Some(writes) = Arc::into_inner(request.0).map(Mutex::into_inner).filter(|all| !all.is_empty()) else {
            return;
        };
        let mut state = self.0.batcher.0.lock();
        if state.unflushed_bytes > UNFLUSHED_BYTES_MAX {
            let overloaded = Error::new(Code::Overloaded, "records are arriving faster than they can be uploaded");
            return writes.into_iter().for_each(|write| write.job.fail(overloaded.clone()));
        }
        state.unflushed_bytes += writes.iter().map(|write| write.bytes).sum::<usize>();
        let (released, alarm) = state.holds.arrive(self, writes);
        drop(state);
        self.enqueue(released);
        if let Some(Alarm { due_ms, after_ms }) = alarm {
            self.after(after_ms, move |log| {
                let released = log.0.batcher.0.lock().holds.release_due(due_ms, log.env().now_ms());
                log.enqueue(released);
            });
        }
    }

    /// For a process that is stopping: what is held goes now, and nothing is held again.
    pub fn stop_holding_writes(&self) {
        let released = self.0.batcher.0.lock().holds.stop(self.env().now_ms());
        self.enqueue(released);
    }

    /// Timers and flushes are tasks of their own, so that one caller hanging up does not strand the others.
    fn after(&self, ms: i64, act: impl FnOnce(&Log) + Send + 'static) {
        let log = self.clone();
        tokio::spawn(async move {
            log.env().sleep_ms(ms).await;
            act(&log);
        });
    }

    fn enqueue(&self, writes: Vec<PendingWrite>) {
        let targets: BTreeSet<_> = writes.iter().map(|write| write.target).collect();
        let (queued_ms, mut state) = (self.env().now_ms(), self.0.batcher.0.lock());
        for write in writes {
            let queue = state.queues.entry(write.target).or_default();
            queue.waiting_bytes += write.bytes;
            queue.writes.push_back(PendingWrite { queued_ms, ..write });
        }
        drop(state);
        for target in targets {
            if self.start_flushes(target, None) {
                self.after(WAIT_MS, move |log| _ = log.start_flushes(target, Some(queued_ms)));
            }
        }
    }

    /// Says whether any write is left waiting.
    fn start_flushes(&self, target: UploadTarget, overdue_ms: Option<i64>) -> bool {
        let mut state = self.0.batcher.0.lock();
        let queue = state.queues.entry(target).or_default();
        while let Some(writes) = queue.take(overdue_ms) {
            tokio::spawn(self.clone().run_flush(target, writes));
        }
        !queue.writes.is_empty()
    }

    async fn run_flush(self, target: UploadTarget, writes: Vec<PendingWrite>) {
        let bytes: usize = writes.iter().map(|write| write.bytes).sum();
        // A panic drops the replies, which tells their callers. The counts must still come down.
        _ = AssertUnwindSafe(self.flush(target, writes)).catch_unwind().await;
        {
            let mut state = self.0.batcher.0.lock();
            state.queues.entry(target).or_default().flushing -= 1;
            state.unflushed_bytes -= bytes;
        }
        self.start_flushes(target, None);
    }
}
