//! Scales a Cluster API MachineDeployment. Every write sets an absolute value, so any call can be repeated.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use berth_kube::{Api, listing::Selector};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::{
    Record, Rules,
    client::{self, get, list},
    objects::{Node, Object},
};

const GROUP: &str = "/apis/cluster.x-k8s.io";
const DEPLOYMENT_NAME: &str = "cluster.x-k8s.io/deployment-name";
const DELETE_MACHINE: &str = "cluster.x-k8s.io/delete-machine";
/// With these, Cluster API does not wait for the pods and volumes that a forced drain has given up on.
const SKIP_WAITS: [&str; 2] = [
    "machine.cluster.x-k8s.io/exclude-node-draining",
    "machine.cluster.x-k8s.io/exclude-wait-for-node-volume-detach",
];
/// The value of the annotations that berth sets on a Machine.
const OURS: &str = "berth";
const AUTOSCALER_MAX_SIZE: &str = "cluster.x-k8s.io/cluster-api-autoscaler-node-group-max-size";
const POLL_INTERVAL: Duration = Duration::from_millis(500);

type Machine = Object;

/// The spec of a Cluster or a MachineDeployment.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    paused: bool,
    // The rest are a MachineDeployment's. Its strategy has moved into `rollout` with v1beta2.
    cluster_name: String,
    replicas: Option<u32>,
    strategy: Value,
    rollout: Value,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ApiGroup {
    preferred_version: GroupVersion,
}

#[derive(Deserialize)]
struct GroupVersion {
    version: String,
}

pub struct ClusterApi {
    api: Api,
    /// The API path of the MachineDeployment's namespace.
    root: String,
    name: String,
}

impl ClusterApi {
    pub fn new(management_cluster: &Api) -> Self {
        Self { api: client::with_retries(management_cluster), root: String::new(), name: String::new() }
    }

    /// Finds the MachineDeployment, and takes back what an unfinished call has left on its Machines.
    pub(crate) async fn attach(&mut self, nodes: &[Node], record: &mut Record) -> Result<()> {
        let group: Option<ApiGroup> = get(&self.api, GROUP).await?;
        let group = group.context("this cluster does not serve Cluster API; pass --management-kubeconfig")?;
        let root = format!("{GROUP}/{}/namespaces", group.preferred_version.version);
        let is_new = record.machine_deployment.is_none();
        let key = match &record.machine_deployment {
            Some(key) => key.clone(),
            None => {
                let (namespace, name) = machine_of(nodes.first().context("the pool has no node")?)?;
                let machine =
                    get::<Machine>(&self.api, &format!("{root}/{namespace}/machines/{name}")).await?;
                let machine = machine.with_context(|| format!("there is no Machine {namespace}/{name}"))?;
                let owner = machine.label(DEPLOYMENT_NAME);
                let owner = owner.with_context(|| format!("Machine {name} is of no MachineDeployment"))?;
                format!("{namespace}/{owner}")
            }
        };
        let (namespace, name) =
            key.split_once('/').filter(|(a, b)| is_name(a) && is_name(b)).context("not a name")?;
        (self.root, self.name) = (format!("{root}/{namespace}"), name.into());
        if is_new {
            self.check(nodes).await.with_context(|| format!("MachineDeployment {key}"))?;
        }
        record.machine_deployment = Some(key);
        self.unmark().await
    }

    async fn check(&self, nodes: &[Node]) -> Result<()> {
        let (deployment, machines) = (self.deployment().await?, self.machines().await?);
        for node in nodes {
            let (namespace, name) = machine_of(node)?;
            let is_ours = machines.iter().any(|it| it.metadata.namespace == namespace && it.name() == name);
            ensure!(is_ours, "node {} is not one of its nodes; select one pool", node.name());
        }
        let replicas = self.replicas().await?;
        ensure!(
            replicas == nodes.len(),
            "spec.replicas is {replicas}, but the number of nodes that --selector finds is {}",
            nodes.len()
        );
        ensure!(!is_paused(&deployment), "it is paused");
        let Spec { cluster_name: cluster, strategy, rollout, .. } = &deployment.spec;
        if is_name(cluster) {
            let object = get(&self.api, &format!("{}/clusters/{cluster}", self.root)).await?;
            ensure!(!object.as_ref().is_some_and(is_paused), "its Cluster {cluster} is paused");
        }
        ensure!(
            strategy["type"] != "OnDelete" && rollout["strategy"]["type"] != "OnDelete",
            "its strategy is OnDelete, under which a scale-down might take a Machine that is not drained"
        );
        ensure!(
            deployment.annotation(AUTOSCALER_MAX_SIZE).is_none(),
            "Cluster Autoscaler scales it; take off the annotation {AUTOSCALER_MAX_SIZE} for the cycle"
        );
        ensure!(
            deployment.annotation("cluster.x-k8s.io/replicas-managed-by").is_none(),
            "something else manages its replicas"
        );
        ensure!(
            deployment.label("topology.cluster.x-k8s.io/owned").is_none(),
            "a ClusterClass topology owns it, and would undo any change"
        );
        check_single_set(&machines)
    }

    pub(super) async fn replicas(&self) -> Result<usize> {
        let replicas = self.deployment().await?.spec.replicas;
        Ok(replicas.with_context(|| format!("MachineDeployment {} has no spec.replicas", self.name))?
            as usize)
    }

    /// Scales to `size`. For a scale-down, `node` is the one whose Machine is to be deleted.
    pub(super) async fn call(&self, size: usize, node: Option<&Node>, rules: &Rules) -> Result<()> {
        let marked = if let Some(node) = node { self.mark_for_deletion(node, rules).await? } else { None };
        let patch = json!({"spec": {"replicas": size}});
        if let Err(error) = self.api.merge_patch(&self.deployment_path(), &patch).await {
            // If this fails too, the next run or --abort tries again.
            _ = self.unmark().await;
            return Err(error.into());
        }
        // Until its MachineSet has acted, the next call could undo this one.
        let (Some(path), started) = (marked, Instant::now()) else { return Ok(()) };
        while get(&self.api, &path).await?.is_some_and(|machine| !is_deleting(&machine)) {
            ensure!(started.elapsed() < rules.node_timeout, "{path} was not deleted within --node-timeout");
            sleep(POLL_INTERVAL).await;
        }
        Ok(())
    }

    /// Makes the node's Machine the first that a scale-down takes. Returns its path, unless it has gone.
    async fn mark_for_deletion(&self, node: &Node, rules: &Rules) -> Result<Option<String>> {
        let (machines, (_, name)) = (self.machines().await?, machine_of(node)?);
        let staying = || machines.iter().filter(|machine| !is_deleting(machine));
        if staying().all(|machine| machine.name() != name) {
            return Ok(None);
        }
        check_single_set(&machines)?;
        let is_marked = |machine: &&Machine| machine.annotation(DELETE_MACHINE).is_some();
        if let Some(other) = staying().filter(is_marked).map(Machine::name).find(|&other| other != name) {
            bail!("Machine {other} is marked for deletion too, and might go undrained in place of {name}");
        }
        let mut patch = json!({"metadata": {"annotations": {DELETE_MACHINE: OURS}}});
        for key in SKIP_WAITS.into_iter().filter(|_| rules.force) {
            patch["metadata"]["annotations"][key] = OURS.into();
        }
        let path = format!("{}/machines/{name}", self.root);
        self.api.merge_patch(&path, &patch).await?;
        Ok(Some(path))
    }

    /// Takes berth's annotations off the Machines, or a later scale-down would take one of them undrained.
    /// While a scale-down is outstanding the mark for deletion stays, so that no other Machine goes in its place.
    async fn unmark(&self) -> Result<()> {
        let mut staying = self.machines().await?;
        staying.retain(|machine| !is_deleting(machine));
        let is_settled = staying.len() <= self.replicas().await?;
        for machine in &staying {
            let keys = SKIP_WAITS.into_iter().chain(is_settled.then_some(DELETE_MACHINE));
            let ours = keys.filter(|key| machine.annotation(key) == Some(OURS));
            let removals: serde_json::Map<_, _> = ours.map(|key| (key.into(), Value::Null)).collect();
            if !removals.is_empty() {
                let path = format!("{}/machines/{}", self.root, machine.name());
                self.api.merge_patch(&path, &json!({"metadata": {"annotations": removals}})).await?;
            }
        }
        Ok(())
    }

    async fn machines(&self) -> Result<Vec<Machine>> {
        let ours = format!("{DEPLOYMENT_NAME}={}", self.name);
        list(&self.api, &format!("{}/machines", self.root), Selector::Labels(&ours)).await
    }

    async fn deployment(&self) -> Result<Object<Spec>> {
        let found = get(&self.api, &self.deployment_path()).await?;
        found.with_context(|| format!("there is no MachineDeployment {}", self.name))
    }

    fn deployment_path(&self) -> String {
        format!("{}/machinedeployments/{}", self.root, self.name)
    }
}

/// The namespace and name of the node's Machine. A kubelet can annotate its own node, so both are validated
/// before they go in a path.
fn machine_of(node: &Node) -> Result<(&str, &str)> {
    let annotation = |key: &str| {
        let value = node.annotation(key).filter(|value| is_name(value));
        value.with_context(|| {
            format!("node {}: the annotation {key} is missing, or is not a name", node.name())
        })
    };
    Ok((annotation("cluster.x-k8s.io/cluster-namespace")?, annotation("cluster.x-k8s.io/machine")?))
}

/// The delete-machine annotation ranks Machines only within their own MachineSet.
fn check_single_set(machines: &[Machine]) -> Result<()> {
    let staying = machines.iter().filter(|machine| !is_deleting(machine));
    let sets: BTreeSet<_> = staying.map(|machine| machine.label("cluster.x-k8s.io/set-name")).collect();
    ensure!(sets.len() <= 1, "its Machines are in {} MachineSets; let its own rollout end first", sets.len());
    Ok(())
}

fn is_paused(object: &Object<Spec>) -> bool {
    object.spec.paused || object.annotation("cluster.x-k8s.io/paused").is_some()
}

fn is_deleting(machine: &Machine) -> bool {
    machine.metadata.deletion_timestamp.is_some()
}

fn is_name(text: &str) -> bool {
    text.starts_with(char::is_alphanumeric)
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "-.".contains(c))
}
