//! Finds the objects that may make pods which a simulation would lack.

use serde_json::Value;

use super::schema;
use crate::raw;

/// The custom API groups that have no workloads. Kubernetes' own groups have none but those that berth knows.
const GROUPS_WITHOUT_PODS: [&str; 21] = [
    "berth.dev",
    "bitnami.com",
    "cert-manager.io",
    "cilium.io",
    "cloud.google.com",
    "elbv2.k8s.aws",
    "external-secrets.io",
    "karpenter.k8s.aws",
    "karpenter.sh",
    "kueue.x-k8s.io",
    "kyverno.io",
    "monitoring.googleapis.com",
    "networking.gke.io",
    "networking.istio.io",
    "route.openshift.io",
    "scheduling.run.ai",
    "scheduling.volcano.sh",
    "secrets-store.csi.x-k8s.io",
    "security.istio.io",
    "topology.volcano.sh",
    "traefik.io",
];

/// The same for the kinds of the Prometheus Operator, whose group has workloads too.
const MONITORING_WITHOUT_PODS: [&str; 6] =
    ["AlertmanagerConfig", "PodMonitor", "Probe", "PrometheusRule", "ScrapeConfig", "ServiceMonitor"];

const UNKNOWN: &str = "its pods are not simulated; describe them as a Job or as Pods";
const MAYBE: &str = "not simulated, since berth does not know whether this kind makes pods; if it does, describe them as a \
                     Job or as Pods, and leave it out";
const SUSPENDED: &str = "it is suspended, so its pods were not tried; take out `suspend` to try them";

/// Why the object's pods would be missing, and what to do about it.
pub fn why(object: &Value) -> Option<&'static str> {
    if schema::is_read(object) {
        // A workload that a cluster holds in suspension is not a part of what the user proposes.
        return (raw::is_suspended(object) && !raw::is_stored(object)).then_some(SUSPENDED);
    }
    if has_containers(&object["spec"]) {
        return Some(UNKNOWN);
    }
    let makes_none = match raw::group(object).unwrap_or_default() {
        "monitoring.coreos.com" => MONITORING_WITHOUT_PODS.contains(&raw::kind(object)),
        group => !group.contains('.') || group.ends_with(".k8s.io") || GROUPS_WITHOUT_PODS.contains(&group),
    };
    (!makes_none).then_some(MAYBE)
}

fn has_containers(value: &Value) -> bool {
    raw::items(&value["containers"]).iter().any(|container| container["image"].is_string())
        || raw::items(value).iter().chain(raw::entries(value).map(|(_, inner)| inner)).any(has_containers)
}
