//! The way back from a key to what it belongs to.

use super::{MAINTAIN, PROGRESS, SEGMENT_PREFIX, STATE_PREFIX, number_in, segment};
use crate::format::WalId;
use crate::format::{JournalId, SegmentId, TopicId};
use crate::store::Key;

fn parse_journal(text: &str) -> Option<JournalId> {
    let (topic, index) = text.split_once('.')?;
    Some(JournalId { topic: topic.parse().ok()?, index: index.parse().ok()? })
}

pub fn parse_segment(key: &str) -> Option<(JournalId, SegmentId)> {
    let (journal, name) = key.strip_prefix(SEGMENT_PREFIX)?.split_once('/')?;
    let (journal, (time, random)) = (parse_journal(journal)?, name.split_once('-')?);
    let id = SegmentId { time_ms: time.parse().ok()?, random: u64::from_str_radix(random, 16).ok()? };
    (segment(journal, id) == key).then_some((journal, id))
}

/// The journal and slot of a checkpoint's state object, or of its spare.
pub fn parse_state(key: &str) -> Option<(JournalId, u64)> {
    let (journal, slot) = key.strip_prefix(STATE_PREFIX)?.split_once('/')?;
    let slot = slot.strip_suffix(super::SPARE).unwrap_or(slot);
    Some((parse_journal(journal)?, u64::from_str_radix(slot, 16).ok()?))
}

/// Keeps a WAL object that a merge could not read, for the run that names it.
#[derive(Clone, Copy, Debug)]
pub struct Hold {
    pub object: WalId,
    pub journal: JournalId,
    pub partition: u32,
    pub last_offset: u64,
}

pub fn parse_hold(key: &Key) -> Option<Hold> {
    let mut parts = key.sk.split('#');
    let (object, journal) = (WalId::from_key(parts.next()?)?, parse_journal(parts.next()?)?);
    Some(Hold { object, journal, partition: parts.next()?.parse().ok()?, last_offset: parts.next()?.parse().ok()? })
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Head,
    Slot(u64),
    Checkpoint(u64),
    TrimGuard,
    Index(u32),
    Time(u32),
    Progress,
    Manifest,
    SegmentGcTask,
    Compaction,
    Hold,
}

/// The journal that an item belongs to. For an index or time item, that is its topic's first.
pub fn classify(key: &Key) -> Option<(JournalId, Kind)> {
    if key.pk == MAINTAIN {
        return Some((parse_journal(key.sk.strip_prefix(PROGRESS)?)?, Kind::Progress));
    }
    if key.pk == super::HOLDS {
        return Some((parse_hold(key)?.journal, Kind::Hold));
    }
    let mut parts = key.pk.split('#');
    let (name, owner) = (parts.next()?, parts.next()?);
    let kind = match name {
        "head" => Kind::Head,
        "slot" => Kind::Slot(number_in(key)?),
        "checkpoint" => Kind::Checkpoint(number_in(key)?),
        "fence" => Kind::TrimGuard,
        "maintain-manifest" => Kind::Manifest,
        "maintain-review" => Kind::SegmentGcTask,
        "maintain-compaction" => Kind::Compaction,
        "index" | "time" => {
            let (topic, partition): (TopicId, u32) = (owner.parse().ok()?, parts.next()?.parse().ok()?);
            let kind = if name == "index" { Kind::Index(partition) } else { Kind::Time(partition) };
            return Some((JournalId { topic, index: 0 }, kind));
        }
        _ => return None,
    };
    Some((parse_journal(owner)?, kind))
}
