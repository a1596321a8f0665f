//! A team's queue, and the report on it that its status, the metrics and `explain` show.

use std::{collections::BTreeMap, fmt};

use serde::Serialize;

use super::{Amount, CPU, LabelSelector, Name, format_amount, is_gpu};

/// The label by which a pod names its queue.
pub const QUEUE_LABEL: &str = "berth.dev/queue";

slotmap::new_key_type! {
    /// A queue keeps its id for as long as it exists.
    pub struct QueueId;
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Queue {
    pub uid: Name,
    pub parent: Option<Name>,
    pub namespaces: Vec<Name>,
    pub namespace_selector: Option<LabelSelector>,
    pub quota: BTreeMap<QuotaResource, Amount>,
    pub limit: BTreeMap<QuotaResource, Amount>,
    pub weight: u32,
    /// Why the object could not be decoded. Its quota is then unknown.
    pub unreadable: Option<Name>,
}

/// What a quota or a limit counts.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum QuotaResource {
    Resource(Name),
    /// The GPUs of the nodes with this [model](super::gpu_model).
    Model(Name),
}

impl QuotaResource {
    pub fn name(&self) -> &Name {
        let (Self::Resource(name) | Self::Model(name)) = self;
        name
    }

    /// Like `32 nvidia.com/gpu`.
    pub fn amount(&self, amount: Amount) -> String {
        format!("{} {self}", self.quantity(amount))
    }

    /// Like `32`, or `500m` for half a GPU.
    pub fn quantity(&self, amount: Amount) -> String {
        if self.counts_gpus() { format_amount(CPU, amount) } else { format_amount(self.name(), amount) }
    }

    /// Queues count GPUs in thousandths, since a pod may have a part of one.
    pub fn counts_gpus(&self) -> bool {
        matches!(self, Self::Model(_)) || is_gpu(self.name())
    }

    /// The amount for one of the units that a pod requests.
    pub fn unit(&self) -> Amount {
        if self.counts_gpus() { 1000 } else { 1 }
    }

    /// In cores, bytes or devices.
    pub fn in_base_units(&self, amount: Amount) -> f64 {
        amount as f64 / if self.name() == CPU || self.counts_gpus() { 1000.0 } else { 1.0 }
    }
}

impl fmt::Display for QuotaResource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Resource(name) => f.write_str(name),
            Self::Model(name) => write!(f, "GPUs of model {name}"),
        }
    }
}

/// Where a queue stands, the queues below it included.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct QueueReport {
    pub name: Name,
    #[serde(skip)]
    pub uid: Name,
    pub parent: Option<Name>,
    /// Why it takes no new pods.
    pub problem: Option<String>,
    /// How many of its pods have neither a node nor a scheduling gate.
    pub waiting: usize,
    /// Each resource that any queue names.
    pub resources: Vec<ResourceReport>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct ResourceReport {
    #[serde(flatten)]
    pub resource: QuotaResource,
    pub used: Amount,
    /// Less than the Queue states if the cluster, or the parent's quota, is smaller than the quotas together.
    pub quota: Amount,
    pub share: Amount,
    pub limit: Option<Amount>,
}
