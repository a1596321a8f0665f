//! One attempt to schedule one pod: a decision on the snapshot, and then its effects.
//!
//! An attempt starts from what the snapshot shows, not from what earlier attempts did. That is why a
//! restart needs no recovery, and why a needless wake-up is harmless.

use super::{Engine, Note};
use crate::{
    Time,
    diagnosis::Diagnosis,
    filter::{Fit, Site, Wake},
    model::{Condition, Key, Shape},
    need::Need,
    placer::Placer,
    preempt::{Plan, Planner, Rules},
    snapshot::{NodeId, Place, PodId},
};

enum Decision {
    Bind(NodeId, Vec<Need>),
    /// The nomination stands, and needs these of the victims that are not evicted yet.
    Wait {
        node: NodeId,
        victims: Vec<PodId>,
        until: Option<Time>,
    },
    Preempt(Plan, Diagnosis),
    Reject {
        diagnosis: Diagnosis,
        preemption_tried: bool,
    },
    /// These claims tie the pod to nodes where it cannot run.
    Deallocate(Vec<Key>, Diagnosis),
}

impl Engine {
    pub(super) fn attempt(&mut self, id: PodId, now: Time) {
        let Some(pending) = self.pending.get_mut(&id) else { return };
        pending.attempts = pending.attempts.saturating_add(1);
        let planned = std::mem::take(&mut pending.victims);

        // The pod's own claims must not stand in its way, so they are lifted while it is decided.
        let before = self.snapshot.set_place(id, Place::Nowhere);
        planned.iter().for_each(|&victim| self.snapshot.set_doomed(victim, None));
        let mut placer = std::mem::take(&mut self.placer);
        let decision = self.decide(id, before.nominated_to(), &planned, &mut placer, now);
        self.placer = placer;

        let place = match &decision {
            Decision::Bind(node, _) => Place::Assumed(*node),
            Decision::Wait { node, .. } | Decision::Preempt(Plan { node, .. }, _) => Place::Nominated(*node),
            Decision::Deallocate(..) | Decision::Reject { .. } => Place::Nowhere,
        };
        self.snapshot.set_place(id, place);
        self.pod_moved(id, before, place, now);
        self.carry_out(id, decision, before, now);
        self.wake_for_spared(&planned);
    }

    fn decide(
        &self,
        id: PodId,
        held: Option<NodeId>,
        planned: &[PodId],
        placer: &mut Placer,
        now: Time,
    ) -> Decision {
        let snapshot = &self.snapshot;
        let pod = &snapshot.pod(id).pod;
        let reject = |diagnosis| Decision::Reject { diagnosis, preemption_tried: false };
        let fit = match Fit::new(pod, snapshot) {
            Ok(fit) => fit,
            Err(refusal) => {
                return reject(Diagnosis::of_pod(&refusal, &pod.shape, snapshot.node_ids().len()));
            }
        };

        let home = held.and_then(|node| snapshot.existing_node(node));
        let home = home.map(|state| Site::new(snapshot, state, pod.priority()));
        let ready = home.filter(|site| fit.check(site).is_ok()).map(|site| site.state.id);
        if let Some(node) = ready.or_else(|| placer.best(&fit)) {
            return Decision::Bind(
                node,
                fit.needs(&Site::new(snapshot, snapshot.node(node), pod.priority())),
            );
        }

        let stale = self.stale_claims(pod);
        if !stale.is_empty() {
            return Decision::Deallocate(stale, Diagnosis::of_nodes(&fit));
        }
        let Some(rules) = self.rules(&pod.shape, now).filter(|_| !snapshot.node_ids().is_empty()) else {
            return reject(Diagnosis::of_nodes(&fit));
        };
        if pod.shape.never_preempts {
            let text = "not eligible due to preemptionPolicy=Never.";
            let diagnosis = Diagnosis::of_nodes(&fit).and_preemption(text, Wake::empty());
            return Decision::Reject { diagnosis, preemption_tried: true };
        }
        if let Some(wait) = home.and_then(|site| keep_waiting(&fit, site, planned, &rules)) {
            return wait;
        }
        let diagnosis = Diagnosis::of_nodes(&fit);
        match Planner::new(&fit, rules, placer).plan(held) {
            Ok(plan) => Decision::Preempt(plan, diagnosis),
            Err(tally) => Decision::Reject {
                diagnosis: diagnosis.and_preemption(&tally.render(&pod.shape), tally.wake() | Wake::VICTIMS),
                preemption_tried: true,
            },
        }
    }

    fn carry_out(&mut self, id: PodId, decision: Decision, before: Place, now: Time) {
        // A nominee takes room wherever it appears, but has no use for other victims.
        let any_room = Wake::all() - Wake::VICTIMS;
        let (wake, alarm) = match decision {
            Decision::Bind(node, needs) => {
                return self.bind(id, needs, before == Place::Nominated(node), now);
            }
            Decision::Wait { node, victims, until } => {
                self.report(id, None);
                self.doom(id, node, victims, now);
                (any_room, until)
            }
            Decision::Preempt(Plan { node, victims, violations, .. }, diagnosis) => {
                self.notes.push_back(Note::Unschedulable { pod: self.pod_ref(id), preemption_tried: true });
                self.notes.push_back(Note::Preempting {
                    nominees: vec![(self.pod_ref(id), self.snapshot.node(node).node.name.clone())],
                    victims: victims.iter().map(|&victim| self.pod_ref(victim)).collect(),
                    violations,
                });
                self.report(id, Some(Condition::new(Condition::UNSCHEDULABLE, &diagnosis.message)));
                self.doom(id, node, victims, now);
                self.room_freed(node, now);
                let rules = self.rules(&self.snapshot.pod(id).pod.shape, now);
                let residents = self.snapshot.node(node).residents.iter();
                (any_room, residents.filter_map(|&other| rules?.gives_up_on(self.snapshot.pod(other))).min())
            }
            Decision::Deallocate(claims, diagnosis) => {
                claims.iter().for_each(|claim| self.deallocate(id, claim));
                return self.carry_out(
                    id,
                    Decision::Reject { diagnosis, preemption_tried: false },
                    before,
                    now,
                );
            }
            Decision::Reject { diagnosis, preemption_tried } => {
                self.notes.push_back(Note::Unschedulable { pod: self.pod_ref(id), preemption_tried });
                self.report(id, Some(Condition::new(Condition::UNSCHEDULABLE, &diagnosis.message)));
                (diagnosis.wake, None)
            }
        };
        self.queue.park(id, &self.snapshot.pod(id).pod, wake, alarm, now);
    }

    /// `None` if the pod's profile does not preempt.
    pub(super) fn rules(&self, shape: &Shape, now: Time) -> Option<Rules<'_>> {
        let settings = &self.config.profile(&shape.scheduler_name)?.preemption;
        settings.enabled.then_some(Rules {
            settings,
            protected: &self.protected,
            priority: shape.priority,
            now,
        })
    }
}

/// A nomination stands while the pod would fit once the pods that are leaving, and its `planned`
/// victims, have gone. Victims that it no longer needs are spared.
fn keep_waiting(fit: &Fit, site: Site, planned: &[PodId], rules: &Rules) -> Option<Decision> {
    // Until its evictions are sent, a plan is judged as it was made: nothing has been left behind yet.
    let (snapshot, site) = (fit.snapshot, Site { settling: planned.is_empty(), ..site });
    let residents = site.state.residents.iter();
    let (leaving, limits): (Vec<PodId>, Vec<Time>) =
        residents.filter_map(|&id| Some((id, rules.gives_up_on(snapshot.pod(id))?))).unzip();
    let still_there = |&id: &PodId| {
        snapshot.get_pod(id).is_some_and(|state| {
            state.place.resident_on().is_some() && state.leaves_by().is_none() && rules.could_use(id, state)
        })
    };
    let suffices = |victims: &[PodId]| fit.check(&site.without(&[&leaving, victims].concat())).is_ok();

    let mut victims: Vec<_> = planned.iter().copied().filter(still_there).collect();
    if !suffices(&victims) {
        return None;
    }
    for victim in victims.clone() {
        let others: Vec<_> = victims.iter().copied().filter(|&other| other != victim).collect();
        if suffices(&others) {
            victims = others;
        }
    }
    let own_limit =
        |&id: &PodId| rules.now + snapshot.pod(id).pod.grace_period + rules.settings.stuck_victim_timeout;
    let until = limits.into_iter().chain(victims.iter().map(own_limit)).min();
    Some(Decision::Wait { node: site.state.id, victims, until })
}
