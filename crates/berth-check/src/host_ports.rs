//! Two pods cannot listen on the same port of a node.

use serde_json::Value;

use crate::raw;

pub(crate) fn obstacle(pod: &Value, neighbours: &[&Value]) -> Option<String> {
    let taken = || neighbours.iter().flat_map(|other| ports(other));
    let port = ports(pod).find(|port| taken().any(|other| clash(port, other)))?;
    Some(format!("needs the host port {}, which is taken", port["hostPort"]))
}

/// A plain init container is over before the pod runs, so its ports do not count.
fn ports(pod: &Value) -> impl Iterator<Item = &Value> {
    let init = raw::items(&pod["spec"]["initContainers"]).iter();
    (init.filter(|container| container["restartPolicy"] == "Always"))
        .chain(raw::items(&pod["spec"]["containers"]))
        .flat_map(|container| raw::items(&container["ports"]))
        .filter(|port| port["hostPort"].as_i64() > Some(0))
}

fn clash(one: &Value, other: &Value) -> bool {
    let protocols = [one, other].map(|port| raw::text_or(&port["protocol"], "TCP"));
    let addresses = [one, other].map(|port| raw::text_or(&port["hostIP"], "0.0.0.0"));
    one["hostPort"] == other["hostPort"]
        && protocols[0] == protocols[1]
        && (addresses[0] == addresses[1] || addresses.contains(&"0.0.0.0"))
}
