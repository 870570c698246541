use serde::Serialize;

/// Milliseconds, by nearest rank. All are zero if there are no samples.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Percentiles {
    pub samples: usize,
    pub p50: f64,
    pub p90: f64,
    pub p99: f64,
    pub max: f64,
}

impl FromIterator<f64> for Percentiles {
    fn from_iter<I: IntoIterator<Item = f64>>(samples: I) -> Self {
        let mut sorted = Vec::from_iter(samples);
        sorted.sort_unstable_by(f64::total_cmp);
        let at =
            |percent: usize| (sorted.len() * percent).div_ceil(100).checked_sub(1).map_or(0.0, |rank| sorted[rank]);
        Self { samples: sorted.len(), p50: at(50), p90: at(90), p99: at(99), max: at(100) }
    }
}
