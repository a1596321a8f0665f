//! What a simulation found, as data. `-o json` prints exactly this.

use std::collections::BTreeMap;

use berth_objects::{manifest::Problem, raw};
use serde::Serialize;
use serde_json::Value;

use crate::output::terminal::count;

/// By resource name: millicores of CPU, and bytes or units of any other resource.
pub type Amounts = BTreeMap<String, i128>;

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub summary: Summary,
    pub charged: Vec<Charged>,
    pub steps: Vec<Step>,
    pub waiting: Vec<Waiting>,
    pub nodes: Vec<NodeUse>,
    pub lost_nodes: Vec<String>,
    /// What was wrong with the input.
    pub problems: Vec<Problem>,
    /// Objects whose pods are not simulated.
    pub skipped: Vec<Problem>,
    /// A sentence for each `schedulerName` that is neither a profile's nor kube-scheduler's.
    pub unknown_schedulers: Vec<String>,
}

impl Report {
    /// What `--check` objects to: a count of pods and the first of them, for each outcome.
    pub fn objections(&self) -> Vec<String> {
        let pods = |is: fn(&Event) -> bool| {
            self.steps.iter().filter(|it| is(&it.event) && !it.is_in_baseline).map(|it| &it.pod).collect()
        };
        let outcomes: [(&str, Vec<&PodRef>); 3] = [
            ("wait", self.waiting.iter().filter(|it| !it.already_waiting).map(|it| &it.pod).collect()),
            ("be evicted", pods(|event| matches!(event, Event::Evicted { .. }))),
            ("be lost", pods(|event| matches!(event, Event::Lost { returns: false, .. }))),
        ];
        let tell = |(outcome, pods): &(&str, Vec<&PodRef>)| {
            let more = if pods.len() > 1 { ", …" } else { "" };
            Some(format!("{} would {outcome} ({}{more})", count(pods.len(), "pod"), pods.first()?.pod))
        };
        outcomes.iter().filter_map(tell).chain(self.unknown_schedulers.iter().cloned()).collect()
    }
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    /// At the start.
    pub running: usize,
    /// At the start, and those that a change adds.
    pub pending: usize,
    pub placed: usize,
    pub evicted: usize,
    /// At the end, with those that were waiting before the change.
    pub waiting: usize,
    pub already_waiting: usize,
    pub lost: usize,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PodRef {
    pub pod: String,
    pub priority: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub priority_class: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub controller: Option<String>,
}

impl From<&Value> for PodRef {
    fn from(pod: &Value) -> Self {
        let name = |owner: &Value| {
            format!("{} {}/{}", raw::kind(owner), raw::namespace(pod), raw::text(&owner["name"]))
        };
        Self {
            pod: raw::key(pod),
            priority: raw::priority(pod),
            priority_class: pod["spec"]["priorityClassName"].as_str().map(str::to_owned),
            controller: raw::controller(pod).map(name),
        }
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
    /// It would happen without the change too.
    #[serde(skip)]
    pub is_in_baseline: bool,
}

#[derive(Serialize)]
#[serde(tag = "event", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Event {
    /// Each device is `driver/pool/device`.
    Placed {
        node: String,
        devices: Vec<String>,
    },
    Nominated {
        node: String,
        lacks: Amounts,
    },
    Evicted {
        node: String,
        preemptor: String,
        grace_seconds: i64,
        why: String,
        disbanding: bool,
    },
    Left {
        node: String,
    },
    Lost {
        node: String,
        returns: bool,
    },
    Deleted {
        node: Option<String>,
        grace_seconds: i64,
        why: &'static str,
    },
    Recreated {
        replaces: String,
    },
}

impl Event {
    pub fn node(&self) -> Option<&str> {
        use Event::*;
        match self {
            Placed { node, .. }
            | Nominated { node, .. }
            | Evicted { node, .. }
            | Left { node }
            | Lost { node, .. } => Some(node),
            Deleted { node, .. } => node.as_deref(),
            Recreated { .. } => None,
        }
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Waiting {
    #[serde(flatten)]
    pub pod: PodRef,
    pub reason: String,
    pub already_waiting: bool,
}

#[derive(Default, Serialize)]
pub struct NodeUse {
    pub name: String,
    #[serde(rename = "gpuModel", skip_serializing_if = "Option::is_none")]
    pub gpu_model: Option<String>,
    pub requested: Amounts,
    pub allocatable: Amounts,
}
