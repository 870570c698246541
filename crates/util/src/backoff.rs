//! How long to wait before another attempt.

use std::time::Duration;

/// Between half of `ms` and all of it, so that callers who failed together do not return together.
pub fn jitter_ms(ms: u64, random: u64) -> u64 {
    ms - random % (ms / 2 + 1)
}

/// Jittered pauses under a ceiling that grows with each one.
#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    ceiling_ms: u64,
    most_ms: u64,
    doubles: bool,
}

impl Backoff {
    /// Grows by half, for waits that are expected to be short.
    pub const fn new(first_ms: u64, most_ms: u64) -> Self {
        Self { ceiling_ms: first_ms, most_ms, doubles: false }
    }

    /// Doubles, for a service that may be down or overloaded.
    pub const fn doubling(first_ms: u64, most_ms: u64) -> Self {
        Self { ceiling_ms: first_ms, most_ms, doubles: true }
    }

    /// Lifts the next pause's ceiling to `ms`, or as near as the limit allows.
    pub fn raise_to(&mut self, ms: u64) {
        self.ceiling_ms = self.ceiling_ms.max(ms.min(self.most_ms));
    }

    pub fn next(&mut self, random: u64) -> Duration {
        let ms = self.ceiling_ms;
        self.ceiling_ms = ms.saturating_add(if self.doubles { ms } else { ms / 2 + 1 }).min(self.most_ms);
        Duration::from_millis(jitter_ms(ms, random))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ceilings(mut backoff: Backoff) -> [u128; 5] {
        std::array::from_fn(|_| backoff.next(0).as_millis())
    }

    #[test]
    fn pauses_grow_up_to_the_limit() {
        assert_eq!(ceilings(Backoff::new(20, 100)), [20, 31, 47, 71, 100]);
        assert_eq!(ceilings(Backoff::doubling(20, 100)), [20, 40, 80, 100, 100]);
        let mut raised = Backoff::doubling(20, 100);
        raised.raise_to(30);
        assert_eq!(ceilings(raised), [30, 60, 100, 100, 100]);
    }

    #[test]
    fn jitter_covers_the_upper_half() {
        let pauses: std::collections::BTreeSet<_> = (0..50).map(|random| jitter_ms(8, random)).collect();
        assert_eq!(pauses, (4..=8).collect());
        assert_eq!(jitter_ms(0, u64::MAX), 0);
    }
}
