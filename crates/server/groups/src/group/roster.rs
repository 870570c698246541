//! What is stored of a polled group: its roster, and its members' pages.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use wadi_api::group::{Partitions, Start};
use wadi_api::{Error, Result, limits};
use wadi_core::env::Env;
use wadi_core::format::{Stored, TopicId, keys};
use wadi_core::store::{Action, Condition, Item, Key, Query, Versioned};
use wadi_core::topics::Topic;

/// A full page fits two write units, with the longest group name and the largest offsets.
pub const PAGE_PARTITIONS: usize = 128;

/// A topic's place in the roster, and a partition of it.
pub type Slot = (u8, u16);

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Roster {
    /// Rises with every change.
    pub version: u64,
    /// A topic keeps its place for as long as a member subscribes to it.
    pub topics: Vec<Tracked>,
    /// By seat number.
    pub members: BTreeMap<u16, Member>,
    /// The generation, while the group has classic members. It then has no others.
    pub classic: Option<i32>,
}

impl Stored for Roster {
    const VERSION: u8 = 1;
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tracked {
    pub name: String,
    pub id: TopicId,
    /// Empty once the topic is known to be deleted.
    pub partitions: Vec<Partition>,
    pub metadata: BTreeMap<u16, String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Partition {
    /// The committed offset, unless the owner's page has a later one.
    pub offset: Option<u64>,
    pub owner: Option<Owner>,
    /// The seat that should own it.
    pub target: Option<u16>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Owner {
    pub seat: u16,
    pub page: u8,
    /// The roster version that granted it. What a page or a cursor says from before then is void.
    pub since: u64,
    /// When it was revoked.
    pub revoked_ms: Option<i64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    pub id: u64,
    pub terms: Terms,
    pub topics: BTreeSet<u8>,
    pub pages: u8,
}

/// What a member joined with.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Terms {
    pub name: String,
    pub lease_ms: i64,
    pub together: bool,
    pub joined_ms: i64,
    /// The fenced member that this one carries on from.
    pub follows: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Page {
    /// The roster version that it was written under.
    pub version: u64,
    /// A member lasts as long as its longest-lived page.
    pub expires_ms: i64,
    pub left: bool,
    /// Set until the member is admitted. No commit ever replaces such a page.
    pub knock: Option<Knock>,
    pub offsets: BTreeMap<Slot, u64>,
    /// Their offsets are final, and wait to be moved to the roster.
    pub released: BTreeSet<Slot>,
}

impl Stored for Page {
    const VERSION: u8 = 1;
}

/// A request to join. Whoever next changes the roster admits all that are waiting.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Knock {
    pub terms: Terms,
    pub topics: BTreeSet<String>,
    pub from: Start,
}

impl Page {
    /// Whether what the page says of a partition concerns this grant of it.
    pub fn speaks_for(&self, owner: &Owner) -> bool {
        owner.since <= self.version
    }

    pub fn offset(&self, slot: Slot, owner: &Owner) -> Option<u64> {
        self.offsets.get(&slot).copied().filter(|_| self.speaks_for(owner))
    }

    pub fn has_released(&self, slot: Slot, owner: &Owner) -> bool {
        self.speaks_for(owner) && self.released.contains(&slot)
    }
}

impl Roster {
    pub fn partitions(&self) -> impl Iterator<Item = (Slot, &Partition)> {
        (0..).zip(&self.topics).flat_map(|(topic, tracked)| {
            (0..).zip(&tracked.partitions).map(move |(partition, state)| ((topic, partition), state))
        })
    }

    pub fn partitions_mut(&mut self) -> impl Iterator<Item = (Slot, &mut Partition)> {
        (0..).zip(&mut self.topics).flat_map(|(topic, tracked)| {
            (0..).zip(&mut tracked.partitions).map(move |(partition, state)| ((topic, partition), state))
        })
    }

    pub fn topic(&self, slot: Slot) -> &Tracked {
        &self.topics[usize::from(slot.0)]
    }

    pub fn place_of(&self, topic: &str) -> Option<u8> {
        self.topics.iter().position(|tracked| tracked.name == topic).map(|place| place as u8)
    }

    pub fn slot(&self, topic: &str, partition: u32) -> Option<Slot> {
        Some((self.place_of(topic)?, partition.try_into().ok()?))
    }

    pub fn seat_of(&self, id: u64) -> Option<u16> {
        self.members.iter().find(|(_, member)| member.id == id).map(|(seat, _)| *seat)
    }

    pub fn named(&self, name: &str) -> Option<(u16, &Member)> {
        self.members.iter().find(|(_, member)| member.terms.name == name).map(|(seat, member)| (*seat, member))
    }

    pub fn is_subscribed(&self, place: u8) -> bool {
        self.members.values().any(|member| member.topics.contains(&place))
    }

    pub fn forget(&mut self, Partitions { topic, partitions }: &Partitions) {
        let Some(tracked) = self.topics.iter_mut().find(|tracked| tracked.name == *topic) else { return };
        for number in partitions {
            let Some(partition) = tracked.partitions.get_mut(*number as usize) else { continue };
            partition.offset = None;
            tracked.metadata.remove(&(*number as u16));
        }
    }

    /// Brings the roster up to date with a topic, and gives its place.
    ///
    /// `fresh` is the offset of partitions that a known topic has gained, or that replace those of a deleted one.
    pub fn track(&mut self, topic: &Topic, fresh: Option<u64>) -> Result<u8> {
        let count = topic.config.partitions as usize;
        let blank = Tracked { name: topic.name.clone(), id: topic.id, partitions: vec![], metadata: BTreeMap::new() };
        let others = self.topics.iter().filter(|tracked| tracked.name != topic.name);
        if others.map(|tracked| tracked.partitions.len()).sum::<usize>() + count > limits::GROUP_PARTITIONS {
            return Err(no_room(&topic.name));
        }
        let (place, offset) = match self.place_of(&topic.name) {
            Some(place) => (place, fresh),
            None => (self.make_room(blank.clone())?, None),
        };
        let tracked = &mut self.topics[usize::from(place)];
        if tracked.id != topic.id {
            *tracked = blank;
        }
        if tracked.partitions.len() < count {
            tracked.partitions.resize(count, Partition { offset, ..Partition::default() });
        }
        Ok(place)
    }

    fn make_room(&mut self, tracked: Tracked) -> Result<u8> {
        let is_free = |place: &u8| self.topic((*place, 0)).partitions.is_empty() && !self.is_subscribed(*place);
        let free = (0..self.topics.len() as u8).find(is_free);
        if free.is_none() && self.topics.len() >= limits::GROUP_TOPICS {
            return Err(no_room(&tracked.name));
        }
        match free {
            Some(place) => self.topics[usize::from(place)] = tracked,
            None => self.topics.push(tracked),
        }
        Ok(free.unwrap_or(self.topics.len() as u8 - 1))
    }
}

pub fn no_room(topic: &str) -> Error {
    let (topics, partitions) = (limits::GROUP_TOPICS, limits::GROUP_PARTITIONS);
    Error::too_large(format!(
        "the group has no room for topic {topic:?}: it may have {topics} topics, with {partitions} partitions in all"
    ))
}

/// The writes that make `next` the roster's next version.
pub fn advance(roster: &mut Versioned<Roster>, env: &Env, group: &str, next: Roster) -> Vec<Action> {
    let listing = (!roster.exists()).then(|| Action::Put(keys::group_name(group), Item::default(), Condition::Always));
    [roster.replace(env, Roster { version: roster.version + 1, ..next })].into_iter().chain(listing).collect()
}

/// Pages by member id and number.
pub struct Pages(BTreeMap<(u64, u8), Versioned<Page>>);

impl Pages {
    pub async fn read(env: &Env, query: Query) -> Result<Self> {
        let parse = |(key, item): (Key, Item)| {
            let number = u128::from_str_radix(&key.sk, 16).map_err(|error| Error::damaged(&key, error))?;
            Ok((((number >> 8) as u64, number as u8), Versioned::parse(key, Some(&item))?))
        };
        env.query_items(query).await?.into_iter().map(parse).collect::<Result<_>>().map(Self)
    }

    pub fn get(&self, id: u64, page: u8) -> Option<&Versioned<Page>> {
        self.0.get(&(id, page))
    }

    pub fn of(&self, id: u64) -> impl Iterator<Item = &Versioned<Page>> {
        self.0.range((id, 0)..=(id, u8::MAX)).map(|(_, page)| page)
    }

    pub fn knocks(&self) -> impl Iterator<Item = (u64, &Versioned<Page>, &Knock)> {
        self.0.iter().filter_map(|((id, _), page)| Some((*id, page, page.knock.as_ref()?)))
    }

    /// When a member's lease ends. One that has left has none.
    pub fn expires_ms(&self, id: u64) -> i64 {
        let has_left = self.of(id).any(|page| page.left);
        self.of(id).map(|page| page.expires_ms).max().filter(|_| !has_left).unwrap_or(0)
    }

    /// Whether these are the member's pages as of the roster, and not those of an earlier or later one.
    pub fn agree(&self, roster: &Roster, member: &Member) -> bool {
        let fits = |page: &Versioned<Page>| page.knock.is_none() && page.version <= roster.version;
        (0..member.pages).all(|page| self.get(member.id, page).is_some_and(fits))
    }

    pub fn committed(&self, roster: &Roster, slot: Slot, partition: &Partition) -> Option<u64> {
        let paged = |owner: Owner| self.get(roster.members.get(&owner.seat)?.id, owner.page)?.offset(slot, &owner);
        partition.owner.and_then(paged).or(partition.offset)
    }
}
