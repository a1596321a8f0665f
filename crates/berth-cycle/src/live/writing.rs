//! What a cycle does to nodes and pods. `owner` is the cycle's record, as `namespace/name`.

use anyhow::{Context, Result, bail};
use berth_kube::{Api, api::found, eviction};

use super::reading;
use crate::{
    client::get,
    machine::Eviction,
    objects,
    pool::{Marks, OWNER},
    wait::Refusal,
};

/// The kubelet's status updates can come between reading a node and patching it.
const MARK_TRIES: usize = 10;

pub async fn mark(api: &Api, name: &str, marks: Marks, owner: &str) -> Result<()> {
    let path = format!("/api/v1/nodes/{name}");
    for _ in 0..MARK_TRIES {
        let Some(node) = get(api, &path).await? else { return Ok(()) };
        check_owner(&node, owner)?;
        match found(api.merge_patch(&path, &marks.patch(&node, owner)).await) {
            Err(error) if error.is_conflict() => {}
            result => return result.map(drop).with_context(|| format!("PATCH {path}")),
        }
    }
    bail!("node {name} keeps changing while it is being marked")
}

/// Returns the names of the nodes. It looks at every node, since one may have lost the pool's labels.
pub async fn unmark_all(api: &Api, owner: &str) -> Result<Vec<String>> {
    let mut names = Vec::new();
    for node in reading::nodes(api, "").await? {
        if node.annotation(OWNER) == Some(owner) {
            mark(api, node.name(), Marks::None, owner).await?;
            names.push(node.metadata.name);
        }
    }
    Ok(names)
}

/// Returns why the pod stays, if it does.
pub async fn evict(api: &Api, Eviction { pod, forced }: &Eviction) -> Result<Option<Refusal>> {
    let result = match forced {
        true => eviction::delete(api, &pod.namespace, &pod.name, &pod.uid, None).await,
        false => eviction::evict(api, &pod.namespace, &pod.name, &pod.uid, None).await,
    };
    let Err(error) = found(result) else { return Ok(None) };
    // The Eviction API refuses a pod that has two budgets with a plain 500, which names no cause.
    if error.is_budget_refusal() || (!forced && error.code() == Some(500)) {
        let budgets = reading::budgets_of(api, pod).await?;
        if error.is_budget_refusal() || budgets.len() > 1 {
            return Ok(Some(Refusal::Budgets(budgets)));
        }
    }
    Ok(Some(Refusal::Other(error.message().into())))
}

/// Fails if another cycle has marked the node.
pub fn check_owner(node: &objects::Node, owner: &str) -> Result<()> {
    match node.annotation(OWNER) {
        Some(other) if other != owner => bail!(
            "node {} belongs to another cycle, whose record is the ConfigMap {other}; finish or abort that one first",
            node.name()
        ),
        _ => Ok(()),
    }
}
