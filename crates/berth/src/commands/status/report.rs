//! Where a cluster stands, as data. `-o json` prints exactly this.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use berth_core::{
    Engine, Time,
    model::{Name, QueueReport},
    plugins::gpu::{self, GpuUse},
    snapshot::Snapshot,
    waiting::{self, Reason, WaitingJob},
};
use berth_objects::manifest::Problem;
use serde::Serialize;

use super::evictions::{self, Eviction};
use crate::input::view::{Restriction, View};

const MAX_EVICTIONS: usize = 100;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub summary: Summary,
    pub gpus: Vec<Gpus>,
    /// Each comes after its parent.
    pub queues: Vec<Queue>,
    /// In the order in which berth takes them.
    pub waiting: Vec<Job>,
    /// The latest first.
    pub evictions: Vec<Eviction>,
    /// A sentence for each part that could not be read.
    pub unavailable: Vec<String>,
    /// What was wrong with the input.
    pub problems: Vec<Problem>,
}

/// Of the pods that the filter selects.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    /// `None` if they may not be read.
    pub nodes: Option<usize>,
    pub running_pods: usize,
    pub gpus_used: f64,
    pub waiting_pods: usize,
}

/// Reserved and stranded GPUs are among the free ones.
#[derive(Serialize)]
pub struct Gpus {
    pub model: Name,
    pub resource: Name,
    pub used: f64,
    pub free: f64,
    pub reserved: f64,
    pub stranded: f64,
}

#[derive(Serialize)]
pub struct Queue {
    #[serde(flatten)]
    pub report: QueueReport,
    #[serde(skip)]
    pub depth: usize,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Job {
    /// Among all jobs, from 1. `None` if the other namespaces may not be read.
    pub position: Option<usize>,
    pub namespace: Name,
    pub name: Name,
    pub queue: Option<Name>,
    pub priority: i32,
    pub pods: Vec<Name>,
    pub gpus: f64,
    pub age_seconds: u64,
    #[serde(flatten)]
    pub reason: Reason,
}

#[derive(Clone, Copy)]
pub struct Filter<'a> {
    pub namespace: Option<&'a str>,
    pub queue: Option<&'a str>,
}

impl Report {
    pub fn new(engine: Engine, now: Time, view: &View, filter: Filter) -> Result<Self> {
        let (snapshot, restriction) = (engine.snapshot(), view.restriction.as_ref());
        let queues = tree(snapshot.queue_reports().collect(), filter.queue);
        if let Some(name) = filter.queue {
            ensure!(restriction.is_none(), "--queue needs the right to read the whole cluster; use -n");
            ensure!(!queues.is_empty(), "--queue: there is no Queue {name:?}");
        }
        let names: BTreeSet<_> = queues.iter().map(|queue| queue.report.name.clone()).collect();
        let selects = |namespace: &str, queue: Option<&Name>| {
            filter.namespace.is_none_or(|wanted| wanted == namespace)
                && (filter.queue.is_none() || queue.is_some_and(|queue| names.contains(queue)))
        };

        let mut unavailable = Vec::from_iter(restriction.map(what_a_tenant_lacks));
        let namespace = restriction.map(|it| it.namespace.as_str()).or(filter.namespace);
        let mut evictions =
            evictions::latest(view.source.as_ref(), namespace, snapshot, now, &mut unavailable);
        evictions.retain(|eviction| selects(&eviction.namespace, eviction.queue.as_ref()));
        evictions.truncate(MAX_EVICTIONS);

        let (gpus, nodes) = (gpus(snapshot), restriction.is_none().then_some(snapshot.node_ids().len()));
        let pods = snapshot.pods().map(|(_, state)| &state.pod).filter(|pod| pod.node_name.is_some());
        let running = pods.filter(|pod| selects(&pod.key.namespace, snapshot.queue_name(pod.shape.queue)));
        let (running_pods, gpus_used) =
            running.fold((0, 0.0), |(pods, gpus), pod| (pods + 1, gpus + snapshot.footprint(pod).gpus));

        let jobs =
            if restriction.is_some() { waiting::as_reported(snapshot) } else { waiting::jobs(engine, now) };
        let jobs = (1..).zip(jobs).filter(|(_, job)| selects(&job.key.namespace, job.queue.as_ref()));
        let waiting: Vec<_> = jobs
            .map(|(position, job)| Job::new(restriction.is_none().then_some(position), job, now))
            .collect();
        let summary = Summary {
            nodes,
            running_pods,
            gpus_used,
            waiting_pods: waiting.iter().map(|job| job.pods.len()).sum(),
        };
        Ok(Self { summary, gpus, queues, waiting, evictions, unavailable, problems: Vec::new() })
    }
}

impl Job {
    fn new(position: Option<usize>, job: WaitingJob, now: Time) -> Self {
        let WaitingJob { key, pods, gpus, queue, priority, created, reason } = job;
        let age_seconds = now.since(created).as_secs();
        Self {
            position,
            namespace: key.namespace,
            name: key.name,
            queue,
            priority,
            pods,
            gpus,
            age_seconds,
            reason,
        }
    }
}

fn what_a_tenant_lacks(Restriction { namespace, forbidden }: &Restriction) -> String {
    format!(
        "These credentials may not list {forbidden} across the cluster, so this is namespace {namespace} alone, with the \
         reasons that its pods were given. Free GPUs, queues and the order of the jobs cannot be shown."
    )
}

fn gpus(snapshot: &Snapshot) -> Vec<Gpus> {
    let row = |((model, resource), GpuUse { allocated, free, stranded, reserved })| Gpus {
        model,
        resource,
        used: allocated,
        free,
        reserved,
        stranded,
    };
    gpu::report(snapshot).into_iter().map(row).collect()
}

/// The queues under `top`, or all of them, depth first.
fn tree(reports: Vec<QueueReport>, top: Option<&str>) -> Vec<Queue> {
    let names: BTreeSet<_> = reports.iter().map(|report| report.name.clone()).collect();
    let mut children = BTreeMap::<_, Vec<_>>::new();
    for report in reports.into_iter().rev() {
        // A queue whose parents form a loop has a problem, and would hang under no root.
        let parent =
            report.parent.clone().filter(|parent| names.contains(parent) && report.problem.is_none());
        match top {
            Some(top) if report.name == top => children.entry(None).or_default().push(report),
            Some(_) if parent.is_none() => {}
            _ => children.entry(parent).or_default().push(report),
        }
    }
    let mut below = |parent, depth| {
        children.remove(&parent).into_iter().flatten().map(move |report| Queue { report, depth })
    };
    let (mut stack, mut queues) = (Vec::from_iter(below(None, 0)), Vec::new());
    while let Some(queue) = stack.pop() {
        stack.extend(below(Some(queue.report.name.clone()), queue.depth + 1));
        queues.push(queue);
    }
    queues
}
