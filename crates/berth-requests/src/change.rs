//! Writes new amounts into the template, and records each change with its reasons.

use std::fmt;

use serde::{Serialize, Serializer};
use serde_json::Value;

use crate::pod::Pod;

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
        self.rules.iter().map(|rule| rule.name()).collect::<Vec<_>>().join(", ")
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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    FromLimit,
    Default,
    Minimum,
    WorkloadSeparation,
    ExtendedDuration,
    AntiAffinity,
    Ratio,
    CpuStep,
    InitContainer,
    LimitEqualsRequest,
    LimitBelowRequest,
    Architecture,
    ComputeClass,
    Gpu,
    Spot,
}

impl Rule {
    pub fn name(self) -> &'static str {
        match self {
            Self::FromLimit => "taken from the limit",
            Self::Default => "default",
            Self::Minimum => "minimum",
            Self::WorkloadSeparation => "minimum for workload separation",
            Self::ExtendedDuration => "minimum for extended duration",
            Self::AntiAffinity => "minimum for anti-affinity",
            Self::Ratio => "CPU:memory ratio",
            Self::CpuStep => "CPU step",
            Self::InitContainer => "sum of the app containers",
            Self::LimitEqualsRequest => "limit equals request",
            Self::LimitBelowRequest => "limit lifted to the request",
            Self::Architecture => "architecture",
            Self::ComputeClass => "compute class",
            Self::Gpu => "GPU",
            Self::Spot => "Spot",
        }
    }
}

impl Serialize for Rule {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

/// Writes the amounts that changed. The others keep the user's spelling.
pub(crate) fn write_resources(pod: &Pod, template: &mut Value) -> Vec<Change> {
    let mut changes = Vec::new();
    for container in &pod.containers {
        for (side, resources) in [("requests", &container.requests), ("limits", &container.limits)] {
            for (&resource, (amount, rules)) in &resources.changed {
                let before = resources.before(resource);
                if before == Some(*amount) {
                    continue;
                }
                let after = resource.show(*amount);
                // Indexing cannot panic: `Pod::read` found each step of this path to be of the right type, or
                // absent.
                template["spec"][container.list][container.index]["resources"][side][resource.name()] =
                    after.as_str().into();
                changes.push(Change {
                    container: Some(container.name.to_owned()),
                    field: format!("{side}.{}", resource.name()),
                    before: before.map(|amount| resource.show(amount)),
                    after,
                    rules: rules.clone(),
                });
            }
        }
    }
    changes
}
