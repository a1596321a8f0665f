//! Why one pod waits, or where it would go, worked out by the code that decides.
//!
//! The verdict is that of a rehearsed attempt, obstacles are the filters' own refusals, and a suggestion
//! is a change on which the attempt has been rehearsed again. No other pod is scheduled first.

mod ranking;
mod remedy;
mod report;
mod suggest;
mod survey;

use std::collections::BTreeSet;

pub use self::{remedy::Remedy, report::*};
use self::{suggest::Search, survey::Misses};
pub use crate::filter::{Cause, Term};
use crate::{
    Engine, Time,
    config::Profile,
    decide::{Seat, Unit},
    engine::{Decision, Rehearsal},
    filter::Fit,
    model::{Key, Pod},
    snapshot::{PodId, Snapshot},
};

/// Takes an engine that has been shown a cluster and has not been stepped. `None` if it has no such pod,
/// as it has none that has finished.
pub fn explain(engine: Engine, key: &Key, now: Time) -> Option<Explanation> {
    let id = engine.snapshot().pod_id(key)?;
    let (pod, profile) = (engine.snapshot().pod(id).pod.clone(), engine.profile_of(id));
    let mut explanation = Explanation {
        priority: pod.priority(),
        scheduler_name: pod.shape.scheduler_name.clone(),
        profile: profile.scheduler_name.clone(),
        nominated_node: pod.status.nominated_node_name.clone(),
        gated: pod.gated,
        nodes: engine.snapshot().node_ids().len(),
        ..Explanation::default()
    };
    match pod.node_name {
        Some(node) => explanation.verdict = Verdict::Bound { node, terminating: pod.deletion.is_some() },
        None => Inquiry { engine, id, profile, now }.fill(&mut explanation),
    }
    Some(explanation)
}

/// The pending pod in question.
struct Inquiry {
    engine: Engine,
    id: PodId,
    profile: Profile,
    now: Time,
}

impl Inquiry {
    fn fill(mut self, explanation: &mut Explanation) {
        if explanation.gated {
            self.remove_gates();
        }
        let rehearsal = self.engine.rehearse(self.id, self.now);
        explanation.verdict = self.verdict(&rehearsal);
        explanation.gang = self.gang();
        let Rehearsal { unit, decision } = rehearsal;
        let Ok(decision) = decision else { return };
        if self.pod().shape.unreadable.is_some() {
            return;
        }
        let misses = self.survey(&unit, explanation);
        if let Verdict::Unschedulable = explanation.verdict {
            let barred = self.bar(&unit);
            let smaller_gang = explanation.gang.as_ref().and_then(|gang| smaller_minimum(gang, &unit));
            explanation.suggestions = Search::new(&mut self, &unit).run(&misses, smaller_gang);
            if let Decision::Reject(_, diagnosis) = decision {
                let message = diagnosis.no_preemption;
                explanation.preemption = Some(NoPreemption { barred, nodes: misses.relief, message });
            }
        }
    }

    /// Fills in what is seen node by node: how far the gang gets, the obstacles, and the ranking.
    fn survey(&mut self, unit: &Unit, explanation: &mut Explanation) -> Misses {
        let (key, placement) = (self.pod().key.clone(), self.profile.placement);
        self.engine.view(self.id, self.now, |view| {
            if let Some(gang) = explanation.gang.as_mut().filter(|_| unit.gang.is_some()) {
                gang.fitting = Some(view.fitting);
                let other = Some(view.fit.pod).filter(|pod| pod.key != key);
                gang.stuck_member = other.map(|pod| pod.key.to_string());
                gang.stuck_member_refused = other.and_then(|pod| refusal(pod, view.fit.snapshot));
            }
            let misses = Misses::find(&view);
            explanation.survey = misses.survey(view.fit.snapshot);
            if let Verdict::Fits(landing) = &explanation.verdict {
                explanation.ranking = Some(ranking::rank(view, placement, &landing.node));
            }
            misses
        })
    }

    fn pod(&self) -> &Pod {
        &self.engine.snapshot().pod(self.id).pod
    }

    /// Those of its gang too, since gates are lifted from a whole job at once.
    fn remove_gates(&mut self) {
        let gang = self.pod().gang_key();
        let snapshot = self.engine.snapshot_mut();
        let members: Vec<_> = gang.iter().flat_map(|gang| snapshot.gang_members(gang)).collect();
        for id in members.into_iter().chain([self.id]) {
            snapshot.update_pod(id, Pod { gated: false, ..snapshot.pod(id).pod.clone() });
        }
    }

    fn verdict(&self, rehearsal: &Rehearsal) -> Verdict {
        if let Some(reason) = refusal(self.pod(), self.engine.snapshot()) {
            return Verdict::Refused { reason };
        }
        match (&rehearsal.decision, self.landing(rehearsal)) {
            (Err(reason), _) => Verdict::GangIncomplete { reason: reason.clone() },
            (_, None) => Verdict::Unschedulable,
            (Ok(Decision::Bind(_)), Some(landing)) => Verdict::Fits(landing),
            (_, Some(landing)) if landing.victims.is_empty() => Verdict::Waits(landing),
            (_, Some(landing)) => Verdict::Preempts(landing),
        }
    }

    /// `None` if the pod gets no node, even though its gang may start without it.
    fn landing(&self, rehearsal: &Rehearsal) -> Option<Landing> {
        let snapshot = self.engine.snapshot();
        let (seats, awaited) = match rehearsal.decision.as_ref().ok()? {
            Decision::Bind(seats) => (seats, BTreeSet::new()),
            Decision::Nominate(seats, _) => {
                (seats, seats.iter().flat_map(|seat| leaving(seat, snapshot)).collect())
            }
            Decision::Reject(..) => return None,
        };
        let seat = seats.iter().find(|seat| seat.pod == self.id)?;
        Some(Landing {
            node: snapshot.node(seat.node).node.name.clone(),
            victims: by_name(seats.iter().flat_map(Seat::victim_pods), snapshot),
            waits_for: by_name(awaited, snapshot),
        })
    }

    fn gang(&self) -> Option<Gang> {
        let key = self.pod().gang_key()?;
        Some(Gang {
            name: key.to_string(),
            min_members: self.engine.snapshot().min_members(self.pod()).ok(),
            started: self.engine.started_members(&key),
            waiting: self.engine.waiting_members(&key).len(),
            fitting: None,
            stuck_member: None,
            stuck_member_refused: None,
        })
    }

    fn bar(&self, unit: &Unit) -> Option<Bar> {
        [
            (!self.profile.preemption.enabled, Bar::Disabled),
            (self.pod().shape.never_preempts, Bar::Policy),
            (unit.priority < self.profile.fillers_below, Bar::Filler),
        ]
        .into_iter()
        .find_map(|(applies, bar)| applies.then_some(bar))
    }
}

/// A minimum that the gang could meet, if some of its members fit and too few.
fn smaller_minimum(gang: &Gang, unit: &Unit) -> Option<usize> {
    gang.fitting.filter(|fitting| (1..unit.needed).contains(fitting)).map(|fitting| gang.started + fitting)
}

/// Why no node could do for the pod, if so.
fn refusal(pod: &Pod, snapshot: &Snapshot) -> Option<String> {
    Fit::new(pod, snapshot).err().map(|refusal| refusal.reasons(&pod.shape).join(", "))
}

/// The terminating pods on a seat's node, or in its way from another.
fn leaving(seat: &Seat, snapshot: &Snapshot) -> Vec<PodId> {
    let fit = Fit::lenient(&snapshot.pod(seat.pod).pod, snapshot);
    let site = fit.site(snapshot.node(seat.node));
    fit.in_the_way(&site).filter(|&id| snapshot.pod(id).leaves_by().is_some()).collect()
}

fn by_name(pods: impl IntoIterator<Item = PodId>, snapshot: &Snapshot) -> Vec<OtherPod> {
    let mut pods: Vec<_> = pods.into_iter().map(|id| OtherPod::new(id, snapshot)).collect();
    pods.sort_by(|a, b| a.pod.cmp(&b.pod));
    pods
}
