//! Scales a Cluster API MachineDeployment. Every write sets an absolute value, so any call can be repeated.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use berth_kube::{Api, listing::Selector};
use serde::Deserialize;
use serde_json::json;
use tokio::time::sleep;

use crate::{
    Record, Rules,
    client::{self, get, list},
    objects::{Node, Object},
};

const GROUP: &str = "/apis/cluster.x-k8s.io";
const DEPLOYMENT_NAME: &str = "cluster.x-k8s.io/deployment-name";
const DELETE_MACHINE: &str = "cluster.x-k8s.io/delete-machine";
const SKIP_DRAIN: &str = "machine.cluster.x-k8s.io/exclude-node-draining";
const POLL_INTERVAL: Duration = Duration::from_millis(500);

type Machine = Object;

#[derive(Default, Deserialize)]
#[serde(default)]
struct DeploymentSpec {
    replicas: Option<u32>,
    paused: bool,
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

    pub(super) async fn attach(&mut self, nodes: &[Node], record: &mut Record) -> Result<()> {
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
        Ok(())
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
        ensure!(!deployment.spec.paused, "it is paused");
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
        self.api.merge_patch(&self.deployment_path(), &patch).await?;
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
        let mut patch = json!({"metadata": {"annotations": {DELETE_MACHINE: "berth"}}});
        if rules.force {
            patch["metadata"]["annotations"][SKIP_DRAIN] = "berth".into();
        }
        let path = format!("{}/machines/{name}", self.root);
        self.api.merge_patch(&path, &patch).await?;
        Ok(Some(path))
    }

    async fn machines(&self) -> Result<Vec<Machine>> {
        let ours = format!("{DEPLOYMENT_NAME}={}", self.name);
        list(&self.api, &format!("{}/machines", self.root), Selector::Labels(&ours)).await
    }

    async fn deployment(&self) -> Result<Object<DeploymentSpec>> {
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

fn is_deleting(machine: &Machine) -> bool {
    machine.metadata.deletion_timestamp.is_some()
}

fn is_name(text: &str) -> bool {
    text.starts_with(char::is_alphanumeric)
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "-.".contains(c))
}
