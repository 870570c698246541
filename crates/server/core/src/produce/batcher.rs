//! Batching concurrent requests into one WAL object, and one entry for each journal.
//!
//! A request goes at once while few flushes are under way. Otherwise it waits for one of them to end, for an
//! object's worth of records, or for a quarter of a second.

use futures::FutureExt;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::oneshot;
use wadi_api::{Code, Error, Result, limits};

use super::prepare::Part;
use super::upload::UploadTarget;
use crate::format::{AppendCommand, Command};
use crate::journal::{CommitError, Outcome};
use crate::log::out_of_time;
use crate::{Log, concurrently};

const EAGER_FLUSHES: usize = 2;
const OBJECT_BYTES: usize = 4 << 20;
const WAIT_MS: i64 = 250;
/// Bounds the memory of a process that serves many requests.
const UNFLUSHED_BYTES_MAX: usize = 256 << 20;
/// Keeps an entry far below DynamoDB's 400 KB.
const ENTRY_BYTES: usize = 128 << 10;
const COMMAND_BYTES: usize = 100;
const BATCH_REF_BYTES: usize = 30;
const PARALLEL_COMMITS: usize = 64;

const _: () = assert!(COMMAND_BYTES + 2 * limits::REQUEST_BATCHES * BATCH_REF_BYTES < crate::store::ITEM_BYTES_MAX);

/// What became of one part, with its command in case it is to be committed again.
pub(super) struct Attempt {
    pub command: AppendCommand,
    pub outcome: Result<Outcome, CommitError>,
}

type Reply = oneshot::Sender<Result<Vec<Attempt>>>;

struct PendingWrite {
    parts: Vec<Part>,
    bytes: usize,
    entry_bytes: usize,
    deadline_ms: i64,
    reply: Reply,
}

#[derive(Default)]
struct UploadQueue {
    writes: VecDeque<PendingWrite>,
    flushing: usize,
    waiting_bytes: usize,
    flushing_bytes: usize,
}

#[derive(Default)]
pub(crate) struct UploadBatcher(Mutex<BTreeMap<UploadTarget, UploadQueue>>);

/// The appends of one request. None is queued until all have arrived or failed, so that they share an object.
#[derive(Clone, Default)]
pub(super) struct RequestGroup(Arc<Mutex<Vec<(UploadTarget, PendingWrite)>>>);

impl UploadQueue {
    fn take(&mut self, overdue: bool) -> Option<Vec<PendingWrite>> {
        if self.writes.is_empty() || !(overdue || self.flushing < EAGER_FLUSHES || self.waiting_bytes >= OBJECT_BYTES) {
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
        self.flushing_bytes += bytes;
        Some(writes)
    }
}

impl Log {
    /// Uploads and commits the parts, and gives an attempt for each. An error means that nothing was written.
    pub(super) async fn write_batched(
        &self,
        parts: Vec<Part>,
        deadline_ms: i64,
        request: RequestGroup,
    ) -> Result<Vec<Attempt>> {
        let target = self.upload_target(&parts);
        let bytes = parts.iter().map(Part::bytes).sum();
        let refs = |part: &Part| COMMAND_BYTES + (part.batches.len() + part.expected.len()) * BATCH_REF_BYTES;
        let entry_bytes =
            parts.iter().map(refs).sum::<usize>() + if target == UploadTarget::Inline { bytes } else { 0 };
        let (reply, mut replied) = oneshot::channel();
        request.0.lock().push((target, PendingWrite { parts, bytes, entry_bytes, deadline_ms, reply }));
        self.queue_request(request);
        let attempts = match self.env().until(self.env().now_ms() + WAIT_MS, &mut replied).await {
            Some(attempts) => attempts,
            None => {
                self.start_flushes(target, true);
                replied.await
            }
        };
        attempts.unwrap_or_else(|_| Err(Error::new(Code::Internal, "a flush ended without an answer").maybe_written()))
    }

    /// The last append to arrive or fail queues the request's writes.
    pub(super) fn queue_request(&self, request: RequestGroup) {
        let Some(writes) = Arc::into_inner(request.0) else { return };
        let (mut queues, mut queued) = (self.0.batcher.0.lock(), BTreeSet::new());
        for (target, write) in writes.into_inner() {
            let queue = queues.entry(target).or_default();
            if queue.waiting_bytes + queue.flushing_bytes > UNFLUSHED_BYTES_MAX {
                let overloaded = Error::new(Code::Overloaded, "records are arriving faster than they can be uploaded");
                let _ = write.reply.send(Err(overloaded));
                continue;
            }
            queue.waiting_bytes += write.bytes;
            queue.writes.push_back(write);
            queued.insert(target);
        }
        drop(queues);
        queued.into_iter().for_each(|target| self.start_flushes(target, false));
    }

    /// Flushes are tasks of their own, so that one caller hanging up does not strand the others.
    fn start_flushes(&self, target: UploadTarget, overdue: bool) {
        while let Some(writes) = self.0.batcher.0.lock().entry(target).or_default().take(overdue) {
            let log = self.clone();
            tokio::spawn(async move {
                let bytes: usize = writes.iter().map(|write| write.bytes).sum();
                // A panic drops the replies, which tells their callers. The counts must still come down.
                let replies = AssertUnwindSafe(log.flush(target, writes)).catch_unwind().await.unwrap_or_default();
                if let Some(queue) = log.0.batcher.0.lock().get_mut(&target) {
                    queue.flushing -= 1;
                    queue.flushing_bytes -= bytes;
                }
                log.start_flushes(target, false);
                for (reply, attempts) in replies {
                    // The caller may have hung up.
                    let _ = reply.send(attempts);
                }
            });
        }
    }

    async fn flush(&self, target: UploadTarget, writes: Vec<PendingWrite>) -> Vec<(Reply, Result<Vec<Attempt>>)> {
        let deadline_ms = writes.iter().map(|write| write.deadline_ms).min().unwrap_or(0);
        let (mut parts, mut callers) = (Vec::new(), Vec::new());
        for write in writes {
            callers.push((write.reply, write.parts.len()));
            parts.extend(write.parts);
        }
        let mut attempts = match self.env().until(deadline_ms, self.upload(target, &parts)).await {
            Some(Ok(commands)) => Ok(self.commit_together(&parts, commands, deadline_ms).await.into_iter()),
            Some(Err(error)) => Err(error),
            None => Err(out_of_time()),
        };
        let share = |(reply, count)| match &mut attempts {
            Ok(attempts) => (reply, Ok(attempts.take(count).collect())),
            Err(error) => (reply, Err(error.clone())),
        };
        callers.into_iter().map(share).collect()
    }

    async fn commit_together(&self, parts: &[Part], commands: Vec<AppendCommand>, deadline_ms: i64) -> Vec<Attempt> {
        let mut entries: BTreeMap<_, Vec<(usize, AppendCommand)>> = BTreeMap::new();
        for (index, (part, command)) in parts.iter().zip(commands).enumerate() {
            entries.entry((part.journal, part.topic.version)).or_default().push((index, command));
        }
        let commit = |mut entry: Vec<(usize, AppendCommand)>| async move {
            let part = &parts[entry[0].0];
            let (journal, conditions) =
                (self.journal(part.journal), part.topic.ticket_conditions(entry[0].1.object_ms()));
            if let [(index, only)] = &entry[..]
                && let Some(outcome) = self.answer_without_slot(&journal, only)
            {
                return vec![(*index, Attempt { command: only.clone(), outcome: Ok(outcome) })];
            }
            // Pipelined requests arrive in any order.
            entry.sort_by_key(|(_, command)| command.batches.first().map(|batch| batch.sequence));
            let commands = entry.iter().map(|(_, command)| Command::Append(command.clone())).collect();
            let outcomes = journal.commit(commands, &conditions, deadline_ms).await;
            let attempt = |(position, (index, command)): (usize, _)| {
                let outcome = outcomes.as_ref().map(|outcomes| outcomes[position].clone()).map_err(Clone::clone);
                (index, Attempt { command, outcome })
            };
            entry.into_iter().enumerate().map(attempt).collect::<Vec<_>>()
        };
        let committed = concurrently(PARALLEL_COMMITS, entries.into_values().map(commit)).await;
        committed.into_iter().flatten().collect::<BTreeMap<_, _>>().into_values().collect()
    }
}
