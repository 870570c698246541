//! What a member has been given, and how much of it can be committed. Nothing here does I/O.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use wadi_api::Result;
use wadi_api::fetch::Fetched;
use wadi_api::group::{Membership, Offset, Partitions};
use wadi_api::record::ConsumedRecord;

use super::GroupEvent;
use super::unread::Unread;

/// The memory of the records that one poll hands out. The record that fills it is the last.
const POLL_BYTES: usize = 1024 * 1024;

/// A topic and a partition.
pub type Key = (Arc<str>, u32);

/// One period of owning a partition. Its records share it.
#[derive(Debug, Default)]
struct Ownership {
    unacked: Mutex<BTreeSet<u64>>,
    is_lost: AtomicBool,
    /// Only a transaction finishes its records.
    ignores_acks: bool,
}

/// A record that can be handed to any task, and acknowledged there.
#[derive(Clone, Debug)]
pub struct GroupRecord {
    consumed: ConsumedRecord,
    ownership: Arc<Ownership>,
}

impl Deref for GroupRecord {
    type Target = ConsumedRecord;

    fn deref(&self) -> &ConsumedRecord {
        &self.consumed
    }
}

impl GroupRecord {
    /// Says that the record is processed. It is committed once all before it in its partition are too.
    pub fn ack(&self) {
        if !self.ownership.ignores_acks {
            self.ownership.unacked.lock().remove(&self.consumed.record.offset);
        }
    }

    /// Whether its partition has been lost. Then it will be delivered again, and work on it can stop.
    pub fn is_lost(&self) -> bool {
        self.ownership.is_lost.load(Ordering::Relaxed)
    }
}

pub struct OwnedPartition {
    ownership: Arc<Ownership>,
    committed: u64,
    /// Follows what has been handed out. The server's cursor may be further on.
    next_offset: u64,
    is_revoking: bool,
    /// Kept while the partition is revoking, since that can be called off.
    unread: Unread,
}

/// Offsets on their way to the server.
pub struct PendingCommit {
    pub offsets: Vec<Offset>,
    ownerships: Vec<Arc<Ownership>>,
}

#[derive(Default)]
pub struct OffsetTracker {
    pub cursor: Option<String>,
    pub partitions: BTreeMap<Key, OwnedPartition>,
    /// The cursor is of a membership that is over, or that must be ended before another begins.
    pub must_rejoin: bool,
    /// Records were lost that the next transaction may hold the output of.
    pub must_abort: bool,
    /// Where to stop, if anywhere. Partitions that it does not list are not read.
    pub ends: Option<BTreeMap<Key, u64>>,
    pub is_finished: bool,
    pub events: Vec<GroupEvent>,
    is_transactional: bool,
    is_idle: bool,
}

fn by_topic(keys: Vec<Key>) -> BTreeMap<Arc<str>, Vec<u32>> {
    let mut topics: BTreeMap<_, Vec<u32>> = BTreeMap::new();
    keys.into_iter().for_each(|(topic, partition)| topics.entry(topic).or_default().push(partition));
    topics
}

impl OffsetTracker {
    pub fn new(is_transactional: bool) -> Self {
        Self { is_transactional, ..Self::default() }
    }

    /// The end of the unbroken run of processed records.
    fn processed(&self, owned: &OwnedPartition) -> u64 {
        match owned.ownership.unacked.lock().first() {
            Some(_) if self.is_transactional => owned.committed,
            Some(offset) => *offset,
            None => owned.next_offset,
        }
    }

    pub fn acknowledged(&self) -> PendingCommit {
        self.offsets(|owned| Offset { offset: self.processed(owned), ..Offset::default() })
    }

    /// All that was delivered, on condition that none of it is committed yet.
    pub fn delivered(&self) -> PendingCommit {
        self.offsets(|owned| Offset { offset: owned.next_offset, expected: Some(owned.committed), ..Offset::default() })
    }

    fn offsets(&self, of: impl Fn(&OwnedPartition) -> Offset) -> PendingCommit {
        let ahead = self.partitions.iter().filter_map(|((topic, partition), owned)| {
            let offset = Some(of(owned)).filter(|offset| offset.offset > owned.committed)?;
            Some((Offset { topic: topic.to_string(), partition: *partition, ..offset }, owned.ownership.clone()))
        });
        let (offsets, ownerships) = ahead.unzip();
        PendingCommit { offsets, ownerships }
    }

    /// Revoked partitions with no work left in hand.
    pub fn releasable(&self) -> Vec<Partitions> {
        let is_done = |owned: &OwnedPartition| owned.is_revoking && self.processed(owned) == owned.next_offset;
        let keys = self.partitions.iter().filter(|(_, owned)| is_done(owned)).map(|(key, _)| key.clone()).collect();
        let topics = by_topic(keys).into_iter();
        topics.map(|(topic, partitions)| Partitions { topic: topic.to_string(), partitions }).collect()
    }

    pub fn unacked(&self) -> usize {
        self.partitions.values().map(|owned| owned.ownership.unacked.lock().len()).sum()
    }

    pub fn note_committed(&mut self, sent: &PendingCommit, refused: &[Offset]) {
        let accepted = sent.offsets.iter().zip(&sent.ownerships).filter(|(offset, _)| !refused.contains(offset));
        for (offset, ownership) in accepted {
            let owned = self.partitions.get_mut(&(offset.topic.as_str().into(), offset.partition));
            if let Some(owned) = owned.filter(|owned| Arc::ptr_eq(&owned.ownership, ownership)) {
                owned.committed = owned.committed.max(offset.offset);
                let mut unacked = ownership.unacked.lock();
                *unacked = unacked.split_off(&owned.committed);
            }
        }
    }

    pub fn apply_membership(&mut self, membership: Membership) {
        let (mut kept, mut gained, mut revoking) = (BTreeSet::new(), BTreeMap::new(), BTreeSet::new());
        for assigned in &membership.assignment {
            let topic: Arc<str> = assigned.topic.as_str().into();
            kept.extend(assigned.partitions.iter().map(|partition| (topic.clone(), *partition)));
            gained.extend(assigned.gained.iter().map(|(partition, offset)| ((topic.clone(), *partition), *offset)));
            revoking.extend(assigned.revoking.iter().map(|partition| (topic.clone(), *partition)));
        }
        self.remove_partitions(|key| !kept.contains(key) || gained.contains_key(key));
        self.emit(GroupEvent::Assigned, gained.keys().cloned().collect());
        self.partitions.extend(gained.into_iter().map(|(key, offset)| {
            let ownership = Arc::new(Ownership { ignores_acks: self.is_transactional, ..Ownership::default() });
            let unread = Unread::default();
            (key, OwnedPartition { ownership, committed: offset, next_offset: offset, is_revoking: false, unread })
        }));

        let newly = self.partitions.iter_mut().filter_map(|(key, owned)| {
            let was_revoking = std::mem::replace(&mut owned.is_revoking, revoking.contains(key));
            (owned.is_revoking && !was_revoking).then(|| key.clone())
        });
        let newly = newly.collect();
        self.emit(GroupEvent::Revoking, newly);
        self.events.extend((membership.idle && !self.is_idle).then_some(GroupEvent::Idle));
        self.events.extend(membership.expired.into_iter().map(GroupEvent::Expired));
        (self.cursor, self.is_idle) = (Some(membership.cursor), membership.idle);
    }

    /// Takes in what a poll read from one partition.
    pub fn receive(&mut self, key: &Key, fetched: Fetched) {
        let end = self.end_of(key);
        if let Some(owned) = self.partitions.get_mut(key) {
            owned.unread.push(fetched, end);
        }
    }

    pub fn has_unread(&self) -> bool {
        self.partitions.values().any(|owned| !owned.is_revoking && !owned.unread.is_empty())
    }

    /// Finishes one partition before the next, so that only one batch stays decompressed.
    ///
    /// A batch that cannot be decoded stays, and is the error once there is nothing else to give.
    pub fn hand_out(&mut self, max_records: usize) -> Result<Vec<GroupRecord>> {
        let (mut out, mut bytes, mut failure) = (Vec::new(), 0, None);
        for ((topic, partition), owned) in self.partitions.iter_mut().filter(|(_, owned)| !owned.is_revoking) {
            let mut unacked = owned.ownership.unacked.lock();
            while bytes < POLL_BYTES && out.len() < max_records {
                let next = owned.unread.next_record(&mut owned.next_offset);
                let Ok(Some(record)) = next.map_err(|error| failure = Some(error.at(topic, *partition))) else { break };
                bytes += record.memory();
                unacked.insert(record.offset);
                let consumed = ConsumedRecord { topic: topic.clone(), partition: *partition, record };
                out.push(GroupRecord { consumed, ownership: owned.ownership.clone() });
            }
        }
        failure.filter(|_| out.is_empty()).map_or(Ok(out), Err)
    }

    fn end_of(&self, key: &Key) -> u64 {
        self.ends.as_ref().map_or(u64::MAX, |ends| ends.get(key).copied().unwrap_or(0))
    }

    pub fn has_joined(&self) -> bool {
        self.cursor.is_some() && !self.must_rejoin
    }

    /// Whether the member is in the group, and has read its own partitions as far as it means to.
    pub fn is_at_end(&self) -> bool {
        let is_read = |(key, owned): (&Key, &OwnedPartition)| owned.next_offset >= self.end_of(key);
        self.has_joined() && self.ends.is_some() && self.partitions.iter().all(is_read)
    }

    /// Gives up every partition, and all work in hand.
    pub fn abandon(&mut self) {
        self.must_rejoin = self.cursor.is_some();
        self.remove_partitions(|_| true);
    }

    fn remove_partitions(&mut self, is_gone: impl Fn(&Key) -> bool) {
        let (mut released, mut lost) = (Vec::new(), Vec::new());
        for (key, owned) in self.partitions.extract_if(.., |key, _| is_gone(key)) {
            owned.ownership.is_lost.store(true, Ordering::Relaxed);
            if owned.committed < owned.next_offset { lost.push(key) } else { released.push(key) }
        }
        self.must_abort |= self.is_transactional && !lost.is_empty();
        self.emit(GroupEvent::Released, released);
        self.emit(GroupEvent::Lost, lost);
    }

    fn emit(&mut self, event: fn(Arc<str>, Vec<u32>) -> GroupEvent, keys: Vec<Key>) {
        self.events.extend(by_topic(keys).into_iter().map(|(topic, partitions)| event(topic, partitions)));
    }
}
