//! Fair shares of a budget.

/// Gives each claim what it asks for or an equal share of what is left, whichever is less.
///
/// What does not divide evenly goes to the earliest claims.
pub(super) fn share(total: usize, claims: &[usize]) -> Vec<usize> {
    let mut ascending = claims.to_vec();
    ascending.sort_unstable();
    let mut left = total;
    for (met, claim) in ascending.into_iter().enumerate() {
        let unmet = claims.len() - met;
        let (level, mut spare) = (left / unmet, left % unmet);
        if claim > level {
            let cut = |claim: &usize| {
                let extra = usize::from(*claim > level && spare > 0);
                spare -= extra;
                level.min(*claim) + extra
            };
            return claims.iter().map(cut).collect();
        }
        left -= claim;
    }
    claims.to_vec()
}

#[cfg(test)]
mod tests {
    use super::share;

    #[test]
    fn small_claims_are_met_and_large_ones_split_the_rest() {
        assert_eq!(share(100, &[500, 10, 500]), [45, 10, 45]);
        assert_eq!(share(100, &[20, 30]), [20, 30]);
        assert_eq!(share(2, &[0, 9, 9, 9]), [0, 1, 1, 0]);
        assert_eq!(share(0, &[1, 2]), [0, 0]);
    }
}
