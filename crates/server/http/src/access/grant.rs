//! Grants such as `produce:orders-*`.

use wadi_api::topic::check_name;
use wadi_api::{Error, Result};

use crate::call::quote;

const GRANTS_MAX: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Action {
    Produce,
    Consume,
    /// Groups, queues, triggers, transactional ids and named producers.
    Group,
    Admin,
}

impl Action {
    pub fn name(self) -> &'static str {
        match self {
            Self::Produce => "produce",
            Self::Consume => "consume",
            Self::Group => "group",
            Self::Admin => "admin",
        }
    }

    /// What its patterns name.
    pub fn subject(self) -> &'static str {
        if self == Self::Group { "group" } else { "topic" }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Grant {
    pub action: Action,
    /// A name, or a prefix and `*`.
    pub pattern: String,
}

impl Grant {
    /// Takes a name, or a pattern, all of whose names it must then cover.
    pub fn covers(&self, action: Action, name: &str) -> bool {
        self.action == action
            && self.pattern.strip_suffix('*').map_or(self.pattern == name, |prefix| name.starts_with(prefix))
    }

    /// Reads a new key's `allow`.
    pub fn parse_all(allow: &[String]) -> Result<Vec<Self>> {
        if !(1..=GRANTS_MAX).contains(&allow.len()) {
            return Err(Error::invalid(format!("allow must list 1 to {GRANTS_MAX} grants")));
        }
        allow.iter().map(|grant| Self::parse(grant)).collect()
    }

    pub fn parse(text: &str) -> Result<Self> {
        let parsed = text.split_once(':').and_then(|(action, pattern)| {
            let actions = [Action::Produce, Action::Consume, Action::Group, Action::Admin];
            let action = actions.into_iter().find(|known| known.name() == action)?;
            let example = pattern.strip_suffix('*').map_or(pattern.into(), |prefix| format!("{prefix}x"));
            check_name("", &example).ok().map(|()| Self { action, pattern: pattern.into() })
        });
        parsed.ok_or_else(|| {
            Error::invalid(format!(
                "{} is not a grant such as produce:orders-*; give produce, consume, group or admin, a colon, and a \
                 name or a prefix that ends in *",
                quote(text)
            ))
        })
    }
}
