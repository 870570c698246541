//! Counting the bytes that caches hold.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

/// What one cache may hold, and what its entries hold now.
#[derive(Clone)]
pub(crate) struct Budget {
    most: usize,
    used: Arc<AtomicUsize>,
}

/// Bytes that count against a budget until this is dropped.
pub(crate) struct Charge {
    pub budget: Budget,
    bytes: usize,
}

impl Budget {
    pub fn new(most: usize) -> Self {
        Self { most, used: Arc::default() }
    }

    pub fn used(&self) -> usize {
        self.used.load(Ordering::Relaxed)
    }

    pub fn is_exceeded(&self) -> bool {
        self.used() > self.most
    }

    pub fn charge(&self, bytes: usize) -> Charge {
        let mut charge = Charge { budget: self.clone(), bytes: 0 };
        charge.set(bytes);
        charge
    }
}

impl Charge {
    pub fn set(&mut self, bytes: usize) {
        self.budget.used.fetch_add(bytes.wrapping_sub(self.bytes), Ordering::Relaxed);
        self.bytes = bytes;
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.set(0);
    }
}
