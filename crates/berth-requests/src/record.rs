//! The annotation and the warning that tell of an adjustment, in Autopilot's forms.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::{
    Change, Workload,
    pod::{CLASS, Pod, Resources},
    resource::{Resource, show_millis},
};

type Spelled<'a> = BTreeMap<&'a str, String>;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Record<'a> {
    input: Side<'a>,
    output: Side<'a>,
    compute_class_at_admission: &'a str,
    modified: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Side<'a> {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    init_containers: Vec<Entry<'a>>,
    containers: Vec<Entry<'a>>,
}

#[derive(Serialize)]
struct Entry<'a> {
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    limits: Spelled<'a>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    requests: Spelled<'a>,
    name: &'a str,
}

pub fn annotation<'a>(pod: &Pod<'a>) -> String {
    let side = |spell: fn(&Resources<'a>) -> Spelled<'a>| {
        let entries = |list| {
            let containers = pod.containers.iter().filter(|it| it.list == list);
            containers
                .map(|it| Entry { limits: spell(&it.limits), requests: spell(&it.requests), name: it.name })
                .collect()
        };
        Side { init_containers: entries("initContainers"), containers: entries("containers") }
    };
    let record = Record {
        input: side(before),
        output: side(after),
        compute_class_at_admission: pod.selected(CLASS).unwrap_or("Default"),
        modified: true,
    };
    serde_json::to_string(&record).unwrap_or_default()
}

fn before<'a>(resources: &Resources<'a>) -> Spelled<'a> {
    let spelled = resources.stated.iter().map(|(&name, &quantity)| {
        let sized = Resource::ALL.into_iter().find(|resource| resource.name() == name);
        let resource = sized.or(name.starts_with("hugepages-").then_some(Resource::Memory));
        (name, resource.map_or_else(|| show_millis(quantity.millis()), |it| it.show(it.amount(quantity))))
    });
    spelled.collect()
}

fn after<'a>(resources: &Resources<'a>) -> Spelled<'a> {
    let mut spelled = before(resources);
    for (resource, (amount, _)) in &resources.changed {
        spelled.insert(resource.name(), resource.show(*amount));
    }
    spelled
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
