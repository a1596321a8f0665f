//! A stand-in for every node's kubelet. It starts bound pods and removes terminating ones after their
//! grace period. It sees each change to a pod in order, so it also judges what schedulers do.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use futures::StreamExt;
use kube::core::{ApiResource, DynamicObject, GroupVersionKind};
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{Event, watcher};
use serde_json::{Value, json};

use super::api::{Api, RUNTIME};
use super::objects::Object;
use super::wait::eventually;

pub struct Kubelet {
    api: Api,
    state: Arc<Mutex<State>>,
    thread: Option<JoinHandle<()>>,
}

/// Pods are keyed by UID.
#[derive(Default)]
pub struct State {
    /// The names of the running pods that something other than the test deleted, in order.
    pub victims: Vec<String>,
    /// What no scheduler may do. Any that are left at the end fail the test.
    pub faults: Vec<String>,
    pub deleted_by_test: HashSet<String>,
    pods: HashMap<String, Object>,
    grace_ends: HashMap<String, Instant>,
    relisted: HashSet<String>,
    watching: bool,
    stopping: bool,
}

impl Kubelet {
    pub fn start(api: &Api) -> Self {
        let state = Arc::new(Mutex::new(State::default()));
        let thread = thread::spawn({
            let (api, state) = (api.clone(), state.clone());
            move || watch_pods(&api, &state)
        });
        let kubelet = Self { api: api.clone(), state, thread: Some(thread) };
        eventually("the kubelet watches pods", || kubelet.state().watching);
        kubelet
    }

    /// The state, once it reflects everything that has happened so far.
    pub fn caught_up(&self) -> MutexGuard<'_, State> {
        eventually("the kubelet catches up", || {
            assert!(!self.state.is_poisoned(), "the kubelet panicked");
            let listed = self.api.list("/api/v1/pods");
            let seen = &self.state().pods;
            let is_seen = |pod: &Object| {
                let version = "/metadata/resourceVersion";
                seen.get(pod.uid()).is_some_and(|seen| seen.text(version) == pod.text(version))
            };
            listed.len() == seen.len() && listed.iter().all(is_seen)
        });
        self.state()
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Kubelet {
    fn drop(&mut self) {
        self.state().stopping = true;
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

fn watch_pods(api: &Api, state: &Mutex<State>) {
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk("", "v1", "Pod"));
    let pods = kube::Api::<DynamicObject>::all_with(api.client.clone(), &resource);
    let mut events = watcher(pods, Default::default()).default_backoff().boxed();
    loop {
        let tick = Duration::from_millis(50);
        let event = RUNTIME.block_on(async { tokio::time::timeout(tick, events.next()).await });
        let Ok(mut state) = state.lock() else { return };
        if state.stopping {
            return;
        }
        if let Ok(Some(Ok(event))) = event {
            state.handle(api, event);
        }
        state.remove_stopped_pods(api);
    }
}

impl State {
    fn handle(&mut self, api: &Api, event: Event<DynamicObject>) {
        let object = |pod: DynamicObject| {
            let mut pod = json!(pod);
            (pod["apiVersion"], pod["kind"]) = (json!("v1"), json!("Pod"));
            Object(pod)
        };
        match event {
            Event::Init => self.relisted.clear(),
            Event::Apply(pod) | Event::InitApply(pod) => self.observe(api, object(pod)),
            Event::InitDone => {
                self.pods.retain(|uid, _| self.relisted.contains(uid));
                self.watching = true;
            }
            Event::Delete(pod) => {
                let pod = object(pod);
                if self.pods.remove(pod.uid()).is_some_and(|before| !before.is_terminating()) {
                    self.judge_deletion(&pod, 0);
                }
            }
        }
    }

    fn observe(&mut self, api: &Api, pod: Object) {
        self.relisted.insert(pod.uid().to_owned());
        let before = self.pods.insert(pod.uid().to_owned(), pod.clone());
        let Some(node) = pod.node_name() else { return };

        // A pod that was created on its node is the test's doing.
        if before.as_ref().is_some_and(|before| before.node_name().is_none()) {
            self.judge_bind(api, &pod, node);
        }
        if !pod.is_terminating() && pod["status"]["phase"] == "Pending" {
            start(api, &pod);
        }
        if pod.is_terminating() && !before.is_some_and(|before| before.is_terminating()) {
            let grace = pod["metadata"]["deletionGracePeriodSeconds"].as_u64().unwrap_or(0);
            self.grace_ends.insert(pod.uid().to_owned(), Instant::now() + Duration::from_secs(grace));
            self.judge_deletion(&pod, grace);
        }
    }

    /// Counts plain containers only: never more than Kubernetes does, so a fault here is a real one.
    fn judge_bind(&mut self, api: &Api, pod: &Object, node_name: &str) {
        let Some(node) = api.try_call("GET", &format!("/api/v1/nodes/{node_name}"), &Value::Null) else {
            return;
        };
        let neighbours =
            self.pods.values().filter(|pod| pod.node_name() == Some(node_name) && !has_ended(pod));
        let mut used = BTreeMap::<&str, u128>::new();
        for (resource, amount) in neighbours.flat_map(requests) {
            *used.entry(resource).or_default() += amount;
        }
        for (resource, amount) in requests(pod) {
            let allocatable = millis(&node["status"]["allocatable"][resource]);
            if amount > 0 && used.get(resource).is_some_and(|&used| used > allocatable) {
                self.faults.push(format!("binding {} overcommitted {resource} on {node_name}", pod.name()));
            }
        }
    }

    fn judge_deletion(&mut self, pod: &Object, grace: u64) {
        if pod.node_name().is_none() || has_ended(pod) || self.deleted_by_test.contains(pod.uid()) {
            return;
        }
        let name = pod.name();
        self.victims.push(name.to_owned());
        let due = pod["spec"]["terminationGracePeriodSeconds"].as_u64().unwrap_or(0);
        if grace < due {
            self.faults.push(format!("{name} got {grace} s of its {due} s of grace"));
        }
        if pod.condition("DisruptionTarget")["status"] != "True" {
            self.faults.push(format!("{name} was deleted without a DisruptionTarget condition"));
        }
    }

    fn remove_stopped_pods(&mut self, api: &Api) {
        self.grace_ends.retain(|uid, end| {
            let Some(pod) = self.pods.get(uid) else { return false };
            let options = json!({"gracePeriodSeconds": 0, "preconditions": {"uid": uid}});
            Instant::now() < *end
                || !matches!(api.send("DELETE", &pod.path(), &options).0, 200..300 | 404 | 409)
        });
    }
}

/// A conflict needs no retry: the change that caused it brings the pod here again.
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

fn has_ended(pod: &Object) -> bool {
    matches!(pod.text("/status/phase"), Some("Succeeded" | "Failed"))
}

fn requests(pod: &Object) -> impl Iterator<Item = (&str, u128)> {
    let requests =
        pod.items("/spec/containers").filter_map(|container| container["resources"]["requests"].as_object());
    requests
        .flatten()
        .map(|(resource, quantity)| (resource.as_str(), millis(quantity)))
        .chain([("pods", 1000)])
}

/// Thousandths of a quantity in the API server's canonical form, or 0 for null.
fn millis(quantity: &Value) -> u128 {
    let text = quantity.as_str().unwrap_or("0");
    let (digits, suffix) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let power =
        |suffixes: [&str; 5]| suffixes.iter().position(|&known| known == suffix).map(|power| power as u32);
    let unit = match (power(["", "k", "M", "G", "T"]), power(["", "Ki", "Mi", "Gi", "Ti"])) {
        (Some(power), _) => 1000 * 1000_u128.pow(power),
        (_, Some(power)) => 1000 * 1024_u128.pow(power),
        _ if suffix == "m" => 1,
        _ => panic!("the kubelet cannot read the quantity {text}"),
    };
    digits.parse::<u128>().unwrap() * unit
}
