//! The one layer of retries.

use wadi_core::store::{ObjectError, StoreError, TableError};
use wadi_sim::run;

use super::*;

/// The outcome of a call that fails with each of `errors` and then works, and how many of them it met.
fn retried<E: StoreError>(errors: Vec<E>) -> (Result<(), E>, usize) {
    let (count, mut errors) = (errors.len(), errors.into_iter());
    let outcome =
        run(async { World::new(1).env().retry(|| std::future::ready(errors.next().map_or(Ok(()), Err))).await });
    (outcome, count - errors.len())
}

#[test]
fn a_passing_failure_gets_four_attempts_and_a_lasting_one_gets_one() {
    assert_eq!(retried(vec![TableError::Throttled; 3]), (Ok(()), 3));
    assert_eq!(retried(vec![TableError::Throttled; 9]), (Err(TableError::Throttled), 4));
    assert_eq!(retried(vec![ObjectError::Throttled; 9]), (Err(ObjectError::Throttled), 4));
    assert_eq!(retried(vec![ObjectError::NotFound; 9]), (Err(ObjectError::NotFound), 1));
}

#[test]
fn a_call_is_throttled_only_if_no_attempt_may_have_taken_effect() {
    let (unknown, failed) = (TableError::Unknown("lost".into()), ObjectError::Failed("lost".into()));
    assert_eq!(retried([vec![unknown.clone()], vec![TableError::Throttled; 3]].concat()).0, Err(unknown));
    assert_eq!(retried([vec![failed.clone()], vec![ObjectError::Throttled; 3]].concat()).0, Err(failed));
}
