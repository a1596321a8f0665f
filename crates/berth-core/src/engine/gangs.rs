//! Routes between [`short_gangs`](super::short_gangs) and the rest of the engine.

use std::collections::BTreeSet;

use super::{Engine, evictor::Terms};
use crate::{
    Time,
    model::{Key, Pod},
    protocol::EvictionReason,
    schedule::preempt::{self, SOON, Victim},
    snapshot::{NodeId, Place, PodId},
    time::backoff,
};

impl Engine {
    /// Has the pod's gang followed, if the pod's profile gives up short gangs.
    pub(super) fn follow_gang(&mut self, pod: &Pod) {
        if let Some(gang) = pod.gang_key()
            && let Some(profile) = self.config.profile(&pod.shape.scheduler_name)
            && let Some(timeout) = profile.gang_timeout.filter(|_| profile.preemption.enabled)
        {
            self.short_gangs.follow(&gang, timeout);
        }
    }

    pub(super) fn gang_changed(&mut self, gang: Option<Key>, now: Time) {
        if let Some(gang) = &gang {
            self.short_gangs.review(gang, &self.snapshot, now);
            self.review_group(gang, now);
        }
        self.requeue(now).gang_changed(gang);
    }

    /// A node has been relabelled, and may have left the domain of a gang that is on it. The binder checks each node
    /// by itself, so the members whose binds are yet to be sent are decided again.
    pub(super) fn reconsider_domains(&mut self, node: NodeId, now: Time) {
        let residents = self.snapshot.node(node).residents.iter().map(|&id| &self.snapshot.pod(id).pod);
        let has_levels = |pod: &&Pod| !self.snapshot.is_plain_gang(pod);
        for gang in residents.filter(has_levels).filter_map(Pod::gang_key).collect::<BTreeSet<_>>() {
            for id in self.by_name(self.snapshot.gang_members(&gang).filter(|&id| self.binder.is_unsent(id)))
            {
                self.decide_again(id, now);
            }
        }
    }

    /// Evicts the running members of a gang whose timeout has passed, unless it is on its way back.
    pub(super) fn give_up_gang(&mut self, gang: Key, now: Time) {
        let Some(min) = self.short_gangs.unmet_minimum(&gang, &self.snapshot, now) else { return };
        if self.startup_hold.is_on() {
            return self.short_gangs.deadlines.set(gang, now + backoff(1));
        }
        self.short_gangs.deadlines.set(gang.clone(), now + SOON);
        // The timeout may have passed while this instance stood by, with room for the gang all along.
        let waiting = self.by_name(self.snapshot.gang_members(&gang).filter(|&id| self.is_waiting(id)));
        if let Some(&first) =
            waiting.first().filter(|id| self.pending.get(id).is_some_and(|it| it.attempts == 0))
        {
            self.attempt(first, now);
        }
        if self.is_starting(&gang) {
            return;
        }
        let is_ours = |&id: &PodId| {
            let member = self.snapshot.pod(id);
            !self.config.is_foreign(&member.pod)
                && member.place.node().is_some_and(|node| !self.snapshot.node(node).node.outside_pool)
        };
        let victim = Victim {
            pods: self.by_name(self.snapshot.running_members(&gang).filter(is_ours)),
            why: format!("gang {gang} has had fewer than its {min} members running for too long").into(),
            committed: true,
            ..Victim::default()
        };
        let Some(&first) = victim.pods.first() else { return };
        let config = self.config.clone();
        if let Some(profile) = config.profile(&self.snapshot.pod(first).pod.shape.scheduler_name)
            && !preempt::breaks_a_budget(&victim, &self.snapshot)
        {
            let terms = Terms { within_budget: true, ..Terms::new(EvictionReason::PartialGang, profile) };
            self.evict(&victim, waiting.first().copied().unwrap_or(first), terms, now);
        }
    }

    /// Whether a member has a node to go to, and the API server does not keep refusing it.
    fn is_starting(&self, gang: &Key) -> bool {
        self.snapshot.gang_members(gang).any(|id| {
            matches!(self.snapshot.pod(id).place, Place::Nominated(_) | Place::Assumed(_))
                && self.pending.get(&id).is_none_or(|pending| !pending.keeps_failing())
        })
    }

    fn by_name(&self, ids: impl Iterator<Item = PodId>) -> Vec<PodId> {
        let mut ids: Vec<_> = ids.collect();
        ids.sort_by_key(|&id| &self.snapshot.pod(id).pod.key);
        ids
    }
}
