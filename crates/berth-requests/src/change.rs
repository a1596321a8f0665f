//! A change to a template, and the rules that can cause one.

use std::fmt;

use serde::Serialize;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Change {
    /// `None` for a field of the pod itself.
    pub container: Option<String>,
    /// Such as `requests.cpu` or `tolerations`.
    pub field: String,
    pub before: Option<String>,
    pub after: String,
    /// The rules that caused the change, in the order in which they applied.
    pub rules: Vec<Rule>,
}

impl Change {
    pub fn reasons(&self) -> String {
        self.rules.iter().map(|rule| rule.0).collect::<Vec<_>>().join(", ")
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(container) = &self.container {
            write!(f, "container {container}: ")?;
        }
        match &self.before {
            Some(before) => write!(f, "{}: {before} became {} ({})", self.field, self.after, self.reasons()),
            None => write!(f, "{}: added {} ({})", self.field, self.after, self.reasons()),
        }
    }
}

/// A rule, as reports name it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Rule(&'static str);

impl Rule {
    pub const FROM_LIMIT: Self = Self("taken from the limit");
    pub const DEFAULT: Self = Self("default");
    pub const MINIMUM: Self = Self("minimum");
    pub const WORKLOAD_SEPARATION: Self = Self("minimum for workload separation");
    pub const EXTENDED_DURATION: Self = Self("minimum for extended duration");
    pub const ANTI_AFFINITY: Self = Self("minimum for anti-affinity");
    pub const RATIO: Self = Self("CPU:memory ratio");
    pub const CPU_STEP: Self = Self("CPU step");
    pub const INIT_CONTAINER: Self = Self("sum of the app containers");
    pub const LIMIT_EQUALS_REQUEST: Self = Self("limit equals request");
    pub const LIMIT_BELOW_REQUEST: Self = Self("limit lifted to the request");
    pub const ARCHITECTURE: Self = Self("architecture");
    pub const COMPUTE_CLASS: Self = Self("compute class");
    pub const GPU: Self = Self("GPU");
    pub const SPOT: Self = Self("Spot");
}
