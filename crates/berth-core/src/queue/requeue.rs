//! Requeues the pods that a change could help, and no others. kube-scheduler calls these rules queueing hints
//! (KEP-4247).
//!
//! A pod is *activated* when the change is known to help, and *deferred* when it only may help: see
//! [`queue`](crate::queue).

use super::{Group, SchedulingQueue, UseChange};
use crate::{
    Config, Time,
    config::ReclaimUpTo,
    model::{Key, Node, Pod, Relations},
    plugins::filter::{self, ClusterEvent, NodeView},
    policy::{Eligibility, Policy, QueueOrder, Rank, Standing, backfill, goes_first},
    snapshot::{NodeId, NodeState, Place, PodId, PodState, Snapshot},
};

/// How many pods of a group are requeued for a new message, or for a node to reserve. Neither is urgent, and the
/// periodic retry gets to the rest.
const FEW: usize = 16;

/// The events that a pod waits for if single nodes refused it. A pod that waits only for storage or devices was
/// refused on every node alike, so no change to a node helps it.
const ON_NODES: ClusterEvent =
    ClusterEvent::all().difference(ClusterEvent::STORAGE).difference(ClusterEvent::DEVICES);

/// The queue, with a snapshot that already shows the change.
pub struct Requeue<'a> {
    pub queue: &'a mut SchedulingQueue,
    pub snapshot: &'a Snapshot,
    pub config: &'a Config,
    pub now: Time,
}

impl Requeue<'_> {
    pub fn pod_moved(&mut self, id: PodId, from: Place) {
        let to = self.snapshot.pod(id).place;
        if from.counts_as(to) {
            return;
        }
        self.use_changed(id);
        if from.resident_on().is_some() {
            self.activate_nominees_under_limits(id);
        }
        let mut events = ClusterEvent::empty();
        events.set(ClusterEvent::ARRIVAL, to.node().is_some());
        events.set(ClusterEvent::DEPARTURE, from.node().is_some());
        self.defer_related(&self.snapshot.pod(id).pod, events);
        if let Place::Reserved(_) = from {
            self.defer_first(ClusterEvent::RESERVATIONS, |_| FEW);
        }
        // Turning a nomination into a bind on the same node frees nothing.
        if let Some(node) = from.node().filter(|&node| Some(node) != to.resident_on()) {
            self.room_freed(node);
        }
        // A nominee has kept volumes and devices for itself, which may be of use on any node.
        if from.node().is_some() && from.resident_on().is_none() {
            let pod = &self.snapshot.pod(id).pod;
            let mut events = ClusterEvent::empty();
            events.set(ClusterEvent::STORAGE, pod.claims().next().is_some());
            events.set(ClusterEvent::DEVICES, !pod.device_claims.is_empty());
            if !events.is_empty() {
                self.defer_where(events, |other| other.key != pod.key);
            }
        }
        // A nominee may have lost its room.
        if let Some(node) = to.node() {
            self.activate_nominees(node);
        }
    }

    /// A pod has been resized or relabelled, or has begun to terminate.
    pub fn pod_changed(&mut self, id: PodId, before: &Pod) {
        let state = self.snapshot.pod(id);
        self.use_changed(id);
        if let Some(node) = state.place.node() {
            for version in [before, &state.pod] {
                self.defer_related(version, ClusterEvent::ARRIVAL | ClusterEvent::DEPARTURE);
            }
            self.room_freed(node);
        }
    }

    /// A pod counts differently in its queue: it has come, gone or moved, or has become a victim or ceased to be one.
    pub fn use_changed(&mut self, id: PodId) {
        let Some(queue) = self.snapshot.pod(id).pod.shape.queue else { return };
        // Any pod changes the demand, and so the shares.
        let may_borrow = self.config.reclaim == ReclaimUpTo::Share
            || (self.snapshot.is_running(id) && self.snapshot.is_above_quota(queue));
        let change = if may_borrow { UseChange::Borrowing } else { UseChange::Standing };
        self.queue.use_change = self.queue.use_change.max(change);
        self.queue.lines.use_changed(queue);
    }

    /// Quotas shrink and grow with the cluster.
    pub fn capacity_changed(&mut self) {
        if !self.snapshot.queues.tree.is_empty() {
            self.queue.use_change = UseChange::Borrowing;
        }
    }

    /// A nominee may wait for a pod on another node to leave the limit that they share.
    fn activate_nominees_under_limits(&mut self, departed: PodId) {
        let (snapshot, tree) = (self.snapshot, &self.snapshot.queues.tree);
        let ancestors =
            snapshot.pod(departed).pod.shape.queue.into_iter().flat_map(|queue| tree.upwards(queue));
        let Some((widest, _)) = ancestors.filter(|(_, queue)| !queue.limits.is_empty()).last() else {
            return;
        };
        for id in snapshot.nominees() {
            if snapshot.pod(id).pod.shape.queue.is_some_and(|queue| tree.is_under(queue, widest)) {
                self.queue.activate(id);
            }
        }
    }

    /// There is more room on a node, or there will be.
    pub fn room_freed(&mut self, node: NodeId) {
        self.add_freed_room(node);
        self.activate_nominees(node);
    }

    /// These victims may stay after all, and other nominees may have counted on their room.
    pub fn victims_spared(&mut self, pods: &[PodId]) {
        for (id, state) in pods.iter().filter_map(|&id| Some((id, self.snapshot.get_pod(id)?))) {
            let (Some(node), None) = (state.place.resident_on(), state.leaves_by()) else { continue };
            self.use_changed(id);
            self.activate_nominees(node);
            self.defer_related(&state.pod, ClusterEvent::ARRIVAL);
            self.defer_all(ClusterEvent::PROTECTION);
            self.gang_changed(state.pod.gang_key());
        }
    }

    /// The first waiting pod that could have had the room which another scheduler's pod has been `bound` to, and
    /// that should have gone before it.
    pub fn overtaken_by(&self, bound: PodId, node: NodeId) -> Option<PodId> {
        let (snapshot, gone) = (self.snapshot, [bound]);
        let state = snapshot.existing_node(node)?;
        let was_overtaken = |&id: &PodId| {
            let shape = &snapshot.pod(id).pod.shape;
            let view = NodeView::new(snapshot, state, Rank::of(shape));
            snapshot.pod(id).place == Place::Nowhere
                && !goes_first(bound, id, false, snapshot)
                && filter::check_local(shape, &view).is_err()
                && filter::check_local(shape, &view.without(&gone)).is_ok()
        };
        let groups = self.queue.groups.waiting_for(ClusterEvent::ROOM);
        let overtaken = groups.filter_map(|group| group.pods().next()).filter(was_overtaken);
        overtaken.max_by_key(|&id| (QueueOrder::of(id, snapshot), &snapshot.pod(id).pod.key))
    }

    /// A member has come, gone or succeeded, or the minimum has changed.
    pub fn gang_changed(&mut self, gang: Option<Key>) {
        self.activate_members(gang.as_ref());
        if gang.is_some_and(|gang| self.snapshot.running_members(&gang).next().is_some()) {
            self.defer_all(ClusterEvent::PROTECTION);
        }
    }

    pub fn activate_members(&mut self, gang: Option<&Key>) {
        if let Some(gang) = gang.filter(|gang| self.queue.unschedulable_gangs.remove(gang)) {
            self.snapshot.gang_members(gang).for_each(|id| self.queue.promote(id));
        }
    }

    /// `before` is `None` for a new node.
    pub fn node_changed(&mut self, node: NodeId, before: Option<Node>) {
        let after = &self.snapshot.node(node).node;
        let has_moved =
            before.as_ref().is_none_or(|old| old.labels != after.labels || old.taints != after.taints);
        self.capacity_changed();
        self.activate_hosted(node);
        self.add_freed_room(node);
        self.refresh_messages(node, before);
        if has_moved {
            self.defer_all(ClusterEvent::TOPOLOGY);
        }
        self.activate_nominees(node);
    }

    /// Pods that do not wait for room would not hear of the node again once others have filled it, so all that
    /// it could host are activated at once.
    fn activate_hosted(&mut self, node: NodeId) {
        let is_helped =
            |group: &&Group| !group.requeue_on.contains(ClusterEvent::ROOM) && self.could_host(node, group);
        let helped = self.queue.groups.waiting_for(ON_NODES).filter(is_helped).flat_map(Group::pods);
        for id in helped.collect::<Vec<_>>() {
            self.queue.activate(id);
        }
    }

    /// Defers the pods that the node now refuses for another reason, so that their messages are rewritten.
    fn refresh_messages(&mut self, node: NodeId, before: Option<Node>) {
        let snapshot = self.snapshot;
        let (before, after) =
            (before.map(NodeState::empty), NodeState::empty(snapshot.node(node).node.clone()));
        self.defer_first(ON_NODES, |Group { shape, requeue_on, .. }| {
            let result = |state| filter::check_local(shape, &NodeView::new(snapshot, state, Rank::of(shape)));
            let waits_for_room = requeue_on.contains(ClusterEvent::ROOM);
            let is_outdated = match &before {
                Some(before) => result(before) != result(&after),
                // A pod that no node could ever host does not wait for room.
                None => (!waits_for_room && result(&after).is_ok()) || snapshot.node_ids().len() == 1,
            };
            match is_outdated {
                true if waits_for_room => FEW,
                true => usize::MAX,
                false => 0,
            }
        });
    }

    pub fn activate_nominees(&mut self, node: NodeId) {
        for &nominee in self.snapshot.existing_node(node).map_or(&[][..], |state| &state.nominees) {
            self.queue.activate(nominee);
        }
    }

    pub fn defer_all(&mut self, events: ClusterEvent) {
        self.defer_where(events, |_| true);
    }

    /// Defers the pods that wait for any of these events, and that the change `concerns`.
    pub fn defer_where(&mut self, events: ClusterEvent, concerns: impl Fn(&Pod) -> bool) {
        let waiting = self.queue.groups.waiting_for(events).flat_map(Group::pods);
        self.defer(waiting.filter(|&id| concerns(&self.snapshot.pod(id).pod)).collect());
    }

    /// Defers the first so many pods of each group that waits for any of these events.
    fn defer_first(&mut self, events: ClusterEvent, how_many: impl Fn(&Group) -> usize) {
        let groups = self.queue.groups.waiting_for(events);
        self.defer(groups.flat_map(|group| group.pods().take(how_many(group))).collect());
    }

    /// Defers the pods that wait for any of these events, and whose hard constraints involve `other`.
    fn defer_related(&mut self, other: &Pod, events: ClusterEvent) {
        let snapshot = self.snapshot;
        let selects_other = |own: &Relations| {
            let spread = own.spread.iter().filter(|spread| spread.hard).map(|spread| &spread.term);
            let mut terms = own.affinity.iter().chain(&own.anti_affinity).chain(spread);
            terms.any(|term| snapshot.selects(&term.pods, other))
        };
        let conflicts = |pod: &Pod| {
            other.relations.anti_affinity.iter().any(|term| snapshot.selects(&term.pods, pod))
                || pod.claim_keys().any(|claim| other.claim_keys().any(|theirs| theirs == claim))
        };
        let may_conflict = !other.relations.anti_affinity.is_empty() || other.claims().next().is_some();
        let mut related = Vec::new();
        for group in self.queue.groups.waiting_for(events) {
            let concerns_all = selects_other(&group.relations);
            if concerns_all || may_conflict {
                let is_related = |pod: &Pod| pod.key != other.key && (concerns_all || conflicts(pod));
                related.extend(group.pods().filter(|&id| is_related(&snapshot.pod(id).pod)));
            }
        }
        self.defer(related);
    }

    fn defer(&mut self, pods: Vec<PodId>) {
        for id in pods {
            self.queue.defer(id);
        }
    }

    /// Whether the node passes the group's local filters, after evictions if the group waits for victims, and with the
    /// reserved room that it may be able to backfill.
    pub(super) fn could_host(&self, node: NodeId, group: &Group) -> bool {
        let Self { snapshot, config, now, .. } = *self;
        let Some(state) = snapshot.existing_node(node) else { return false };
        // Room anywhere may be what a pod needs in order to move out of the way.
        if config.profile(&group.shape.scheduler_name).is_some_and(|it| it.consolidate)
            && group.requeue_on.contains(ClusterEvent::VICTIMS)
        {
            return true;
        }
        let (rank, mut gone) = (Rank::of(&group.shape), Vec::new());
        if group.requeue_on.contains(ClusterEvent::VICTIMS)
            && let Some(profile) = config.profile(&group.shape.scheduler_name)
        {
            let policy = Policy::new(profile, rank, None, now);
            let may_reclaim = group.standing.as_ref().is_some_and(Standing::may_reclaim);
            let is_borrowed =
                |state: &PodState| state.pod.shape.queue.is_some_and(|it| snapshot.is_above_quota(it));
            let may_go = |id: &&PodId| {
                let state = snapshot.pod(**id);
                !matches!(policy.eligibility(state), Eligibility::Stays)
                    || (may_reclaim && is_borrowed(state))
            };
            gone.extend(state.residents.iter().filter(may_go));
        }
        let is_open = |&id: &PodId| {
            let (host, pod) = (snapshot.pod(id), group.pods().next().map(|id| &snapshot.pod(id).pod));
            let any_time = Some(Time::from_millis(i64::MAX));
            host.place.reserved_on().is_some()
                && pod.is_some_and(|pod| {
                    backfill::stay(pod, &host.pod, any_time, config, snapshot, now).is_some()
                })
        };
        let view = NodeView {
            backfills: state.nominees.iter().any(is_open),
            ..NodeView::new(snapshot, state, rank)
        };
        filter::check_local(&group.shape, &view.without(&gone)).is_ok()
    }
}
