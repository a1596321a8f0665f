//! The smallest changes that would let a pod run.
//!
//! The nearest node of each group proposes changes, and a rehearsal on the changed cluster judges them.

use std::{collections::BTreeSet, mem::discriminant};

use super::{
    Cause, Landing, Remedy, Subject, Suggestion,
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
/// How many groups propose changes.
const MAX_TARGETS: usize = 12;
/// A rehearsal judges each member on each node, so a large gang on a large cluster gets fewer.
const MAX_JUDGEMENTS: usize = 8_000_000;
const MAX_DRY_RUNS: usize = 200;
const MIN_DRY_RUNS: usize = 24;
/// Planning evictions costs far more than judging, so there the priorities to choose from are thinned out.
const MAX_PLANNED_JUDGEMENTS: usize = 400_000;
/// Higher priorities are reserved for the system.
const MAX_PRIORITY: i32 = 1_000_000_000;
const MEBIBYTE: Amount = 1 << 20;

pub struct SuggestionSearch<'a> {
    subject: &'a mut Subject,
    snapshot: &'a mut Snapshot,
    members: Vec<PodId>,
    rank: Rank,
    /// Members times nodes: the work of one rehearsal.
    judgements: usize,
    dry_runs_left: usize,
    /// What came of each rehearsal. The cluster is put back after each, so none need be repeated.
    tried: Vec<(Vec<Remedy>, Option<Landing>)>,
    found: Vec<Suggestion>,
}

impl<'a> SuggestionSearch<'a> {
    pub fn new(subject: &'a mut Subject, job: &Job, snapshot: &'a mut Snapshot) -> Self {
        let members: Vec<_> = job.ids().collect();
        let judgements = (members.len() * snapshot.node_ids().len()).max(1);
        let dry_runs_left = (MAX_JUDGEMENTS / judgements).clamp(MIN_DRY_RUNS, MAX_DRY_RUNS);
        Self {
            subject,
            snapshot,
            members,
            rank: job.rank,
            judgements,
            dry_runs_left,
            tried: Vec::new(),
            found: Vec::new(),
        }
    }

    /// `smaller_gang` is a minimum that the pod's gang could meet.
    pub fn run(mut self, misses: &Misses, smaller_gang: Option<usize>) -> Vec<Suggestion> {
        if let Some(to) = smaller_gang {
            self.propose(vec![Remedy::LowerGangMinimum { to }]);
        }
        let targets = || misses.groups.iter().take(MAX_TARGETS).filter_map(|group| group.first());
        // Evictions come last: they take the longest to rehearse, and must not hide a like change that needs none.
        for miss in targets() {
            self.fit_around(miss, &[]);
            self.add_nodes_like(miss);
        }
        let priorities = self.higher_priorities();
        targets().for_each(|miss| self.evict_on(miss, &priorities));
        self.found.sort_by_key(|Suggestion { changes, landing }| {
            let buys = changes.iter().any(|change| matches!(change, Remedy::AddNodes { .. }));
            (changes.len(), buys, !landing.victims.is_empty())
        });
        self.found.truncate(MAX_SUGGESTIONS);
        self.found
    }

    /// Changes the pod to suit the node as it is, but for the pods that are `gone`.
    fn fit_around(&mut self, miss: &Miss, gone: &[PodId]) {
        let snapshot = &*self.snapshot;
        let view = NodeView::new(snapshot, snapshot.node(miss.node), self.rank).without(gone);
        let stands = |finding: &&Finding| match &finding.cause {
            Cause::Insufficient { resource, needs } => *needs > view.free(resource),
            _ => true,
        };
        let remedy = |finding| self.remedy(finding, miss, |resource| view.free(resource));
        if let Some(changes) = miss.findings.iter().filter(stands).map(remedy).collect() {
            self.propose(changes);
        }
    }

    fn add_nodes_like(&mut self, miss: &Miss) {
        // Nobody buys a node that is too small.
        if miss.findings.iter().any(|finding| matches!(finding.cause, Cause::TooSmall { .. })) {
            return;
        }
        let like = self.node_name(miss);
        let additions: Vec<_> =
            (1..=self.members.len()).map(|count| Remedy::AddNodes { like: like.clone(), count }).collect();
        let on_pod =
            self.for_unresolvable(miss).flatten().filter(|it| !matches!(it, Remedy::Uncordon { .. }));
        self.propose_least(&on_pod.collect::<Vec<_>>(), &additions);
    }

    /// Changes that would let the pod make room on the node: alone, with lower requests, or with a priority.
    fn evict_on(&mut self, miss: &Miss, priorities: &[Remedy]) {
        let Some(mut changes) = self.for_unresolvable(miss).collect::<Option<Vec<_>>>() else { return };
        changes
            .extend(self.subject.pod(self.snapshot).shape.never_preempts.then_some(Remedy::AllowPreemption));
        self.propose(changes.clone());
        self.fit_around(miss, &miss.lesser);
        self.propose_least(&changes, priorities);
    }

    /// The remedy, if there is one, for each obstacle that no eviction removes.
    fn for_unresolvable(&self, miss: &Miss) -> impl Iterator<Item = Option<Remedy>> {
        let has = &self.snapshot.node(miss.node).node.allocatable;
        let unresolvable = miss.findings.iter().filter(|finding| !finding.resolvable);
        unresolvable.map(|finding| self.remedy(finding, miss, |resource| has.get(resource)))
    }

    /// A request is lowered to the `room` that there is for it.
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

    /// Each priority at which more pods would make way, in order.
    fn higher_priorities(&self) -> Vec<Remedy> {
        let placed = self.snapshot.pods().filter(|(_, state)| state.place.node().is_some());
        let above = placed.map(|(_, state)| state.pod.priority().saturating_add(1));
        let steps: BTreeSet<_> = above.chain([self.subject.profile.fillers_below]).collect();
        let steps: Vec<_> =
            steps.into_iter().filter(|&to| self.rank < Rank::of_priority(to) && to <= MAX_PRIORITY).collect();
        let halvings = (MAX_PLANNED_JUDGEMENTS / self.judgements).min(20);
        let runs = steps.chunks(steps.len().div_ceil(1 << halvings).max(1));
        runs.filter_map(<[i32]>::last).map(|&to| Remedy::RaisePriority { to }).collect()
    }

    /// Adds to `base` the first of `steps` that is enough, given that every later one would be too.
    fn propose_least(&mut self, base: &[Remedy], steps: &[Remedy]) {
        let with = |step: &Remedy| base.iter().chain([step]).cloned().collect::<Vec<_>>();
        let Some((most, lesser)) = steps.split_last() else { return };
        if base.len() >= MAX_CHANGES || self.is_covered(&with(most)) || self.dry_run(&with(most)).is_none() {
            return;
        }
        let least = lesser.partition_point(|step| self.dry_run(&with(step)).is_none());
        self.propose(with(&steps[least]));
    }

    /// Keeps the changes if they are enough, less those that turn out not to be needed.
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
        // With no rehearsal left, it is not known that every change is needed.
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
        remedy::apply(changes, &self.members, &mut transaction);
        let (_, decision) = self.subject.dry_run(&mut transaction);
        let landing = self.subject.landing(&decision, &transaction);
        self.tried.push((changes.to_vec(), landing.clone()));
        landing
    }
}

/// Whether `other` asks for all that `changes` do, or for much the same, so that it is not worth showing.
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
