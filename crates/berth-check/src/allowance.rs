//! The room that a node keeps for its DaemonSet pods.

use serde_json::{Value, json};

use crate::{ALLOWANCES, raw, requests};

/// The pod must also fit if one pod that takes the whole allowance replaces the DaemonSet pods.
pub fn obstacle(pod: &Value, node: &Value, neighbours: &[&Value]) -> Option<String> {
    let accelerator = raw::labels(node)["cloud.google.com/gke-accelerator"].as_str()?;
    let allowance = pod["metadata"]["annotations"][ALLOWANCES].get(accelerator)?;
    if raw::is_daemon(pod) {
        return None;
    }
    let mut rest = node.clone();
    rest["status"]["allocatable"]["pods"] = i64::MAX.into();
    let placeholder = json!({"spec": {"containers": [{"resources": {"requests": allowance}}]}});
    let others = neighbours.iter().copied().filter(|other| !raw::is_daemon(other));
    let shortage = requests::shortage(pod, &rest, &Vec::from_iter(others.chain([&placeholder])), |_| false)?;
    Some(format!("{shortage} beside the DaemonSet allowance"))
}
