//! The workload controllers' first pass: the pods that each workload still lacks.

use std::collections::{HashMap, HashSet};

use serde_json::{Value, json};

use super::{defaults, integer};
use crate::check::node_rules;
use crate::manifest::Manifest;
use crate::raw;

/// How many pods all workloads together may add: the most that Kubernetes supports in a cluster.
pub const MAX_PODS: usize = 150_000;

/// What the DaemonSet controller lets all its pods tolerate, under `node.kubernetes.io/`.
const DAEMON_TOLERATIONS: [(&str, &str); 6] = [
    ("not-ready", "NoExecute"),
    ("unreachable", "NoExecute"),
    ("disk-pressure", "NoSchedule"),
    ("memory-pressure", "NoSchedule"),
    ("pid-pressure", "NoSchedule"),
    ("unschedulable", "NoSchedule"),
];

pub fn is_workload(object: &Value) -> bool {
    matches!(raw::kind(object), "Deployment" | "ReplicaSet" | "StatefulSet" | "DaemonSet" | "Job")
}

/// Namespace, kind and name.
type Id<'a> = (&'a str, &'a str, &'a str);

fn id(object: &Value) -> Id<'_> {
    (raw::namespace(object), raw::kind(object), raw::name(object))
}

fn owner(object: &Value) -> Option<Id<'_>> {
    raw::controller(object).map(|owner| (raw::namespace(object), raw::kind(owner), raw::text(&owner["name"])))
}

pub struct Controllers<'a> {
    nodes: Vec<&'a Value>,
    /// Workloads, such as a Deployment's ReplicaSets, that another in the input speaks for.
    managers: HashMap<Id<'a>, Id<'a>>,
    active_pods: HashMap<Id<'a>, Vec<&'a Value>>,
    taken_names: HashSet<String>,
    allowance: usize,
}

impl<'a> Controllers<'a> {
    pub fn new(objects: &'a [Manifest], workloads: &'a [Manifest]) -> Self {
        let of_kind =
            |kind| objects.iter().map(|m| &m.object).filter(move |object| raw::kind(object) == kind);
        let known: HashSet<_> = workloads.iter().map(|workload| id(&workload.object)).collect();
        let managers: HashMap<_, _> = (workloads.iter())
            .filter_map(|m| Some((id(&m.object), owner(&m.object).filter(|owner| known.contains(owner))?)))
            .collect();
        let mut active_pods = HashMap::<_, Vec<_>>::new();
        for pod in of_kind("Pod").filter(|pod| raw::is_active(pod)) {
            let Some(owner) = owner(pod) else { continue };
            let manager = managers.get(&owner).copied();
            let manager = manager.or_else(|| deployment_of(pod, owner).filter(|id| known.contains(id)));
            active_pods.entry(manager.unwrap_or(owner)).or_default().push(pod);
        }
        let taken_names = of_kind("Pod").map(raw::key).collect();
        Self { nodes: of_kind("Node").collect(), managers, active_pods, taken_names, allowance: MAX_PODS }
    }

    /// `complete` defaults and validates the pod that the others are copied from.
    pub fn missing_pods(
        &mut self,
        workload: &'a Value,
        complete: impl Fn(&mut Value) -> Result<(), String>,
    ) -> Result<Vec<Value>, String> {
        if self.managers.contains_key(&id(workload)) {
            return Ok(Vec::new());
        }
        let mut template = template(workload)?;
        let present = self.active_pods.remove(&id(workload)).unwrap_or_default();
        let is_daemon = raw::kind(workload) == "DaemonSet";
        let (field, wanted) = if is_daemon { ("spec", self.nodes.len()) } else { wanted(workload)? };
        let missing = wanted.saturating_sub(present.len());
        if missing == 0 {
            return Ok(Vec::new());
        }
        if missing > self.allowance {
            return Err(format!("{field}: workloads may add at most {MAX_PODS} pods in all"));
        }
        complete(&mut template).map_err(|message| format!("spec.template.{message}"))?;
        let mut pods = if is_daemon { self.daemons(template, &present) } else { vec![template; missing] };
        self.allowance = self.allowance.saturating_sub(pods.len());
        self.name(workload, &mut pods);
        Ok(pods)
    }

    fn daemons(&self, mut template: Value, present: &[&Value]) -> Vec<Value> {
        let mut tolerations = raw::items(&template["spec"]["tolerations"]).to_vec();
        let network =
            (template["spec"]["hostNetwork"] == true).then_some(("network-unavailable", "NoSchedule"));
        tolerations.extend(DAEMON_TOLERATIONS.into_iter().chain(network).map(|(key, effect)| {
            json!({"key": format!("node.kubernetes.io/{key}"), "operator": "Exists", "effect": effect})
        }));
        raw::set(&mut template, "spec.tolerations", tolerations);

        let served: HashSet<_> = present.iter().filter_map(|pod| daemon_node(pod)).collect();
        let pin = |node: &&Value| {
            let field = json!({"key": "metadata.name", "operator": "In", "values": [raw::name(node)]});
            let mut pod = template.clone();
            let path = "spec.affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution";
            raw::set(&mut pod, path, json!({"nodeSelectorTerms": [{"matchFields": [field]}]}));
            pod
        };
        (self.nodes.iter())
            .filter(|node| {
                !served.contains(raw::name(node)) && node_rules::obstacle(&template, node).is_none()
            })
            .map(pin)
            .collect()
    }

    /// Numbers the pods as a StatefulSet would, passing over the names in use.
    fn name(&mut self, workload: &Value, pods: &mut [Value]) {
        let (namespace, _, prefix) = id(workload);
        let names = (0_usize..).map(|ordinal| format!("{prefix}-{ordinal}"));
        let free = names.filter(|name| self.taken_names.insert(format!("{namespace}/{name}")));
        for (pod, name) in pods.iter_mut().zip(free) {
            raw::set(pod, "metadata.name", name);
            raw::unset(pod, "metadata.uid");
            defaults::uid(pod);
        }
    }
}

/// A dump may lack the ReplicaSets, but each is named for its Deployment and the template's hash.
fn deployment_of<'a>(pod: &Value, (namespace, kind, name): Id<'a>) -> Option<Id<'a>> {
    let hash = pod["metadata"]["labels"]["pod-template-hash"].as_str().filter(|_| kind == "ReplicaSet")?;
    Some((namespace, "Deployment", name.strip_suffix(hash)?.strip_suffix('-')?))
}

fn daemon_node(pod: &Value) -> Option<&str> {
    let term = &node_rules::required_affinity(pod)["nodeSelectorTerms"][0];
    raw::node_name(pod).or(term["matchFields"][0]["values"][0].as_str())
}

fn template(workload: &Value) -> Result<Value, String> {
    let template = &workload["spec"]["template"];
    if !template["spec"].is_object() {
        return Err("spec.template.spec: expected a pod's spec".into());
    }
    let (namespace, kind, name) = id(workload);
    let owner = json!({
        "apiVersion": if kind == "Job" { "batch/v1" } else { "apps/v1" },
        "kind": kind, "name": name, "uid": raw::uid(workload), "controller": true,
    });
    let mut pod = json!({
        "apiVersion": "v1", "kind": "Pod", "spec": template["spec"],
        "metadata": {"namespace": namespace, "name": name, "ownerReferences": [owner]},
    });
    for field in ["labels", "annotations"] {
        if let Some(value) = template["metadata"].get(field) {
            raw::set(&mut pod, &format!("metadata.{field}"), value.clone());
        }
    }
    Ok(pod)
}

/// How many pods should be active, and the field that says so.
fn wanted(workload: &Value) -> Result<(&'static str, usize), String> {
    let count = |path| {
        let count = integer(workload, path)?.map(usize::try_from).transpose();
        count.map_err(|_| format!("{path}: must not be negative"))
    };
    let is_job = raw::kind(workload) == "Job";
    let field = if is_job { "spec.parallelism" } else { "spec.replicas" };
    let mut wanted = count(field)?.unwrap_or(1);
    if is_job {
        let succeeded = count("status.succeeded")?.unwrap_or(0);
        let over = ["Complete", "Failed"].iter().any(|end| raw::condition(workload, end)["status"] == "True");
        wanted = match count("spec.completions")? {
            _ if over || workload["spec"]["suspend"] == true => 0,
            Some(completions) => wanted.min(completions.saturating_sub(succeeded)),
            None if succeeded > 0 => 0,
            None => wanted,
        };
    }
    Ok((field, if workload["metadata"]["deletionTimestamp"].is_null() { wanted } else { 0 }))
}
