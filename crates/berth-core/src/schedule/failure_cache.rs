//! Remembers which steps have failed for a pod, so that equivalent pods skip them while nothing changes.
//!
//! Only failures are kept, so the cache never causes a bind or an eviction. It is cleared when the snapshot's log
//! shows that a node or its pods have changed. The engine also clears it at every timer, and at any other change
//! except one to a pending pod without a gang.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::{
    Time,
    model::{Labels, Name, Relations, Shape},
    plugins::filter::PreparedFilters,
    policy::Policy,
    schedule::{
        Job,
        diagnosis::Diagnosis,
        preempt::{NoPlan, SOON},
    },
    snapshot::{Place, Snapshot},
};

const MAX_KEYS: usize = 1024;

#[derive(Default)]
pub struct FailureCache {
    /// The end of the snapshot's log when the failures were recorded.
    as_of: u64,
    known: FxHashMap<EquivalenceKey, Failures>,
}

/// All that a decision reads of a pod.
#[derive(PartialEq, Eq, Hash)]
pub struct EquivalenceKey {
    shape: Arc<Shape>,
    is_daemon: bool,
    /// The affinity and spread rules, with the namespace and labels. `None` if no filter looks beyond its shape.
    relations: Option<(Arc<Relations>, Name, Labels)>,
}

/// Which steps of a decision have failed for a key: placing, preempting and reserving.
#[derive(Default)]
pub struct Failures {
    /// Valid for this revision of the snapshot alone, since the placer also follows the pods that wait for GPUs.
    pub no_place: Option<(u64, Box<Diagnosis>)>,
    /// Valid until this time, when the passing of time could make a plan possible.
    no_plan: Option<(NoPlan, Option<Time>)>,
    pub no_reservation: bool,
}

impl EquivalenceKey {
    /// `None` for a job that has no equivalent: a gang's member, or a pod with a node or claims of its own.
    pub fn of(job: &Job, snapshot: &Snapshot) -> Option<Self> {
        let [task] = job.tasks.as_slice() else { return None };
        let pod = &snapshot.pod(task.id).pod;
        let has_claims = !pod.volumes.is_empty() || !pod.device_claims.is_empty();
        if task.before != Place::Nowhere || !task.planned.is_empty() || pod.gang.is_some() || has_claims {
            return None;
        }
        let is_local = pod.relations.is_empty()
            && PreparedFilters::new(pod, snapshot).is_ok_and(|filters| filters.is_local());
        let relations =
            (!is_local).then(|| (pod.relations.clone(), pod.key.namespace.clone(), pod.labels.clone()));
        Some(Self { shape: pod.shape.clone(), is_daemon: pod.is_daemon(), relations })
    }
}

impl FailureCache {
    /// Clears the cache if a node has changed. Returns whether any failure is left.
    pub fn refresh(&mut self, snapshot: &Snapshot) -> bool {
        if self.as_of != snapshot.changes.end() {
            self.as_of = snapshot.changes.end();
            self.clear();
        }
        !self.known.is_empty()
    }

    pub fn take(&mut self, key: &EquivalenceKey) -> Option<Failures> {
        self.known.remove(key)
    }

    pub fn insert(&mut self, key: EquivalenceKey, failures: Failures) {
        if self.known.len() >= MAX_KEYS {
            self.clear();
        }
        self.known.insert(key, failures);
    }

    pub fn clear(&mut self) {
        self.known.clear();
    }
}

impl Failures {
    pub fn no_plan(&self, now: Time) -> Option<NoPlan> {
        let (no_plan, until) = self.no_plan.as_ref()?;
        until.is_none_or(|until| now < until).then(|| no_plan.clone())
    }

    /// The failure is kept until a protection ends, or a pod that is leaving comes to count as gone or as stuck.
    pub fn set_no_plan(&mut self, no_plan: NoPlan, snapshot: &Snapshot, Policy { profile, now, .. }: Policy) {
        let turning_points = snapshot.leaving().filter_map(|(_, state)| state.leaves_by()).flat_map(|time| {
            let soon = (time > now + SOON).then(|| now + time.since(now + SOON));
            soon.into_iter().chain([time + profile.preemption.stuck_victim_timeout])
        });
        let until = turning_points.filter(|&time| time > now).chain(no_plan.retry).min();
        self.no_plan = Some((no_plan, until));
    }
}
