//! Hard constraints that berth does not understand yet.

use serde_json::Value;

use crate::raw;

/// A word that the pod's message has to contain, if it has such a constraint.
pub fn constraint(pod: &Value) -> Option<&'static str> {
    let spec = &pod["spec"];
    let any = |list: &Value, test: fn(&Value) -> bool| raw::items(list).iter().any(test);
    let required = |kind: &str| &spec["affinity"][kind]["requiredDuringSchedulingIgnoredDuringExecution"];
    let opens_port = |container: &Value| {
        raw::items(&container["ports"]).iter().any(|port| port["hostPort"].as_i64() > Some(0))
    };
    let is_claim = |volume: &Value| volume.get("persistentVolumeClaim").or(volume.get("ephemeral")).is_some();
    let is_hard = |spread: &Value| spread["whenUnsatisfiable"] != "ScheduleAnyway";
    let found = [
        ("port", any(&spec["containers"], opens_port)),
        ("affinity", any(required("podAffinity"), |_| true) || any(required("podAntiAffinity"), |_| true)),
        ("spread", any(&spec["topologySpreadConstraints"], is_hard)),
        ("volume", any(&spec["volumes"], is_claim)),
    ];
    found.into_iter().find(|(_, present)| *present).map(|(word, _)| word)
}
