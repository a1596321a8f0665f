//! A LeaderWorkerSet's pods.

use berth_objects::raw;
use serde_json::{Value, json};

use super::{Children, count, keep_exclusive, label, pod};

const PREFIX: &str = "leaderworkerset.sigs.k8s.io";

pub(super) fn pods<'a>(set: &'a Value, _: &[Value]) -> Result<Vec<Children<'a>>, String> {
    let (spec, templates) = (&set["spec"], &set["spec"]["leaderWorkerTemplate"]);
    let groups = count(spec, "spec", "replicas")?.unwrap_or(1);
    let size = count(spec, "spec", "leaderWorkerTemplate.size")?.unwrap_or(1).max(1);
    let of_leader = if templates["leaderTemplate"].is_null() { "workerTemplate" } else { "leaderTemplate" };
    let leader = move |group| member(set, &templates[of_leader], size, group, 0);
    let worker = move |index| {
        member(set, &templates["workerTemplate"], size, index / (size - 1), 1 + index % (size - 1))
    };
    Ok(vec![
        Children::new(format!("spec.leaderWorkerTemplate.{of_leader}"), groups, leader),
        Children::new("spec.leaderWorkerTemplate.workerTemplate", groups.saturating_mul(size - 1), worker),
    ])
}

/// One StatefulSet has the leaders, and each leader's name is that of another, which has its workers.
fn member(set: &Value, template: &Value, size: usize, group: usize, index: usize) -> Value {
    let leader = format!("{}-{group}", raw::name(set));
    let (owner, name) =
        if index == 0 { (raw::name(set), leader.clone()) } else { (&*leader, format!("{leader}-{index}")) };
    let metadata =
        json!({"namespace": raw::namespace(set), "name": owner, "uid": format!("{}/{owner}", raw::uid(set))});
    let mut pod =
        pod(&json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": metadata}), &name, template);
    label(
        &mut pod,
        PREFIX,
        &[
            ("name", &raw::name(set)),
            ("group-index", &group),
            ("worker-index", &index),
            ("group-key", &leader),
        ],
    );
    raw::set_entry(&mut pod, "metadata.annotations", &format!("{PREFIX}/size"), size.to_string());
    keep_exclusive(&mut pod, &format!("{PREFIX}/group-key"), set, &format!("{PREFIX}/exclusive-topology"));
    pod
}
