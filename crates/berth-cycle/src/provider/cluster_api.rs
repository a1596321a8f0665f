//! A MachineDeployment. Every write sets an absolute value, so any call can be repeated.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use berth_kube::Client;
use berth_objects::raw;
use http::Method;
use kube::api::ListParams;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::{Record, Rules, live::api::Api};

const GROUP: &str = "/apis/cluster.x-k8s.io";
const DEPLOYMENT_NAME: &str = "cluster.x-k8s.io/deployment-name";
const DELETE_MACHINE: &str = "cluster.x-k8s.io/delete-machine";
const SKIP_DRAIN: &str = "machine.cluster.x-k8s.io/exclude-node-draining";
const LOOK_INTERVAL: Duration = Duration::from_millis(500);

pub struct ClusterApi {
    api: Api,
    /// The path of the MachineDeployment's namespace, and its name.
    root: String,
    name: String,
}

impl ClusterApi {
    /// For the management cluster.
    pub fn new(client: Client) -> Self {
        Self { api: Api(client), root: String::new(), name: String::new() }
    }

    pub(super) async fn attach(&mut self, nodes: &[Value], record: &mut Record) -> Result<()> {
        let group = self.api.get(GROUP).await?;
        let group = group.context("this cluster does not serve Cluster API; pass --management-kubeconfig")?;
        let root = format!("{GROUP}/{}/namespaces", raw::text(&group["preferredVersion"]["version"]));
        let is_new = record.machine_deployment.is_none();
        let key = match (&record.machine_deployment, nodes.first()) {
            (Some(key), _) => key.clone(),
            (None, node) => {
                let (namespace, name) = machine_of(node.context("the pool has no node")?)?;
                let machine = self.api.get(&format!("{root}/{namespace}/machines/{name}")).await?;
                let machine = machine.with_context(|| format!("there is no Machine {namespace}/{name}"))?;
                let owner = raw::labels(&machine)[DEPLOYMENT_NAME].as_str();
                format!(
                    "{namespace}/{}",
                    owner.with_context(|| format!("Machine {name} is of no MachineDeployment"))?
                )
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

    async fn check(&self, nodes: &[Value]) -> Result<()> {
        let (deployment, machines) = (self.deployment().await?, self.machines().await?);
        for node in nodes {
            is_among(&machines, node)?;
        }
        let (replicas, metadata) = (self.replicas().await?, &deployment["metadata"]);
        ensure!(
            replicas == nodes.len(),
            "spec.replicas is {replicas}, but the number of nodes that --selector finds is {}",
            nodes.len()
        );
        ensure!(deployment["spec"]["paused"] != true, "it is paused");
        ensure!(
            metadata["annotations"]["cluster.x-k8s.io/replicas-managed-by"].is_null(),
            "something else manages its replicas"
        );
        ensure!(
            metadata["labels"]["topology.cluster.x-k8s.io/owned"].is_null(),
            "a ClusterClass topology owns it, and would undo any change"
        );
        has_one_set(&machines)
    }

    pub(super) async fn replicas(&self) -> Result<usize> {
        let replicas =
            self.deployment().await?["spec"]["replicas"].as_u64().filter(|&count| count <= u32::MAX.into());
        Ok(replicas.with_context(|| format!("MachineDeployment {} has no spec.replicas", self.name))?
            as usize)
    }

    /// Sets the size. `node` is the one to lose on the way.
    pub(super) async fn call(&self, size: usize, node: Option<&Value>, rules: &Rules) -> Result<()> {
        let doomed = match node {
            Some(node) => Some(self.doom(node, rules).await?),
            None => None,
        };
        let patch = json!({"spec": {"replicas": size}});
        self.api.send(Method::PATCH, &self.deployment_path(), &patch).await?.ok()?;
        // Until its MachineSet has acted, the next call could undo this one.
        let (Some(path), started) = (doomed.flatten(), Instant::now()) else { return Ok(()) };
        while self.api.get(&path).await?.is_some_and(|machine| !is_deleting(&machine)) {
            ensure!(started.elapsed() < rules.node_timeout, "{path} was not deleted within --node-timeout");
            sleep(LOOK_INTERVAL).await;
        }
        Ok(())
    }

    /// Makes the node's Machine the first that a scale-down takes. Returns its path, unless it has gone.
    async fn doom(&self, node: &Value, rules: &Rules) -> Result<Option<String>> {
        let (machines, (_, name)) = (self.machines().await?, machine_of(node)?);
        let staying = || machines.iter().filter(|machine| !is_deleting(machine));
        if staying().all(|machine| raw::name(machine) != name) {
            return Ok(None);
        }
        has_one_set(&machines)?;
        let is_marked = |machine: &&Value| !machine["metadata"]["annotations"][DELETE_MACHINE].is_null();
        if let Some(other) = staying().filter(is_marked).map(raw::name).find(|&other| other != name) {
            bail!("Machine {other} is marked for deletion too, and might go undrained in place of {name}");
        }
        let mut patch = json!({"metadata": {"annotations": {DELETE_MACHINE: "berth"}}});
        if rules.force {
            raw::set_entry(&mut patch, "metadata.annotations", SKIP_DRAIN, "berth");
        }
        let path = format!("{}/machines/{name}", self.root);
        self.api.send(Method::PATCH, &path, &patch).await?.ok()?;
        Ok(Some(path))
    }

    async fn machines(&self) -> Result<Vec<Value>> {
        let ours = ListParams::default().labels(&format!("{DEPLOYMENT_NAME}={}", self.name));
        self.api.list(&format!("{}/machines", self.root), ours).await
    }

    async fn deployment(&self) -> Result<Value> {
        let found = self.api.get(&self.deployment_path()).await?;
        found.with_context(|| format!("there is no MachineDeployment {}", self.name))
    }

    fn deployment_path(&self) -> String {
        format!("{}/machinedeployments/{}", self.root, self.name)
    }
}

/// Its namespace and name. A kubelet can annotate its own node, so these are checked before they go in a path.
fn machine_of(node: &Value) -> Result<(&str, &str)> {
    let annotation = |key: &str| {
        let value = node["metadata"]["annotations"][key].as_str().filter(|value| is_name(value));
        value.with_context(|| {
            format!("node {}: the annotation {key} is missing, or is not a name", raw::name(node))
        })
    };
    Ok((annotation("cluster.x-k8s.io/cluster-namespace")?, annotation("cluster.x-k8s.io/machine")?))
}

fn is_among(machines: &[Value], node: &Value) -> Result<()> {
    let (namespace, name) = machine_of(node)?;
    let is_ours =
        machines.iter().any(|machine| (raw::namespace(machine), raw::name(machine)) == (namespace, name));
    ensure!(is_ours, "node {} is not one of its nodes; select one pool", raw::name(node));
    Ok(())
}

/// The mark ranks Machines only within their own MachineSet.
fn has_one_set(machines: &[Value]) -> Result<()> {
    let staying = machines.iter().filter(|machine| !is_deleting(machine));
    let sets: BTreeSet<_> =
        staying.map(|machine| raw::text(&raw::labels(machine)["cluster.x-k8s.io/set-name"])).collect();
    ensure!(sets.len() <= 1, "its Machines are in {} MachineSets; let its own rollout end first", sets.len());
    Ok(())
}

fn is_deleting(machine: &Value) -> bool {
    !machine["metadata"]["deletionTimestamp"].is_null()
}

fn is_name(text: &str) -> bool {
    text.starts_with(char::is_alphanumeric)
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "-.".contains(c))
}
