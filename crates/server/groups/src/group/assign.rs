//! Which member should own which partition: as even as can be, moving as few as it can.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::roster::Roster;

/// Topics whose equally numbered partitions stay together. Often it is just one.
struct Bundle {
    topics: Vec<usize>,
    /// For each member that subscribes, its partition numbers. The last is the first to go.
    held: BTreeMap<u16, Vec<usize>>,
}

impl Bundle {
    fn lightest(&self, loads: &BTreeMap<u16, usize>) -> Option<u16> {
        self.held.iter().min_by_key(|(member, held)| (loads[*member], held.len())).map(|(member, _)| *member)
    }

    fn give(&mut self, member: u16, partition: usize, loads: &mut BTreeMap<u16, usize>) {
        self.held.entry(member).or_default().push(partition);
        *loads.entry(member).or_default() += self.topics.len();
    }
}

/// Sets every partition's target. `sets` names, by topic index, the co-partitioned set of each topic that is in one.
pub fn assign(roster: &mut Roster, sets: &BTreeMap<u8, String>) {
    let mut loads: BTreeMap<u16, usize> = roster.members.keys().map(|member| (*member, 0)).collect();
    let mut bundles = bundles(roster, sets);
    let mut homeless = Vec::new();
    for (index, bundle) in bundles.iter_mut().enumerate() {
        let partitions = &roster.topics[bundle.topics[0]].partitions;
        for (number, partition) in partitions.iter().enumerate() {
            match partition.target.filter(|member| bundle.held.contains_key(member)) {
                Some(member) => bundle.give(member, number, &mut loads),
                None => homeless.push((index, number)),
            }
        }
        // What a member does not own yet is free to move. After that its last pages empty first.
        for (member, held) in &mut bundle.held {
            let owner = |number: usize| partitions[number].owner.filter(|owner| owner.member_index == *member);
            held.sort_by_key(|number| owner(*number).map_or(u8::MAX, |owner| owner.page));
        }
    }
    for (index, number) in homeless {
        if let Some(member) = bundles[index].lightest(&loads) {
            bundles[index].give(member, number, &mut loads);
        }
    }
    while let Some((index, from, to)) = next_move(&bundles, &loads) {
        let bundle = &mut bundles[index];
        let number = bundle.held.entry(from).or_default().pop().expect("a move starts from a member that holds some");
        *loads.entry(from).or_default() -= bundle.topics.len();
        bundle.give(to, number, &mut loads);
    }

    roster.partitions_mut().for_each(|(_, partition)| partition.target = None);
    for bundle in &bundles {
        for (member, held) in &bundle.held {
            for topic in &bundle.topics {
                held.iter().for_each(|number| roster.topics[*topic].partitions[*number].target = Some(*member));
            }
        }
    }
}

fn bundles(roster: &Roster, sets: &BTreeMap<u8, String>) -> Vec<Bundle> {
    let together = roster.members.values().any(|member| member.settings.together);
    let mut kinds: BTreeMap<_, Vec<usize>> = BTreeMap::new();
    for (topic, tracked) in (0..).zip(&roster.topics) {
        let subscribers = roster.members.iter().filter(|(_, member)| member.topics.contains(&topic));
        let members: Vec<u16> = subscribers.map(|(member, _)| *member).collect();
        let set = (!together).then(|| sets.get(&topic).ok_or(topic));
        kinds.entry((members.len(), members, tracked.partitions.len(), set)).or_default().push(topic.into());
    }
    let bundle = |((_, members, ..), topics): ((_, Vec<u16>, _, _), _)| Bundle {
        topics,
        held: members.into_iter().map(|member| (member, Vec::new())).collect(),
    };
    kinds.into_iter().map(bundle).collect()
}

/// A move from the heaviest member that has one to make. Each lowers the sum of squared loads, so they end.
fn next_move(bundles: &[Bundle], loads: &BTreeMap<u16, usize>) -> Option<(usize, u16, u16)> {
    let moves = bundles.iter().enumerate().flat_map(|(index, bundle)| {
        let lightest = bundle.lightest(loads);
        bundle.held.iter().filter_map(move |(from, held)| {
            let to = lightest?;
            let helps = !held.is_empty() && loads[from] > loads[&to] + bundle.topics.len();
            // Among a member's topics, the one of which it has most more than the taker.
            let surplus = held.len() as isize - bundle.held[&to].len() as isize;
            helps.then(|| ((loads[from], surplus, Reverse(index)), (index, *from, to)))
        })
    });
    moves.max().map(|(_, step)| step)
}
