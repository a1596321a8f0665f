//! Watches Deployments, ReplicaSets, pods, Services, HPAs and namespaces, and keeps of each object what the gateway needs.

use std::{collections::BTreeMap, net::IpAddr};

use berth_kube::{
    Api,
    watch::{Event, Watch},
};
use berth_objects::kinds::{self, Collection};
use serde_json::from_str;
use tokio::sync::mpsc::Sender;

use crate::{
    deployment::Deployment,
    objects::{self, HorizontalPodAutoscaler, Metadata, PartialObject, Port, ServiceSpec, WithSpec},
    settings::Defaults,
};

pub const DELETION_COST: &str = "controller.kubernetes.io/pod-deletion-cost";
/// Nearly the lowest cost, and one that nobody else is likely to have set.
pub const LOW_COST: &str = "-2147483642";

/// What the Services of a namespace are listed under. No object can have this name.
pub const SERVICES: &str = "(services)";
const WATCH_SECONDS: u32 = 20;

/// What an object has in its `kind` field.
pub type Kind = &'static str;

pub fn collections() -> impl Iterator<Item = Collection> {
    let autoscalers = kinds::v1("HorizontalPodAutoscaler", "autoscaling", "horizontalpodautoscalers");
    let is_needed =
        |it: &Collection| matches!(it.kind, "Deployment" | "ReplicaSet" | "Pod" | "Service" | "Namespace");
    kinds::collections().filter(is_needed).chain([autoscalers.version("v2")])
}

#[derive(PartialEq)]
pub struct Object {
    pub uid: String,
    /// The [`parent_key`] of its controller, of the Deployment that an HPA scales, or of [`SERVICES`].
    pub parent: String,
    pub body: Body,
}

#[derive(PartialEq)]
pub enum Body {
    Deployment(Box<Deployment>),
    /// A Deployment that the gateway does not serve.
    Unserved {
        namespace: String,
        name: String,
    },
    ReplicaSet,
    Service {
        name: String,
        selector: BTreeMap<String, String>,
    },
    Pod(Pod),
    Autoscaler {
        name: String,
    },
    Namespace,
}

#[derive(PartialEq)]
pub struct Pod {
    pub name: String,
    pub address: Option<IpAddr>,
    pub ports: Vec<Port>,
    pub is_ready: bool,
    pub has_low_cost: bool,
}

/// An owner reference can name any UID, so it counts only within its own namespace.
pub fn parent_key(namespace: &str, uid_or_name: &str) -> String {
    format!("{namespace}/{uid_or_name}")
}

/// Sends the events of one kind until the receiver is dropped.
pub async fn follow(api: Api, collection: Collection, events: Sender<(Kind, Event)>) {
    let mut watch = Watch::new(api, collection, WATCH_SECONDS);
    while events.send((collection.kind, watch.next().await)).await.is_ok() {}
}

/// Returns `None` for an object that is of no interest.
pub fn read(kind: Kind, json: &str, defaults: &Defaults) -> serde_json::Result<Option<Object>> {
    let object = |metadata: &Metadata, parent: Option<&str>, body| {
        Some(Object { uid: metadata.uid.clone(), parent: parent_key(&metadata.namespace, parent?), body })
    };
    Ok(match kind {
        "Deployment" => {
            let read: objects::Deployment = from_str(json)?;
            let deployment = Deployment::read(&read, defaults);
            let body = match deployment.is_served {
                true => Body::Deployment(deployment.into()),
                false if read.metadata.deletion_timestamp.is_some() => return Ok(None),
                false => Body::Unserved { namespace: deployment.namespace, name: deployment.name },
            };
            object(&read.metadata, Some(""), body)
        }
        "Service" => {
            let WithSpec { metadata, spec: ServiceSpec { selector } } = from_str(json)?;
            let parent = (!selector.is_empty()).then_some(SERVICES);
            object(&metadata, parent, Body::Service { name: metadata.name.clone(), selector })
        }
        "ReplicaSet" => {
            let PartialObject { metadata } = from_str(json)?;
            object(&metadata, metadata.controller("Deployment"), Body::ReplicaSet)
        }
        "Pod" => {
            let pod: objects::Pod = from_str(json)?;
            replica(&pod)
                .and_then(|it| object(&pod.metadata, pod.metadata.controller("ReplicaSet"), Body::Pod(it)))
        }
        "HorizontalPodAutoscaler" => {
            let read: HorizontalPodAutoscaler = from_str(json)?;
            object(&read.metadata, read.deployment(), Body::Autoscaler { name: read.metadata.name.clone() })
        }
        "Namespace" => {
            let PartialObject { metadata } = from_str(json)?;
            object(&metadata, metadata.deletion_timestamp.is_none().then_some(""), Body::Namespace)
        }
        _ => None,
    })
}

/// A pod that is terminating or has finished is no longer a replica.
fn replica(objects::Pod { metadata, spec, status }: &objects::Pod) -> Option<Pod> {
    let is_over =
        metadata.deletion_timestamp.is_some() || matches!(status.phase.as_str(), "Succeeded" | "Failed");
    (!is_over).then(|| Pod {
        name: metadata.name.clone(),
        address: status.pod_ip.parse().ok(),
        ports: spec.tcp_ports(),
        is_ready: status.conditions.iter().any(|it| it.r#type == "Ready" && it.status == "True"),
        has_low_cost: metadata.annotations.get(DELETION_COST).is_some_and(|cost| cost == LOW_COST),
    })
}
