//! A stand-in for every node's kubelet. It starts bound pods and removes terminating ones after their
//! grace period.

use std::{
    collections::HashMap,
    sync::mpsc::{self, Sender, TryRecvError},
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use futures::StreamExt;
use kube::runtime::watcher::Event;
use serde_json::json;

use super::{
    api::{Api, RUNTIME},
    objects::Object,
    recorder::watch,
};

/// A thread that runs until the sender is dropped.
pub struct Kubelet(Option<(Sender<()>, JoinHandle<()>)>);

/// By UID, the path of each terminating pod and when its grace period ends.
type Stopping = HashMap<String, (String, Instant)>;

impl Kubelet {
    pub fn start(api: &Api) -> Self {
        let (api, (sender, receiver)) = (api.clone(), mpsc::channel());
        let thread = thread::spawn(move || {
            let (mut events, mut stopping) = (watch(&api, "v1", "Pod"), Stopping::new());
            while receiver.try_recv() == Err(TryRecvError::Empty) {
                let tick = Duration::from_millis(50);
                let event = RUNTIME.block_on(async { tokio::time::timeout(tick, events.next()).await });
                if let Ok(Some(Event::Apply(pod) | Event::InitApply(pod))) = event {
                    observe(&api, &pod, &mut stopping);
                }
                stopping.retain(|uid, (path, end)| Instant::now() < *end || !remove(&api, path, uid));
            }
        });
        Self(Some((sender, thread)))
    }
}

impl Drop for Kubelet {
    fn drop(&mut self) {
        if let Some((sender, thread)) = self.0.take() {
            drop(sender);
            let _ = thread.join();
        }
    }
}

fn observe(api: &Api, pod: &Object, stopping: &mut Stopping) {
    if pod.node_name().is_none() {
        return;
    }
    if pod.is_terminating() {
        let grace = Duration::from_secs(pod["metadata"]["deletionGracePeriodSeconds"].as_u64().unwrap_or(0));
        stopping.entry(pod.uid().to_owned()).or_insert((pod.path(), Instant::now() + grace));
    } else if pod["status"]["phase"] == "Pending" {
        start(api, pod);
    }
}

/// Marks the pod as running. A conflict needs no retry, since the conflicting change causes another call.
fn start(api: &Api, pod: &Object) {
    let others = pod.items("/status/conditions").filter(|condition| condition["type"] != "Ready").cloned();
    let conditions: Vec<_> = others.chain([json!({"type": "Ready", "status": "True"})]).collect();
    let started = pod.text("/status/startTime").or(pod.text("/metadata/creationTimestamp"));
    let patch = json!({
        "metadata": {"resourceVersion": pod["metadata"]["resourceVersion"]},
        "status": {"phase": "Running", "startTime": started, "conditions": conditions},
    });
    api.send("PATCH", &format!("{}/status", pod.path()), &patch);
}

/// Returns whether the pod is gone.
fn remove(api: &Api, path: &str, uid: &str) -> bool {
    let options = json!({"gracePeriodSeconds": 0, "preconditions": {"uid": uid}});
    matches!(api.send("DELETE", path, &options).0, 200..300 | 404 | 409)
}
