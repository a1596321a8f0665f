//! Follows Deployments, ReplicaSets, pods, HPAs and namespaces, and keeps of each what the gateway reads.

use std::{collections::HashSet, net::IpAddr, time::Duration};

use berth_kube::{Client, describe, impatient};
use futures::StreamExt;
use kube::{
    Api, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind},
    runtime::watcher::{self, Event},
};
use tokio::{sync::mpsc::Sender, time::sleep};

use crate::{
    deployment::{Deployment, Port, items, text},
    settings::Defaults,
};

pub const DELETION_COST: &str = "controller.kubernetes.io/pod-deletion-cost";
/// Nearly the lowest, and one that nobody else is likely to have set.
pub const MARK: &str = "-2147483642";

const WATCH_SECONDS: u32 = 20;
const OVERDUE: Duration = Duration::from_secs(5);
/// Whole objects are held for as long as their page is.
const PAGE_SIZE: u32 = 100;
const FIRST_RETRY: Duration = Duration::from_millis(250);
const LONGEST_RETRY: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    Deployment,
    ReplicaSet,
    Pod,
    HorizontalPodAutoscaler,
    Namespace,
}

impl Kind {
    pub const ALL: [Self; 5] =
        [Self::Deployment, Self::ReplicaSet, Self::Pod, Self::HorizontalPodAutoscaler, Self::Namespace];

    /// Its group, version and plural.
    pub fn address(self) -> [&'static str; 3] {
        match self {
            Self::Deployment => ["apps", "v1", "deployments"],
            Self::ReplicaSet => ["apps", "v1", "replicasets"],
            Self::Namespace => ["", "v1", "namespaces"],
            Self::Pod => ["", "v1", "pods"],
            Self::HorizontalPodAutoscaler => ["autoscaling", "v2", "horizontalpodautoscalers"],
        }
    }
}

pub enum Update {
    /// By UID. `None` if it has gone, or is of no interest.
    Object(String, Option<Object>),
    /// Any other object of the kind has gone.
    Listed(Kind, HashSet<String>),
    Failed(Kind),
}

#[derive(PartialEq)]
pub struct Object {
    pub kind: Kind,
    /// Its controller's [`child_key`], or the one of the Deployment that an HPA scales.
    pub parent: String,
    pub body: Body,
}

#[derive(PartialEq)]
pub enum Body {
    Deployment(Box<Deployment>),
    ReplicaSet,
    Pod(Pod),
    /// By its name.
    Autoscaler(String),
    Namespace,
}

#[derive(PartialEq)]
pub struct Pod {
    pub name: String,
    pub address: Option<IpAddr>,
    pub ports: Vec<Port>,
    pub is_ready: bool,
    pub is_marked: bool,
}

/// An owner reference can name any UID, so it counts only within its own namespace.
pub fn child_key(namespace: &str, uid_or_name: &str) -> String {
    format!("{namespace}/{uid_or_name}")
}

/// Runs until nobody listens. After a failure it lists afresh, which proves that nothing was missed.
pub async fn follow(client: Client, kind: Kind, defaults: Defaults, updates: Sender<Update>) -> Option<()> {
    let [group, version, plural] = kind.address();
    let resource = ApiResource::from_gvk_with_plural(
        &GroupVersionKind::gvk(group, version, &format!("{kind:?}")),
        plural,
    );
    let client = impatient(client, Duration::from_secs(WATCH_SECONDS.into()) + OVERDUE);
    let config = watcher::Config::default().timeout(WATCH_SECONDS).page_size(PAGE_SIZE);
    let mut retry = FIRST_RETRY;
    loop {
        let mut events = watcher::watcher(Api::all_with(client.clone(), &resource), config.clone()).boxed();
        let mut listed = HashSet::new();
        let error = loop {
            let update = match events.next().await? {
                Ok(Event::<DynamicObject>::Init) => {
                    listed.clear();
                    continue;
                }
                Ok(Event::InitApply(object)) => {
                    listed.extend(object.uid());
                    Update::Object(object.uid().unwrap_or_default(), read(kind, &object, &defaults))
                }
                Ok(Event::InitDone) => {
                    retry = retry.min(4 * FIRST_RETRY);
                    Update::Listed(kind, std::mem::take(&mut listed))
                }
                Ok(Event::Apply(object)) => {
                    Update::Object(object.uid().unwrap_or_default(), read(kind, &object, &defaults))
                }
                Ok(Event::Delete(object)) => Update::Object(object.uid().unwrap_or_default(), None),
                Err(error) => break describe(&error),
            };
            updates.send(update).await.ok()?;
        };
        tracing::warn!(?kind, error, "watch failed; nothing is scaled down until it is back");
        updates.send(Update::Failed(kind)).await.ok()?;
        sleep(retry).await;
        retry = (2 * retry).min(LONGEST_RETRY);
    }
}

fn read(kind: Kind, object: &DynamicObject, defaults: &Defaults) -> Option<Object> {
    let controller = |wanted: &str| {
        let mut owners = object.owner_references().iter();
        owners
            .find(|owner| owner.controller == Some(true) && owner.kind == wanted)
            .map(|owner| owner.uid.as_str())
    };
    let (parent, body) = match kind {
        Kind::Deployment => {
            let deployment = Deployment::read(&serde_json::to_value(object).ok()?, defaults);
            ("", Body::Deployment(deployment.is_served.then_some(deployment)?.into()))
        }
        // So that it is found by its name.
        Kind::Namespace => return Some(Object { kind, parent: object.name_any(), body: Body::Namespace }),
        Kind::ReplicaSet => (controller("Deployment")?, Body::ReplicaSet),
        Kind::Pod => (controller("ReplicaSet")?, Body::Pod(read_pod(object)?)),
        Kind::HorizontalPodAutoscaler => {
            let target = Some(&object.data["spec"]["scaleTargetRef"])
                .filter(|target| target["kind"] == "Deployment")?;
            (text(&target["name"]), Body::Autoscaler(object.name_any()))
        }
    };
    Some(Object { kind, parent: child_key(&object.namespace()?, parent), body })
}

/// One that is terminating or has finished is no replica any more.
fn read_pod(pod: &DynamicObject) -> Option<Pod> {
    let status = &pod.data["status"];
    let is_over = pod.metadata.deletion_timestamp.is_some()
        || ["Succeeded", "Failed"].contains(&text(&status["phase"]));
    (!is_over).then(|| Pod {
        name: pod.name_any(),
        address: text(&status["podIP"]).parse().ok(),
        ports: Port::all(&pod.data["spec"]),
        is_ready: items(&status["conditions"]).any(|it| it["type"] == "Ready" && it["status"] == "True"),
        is_marked: pod.annotations().get(DELETION_COST).is_some_and(|cost| cost == MARK),
    })
}
