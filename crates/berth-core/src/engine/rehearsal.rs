//! An attempt that is decided and not carried out, for `explain`.
//!
//! The snapshot is left as it was found. The queue is not, so the engine must not be stepped afterwards.

use super::{Decision, Engine};
use crate::{
    Time,
    config::Profile,
    decide::{Unit, View},
    snapshot::{PodId, Snapshot},
};

pub struct Rehearsal {
    pub unit: Unit,
    /// `Err` with why its gang cannot be tried yet.
    pub decision: Result<Decision, String>,
}

impl Engine {
    pub(crate) fn rehearse(&mut self, id: PodId, now: Time) -> Rehearsal {
        let (profile, (unit, unready)) = (self.profile_of(id), self.unit_of(id));
        self.placer.forget_mix();
        (self.tallies, self.precedents) = Default::default();
        let decision = match unready {
            Some(problem) => Err(problem),
            None => Ok(self.decide(&unit, &profile, now)),
        };
        unit.ids().for_each(|id| self.follow_watch(id, now));
        Rehearsal { unit, decision }
    }

    pub(crate) fn view<T>(&mut self, id: PodId, now: Time, look: impl FnOnce(View) -> T) -> T {
        let (profile, (unit, _)) = (self.profile_of(id), self.unit_of(id));
        let seen = self.trial(&unit, &profile, now).view(id, look);
        unit.ids().for_each(|id| self.follow_watch(id, now));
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
