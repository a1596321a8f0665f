//! The smallest changes that would let a pod run.
//!
//! In each group of nodes, the one nearest to fitting yields candidate changes, and a dry run tests them.

use std::{collections::BTreeSet, mem::discriminant};

use super::{
    Cause, Gang, Landing, Remedy, Subject, Suggestion,
    remedy::{self, is_transient},
    survey::{Miss, Misses},
};
use crate::{
    model::{Amount, CPU, Name, PODS, Taint},
    plugins::filter::{Finding, NodeView},
    policy::Rank,
    schedule::Job,
    snapshot::{PodId, Snapshot},
};

const MAX_SUGGESTIONS: usize = 6;
const MAX_CHANGES: usize = 3;
/// How many groups of nodes are searched.
const MAX_TARGETS: usize = 12;
/// A dry run checks each member on each node, so a large gang on a large cluster gets fewer dry runs.
const MAX_NODE_CHECKS: usize = 8_000_000;
const MAX_DRY_RUNS: usize = 200;
const MIN_DRY_RUNS: usize = 24;
/// Planning evictions costs far more than filtering, so a large gang also gets fewer priorities to try.
const MAX_PREEMPTION_CHECKS: usize = 400_000;
/// Higher priorities are reserved for the system.
const MAX_PRIORITY: i32 = 1_000_000_000;
const MEBIBYTE: Amount = 1 << 20;

pub fn search(
    subject: &mut Subject,
    job: &Job,
    misses: &Misses,
    gang: Option<&Gang>,
    snapshot: &mut Snapshot,
) -> Vec<Suggestion> {
    let node_checks = (job.ids().count() * snapshot.node_ids().len()).max(1);
    let dry_runs_left = (MAX_NODE_CHECKS / node_checks).clamp(MIN_DRY_RUNS, MAX_DRY_RUNS);
    let mut search = Search { subject, snapshot, job, dry_runs_left, tried: Vec::new(), found: Vec::new() };

    if let Some(&Gang { fitting: Some(fitting), started, .. }) = gang
        && (1..job.needed).contains(&fitting)
    {
        search.propose(vec![Remedy::LowerGangMinimum { to: started + fitting }]);
    }
    let targets = || misses.groups.iter().take(MAX_TARGETS).filter_map(|group| group.first());
    for miss in targets() {
        search.fit_around(miss, &[]);
        search.add_nodes_like(miss);
    }
    // Evictions come last: their dry runs are the slowest, and they must not hide a similar change that needs none.
    let priorities = search.higher_priorities(node_checks);
    for miss in targets() {
        search.evict_on(miss, &priorities);
    }
    search.found.sort_by_key(|Suggestion { changes, landing }| {
        let adds_nodes = changes.iter().any(|change| matches!(change, Remedy::AddNodes { .. }));
        (changes.len(), adds_nodes, !landing.victims.is_empty())
    });
    search.found.truncate(MAX_SUGGESTIONS);
    search.found
}

struct Search<'a> {
    subject: &'a mut Subject,
    snapshot: &'a mut Snapshot,
    job: &'a Job,
    dry_runs_left: usize,
    /// The result of each dry run. The snapshot is restored after each, so none needs repeating.
    tried: Vec<(Vec<Remedy>, Option<Landing>)>,
    found: Vec<Suggestion>,
}

impl Search<'_> {
    /// Proposes the changes that make the pod fit the node once the pods in `gone` have left.
    fn fit_around(&mut self, miss: &Miss, gone: &[PodId]) {
        let snapshot = &*self.snapshot;
        let view = NodeView::new(snapshot, snapshot.node(miss.node), self.job.rank).without(gone);
        let remains = |finding: &&Finding| match &finding.cause {
            Cause::Insufficient { resource, needs } => *needs > view.free(resource),
            _ => true,
        };
        let remedy = |finding| self.remedy(finding, miss, |resource| view.free(resource));
        if let Some(changes) = miss.findings.iter().filter(remains).map(remedy).collect() {
            self.propose(changes);
        }
    }

    fn add_nodes_like(&mut self, miss: &Miss) {
        // A copy of a node that is too small would be too small as well.
        if miss.findings.iter().any(|finding| matches!(finding.cause, Cause::TooSmall { .. })) {
            return;
        }
        let like = self.node_name(miss);
        let additions: Vec<_> = (1..=self.job.ids().count())
            .map(|count| Remedy::AddNodes { like: like.clone(), count })
            .collect();
        let on_pod =
            self.for_unresolvable(miss).flatten().filter(|it| !matches!(it, Remedy::Uncordon { .. }));
        self.propose_least(&on_pod.collect::<Vec<_>>(), &additions);
    }

    /// Proposes changes that let the pod preempt on the node: as it is, with lower requests, or at a higher priority.
    fn evict_on(&mut self, miss: &Miss, priorities: &[Remedy]) {
        let Some(mut changes) = self.for_unresolvable(miss).collect::<Option<Vec<_>>>() else { return };
        if self.subject.pod(self.snapshot).shape.never_preempts {
            changes.push(Remedy::AllowPreemption);
        }
        self.propose(changes.clone());
        self.fit_around(miss, &miss.removable);
        self.propose_least(&changes, priorities);
    }

    /// The remedy, if there is one, for each obstacle that no eviction removes.
    fn for_unresolvable(&self, miss: &Miss) -> impl Iterator<Item = Option<Remedy>> {
        let has = &self.snapshot.node(miss.node).allocatable;
        let unresolvable = miss.findings.iter().filter(|finding| !finding.resolvable);
        unresolvable.map(|finding| self.remedy(finding, miss, |resource| has.get(resource)))
    }

    /// `room` gives the amount to which a request for each resource is lowered.
    fn remedy(&self, finding: &Finding, miss: &Miss, room: impl Fn(&str) -> Amount) -> Option<Remedy> {
        let pod = self.subject.pod(self.snapshot);
        // Request rules would size the changed pod anew, and they run before the engine sees it.
        let resized = self.subject.profile.request_rules.is_some();
        Some(match finding.cause.clone() {
            Cause::Insufficient { resource, needs } | Cause::TooSmall { resource, needs } => {
                let room = room(&resource);
                let to = if resource != CPU && room > MEBIBYTE { room - room % MEBIBYTE } else { room };
                let can_lower = to > 0 && resource != PODS && !resized;
                can_lower.then_some(Remedy::LowerRequest { resource, from: needs, to })?
            }
            Cause::NodeSelector(wanted) | Cause::NodeAffinity(wanted)
                if pod.is_daemon() || (resized && wanted.key.starts_with("cloud.google.com/")) =>
            {
                return None;
            }
            Cause::NodeSelector(wanted) => Remedy::DropNodeSelector(wanted),
            Cause::NodeAffinity(wanted) => Remedy::DropNodeAffinity(wanted),
            Cause::Cordoned => Remedy::Uncordon { node: self.node_name(miss) },
            Cause::Taint { key, effect } if !is_transient(&key) => {
                Remedy::Tolerate(Taint { key, value: finding.value.clone()?, effect })
            }
            Cause::HostPort { port, protocol } => Remedy::DropHostPort { port, protocol },
            Cause::PodAffinity(term) => Remedy::DropPodAffinity(term),
            Cause::PodAntiAffinity(term) => Remedy::DropPodAntiAffinity(term),
            Cause::TopologySpread { term, .. } | Cause::NoTopologyKey(term) => Remedy::RelaxSpread(term),
            Cause::Taint { .. } | Cause::OutsidePool | Cause::OthersAntiAffinity(_) | Cause::Other { .. } => {
                return None;
            }
        })
    }

    fn node_name(&self, miss: &Miss) -> Name {
        self.snapshot.node(miss.node).node.name.clone()
    }

    /// The priorities at which more pods become evictable, in ascending order.
    fn higher_priorities(&self, node_checks: usize) -> Vec<Remedy> {
        let placed = self.snapshot.pods().filter(|(_, state)| state.place.node().is_some());
        let above = placed.map(|(_, state)| state.pod.priority().saturating_add(1));
        let steps: BTreeSet<_> = above.chain([self.subject.profile.fillers_below]).collect();
        let steps: Vec<_> = steps
            .into_iter()
            .filter(|&to| Rank::of_priority(to).is_above(self.job.rank) && to <= MAX_PRIORITY)
            .collect();
        let halvings = (MAX_PREEMPTION_CHECKS / node_checks).min(20);
        let runs = steps.chunks(steps.len().div_ceil(1 << halvings).max(1));
        runs.filter_map(<[i32]>::last).map(|&to| Remedy::RaisePriority { to }).collect()
    }

    /// Proposes `base` plus the first of `steps` that is enough. A binary search, since every later step is enough too.
    fn propose_least(&mut self, base: &[Remedy], steps: &[Remedy]) {
        let with = |step: &Remedy| base.iter().chain([step]).cloned().collect::<Vec<_>>();
        let Some((most, smaller)) = steps.split_last() else { return };
        if base.len() >= MAX_CHANGES || self.is_covered(&with(most)) || self.dry_run(&with(most)).is_none() {
            return;
        }
        let least = smaller.partition_point(|step| self.dry_run(&with(step)).is_none());
        self.propose(with(&steps[least]));
    }

    /// Records the changes if they place the pod, after dropping any that are not needed.
    fn propose(&mut self, proposed: Vec<Remedy>) {
        let mut changes = Vec::new();
        for change in proposed {
            if !changes.contains(&change) {
                changes.push(change);
            }
        }
        if changes.len() > MAX_CHANGES || self.is_covered(&changes) {
            return;
        }
        let Some(mut landing) = self.dry_run(&changes) else { return };
        for index in (0..changes.len()).rev() {
            let change = changes.remove(index);
            match self.dry_run(&changes) {
                Some(without) => landing = without,
                None => changes.insert(index, change),
            }
        }
        // Once the dry runs are used up, some of the changes may be needless.
        if (self.dry_runs_left > 0 || changes.len() == 1) && !self.is_covered(&changes) {
            let is_gentler =
                |found: &Suggestion| found.landing.victims.is_empty() && !landing.victims.is_empty();
            self.found.retain(|found| is_gentler(found) || !covers(&changes, &found.changes));
            self.found.push(Suggestion { changes, landing });
        }
    }

    fn is_covered(&self, changes: &[Remedy]) -> bool {
        self.found.iter().any(|found| covers(&found.changes, changes))
    }

    fn dry_run(&mut self, changes: &[Remedy]) -> Option<Landing> {
        if let Some((_, landing)) = self.tried.iter().find(|(tried, _)| tried == changes) {
            return landing.clone();
        }
        if changes.is_empty() {
            return None;
        }
        self.dry_runs_left = self.dry_runs_left.checked_sub(1)?;
        let mut transaction = self.snapshot.begin();
        remedy::apply(changes, self.job.ids(), &mut transaction);
        let (_, decision) = self.subject.dry_run(&mut transaction);
        let landing = self.subject.landing(&decision, &transaction);
        self.tried.push((changes.to_vec(), landing.clone()));
        landing
    }
}

/// Whether `other` includes each of `changes` or a near equivalent, and so is not worth showing beside them.
fn covers(changes: &[Remedy], other: &[Remedy]) -> bool {
    let implies = |change: &Remedy, other: &Remedy| match (change, other) {
        (
            Remedy::LowerRequest { resource, to, .. },
            Remedy::LowerRequest { resource: same, to: lower, .. },
        ) => resource == same && lower <= to,
        (Remedy::Tolerate(taint), Remedy::Tolerate(other)) => taint.key == other.key,
        (Remedy::RaisePriority { .. } | Remedy::Uncordon { .. } | Remedy::AddNodes { .. }, _) => {
            discriminant(change) == discriminant(other)
        }
        _ => change == other,
    };
    changes.iter().all(|change| other.iter().any(|other| implies(change, other)))
}
