//! Each queue's quota and fair share of the cluster as it is, worked out from the top of the tree down when first asked.

use std::cell::OnceCell;

use slotmap::SecondaryMap;

use super::{
    Amounts, OTHER_MODEL, QueueTree, ResourceIndex,
    fair_share::{self, Fraction, Request},
};
use crate::{
    model::{Amount, QueueId},
    snapshot::Snapshot,
};

type ByQueue<T> = SecondaryMap<QueueId, T>;

#[derive(Default)]
pub(super) struct Entitlements {
    capacity: OnceCell<Capacity>,
    quotas: OnceCell<ByQueue<Amounts>>,
    shares: OnceCell<ByQueue<Amounts>>,
    /// Goes up whenever a share may have changed.
    pub version: u64,
}

/// What all the nodes have.
#[derive(Default)]
pub struct Capacity {
    pub amounts: Amounts,
    /// Whether some GPUs are of a model that no queue names.
    pub has_other_model: bool,
}

impl Entitlements {
    pub fn capacity_changed(&mut self) {
        *self = Self { version: self.version + 1, ..Self::default() };
    }

    pub fn demand_changed(&mut self) {
        self.shares.take();
        self.version += 1;
    }
}

impl Snapshot {
    pub(crate) fn quota(&self, queue: QueueId, resource: ResourceIndex) -> Amount {
        let quotas = self.queues.entitlements.quotas.get_or_init(|| self.divide(Self::quota_requests));
        quotas.get(queue).map_or(0, |quota| quota.get(resource))
    }

    pub(crate) fn share(&self, queue: QueueId, resource: ResourceIndex) -> Amount {
        let shares = self.queues.entitlements.shares.get_or_init(|| self.divide(Self::share_requests));
        shares.get(queue).map_or(0, |share| share.get(resource))
    }

    pub(crate) fn capacity(&self) -> &Capacity {
        self.queues.entitlements.capacity.get_or_init(|| {
            let (tree, mut capacity) = (&self.queues.tree, Capacity::default());
            for state in self.nodes() {
                let (model, mut usage) =
                    (tree.model_of(&state.node.labels), tree.usage_of(&state.node.allocatable));
                tree.add_devices(&mut usage, &state.cards.driver, state.cards.left.len() as f64);
                capacity.amounts.add(&usage.on(model), 1);
                capacity.has_other_model |= model == OTHER_MODEL && usage.gpus > 0;
            }
            for driver in self.devices.inventory.drivers_of_network_attached() {
                let mut usage = super::Usage::default();
                tree.add_devices(&mut usage, driver, 1.0);
                capacity.amounts.add(&usage.amounts, 1);
            }
            capacity
        })
    }

    fn divide(&self, requests: fn(&Self, ResourceIndex) -> ByQueue<Request>) -> ByQueue<Amounts> {
        let tree = &self.queues.tree;
        let mut divided: ByQueue<Amounts> =
            tree.top_down.iter().map(|&id| (id, Amounts::default())).collect();
        for resource in 0..tree.rationed.len() {
            let (requests, unit) = (requests(self, resource), tree.rationed[resource].unit());
            let mut levels = vec![(&tree.roots, Fraction::whole(self.capacity().amounts.get(resource)))];
            while let Some((siblings, total)) = levels.pop() {
                let requests: Vec<_> = siblings.iter().map(|&id| requests[id]).collect();
                for (&id, part) in siblings.iter().zip(fair_share::divide(total, &requests)) {
                    divided[id].add_one(resource, part.floor() / unit * unit);
                    levels.extend(Some((&tree[id].children, part)).filter(|(below, _)| !below.is_empty()));
                }
            }
        }
        divided
    }

    /// A parent that states no quota has the sum of its children's. The GPUs of a model that are promised to nobody
    /// go to the queues that do not name the model, by their quotas of GPUs.
    fn quota_requests(&self, resource: ResourceIndex) -> ByQueue<Request> {
        let tree = &self.queues.tree;
        bottom_up(tree, resource, |id, children| {
            let queue = &tree[id];
            let (quota, weight) = if queue.named.contains(resource) {
                (queue.quota.get(resource), 0)
            } else if queue.children.is_empty() && tree.models.contains(resource) {
                (0, tree.gpus.iter().map(|gpus| queue.quota.get(gpus)).max().unwrap_or(0))
            } else {
                (children.quota, children.weight)
            };
            Request { quota, demand: quota + weight, weight }
        })
    }

    fn share_requests(&self, resource: ResourceIndex) -> ByQueue<Request> {
        let tree = &self.queues.tree;
        let demand = |id| self.queues.use_of(id).demand(resource);
        bottom_up(tree, resource, |id, children| {
            let queue = &tree[id];
            let own_demand = demand(id) - queue.children.iter().map(|&child| demand(child)).sum::<Amount>();
            let quota =
                if queue.named.contains(resource) { queue.quota.get(resource) } else { children.quota };
            Request {
                quota: quota.max(self.quota(id, resource)),
                demand: own_demand + children.demand,
                weight: queue.spec.weight.into(),
            }
        })
    }
}

/// Makes each queue's request from the sum of its children's, and caps its demand at its limit.
fn bottom_up(
    tree: &QueueTree,
    resource: ResourceIndex,
    request: impl Fn(QueueId, Request) -> Request,
) -> ByQueue<Request> {
    let mut requests = ByQueue::<Request>::with_capacity(tree.top_down.len());
    for &id in tree.top_down.iter().rev() {
        let mut sum = Request { quota: 0, demand: 0, weight: 0 };
        for child in tree[id].children.iter().map(|&child| requests[child]) {
            sum = Request {
                quota: sum.quota + child.quota,
                demand: sum.demand + child.demand,
                weight: sum.weight + child.weight,
            };
        }
        let mut own = request(id, sum);
        own.demand = own.demand.min(tree[id].limit(resource).unwrap_or(Amount::MAX));
        requests.insert(id, own);
    }
    requests
}
