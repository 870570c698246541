//! Sharing one reply fairly among partitions.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};

use crate::journal::{Extent, Location};

/// Bounds the time that a fetch of many tiny unmerged batches takes.
const OBJECTS_MAX: usize = 512;

/// How many of each partition's extents to read. Each list comes with the offset that its reader wants.
///
/// The partition that has had the fewest bytes goes next. The first extent is taken whatever its size.
pub(super) fn share(lists: &[(u64, Vec<Extent>)], mut bytes_left: usize, mut records_left: u64) -> Vec<usize> {
    let mut counts = vec![0; lists.len()];
    let mut turns: BinaryHeap<_> = (0..lists.len()).map(|index| Reverse((0, index))).collect();
    let mut objects = BTreeSet::new();
    let mut is_first = true;
    while let Some(Reverse((had, index))) = turns.pop() {
        let (offset, extents) = &lists[index];
        let Some(extent) = extents.get(counts[index]) else { continue };
        let bytes = extent.bytes as usize;
        if !is_first && (bytes > bytes_left || records_left == 0) {
            continue;
        }
        if let Location::Wal { id, .. } = extent.location {
            if objects.len() == OBJECTS_MAX && !objects.contains(&id) {
                continue;
            }
            objects.insert(id);
        }
        if bytes > 0 {
            is_first = false;
            bytes_left = bytes_left.saturating_sub(bytes);
            records_left = records_left.saturating_sub(extent.next_offset - extent.first_offset.max(*offset));
        }
        counts[index] += 1;
        turns.push(Reverse((had + bytes, index)));
    }
    counts
}
