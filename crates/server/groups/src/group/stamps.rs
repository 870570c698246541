//! When each offset at rest last changed, so that a late copy of a commit or a reset cannot undo a newer one.
//!
//! Stamps are an attribute beside the roster, and hold for one version of it. A writer that knows nothing of them
//! drops them, and then every partition counts as just changed.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use wadi_api::{Code, Error, Result};
use wadi_core::format::{BODY, Stored};
use wadi_core::store::{Item, Key};

use super::roster::Roster;

const STAMPS: &str = "s";

/// The topics and partitions that a request sets or forgets.
pub type Named<'a> = BTreeSet<(&'a str, u32)>;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamps {
    version: u64,
    /// By topic index and partition: for at least how many versions the offset has stood.
    ages: Vec<Vec<u16>>,
}

impl Stored for Stamps {}

impl Stored for Roster {
    fn to_item(&self) -> Item {
        let item = Item::default().with(BODY, self.seal());
        if self.stamps.version == self.version { item.with(STAMPS, self.stamps.seal()) } else { item }
    }

    fn from_item(key: &Key, item: &Item) -> Result<Self> {
        let roster = Self::open(item.bytes(BODY).ok_or_else(|| Error::damaged(key, "it has no body"))?, key)?;
        let stamps = item.bytes(STAMPS).and_then(|bytes| Stamps::open(bytes, key).ok());
        Ok(Self { stamps: stamps.unwrap_or_default(), ..roster })
    }
}

impl Roster {
    fn ages(&self, topic: &str) -> &[u16] {
        let topic_index = self.topic_index(topic).filter(|_| self.stamps.version == self.version);
        topic_index.and_then(|index| self.stamps.ages.get(usize::from(index))).map_or(&[], Vec::as_slice)
    }

    /// Fails unless these partitions are as they were at version `seen`.
    pub fn check_unchanged(&self, named: &Named, seen: Option<u64>) -> Result<()> {
        let Some(seen) = seen else { return Ok(()) };
        let has_stood = |(topic, partition): &(&str, u32)| {
            let age = self.ages(topic).get(*partition as usize).copied().unwrap_or(0);
            self.version.checked_sub(seen).is_some_and(|since| since <= age.into())
        };
        if named.iter().all(has_stood) {
            return Ok(());
        }
        let detail = format!("these offsets may have changed since version {seen}; the group is at {}", self.version);
        Err(Error::new(Code::OffsetMismatch, detail))
    }

    /// Stamps `next`, which will follow this roster and differs from it only in the named offsets.
    pub fn stamp(&self, next: &mut Self, named: &Named) {
        let ages = next.topics.iter().map(|tracked| {
            let before = self.ages(&tracked.name);
            let age = |partition: usize| match named.contains(&(&tracked.name, partition as u32)) {
                true => 0,
                false => before.get(partition).map_or(1, |age| age.saturating_add(1)),
            };
            (0..tracked.partitions.len()).map(age).collect()
        });
        next.stamps = Stamps { version: self.version + 1, ages: ages.collect() };
    }
}
