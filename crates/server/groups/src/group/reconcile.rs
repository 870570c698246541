//! Changing a polled group's roster.
//!
//! There is no coordinator. Any call reads the roster and then all pages, works out everything that is due, and
//! writes it in one transaction. So fifty members that join at once need a few changes, not fifty.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use wadi_api::{Code, Result, limits};
use wadi_core::concurrently;
use wadi_core::env::Env;
use wadi_core::format::keys;
use wadi_core::store::{Action, TRANSACTION_ITEMS_MAX, Versioned};
use wadi_core::topics::Topic;

use super::assign::assign;
use super::roster::{Knock, Member, Owner, PAGE_PARTITIONS, Page, Pages, Roster, advance};
use crate::Groups;
use crate::cas::Tries;
use crate::start::{live_topic, resolve};

/// The roster and its listing take the other two.
const PAGE_ACTIONS: usize = TRANSACTION_ITEMS_MAX - 2;
/// How often a member looks for new partitions, at the most. In a large group each looks less often.
const SWEEP_MS: i64 = 5_000;
const SWEEP_MS_PER_MEMBER: i64 = 200;
/// Keeps all the members from reacting to one expiry at the same moment.
const JITTER_MS_PER_MEMBER: u64 = 20;
/// For this many tries, a joiner leaves the work to one that knocked earlier.
const POLITE_TRIES: u32 = 6;

type Topics = BTreeMap<String, Option<Arc<Topic>>>;

pub struct Reconciled {
    pub roster: Versioned<Roster>,
    /// When to look again.
    pub sweep_ms: i64,
    /// The places of topics that have grown past what the group can hold.
    pub overgrown: BTreeSet<u8>,
}

/// A roster in the making, with the writes to pages that must go with it.
struct Change<'a> {
    env: &'a Env,
    group: &'a str,
    pages: &'a Pages,
    now_ms: i64,
    next: Roster,
    actions: Vec<Action>,
    /// Something was left out for lack of room in the transaction.
    is_partial: bool,
}

impl Groups {
    /// `joiner` is the id under which the caller has knocked, if it has.
    pub(super) async fn reconcile(&self, group: &str, joiner: Option<u64>) -> Result<Reconciled> {
        let env = self.env();
        let mut tries = Tries::new(env);
        loop {
            let mut roster: Versioned<Roster> = Versioned::read(env, keys::roster(group)).await?;
            if joiner.is_some_and(|id| roster.seat_of(id).is_some()) {
                let sweep_ms = env.now_ms() + *limits::LEASE_MS.start() as i64;
                return Ok(Reconciled { roster, sweep_ms, overgrown: BTreeSet::new() });
            }
            let pages = Pages::read(env, keys::all_pages(group)).await?;
            let now_ms = env.now_ms();
            let mut knocks: Vec<_> = pages.knocks().filter(|(id, ..)| roster.seat_of(*id).is_none()).collect();
            knocks.sort_by_key(|(id, _, knock)| (knock.terms.joined_ms, *id));
            let first = knocks.iter().find(|(_, page, _)| page.expires_ms > now_ms).map(|(id, ..)| *id);
            if joiner.is_some() && first.is_some() && first != joiner && tries.used() < POLITE_TRIES {
                tries.pause().await?;
                continue;
            }

            let next = roster.value.clone();
            let mut change = Change { env, group, pages: &pages, now_ms, next, actions: vec![], is_partial: false };
            change.take_back();
            let topics = self.topics_of(&change.next, knocks.iter().map(|(.., knock)| *knock)).await?;
            let overgrown = self.follow(&mut change.next, &topics).await?;
            for (id, page, knock) in knocks {
                self.admit(&mut change, &topics, id, page, knock).await?;
            }
            let sets = sets(&change.next, &topics);
            assign(&mut change.next, &sets);
            change.grant();

            let sweep_ms = change.sweep_ms();
            let Change { next, mut actions, is_partial, .. } = change;
            if next != *roster {
                actions.extend(advance(&mut roster, env, group, next));
            }
            if tries.write(actions).await? && !is_partial {
                return Ok(Reconciled { roster, sweep_ms, overgrown });
            }
        }
    }

    async fn topics_of<'a>(&self, roster: &'a Roster, knocks: impl Iterator<Item = &'a Knock>) -> Result<Topics> {
        let mut names: BTreeSet<&String> = knocks.flat_map(|knock| &knock.topics).collect();
        // A topic that is new to the group may need the place of a deleted one that nobody subscribes to.
        let needs_room = names.iter().any(|name| roster.place_of(name).is_none());
        let followed = (0..).zip(&roster.topics).filter(|(place, _)| needs_room || roster.is_subscribed(*place));
        names.extend(followed.map(|(_, tracked)| &tracked.name));
        let topics = concurrently(16, names.iter().map(|name| live_topic(&self.log, name))).await;
        names.into_iter().zip(topics).map(|(name, topic)| Ok((name.clone(), topic?))).collect()
    }

    /// Takes in topics that have gone, grown or been replaced. Gives the places of those that no longer fit.
    async fn follow(&self, roster: &mut Roster, topics: &Topics) -> Result<BTreeSet<u8>> {
        for tracked in roster.topics.iter_mut().filter(|tracked| matches!(topics.get(&tracked.name), Some(None))) {
            tracked.partitions.clear();
        }
        let mut overgrown = BTreeSet::new();
        for topic in topics.values().flatten() {
            let Some(place) = roster.place_of(&topic.name) else { continue };
            match self.track(roster, topic, Some(0)).await {
                Err(error) if error.code == Code::TooLarge => drop(overgrown.insert(place)),
                tracked => drop(tracked?),
            }
        }
        Ok(overgrown)
    }

    /// Like [`Roster::track`], but if the group is full, deleted topics give up their places first.
    pub(super) async fn track(&self, roster: &mut Roster, topic: &Topic, fresh: Option<u64>) -> Result<u8> {
        if let Ok(place) = roster.track(topic, fresh) {
            return Ok(place);
        }
        let live = concurrently(16, roster.topics.iter().map(|tracked| live_topic(&self.log, &tracked.name))).await;
        for (place, live) in (0..).zip(live) {
            if live?.is_none() && !roster.is_subscribed(place) {
                roster.topics[usize::from(place)].partitions.clear();
            }
        }
        roster.track(topic, fresh)
    }

    /// Seats a joiner, or deletes its knock. The joiner finds out for itself why it was turned away.
    async fn admit(
        &self,
        change: &mut Change<'_>,
        topics: &Topics,
        id: u64,
        page: &Versioned<Page>,
        knock: &Knock,
    ) -> Result<()> {
        let rival = change.next.named(&knock.terms.name).map(|(seat, member)| (seat, member.clone()));
        // A rival that this very change admits has a write of its own in it.
        let is_rival_new =
            rival.as_ref().is_some_and(|(_, rival)| change.pages.of(rival.id).any(|p| p.knock.is_some()));
        change.is_partial |= is_rival_new;
        if is_rival_new || !change.has_room(1 + rival.as_ref().map_or(0, |(_, rival)| rival.pages.into())) {
            return Ok(());
        }
        let is_welcome = match &rival {
            Some((_, rival)) => rival.terms.joined_ms <= knock.terms.joined_ms,
            None => change.next.members.len() < limits::GROUP_MEMBERS,
        };
        let is_welcome = is_welcome && page.expires_ms > change.now_ms && change.next.classic.is_none();
        let mut next = change.next.clone();
        let track = |name: &String| {
            let topic = topics.get(name)?.as_ref()?;
            Some((next.track(topic, Some(0)).ok()?, topic))
        };
        let Some(places) = knock.topics.iter().map(track).collect::<Option<Vec<_>>>().filter(|_| is_welcome) else {
            change.actions.push(page.delete());
            return Ok(());
        };
        // Where a group starts is fixed before anything is read, so that a crash cannot make `latest` skip.
        for (place, topic) in places.iter().filter(|(place, _)| !change.next.is_subscribed(*place)) {
            let (starts, tracked) =
                (resolve(&self.log, topic, knock.from).await?, &mut next.topics[usize::from(*place)]);
            tracked.metadata.clear();
            for (partition, (bounds, start)) in tracked.partitions.iter_mut().zip(starts) {
                partition.offset = Some(partition.offset.map_or(start, |offset| offset.min(bounds.end_offset)));
            }
        }
        change.next = next;
        if let Some((seat, _)) = rival {
            change.evict(seat);
        }
        let seat = (0..).find(|seat| !change.next.members.contains_key(seat)).expect("members are limited");
        let topics = places.into_iter().map(|(place, _)| place).collect();
        change.next.members.insert(seat, Member { id, terms: knock.terms.clone(), topics, pages: 1 });
        let admitted = Page { expires_ms: change.now_ms + knock.terms.lease_ms, ..Page::default() };
        change.actions.push(page.clone().replace(change.env, admitted));
        Ok(())
    }
}

impl Change<'_> {
    fn has_room(&mut self, actions: usize) -> bool {
        let has_room = self.actions.len() + actions <= PAGE_ACTIONS;
        self.is_partial |= !has_room;
        has_room
    }

    /// Takes back released partitions, and all those of members that have left or fallen silent.
    fn take_back(&mut self) {
        let members = self.next.members.clone();
        for (slot, partition) in self.next.partitions_mut() {
            let Some(owner) = partition.owner else { continue };
            let page = members.get(&owner.seat).and_then(|member| self.pages.get(member.id, owner.page));
            if let Some(page) = page.filter(|page| page.has_released(slot, &owner)) {
                (partition.offset, partition.owner) = (page.offset(slot, &owner).or(partition.offset), None);
            }
        }
        for (seat, member) in members {
            if self.pages.expires_ms(member.id) <= self.now_ms && self.has_room(member.pages.into()) {
                self.evict(seat);
            }
        }
    }

    /// The pages go only if they are as they were read, so no commit is lost and none can follow.
    fn evict(&mut self, seat: u16) {
        let Some(member) = self.next.members.remove(&seat) else { return };
        let page = |number| {
            let absent = || Versioned::absent(keys::page(self.group, member.id, number));
            self.pages.get(member.id, number).cloned().unwrap_or_else(absent)
        };
        let pages: Vec<Versioned<Page>> = (0..member.pages).map(page).collect();
        for (slot, partition) in self.next.partitions_mut() {
            partition.target.take_if(|target| *target == seat);
            if let Some(owner) = partition.owner.take_if(|owner| owner.seat == seat) {
                partition.offset = pages[usize::from(owner.page)].offset(slot, &owner).or(partition.offset);
            }
        }
        self.actions.extend(pages.iter().map(Versioned::delete));
    }

    /// Gives free partitions to their targets, and revokes those that another member holds.
    fn grant(&mut self) {
        let mut filled: BTreeMap<(u16, u8), usize> = BTreeMap::new();
        for owner in self.next.partitions().filter_map(|(_, partition)| partition.owner) {
            *filled.entry((owner.seat, owner.page)).or_default() += 1;
        }
        let (since, mut members) = (self.next.version + 1, std::mem::take(&mut self.next.members));
        for (_, partition) in self.next.partitions_mut() {
            if let Some(owner) = &mut partition.owner {
                let is_revoked = partition.target != Some(owner.seat);
                owner.revoked_ms = is_revoked.then(|| owner.revoked_ms.unwrap_or(self.now_ms));
                continue;
            }
            let Some((seat, member)) = partition.target.and_then(|seat| Some((seat, members.get_mut(&seat)?))) else {
                continue;
            };
            let has_room = |page: &u8| filled.get(&(seat, *page)).is_none_or(|count| *count < PAGE_PARTITIONS);
            // A member's pages must fit the transaction that evicts it.
            let Some(page) = (0..PAGE_ACTIONS as u8 - 1).find(has_room) else { continue };
            if page == member.pages {
                if self.actions.len() == PAGE_ACTIONS {
                    self.is_partial = true;
                    continue;
                }
                let key = keys::page(self.group, member.id, page);
                self.actions.push(Versioned::<Page>::absent(key).replace(self.env, Page::default()));
                member.pages += 1;
            }
            *filled.entry((seat, page)).or_default() += 1;
            partition.owner = Some(Owner { seat, page, since, revoked_ms: None });
        }
        self.next.members = members;
    }

    fn sweep_ms(&self) -> i64 {
        let count = self.next.members.len();
        let routine_ms = self.now_ms + SWEEP_MS.max(SWEEP_MS_PER_MEMBER * count as i64);
        let expiries = self.next.members.values().map(|member| self.pages.expires_ms(member.id));
        let jitter_ms = self.env.random.next_u64() % (JITTER_MS_PER_MEMBER * count.saturating_sub(2) as u64 + 1);
        expiries.fold(routine_ms, i64::min) + jitter_ms as i64
    }
}

/// The co-partitioned set of each topic that is in one, by its place in the roster.
fn sets(roster: &Roster, topics: &Topics) -> BTreeMap<u8, String> {
    let set = |topic: &Arc<Topic>| Some((roster.place_of(&topic.name)?, topic.config.copartition.clone()?));
    topics.values().flatten().filter_map(set).collect()
}
