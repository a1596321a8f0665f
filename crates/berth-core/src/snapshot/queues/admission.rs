//! Which queue a pod is in.

use crate::{
    model::{Kind, Name, Pod, QUEUE_LABEL, QueueId},
    snapshot::Snapshot,
};

impl Snapshot {
    /// The queue that the pod counts in, and why it may not start there. A pod that names a queue in vain counts in
    /// that of its namespace, so that relabelling a running pod escapes no limit.
    pub(in crate::snapshot) fn queue_for(&self, pod: &Pod) -> (Option<QueueId>, Option<Name>) {
        let (tree, namespace) = (&self.queues.tree, &pod.key.namespace);
        let label = pod.labels.get(QUEUE_LABEL).filter(|_| self.is_served(Kind::Queue));
        if pod.belongs_to_its_node() || (tree.is_empty() && label.is_none()) {
            return (None, None);
        }
        let named = match label {
            Some(name) => tree.id(name).map(Some).ok_or_else(|| {
                format!("there is no Queue {name}, which the pod's label {QUEUE_LABEL} names")
            }),
            None => Ok(self.other_queue(pod).and_then(|name| self.find_other_queue(name))),
        };
        let (queue, refusal) = match named {
            Ok(Some(id)) if self.admitting(namespace).any(|other| other == id) => (Some(id), None),
            Ok(Some(id)) => {
                let refusal = format!("queue {} does not admit namespace {namespace}", tree[id].name);
                (self.queue_of_namespace(namespace), Some(refusal))
            }
            other => (self.queue_of_namespace(namespace), other.err()),
        };
        (queue, refusal.or_else(|| self.why_closed(queue?)).map(Name::from))
    }

    /// The name that the pod has for its queue in another scheduler's spelling, if no Queue has it.
    pub(crate) fn missing_queue<'a>(&'a self, pod: &'a Pod) -> Option<&'a Name> {
        let is_read = !self.queues.tree.is_empty() && pod.labels.get(QUEUE_LABEL).is_none();
        self.other_queue(pod).filter(|name| is_read && self.find_other_queue(name).is_none())
    }

    fn other_queue<'a>(&'a self, pod: &'a Pod) -> Option<&'a Name> {
        let of_workload =
            || self.workload_of(pod).or_else(|| Some(self.job_of(pod)?.1))?.group.queue.as_ref();
        let of_group = self.pod_group_of(pod).and_then(|group| group.queue.as_ref());
        of_group.or(pod.other_queue.as_ref()).or_else(of_workload)
    }

    /// YuniKorn writes the whole path, as in `root.research.vision`.
    fn find_other_queue(&self, name: &str) -> Option<QueueId> {
        let tree = &self.queues.tree;
        tree.id(name).or_else(|| tree.id(name.strip_prefix("root.")?.rsplit('.').next()?))
    }

    /// Those that list the namespace come before those that select it.
    fn admitting<'a>(&'a self, namespace: &Name) -> impl Iterator<Item = QueueId> + use<'a> {
        let (tree, labels) = (&self.queues.tree, self.namespaces.get(namespace).cloned().unwrap_or_default());
        let selects =
            move |id: &&QueueId| tree[**id].spec.namespace_selector.iter().any(|it| it.matches(&labels));
        tree.by_namespace
            .get(namespace)
            .into_iter()
            .flatten()
            .chain(tree.with_selector.iter().filter(selects))
            .copied()
    }

    fn queue_of_namespace(&self, namespace: &Name) -> Option<QueueId> {
        let is_leaf = |&id: &QueueId| self.queues.tree[id].children.is_empty();
        self.admitting(namespace).find(is_leaf).or_else(|| self.admitting(namespace).next())
    }

    fn why_closed(&self, id: QueueId) -> Option<String> {
        let queue = &self.queues.tree[id];
        match &queue.problem {
            Some(problem) => Some(format!("queue {} is not ready: {problem}", queue.name)),
            None if queue.children.is_empty() => None,
            None => Some(format!("queue {} has queues below it, and only those take pods", queue.name)),
        }
    }
}
