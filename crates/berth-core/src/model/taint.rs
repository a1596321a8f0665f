//! Taints, and the tolerations that answer them.

use std::cmp::Ordering;

use serde::{Deserialize, Serialize};

use super::Name;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Deserialize, Serialize)]
pub enum Effect {
    NoSchedule,
    PreferNoSchedule,
    NoExecute,
    /// Only a toleration may leave its effect empty.
    #[default]
    #[serde(rename = "")]
    Any,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize, Serialize)]
pub struct Taint {
    pub key: Name,
    #[serde(default)]
    pub value: Name,
    pub effect: Effect,
}

impl Taint {
    /// Whether it keeps pods off, rather than only discouraging them.
    pub fn is_hard(&self) -> bool {
        self.effect != Effect::PreferNoSchedule
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
pub struct Toleration {
    pub key: Name,
    pub operator: Name,
    pub value: Name,
    pub effect: Effect,
}

impl Toleration {
    pub fn tolerates(&self, taint: &Taint) -> bool {
        let compared = || Some(decimal(&taint.value)?.cmp(&decimal(&self.value)?));
        (self.effect == Effect::Any || self.effect == taint.effect)
            && (self.key.is_empty() || self.key == taint.key)
            && match self.operator.as_str() {
                "" | "Equal" => self.value == taint.value,
                "Exists" => true,
                "Gt" => compared() == Some(Ordering::Greater),
                "Lt" => compared() == Some(Ordering::Less),
                _ => false,
            }
    }
}

/// `Gt` and `Lt` (KEP-5471) take only a number in its plain form, with no plus sign or leading zero.
fn decimal(text: &str) -> Option<i64> {
    text.parse().ok().filter(|number: &i64| number.to_string() == text)
}
