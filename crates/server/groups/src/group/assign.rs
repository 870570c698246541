//! Which member should own which partition: as even as can be, moving as few as it can.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::roster::Roster;

/// Topics whose equally numbered partitions stay together. Often it is just one.
struct Bundle {
    places: Vec<usize>,
    /// For each seat that subscribes, its partition numbers. The last is the first to go.
    held: BTreeMap<u16, Vec<usize>>,
}

impl Bundle {
    fn lightest(&self, loads: &BTreeMap<u16, usize>) -> Option<u16> {
        self.held.iter().min_by_key(|(seat, held)| (loads[*seat], held.len())).map(|(seat, _)| *seat)
    }

    fn give(&mut self, seat: u16, partition: usize, loads: &mut BTreeMap<u16, usize>) {
        self.held.entry(seat).or_default().push(partition);
        *loads.entry(seat).or_default() += self.places.len();
    }
}

/// Sets every partition's target. `sets` names, by place, the co-partitioned set of each topic that is in one.
pub fn assign(roster: &mut Roster, sets: &BTreeMap<u8, String>) {
    let mut loads: BTreeMap<u16, usize> = roster.members.keys().map(|seat| (*seat, 0)).collect();
    let mut bundles = bundles(roster, sets);
    let mut homeless = Vec::new();
    for (index, bundle) in bundles.iter_mut().enumerate() {
        let partitions = &roster.topics[bundle.places[0]].partitions;
        for (number, partition) in partitions.iter().enumerate() {
            match partition.target.filter(|seat| bundle.held.contains_key(seat)) {
                Some(seat) => bundle.give(seat, number, &mut loads),
                None => homeless.push((index, number)),
            }
        }
        // What a member does not own yet is free to move. After that its last pages empty first.
        for (seat, held) in &mut bundle.held {
            let owner = |number: usize| partitions[number].owner.filter(|owner| owner.seat == *seat);
            held.sort_by_key(|number| owner(*number).map_or(u8::MAX, |owner| owner.page));
        }
    }
    for (index, number) in homeless {
        if let Some(seat) = bundles[index].lightest(&loads) {
            bundles[index].give(seat, number, &mut loads);
        }
    }
    while let Some((index, from, to)) = next_move(&bundles, &loads) {
        let bundle = &mut bundles[index];
        let number = bundle.held.entry(from).or_default().pop().expect("a move starts from a member that holds some");
        *loads.entry(from).or_default() -= bundle.places.len();
        bundle.give(to, number, &mut loads);
    }

    roster.partitions_mut().for_each(|(_, partition)| partition.target = None);
    for bundle in &bundles {
        for (seat, number) in bundle.held.iter().flat_map(|(seat, held)| held.iter().map(move |number| (seat, number)))
        {
            bundle.places.iter().for_each(|place| roster.topics[*place].partitions[*number].target = Some(*seat));
        }
    }
}

fn bundles(roster: &Roster, sets: &BTreeMap<u8, String>) -> Vec<Bundle> {
    let together = roster.members.values().any(|member| member.terms.together);
    let mut kinds: BTreeMap<_, Vec<usize>> = BTreeMap::new();
    for (place, tracked) in (0..).zip(&roster.topics) {
        let subscribers = roster.members.iter().filter(|(_, member)| member.topics.contains(&place));
        let seats: Vec<u16> = subscribers.map(|(seat, _)| *seat).collect();
        let set = (!together).then(|| sets.get(&place).ok_or(place));
        kinds.entry((seats.len(), seats, tracked.partitions.len(), set)).or_default().push(place.into());
    }
    let bundle = |((_, seats, ..), places): ((_, Vec<u16>, _, _), _)| Bundle {
        places,
        held: seats.into_iter().map(|seat| (seat, Vec::new())).collect(),
    };
    kinds.into_iter().map(bundle).collect()
}

/// A move from the heaviest member that has one to make. Each lowers the sum of squared loads, so they end.
fn next_move(bundles: &[Bundle], loads: &BTreeMap<u16, usize>) -> Option<(usize, u16, u16)> {
    let moves = bundles.iter().enumerate().flat_map(|(index, bundle)| {
        let lightest = bundle.lightest(loads);
        bundle.held.iter().filter_map(move |(from, held)| {
            let to = lightest?;
            let helps = !held.is_empty() && loads[from] > loads[&to] + bundle.places.len();
            // Among a member's topics, the one of which it has most more than the taker.
            let surplus = held.len() as isize - bundle.held[&to].len() as isize;
            helps.then(|| ((loads[from], surplus, Reverse(index)), (index, *from, to)))
        })
    });
    moves.max().map(|(_, step)| step)
}
