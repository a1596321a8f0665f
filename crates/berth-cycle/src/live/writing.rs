//! What a cycle does to nodes and pods.

use anyhow::{Result, bail};
use berth_objects::raw;
use http::{Method, StatusCode};
use serde_json::json;

use super::{api::Api, reading::pod_path};
use crate::{
    machine::Eviction,
    pool::{Marks, Node},
};

/// A node's heartbeats can come between reading it and writing it.
const MARK_TRIES: usize = 10;

impl Api {
    pub async fn mark(&self, name: &str, marks: Marks, claim: &str) -> Result<()> {
        let path = format!("/api/v1/nodes/{name}");
        for _ in 0..MARK_TRIES {
            let Some(node) = self.get(&path).await? else { return Ok(()) };
            refuse_anothers(&Node::read(&node), claim)?;
            let reply = self.send(Method::PATCH, &path, &marks.patch(&node, claim)).await?;
            if reply.status != StatusCode::CONFLICT {
                return reply.found().map(drop);
            }
        }
        bail!("node {name} keeps changing while it is being marked")
    }

    /// From every node, since one may have lost the pool's labels. Returns their names.
    pub async fn unmark_all(&self, claim: &str) -> Result<Vec<String>> {
        let nodes = self.nodes("").await?;
        let ours = nodes.iter().filter(|node| Node::read(node).claimed_by.as_deref() == Some(claim));
        let names: Vec<_> = ours.map(|node| raw::name(node).to_owned()).collect();
        for name in &names {
            self.mark(name, Marks::None, claim).await?;
        }
        Ok(names)
    }

    /// Returns why the pod stays, if it does. It gets its own grace period either way.
    pub async fn evict(&self, Eviction { pod, forced }: &Eviction) -> Result<Option<String>> {
        let options = json!({"apiVersion": "v1", "kind": "DeleteOptions", "preconditions": {"uid": pod.uid}});
        let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod.name}, "deleteOptions": options});
        let reply = match forced {
            true => self.send_once(Method::DELETE, &pod_path(pod), &options).await,
            false => self.send_once(Method::POST, &format!("{}/eviction", pod_path(pod)), &eviction).await,
        };
        let reply = match reply {
            Ok(reply) if reply.status.is_success() || reply.status == StatusCode::NOT_FOUND => {
                return Ok(None);
            }
            Ok(reply) => reply,
            Err(error) => return Ok(Some(format!("could not be evicted: {error:#}"))),
        };
        let budgets = self.budgets_of(pod).await?;
        Ok(Some(match reply.message().to_lowercase().replace(' ', "").contains("disruptionbudget") {
            true => format!("is kept by disruption budget {}", budgets.join(" and ")),
            false => format!("could not be evicted: {}", reply.message()),
        }))
    }
}

pub fn refuse_anothers(node: &Node, claim: &str) -> Result<()> {
    match node.claimed_by.as_deref().filter(|&other| other != claim) {
        Some(other) => bail!(
            "node {} belongs to another cycle, whose record is the ConfigMap {other}; finish or abort that one first",
            node.name
        ),
        None => Ok(()),
    }
}
