//! The one call that joins, heartbeats, commits and fetches.

use std::collections::{BTreeMap, BTreeSet};

use wadi_api::batch::crc32c;
use wadi_api::fetch::PartitionReply;
use wadi_api::group::{Assigned, Membership, Offset, Poll};
use wadi_api::topic::check_name;
use wadi_api::{Error, Result, limits};

use super::commit::{check_member_offsets, check_unconditional};
use super::cursor::{Ahead, Cursor};
use super::read::Read;
use super::roster::{Slot, no_room};
use super::seat::{Seat, delivered, fenced};
use crate::cas::Tries;
use crate::{Groups, check_lease};

/// The outcome of a poll. Its cursor is made last, so that it never passes a record that the reply leaves out.
pub struct Polled {
    /// Those with records or an error. A caller that cuts one short lowers its `next_offset`.
    pub partitions: Vec<PartitionReply>,
    membership: Membership,
    cursor: Cursor,
    /// For each of `partitions`, its slot and its committed offset.
    slots: Vec<(Slot, u64)>,
}

impl Polled {
    /// Lowers the next offsets to cover at most `records`. Batches stay whole, so a reader stops at `next_offset`.
    pub fn limit_records(&mut self, records: usize) {
        let mut left = records as u64;
        for fetched in self.partitions.iter_mut().flat_map(|reply| &mut reply.result) {
            let Some(first) = fetched.batches.first().map(|batch| batch.base_offset().max(fetched.offset)) else {
                continue;
            };
            fetched.next_offset = fetched.next_offset.min(first.saturating_add(left));
            left -= fetched.next_offset.saturating_sub(first);
            let next_offset = fetched.next_offset;
            fetched.batches.retain(|batch| batch.base_offset().max(first) < next_offset);
        }
    }

    pub fn membership(&self) -> Membership {
        let mut cursor = self.cursor.clone();
        for (reply, (slot, committed)) in self.partitions.iter().zip(&self.slots) {
            if let Some(fetched) = reply.result.as_ref().ok().filter(|fetched| fetched.next_offset > *committed) {
                cursor.ahead.insert(*slot, Ahead { committed: *committed, next_offset: fetched.next_offset });
            }
        }
        Membership { cursor: cursor.encode(), ..self.membership.clone() }
    }
}

impl Groups {
    pub async fn poll(&self, group: &str, poll: &Poll) -> Result<Polled> {
        check(group, poll)?;
        self.log.in_time(Box::pin(self.poll_now(group, poll))).await
    }

    async fn poll_now(&self, group: &str, poll: &Poll) -> Result<Polled> {
        let env = self.env();
        let started_ms = env.now_ms();
        let (mut cursor, mut seat, mut membership) = self.check_in(group, poll).await?;
        // The lease was renewed on the way in, and most of it must be left for the work.
        let wait_ms = (poll.wait_ms.min(limits::WAIT_MS) as i64).min(seat.member.terms.lease_ms / 3);
        let mut tries = Tries::new(env);
        loop {
            seat = self.sweep(group, &mut cursor, seat, poll).await?;
            let Some(read) = self.read(&seat, cursor.turn, poll).await? else {
                cursor.sweep_ms = 0;
                tries.pause().await?;
                continue;
            };
            let told = describe(&seat, &mut membership);
            if membership.missing.len() == seat.member.topics.len() && !seat.is_gone() {
                return Err(Error::unknown_topic(&membership.missing[0]));
            }
            let has_news = poll.commit.is_some() && told != cursor.told;
            let is_over = !env.within(started_ms, wait_ms) || poll.max_records == Some(0) || seat.is_gone();
            if !read.partitions.is_empty() || has_news || is_over {
                membership.lease_ms = (seat.expires_ms - env.now_ms()).max(0) as u64;
                cursor.told = told;
                return Ok(finish(&seat, cursor, membership, read));
            }
            self.wait(group, &seat, (started_ms + wait_ms).min(cursor.sweep_ms)).await;
            seat = self.look_again(group, &cursor, seat, poll).await?;
        }
    }

    /// Commits, releases and renews in one write, after joining if need be.
    async fn check_in(&self, group: &str, poll: &Poll) -> Result<(Cursor, Seat, Membership)> {
        let mut follows = None;
        if let Some(cursor) = poll.cursor.as_deref().filter(|cursor| !cursor.is_empty()) {
            let cursor = Cursor::decode(group, cursor)?;
            let act = |seat: &mut Seat| {
                check_topics(seat, poll)?;
                let refused: Vec<Offset> = match &poll.commit {
                    Some(offsets) => seat.commit(offsets)?,
                    None => seat.commit(&delivered(&seat.roster, &cursor))?,
                };
                seat.release(&named(seat, poll), self.env().now_ms());
                seat.renew(self.env().now_ms());
                Ok(refused)
            };
            if let Some((seat, refused)) = self.update_seat(group, &cursor, act).await? {
                return Ok((cursor, seat, Membership { refused, ..Membership::default() }));
            }
            // A member that manages its own commits has work in hand that it must first know to be void.
            if poll.commit.is_some() {
                return Err(fenced(group));
            }
            follows = Some(cursor.member);
        }
        let cursor = self.join(group, poll, follows).await?;
        let seat = self.seat(group, &cursor).await?;
        let seat = seat.ok_or_else(|| Error::unavailable("the member was fenced as it joined"))?;
        Ok((cursor, seat, Membership { rejoined: follows.is_some(), ..Membership::default() }))
    }

    /// Brings the roster up to date, if that is due.
    async fn sweep(&self, group: &str, cursor: &mut Cursor, mut seat: Seat, poll: &Poll) -> Result<Seat> {
        if seat.member.topics.iter().all(|place| seat.roster.topic((*place, 0)).partitions.is_empty()) {
            cursor.sweep_ms = 0;
        }
        // A sweep can revoke partitions, and releasing those calls for another.
        for _ in 0..2 {
            if self.env().now_ms() >= cursor.sweep_ms || seat.held.values().any(|held| held.is_released) {
                let reconciled = self.reconcile(group, None).await?;
                // Reading on would leave the new partitions unread, and nobody would know.
                if let Some(place) = reconciled.overgrown.intersection(&seat.member.topics).next() {
                    return Err(no_room(&seat.roster.topic((*place, 0)).name));
                }
                cursor.sweep_ms = reconciled.sweep_ms;
                if reconciled.roster.version != seat.roster.version {
                    seat = self.look_again(group, cursor, seat, poll).await?;
                }
            }
        }
        Ok(seat)
    }

    async fn look_again(&self, group: &str, cursor: &Cursor, seat: Seat, poll: &Poll) -> Result<Seat> {
        let release = |seat: &mut Seat| {
            seat.release(&named(seat, poll), self.env().now_ms());
            Ok(())
        };
        Ok(self.update_seat(group, cursor, release).await?.map_or_else(|| seat.emptied(), |(seat, ())| seat))
    }
}

fn check(group: &str, poll: &Poll) -> Result<()> {
    check_name("group", group)?;
    if !(1..=limits::GROUP_TOPICS).contains(&poll.topics.len()) {
        return Err(Error::invalid(format!("topics must name 1 to {} topics", limits::GROUP_TOPICS)));
    }
    poll.topics.iter().try_for_each(|topic| check_name("topic", topic))?;
    poll.member.iter().try_for_each(|member| check_name("member", member))?;
    poll.lease_ms.map(|ms| check_lease("lease_ms", ms)).transpose()?;
    check_unconditional(poll.commit.as_deref())?;
    check_member_offsets(poll.commit.as_deref())
}

/// Access is checked against the request's topics, so a member must be given no others.
fn check_topics(seat: &Seat, poll: &Poll) -> Result<()> {
    let places: Option<BTreeSet<u8>> = poll.topics.iter().map(|topic| seat.roster.place_of(topic)).collect();
    if places.as_ref() != Some(&seat.member.topics) {
        return Err(Error::invalid("topics differs from what this member joined with; leave, and join again"));
    }
    Ok(())
}

fn named(seat: &Seat, poll: &Poll) -> BTreeSet<Slot> {
    let all = poll.release.iter().flat_map(|named| named.partitions.iter().map(move |number| (&named.topic, *number)));
    all.filter_map(|(topic, partition)| seat.roster.slot(topic, partition)).collect()
}

/// Fills in the member's standing, and gives a checksum of it.
fn describe(seat: &Seat, membership: &mut Membership) -> u32 {
    let (mut topics, mut summary) = (BTreeMap::<u8, Assigned>::new(), Vec::new());
    for (slot, held) in seat.owned() {
        let blank = || Assigned { topic: seat.roster.topic(slot).name.clone(), ..Assigned::default() };
        let (assigned, partition) = (topics.entry(slot.0).or_insert_with(blank), u32::from(slot.1));
        assigned.partitions.push(partition);
        assigned.revoking.extend(held.owner.revoked_ms.map(|_| partition));
        assigned.gained.extend(held.is_new.then_some((partition, held.committed)));
        summary.extend([slot.0, u8::from(held.owner.revoked_ms.is_some())]);
        summary.extend(slot.1.to_le_bytes().into_iter().chain(held.owner.since.to_le_bytes()));
    }
    let owns = |slot: &Slot| seat.held.get(slot).is_some_and(|held| !held.is_released);
    let meant = seat.roster.partitions().filter(|(_, partition)| partition.target == Some(seat.number));
    let subscribed = seat.member.topics.iter().map(|place| seat.roster.topic((*place, 0)));
    membership.member.clone_from(&seat.member.terms.name);
    membership.pending = meant.filter(|(slot, _)| !owns(slot) && !seat.is_gone()).count() as u32;
    membership.idle = topics.is_empty() && membership.pending == 0 && !seat.is_gone();
    membership.assignment = topics.into_values().collect();
    membership.missing = subscribed.filter(|topic| topic.partitions.is_empty()).map(|t| t.name.clone()).collect();
    summary.extend([1, u8::from(membership.idle)]);
    crc32c(&summary)
}

fn finish(seat: &Seat, mut cursor: Cursor, membership: Membership, read: Read) -> Polled {
    let ahead = seat.owned().filter(|(_, held)| held.next_offset > held.committed);
    cursor.ahead =
        ahead.map(|(slot, held)| (slot, Ahead { committed: held.committed, next_offset: held.next_offset })).collect();
    (cursor.version, cursor.turn) = (seat.roster.version, read.next_turn);
    let (slots, partitions) =
        read.partitions.into_iter().map(|(slot, reply)| ((slot, seat.held[&slot].committed), reply)).unzip();
    Polled { partitions, membership: Membership { expired: read.expired, ..membership }, cursor, slots }
}
