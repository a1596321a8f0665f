//! The workload controllers' first pass: the pods that each workload still lacks.

use berth_objects::{manifest::Packed, raw};
use serde_json::{Value, json};

use super::{
    companions, defaults,
    inventory::{ActivePods, Inventory, id},
};
use crate::typed;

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

pub fn is_workload(kind: &str) -> bool {
    matches!(kind, "Deployment" | "DaemonSet") || is_watched(kind)
}

/// The engine watches these kinds, for their selectors, and a Job for its size and its `backoffLimit`.
fn is_watched(kind: &str) -> bool {
    matches!(kind, "ReplicaSet" | "StatefulSet" | "ReplicationController" | "Job")
}

/// Identifies the workload behind a pod's controller, as `KIND NAMESPACE/NAME`.
pub fn workload_id(namespace: &str, kind: &str, name: &str, hash: Option<&str>) -> String {
    match raw::deployment_name(kind, name, hash) {
        Some(deployment) => format!("Deployment {namespace}/{deployment}"),
        None => format!("{kind} {namespace}/{name}"),
    }
}

pub fn workload_of(pod: &Value) -> Option<String> {
    let (owner, hash) = (raw::controller(pod)?, raw::labels(pod)[raw::TEMPLATE_HASH].as_str());
    Some(workload_id(raw::namespace(pod), raw::kind(owner), raw::text(&owner["name"]), hash))
}

/// Defaults and validates an object.
pub type Complete<'a> = &'a dyn Fn(&mut Value) -> Result<(), String>;

pub struct Controllers {
    inventory: Inventory,
    /// How many more pods and claims the workloads may add.
    pods_left: usize,
    claims_left: usize,
}

impl Controllers {
    pub fn new(inventory: Inventory) -> Self {
        Self { inventory, pods_left: MAX_PODS, claims_left: MAX_PODS }
    }

    /// The controller that the workload adds to a cluster, and its pods and claims if it `is_new`.
    pub fn objects(
        &mut self,
        workload: &Value,
        is_new: bool,
        complete: Complete,
    ) -> Result<Vec<Packed>, String> {
        let present = self.inventory.present.remove(&id(workload)).unwrap_or_default();
        // The pods' owner, and whether it is among the objects returned.
        let (mut controller, is_added) =
            match (raw::kind(workload), self.inventory.replica_sets.get(&id(workload))) {
                ("Deployment", Some((_, replica_set))) => (replica_set.unpack(), false),
                ("Deployment", None) => (companions::replica_set(workload, present.hash.as_deref()), true),
                (kind, _) => (workload.clone(), is_watched(kind)),
            };
        if is_added {
            complete(&mut controller)?;
        }
        let mut pods =
            if is_new { self.missing_pods(workload, &controller, &present, complete)? } else { Vec::new() };
        let claims = self.name_and_mount(workload, &mut pods, complete)?;
        Ok(pods.into_iter().chain(claims).chain(is_added.then(|| Packed::new(&controller))).collect())
    }

    /// Gives each pod its name and the volumes of the workload's claim templates. Returns the new claims.
    fn name_and_mount(
        &mut self,
        workload: &Value,
        pods: &mut [Packed],
        complete: Complete,
    ) -> Result<Vec<Packed>, String> {
        let is_stateful = raw::kind(workload) == "StatefulSet";
        let templates = if is_stateful { raw::items(&workload["spec"]["volumeClaimTemplates"]) } else { &[] };
        self.claims_left = (self.claims_left.checked_sub(templates.len().saturating_mul(pods.len())))
            .ok_or_else(|| {
                format!("spec.volumeClaimTemplates: workloads may add at most {MAX_PODS} claims in all")
            })?;
        let (mut ordinals, mut claims) = (0.., Vec::new());
        for packed in pods {
            let mut pod = packed.unpack();
            let ordinal = self.name(&mut pod, raw::name(workload), &mut ordinals);
            if let Some(label) = index_label(workload) {
                raw::set_entry(&mut pod, "metadata.labels", label, ordinal.to_string());
            }
            for (index, template) in templates.iter().enumerate() {
                let mut claim = companions::mount(&mut pod, template);
                complete(&mut claim)
                    .map_err(|message| format!("spec.volumeClaimTemplates[{index}].{message}"))?;
                claims.extend(self.inventory.claims.insert(raw::key(&claim)).then(|| Packed::new(&claim)));
            }
            *packed = Packed::new(&pod);
        }
        Ok(claims)
    }

    fn missing_pods(
        &mut self,
        workload: &Value,
        controller: &Value,
        present: &ActivePods,
        complete: Complete,
    ) -> Result<Vec<Packed>, String> {
        if self.inventory.manager(&id(workload)).is_some() {
            return Ok(Vec::new());
        }
        let mut template = template(workload, controller)?;
        let is_daemon = raw::kind(workload) == "DaemonSet";
        let (field, wanted) =
            if is_daemon { ("spec", self.inventory.nodes.len()) } else { wanted(workload)? };
        let missing = wanted.saturating_sub(present.count);
        if missing == 0 {
            return Ok(Vec::new());
        }
        if missing > self.pods_left {
            return Err(format!("{field}: workloads may add at most {MAX_PODS} pods in all"));
        }
        complete(&mut template).map_err(|message| format!("spec.template.{message}"))?;
        let pods =
            if is_daemon { self.daemons(template, present) } else { vec![Packed::new(&template); missing] };
        self.pods_left = self.pods_left.saturating_sub(pods.len());
        Ok(pods)
    }

    /// A pod for each node that the template may run on, and that has none yet.
    fn daemons(&self, mut template: Value, present: &ActivePods) -> Vec<Packed> {
        let mut tolerations = raw::items(&template["spec"]["tolerations"]).to_vec();
        let network =
            (template["spec"]["hostNetwork"] == true).then_some(("network-unavailable", "NoSchedule"));
        tolerations.extend(DAEMON_TOLERATIONS.into_iter().chain(network).map(|(key, effect)| {
            json!({"key": format!("node.kubernetes.io/{key}"), "operator": "Exists", "effect": effect})
        }));
        raw::set(&mut template, "spec.tolerations", tolerations);

        let pin = |name: &str| {
            let mut pod = template.clone();
            raw::pin(&mut pod, name);
            Packed::new(&pod)
        };
        let Some(shape) = typed::pod(&template).map(|pod| pod.shape) else { return Vec::new() };
        (self.inventory.nodes.iter())
            .filter(|node| !present.nodes.contains(node.name.as_str()))
            .filter(|node| shape.selects(node) && shape.tolerates_hard_taints(node))
            .map(|node| pin(&node.name))
            .collect()
    }

    /// Numbers the pod as a StatefulSet would, skipping the names in use. Returns the number.
    fn name(&mut self, pod: &mut Value, prefix: &str, ordinals: &mut impl Iterator<Item = usize>) -> usize {
        let is_free = |ordinal: &usize| {
            self.inventory.pods.insert(format!("{}/{prefix}-{ordinal}", raw::namespace(pod)))
        };
        let ordinal = ordinals.find(is_free).unwrap_or_default();
        raw::set(pod, "metadata.name", format!("{prefix}-{ordinal}"));
        raw::unset(pod, "metadata.uid");
        defaults::uid(pod);
        ordinal
    }
}

/// The label in which the workload's controller gives each pod its index.
fn index_label(workload: &Value) -> Option<&'static str> {
    match raw::kind(workload) {
        "StatefulSet" => Some("apps.kubernetes.io/pod-index"),
        "Job" if workload["spec"]["completionMode"] == "Indexed" => {
            Some("batch.kubernetes.io/job-completion-index")
        }
        _ => None,
    }
}

fn template(workload: &Value, controller: &Value) -> Result<Value, String> {
    let template = &workload["spec"]["template"];
    if !template["spec"].is_object() {
        return Err("spec.template.spec: expected a pod's spec".into());
    }
    let (namespace, kind, name) = id(controller);
    let version = match kind.as_str() {
        "Job" => "batch/v1",
        "ReplicationController" => "v1",
        _ => "apps/v1",
    };
    let owner = json!({
        "apiVersion": version,
        "kind": kind, "name": name, "uid": raw::uid(controller), "controller": true,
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
    if let Some(hash) = controller["spec"]["selector"]["matchLabels"].get(raw::TEMPLATE_HASH) {
        raw::set_entry(&mut pod, "metadata.labels", raw::TEMPLATE_HASH, hash.clone());
    }
    Ok(pod)
}

/// How many pods should be active, and the field that says so.
fn wanted(workload: &Value) -> Result<(&'static str, usize), String> {
    let count = |path| defaults::count(workload, path);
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
