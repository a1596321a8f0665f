//! The workload controllers' first pass: the pods that each workload still lacks.

use std::collections::{HashMap, HashSet};

use serde_json::{Value, json};

use super::companions::{self, HASH};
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
    matches!(raw::kind(object), "Deployment" | "DaemonSet" | "Job") || is_followed(object)
}

/// The engine spreads the pods of these kinds by their selectors.
fn is_followed(object: &Value) -> bool {
    matches!(raw::kind(object), "ReplicaSet" | "StatefulSet" | "ReplicationController")
}

type Complete<'a> = &'a dyn Fn(&mut Value) -> Result<(), String>;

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
    /// Each Deployment's largest ReplicaSet.
    replica_sets: HashMap<Id<'a>, &'a Value>,
    taken_names: HashSet<String>,
    claims: HashSet<String>,
    allowance: usize,
    claim_allowance: usize,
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
        let mut owned: Vec<_> = workloads.iter().map(|workload| &workload.object).collect();
        owned.sort_by_key(|workload| workload["spec"]["replicas"].as_i64());
        Self {
            nodes: of_kind("Node").collect(),
            managers,
            active_pods,
            replica_sets: owned.into_iter().filter_map(|it| Some((owner(it)?, it))).collect(),
            taken_names: of_kind("Pod").map(raw::key).collect(),
            claims: of_kind(raw::storage::CLAIM).map(raw::key).collect(),
            allowance: MAX_PODS,
            claim_allowance: MAX_PODS,
        }
    }

    /// All that the workload adds to a cluster. `complete` defaults and validates an object.
    pub fn objects(&mut self, workload: &'a Value, complete: Complete) -> Result<Vec<Value>, String> {
        let known = self.replica_sets.get(&id(workload)).copied();
        let (mut controller, is_new) = match (raw::kind(workload), known) {
            ("Deployment", Some(replica_set)) => (replica_set.clone(), false),
            ("Deployment", None) => {
                let pods = self.active_pods.get(&id(workload)).map_or(&[][..], Vec::as_slice);
                (companions::replica_set(workload, pods), true)
            }
            _ => (workload.clone(), is_followed(workload)),
        };
        if is_new {
            complete(&mut controller)?;
        }
        let mut objects = self.missing_pods(workload, &controller, complete)?;
        let claims = self.missing_claims(workload, &mut objects, complete)?;
        objects.extend(claims.into_iter().chain(is_new.then_some(controller)));
        Ok(objects)
    }

    fn missing_claims(
        &mut self,
        workload: &Value,
        pods: &mut [Value],
        complete: Complete,
    ) -> Result<Vec<Value>, String> {
        let templates = companions::claim_templates(workload);
        self.claim_allowance = (self.claim_allowance.checked_sub(templates.len().saturating_mul(pods.len())))
            .ok_or_else(|| {
                format!("spec.volumeClaimTemplates: workloads may add at most {MAX_PODS} claims in all")
            })?;
        let mut claims = Vec::new();
        for (index, template) in templates.iter().enumerate() {
            for pod in &mut *pods {
                let mut claim = companions::mount(pod, template);
                complete(&mut claim)
                    .map_err(|message| format!("spec.volumeClaimTemplates[{index}].{message}"))?;
                claims.extend(self.claims.insert(raw::key(&claim)).then_some(claim));
            }
        }
        Ok(claims)
    }

    fn missing_pods(
        &mut self,
        workload: &'a Value,
        controller: &Value,
        complete: Complete,
    ) -> Result<Vec<Value>, String> {
        if self.managers.contains_key(&id(workload)) {
            return Ok(Vec::new());
        }
        let mut template = template(workload, controller)?;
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

        let served: HashSet<_> = present.iter().filter_map(|pod| raw::home(pod)).collect();
        let pin = |node: &&Value| {
            let mut pod = template.clone();
            raw::pin(&mut pod, raw::name(node));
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
    let hash = pod["metadata"]["labels"][HASH].as_str().filter(|_| kind == "ReplicaSet")?;
    Some((namespace, "Deployment", name.strip_suffix(hash)?.strip_suffix('-')?))
}

fn template(workload: &Value, controller: &Value) -> Result<Value, String> {
    let template = &workload["spec"]["template"];
    if !template["spec"].is_object() {
        return Err("spec.template.spec: expected a pod's spec".into());
    }
    let (namespace, kind, name) = id(controller);
    let version = match kind {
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
    if let Some(hash) = controller["spec"]["selector"]["matchLabels"].get(HASH) {
        raw::set_entry(&mut pod, "metadata.labels", HASH, hash.clone());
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
