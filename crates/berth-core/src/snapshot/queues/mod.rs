//! The teams' queues: their [`tree`], which pod is in which ([`admission`]), what each uses ([`usage`], [`ledger`]),
//! and what each is due ([`entitlements`], [`fair_share`]).

mod admission;
mod amounts;
mod entitlements;
mod fair_share;
mod ledger;
mod tree;
mod usage;

use std::{collections::BTreeMap, sync::LazyLock};

pub use self::{
    amounts::{Amounts, OTHER_MODEL, ResourceIndex, ResourceSet},
    ledger::{QueueUse, Stage},
    tree::QueueTree,
    usage::Usage,
};
use self::{entitlements::Entitlements, ledger::Ledger};
use super::Snapshot;
use crate::model::{Name, Queue, QueueId, QueueReport, QuotaResource, ResourceReport};

#[derive(Default)]
pub struct Queues {
    /// The objects as the watch shows them.
    pub specs: BTreeMap<Name, Queue>,
    /// The tree or some pod's queue is behind the objects. A list brings many changes at once, so
    /// [`Snapshot::rebuild_queues`] waits until the next decision.
    pub is_outdated: bool,
    pub tree: QueueTree,
    ledger: Ledger,
    entitlements: Entitlements,
}

impl Queues {
    pub fn use_of(&self, id: QueueId) -> &QueueUse {
        static NONE: LazyLock<QueueUse> = LazyLock::new(QueueUse::default);
        self.ledger.uses.get(id).unwrap_or(&NONE)
    }

    /// Goes up whenever a quota or a share may have changed.
    pub fn version(&self) -> u64 {
        self.entitlements.version
    }

    pub fn capacity_changed(&mut self) {
        self.entitlements.capacity_changed();
    }

    pub fn have_selectors(&self) -> bool {
        !self.tree.with_selector.is_empty()
    }
}

impl Snapshot {
    /// Every pod must then be given its queue again, by [`with_group`](Self::with_group).
    pub(crate) fn rebuild_queues(&mut self) {
        let queues = &mut self.queues;
        queues.tree.rebuild(&queues.specs);
        queues.ledger = Ledger::default();
        queues.ledger.uses.extend(queues.tree.ids().map(|id| (id, QueueUse::default())));
        queues.capacity_changed();
        queues.is_outdated = false;
        for id in self.pods.keys().collect::<Vec<_>>() {
            self.pods[id].model = OTHER_MODEL;
            self.recharge_pod(id);
            self.record_change(id);
        }
    }

    pub fn has_queues(&self) -> bool {
        !self.queues.tree.is_empty()
    }

    pub fn queue_name(&self, id: Option<QueueId>) -> Option<&Name> {
        Some(&self.queues.tree.get(id?)?.name)
    }

    /// Whether the queue's running pods take more than its quota of anything.
    pub(crate) fn is_above_quota(&self, id: QueueId) -> bool {
        let running = |resource| self.queues.use_of(id).at(Stage::Running, resource);
        (0..self.queues.tree.rationed.len()).any(|resource| running(resource) > self.quota(id, resource))
    }

    /// Sorted by name.
    pub fn queue_reports(&self) -> impl Iterator<Item = QueueReport> {
        self.queues.tree.ids().filter_map(|id| self.queue_report(id))
    }

    pub(crate) fn queue_report(&self, id: QueueId) -> Option<QueueReport> {
        let (queue, queue_use) = (self.queues.tree.get(id)?, self.queues.use_of(id));
        let report = |(index, resource): (usize, &QuotaResource)| ResourceReport {
            resource: resource.clone(),
            used: queue_use.used(index),
            quota: self.quota(id, index),
            share: self.share(id, index),
            limit: queue.limit(index),
        };
        Some(QueueReport {
            name: queue.name.clone(),
            uid: queue.spec.uid.clone(),
            parent: queue.spec.parent.clone(),
            problem: queue.problem.clone(),
            waiting: queue_use.waiting_pods,
            resources: self.queues.tree.rationed.iter().enumerate().map(report).collect(),
        })
    }
}
