//! The deadlines of Jobs, and the Jobs that evictions would fail.
//! A Job counts an evicted pod as failed, and gives up after `backoffLimit`.

use rustc_hash::FxHashMap;

use super::{PodId, Snapshot};
use crate::{
    Time,
    model::{Key, Kind, Pod, Workload, WorkloadRef},
};

impl Snapshot {
    /// The Job that controls the pod.
    pub fn job_of(&self, pod: &Pod) -> Option<(Key, &Workload)> {
        let owner = pod.controller.as_ref().filter(|owner| owner.kind == WorkloadRef::JOB)?;
        let key = Key::new(pod.key.namespace.clone(), owner.name.clone());
        let job = self.workloads.get(&(Kind::Workload(WorkloadRef::JOB), key.clone()))?;
        (job.group.uid == owner.uid).then_some((key, job))
    }

    /// When Kubernetes will have ended the pod at the latest. One that has not started is taken to start `now`.
    pub(crate) fn ends_by(&self, pod: &Pod, now: Time) -> Option<Time> {
        let own = pod.active_deadline.map(|span| pod.started.unwrap_or(now) + span);
        let deadline = own.into_iter().chain(self.job_of(pod).and_then(|(_, job)| job.deadline)).min();
        pod.deletion.or(deadline.map(|deadline| deadline + pod.grace_period))
    }

    /// By Job, how many of its pods are chosen as victims. Its status counts them only once they terminate.
    pub(crate) fn victims_by_job(&self) -> FxHashMap<Key, usize> {
        self.count_by_job(self.leaving().filter(|(_, state)| state.pod.deletion.is_none()).map(|(id, _)| id))
    }

    pub(crate) fn count_by_job(&self, pods: impl Iterator<Item = PodId>) -> FxHashMap<Key, usize> {
        let mut counts = FxHashMap::default();
        for (key, _) in pods.filter_map(|id| self.job_of(&self.pod(id).pod)) {
            *counts.entry(key).or_default() += 1;
        }
        counts
    }

    /// What to tell the victim's owner, if so many `victims` of each Job make the victim's Job fail.
    pub(crate) fn job_failure(&self, victim: &Pod, victims: &FxHashMap<Key, usize>) -> Option<String> {
        let (key, job) = self.job_of(victim)?;
        (*victims.get(&key)? > job.failures_left?).then(|| {
            format!(
                "this uses up the backoffLimit of Job {key}, which will fail; to prevent that, give the Job a \
                 podFailurePolicy rule that ignores the pod condition DisruptionTarget"
            )
        })
    }
}
