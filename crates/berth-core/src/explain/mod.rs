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
use self::{suggest::SuggestionSearch, survey::Misses};
pub use crate::plugins::filter::{Cause, Term};
use crate::{
    Engine, Time,
    config::Profile,
    engine::{Decision, DryRun},
    model::{Key, Pod},
    plugins::filter::PreparedFilters,
    schedule::{Assignment, Job},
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
        None => Subject { engine, id, profile, now }.fill(&mut explanation),
    }
    Some(explanation)
}

/// The pending pod in question.
struct Subject {
    engine: Engine,
    id: PodId,
    profile: Profile,
    now: Time,
}

impl Subject {
    fn fill(mut self, explanation: &mut Explanation) {
        if explanation.gated {
            self.remove_gates();
        }
        let dry_run = self.engine.dry_run(self.id, self.now);
        explanation.verdict = self.verdict(&dry_run);
        explanation.gang = self.gang();
        let DryRun { job, decision } = dry_run;
        let Ok(decision) = decision else { return };
        if self.pod().shape.unreadable.is_some() {
            return;
        }
        let misses = self.survey(&job, explanation);
        if let Verdict::Unschedulable = explanation.verdict {
            let barred = self.bar(&job);
            let smaller_gang = explanation.gang.as_ref().and_then(|gang| smaller_minimum(gang, &job));
            explanation.suggestions = SuggestionSearch::new(&mut self, &job).run(&misses, smaller_gang);
            if let Decision::Reject(_, diagnosis) = decision {
                let message = diagnosis.no_preemption;
                explanation.preemption = Some(NoPreemption { barred, nodes: misses.relief, message });
            }
        }
    }

    /// Fills in what is seen node by node: how far the gang gets, the obstacles, and the ranking.
    fn survey(&mut self, job: &Job, explanation: &mut Explanation) -> Misses {
        let (key, placement) = (self.pod().key.clone(), self.profile.placement);
        self.engine.view(self.id, self.now, |view| {
            if let Some(gang) = explanation.gang.as_mut().filter(|_| job.gang.is_some()) {
                gang.fitting = Some(view.fitting);
                let other = Some(view.filters.pod).filter(|pod| pod.key != key);
                gang.stuck_member = other.map(|pod| pod.key.to_string());
                gang.stuck_member_refused = other.and_then(|pod| refusal(pod, view.filters.snapshot));
            }
            let misses = Misses::find(&view);
            explanation.survey = misses.survey(view.filters.snapshot);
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

    fn verdict(&self, dry_run: &DryRun) -> Verdict {
        if let Some(reason) = refusal(self.pod(), self.engine.snapshot()) {
            return Verdict::Refused { reason };
        }
        match (&dry_run.decision, self.landing(dry_run)) {
            (Err(reason), _) => Verdict::GangIncomplete { reason: reason.clone() },
            (_, None) => Verdict::Unschedulable,
            (Ok(Decision::Bind(_)), Some(landing)) => Verdict::Fits(landing),
            (_, Some(landing)) if landing.victims.is_empty() => Verdict::Waits(landing),
            (_, Some(landing)) => Verdict::Preempts(landing),
        }
    }

    /// `None` if the pod gets no node, even though its gang may start without it.
    fn landing(&self, dry_run: &DryRun) -> Option<Landing> {
        let snapshot = self.engine.snapshot();
        let (assignments, awaited) = match dry_run.decision.as_ref().ok()? {
            Decision::Bind(assignments) => (assignments, BTreeSet::new()),
            Decision::Nominate(assignments, _) => (
                assignments,
                assignments.iter().flat_map(|assignment| leaving(assignment, snapshot)).collect(),
            ),
            Decision::Reject(..) => return None,
        };
        let assignment = assignments.iter().find(|assignment| assignment.pod == self.id)?;
        Some(Landing {
            node: snapshot.node(assignment.node).node.name.clone(),
            victims: by_name(assignments.iter().flat_map(Assignment::victim_pods), snapshot),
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

    fn bar(&self, job: &Job) -> Option<Bar> {
        [
            (!self.profile.preemption.enabled, Bar::Disabled),
            (self.pod().shape.never_preempts, Bar::Policy),
            (job.priority < self.profile.fillers_below, Bar::Filler),
        ]
        .into_iter()
        .find_map(|(applies, bar)| applies.then_some(bar))
    }
}

/// A minimum that the gang could meet, if some of its members fit and too few.
fn smaller_minimum(gang: &Gang, job: &Job) -> Option<usize> {
    gang.fitting.filter(|fitting| (1..job.needed).contains(fitting)).map(|fitting| gang.started + fitting)
}

/// Why no node could do for the pod, if so.
fn refusal(pod: &Pod, snapshot: &Snapshot) -> Option<String> {
    PreparedFilters::new(pod, snapshot).err().map(|refusal| refusal.reasons(&pod.shape).join(", "))
}

/// The terminating pods on a seat's node, or in its way from another.
fn leaving(assignment: &Assignment, snapshot: &Snapshot) -> Vec<PodId> {
    let filters = PreparedFilters::lenient(&snapshot.pod(assignment.pod).pod, snapshot);
    let view = filters.view(snapshot.node(assignment.node));
    filters.in_the_way(&view).filter(|&id| snapshot.pod(id).leaves_by().is_some()).collect()
}

fn by_name(pods: impl IntoIterator<Item = PodId>, snapshot: &Snapshot) -> Vec<OtherPod> {
    let mut pods: Vec<_> = pods.into_iter().map(|id| OtherPod::new(id, snapshot)).collect();
    pods.sort_by(|a, b| a.pod.cmp(&b.pod));
    pods
}
