//! What holds a preemptor back for a while, even if there is a plan for it.

use std::{collections::VecDeque, time::Duration};

use rustc_hash::FxHashMap;

use super::{Job, Plan, stale_claims};
use crate::{Time, config::Profile, model::Name, policy::Policy, snapshot::Snapshot};

/// A preemptor that has evicted and then lost its room this often pauses before each further try.
const MAX_LOST: u32 = 3;
const PAUSE: Duration = Duration::from_secs(600);
const MINUTE: Duration = Duration::from_secs(60);

pub struct Delay {
    pub why: &'static str,
    pub until: Time,
}

/// Why a job that has waited `since` then may make no new plan now.
pub fn delay(job: &Job, policy: Policy, since: Time, snapshot: &Snapshot) -> Option<Delay> {
    let for_autoscaler = Delay {
        why: "delayed, so that a node autoscaler can act first.",
        until: since + policy.preemption().delay,
    };
    let pauses = job.tasks.iter().filter_map(|task| task.history.lost_nominations.pause(policy.now));
    let unsettled = job.tasks.iter().filter_map(|task| task.history.abandoned_plans.pause());
    pauses.chain(unsettled).chain([for_autoscaler]).find(|delay| delay.until > policy.now).or_else(|| {
        let awaits_devices = job.ids().any(|id| stale_claims::awaits_released_devices(id, snapshot));
        awaits_devices.then(|| Delay {
            why: "waiting for devices that a departed pod has left.",
            until: policy.now + MINUTE,
        })
    })
}

/// How often a pod's plan has been dropped or replaced of late, before its evictions were sent. The count is a backstop:
/// plans that undo each other would else keep the scheduler from every other job.
#[derive(Clone, Copy, Default)]
pub struct AbandonedPlans {
    count: u32,
    since: Time,
}

impl AbandonedPlans {
    const MAX: u32 = 16;
    const PERIOD: Duration = Duration::from_secs(10);

    pub fn add(&mut self, now: Time) {
        if now >= self.since + Self::PERIOD {
            *self = Self { count: 0, since: now };
        }
        self.count += 1;
    }

    fn pause(&self) -> Option<Delay> {
        let why = "paused, since its plans keep changing before they can be carried out.";
        (self.count >= Self::MAX).then(|| Delay { why, until: self.since + Self::PERIOD })
    }
}

/// How often a pod has evicted in vain.
#[derive(Clone, Copy, Default)]
pub struct LostNominations {
    /// Pods have been evicted for its present nomination.
    pub at_stake: bool,
    count: u32,
    latest: Time,
}

impl LostNominations {
    /// Records that a nomination was lost. Returns the new count, if pods had been evicted for it.
    pub fn lose(&mut self, now: Time) -> Option<u32> {
        self.at_stake.then(|| {
            *self = Self { at_stake: false, count: self.count.saturating_add(1), latest: now };
            self.count
        })
    }

    /// A nomination that is at stake counts as lost here, because a new plan is wanted only if it is.
    fn pause(mut self, now: Time) -> Option<Delay> {
        self.lose(now);
        let why = "paused, because other pods keep taking the room that was freed for this one.";
        (self.count >= MAX_LOST).then(|| Delay { why, until: self.latest + PAUSE })
    }
}

/// For each profile with `maxEvictionsPerMinute`, when its latest victims were chosen.
#[derive(Default)]
pub struct RecentEvictions(FxHashMap<Name, VecDeque<Time>>);

impl RecentEvictions {
    /// Why a plan's evictions may not begin now.
    pub(super) fn delay(&self, plan: &Plan, profile: &Profile, now: Time) -> Option<Delay> {
        let limit = profile.preemption.max_evictions_per_minute?;
        let Some(allowed_before) = limit.checked_sub(plan.new_victim_pods().count()) else {
            return Some(Delay {
                why: "it would take more evictions than a minute's limit.",
                until: now + MINUTE,
            });
        };
        // This eviction must be a minute old before the plan fits the limit.
        let until = *self.0.get(&profile.scheduler_name)?.iter().rev().nth(allowed_before)? + MINUTE;
        (until > now).then_some(Delay { why: "waiting for the limit on evictions per minute.", until })
    }

    pub fn count(&mut self, plan: &Plan, profile: &Profile, now: Time) {
        let Some(limit) = profile.preemption.max_evictions_per_minute else { return };
        let recent = self.0.entry(profile.scheduler_name.clone()).or_default();
        recent.extend(plan.new_victim_pods().map(|_| now));
        recent.drain(..recent.len().saturating_sub(limit));
    }
}
