//! The two ways to remove a pod. Either gives the pod its own grace period unless `grace` is set, and spares a
//! newer pod of the same name.
//!
//! Neither request is repeated here, because the caller must first decide whether the pod should still go.

use std::time::Duration;

use serde_json::{Value, json};

use crate::api::{Api, Error};

/// Asks the Eviction API, which refuses to break a disruption budget: see [`Error::is_budget_refusal`].
pub async fn evict(
    api: &Api,
    namespace: &str,
    name: &str,
    uid: &str,
    grace: Option<Duration>,
) -> Result<(), Error> {
    let eviction = json!({
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": name},
        "deleteOptions": delete_options(uid, grace),
    });
    let path = format!("{}/eviction", pod_path(namespace, name));
    api.retrying_for(Duration::ZERO).create(&path, &eviction).await.map(drop)
}

/// Deletes the pod, whatever its disruption budgets say.
pub async fn delete(
    api: &Api,
    namespace: &str,
    name: &str,
    uid: &str,
    grace: Option<Duration>,
) -> Result<(), Error> {
    api.retrying_for(Duration::ZERO)
        .delete(&pod_path(namespace, name), Some(&delete_options(uid, grace)))
        .await
}

pub fn pod_path(namespace: &str, name: &str) -> String {
    format!("/api/v1/namespaces/{namespace}/pods/{name}")
}

fn delete_options(uid: &str, grace: Option<Duration>) -> Value {
    let seconds = grace.map(|grace| grace.as_secs());
    json!({"apiVersion": "v1", "kind": "DeleteOptions", "preconditions": {"uid": uid}, "gracePeriodSeconds": seconds})
}
