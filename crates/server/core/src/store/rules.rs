//! DynamoDB's rules, for tables that keep their own items.

use std::collections::BTreeSet;
use std::ops::Bound;

use super::{Action, Cancellation, ITEM_BYTES_MAX, Item, Key, Query, TRANSACTION_ITEMS_MAX, TableError, Update};

pub const PAGE_BYTES_MAX: usize = 1 << 20;
const PK_BYTES_MAX: usize = 2048;
const SK_BYTES_MAX: usize = 1024;
const TRANSACTION_BYTES_MAX: usize = 4 << 20;

/// What an action does to its item.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Effect {
    Keep,
    Store(Item),
    Remove,
}

fn require(holds: bool, rule: &str) -> Result<(), TableError> {
    if holds { Ok(()) } else { Err(TableError::Refused(rule.into())) }
}

fn check_pk(pk: &str) -> Result<(), TableError> {
    require((1..=PK_BYTES_MAX).contains(&pk.len()), "a partition key takes 1 to 2,048 bytes")
}

fn check_sk(sk: &str) -> Result<(), TableError> {
    require((1..=SK_BYTES_MAX).contains(&sk.len()), "a sort key takes 1 to 1,024 bytes")
}

fn check_name(name: &str) -> Result<(), TableError> {
    require(!matches!(name, "" | "pk" | "sk"), "an attribute needs a name other than pk and sk")
}

fn check_size(key: &Key, item: &Item) -> Result<(), TableError> {
    require(item.size(key) <= ITEM_BYTES_MAX, "an item takes at most 400 KB")
}

fn check_update(update: &Update) -> Result<(), TableError> {
    let mut seen = BTreeSet::new();
    let (set, add) = (update.set.iter().map(|(name, _)| name), update.add.iter().map(|(name, _)| name));
    for name in set.chain(add).chain(&update.remove) {
        check_name(name)?;
        require(seen.insert(name), "an update changes each attribute at most once")?;
    }
    require(!seen.is_empty(), "an update changes at least one attribute")
}

pub fn check_key(key: &Key) -> Result<(), TableError> {
    check_pk(&key.pk).and(check_sk(&key.sk))
}

pub fn check_query(query: &Query) -> Result<(), TableError> {
    check_pk(&query.pk)?;
    query.from.iter().chain(&query.to).try_for_each(|sk| check_sk(sk))?;
    require(query.limit != Some(0), "a query's limit is at least 1")
}

/// Refuses a write or a transaction that is wrong whatever the table holds.
pub fn check_actions(actions: &[Action]) -> Result<(), TableError> {
    require((1..=TRANSACTION_ITEMS_MAX).contains(&actions.len()), "a transaction takes 1 to 100 actions")?;
    let mut seen = BTreeSet::new();
    let mut bytes = 0;
    for action in actions {
        check_key(action.key())?;
        require(seen.insert(action.key()), "a transaction names each item at most once")?;
        match action {
            Action::Put(key, item, _) => {
                item.0.keys().try_for_each(|name| check_name(name))?;
                check_size(key, item)?;
                bytes += item.size(key);
            }
            Action::Update(key, update, _) => {
                check_update(update)?;
                bytes += update.apply(Item::default()).size(key);
            }
            Action::Delete(..) | Action::Check(..) => {}
        }
    }
    require(bytes <= TRANSACTION_BYTES_MAX, "a transaction takes at most 4 MB")
}

/// The outcome of one write, given its item as it stands.
pub fn decide(action: &Action, old: Option<&Item>) -> Result<Effect, TableError> {
    if !action.condition().holds(old) {
        return Err(TableError::ConditionFailed(old.cloned()));
    }
    Ok(match action {
        Action::Put(_, item, _) => Effect::Store(item.clone()),
        Action::Update(key, update, _) => {
            let old = old.cloned().unwrap_or_default();
            let addable = |name: &String| !old.0.contains_key(name) || old.number(name).is_some();
            require(update.add.iter().all(|(name, _)| addable(name)), "only a number can be added to")?;
            let new = update.apply(old);
            check_size(key, &new)?;
            Effect::Store(new)
        }
        Action::Delete(..) => Effect::Remove,
        Action::Check(..) => Effect::Keep,
    })
}

/// The outcome of a transaction, given what [`decide`] says of each action.
pub fn decide_all(outcomes: Vec<Result<Effect, TableError>>) -> Result<Vec<Effect>, TableError> {
    if outcomes.iter().all(Result::is_ok) {
        return outcomes.into_iter().collect();
    }
    let reasons = outcomes.into_iter().map(|outcome| match outcome {
        Ok(_) => Ok(Cancellation::None),
        Err(TableError::ConditionFailed(item)) => Ok(Cancellation::ConditionFailed(item)),
        Err(TableError::Conflict) => Ok(Cancellation::Conflict),
        Err(TableError::Throttled) => Ok(Cancellation::Throttled),
        Err(other) => Err(other),
    });
    Err(TableError::Cancelled(reasons.collect::<Result<_, _>>()?))
}

/// The keys that a query has still to read, or `None` if there can be none.
pub fn remaining(query: &Query) -> Option<(Bound<Key>, Bound<Key>)> {
    // The next string after `text`, which turns every range into a half-open one.
    let above = |text: &str| format!("{text}\0");
    let mut start = Key::new(&query.pk, query.from.clone().unwrap_or_default());
    let mut end = query.to.as_ref().map_or_else(|| Key::new(above(&query.pk), ""), |to| Key::new(&query.pk, above(to)));
    match &query.after {
        Some(after) if query.descending => end = end.min(after.clone()),
        Some(after) => start = start.max(Key::new(&after.pk, above(&after.sk))),
        None => {}
    }
    (start < end).then_some((Bound::Included(start), Bound::Excluded(end)))
}
