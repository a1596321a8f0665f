//! What a cycle reads. It lists rather than watches, so that it never acts on a view older than its own writes.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use berth_core::model::{self, Kind, Labels};
use berth_kube::{
    Api,
    eviction::pod_path,
    listing::{self, Pages, Selector},
};
use berth_objects::{
    decode, kinds,
    manifest::{Input, Keep, LIVE_ORIGIN, list_item, schema},
    raw,
};
use jiff::Timestamp;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, value::RawValue};

use crate::{
    Record,
    client::{get, list},
    objects::{self, Object},
    pod::{Pod, PodRef},
    pool::Pool,
    record::{Call, Stage},
    workload::{Health, Workload, desired_pods},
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

/// The nodes with what they offer, which includes their DRA devices.
pub async fn offers(api: &Api, nodes: &[objects::Node]) -> Result<Pool> {
    let mut pool = Pool::of(nodes);
    for collection in kinds::collections().filter(|collection| collection.kind == "ResourceSlice") {
        for_each(api, collection, |slice| {
            if let Some(node) = raw::node_name(&slice).and_then(|name| pool.nodes.get_mut(name)) {
                let spec = &slice["spec"];
                node.offer.add_devices(raw::text(&spec["driver"]), raw::items(&spec["devices"]).len());
            }
        })
        .await?;
    }
    Ok(pool)
}

/// Adds the pods, volumes and workloads of the nodes that are being drained. The nodes were read first, so a node
/// that shows a cordon had it before its pods were listed.
pub async fn pool(api: &Api, nodes: &[objects::Node], record: &Record) -> Result<Pool> {
    let mut pool = offers(api, nodes).await?;
    let called = record.call.as_ref().and_then(|pending| match &pending.call {
        Call::Remove(name) | Call::Reimage(name) => Some(name.as_str()),
        Call::Resize => None,
    });
    for object in nodes {
        let stage = record.nodes.get(object.name()).map(|member| &member.stage);
        let stage = stage.filter(|stage| stage.is_draining() || called == Some(object.name()));
        let (Some(stage), Some(node)) = (stage, pool.nodes.get_mut(object.name())) else { continue };
        let pods =
            list(api, "/api/v1/pods", Selector::Fields(&format!("spec.nodeName={}", node.name))).await?;
        node.pods = pods.iter().filter_map(Pod::evictable).collect();
        match stage {
            Stage::Draining { remote_pods, .. } => node.pods.extend(still_running(api, remote_pods).await?),
            _ => node.volumes = volumes_to_detach(api, object, &pods).await?,
        }
    }
    // A workload is counted before its first eviction, and not again until the drains are over.
    let known = record.disturbed.iter().map(|it| &it.workload);
    let workloads = match record.count(Stage::is_draining) {
        0 => known.cloned().collect(),
        _ => {
            let known: BTreeSet<_> = known.collect();
            let pods =
                pool.nodes.values().flat_map(|node| &node.pods).filter(|pod| pod.deletion_time.is_none());
            pods.filter_map(|pod| pod.workload.clone()).filter(|it| !known.contains(it)).collect()
        }
    };
    pool.workloads = health(api, workloads).await?;
    Ok(pool)
}

async fn health(api: &Api, workloads: BTreeSet<Workload>) -> Result<BTreeMap<Workload, Health>> {
    let namespaces: BTreeSet<_> = workloads.iter().map(|workload| workload.namespace.clone()).collect();
    let mut all = BTreeMap::new();
    for workload in workloads {
        let desired = match workload.collection() {
            Some(path) => {
                Some(named(api, &path, &workload.name).await?.map_or(0, |owner| desired_pods(&owner)))
            }
            None => None,
        };
        all.insert(workload, Health { desired, ..Health::default() });
    }
    for namespace in namespaces {
        let pods: Vec<objects::Pod> =
            list(api, &format!("/api/v1/namespaces/{namespace}/pods"), Selector::All).await?;
        for pod in pods.iter().filter(|pod| !pod.is_finished() && pod.metadata.deletion_timestamp.is_none()) {
            if let Some(health) = Workload::of(pod).and_then(|workload| all.get_mut(&workload)) {
                *(if pod.is_ready() { &mut health.ready } else { &mut health.unready }) += 1;
            }
        }
    }
    Ok(all)
}

/// The API server does not validate the names by which a pod refers to other objects, so the name is escaped and
/// kept out of the path.
async fn named<T: DeserializeOwned>(api: &Api, collection: &str, name: &str) -> Result<Option<T>> {
    let name = name.replace('\\', r"\\").replace(',', r"\,").replace('=', r"\=");
    Ok(list(api, collection, Selector::Fields(&format!("metadata.name={name}"))).await?.pop())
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
            let pvc: Option<Object<PvcSpec>> = named(api, &path, &name).await?;
            staying.extend(pvc.map(|pvc| pvc.spec.volume_name));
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
    for collection in kinds::collections().filter(|collection| !collection.only_makes_pods) {
        for_each(api, collection, |object| input.add_object(LIVE_ORIGIN, object)).await?;
    }
    Ok(input)
}

/// Takes the fields that scheduling reads. A kind that the server does not have counts as empty.
async fn for_each(api: &Api, collection: kinds::Collection, mut take: impl FnMut(Value)) -> Result<()> {
    let mut pages = Pages::new(&api.slimming(&collection), collection.path());
    while let Some(page) = match pages.next::<Box<RawValue>>().await {
        Err(listing::Error::Unserved) => None,
        other => other.with_context(|| format!("cannot list {}", collection.resource()))?,
    } {
        for item in page {
            let object = list_item(item.get(), &collection, Keep::Slim).map_err(anyhow::Error::msg);
            take(object.with_context(|| format!("cannot read one of the {}", collection.resource()))?);
        }
    }
    Ok(())
}
