//! Whether a node needs a fence, and until when.
//!
//! It does while another scheduler could take room that one of berth's pods is about to be bound to, is
//! nominated to, or has reserved. It does without where the taint would harm a DaemonSet's pod or one of Kueue's.

use std::{collections::BTreeMap, time::Duration};

use rustc_hash::FxHashMap;

use super::{
    contests::{Contests, Stage, WATCH_DELAY},
    fences::{FenceState, LINGER},
    foreign::{self, ForeignPods},
};
use crate::{
    Config, Time,
    engine::pending::PendingPods,
    model::{HOSTNAME, Key, Name, Node, Pod},
    plugins::filter::NodeView,
    policy::{Rank, goes_first},
    snapshot::{NodeId, NodeState, Place, PodId, Snapshot},
};

/// How long a fence is opened for a DaemonSet that lacks its pod on the node.
const OPENING: Duration = Duration::from_secs(10);
/// How long a fence is up before it is opened. A fence that covers only a bind is down again by then.
const BEFORE_OPENING: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct FencePolicy {
    /// By host name, the unbound pods that Kueue has pinned there and that do not tolerate a fence. Its
    /// topology-aware scheduling takes such a taint for a node fault, and fails them
    /// (`pkg/controller/tas/node_controller.go` in Kueue).
    kueue_pods: FxHashMap<Name, usize>,
    nodes: BTreeMap<NodeId, History>,
}

/// What has happened on a node since its fence was first needed.
#[derive(Default)]
struct History {
    /// Another scheduler's pod had room there before every scheduler had seen the fence.
    exposed: bool,
    /// Since when the fence has kept such a pod out of free room.
    blocking_since: Option<Time>,
    /// The DaemonSets that lack their pod there, and until when the fence is open for each.
    openings: BTreeMap<Key, Time>,
}

/// What the policy reads.
#[derive(Clone, Copy)]
pub struct Facts<'a> {
    pub config: &'a Config,
    pub snapshot: &'a Snapshot,
    pub pending: &'a PendingPods,
    pub foreign: &'a ForeignPods,
    pub contests: &'a Contests,
    pub now: Time,
}

#[derive(Default)]
pub struct FenceNeed {
    pub until: Option<Time>,
    /// When time alone may change the answer.
    pub review_at: Option<Time>,
}

impl FencePolicy {
    /// Takes in a new, changed or deleted pod. True if that changes which nodes may be fenced.
    pub fn pod_seen(&mut self, before: Option<&Pod>, after: Option<&Pod>) -> bool {
        let [before, after] = [before, after].map(|pod| pod.and_then(kueue_host));
        if let Some(host) = after {
            *self.kueue_pods.entry(host.clone()).or_default() += 1;
        }
        if let Some((host, pods)) = before.and_then(|host| Some((host, self.kueue_pods.get_mut(host)?))) {
            *pods -= 1;
            if *pods == 0 {
                self.kueue_pods.remove(host);
            }
        }
        before != after
    }

    pub fn may_fence(&self, node: &Node) -> bool {
        !node.outside_pool && !self.kueue_pods.contains_key(node.labels.get(HOSTNAME).unwrap_or(&node.name))
    }

    /// Whether another scheduler may have chosen the node without seeing its fence.
    pub fn was_exposed(&self, node: NodeId) -> bool {
        self.nodes.get(&node).is_none_or(|history| history.exposed)
    }

    pub fn knows(&self, node: NodeId) -> bool {
        self.nodes.contains_key(&node)
    }

    /// The nodes whose fences have been needed lately.
    pub fn nodes(&self) -> impl Iterator<Item = NodeId> {
        self.nodes.keys().copied()
    }

    pub fn review(&mut self, node: NodeId, fence: FenceState, facts: Facts) -> FenceNeed {
        let mut history = self.nodes.remove(&node).unwrap_or_default();
        let state = facts.snapshot.existing_node(node);
        let Some(state) = state.filter(|state| self.may_fence(&state.node) && !facts.config.adopt_all) else {
            return FenceNeed::default();
        };
        let (is_up, now) = (matches!(fence, FenceState::UpSince(_)), facts.now);
        let pods = || state.nominees.iter().chain(&state.residents).copied();
        let for_bind = pods().filter_map(|id| facts.for_bind(id)).max();
        let is_kept = is_up || history.openings.values().any(|&until| until + LINGER > now);
        let for_nominee = pods().filter_map(|id| facts.for_nominee(id, state, is_kept)).max();
        let idle_limit = state.nominees.iter().filter_map(|&id| facts.for_reservation(id, state)).max();
        if for_bind.is_none() && for_nominee.is_none() && idle_limit.is_none() && !is_up {
            return FenceNeed::default();
        }

        let view = NodeView::without_nominees(facts.snapshot, state);
        let has_room = facts.foreign.fitting(&view.without(&foreign::assumed_on(&view)));
        history.exposed |= !has_room.is_empty()
            && !matches!(fence, FenceState::UpSince(since) if now >= since + WATCH_DELAY);
        let is_blocking = has_room.iter().any(|&id| !facts.foreign.is_unattended(id));
        history.blocking_since = is_blocking.then(|| history.blocking_since.unwrap_or(now));
        let for_reservation = idle_limit.map(|limit| history.blocking_since.unwrap_or(now) + limit);

        let (is_open, review_at) = history.open_for_daemons(state, fence, facts);
        self.nodes.insert(node, history);
        FenceNeed {
            until: if is_open { for_bind } else { for_bind.max(for_nominee).max(for_reservation) },
            review_at,
        }
    }
}

impl History {
    /// Whether the fence is open for a DaemonSet, and when time alone may change that.
    fn open_for_daemons(
        &mut self,
        state: &NodeState,
        fence: FenceState,
        facts: Facts,
    ) -> (bool, Option<Time>) {
        let absent = facts.absent_daemons(state);
        self.openings.retain(|daemon_set, _| absent.contains(daemon_set));
        match fence {
            FenceState::UpSince(since) if facts.now >= since + BEFORE_OPENING => {
                for daemon_set in absent {
                    self.openings.entry(daemon_set).or_insert(facts.now + OPENING);
                }
            }
            FenceState::UpSince(since) if !absent.is_empty() => return (false, Some(since + BEFORE_OPENING)),
            _ => {}
        }
        let open_until = self.openings.values().copied().max().filter(|&until| until > facts.now);
        (open_until.is_some(), open_until)
    }
}

impl Facts<'_> {
    /// `None` for a pod that is not one of berth's pending ones, or whose profile never fences.
    fn timeout(&self, id: PodId) -> Option<Duration> {
        self.pending.get(&id)?;
        self.config.profile(&self.snapshot.pod(id).pod.shape.scheduler_name)?.preemption.fence_timeout
    }

    fn for_bind(&self, id: PodId) -> Option<Time> {
        match self.contests.stage(id)? {
            Stage::Fencing(until) if self.timeout(id).is_some() => Some(until),
            _ => None,
        }
    }

    /// A nominee's fence lasts until the pods that it waits for have had their grace period, and then for the
    /// profile's timeout. It `is_kept` once it is up, since the room is in most danger when they have gone.
    fn for_nominee(&self, id: PodId, state: &NodeState, is_kept: bool) -> Option<Time> {
        let (pending, snapshot) = (self.pending.get(&id)?, self.snapshot);
        let (nominated, timeout) = (pending.nomination()?.since, self.timeout(id)?);
        let pod = &snapshot.pod(id).pod;
        let rank = Rank::of(&pod.shape);
        let theirs = NodeView::without_nominees(snapshot, state);
        if self.contests.stage(id) == Some(Stage::Yielding) || self.foreign.outranks(pod, &theirs) {
            return None;
        }
        let until = nominated.max(pending.history.room_due) + timeout;
        if snapshot.pod(id).place.nominated_to().is_none() {
            return is_kept.then_some(until);
        }
        let leaving: Vec<_> =
            state.residents.iter().copied().filter(|&id| snapshot.pod(id).leaves_by().is_some()).collect();
        let ours = NodeView::new(snapshot, state, rank);
        let contenders = self.foreign.contenders(&theirs.without(&leaving), &ours.without(&leaving));
        if self.any_goes_first(&contenders, id, pending.evicts()) {
            return None;
        }
        let mut leaving = leaving.iter().map(|&id| &snapshot.pod(id).pod);
        let may_be_victim =
            |it: &Pod| rank.outranks(it) || rank.queue.zip(it.shape.queue).is_some_and(|(a, b)| a != b);
        // The replacements of another scheduler's victims are yet to be created, and will want the room.
        let displaces_foreign = leaving.clone().any(|it| may_be_victim(it) && self.config.is_foreign(it));
        // Part of the room will lie free meanwhile, and a new pod would take it before a fence could go up.
        let takes_long = leaving.clone().any(|other| other.grace_period > LINGER);
        let comes_in_parts = pending.history.room_due > nominated + LINGER
            && (pod.gang.is_some()
                || (takes_long
                    && !leaving.any(|other| pod.shape.requests.fit_within(&other.shape.requests))));
        (is_kept || !contenders.is_empty() || (pending.evicts() && (displaces_foreign || comes_in_parts)))
            .then_some(until)
    }

    /// If a reservation needs a fence, how long that may keep other schedulers' pods out of free room.
    fn for_reservation(&self, id: PodId, state: &NodeState) -> Option<Duration> {
        let reserving = self.snapshot.pod(id);
        if self.foreign.is_empty() || !matches!(reserving.place, Place::Reserved(_)) {
            return None;
        }
        let theirs = NodeView::without_nominees(self.snapshot, state);
        let ours = NodeView::new(self.snapshot, state, Rank::of(&reserving.pod.shape));
        let may_end = |id: &PodId| !self.snapshot.pod(*id).pod.belongs_to_its_node();
        let ending: Vec<_> = state.residents.iter().copied().filter(may_end).collect();
        let contenders = self.foreign.contenders(&theirs.without(&ending), &ours.without(&ending));
        let is_needed = !contenders.is_empty() && !self.any_goes_first(&contenders, id, false);
        if is_needed { self.timeout(id) } else { None }
    }

    fn any_goes_first(&self, contenders: &[PodId], ours: PodId, evicts: bool) -> bool {
        let is_first =
            |&id: &PodId| goes_first(id, ours, evicts, self.snapshot) && !self.foreign.is_unattended(id);
        contenders.iter().any(is_first)
    }

    /// The DaemonSets that only a fence keeps from having a pod on the node. Their controller creates none for
    /// a node with a taint that the pod would not tolerate (`pkg/controller/daemon/daemon_controller.go`).
    fn absent_daemons(&self, state: &NodeState) -> Vec<Key> {
        let (snapshot, view) = (self.snapshot, NodeView::without_nominees(self.snapshot, state));
        let owner = |id: PodId| snapshot.pod(id).pod.daemon_set();
        let (waiting, stuck): (Vec<_>, Vec<_>) =
            self.foreign.daemons_for(&view).partition(|&id| foreign::fits(id, &view));
        let placed = state.residents.iter().chain(&state.nominees).chain(&stuck);
        let present: Vec<_> = placed.filter_map(|&id| owner(id)).collect();
        let meant = snapshot.daemon_sets.iter().filter(|(key, template)| {
            template.is_daemon_for(&state.node)
                && !template.tolerates_fences()
                && !present.contains(key)
                && self.config.profile(&template.scheduler_name).is_none()
        });
        let waiting = waiting.into_iter().filter(|&id| !snapshot.pod(id).pod.shape.tolerates_fences());
        meant.map(|(key, _)| key.clone()).chain(waiting.filter_map(owner)).collect()
    }
}

/// The host that Kueue has pinned the pod to, if a fence there would make Kueue fail it.
fn kueue_host(pod: &Pod) -> Option<&Name> {
    let is_at_risk = pod.from_kueue && pod.node_name.is_none() && !pod.shape.tolerates_fences();
    if is_at_risk { pod.shape.node_selector.get(HOSTNAME) } else { None }
}
