//! Resolves the name on the command line: to a pod, a finished or unreadable pod, or a workload.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use berth_core::{
    model::{Key, Pod},
    snapshot::Snapshot,
};
use berth_objects::{manifest::Problem, raw};
use serde::Serialize;
use serde_json::Value;

use crate::output::terminal::plain;

const MAX_HINTS: usize = 3;
/// The names that kubectl takes for each kind of workload.
const WORKLOADS: [&[&str]; 7] = [
    &["Deployment", "deployments", "deploy"],
    &["StatefulSet", "statefulsets", "sts"],
    &["DaemonSet", "daemonsets", "ds"],
    &["ReplicaSet", "replicasets", "rs"],
    &["ReplicationController", "replicationcontrollers", "rc"],
    &["Job", "jobs"],
    &["PodGroup", "podgroups", "gang"],
];

/// Why the engine has no pod of this name to explain.
#[derive(Serialize)]
#[serde(tag = "verdict", rename_all = "camelCase")]
pub enum Absence {
    /// It has succeeded, has failed, or was deleted before it had a node.
    Finished { phase: String },
    /// The pod's manifest is invalid.
    Unreadable { reason: String },
    /// The name is a workload's.
    Workload { kind: String, pods: usize, pending: Vec<String> },
}

/// What the engine does not keep of a pod.
pub struct Stored {
    pub gates: Vec<String>,
    pub scheduler_name: String,
    phase: String,
}

impl Stored {
    pub fn of(pod: &Value) -> Self {
        let phase = if raw::is_finished(pod) { raw::text(&pod["status"]["phase"]) } else { "Deleted" };
        let scheduler_name = raw::text(&pod["spec"]["schedulerName"]).into();
        Self { gates: raw::gates(pod).map(String::from).collect(), scheduler_name, phase: phase.into() }
    }
}

/// What the user has named.
pub struct Target {
    pub key: Key,
    /// `None` if the name had no `KIND/` prefix.
    kind: Option<&'static str>,
}

impl Target {
    /// What comes before a slash is a kind, as for kubectl, or else a namespace, as in berth's reports.
    pub fn parse(text: &str, namespace: &str) -> Self {
        let (prefix, name) = text.split_once('/').unwrap_or(("", text));
        Self { key: Key::new(Self::namespace_in(text).unwrap_or(namespace), name), kind: kind_named(prefix) }
    }

    pub fn namespace_in(text: &str) -> Option<&str> {
        text.split_once('/').map(|(prefix, _)| prefix).filter(|prefix| kind_named(prefix).is_none())
    }

    /// Returns `None` if the engine can explain the target, and an error if nothing has that name.
    pub fn absence(
        &self,
        snapshot: &Snapshot,
        stored: Option<&Stored>,
        problems: &[Problem],
    ) -> Result<Option<Absence>> {
        if self.may_be("Pod") {
            if snapshot.pod_id(&self.key).is_some() {
                return Ok(None);
            }
            if let Some(Stored { phase, .. }) = stored {
                return Ok(Some(Absence::Finished { phase: phase.clone() }));
            }
            let object = Some(format!("Pod {}", self.key));
            if let Some(problem) = problems.iter().find(|problem| problem.object == object) {
                return Ok(Some(Absence::Unreadable { reason: problem.message.clone() }));
            }
        }
        let pods = || snapshot.pods().map(|(_, state)| &state.pod);
        let here = pods().filter(|pod| pod.key.namespace == self.key.namespace);
        let owned: Vec<_> = here.filter_map(|pod| Some((self.owns(pod)?, pod))).collect();
        let Some(&(kind, _)) = owned.first() else {
            bail!(plain(&self.not_found(&pods().collect::<Vec<_>>())))
        };
        let pending = owned.iter().filter(|(_, pod)| pod.node_name.is_none());
        let mut pending: Vec<_> = pending.map(|(_, pod)| pod.key.to_string()).collect();
        pending.sort();
        Ok(Some(Absence::Workload { kind: kind.into(), pods: owned.len(), pending }))
    }

    fn may_be(&self, kind: &str) -> bool {
        self.kind.is_none_or(|own| own == kind)
    }

    /// The target's kind, if it is the pod's controller, Deployment or PodGroup.
    fn owns<'a>(&self, pod: &'a Pod) -> Option<&'a str> {
        let controller = pod.controller.as_ref().map(|owner| (owner.kind.as_str(), owner.name.as_str()));
        let hash = pod.labels.get(raw::TEMPLATE_HASH).map(|hash| hash.as_str());
        let deployment =
            controller.and_then(|(kind, name)| Some(("Deployment", raw::deployment_name(kind, name, hash)?)));
        let gang = pod.gang.as_ref().map(|gang| ("PodGroup", gang.name.as_str()));
        let mut workloads = [controller, deployment, gang].into_iter().flatten();
        workloads.find(|&(kind, name)| name == self.key.name && self.may_be(kind)).map(|(kind, _)| kind)
    }

    fn not_found<'a>(&self, pods: &[&'a Pod]) -> String {
        let Key { namespace, name } = &self.key;
        let first_few = |hints: BTreeSet<&'a str>| hints.into_iter().take(MAX_HINTS).collect::<Vec<_>>();
        let matches = |pod: &&Pod| (pod.key.name == *name && self.may_be("Pod")) || self.owns(pod).is_some();
        let elsewhere =
            first_few(pods.iter().copied().filter(matches).map(|pod| pod.key.namespace.as_str()).collect());
        let pending = pods.iter().filter(|pod| pod.node_name.is_none() && pod.key.namespace == *namespace);
        let pending = first_few(pending.map(|pod| pod.key.name.as_str()).collect());
        let hint = match (elsewhere.is_empty(), pending.is_empty()) {
            (false, _) => format!("; try -n {}", elsewhere.join(" or -n ")),
            (true, false) => format!("; pending pods there include {}", pending.join(", ")),
            (true, true) => String::new(),
        };
        let what =
            self.kind.filter(|&kind| kind != "Pod").map_or("pod".into(), |kind| format!("pod of {kind}"));
        format!("found no {what} \"{name}\" in namespace \"{namespace}\"{hint}")
    }
}

/// Takes kubectl's names for a kind, with or without its group.
fn kind_named(text: &str) -> Option<&'static str> {
    let word = text.split('.').next()?;
    let mut kinds = WORKLOADS.into_iter().chain([&["Pod", "pods", "po"][..]]);
    kinds.find(|names| names.iter().any(|name| name.eq_ignore_ascii_case(word))).map(|names| names[0])
}
