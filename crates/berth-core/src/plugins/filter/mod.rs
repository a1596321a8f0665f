//! Filters: the hard constraints. Each is a file here and a line in one of the lists below.
//!
//! They run in kube-scheduler's order, because a node is reported under its first refusal.

mod borrowing;
mod cordon;
mod daemon_set_allowance;
mod devices;
mod finding;
mod gang_domain;
mod host_ports;
mod min_resources;
mod node_affinity;
mod node_features;
mod node_names;
mod node_view;
mod obstacles;
mod pod_affinity;
mod pod_anti_affinity;
mod pool;
mod queue;
mod refusal;
mod request_rules;
mod resources;
mod taints;
mod topology_spread;
mod unsupported;
mod volume_binding;
mod volume_limits;
mod volume_restrictions;
mod volume_zone;

pub use self::{
    daemon_set_allowance::{TOO_FULL as TOO_FULL_FOR_DAEMONS, TOO_SMALL as TOO_SMALL_FOR_DAEMONS},
    devices::{bad_device, devices_needed, preferences_met, spare_devices},
    finding::{Cause, Finding, Term},
    node_view::NodeView,
    pool::OUTSIDE as OUTSIDE_POOL,
    queue::overruns,
    refusal::{ClusterEvent, Refusal},
    volume_binding::storage_left,
};
use crate::{
    model::{Node, Pod, Shape},
    policy::Rank,
    snapshot::{Domain, NodeId, NodeState, Part, PodId, PreBindStep, Snapshot},
};

pub type FilterResult = Result<(), Refusal>;

/// Filters that read only a shape and one node, so that their verdicts can be kept until that node
/// changes.
const LOCAL: &[LocalFilter] = &[
    node_names::FILTER,
    cordon::FILTER,
    pool::FILTER,
    taints::FILTER,
    node_affinity::FILTER,
    host_ports::FILTER,
    resources::FILTER,
    daemon_set_allowance::FILTER,
    node_features::FILTER,
    unsupported::FILTER,
];

/// Filters that read the rest of the cluster, once per attempt. Each can refuse the pod outright, and
/// gives `None` if the pod has no such constraint.
const PREPARED: &[Prepare] = &[
    unsupported::prepare,
    request_rules::prepare,
    node_names::prepare,
    volume_restrictions::prepare,
    volume_limits::prepare,
    volume_binding::prepare,
    volume_zone::prepare,
    topology_spread::prepare,
    pod_affinity::prepare,
    pod_anti_affinity::prepare,
    devices::prepare,
    min_resources::prepare,
];

/// The prepared filters that other schedulers do not have.
const OF_QUEUES: &[Prepare] = &[queue::prepare, borrowing::prepare];

struct LocalFilter {
    check: fn(&Shape, &NodeView) -> FilterResult,
    /// The particulars of a refusal. If there are none, `explain` shows the refusal's text.
    findings: fn(&Shape, &NodeView) -> Vec<Finding>,
    /// Whether evicting a pod can change the verdict by more than the room that it frees.
    reads_pods: fn(&Shape, &Node) -> bool,
}

impl LocalFilter {
    const fn new(check: fn(&Shape, &NodeView) -> FilterResult) -> Self {
        Self { check, findings: |_, _| Vec::new(), reads_pods: |_, _| false }
    }
}

type Prepare = for<'a> fn(&'a Pod, &'a Snapshot) -> Prepared<'a>;
type Prepared<'a> = Result<Option<Box<dyn Filter + 'a>>, Refusal>;

/// A prepared filter, which knows its pod.
trait Filter {
    fn check(&self, view: &NodeView) -> FilterResult;

    /// The same verdict for a node as it is, without the work of making sure that evictions could change it.
    fn check_quickly(&self, view: &NodeView) -> FilterResult {
        self.check(view)
    }

    /// Residents, of any node, whose eviction could end its refusal of the node.
    fn obstacles(&self, _view: &NodeView) -> Vec<PodId> {
        Vec::new()
    }

    /// The particulars of its refusal of the node, if it has more to tell than the refusal's text.
    fn findings(&self, _view: &NodeView) -> Vec<Finding> {
        Vec::new()
    }

    /// What must be done before a bind to a node that passes. A GPU with as much left as `card` is preferred.
    fn steps(&self, _view: &NodeView, _card: Option<Part>) -> Vec<PreBindStep> {
        Vec::new()
    }
}

/// The first refusal of the [`LOCAL`] filters.
pub fn check_local(shape: &Shape, view: &NodeView) -> FilterResult {
    LOCAL.iter().try_for_each(|filter| (filter.check)(shape, view))
}

/// Whether a pod of this shape passes the [`LOCAL`] filters on a node as it is.
pub fn fits_locally(shape: &Shape, state: &NodeState, snapshot: &Snapshot) -> bool {
    check_local(shape, &NodeView::new(snapshot, state, Rank::of(shape))).is_ok()
}

/// Every filter, ready to judge nodes for one pod.
pub struct PreparedFilters<'a> {
    pub pod: &'a Pod,
    pub snapshot: &'a Snapshot,
    pub domain: Option<&'a Domain>,
    prepared: Vec<Box<dyn Filter + 'a>>,
}

impl<'a> PreparedFilters<'a> {
    /// Fails if no node could do.
    pub fn new(pod: &'a Pod, snapshot: &'a Snapshot) -> Result<Self, Refusal> {
        Self::of(PREPARED.iter().chain(OF_QUEUES), pod, snapshot)
    }

    /// As another scheduler would filter, which knows nothing of queues.
    pub fn without_queues(pod: &'a Pod, snapshot: &'a Snapshot) -> Result<Self, Refusal> {
        Self::of(PREPARED.iter(), pod, snapshot)
    }

    fn of(
        filters: impl Iterator<Item = &'static Prepare>,
        pod: &'a Pod,
        snapshot: &'a Snapshot,
    ) -> Result<Self, Refusal> {
        let prepared = filters.filter_map(|prepare| prepare(pod, snapshot).transpose());
        Ok(Self { pod, snapshot, domain: None, prepared: prepared.collect::<Result<_, _>>()? })
    }

    /// Also refuses the nodes outside the domain, if there is one.
    pub fn within(mut self, domain: Option<&'a Domain>) -> Self {
        self.prepared.extend(domain.map(|domain| Box::new(domain) as _));
        Self { domain, ..self }
    }

    /// The nodes that are worth checking, sorted by name.
    pub fn node_ids(&self) -> &'a [NodeId] {
        self.domain.map_or(self.snapshot.node_ids(), |domain| &domain.node_ids)
    }

    pub fn view(&self, state: &'a NodeState) -> NodeView<'a> {
        NodeView::new(self.snapshot, state, Rank::of(&self.pod.shape))
    }

    pub fn check(&self, view: &NodeView) -> FilterResult {
        check_local(&self.pod.shape, view)?;
        self.prepared.iter().try_for_each(|filter| filter.check(view))
    }

    /// For a node as it is, which is known to pass the local filters. The refusal may be marked as resolvable though
    /// it is not.
    pub fn check_prepared(&self, id: NodeId) -> FilterResult {
        let view = self.view(self.snapshot.node(id));
        self.prepared.iter().try_for_each(|filter| filter.check_quickly(&view))
    }

    /// Every filter's refusal, and not only the first.
    pub fn refusals(&self, view: &NodeView) -> impl Iterator<Item = Refusal> {
        let local = LOCAL.iter().map(move |filter| (filter.check)(&self.pod.shape, view));
        local.chain(self.prepared.iter().map(move |filter| filter.check(view))).filter_map(Result::err)
    }

    /// Whether evicting some of the `removable` pods, which include those already gone, could make the pod fit.
    /// It cannot if a resolvable refusal is left with all of them gone, or if there is an unresolvable one now.
    pub fn could_be_cleared(&self, view: &NodeView, removable: &[PodId]) -> FilterResult {
        let obstacle = self.refusals(&view.without(removable)).find(|refusal| refusal.resolvable);
        obstacle.or_else(|| self.refusals(view).find(|refusal| !refusal.resolvable)).map_or(Ok(()), Err)
    }

    /// The pods on other nodes that are in the way.
    pub fn obstacles(&self, view: &NodeView) -> Vec<PodId> {
        let mut pods: Vec<_> = self.prepared.iter().flat_map(|filter| filter.obstacles(view)).collect();
        pods.retain(|&id| {
            self.snapshot.pod(id).place.resident_on().is_some_and(|node| node != view.state.id)
        });
        pods.sort();
        pods.dedup();
        pods
    }

    /// The pods whose leaving could help: the node's residents, and the obstacles elsewhere.
    pub fn in_the_way<'s>(&self, view: &NodeView<'s>) -> impl Iterator<Item = PodId> + use<'s> {
        view.state.residents.iter().copied().chain(self.obstacles(view))
    }

    /// What must be done before a bind to a node that passes. A GPU with as much left as `card` is preferred.
    pub fn steps(&self, view: &NodeView, card: Option<Part>) -> Vec<PreBindStep> {
        self.prepared.iter().flat_map(|filter| filter.steps(view, card)).collect()
    }

    /// Whether the local filters are all that there is to check.
    pub fn is_local(&self) -> bool {
        self.prepared.is_empty()
    }

    /// Whether no pod on another node can change a verdict.
    pub fn is_local_within_domain(&self) -> bool {
        self.prepared.len() == usize::from(self.domain.is_some())
    }

    /// Whether other pods matter only for the room that they take, and all free room is the pod's to use.
    pub fn needs_only_room(&self, view: &NodeView) -> bool {
        self.is_local_within_domain()
            && !LOCAL.iter().any(|filter| (filter.reads_pods)(&self.pod.shape, view.node()))
    }
}
