//! Remembers how a cluster began, and then replays its log into a report. Only the pods that
//! something happens to are read from the store.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use berth_core::{
    Config, EngineEvent,
    model::{Kind, Name, Object, Pod, Resources, gpu_model},
    protocol::{Eviction, EvictionReason, PodRef},
    snapshot::NodeState,
};
use berth_objects::{manifest::Problem, raw};
use berth_sim::cluster::{Cluster, Entry};
use jiff::Timestamp;
use serde_json::Value;

use super::{
    baseline::Baseline,
    report::{Amounts, Charged, Event, NodeUse, Report, Step, Summary, Waiting},
};

pub struct Recorder {
    start: Timestamp,
    /// Each node's use at the point that the replay has reached.
    nodes: HashMap<String, NodeUse>,
    /// The node that each pod was last nominated to, by UID.
    nominations: HashMap<String, String>,
    report: Report,
}

impl Recorder {
    /// For a cluster whose engine has seen every object, and decided nothing.
    pub fn new(cluster: &Cluster, config: &Config) -> Self {
        let running = pods(cluster).filter(|pod| pod.node_name.is_some()).count();
        let has_rules = |pod: &&Pod| {
            config.profile(&pod.shape.scheduler_name).is_some_and(|it| it.request_rules.is_some())
        };
        let ruled = pods(cluster).filter(has_rules).filter_map(|pod| cluster.pod(&pod.key.to_string()));
        let summary = Summary { running, pending: pending(cluster).count(), ..Summary::default() };
        let charged = ruled.filter_map(|pod| charged(cluster, &pod)).collect();
        Self {
            start: cluster.store.now(),
            nodes: cluster.snapshot().nodes().map(node_use).map(|node| (node.name.clone(), node)).collect(),
            nominations: HashMap::new(),
            report: Report { summary, charged, ..Report::default() },
        }
    }

    pub fn finish(mut self, cluster: &Cluster, config: &Config, mut baseline: Baseline) -> Report {
        // Names recur, and the store has only the last pod of each.
        let departed: HashMap<_, _> = (cluster.log.iter())
            .filter_map(|(_, entry)| match entry {
                Entry::Left(pod) | Entry::Retired { pod, .. } => Some((raw::uid(pod), pod)),
                _ => None,
            })
            .collect();
        let find = |pod: &PodRef| {
            let departed = departed.get(pod.uid.as_str()).map(|&pod| pod.clone());
            Some(with_priority(departed.or_else(|| cluster.pod(&pod.key.to_string()))?, pod.priority))
        };
        let mut by_scheduler = BTreeMap::new();
        for (index, (time, entry)) in cluster.log.iter().enumerate() {
            let is_in_baseline = baseline.covers(index, entry);
            if let Entry::Engine(EngineEvent::Bound { pod, .. } | EngineEvent::Unschedulable { pod, .. }) =
                entry
                && !is_in_baseline
                && config.is_unknown_scheduler(&pod.scheduler_name)
            {
                by_scheduler.entry(&pod.scheduler_name).or_insert(&pod.key);
            }
            for (pod, event) in self.events(cluster, entry, &find).unwrap_or_default() {
                self.record(cluster, *time, &pod, event, is_in_baseline);
            }
        }
        let never_bound = |(name, pod)| format!("no profile is named {name}, so berth will never bind {pod}");
        self.report.unknown_schedulers = by_scheduler.into_iter().map(never_bound).collect();

        let wait = |pod: &Pod| {
            let already_waiting = baseline.was_waiting(pod);
            let pod = with_priority(cluster.pod(&pod.key.to_string())?, pod.priority());
            Some(Waiting { pod: (&*pod).into(), reason: reason(&pod), already_waiting })
        };
        let mut report = self.report;
        report.waiting = pending(cluster).filter_map(wait).collect();
        report.waiting.sort_by(|a, b| a.pod.pod.cmp(&b.pod.pod));
        report.charged.sort_by(|a, b| a.pod.cmp(&b.pod));
        report.summary.waiting = report.waiting.len();
        report.summary.already_waiting = report.waiting.iter().filter(|it| it.already_waiting).count();
        report.nodes = cluster.snapshot().nodes().map(node_use).collect();
        report
    }

    /// What the report tells of a log entry, each event with the pod that it concerns.
    fn events(
        &mut self,
        cluster: &Cluster,
        entry: &Entry,
        find: &impl Fn(&PodRef) -> Option<Arc<Value>>,
    ) -> Option<Vec<(Arc<Value>, Event)>> {
        let node_of = |pod| raw::node_name(pod).map(str::to_owned);
        let event = match entry {
            Entry::Engine(EngineEvent::Bound { pod, node, devices, .. }) => {
                let devices = devices.iter().map(ToString::to_string).collect();
                (find(pod)?, Event::Placed { node: node.to_string(), devices })
            }
            Entry::Engine(EngineEvent::Preempting { nominees, .. }) => {
                let nominate = |(pod, node): &(_, Name)| {
                    let pod = find(pod)?;
                    let lacks = self.lacks(node, requested(cluster, &pod)).unwrap_or_default();
                    Some((pod, Event::Nominated { node: node.to_string(), lacks }))
                };
                return nominees.iter().map(nominate).collect();
            }
            Entry::Engine(EngineEvent::Evicted(eviction)) => {
                let Eviction { victim, preemptor, node, why, reason, grace_period, .. } = &**eviction;
                let (victim, preemptor) = (find(victim)?, preemptor.key.to_string());
                let grace_seconds = grace_period.as_secs().try_into().unwrap_or(i64::MAX);
                let (node, why, disbanding) =
                    (node.to_string(), why.to_string(), *reason == EvictionReason::PartialGang);
                (victim, Event::Evicted { node, preemptor, grace_seconds, why, disbanding })
            }
            Entry::Engine(_) => return None,
            Entry::EvictionLoop { pod, evictions } => {
                self.report.problems.push(Problem {
                    file: "simulation".into(),
                    line: None,
                    object: Some(format!("Pod {}", raw::key(pod))),
                    message: format!(
                        "evicted {evictions} times, counting the pods that it replaced, so it is not recreated again"
                    ),
                });
                return None;
            }
            Entry::Left(pod) => {
                let node = node_of(pod).filter(|node| cluster.snapshot().node_named(node).is_some())?;
                (pod.clone(), Event::Left { node })
            }
            Entry::Lost(pod) => {
                (pod.clone(), Event::Lost { node: node_of(pod)?, returns: raw::controller(pod).is_some() })
            }
            Entry::Retired { pod, why } => (
                pod.clone(),
                Event::Deleted { node: node_of(pod), grace_seconds: raw::grace_seconds(pod), why },
            ),
            Entry::Created { pod, replaces } => {
                self.report.charged.extend(charged(cluster, pod));
                self.report.summary.pending += usize::from(replaces.is_none() && raw::is_pending(pod));
                (pod.clone(), Event::Recreated { replaces: replaces.clone()? })
            }
        };
        Some(vec![event])
    }

    fn record(
        &mut self,
        cluster: &Cluster,
        time: Timestamp,
        pod: &Value,
        event: Event,
        is_in_baseline: bool,
    ) {
        if let Event::Placed { node, .. } | Event::Left { node } = &event
            && let Some(node) = self.nodes.get_mut(node)
        {
            for (resource, amount) in requested(cluster, pod) {
                let change = if matches!(event, Event::Left { .. }) { -amount } else { amount };
                *node.requested.entry(resource).or_default() += change;
            }
        }
        match &event {
            Event::Placed { .. } => self.report.summary.placed += 1,
            // A plan that is made again names the same nodes again.
            Event::Nominated { node, .. } if self.nominations.get(raw::uid(pod)) == Some(node) => return,
            Event::Nominated { node, .. } => {
                _ = self.nominations.insert(raw::uid(pod).to_owned(), node.clone())
            }
            Event::Evicted { .. } => self.report.summary.evicted += 1,
            Event::Lost { returns: false, .. } => self.report.summary.lost += 1,
            _ => {}
        }
        self.report.steps.push(Step {
            second: time.duration_since(self.start).as_secs(),
            pod: pod.into(),
            event,
            is_in_baseline,
        });
    }

    /// By how much the node's free room falls short of the requests.
    fn lacks(&self, node: &str, mut requests: Amounts) -> Option<Amounts> {
        let node = self.nodes.get(node)?;
        requests.retain(|resource, amount| {
            let [total, used] = [&node.allocatable, &node.requested].map(|of| of.get(resource).unwrap_or(&0));
            *amount -= (total - used).max(0);
            *amount > 0
        });
        Some(requests)
    }
}

fn pods(cluster: &Cluster) -> impl Iterator<Item = &Pod> {
    cluster.snapshot().pods().map(|(_, state)| &state.pod)
}

pub fn pending(cluster: &Cluster) -> impl Iterator<Item = &Pod> {
    pods(cluster).filter(|pod| pod.node_name.is_none() && pod.deletion.is_none())
}

/// `None` unless the request rules raise what the pod asks for.
fn charged(cluster: &Cluster, pod: &Value) -> Option<Charged> {
    cluster.decoder.charges.charged(pod).ok()??;
    let mut requests = requested(cluster, pod);
    requests.remove("pods");
    Some(Charged { pod: raw::key(pod), requests })
}

/// What the engine charges a node for the pod, with the request rules applied.
fn requested(cluster: &Cluster, pod: &Value) -> Amounts {
    match cluster.decoder.object(Kind::Pod, &pod.to_string()) {
        Ok(Object::Pod(pod)) => amounts(&pod.shape.requests),
        _ => Amounts::new(),
    }
}

fn amounts(resources: &Resources) -> Amounts {
    resources.iter().map(|(name, amount)| (name.to_owned(), amount)).collect()
}

fn node_use(state: &NodeState) -> NodeUse {
    let model = if state.has_gpus() { gpu_model(&state.node.labels) } else { None };
    NodeUse {
        name: state.node.name.to_string(),
        gpu_model: model.map(ToString::to_string),
        requested: amounts(&state.requested),
        allocatable: amounts(&state.node.allocatable),
    }
}

fn reason(pod: &Value) -> String {
    let gates: Vec<_> = raw::gates(pod).collect();
    if gates.is_empty() {
        raw::text(&raw::condition(pod, "PodScheduled")["message"]).to_owned()
    } else {
        format!("held by scheduling gates: {}", gates.join(", "))
    }
}

/// The pod with the priority that it is scheduled by, which may be its PodGroup's.
fn with_priority(mut pod: Arc<Value>, priority: i32) -> Arc<Value> {
    if pod["spec"]["priority"].as_i64().unwrap_or(0) != i64::from(priority) {
        raw::set(Arc::make_mut(&mut pod), "spec.priority", priority);
        raw::unset(Arc::make_mut(&mut pod), "spec.priorityClassName");
    }
    pod
}
