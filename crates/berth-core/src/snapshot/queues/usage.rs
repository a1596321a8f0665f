//! What pods take of the rationed resources, by their requests and through their ResourceClaims.

use std::collections::BTreeSet;

use super::{Amounts, OTHER_MODEL, QueueTree, ResourceIndex};
use crate::{
    model::{Amount, Key, Labels, QueueId, QuotaResource, Resources, gpu_model},
    snapshot::{PodId, Snapshot, devices::is_accelerator},
};

/// Amounts for which no node has been chosen, so that the model of their GPUs is open.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Usage {
    pub amounts: Amounts,
    /// In thousandths, as are the amounts of GPUs.
    pub gpus: Amount,
}

impl Usage {
    /// The amounts on a node of this model.
    pub fn on(&self, model: ResourceIndex) -> Amounts {
        let mut amounts = self.amounts.clone();
        amounts.add_one(model, self.gpus);
        amounts
    }

    pub fn add(&mut self, other: &Self, times: Amount) {
        self.amounts.add(&other.amounts, times);
        self.gpus += other.gpus * times;
    }
}

impl QueueTree {
    /// For a node's labels, or a pod's node selector.
    pub fn model_of(&self, labels: &Labels) -> ResourceIndex {
        let name = Some(labels).filter(|_| !self.models.is_empty()).and_then(gpu_model);
        self.models.iter().find(|&model| Some(self.rationed[model].name()) == name).unwrap_or(OTHER_MODEL)
    }

    pub fn usage_of(&self, resources: &Resources) -> Usage {
        let mut amounts = Amounts::default();
        for (index, resource) in self.rationed.iter().enumerate() {
            if let QuotaResource::Resource(name) = resource {
                amounts.add_one(index, resources.get(name) * resource.unit());
            }
        }
        Usage { amounts, gpus: 1000 * resources.gpus() }
    }

    /// Adds the devices of a DRA driver or class, if they are GPUs. They count as their vendor's GPU resource, such as
    /// `nvidia.com/gpu` for `gpu.nvidia.com`, or as the first one if no queue names one of that vendor.
    pub(super) fn add_devices(&self, usage: &mut Usage, driver: &str, count: f64) {
        if !is_accelerator(driver) {
            return;
        }
        let preference = |&resource: &ResourceIndex| {
            let (vendor, device) = self.rationed[resource].name().split_once('/').unwrap_or_default();
            (!driver.ends_with(vendor), device != "gpu")
        };
        let thousandths = (1000.0 * count.min(1e9)).round() as Amount;
        usage.amounts.add_one(self.gpus.iter().min_by_key(preference).unwrap_or(OTHER_MODEL), thousandths);
        usage.gpus += thousandths;
    }
}

impl Snapshot {
    pub(super) fn usage_of_claim(&self, key: &Key) -> Usage {
        let mut usage = Usage::default();
        for (driver, count) in
            self.devices.claims.get(key).map(|claim| self.devices_of(claim)).unwrap_or_default()
        {
            self.queues.tree.add_devices(&mut usage, driver, count);
        }
        usage
    }

    /// What these pods take between them, each on the model of its node. A claim counts once, and not at all if
    /// another pod has it on a node.
    fn usages(&self, pods: &[PodId]) -> impl Iterator<Item = (Usage, ResourceIndex)> {
        let mut seen = BTreeSet::new();
        pods.iter().map(move |&id| {
            let state = self.pod(id);
            let mut usage = self.queues.tree.usage_of(&state.pod.shape.requests);
            for key in state.pod.written_claim_keys() {
                let is_kept = |user| !pods.contains(&user) && self.pod(user).place.resident_on().is_some();
                if !self.queues.ledger.users_of(&key).any(is_kept) && seen.insert(key.clone()) {
                    usage.add(&self.usage_of_claim(&key), 1);
                }
            }
            (usage, state.model)
        })
    }

    /// What these waiting pods would add to their queue's use.
    pub(crate) fn usage(&self, pods: &[PodId]) -> Usage {
        let mut sum = Usage::default();
        self.usages(pods).for_each(|(usage, _)| sum.add(&usage, 1));
        sum
    }

    /// What a queue and those below it would get back if these residents, of any queues, were gone.
    pub(crate) fn freed_in(&self, queue: QueueId, pods: &[PodId]) -> Amounts {
        let is_under = |id: &&PodId| {
            let state = self.pod(**id);
            state.place.resident_on().is_some()
                && state.pod.shape.queue.is_some_and(|own| self.queues.tree.is_under(own, queue))
        };
        let (pods, mut sum) = (pods.iter().filter(is_under).copied().collect::<Vec<_>>(), Amounts::default());
        self.usages(&pods).for_each(|(usage, model)| sum.add(&usage.on(model), 1));
        sum
    }
}
