//! Who may use reserved room until its job starts, and whom that job may then evict.

use std::collections::BTreeSet;

use super::{Policy, Rank};
use crate::{
    Config, Time,
    config::Backfill,
    model::{Name, Pod},
    snapshot::{PodId, Snapshot},
};

/// On what terms a pod may use room that is reserved for another.
#[derive(Clone, Copy, PartialEq, PartialOrd, Ord, Eq)]
pub enum Stay {
    /// It cannot delay the other's start.
    Safe,
    /// It is marked, and is evicted once that lets the other start.
    Guest,
}

/// `None` if the `pod` has to keep out of the `host`'s room. `starts_by` is when deadlines let the host's job start.
pub fn stay(
    pod: &Pod,
    host: &Pod,
    starts_by: Option<Time>,
    config: &Config,
    snapshot: &Snapshot,
    now: Time,
) -> Option<Stay> {
    let profile = config.profile(&host.shape.scheduler_name).filter(|it| it.backfill != Backfill::Never)?;
    let (policy, settings) = (Policy::new(profile, Rank::of(&host.shape), None, now), &profile.preemption);
    let has_budget = || snapshot.budgets_of(pod).next().is_some();
    let is_protected =
        (pod.do_not_preempt && settings.honor_do_not_preempt) || (settings.strict_budgets && has_budget());
    let could_be_evicted = settings.enabled && !host.shape.never_preempts && !is_protected;
    // A host in a queue may come to borrow, and then evicts no pod that is in none.
    let is_outranked = policy.rank.outranks(pod)
        && (host.shape.queue.is_none()
            || pod.shape.queue.is_some()
            || pod.priority() < profile.fillers_below);
    let ends_in_time =
        || snapshot.ends_by(pod, now).is_some_and(|end| starts_by.is_some_and(|start| end <= start));
    if (could_be_evicted && is_outranked && settings.min_runtime.is_zero() && !has_budget()) || ends_in_time()
    {
        return Some(Stay::Safe);
    }
    (could_be_evicted && profile.backfill == Backfill::Any && !pod.is_daemon()).then_some(Stay::Guest)
}

/// The running pods that are marked as guests of any of these pods.
pub fn guests_of(hosts: &[PodId], snapshot: &Snapshot) -> BTreeSet<PodId> {
    let is_host = |uid: &Name| hosts.iter().any(|&id| snapshot.pod(id).pod.uid == *uid);
    let is_theirs = |&id: &PodId| {
        let state = snapshot.pod(id);
        state.place.resident_on().is_some() && state.pod.hosts.iter().any(is_host)
    };
    snapshot.guests().filter(is_theirs).collect()
}
