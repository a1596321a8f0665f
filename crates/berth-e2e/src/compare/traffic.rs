//! The benchmark's own API requests. It shares the cores with the scheduler, so it decodes no objects during
//! a measurement.

use std::{
    pin::pin,
    sync::mpsc::{self, Receiver, Sender},
    time::Instant,
};

use futures::{AsyncBufReadExt, StreamExt, stream};
use jiff::Timestamp;
use serde::{
    Deserialize,
    de::{DeserializeOwned, IgnoredAny},
};
use serde_json::{Value, json};

use super::workload::{Workload, index_of, node_name, pod_name};
use crate::harness::{Api, RUNTIME};

/// The number of concurrent requests, which matches berth's.
const IN_FLIGHT: usize = 32;
const NODES: &str = "/api/v1/nodes";
const PODS: &str = "/api/v1/namespaces/default/pods";
const EVENTS: &str = "/api/v1/namespaces/default/events";

pub fn create(api: &Api, workload: &Workload) {
    let now = Timestamp::now();
    send_all(api, "POST", (0..workload.nodes).map(|index| (NODES.into(), workload.node_object(index).0)));
    send_all(api, "POST", (0..workload.pods.len()).map(|index| (PODS.into(), workload.pod_object(index).0)));
    let statuses = workload.pods.iter().enumerate().filter_map(|(index, pod)| {
        Some((format!("{PODS}/{}/status", pod_name(index)), json!({"status": pod.status(now)?})))
    });
    send_all(api, "PATCH", statuses);
}

/// Binds the pending pods to the nodes, round robin.
pub fn bind_in_turn(api: &Api, workload: &Workload) {
    let bindings = workload.waiting().map(|index| {
        let (pod, node) = (pod_name(index), node_name(index % workload.nodes));
        (format!("{PODS}/{pod}/binding"), json!({"metadata": {"name": pod}, "target": {"name": node}}))
    });
    send_all(api, "POST", bindings);
}

fn send_all(api: &Api, method: &str, requests: impl Iterator<Item = (String, Value)>) {
    RUNTIME.block_on(stream::iter(requests).for_each_concurrent(IN_FLIGHT, async |(path, body)| {
        let (status, reply) = api.exchange(method, &path, &body).await;
        assert!((200..300).contains(&status), "{method} {path}: {status} {reply}");
    }));
}

/// The time of each later bind, seen as a pod entering a watch of the pods that have a node.
pub fn watch_binds(api: &Api) -> Receiver<Instant> {
    let mut version = api.get(&format!("{PODS}?limit=1")).version();
    let (client, (sender, receiver)) = (api.client.clone(), mpsc::channel());
    RUNTIME.spawn(async move {
        // A busy server ends a watch that falls behind.
        while let Some(reached) = follow_binds(&client, version, &sender).await {
            version = reached;
        }
    });
    receiver
}

/// Returns the version to go on from, unless the server or the receiver is gone.
async fn follow_binds(client: &kube::Client, version: u64, binds: &Sender<Instant>) -> Option<u64> {
    let path = format!("{PODS}?watch=true&resourceVersion={version}&fieldSelector=spec.nodeName!%3D");
    let request = http::Request::get(path).body(Vec::new()).unwrap();
    let (mut lines, mut last) = (pin!(client.request_stream(request).await.ok()?.lines()), None);
    while let Some(line) = lines.next().await {
        if last.insert(line.ok()?).starts_with(r#"{"type":"ADDED""#) {
            binds.send(Instant::now()).ok()?;
        }
    }
    let Some(last) = last else { return Some(version) };
    let event: Value = serde_json::from_str(&last).ok()?;
    event["object"]["metadata"]["resourceVersion"].as_str()?.parse().ok()
}

/// Whether the server's watch cache has loaded the nodes and pods. Until then it refuses lists from the
/// cache.
pub fn is_warm(api: &Api) -> bool {
    let probe = |path| format!("{path}?resourceVersion=0&fieldSelector=metadata.name%3Dnone");
    [NODES, PODS].into_iter().all(|path| api.text(&probe(path)).0 == 200)
}

pub fn count_events(api: &Api) -> usize {
    let page = api.get(&format!("{EVENTS}?limit=1"));
    page.items("/items").count() + page["metadata"]["remainingItemCount"].as_u64().unwrap_or(0) as usize
}

pub fn count_scheduled_events(api: &Api) -> usize {
    list::<IgnoredAny>(api, &format!("{EVENTS}?fieldSelector=reason%3DScheduled")).len()
}

/// The node of each pod.
pub fn placement(api: &Api, workload: &Workload) -> Vec<Option<usize>> {
    #[derive(Deserialize)]
    struct Pod {
        metadata: Metadata,
        spec: Spec,
    }
    #[derive(Deserialize)]
    struct Metadata {
        name: String,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Spec {
        node_name: Option<String>,
    }
    let mut placement = vec![None; workload.pods.len()];
    for Pod { metadata, spec } in list(api, PODS) {
        placement[index_of(&metadata.name)] = spec.node_name.as_deref().map(index_of);
    }
    placement
}

fn list<T: DeserializeOwned>(api: &Api, path: &str) -> Vec<T> {
    #[derive(Deserialize)]
    struct List<T> {
        items: Vec<T>,
    }
    let (status, reply) = api.text(path);
    assert_eq!(status, 200, "GET {path}: {reply}");
    serde_json::from_str::<List<T>>(&reply).unwrap().items
}
