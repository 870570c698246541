//! The latest offset of each key, in a fixed amount of memory.

use std::cmp::Reverse;

use sha2::{Digest, Sha256};

/// 128 bits of SHA-256, so that nobody can make two keys collide by chance or on purpose without 2^64 work.
type KeyHash = [u32; 4];

pub struct KeyMap {
    /// Offsets are relative to the first one.
    entries: Vec<(KeyHash, Reverse<u32>)>,
    first_offset: u64,
    capacity: usize,
}

fn hash(key: &[u8]) -> KeyHash {
    let digest = Sha256::digest(key);
    std::array::from_fn(|word| u32::from_be_bytes(std::array::from_fn(|byte| digest[word * 4 + byte])))
}

impl KeyMap {
    pub fn new(capacity: usize) -> Self {
        Self { entries: Vec::new(), first_offset: 0, capacity: capacity.max(1) }
    }

    /// Offsets must rise. Says whether there was room.
    pub fn insert(&mut self, key: &[u8], offset: u64) -> bool {
        if self.entries.is_empty() {
            self.first_offset = offset;
        }
        if self.entries.len() == self.capacity {
            self.sort();
            if self.entries.len() >= self.capacity - self.capacity / 8 {
                return false;
            }
        }
        let Ok(relative) = u32::try_from(offset - self.first_offset) else { return false };
        crate::memory::reserve(&mut self.entries, 1);
        self.entries.push((hash(key), Reverse(relative)));
        true
    }

    /// Call it after the last insert.
    pub fn sort(&mut self) {
        self.entries.sort_unstable();
        self.entries.dedup_by_key(|(hash, _)| *hash);
    }

    pub fn has_later(&self, key: &[u8], offset: u64) -> bool {
        let found = self.entries.binary_search_by_key(&hash(key), |(hash, _)| *hash);
        found.is_ok_and(|at| self.first_offset + u64::from(self.entries[at].1.0) > offset)
    }
}
