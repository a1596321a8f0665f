//! An attempt that is decided and not carried out, for `explain`.
//!
//! The snapshot is left as it was found. The queue is not, so the engine must not be stepped afterwards.

use super::{Decision, Engine};
use crate::{
    Time,
    config::Profile,
    schedule::{Job, TaskView},
    snapshot::{PodId, Snapshot},
};

pub struct DryRun {
    pub job: Job,
    /// `Err` with why its gang cannot be tried yet.
    pub decision: Result<Decision, String>,
}

impl Engine {
    pub(crate) fn dry_run(&mut self, id: PodId, now: Time) -> DryRun {
        let (profile, (job, unready)) = (self.profile_of(id), self.job_of(id));
        self.placer.forget_mix();
        (self.tallies, self.failure_cache) = Default::default();
        let decision = match unready {
            Some(problem) => Err(problem),
            None => Ok(self.decide(&job, &profile, now)),
        };
        job.ids().for_each(|id| self.follow_watch(id, now));
        DryRun { job, decision }
    }

    pub(crate) fn view<T>(&mut self, id: PodId, now: Time, look: impl FnOnce(TaskView) -> T) -> T {
        let (profile, (job, _)) = (self.profile_of(id), self.job_of(id));
        let seen = self.cycle(&job, &profile, now).view(id, look);
        job.ids().for_each(|id| self.follow_watch(id, now));
        seen
    }

    /// The default one for a pod that this engine would leave alone.
    pub(crate) fn profile_of(&self, id: PodId) -> Profile {
        let name = &self.snapshot.pod(id).pod.shape.scheduler_name;
        self.config.profile(name).cloned().unwrap_or_else(|| Profile::named(name))
    }

    pub(crate) fn snapshot_mut(&mut self) -> &mut Snapshot {
        &mut self.snapshot
    }
}
