//! What holds a preemptor back for a while, even if there is a plan for it.

use std::time::Duration;

use super::Engine;
use crate::{
    Time,
    config::Profile,
    protocol::EngineEvent,
    schedule::{Assignment, Job},
};

/// A preemptor that has evicted and then lost its room this often pauses before each further try.
const MAX_LOSSES: u32 = 3;
const PAUSE: Duration = Duration::from_secs(600);
const MINUTE: Duration = Duration::from_secs(60);

pub(super) struct Brake {
    pub why: &'static str,
    pub until: Time,
}

/// How often a pod has evicted in vain.
#[derive(Default)]
pub struct LostNominations {
    /// Pods have been evicted for its present nomination.
    pub at_stake: bool,
    count: u32,
    latest: Time,
}

impl LostNominations {
    /// A nomination that is at stake counts as lost now, since only then is a new plan wanted.
    fn pause(&self, now: Time) -> Option<Brake> {
        let latest = if self.at_stake { now } else { self.latest };
        (self.count + u32::from(self.at_stake) >= MAX_LOSSES).then(|| Brake {
            why: "paused, because other pods keep taking the room that was freed for this one.",
            until: latest + PAUSE,
        })
    }
}

impl Engine {
    /// When the unit first found no room, which the pods' conditions remember across a restart.
    pub(super) fn waiting_since(&mut self, job: &Job, now: Time) -> Time {
        let since = |id| {
            let pod = &self.snapshot.pod(id).pod;
            let stored =
                pod.unscheduled_since.filter(|_| pod.is_unschedulable()).map_or(now, |since| since.min(now));
            Some(*self.pending.get_mut(id)?.waiting_since.get_or_insert(stored))
        };
        job.ids().filter_map(since).min().unwrap_or(now)
    }

    /// Why the unit may make no new plan now.
    pub(super) fn brake(&self, job: &Job, profile: &Profile, since: Time, now: Time) -> Option<Brake> {
        let delay = Brake {
            why: "delayed, so that a node autoscaler can act first.",
            until: since + profile.preemption.delay,
        };
        let pauses = job.ids().filter_map(|id| self.pending.get(id)?.lost_nominations.pause(now));
        let release = || {
            let why = "waiting for devices that a departed pod has left.";
            job.ids().any(|id| self.awaits_released_devices(id)).then(|| Brake { why, until: now + MINUTE })
        };
        pauses.chain([delay]).find(|brake| brake.until > now).or_else(release)
    }

    /// For a unit whose nomination has not stood.
    pub(super) fn count_lost_room(&mut self, job: &Job, now: Time) {
        for id in job.ids() {
            if let Some(lost_nominations) =
                self.pending.get_mut(id).map(|pending| &mut pending.lost_nominations)
                && lost_nominations.at_stake
            {
                *lost_nominations = LostNominations {
                    at_stake: false,
                    count: lost_nominations.count.saturating_add(1),
                    latest: now,
                };
                let times = lost_nominations.count;
                self.out.events.push_back(EngineEvent::RoomLost { pod: self.pod_ref(id), times });
            }
        }
    }

    /// Why a plan's evictions may not begin now.
    pub(super) fn rate_limit(
        &self,
        assignments: &[Assignment],
        profile: &Profile,
        now: Time,
    ) -> Option<Brake> {
        let limit = profile.preemption.max_evictions_per_minute?;
        let Some(allowed_before) = limit.checked_sub(new_victims(assignments)) else {
            return Some(Brake {
                why: "it would take more evictions than a minute's limit.",
                until: now + MINUTE,
            });
        };
        // The newest eviction that has to be a minute old.
        let blocking =
            self.recent_evictions.get(&profile.scheduler_name)?.iter().rev().nth(allowed_before)?;
        Some(Brake { why: "waiting for the limit on evictions per minute.", until: *blocking + MINUTE })
            .filter(|brake| brake.until > now)
    }

    pub(super) fn count_evictions(&mut self, assignments: &[Assignment], profile: &Profile, now: Time) {
        let Some(limit) = profile.preemption.max_evictions_per_minute else { return };
        let recent = self.recent_evictions.entry(profile.scheduler_name.clone()).or_default();
        recent.extend(std::iter::repeat_n(now, new_victims(assignments)));
        recent.drain(..recent.len().saturating_sub(limit));
    }
}

fn new_victims(assignments: &[Assignment]) -> usize {
    assignments.iter().filter(|assignment| assignment.new).flat_map(Assignment::victim_pods).count()
}
