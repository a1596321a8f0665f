//! The Queue objects, checked and linked into a tree.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;
use slotmap::SlotMap;

use super::{Amounts, OTHER_MODEL, ResourceIndex, ResourceSet};
use crate::model::{Amount, Name, Queue, QueueId, QuotaResource, is_gpu};

const MAX_QUEUES: usize = 10_000;
const MAX_DEPTH: usize = 16;

#[derive(Default)]
pub struct QueueTree {
    queues: SlotMap<QueueId, LinkedQueue>,
    ids: BTreeMap<Name, QueueId>,
    /// Every queue after its parent.
    pub(super) top_down: Vec<QueueId>,
    pub(super) roots: Vec<QueueId>,
    /// The queues that list each namespace, and those that have a selector. Both are sorted by name.
    pub(super) by_namespace: FxHashMap<Name, Vec<QueueId>>,
    pub(super) with_selector: Vec<QueueId>,
    /// What any queue has a quota or a limit of, by [`ResourceIndex`].
    pub rationed: Vec<QuotaResource>,
    pub models: ResourceSet,
    /// The resources that count GPUs of any model.
    pub gpus: ResourceSet,
    /// The extended resources and the models.
    devices: ResourceSet,
}

#[derive(Default)]
pub struct LinkedQueue {
    pub name: Name,
    pub spec: Queue,
    pub parent: Option<QueueId>,
    pub children: Vec<QueueId>,
    /// Why it takes no new pods. Its running pods stay, under its quota.
    pub problem: Option<String>,
    /// The resources that it has a quota of, and those quotas as they are written.
    pub named: ResourceSet,
    pub quota: Amounts,
    pub limits: Vec<(ResourceIndex, Amount)>,
}

impl QueueTree {
    /// A queue that was there before keeps its id.
    pub(super) fn rebuild(&mut self, specs: &BTreeMap<Name, Queue>) {
        let (mut queues, mut ids) = (std::mem::take(&mut self.queues), std::mem::take(&mut self.ids));
        queues.retain(|_, queue| specs.contains_key(&queue.name));
        ids.retain(|name, _| specs.contains_key(name));
        for (name, spec) in specs {
            let id = *ids.entry(name.clone()).or_insert_with(|| queues.insert(LinkedQueue::default()));
            queues[id] = LinkedQueue { name: name.clone(), spec: spec.clone(), ..LinkedQueue::default() };
        }
        *self = Self { queues, ids, ..Self::default() };
        self.index_resources(specs);
        for (position, id) in self.ids().collect::<Vec<_>>().into_iter().enumerate() {
            self.index_amounts(id);
            self.index_namespaces(id);
            self.link(id, position);
        }
        self.top_down.clone_from(&self.roots);
        let mut next = 0;
        while let Some(&id) = self.top_down.get(next) {
            self.top_down.extend(&self.queues[id].children);
            self.inherit_problem(id);
            next += 1;
        }
    }

    fn index_resources(&mut self, specs: &BTreeMap<Name, Queue>) {
        let named: BTreeSet<_> =
            specs.values().flat_map(|it| it.quota.keys().chain(it.limit.keys())).collect();
        self.rationed = named.into_iter().take(OTHER_MODEL).cloned().collect();
        let those = |is_one: fn(&QuotaResource) -> bool| -> ResourceSet {
            (0..self.rationed.len()).filter(|&index| is_one(&self.rationed[index])).collect()
        };
        self.models = those(|it| matches!(it, QuotaResource::Model(_)));
        self.gpus = those(|it| is_gpu(it.name())).without(self.models);
        self.devices = those(|it| it.name().contains('/')) | self.models;
    }

    fn index_amounts(&mut self, id: QueueId) {
        let queue = &mut self.queues[id];
        let indexed = |amounts: &BTreeMap<QuotaResource, Amount>| -> Vec<_> {
            let index = |(resource, amount): (&QuotaResource, _)| {
                Some((self.rationed.binary_search(resource).ok()?, amount * resource.unit()))
            };
            amounts.iter().filter_map(index).collect()
        };
        let quota = indexed(&queue.spec.quota);
        queue.limits = indexed(&queue.spec.limit);
        if quota.len() + queue.limits.len() < queue.spec.quota.len() + queue.spec.limit.len() {
            queue.problem =
                Some(format!("the queues together name more than {OTHER_MODEL} resources and models"));
        }
        quota.iter().for_each(|&(resource, amount)| queue.quota.add_one(resource, amount));
        queue.named = quota.iter().map(|&(resource, _)| resource).collect();
        // A queue that has quotas by model alone has their sum as its quota of GPUs.
        let of_models = queue.named & self.models;
        if !of_models.is_empty() && (queue.named & self.gpus).is_empty() {
            let sum = of_models.iter().map(|model| queue.quota.get(model)).sum();
            self.gpus.iter().for_each(|resource| queue.quota.add_one(resource, sum));
            queue.named = queue.named | self.gpus;
        }
    }

    fn index_namespaces(&mut self, id: QueueId) {
        let spec = &self.queues[id].spec;
        for namespace in &spec.namespaces {
            self.by_namespace.entry(namespace.clone()).or_default().push(id);
        }
        self.with_selector.extend(spec.namespace_selector.is_some().then_some(id));
    }

    /// A queue whose parent is missing, or whose ancestors never end, goes to the top of the tree.
    fn link(&mut self, id: QueueId, position: usize) {
        let parent_of = |&id: &QueueId| self.id(self.queues[id].spec.parent.as_ref()?);
        let (spec, ancestors) = (&self.queues[id].spec, std::iter::successors(parent_of(&id), parent_of));
        let ancestors: Vec<_> = ancestors.take(MAX_DEPTH).collect();
        let misplaced = match &spec.parent {
            Some(parent) if ancestors.is_empty() => Some(format!("spec.parent: there is no Queue {parent}")),
            _ if ancestors.contains(&id) => Some("spec.parent: its parents form a cycle".into()),
            _ if ancestors.len() == MAX_DEPTH => {
                Some(format!("spec.parent: its ancestors form a cycle, or are {MAX_DEPTH} or more"))
            }
            _ => None,
        };
        let parent = ancestors.first().copied().filter(|_| misplaced.is_none());
        let too_many = (position >= MAX_QUEUES).then(|| format!("there are more than {MAX_QUEUES} queues"));
        let problem = spec.unreadable.as_ref().map(Name::to_string).or(misplaced).or(too_many);
        parent.map_or(&mut self.roots, |parent| &mut self.queues[parent].children).push(id);
        let queue = &mut self.queues[id];
        (queue.parent, queue.problem) = (parent, problem.or(queue.problem.take()));
    }

    /// The limits above a queue with a problem are unknown, so the queues below it take no pods either.
    fn inherit_problem(&mut self, id: QueueId) {
        let parent = self.queues[id].parent.map(|parent| &self.queues[parent]);
        let inherited = parent.filter(|it| it.problem.is_some());
        let inherited = inherited.map(|it| format!("spec.parent: Queue {} is not ready", it.name));
        let problem = &mut self.queues[id].problem;
        *problem = problem.take().or(inherited);
    }

    pub fn is_empty(&self) -> bool {
        self.queues.is_empty()
    }

    pub fn id(&self, name: &str) -> Option<QueueId> {
        self.ids.get(name).copied()
    }

    /// Sorted by name.
    pub fn ids(&self) -> impl Iterator<Item = QueueId> {
        self.ids.values().copied()
    }

    pub fn get(&self, id: QueueId) -> Option<&LinkedQueue> {
        self.queues.get(id)
    }

    /// The queue, its parent, and so on up to the top. There are none if the queue has gone.
    pub fn upwards(&self, id: QueueId) -> impl Iterator<Item = (QueueId, &LinkedQueue)> {
        let entry = |id| Some((id, self.get(id)?));
        std::iter::successors(entry(id), move |(_, queue)| entry(queue.parent?))
    }

    /// Whether the first queue is the second, or below it.
    pub fn is_under(&self, id: QueueId, ancestor: QueueId) -> bool {
        self.upwards(id).any(|(id, _)| id == ancestor)
    }

    pub fn has_limits(&self, id: QueueId) -> bool {
        self.upwards(id).any(|(_, queue)| !queue.limits.is_empty())
    }

    /// The resources by which a job with these amounts is within its queue's quota or above it.
    ///
    /// A device that the quota leaves out is borrowed. CPU and memory that it leaves out come with the resources that
    /// it names, and are borrowed only by a job that has none of those.
    pub fn judged_by(&self, id: QueueId, amounts: &Amounts) -> ResourceSet {
        let (has, named) = (amounts.resources(), self.get(id).map(|it| it.named).unwrap_or_default());
        if (has & named).is_empty() { has } else { has & (named | self.devices) }
    }
}

impl std::ops::Index<QueueId> for QueueTree {
    type Output = LinkedQueue;

    fn index(&self, id: QueueId) -> &LinkedQueue {
        &self.queues[id]
    }
}

impl LinkedQueue {
    pub fn limit(&self, resource: ResourceIndex) -> Option<Amount> {
        self.limits.iter().find(|(limited, _)| *limited == resource).map(|&(_, limit)| limit)
    }
}
