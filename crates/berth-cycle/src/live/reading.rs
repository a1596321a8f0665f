//! What a cycle reads. It lists rather than watches, so that it never acts on a view older than its own writes.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use berth_core::model::{Kind, Labels, Object};
use berth_kube::{listing, listing::Pages};
use berth_objects::{
    decode,
    manifest::{Input, LIVE_ORIGIN, schema},
    raw,
};
use jiff::Timestamp;
use kube::api::ListParams;
use serde_json::{Value, json};

use super::api::Api;
use crate::{
    Record,
    pool::{Node, Pod, PodRef, Pool},
    record::Stage,
};

pub fn pod_path(pod: &PodRef) -> String {
    format!("/api/v1/namespaces/{}/pods/{}", pod.namespace, pod.name)
}

impl Api {
    pub async fn nodes(&self, selector: &str) -> Result<Vec<Value>> {
        self.list("/api/v1/nodes", ListParams::default().labels(selector)).await
    }

    /// Adds to these nodes what their drains need. They were read first, so a cordon that they show is
    /// older than the lists of pods.
    pub async fn pool(&self, nodes: &[Value], record: Option<&Record>) -> Result<Pool> {
        let mut pool = Pool::default();
        for object in nodes {
            let mut node = Node::read(object);
            let stage = record.and_then(|record| record.nodes.get(&node.name)).map(|member| &member.stage);
            if let Some(stage) = stage.filter(|stage| stage.is_draining()) {
                let on_node = ListParams::default().fields(&format!("spec.nodeName={}", node.name));
                let pods = self.list("/api/v1/pods", on_node).await?;
                node.pods = pods.iter().filter_map(Pod::read).collect();
                match stage {
                    Stage::Draining { along, .. } => node.pods.extend(self.those_left(along).await?),
                    _ => node.volumes = self.volumes(object, &pods).await?,
                }
            }
            pool.nodes.insert(node.name.clone(), node);
        }
        Ok(pool)
    }

    async fn those_left(&self, pods: &[PodRef]) -> Result<Vec<Pod>> {
        let mut left = Vec::new();
        for pod in pods {
            let found = self.get(&pod_path(pod)).await?;
            left.extend(
                found.as_ref().and_then(Pod::read).filter(|found| found.id == *pod && found.leaves.is_none()),
            );
        }
        Ok(left)
    }

    /// A volume that a DaemonSet pod uses stays attached to the end.
    async fn volumes(&self, node: &Value, pods: &[Value]) -> Result<usize> {
        let mut staying = BTreeSet::new();
        for pod in pods.iter().filter(|pod| !raw::is_finished(pod)) {
            for volume in raw::items(&pod["spec"]["volumes"]) {
                let generated = volume
                    .get("ephemeral")
                    .map(|_| format!("{}-{}", raw::name(pod), raw::text(&volume["name"])));
                let named = volume["persistentVolumeClaim"]["claimName"].as_str().map(str::to_owned);
                let Some(claim) = named.or(generated) else { continue };
                let claims = format!("/api/v1/namespaces/{}/persistentvolumeclaims", raw::namespace(pod));
                let named = ListParams::default().fields(&format!("metadata.name={}", escaped(&claim)));
                let found = self.list(&claims, named).await?;
                staying.extend(found.iter().map(|claim| raw::text(&claim["spec"]["volumeName"]).to_owned()));
            }
        }
        let attachments =
            self.list("/apis/storage.k8s.io/v1/volumeattachments", ListParams::default()).await?;
        let is_awaited = |attachment: &&Value| {
            raw::node_name(attachment) == Some(raw::name(node))
                && !staying.contains(raw::text(&attachment["spec"]["source"]["persistentVolumeName"]))
        };
        let reported = raw::items(&node["status"]["volumesAttached"]).len().saturating_sub(staying.len());
        Ok(attachments.iter().filter(is_awaited).count().max(reported))
    }

    /// The names of the disruption budgets that cover a pod.
    pub async fn budgets_of(&self, pod: &PodRef) -> Result<Vec<String>> {
        let found = self.get(&pod_path(pod)).await?.unwrap_or_default();
        let labels: Labels = serde_json::from_value(raw::labels(&found).clone()).unwrap_or_default();
        let path = format!("/apis/policy/v1/namespaces/{}/poddisruptionbudgets", pod.namespace);
        let covering = |budget: &Value| match decode::object(Kind::PodDisruptionBudget, &budget.to_string()) {
            Ok(Object::PodDisruptionBudget(key, budget)) => {
                budget.selector?.matches(&labels).then(|| key.to_string())
            }
            _ => None,
        };
        Ok(self.list(&path, ListParams::default()).await?.iter().filter_map(covering).collect())
    }

    /// All that a forecast needs. Unlike `explain`, it does without no kind: evictions hang on the answer.
    pub async fn cluster(&self) -> Result<Input> {
        let mut input = Input::default();
        input.add_object(LIVE_ORIGIN, schema::snapshot::header(Some(Timestamp::now())));
        for collection in berth_objects::kinds::collections() {
            let mut pages = Pages::new(berth_kube::api::Api::new(self.0.clone()), collection);
            while let Some(page) = match pages.next().await {
                Err(listing::Error::Unserved) => None,
                other => other.with_context(|| format!("cannot list {}", collection.resource()))?,
            } {
                page.into_iter().for_each(|object| input.add_object(LIVE_ORIGIN, slim(object)));
            }
        }
        Ok(input)
    }
}

/// Scheduling has no use for an emptyDir, but a drain has.
fn slim(mut object: Value) -> Value {
    let has_empty_dir = Pod::read(&object).is_some_and(|pod| pod.has_empty_dir);
    schema::slim(&mut object);
    if let Some(Value::Array(volumes)) = object.pointer_mut("/spec/volumes").filter(|_| has_empty_dir) {
        volumes.push(json!({"emptyDir": {}}));
    }
    object
}

/// A claim's name is not validated in a pod, so it could be anything.
fn escaped(value: &str) -> String {
    value.replace('\\', r"\\").replace(',', r"\,").replace('=', r"\=")
}
