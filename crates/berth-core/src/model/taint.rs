//! Taints, and the tolerations that answer them.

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
    /// False for `Lt` and `Gt` (KEP-5471), which tolerate nothing here.
    pub fn is_supported(&self) -> bool {
        matches!(self.operator.as_str(), "" | "Equal" | "Exists")
    }

    pub fn is_about(&self, taint: &Taint) -> bool {
        (self.effect == Effect::Any || self.effect == taint.effect)
            && (self.key.is_empty() || self.key == taint.key)
    }

    pub fn tolerates(&self, taint: &Taint) -> bool {
        self.is_about(taint)
            && match self.operator.as_str() {
                "" | "Equal" => self.value == taint.value,
                "Exists" => true,
                _ => false,
            }
    }
}
