//! What a cycle reads. It lists rather than watches, so that it never acts on a view older than its own writes.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use berth_core::model::{self, Kind, Labels};
use berth_kube::{
    Api,
    eviction::pod_path,
    listing::{self, Pages, Selector},
};
use berth_objects::{
    decode,
    manifest::{Input, LIVE_ORIGIN, schema},
    raw,
};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    Record,
    client::{get, list},
    objects::{self, Object},
    pool::{Pod, PodRef, Pool},
    record::Stage,
};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PvcSpec {
    volume_name: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct AttachmentSpec {
    node_name: String,
    source: AttachmentSource,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct AttachmentSource {
    persistent_volume_name: String,
}

pub async fn nodes(api: &Api, selector: &str) -> Result<Vec<objects::Node>> {
    list(api, "/api/v1/nodes", Selector::Labels(selector)).await
}

/// Adds the pods and volumes of the nodes that are being drained. The nodes were read first, so a node that
/// shows a cordon had it before its pods were listed.
pub async fn pool(api: &Api, nodes: &[objects::Node], record: &Record) -> Result<Pool> {
    let mut pool = Pool::of(nodes);
    for object in nodes {
        let stage =
            record.nodes.get(object.name()).map(|member| &member.stage).filter(|stage| stage.is_draining());
        let (Some(stage), Some(node)) = (stage, pool.nodes.get_mut(object.name())) else { continue };
        let pods =
            list(api, "/api/v1/pods", Selector::Fields(&format!("spec.nodeName={}", node.name))).await?;
        node.pods = pods.iter().filter_map(Pod::evictable).collect();
        match stage {
            Stage::Draining { remote_pods, .. } => node.pods.extend(still_running(api, remote_pods).await?),
            _ => node.volumes = volumes_to_detach(api, object, &pods).await?,
        }
    }
    Ok(pool)
}

async fn still_running(api: &Api, pods: &[PodRef]) -> Result<Vec<Pod>> {
    let mut running = Vec::new();
    for id in pods {
        let pod = get(api, &pod_path(&id.namespace, &id.name)).await?.as_ref().and_then(Pod::evictable);
        running.extend(pod.filter(|pod| pod.id == *id && pod.deletion_time.is_none()));
    }
    Ok(running)
}

/// The volumes of pods that stay, such as a DaemonSet's, never detach and are not counted.
async fn volumes_to_detach(api: &Api, node: &objects::Node, pods: &[objects::Pod]) -> Result<usize> {
    let mut staying = BTreeSet::new();
    for pod in pods.iter().filter(|pod| !pod.is_finished()) {
        let path = format!("/api/v1/namespaces/{}/persistentvolumeclaims", pod.metadata.namespace);
        for name in pod.pvc_names() {
            // The API server does not validate a pod's claimName, so it is escaped and kept out of the path.
            let name = name.replace('\\', r"\\").replace(',', r"\,").replace('=', r"\=");
            let pvcs: Vec<Object<PvcSpec>> =
                list(api, &path, Selector::Fields(&format!("metadata.name={name}"))).await?;
            staying.extend(pvcs.into_iter().map(|pvc| pvc.spec.volume_name));
        }
    }
    let attachments: Vec<Object<AttachmentSpec>> =
        list(api, "/apis/storage.k8s.io/v1/volumeattachments", Selector::All).await?;
    let must_detach = |spec: &AttachmentSpec| {
        spec.node_name == node.name() && !staying.contains(&spec.source.persistent_volume_name)
    };
    let reported = node.status.volumes_attached.len().saturating_sub(staying.len());
    Ok(attachments.iter().filter(|attachment| must_detach(&attachment.spec)).count().max(reported))
}

/// The names of the disruption budgets that cover a pod.
pub async fn budgets_of(api: &Api, id: &PodRef) -> Result<Vec<String>> {
    let pod: Value = get(api, &pod_path(&id.namespace, &id.name)).await?.unwrap_or_default();
    let labels: Labels = serde_json::from_value(raw::labels(&pod).clone()).unwrap_or_default();
    let path = format!("/apis/policy/v1/namespaces/{}/poddisruptionbudgets", id.namespace);
    let covering = |budget: &Value| match decode::object(Kind::PodDisruptionBudget, &budget.to_string()) {
        Ok(model::Object::PodDisruptionBudget(key, budget)) => {
            budget.selector?.matches(&labels).then(|| key.to_string())
        }
        _ => None,
    };
    Ok(list(api, &path, Selector::All).await?.iter().filter_map(covering).collect())
}

/// Reads every kind for a forecast. Unlike in `explain`, a forbidden kind is an error, since evictions depend
/// on the answer.
pub async fn cluster(api: &Api) -> Result<Input> {
    let mut input = Input::default();
    input.add_object(LIVE_ORIGIN, schema::snapshot::header(Some(Timestamp::now())));
    for collection in berth_objects::kinds::collections() {
        let mut pages = Pages::new(api.clone(), collection);
        while let Some(page) = match pages.next().await {
            Err(listing::Error::Unserved) => None,
            other => other.with_context(|| format!("cannot list {}", collection.resource()))?,
        } {
            for object in page {
                input.add_object(LIVE_ORIGIN, slim(object));
            }
        }
    }
    Ok(input)
}

/// Keeps the fields that scheduling reads, and also whether a pod has an emptyDir volume.
fn slim(mut object: Value) -> Value {
    let has_empty_dir =
        raw::kind(&object) == "Pod" && Pod::from_json(&object).is_some_and(|pod| pod.has_empty_dir);
    schema::slim(&mut object);
    if has_empty_dir && let Some(Value::Array(volumes)) = object.pointer_mut("/spec/volumes") {
        volumes.push(json!({"emptyDir": {}}));
    }
    object
}
