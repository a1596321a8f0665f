//! The topology levels that a gang requires: its members share one value of each level's node label.

use serde_json::Value;

use crate::{EVICTION_PENDING, Placed, World, gangs, raw};

const OF_GANG: [&str; 2] = ["berth.dev/required-topology", "kai.scheduler/topology-required-placement"];
const OF_SLICE: &str = "berth.dev/slice-required-topology";
const OF_POD_SET: &str = "kueue.x-k8s.io/podset-required-topology";

fn annotation<'a>(pod: &'a Value, key: &str) -> Option<&'a str> {
    pod["metadata"]["annotations"][key].as_str()
}

/// The pod's role, its number of pods to a slice, and which slice it is in.
fn slice(pod: &Value) -> Option<(Option<&str>, u64, u64)> {
    let size: u64 = annotation(pod, "berth.dev/slice-size")?.parse().ok()?;
    let index: u64 = raw::labels(pod)["batch.kubernetes.io/job-completion-index"].as_str()?.parse().ok()?;
    Some((gangs::role(pod), size, index.checked_div(size)?))
}

impl World {
    /// The node labels that all members of the pod's gang must agree on.
    pub(crate) fn levels_of_gang<'a>(&'a self, pod: &'a Value) -> Vec<&'a str> {
        let spec = self.pod_group(pod).map_or(&Value::Null, |group| &group["spec"]);
        let of_group = [
            &spec["schedulingConstraints"]["topology"][0]["key"],
            &spec["topologyConstraint"]["requiredTopologyLevel"],
        ];
        let members = self.members(pod).filter(|member| is_anchor(member));
        let annotated = members.flat_map(|member| OF_GANG.iter().filter_map(|key| annotation(member, key)));
        let own = OF_GANG.iter().filter_map(|key| annotation(pod, key));
        let mut labels: Vec<_> =
            of_group.into_iter().filter_map(Value::as_str).chain(annotated).chain(own).collect();
        labels.sort_unstable();
        labels.dedup();
        labels
    }
}

/// A member that has been chosen as a victim may yet be spared.
fn is_anchor(member: &Value) -> bool {
    raw::is_active(member) || annotation(member, EVICTION_PENDING).is_some()
}

pub fn obstacle(world: &World, pod: &Value, node: &Value, others: &[Placed]) -> Option<String> {
    let is_apart = |label: &str, is_fellow: &dyn Fn(&Value) -> bool| {
        let value = &raw::labels(node)[label];
        let mut fellows =
            others.iter().filter(|it| gangs::together(pod, it.pod) && is_anchor(it.pod) && is_fellow(it.pod));
        value.is_null() || fellows.any(|it| !it.node.is_null() && raw::labels(it.node)[label] != *value)
    };
    let of_pod_set =
        annotation(pod, OF_POD_SET).filter(|_| annotation(pod, "kueue.x-k8s.io/workload").is_none());
    let is_in_pod_set =
        |other: &Value| annotation(other, OF_POD_SET) == of_pod_set && gangs::role(other) == gangs::role(pod);
    let broken = (world.levels_of_gang(pod).into_iter().find(|label| is_apart(label, &|_| true)))
        .or(of_pod_set.filter(|label| is_apart(label, &is_in_pod_set)))
        .or(annotation(pod, OF_SLICE).filter(|label| is_apart(label, &|other| slice(other) == slice(pod))))?;
    Some(format!("that is outside the {broken} of its gang"))
}
