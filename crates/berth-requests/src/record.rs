//! The annotation and the warning that report an adjustment, in Autopilot's formats.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{
    Change, Workload,
    pod::{CLASS, Container, Pod, Resources},
    resource::{Resource, show_millis},
};

type Formatted = BTreeMap<String, String>;

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct Record {
    input: Side,
    output: Side,
    compute_class_at_admission: String,
    modified: bool,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
struct Side {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    init_containers: Vec<Entry>,
    containers: Vec<Entry>,
}

#[derive(Clone, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
struct Entry {
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    limits: Formatted,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    requests: Formatted,
    name: String,
}

pub fn annotation(pod: &Pod) -> String {
    let side = |format: fn(&Resources) -> Formatted| {
        let entry = |it: &Container| Entry {
            limits: format(&it.limits),
            requests: format(&it.requests),
            name: it.name.into(),
        };
        let entries = |list| pod.containers.iter().filter(|it| it.list == list).map(entry).collect();
        Side { init_containers: entries("initContainers"), containers: entries("containers") }
    };
    let record = Record {
        input: side(before),
        output: side(after),
        compute_class_at_admission: pod.selected(CLASS).unwrap_or("Default").into(),
        modified: true,
    };
    serde_json::to_string(&record).unwrap_or_default()
}

/// Merges the records of two adjustments of one pod, as when a later webhook has added a container.
///
/// The second adjustment sees the first one's output as its input. So each container that is unchanged since
/// `earlier` gets its input from there. Returns `None` if either is not a record: anyone can write the annotation.
pub fn chain_records(earlier: &str, later: &str) -> Option<String> {
    let earlier: Record = serde_json::from_str(earlier).ok()?;
    let mut later: Record = serde_json::from_str(later).ok()?;
    let [inputs, outputs]: [BTreeMap<_, _>; 2] = [&earlier.input, &earlier.output].map(|side| {
        side.init_containers.iter().chain(&side.containers).map(|entry| (&entry.name, entry)).collect()
    });
    for entry in later.input.init_containers.iter_mut().chain(&mut later.input.containers) {
        if outputs.get(&entry.name) == Some(&&*entry)
            && let Some(&original) = inputs.get(&entry.name)
        {
            entry.clone_from(original);
        }
    }
    serde_json::to_string(&later).ok()
}

fn before(resources: &Resources) -> Formatted {
    let formatted = resources.stated.iter().map(|(&name, &quantity)| {
        let sized = Resource::ALL.into_iter().find(|resource| resource.name() == name);
        let resource = sized.or(name.starts_with("hugepages-").then_some(Resource::Memory));
        let shown = resource.map(|resource| resource.show(resource.amount(quantity)));
        (name.into(), shown.unwrap_or_else(|| show_millis(quantity.millis())))
    });
    formatted.collect()
}

fn after(resources: &Resources) -> Formatted {
    let mut formatted = before(resources);
    for (resource, (amount, _)) in &resources.changed {
        formatted.insert(resource.name().into(), resource.show(*amount));
    }
    formatted
}

pub fn warning(Workload { kind, namespace, name }: &Workload, changes: &[Change]) -> Option<String> {
    let clause = |what: &str, was_stated: bool| {
        let changes = changes.iter().filter(|change| change.before.is_some() == was_stated);
        let mut names: Vec<_> = changes.filter_map(|change| change.container.as_deref()).collect();
        names.dedup();
        (!names.is_empty()).then(|| format!("{what} for containers [{}]", names.join(", ")))
    };
    let clauses = [
        clause("defaulted unspecified resources", false),
        clause("adjusted resources to meet requirements", true),
    ];
    let clauses: Vec<_> = clauses.into_iter().flatten().collect();
    (!clauses.is_empty())
        .then(|| format!("Autopilot updated {kind} {namespace}/{name}: {}", clauses.join(", and ")))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn record(input: &str, output: &str) -> String {
        let side = |cpu| format!(r#"{{"containers":[{{"requests":{{"cpu":"{cpu}"}},"name":"app"}}]}}"#);
        format!(
            r#"{{"input":{},"output":{},"computeClassAtAdmission":"Default","modified":true}}"#,
            side(input),
            side(output)
        )
    }

    #[test]
    fn two_adjustments_read_as_one() {
        assert_eq!(chain_records(&record("1", "2"), &record("2", "3")), Some(record("1", "3")));
    }

    #[test]
    fn a_record_of_other_requests_is_not_believed() {
        assert_eq!(chain_records(&record("1", "2"), &record("5", "6")), Some(record("5", "6")));
        assert_eq!(chain_records("copied", &record("5", "6")), None);
    }
}
