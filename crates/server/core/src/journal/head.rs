//! A journal's head item: the ticket counter, and marks that only rise.

use wadi_api::{Error, Result};

use super::Journal;
use crate::format::{JournalId, keys, unknown_version};
use crate::store::{Action, Condition, Item, Key, TableError, Update};

const FORMAT: &str = "format";
const FORMAT_VERSION: i64 = 1;
pub(super) const NEXT: &str = "next";
pub(super) const BATCHES: &str = "batches";
pub(super) const SEALED: &str = "sealed";
const WATCHED: &str = "watched";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Head {
    /// Every slot below this has been given out.
    pub next: u64,
    /// At least as many fences, and batches of idempotent producers, as those slots hold.
    pub batches: u64,
    pub sealed: bool,
    pub version: u64,
    pub floor_ms: i64,
    pub merged: u64,
    pub trim: u64,
    /// Until this time, appends wake the topic's triggers.
    pub watched_ms: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mark {
    /// No append routed by older settings gets a ticket.
    Version,
    /// No WAL object of this time or earlier gets a ticket.
    Floor,
    /// Every batch in the slots below this is in the segment index, or is below its partition's start.
    Merged,
    /// The slots and checkpoints below this may go, a grace period after it is raised.
    ///
    /// It is at most the merge point, and has a checkpoint at exactly its slot. A deleted topic needs neither.
    Trim,
}

impl Mark {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Version => "version",
            Self::Floor => "floor",
            Self::Merged => "merged",
            Self::Trim => "trim",
        }
    }
}

impl Head {
    pub(crate) fn create(journal: JournalId) -> Action {
        let zeroed = [Mark::Version, Mark::Floor, Mark::Merged, Mark::Trim].map(Mark::name).into_iter().chain([NEXT]);
        let item = zeroed.fold(Item::default().with(FORMAT, FORMAT_VERSION), |item, name| item.with(name, 0));
        Action::Put(keys::head(journal), item, Condition::Absent)
    }

    pub fn parse(key: &Key, item: &Item) -> Result<Self> {
        let number = |name: &str| {
            let found = item.number(name).filter(|number| *number >= 0);
            found.ok_or_else(|| Error::damaged(key, format_args!("it has no {name}")))
        };
        match number(FORMAT)? {
            FORMAT_VERSION => Ok(Self {
                next: number(NEXT)? as u64,
                batches: item.number(BATCHES).unwrap_or(0) as u64,
                sealed: item.number(SEALED).is_some(),
                version: number(Mark::Version.name())? as u64,
                floor_ms: number(Mark::Floor.name())?,
                merged: number(Mark::Merged.name())? as u64,
                trim: number(Mark::Trim.name())? as u64,
                watched_ms: item.number(WATCHED).unwrap_or(0),
            }),
            other => Err(unknown_version(key, other)),
        }
    }

    /// The later of two readings, whichever order they arrived in.
    pub(super) fn or_later(self, other: Self) -> Self {
        Self {
            next: self.next.max(other.next),
            batches: self.batches.max(other.batches),
            sealed: self.sealed || other.sealed,
            version: self.version.max(other.version),
            floor_ms: self.floor_ms.max(other.floor_ms),
            merged: self.merged.max(other.merged),
            trim: self.trim.max(other.trim),
            watched_ms: self.watched_ms.max(other.watched_ms),
        }
    }
}

impl Journal {
    /// `None` once a deleted topic's data is gone.
    pub async fn read_head(&self) -> Result<Option<Head>> {
        let sent_ms = self.env.now_ms();
        let item = self.env.get_item(&keys::head(self.id)).await?;
        self.note_head(item.as_ref(), sent_ms)
    }

    /// Raises a mark to at least `value`, and gives the head as it was once that held.
    pub async fn raise(&self, mark: Mark, value: i64) -> Result<Option<Head>> {
        self.set(mark.name(), value, Condition::Below(mark.name(), value)).await
    }

    /// Makes every append with a later ticket than the given head's wake the topic's triggers.
    ///
    /// The mark lapses by itself, so deleting one trigger never has to agree with making another.
    pub async fn watch(&self, until_ms: i64) -> Result<Option<Head>> {
        self.set(WATCHED, until_ms, Condition::Exists).await
    }

    async fn set(&self, name: &'static str, value: i64, when: Condition) -> Result<Option<Head>> {
        let (key, sent_ms) = (keys::head(self.id), self.env.now_ms());
        match self.env.update_item(&key, Update::default().set(name, value), when).await {
            Ok(item) | Err(TableError::ConditionFailed(Some(item))) => self.note_head(Some(&item), sent_ms),
            Err(TableError::ConditionFailed(None)) => self.read_head().await,
            Err(error) => Err(error.into()),
        }
    }

    /// `sent_ms` is from before the call, so that a pause can only make the reading look older than it is.
    pub(super) fn note_head(&self, item: Option<&Item>, sent_ms: i64) -> Result<Option<Head>> {
        let head = item.map(|item| Head::parse(&keys::head(self.id), item)).transpose()?;
        self.tail.lock().note_head(head, sent_ms, self.env.now_ms());
        Ok(head)
    }

    /// The head, recent enough that no slot at or above its trim point can have been deleted yet.
    ///
    /// Call it after touching slots: a deleted slot looks empty, and a stalled writer may have filled it again.
    pub(super) async fn fresh_head(&self) -> Result<Option<Head>> {
        let fresh_ms = (self.options.grace_ms / 4).min(15_000);
        let known = self.tail.lock().head_since(|read_ms| self.env.within(read_ms, fresh_ms));
        match known {
            Some(head) => Ok(Some(head)),
            None => self.read_head().await,
        }
    }
}
