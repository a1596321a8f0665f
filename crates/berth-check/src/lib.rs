//! The invariant checker: verifies a scheduler's decisions against JSON objects, slowly and plainly.
//!
//! It depends on no other berth crate, not even for quantities, so that one mistake cannot hide in both.
//! Build a [`World`] from any source, a real API server included, and call its `check_` methods.
//! To teach it a constraint, add a file, list it in `World::obstacle`, and take the field out of
//! `unsupported.rs`.
//!
//! An **obstacle** is a reason, in words, why a pod may not be on a node. `None` means that it may.

mod allocation;
mod allowance;
mod bind;
mod device_amounts;
pub mod devices;
mod displacement;
mod domains;
pub mod gangs;
mod history;
mod host_ports;
mod levels;
mod node_rules;
mod plan;
mod pod_affinity;
mod protection;
pub mod quantity;
mod queues;
mod raw;
pub mod requests;
mod rest;
mod selector;
mod spread;
mod storage;
mod turns;
mod unsupported;
mod volume_sharing;
mod volumes;

use std::{fmt, sync::Arc};

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

pub use self::{displacement::Backfill, history::History, plan::Assignment, queues::Reclaim, turns::Turns};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Invariant {
    /// No bind overcommits a node or breaks a hard constraint.
    BindFits,
    /// A constraint that berth does not understand keeps the pod pending, and is named.
    UnsupportedWaits,
    /// A victim is outranked, reclaimed, a guest or moved, has no protection, and gets its whole grace period.
    FairVictim,
    /// Nobody is evicted unless the plan lets the preemptor run, no victim could be spared, and no room
    /// is free. A gang does not evict a higher priority than it would have to in another domain.
    NeededVictim,
    /// Nominated or reserved room goes to no pod of lower or equal priority, unless that may backfill.
    NominationHolds,
    /// A pod that fits, or could by preempting, does not wait for a further event.
    NoLostWakeUp,
    /// Planning again on an unchanged cluster does nothing.
    FixedPoint,
    /// Nothing is bound or evicted twice, even across a restart.
    NothingTwice,
    /// No bind passes a queue's limit, nothing within a quota is reclaimed, and a job within its quota does not wait for
    /// room that others have borrowed.
    QuotaHolds,
    /// With no arrivals and no endings, evictions stop. No two jobs take turns at evicting each other.
    EvictionsStop,
    /// A gang starts with its minimum or not at all, and keeps its minimum or goes whole.
    WholeGang,
    /// A gang's members are within the domains that it requires, also after one is replaced.
    WithinDomain,
    /// Room is reserved only for a pod that could use it.
    UsefulReservation,
    /// A node is fenced before other schedulers' pods are evicted from it, and only for a nominee.
    Fenced,
    /// No pod is bound at once to room that another scheduler's pending pod could take in its place.
    NoRace,
    /// A new leader binds and evicts nothing during its start-up hold. One that is stopping decides nothing more.
    Handover,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Violation {
    pub invariant: Invariant,
    pub pod: String,
    pub detail: String,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {} {}", self.invariant, self.pod, self.detail)
    }
}

impl Invariant {
    pub fn broken(self, pod: &Value, detail: impl Into<String>) -> CheckResult {
        Err(self.violation(pod, detail))
    }

    fn violation(self, pod: &Value, detail: impl Into<String>) -> Violation {
        Violation { invariant: self, pod: raw::key(pod), detail: detail.into() }
    }
}

/// Marks a victim that is not terminating yet, but has been given a `deletionTimestamp` in the [`World`].
pub const EVICTION_PENDING: &str = "berth.dev/eviction-pending";

/// Annotates a pending pod with the node on which room is reserved for it.
pub const RESERVED: &str = "berth.dev/reserved";

/// Annotates a pod with why its profile's request rules refuse it.
pub const REFUSED: &str = "berth.dev/refused";

/// Annotates a pod with the requests that it must leave to DaemonSet pods, by `gke-accelerator`.
pub const ALLOWANCES: &str = "berth.dev/daemon-set-allowances";

/// How many terminating pods of other nodes are tried both as present and as gone.
const MAX_DISTANT_LEAVERS: usize = 10;

pub type CheckResult = Result<(), Violation>;

/// The cluster at one moment. Writes in flight belong in it as if they had been applied.
#[derive(Clone, Debug)]
pub struct World {
    pub nodes: Vec<Arc<Value>>,
    pub pods: Vec<Arc<Value>>,
    /// Objects of every other kind.
    pub objects: Vec<Arc<Value>>,
    pub now: Timestamp,
    pub policy: Policy,
}

/// The settings of the profile that schedules the pods being checked.
#[derive(Clone, Debug, Default)]
pub struct Policy {
    /// How long past its grace period a terminating pod is still expected to go.
    pub stuck_after: SignedDuration,
    pub min_runtime: SignedDuration,
    pub fillers_below: i64,
    pub max_remote_victims: usize,
    pub strict_budgets: bool,
    pub honor_do_not_preempt: bool,
    pub reclaim: Reclaim,
    pub backfill: Backfill,
    pub consolidate: bool,
    /// The label selector of the nodes on which it may bind and evict. `None` for all nodes.
    pub pool: Option<Value>,
}

/// Which way to decide what the objects leave open, such as the devices that a nominee will get. A check takes
/// the outlook that favours the scheduler.
#[derive(Clone, Copy, PartialEq)]
enum Outlook {
    Best,
    Worst,
}

/// A pod with the node that it is on, or is nominated to.
#[derive(Clone, Copy)]
struct Placed<'a> {
    pod: &'a Value,
    /// Null if the node has been deleted.
    node: &'a Value,
}

impl Placed<'_> {
    fn is_on(&self, node: &Value) -> bool {
        std::ptr::eq(self.node, node) || raw::name(self.node) == raw::name(node)
    }
}

impl World {
    pub fn nodes(&self) -> impl Iterator<Item = &Value> {
        self.nodes.iter().map(Arc::as_ref)
    }

    pub fn pods(&self) -> impl Iterator<Item = &Value> {
        self.pods.iter().map(Arc::as_ref)
    }

    fn all(&self, kind: &str) -> impl Iterator<Item = &Value> {
        self.objects.iter().map(Arc::as_ref).filter(move |object| object["kind"] == kind)
    }

    fn find(&self, kind: &str, namespace: &str, name: &str) -> Option<&Value> {
        self.all(kind).find(|object| raw::name(object) == name && raw::namespace(object) == namespace)
    }

    fn node(&self, name: &str) -> Option<&Value> {
        self.nodes().find(|node| raw::name(node) == name)
    }

    /// The pods that take up room on the node, terminating ones included.
    fn residents<'a>(&'a self, node: &'a Value) -> impl Iterator<Item = &'a Value> {
        self.pods().filter(|pod| raw::node_name(pod) == Some(raw::name(node)) && !raw::is_finished(pod))
    }

    /// The other unfinished pods for which `place` returns a node.
    fn others(&self, pod: &Value, place: impl Fn(&Value) -> Option<&str>) -> Vec<Placed<'_>> {
        let uid = raw::uid(pod);
        (self.pods().filter_map(|other| Some((other, place(other)?))))
            .filter(|(other, _)| !raw::is_finished(other) && raw::uid(other) != uid)
            .map(|(pod, node)| Placed { pod, node: self.node(node).unwrap_or(&Value::Null) })
            .collect()
    }

    /// What keeps the pod off the node, devices aside, if `others` were all the pods of the cluster.
    fn obstacle(&self, pod: &Value, node: &Value, others: &[Placed]) -> Option<String> {
        let neighbours: Vec<_> = others.iter().filter(|it| it.is_on(node)).map(|it| it.pod).collect();
        node_rules::obstacle(pod, node)
            .or_else(|| host_ports::obstacle(pod, &neighbours))
            .or_else(|| requests::shortage(pod, node, &neighbours, |resource| self.is_served(resource)))
            .or_else(|| allowance::obstacle(pod, node, &neighbours))
            .or_else(|| volumes::obstacle(self, pod, node))
            .or_else(|| volume_sharing::obstacle(self, pod, node, others))
            .or_else(|| spread::obstacle(self, pod, node, others))
            .or_else(|| pod_affinity::obstacle(self, pod, node, others))
            .or_else(|| levels::obstacle(self, pod, node, others))
            .or_else(|| self.limit_obstacle(pod, others))
    }

    fn is_in_pool(&self, node: &Value) -> bool {
        self.policy.pool.as_ref().is_none_or(|pool| selector::matches(pool, raw::labels(node)))
    }

    /// Whether the pod is on a node that exists and is not in the pool.
    fn is_outside_pool(&self, pod: &Value) -> bool {
        raw::node_name(pod).and_then(|name| self.node(name)).is_some_and(|node| !self.is_in_pool(node))
    }

    fn without(&self, pods: &[&Value]) -> Self {
        let mut world = self.clone();
        world.pods.retain(|other| pods.iter().all(|pod| raw::uid(pod) != raw::uid(other)));
        world
    }

    /// Adds a copy of the pod on the node.
    fn assume(&mut self, pod: &Value, node: &str) {
        let mut pod = pod.clone();
        pod["spec"]["nodeName"] = node.into();
        self.pods.push(pod.into());
    }

    /// Whether the pod fits once the victims and the node's leaving pods have gone. Pods that
    /// leave other nodes may help or hinder it, so it is enough that it fits with some of them gone.
    fn will_fit(&self, pod: &Value, node: &Value, victims: &[&Value]) -> bool {
        let mut distant = self.others(pod, raw::node_name);
        distant.retain(|other| !other.is_on(node) && self.is_leaving(other.pod));
        distant.truncate(MAX_DISTANT_LEAVERS);
        // Each bit says whether one of them has gone.
        (0..1_u32 << distant.len()).any(|choice| {
            let is_chosen = |bit: &usize| choice >> bit & 1 == 1;
            let gone: Vec<_> = (0..distant.len()).filter(is_chosen).map(|bit| distant[bit].pod).collect();
            self.fits_after(pod, node, Outlook::Best, |it| {
                raw::is_among(it.pod, victims)
                    || raw::is_among(it.pod, &gone)
                    || (it.is_on(node) && self.is_leaving(it.pod))
            })
        })
    }

    /// Whether the pod certainly fits once the node's pods that `gone` picks have left.
    fn fits_without(&self, pod: &Value, node: &Value, gone: impl Fn(&Value) -> bool) -> bool {
        self.fits_after(pod, node, Outlook::Worst, |other| other.is_on(node) && gone(other.pod))
    }

    /// Whether the pod fits once the pods that `gone` picks, on any node, have left. It must fit both with and
    /// without the nominees that it does not outrank, since they may never come. Upstream:
    /// `RunFilterPluginsWithNominatedPods` in `pkg/scheduler/framework/runtime/framework.go`.
    fn fits_after(
        &self,
        pod: &Value,
        node: &Value,
        outlook: Outlook,
        gone: impl Fn(&Placed) -> bool,
    ) -> bool {
        if !self.is_in_pool(node) || node_rules::obstacle(pod, node).is_some() {
            return false;
        }
        let mut staying = self.others(pod, raw::node_name);
        staying.retain(|other| !gone(other));
        if self.obstacle(pod, node, &staying).is_some() {
            return false;
        }
        let mut nominees = self.others(pod, |other| raw::nominated_node(other).or(reserved_node(other)));
        // A borrower yields to a nominee that is in no queue.
        let may_borrow = || outlook == Outlook::Worst && self.is_borrowing(&[pod]);
        nominees.retain(|nominee| {
            !self.outranks(pod, nominee.pod) || (self.queue_of(nominee.pod).is_none() && may_borrow())
        });
        if outlook == Outlook::Worst && volume_sharing::is_in_doubt(self, pod, node, &staying, &nominees) {
            return false;
        }
        allocation::is_possible(self, (pod, node), &staying, &nominees, outlook)
            .unwrap_or(outlook == Outlook::Best)
            && (nominees.is_empty() || self.obstacle(pod, node, &[staying, nominees].concat()).is_none())
    }

    /// Whether the pod is terminating and not yet stuck. A mirror pod does not count: its kubelet recreates it.
    fn is_leaving(&self, pod: &Value) -> bool {
        !raw::is_mirror(pod)
            && raw::deletion_time(pod)
                .is_some_and(|due| self.now.duration_since(due) < self.policy.stuck_after)
    }

    /// Whether the pod is due to go within a minute. A preemptor must wait for such a pod rather than evict.
    fn is_leaving_soon(&self, pod: &Value) -> bool {
        let soon = |due: Timestamp| due.duration_since(self.now) <= SignedDuration::from_mins(1);
        self.is_leaving(pod) && raw::deletion_time(pod).is_some_and(soon)
    }
}

fn reserved_node(pod: &Value) -> Option<&str> {
    pod["metadata"]["annotations"][RESERVED].as_str()
}
