//! Finds workloads whose controller the simulator lacks, so that their pods would be missing.

use serde_json::Value;

use super::schema;
use crate::raw;

/// Kinds that create pods and have no pod template.
const KINDS: [&str; 7] = [
    "TrainJob",
    "SparkApplication",
    "InferenceService",
    "Workflow",
    "PipelineRun",
    "TaskRun",
    "VirtualMachine",
];

pub const ADVICE: &str = "its pods are not simulated; describe them as a Job or as Pods";

pub fn is_unexpanded(object: &Value) -> bool {
    // berth reads the size of an operator's workload, and not its templates.
    let is_of_operator =
        ["JobSet", "LeaderWorkerSet", "PyTorchJob", "RayCluster"].contains(&raw::kind(object));
    is_of_operator
        || (!schema::is_read(object)
            && (KINDS.contains(&raw::kind(object)) || has_containers(&object["spec"])))
}

fn has_containers(value: &Value) -> bool {
    raw::items(&value["containers"]).iter().any(|container| container["image"].is_string())
        || raw::items(value).iter().chain(raw::entries(value).map(|(_, inner)| inner)).any(has_containers)
}
