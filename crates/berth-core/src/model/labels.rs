//! Labels, and the selectors that match them.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde::{Deserialize, Serialize};

use super::Name;

/// A key and its value.
pub type Label = (Name, Name);

/// Sorted by key, and cheap to clone.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(from = "BTreeMap<Name, Name>")]
pub struct Labels(Arc<[Label]>);

impl Labels {
    pub fn get(&self, key: &str) -> Option<&Name> {
        let index = self.0.binary_search_by(|(known, _)| known.as_str().cmp(key)).ok()?;
        Some(&self.0[index].1)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Label> {
        self.0.iter()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether `other` has every one of these labels.
    pub fn is_subset_of(&self, other: &Labels) -> bool {
        self.iter().all(|(key, value)| other.get(key) == Some(value))
    }
}

impl From<BTreeMap<Name, Name>> for Labels {
    fn from(map: BTreeMap<Name, Name>) -> Self {
        if map.is_empty() { Self::default() } else { Self(map.into_iter().collect()) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize, Serialize)]
pub enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
    Gt,
    Lt,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize, Serialize)]
pub struct Requirement {
    pub key: Name,
    pub operator: Operator,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub values: Vec<Name>,
}

impl Requirement {
    pub fn equals(key: &Name, value: &Name) -> Self {
        Self { key: key.clone(), operator: Operator::In, values: vec![value.clone()] }
    }

    pub fn matches(&self, labels: &Labels) -> bool {
        self.accepts(labels.get(&self.key))
    }

    /// The labels under which an index finds every match: each has one of them. Only `In` has such a list.
    pub fn index_labels(&self) -> Option<Vec<Label>> {
        let values: BTreeSet<_> = self.values.iter().collect();
        (self.operator == Operator::In)
            .then(|| values.into_iter().map(|value| (self.key.clone(), value.clone())).collect())
    }

    /// A malformed requirement accepts nothing.
    pub fn accepts(&self, value: Option<&Name>) -> bool {
        let listed = || value.is_some_and(|value| self.values.contains(value));
        let compared = || match self.values.as_slice() {
            [bound] => Some(value?.parse::<i64>().ok()?.cmp(&bound.parse().ok()?)),
            _ => None,
        };
        match self.operator {
            Operator::In => listed(),
            Operator::NotIn => !self.values.is_empty() && !listed(),
            Operator::Exists => self.values.is_empty() && value.is_some(),
            Operator::DoesNotExist => self.values.is_empty() && value.is_none(),
            Operator::Gt => compared().is_some_and(|order| order.is_gt()),
            Operator::Lt => compared().is_some_and(|order| order.is_lt()),
        }
    }
}

/// All of its requirements must hold, so the empty selector matches everything.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(from = "WrittenSelector")]
pub struct LabelSelector(pub Vec<Requirement>);

impl LabelSelector {
    /// The [`index_labels`](Requirement::index_labels) of the first requirement that has any.
    pub fn index_labels(&self) -> Option<Vec<Label>> {
        self.0.iter().find_map(Requirement::index_labels)
    }

    pub fn matches(&self, labels: &Labels) -> bool {
        self.0.iter().all(|requirement| requirement.matches(labels))
    }
}

impl From<&Labels> for LabelSelector {
    fn from(labels: &Labels) -> Self {
        Self(labels.iter().map(|(key, value)| Requirement::equals(key, value)).collect())
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WrittenSelector {
    match_labels: Labels,
    match_expressions: Vec<Requirement>,
}

impl From<WrittenSelector> for LabelSelector {
    fn from(written: WrittenSelector) -> Self {
        let mut selector = Self::from(&written.match_labels);
        selector.0.extend(written.match_expressions);
        selector
    }
}

#[cfg(test)]
mod tests {
    use super::{Operator::*, *};

    fn accepts(operator: Operator, values: &[&str], label: Option<&str>) -> bool {
        let values = values.iter().map(|&value| value.into()).collect();
        Requirement { key: "k".into(), operator, values }.accepts(label.map(Name::from).as_ref())
    }

    #[test]
    fn only_negative_operators_accept_an_absent_label() {
        assert!(accepts(NotIn, &["a"], None) && accepts(DoesNotExist, &[], None));
        assert!(!accepts(In, &["a"], None) && !accepts(Exists, &[], None) && !accepts(Lt, &["1"], None));
    }

    #[test]
    fn comparisons_are_strict_and_numeric() {
        assert!(accepts(Gt, &["9"], Some("10")));
        assert!(!accepts(Gt, &["10"], Some("10")));
        assert!(!accepts(Lt, &["10"], Some("many")));
        assert!(!accepts(Gt, &["1", "2"], Some("10")));
    }
}
