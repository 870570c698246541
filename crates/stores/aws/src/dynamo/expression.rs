//! Conditions, updates and ranges as DynamoDB expressions.
//!
//! Every name and value goes by placeholder. DynamoDB refuses an unused placeholder, an empty map of them and
//! redundant parentheses, so none is written.

use std::collections::HashMap;

use wadi_core::store::{Condition, Query, Update, Value};

use super::attributes::{self, Attributes, PK, SK};

#[derive(Default)]
pub struct Placeholders {
    pub names: Option<HashMap<String, String>>,
    pub values: Option<Attributes>,
}

/// A condition's value, if it is the same for every item. DynamoDB has no literal for either.
fn constant(condition: &Condition) -> Option<bool> {
    let fold = |parts: &[Condition], decisive: bool| {
        if parts.iter().any(|part| constant(part) == Some(decisive)) {
            return Some(decisive);
        }
        parts.iter().all(|part| constant(part).is_some()).then_some(!decisive)
    };
    match condition {
        Condition::Always => Some(true),
        Condition::All(parts) => fold(parts, false),
        Condition::Any(parts) => fold(parts, true),
        _ => None,
    }
}

impl Placeholders {
    fn name(&mut self, name: &str) -> String {
        let names = self.names.get_or_insert_default();
        let placeholder = format!("#n{}", names.len());
        names.insert(placeholder.clone(), name.into());
        placeholder
    }

    fn value(&mut self, value: &Value) -> String {
        let values = self.values.get_or_insert_default();
        let placeholder = format!(":v{}", values.len());
        values.insert(placeholder.clone(), attributes::from_value(value));
        placeholder
    }

    fn pair(&mut self, name: &str, between: &str, value: &Value) -> String {
        format!("{}{between}{}", self.name(name), self.value(value))
    }

    /// `None` for a condition that always holds.
    pub fn condition(&mut self, condition: &Condition) -> Option<String> {
        (constant(condition) != Some(true)).then(|| self.required_condition(condition))
    }

    pub fn required_condition(&mut self, condition: &Condition) -> String {
        let Some(holds) = constant(condition) else { return self.term(condition, false) };
        let operator = if holds { "OR" } else { "AND" };
        format!("{} {operator} {}", self.term(&Condition::Exists, false), self.term(&Condition::Absent, false))
    }

    /// `condition` is not constant.
    fn term(&mut self, condition: &Condition, inside_and: bool) -> String {
        match condition {
            Condition::Always => unreachable!("constants are folded away"),
            Condition::Exists => format!("attribute_exists({})", self.name(PK)),
            Condition::Absent => format!("attribute_not_exists({})", self.name(PK)),
            Condition::Lacks(name) => format!("attribute_not_exists({})", self.name(name)),
            Condition::Equals(name, value) => self.pair(name, " = ", value),
            Condition::Below(name, bound) => self.pair(name, " < ", &Value::Number(*bound)),
            Condition::AtMost(name, bound) => self.pair(name, " <= ", &Value::Number(*bound)),
            Condition::All(parts) | Condition::Any(parts) => {
                let parts: Vec<_> = parts.iter().filter(|part| constant(part).is_none()).collect();
                if let [only] = parts[..] {
                    return self.term(only, inside_and);
                }
                let is_and = matches!(condition, Condition::All(_));
                let terms: Vec<_> = parts.into_iter().map(|part| self.term(part, is_and)).collect();
                match (is_and, inside_and) {
                    (true, _) => terms.join(" AND "),
                    (false, true) => format!("({})", terms.join(" OR ")),
                    (false, false) => terms.join(" OR "),
                }
            }
        }
    }

    pub fn update(&mut self, update: &Update) -> String {
        let clauses: [(&str, Vec<String>); 3] = [
            ("SET", update.set.iter().map(|(name, value)| self.pair(name, " = ", value)).collect()),
            ("ADD", update.add.iter().map(|(name, amount)| self.pair(name, " ", &Value::Number(*amount))).collect()),
            ("REMOVE", update.remove.iter().map(|name| self.name(name)).collect()),
        ];
        let clauses = clauses.into_iter().filter(|(_, parts)| !parts.is_empty());
        clauses.map(|(verb, parts)| format!("{verb} {}", parts.join(", "))).collect::<Vec<_>>().join(" ")
    }

    pub fn range(&mut self, query: &Query) -> String {
        let partition = self.pair(PK, " = ", &query.pk.as_str().into());
        let sort = match (query.from.as_deref(), query.to.as_deref()) {
            (None, None) => return partition,
            (Some(from), None) => self.pair(SK, " >= ", &from.into()),
            (None, Some(to)) => self.pair(SK, " <= ", &to.into()),
            (Some(from), Some(to)) => {
                format!("{} AND {}", self.pair(SK, " BETWEEN ", &from.into()), self.value(&to.into()))
            }
        };
        format!("{partition} AND {sort}")
    }
}

#[cfg(test)]
mod tests {
    use Condition::{All, Always, Any, Below, Lacks};

    use super::*;

    #[test]
    fn parentheses_appear_only_where_they_change_the_meaning() {
        let either = || Any(vec![Lacks("a"), Below("a", 1)]);
        let cases = [
            (All(vec![All(vec![either()]), Always]), "attribute_not_exists(#n0) OR #n1 < :v0"),
            (
                All(vec![Below("b", 1), Any(vec![All(vec![either()])])]),
                "#n0 < :v0 AND (attribute_not_exists(#n1) OR #n2 < :v1)",
            ),
            (Any(vec![Below("a", 1), All(vec![Below("b", 1), Below("c", 1)])]), "#n0 < :v0 OR #n1 < :v1 AND #n2 < :v2"),
        ];
        for (condition, expected) in cases {
            assert_eq!(Placeholders::default().condition(&condition).as_deref(), Some(expected));
        }
    }

    #[test]
    fn a_condition_that_always_holds_leaves_no_placeholder() {
        let mut placeholders = Placeholders::default();
        assert_eq!(placeholders.condition(&Any(vec![Below("a", 1), Always])), None);
        assert!(placeholders.names.is_none() && placeholders.values.is_none());
    }
}
