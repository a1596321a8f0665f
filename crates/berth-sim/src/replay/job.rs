//! A job of a history, and the pods that stand for it.

use std::{collections::BTreeMap, time::Duration};

use berth_core::{
    model::{Amount, Name, QUEUE_LABEL, Quantity, gpu_model, is_gpu},
    snapshot::Snapshot,
};
use berth_objects::raw;
use serde_json::{Value, json};

use crate::{admit, cluster::Cluster};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Job {
    pub name: String,
    /// Since the start of the history.
    pub submit: Duration,
    pub duration: Duration,
    /// The size of its gang.
    pub pods: usize,
    /// The requests of each pod.
    pub gpus: u32,
    pub cpu: Quantity,
    pub memory: Quantity,
    pub namespace: Option<Name>,
    pub queue: Option<Name>,
    pub priority: i32,
    pub model: Option<Name>,
    /// The node label of a level that it requires.
    pub topology: Option<Name>,
    /// It is stopped once it has run this long.
    pub deadline: Option<Duration>,
    pub grace: Duration,
}

impl Job {
    pub fn total_gpus(&self) -> u64 {
        u64::from(self.gpus) * self.pods as u64
    }

    /// How long it runs if it takes this much `longer` than its duration.
    pub fn run_time(&self, longer: Duration) -> Duration {
        self.duration.saturating_add(longer).min(self.deadline.unwrap_or(Duration::MAX))
    }
}

/// How pods are written for one cluster.
pub struct PodFactory {
    scheduler_name: Name,
    /// The GPU resource that the nodes have most of, and how much.
    pub gpus: (Name, Amount),
    /// For each GPU model, the node label that names it.
    model_labels: BTreeMap<Name, Name>,
    /// The first namespace that each queue lists, for the jobs that name only their queue.
    namespaces: BTreeMap<Name, Name>,
}

impl PodFactory {
    pub fn new(cluster: &Cluster, scheduler_name: Name) -> Self {
        let first_namespace =
            |queue: Value| Some((raw::name(&queue).into(), queue["spec"]["namespaces"][0].as_str()?.into()));
        let labels = cluster.snapshot().nodes().map(|state| &state.node.labels).filter_map(|labels| {
            let model = gpu_model(labels)?;
            Some((model.clone(), labels.iter().find(|(_, value)| value == model)?.0.clone()))
        });
        Self {
            scheduler_name,
            gpus: commonest_gpus(cluster.snapshot()),
            model_labels: labels.collect(),
            namespaces: cluster.store.scan("Queue").filter_map(first_namespace).collect(),
        }
    }

    /// The pods of one try at the job, which are a gang of this name.
    pub fn pods(&self, job: &Job, gang: &str) -> Vec<Value> {
        let namespace = job.namespace.as_ref().or_else(|| self.namespaces.get(job.queue.as_ref()?));
        let mut requests =
            json!({"cpu": format!("{}m", job.cpu.millis()), "memory": job.memory.units().to_string()});
        requests[self.gpus.0.as_str()] = job.gpus.into();
        let mut template = json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"namespace": namespace.map_or("default", Name::as_str)},
            "spec": {
                "schedulerName": self.scheduler_name,
                "priority": job.priority,
                "terminationGracePeriodSeconds": job.grace.as_secs(),
                "containers": [{"name": "job", "resources": {"requests": requests}}],
            },
        });
        if let Some(deadline) = job.deadline {
            raw::set(&mut template, "spec.activeDeadlineSeconds", deadline.as_secs_f64().ceil() as u64);
        }
        let mut set = |path, key: &str, value: &str| raw::set_entry(&mut template, path, key, value);
        if job.pods > 1 {
            set("metadata.labels", "pod-group.scheduling.sigs.k8s.io/name", gang);
            set("metadata.labels", "pod-group.scheduling.sigs.k8s.io/min-available", &job.pods.to_string());
        }
        if let Some(queue) = &job.queue {
            set("metadata.labels", QUEUE_LABEL, queue);
        }
        if let Some(level) = &job.topology {
            set("metadata.annotations", "berth.dev/required-topology", level);
        }
        if let Some(model) = &job.model {
            set(
                "spec.nodeSelector",
                self.model_labels.get(model).map_or("nvidia.com/gpu.product", Name::as_str),
                model,
            );
        }
        let member = |index| {
            let mut pod = template.clone();
            raw::set(&mut pod, "metadata.name", format!("{gang}-{index}"));
            admit::apply_defaults(&mut pod);
            pod
        };
        (0..job.pods).map(member).collect()
    }
}

fn commonest_gpus(snapshot: &Snapshot) -> (Name, Amount) {
    let mut totals = BTreeMap::<&str, Amount>::new();
    for (resource, amount) in snapshot.nodes().flat_map(|state| state.node.allocatable.iter()) {
        if is_gpu(resource) {
            *totals.entry(resource).or_default() += amount;
        }
    }
    let (resource, total) =
        totals.into_iter().max_by_key(|&(_, total)| total).unwrap_or(("nvidia.com/gpu", 0));
    (resource.into(), total)
}
