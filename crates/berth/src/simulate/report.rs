//! What a simulation found, as data. `-o json` prints exactly this.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use berth_core::Note;
use berth_core::{gpu, model::is_gpu};
use berth_sim::check::requests::{self, Amounts};
use berth_sim::cluster::{Cluster, Entry};
use berth_sim::manifest::Problem;
use berth_sim::raw;
use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;

#[derive(Serialize)]
pub struct Report {
    pub summary: Summary,
    pub charged: Vec<Charged>,
    pub steps: Vec<Step>,
    pub waiting: Vec<Waiting>,
    pub nodes: Vec<NodeUse>,
    pub problems: Vec<Problem>,
}

#[derive(Default, Serialize)]
pub struct Summary {
    pub running: usize,
    pub pending: usize,
    pub placed: usize,
    pub evicted: usize,
    pub waiting: usize,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PodRef {
    pub pod: String,
    pub priority: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub priority_class: Option<String>,
}

impl From<&Value> for PodRef {
    fn from(pod: &Value) -> Self {
        let priority_class = pod["spec"]["priorityClassName"].as_str().map(str::to_owned);
        Self { pod: raw::key(pod), priority: raw::priority(pod), priority_class }
    }
}

/// A pod whose requests its profile's rules raise.
#[derive(Serialize)]
pub struct Charged {
    pub pod: String,
    pub requests: Amounts,
}

#[derive(Serialize)]
pub struct Step {
    pub second: i64,
    #[serde(flatten)]
    pub pod: PodRef,
    #[serde(flatten)]
    pub event: Event,
}

#[derive(Serialize)]
#[serde(tag = "event", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Event {
    Placed { node: String },
    Nominated { node: String, lacks: Amounts },
    Evicted { node: String, preemptor: String, grace_seconds: i64, why: String, disbanding: bool },
    Left { node: String },
}

#[derive(Serialize)]
pub struct Waiting {
    #[serde(flatten)]
    pub pod: PodRef,
    pub reason: String,
}

#[derive(Serialize)]
pub struct NodeUse {
    pub name: String,
    #[serde(rename = "gpuModel", skip_serializing_if = "Option::is_none")]
    pub gpu_model: Option<String>,
    pub requested: Amounts,
    pub allocatable: Amounts,
}

/// Remembers how a cluster began, and then replays its log into a report.
pub struct Recorder {
    start: Timestamp,
    pods: HashMap<String, Arc<Value>>,
    nodes: BTreeMap<String, NodeUse>,
    summary: Summary,
    charged: Vec<Charged>,
    steps: Vec<Step>,
}

impl Recorder {
    pub fn new(Cluster { store, decoder, .. }: &Cluster) -> Self {
        let nodes = store.list("Node").map(|node| {
            let (name, allocatable) = (raw::name(node).to_owned(), requests::allocatable(node));
            let gpu_model = gpu_model(node).filter(|_| allocatable.keys().any(|resource| is_gpu(resource)));
            (name.clone(), NodeUse { name, gpu_model, requested: Amounts::new(), allocatable })
        });
        let mut recorder = Self {
            start: store.now(),
            pods: HashMap::new(),
            nodes: nodes.collect(),
            summary: Summary::default(),
            charged: Vec::new(),
            steps: Vec::new(),
        };
        for pod in store.list("Pod").filter(|pod| !raw::is_finished(pod)) {
            let charged = decoder.charged(pod).ok().flatten().map(Arc::new);
            if let Some(mut requests) = charged.as_deref().map(requests::effective) {
                requests.remove("pods");
                recorder.charged.push(Charged { pod: raw::key(pod), requests });
            }
            let pod = charged.as_ref().unwrap_or(pod);
            recorder.pods.insert(raw::key(pod), pod.clone());
            recorder.summary.pending += usize::from(raw::is_pending(pod));
            if let Some(node) = raw::node_name(pod) {
                recorder.summary.running += 1;
                recorder.charge(node, pod, 1);
            }
        }
        recorder
    }

    pub fn finish(mut self, cluster: &Cluster, problems: Vec<Problem>) -> Report {
        for (time, entry) in &cluster.log {
            for (key, event) in self.events(entry) {
                self.record(*time, &key, event);
            }
        }
        let pending = cluster.store.list("Pod").filter(|pod| raw::is_pending(pod));
        let waiting: Vec<_> =
            pending.map(|pod| Waiting { pod: (&**pod).into(), reason: reason(pod) }).collect();
        let summary = Summary { waiting: waiting.len(), ..self.summary };
        Report {
            summary,
            charged: self.charged,
            steps: self.steps,
            waiting,
            nodes: self.nodes.into_values().collect(),
            problems,
        }
    }

    /// By the key of the pod that each concerns.
    fn events(&self, entry: &Entry) -> Vec<(String, Event)> {
        match entry {
            Entry::Note(Note::Bound { pod, node, .. }) => {
                vec![(pod.key.to_string(), Event::Placed { node: node.to_string() })]
            }
            Entry::Note(Note::Preempting { nominees, .. }) => (nominees.iter())
                .map(|(pod, node)| {
                    let key = pod.key.to_string();
                    let lacks = self.lacks(node, &key).unwrap_or_default();
                    (key, Event::Nominated { node: node.to_string(), lacks })
                })
                .collect(),
            Entry::Note(Note::Evicted(eviction)) => {
                let berth_core::engine::Eviction { victim, preemptor, node, why, disbanding, .. } =
                    &**eviction;
                let (key, preemptor) = (victim.key.to_string(), preemptor.key.to_string());
                let grace_seconds = self.pods.get(&key).map_or(0, |pod| raw::grace_seconds(pod));
                let (node, why, disbanding) = (node.to_string(), why.to_string(), *disbanding);
                vec![(key, Event::Evicted { node, preemptor, grace_seconds, why, disbanding })]
            }
            Entry::Left(pod) => {
                vec![(raw::key(pod), Event::Left { node: raw::node_name(pod).unwrap_or_default().into() })]
            }
            Entry::Note(_) => Vec::new(),
        }
    }

    fn record(&mut self, time: Timestamp, key: &str, event: Event) {
        let Some(pod) = self.pods.get(key).cloned() else { return };
        match &event {
            Event::Placed { node } => {
                self.summary.placed += 1;
                self.charge(node, &pod, 1);
            }
            Event::Left { node } => self.charge(node, &pod, -1),
            Event::Evicted { .. } => self.summary.evicted += 1,
            Event::Nominated { .. } => {}
        }
        self.steps.push(Step {
            second: time.duration_since(self.start).as_secs(),
            pod: (&*pod).into(),
            event,
        });
    }

    fn charge(&mut self, node: &str, pod: &Value, sign: i128) {
        let Some(node) = self.nodes.get_mut(node) else { return };
        for (resource, amount) in requests::effective(pod) {
            *node.requested.entry(resource).or_default() += sign * amount;
        }
    }

    /// By how much the node's free room falls short of the pod's requests.
    fn lacks(&self, node: &str, pod: &str) -> Option<Amounts> {
        let node = self.nodes.get(node)?;
        let mut lacks = requests::effective(self.pods.get(pod)?);
        lacks.retain(|resource, amount| {
            let [total, used] = [&node.allocatable, &node.requested].map(|of| of.get(resource).unwrap_or(&0));
            *amount -= (total - used).max(0);
            *amount > 0
        });
        Some(lacks)
    }
}

fn reason(pod: &Value) -> String {
    let gates: Vec<_> =
        raw::items(&pod["spec"]["schedulingGates"]).iter().map(|gate| raw::text(&gate["name"])).collect();
    if gates.is_empty() {
        raw::text(&raw::condition(pod, "PodScheduled")["message"]).to_owned()
    } else {
        format!("held by scheduling gates: {}", gates.join(", "))
    }
}

fn gpu_model(node: &Value) -> Option<String> {
    let labels = serde_json::from_value(node["metadata"]["labels"].clone()).ok()?;
    gpu::model(&labels).map(ToString::to_string)
}
