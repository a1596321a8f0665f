//! GKE Autopilot's rules for resource requests: the tables are [`Rules`], and [`adjust`] applies them.
//!
//! `adjust` is pure, and applying it to its own result changes nothing. It works in steps: `pod` reads the
//! template, `select` picks its defaults, minimums and maximums, `size` sets the amounts, `tolerations` adds
//! tolerations, and `record` reports the result. The scheduler applies the rules through [`Charges`].

mod change;
mod charge;
mod field;
mod pod;
mod record;
mod resource;
mod rules;
mod select;
mod size;
mod tolerations;

use serde_json::Value;

pub use self::{
    change::{Change, Rule},
    charge::Charges,
    pod::CLASS,
    record::chain_records,
    rules::{Error, Rules},
};
use self::{pod::Pod, select::Unbounded};

/// The rules file that applies unless the user gives another.
pub const BUILTIN: &str = include_str!("../rules.yaml");
pub const RECORD_ANNOTATION: &str = "autopilot.gke.io/resource-adjustment";

/// The object that holds the template.
#[derive(Clone, Copy, Debug)]
pub struct Workload<'a> {
    pub kind: &'a str,
    pub namespace: &'a str,
    pub name: &'a str,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Adjusted {
    pub template: Value,
    pub changes: Vec<Change>,
    pub warnings: Vec<String>,
    /// The value for [`RECORD_ANNOTATION`] on the admitted object, if any resource changed.
    pub record: Option<String>,
    /// Why the template is left as it is: the rules have no figures for its hardware.
    pub not_judged: Option<String>,
}

/// Every limit that the workload breaks, or the field that could not be read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}", messages.join(" "))]
pub struct Refusal {
    pub messages: Vec<String>,
    /// Whether the template is invalid in Kubernetes, whatever the rules.
    pub malformed: bool,
}

/// Applies the rules to a Pod or a pod template. `bursting` says whether the cluster lets limits
/// exceed requests.
pub fn adjust(
    rules: &Rules,
    bursting: bool,
    workload: &Workload,
    template: &Value,
) -> Result<Adjusted, Refusal> {
    let mut pod = Pod::read(workload, template)?;
    let bounds = match select::bounds(rules, bursting, &pod) {
        Ok(bounds) => bounds,
        Err(Unbounded::Refused(fault)) => {
            return Err(Refusal {
                messages: vec![format!("workload '{}' {fault}.", workload.name)],
                malformed: false,
            });
        }
        Err(Unbounded::NoFigures(hardware)) => {
            let why =
                format!("workload '{}' {hardware}, for which the rules have no figures.", workload.name);
            let (template, warnings) = (template.clone(), vec![format!("not judged: {why}")]);
            return Ok(Adjusted {
                template,
                changes: Vec::new(),
                warnings,
                record: None,
                not_judged: Some(why),
            });
        }
    };
    size::apply(&bounds, &mut pod)?;

    let mut template = template.clone();
    let mut changes = size::write(&pod, &mut template);
    let record = (!changes.is_empty()).then(|| record::annotation(&pod));
    let mut warnings = Vec::from_iter(record::warning(workload, &changes));
    let placement = tolerations::write(rules, &pod, &mut template);
    // Nearly every pod gets the architecture's toleration, so it is not worth a warning.
    warnings.extend(
        placement.iter().filter(|change| change.rules != [Rule::ARCHITECTURE]).map(Change::to_string),
    );
    changes.extend(placement);
    Ok(Adjusted { template, changes, warnings, record, not_judged: None })
}

/// The JSON pointer of a kind's pod template.
pub fn template_pointer(kind: &str) -> Option<&'static str> {
    match kind {
        "Pod" => Some(""),
        "PodTemplate" => Some("/template"),
        "CronJob" => Some("/spec/jobTemplate/spec/template"),
        "DaemonSet" | "Deployment" | "Job" | "ReplicaSet" | "ReplicationController" | "StatefulSet" => {
            Some("/spec/template")
        }
        _ => None,
    }
}
