//! Why one pod waits, or where it would go, worked out by the code that decides.
//!
//! The verdict comes from a dry run of one scheduling attempt, obstacles are the filters' own refusals, and
//! a suggestion is a change with which the dry run succeeds. No other pod is scheduled first.

mod ranking;
mod remedy;
mod report;
mod suggest;
mod survey;

use std::{collections::BTreeSet, sync::Arc};

use self::survey::Misses;
pub use self::{remedy::Remedy, report::*};
pub use crate::plugins::filter::{Cause, Term};
use crate::{
    Config, Engine, Time,
    config::Profile,
    engine::condition_for,
    model::{Key, Pod, devices::ResourceClaim},
    plugins::filter::PreparedFilters,
    schedule::{Assignment, Decision, History, Job, Scheduler, Task, diagnosis::Diagnosis},
    snapshot::{PodId, Snapshot},
};

/// The engine must have loaded a cluster and not yet been stepped. Returns `None` if the pod is unknown or
/// has finished.
pub fn explain(engine: Engine, key: &Key, now: Time) -> Option<Explanation> {
    let (config, mut snapshot, scheduler) = engine.into_parts(now);
    let id = snapshot.pod_id(key)?;
    let pod = snapshot.pod(id).pod.clone();
    let name = &pod.shape.scheduler_name;
    let profile = config.profile(name).cloned().unwrap_or_else(|| Profile::named(name));
    let mut explanation = Explanation {
        priority: pod.priority(),
        scheduler_name: pod.shape.scheduler_name.clone(),
        profile: profile.scheduler_name.clone(),
        nominated_node: pod.status.nominated_node_name.clone(),
        gated: pod.gated,
        nodes: snapshot.node_ids().len(),
        ..Explanation::default()
    };
    match pod.node_name {
        Some(node) => explanation.verdict = Verdict::Bound { node, terminating: pod.deletion.is_some() },
        None => Subject { config, scheduler, id, profile, now }.fill(&mut explanation, &mut snapshot),
    }
    Some(explanation)
}

/// The pending pod that is being explained.
struct Subject {
    config: Arc<Config>,
    scheduler: Scheduler,
    id: PodId,
    profile: Profile,
    now: Time,
}

impl Subject {
    fn fill(mut self, explanation: &mut Explanation, snapshot: &mut Snapshot) {
        if explanation.gated {
            self.remove_gates(snapshot);
        }
        let (mut job, mut decision) = self.dry_run(snapshot);
        // The scheduler deallocates such claims at once, and decides again.
        if let Decision::Deallocate(claims, _) = decision {
            for (_, key) in &claims {
                let claim = snapshot.devices.claims.get(key).cloned();
                let deallocated =
                    |claim| ResourceClaim { allocation: None, reserved_for: Vec::new(), ..claim };
                snapshot.set_resource_claim(key, claim.map(deallocated));
            }
            (job, decision) = self.dry_run(snapshot);
        }
        explanation.verdict = self.verdict(&job, &decision, snapshot);
        if let Decision::Wait(_, diagnosis) = &decision {
            let policy = job.policy(&self.profile, self.now);
            explanation.message = Some(condition_for(&job, diagnosis, policy, snapshot).message);
        }
        if let Decision::Wait(plan, diagnosis) = &decision
            && !plan.assignments.is_empty()
        {
            let nodes: BTreeSet<_> =
                plan.assignments.iter().map(|it| snapshot.node(it.node).node.name.clone()).collect();
            let starts_by = diagnosis.starts_by.map(|time| time.to_string());
            explanation.reservation = Some(Reserved { nodes: survey::sample(nodes.into_iter()), starts_by });
        }
        explanation.gang = self.gang(snapshot);
        let message = decision.diagnosis().and_then(|diagnosis| diagnosis.about_queue.clone());
        let report = self.pod(snapshot).shape.admitted_to().and_then(|queue| snapshot.queue_report(queue));
        explanation.queue = report.map(|report| InQueue { report, message });
        if job.incomplete.is_some() || self.pod(snapshot).shape.unreadable.is_some() {
            return;
        }
        let misses = self.survey(&job, explanation, snapshot);
        // The survey is of the domain that has the most free room, and a plan may well be for another.
        if let (Verdict::Preempts(_) | Verdict::Waits(_), Some(gang)) =
            (&explanation.verdict, &mut explanation.gang)
            && gang.nearest_domain.take().is_some()
        {
            explanation.survey = Survey::default();
        }
        if let Verdict::Unschedulable = explanation.verdict {
            explanation.suggestions =
                suggest::search(&mut self, &job, &misses, explanation.gang.as_ref(), snapshot);
            if let Decision::Wait(_, diagnosis) = decision {
                let (barred, message) = (self.bar(&job, snapshot), diagnosis.no_preemption);
                explanation.preemption = Some(NoPreemption { barred, nodes: misses.relief, message });
            }
        }
    }

    /// Decides the pod's job as a newly started scheduler would, with nothing cached.
    fn dry_run(&mut self, snapshot: &mut Snapshot) -> (Job, Decision) {
        let history = History { room_due: self.now, ..History::default() };
        let task = |id| Task { id, before: snapshot.pod(id).place, planned: Vec::new(), history };
        let job = Job::of(self.id, snapshot, |id| self.is_waiting(&snapshot.pod(id).pod), task);
        self.scheduler.forget_gpu_mix();
        self.scheduler.forget_failures();
        let decision = self.scheduler.decide(&job, &self.profile, snapshot, self.now);
        (job, decision)
    }

    fn is_waiting(&self, pod: &Pod) -> bool {
        pod.node_name.is_none() && !pod.gated && !self.config.is_foreign(pod)
    }

    /// Checks every node, and fills in how many gang members fit, the obstacles, and the ranking.
    fn survey(&mut self, job: &Job, explanation: &mut Explanation, snapshot: &mut Snapshot) -> Misses {
        let (key, policy) = (self.pod(snapshot).key.clone(), job.policy(&self.profile, self.now));
        self.scheduler.inspect(self.id, job, policy, snapshot, |task| {
            if let (Some(gang), Some(_)) = (&mut explanation.gang, &job.gang) {
                gang.fitting = Some(task.fitting);
                let other = Some(task.filters.pod).filter(|pod| pod.key != key);
                gang.stuck_member = other.map(|pod| pod.key.to_string());
                gang.stuck_member_refused = other.and_then(|pod| refusal(pod, task.filters.snapshot));
            }
            if let (Some(gang), Some(domain), false) =
                (&mut explanation.gang, task.filters.domain, task.missing.is_empty())
            {
                let missing =
                    task.missing.iter().map(|(resource, amount)| (resource.into(), amount)).collect();
                gang.nearest_domain =
                    Some(NearestDomain { name: domain.name.clone(), nodes: domain.node_ids.len(), missing });
            }
            let misses = Misses::find(&task);
            explanation.survey = misses.survey(task.filters.snapshot);
            if let Verdict::Fits(landing) = &explanation.verdict {
                explanation.ranking = Some(ranking::rank(task, policy.profile.placement, &landing.node));
            }
            misses
        })
    }

    fn pod<'a>(&self, snapshot: &'a Snapshot) -> &'a Pod {
        &snapshot.pod(self.id).pod
    }

    /// Ungates the pod's whole gang, because controllers ungate all the pods of a job together.
    fn remove_gates(&self, snapshot: &mut Snapshot) {
        let gang = self.pod(snapshot).gang_key();
        let members: Vec<_> = gang.iter().flat_map(|gang| snapshot.gang_members(gang)).collect();
        for id in members.into_iter().chain([self.id]) {
            snapshot.update_pod(id, Pod { gated: false, ..snapshot.pod(id).pod.clone() });
        }
    }

    fn verdict(&self, job: &Job, decision: &Decision, snapshot: &Snapshot) -> Verdict {
        if let Some(reason) = refusal(self.pod(snapshot), snapshot) {
            return Verdict::Refused { reason };
        }
        match (&job.incomplete, decision, self.landing(decision, snapshot)) {
            (Some(reason), ..) => Verdict::GangIncomplete { reason: reason.clone() },
            (_, Decision::Wait(_, Diagnosis { is_at_limit: true, about_queue: Some(reason), .. }), _) => {
                Verdict::Refused { reason: reason.clone() }
            }
            (.., None) => Verdict::Unschedulable,
            (_, Decision::Bind(_), Some(landing)) => Verdict::Fits(landing),
            (.., Some(landing)) if landing.victims.is_empty() => Verdict::Waits(landing),
            (.., Some(landing)) => Verdict::Preempts(landing),
        }
    }

    /// Where the decision puts the pod. `None` if it gets no node, even if its gang starts without it.
    fn landing(&self, decision: &Decision, snapshot: &Snapshot) -> Option<Landing> {
        let (plan, awaited) = match decision {
            Decision::Bind(plan) => (plan, BTreeSet::new()),
            Decision::Nominate(plan, _) => {
                (plan, plan.assignments.iter().flat_map(|it| leaving(it, snapshot)).collect())
            }
            Decision::Wait(..) | Decision::Deallocate(..) => return None,
        };
        let assignment = plan.assignments.iter().find(|assignment| assignment.pod == self.id)?;
        let by_job = snapshot.count_by_job(plan.victim_pods());
        Some(Landing {
            job_failures: plan
                .victim_pods()
                .filter_map(|id| snapshot.job_failure(&snapshot.pod(id).pod, &by_job))
                .collect(),
            node: snapshot.node(assignment.node).node.name.clone(),
            victims: by_name(plan.victim_pods(), snapshot),
            waits_for: by_name(awaited, snapshot),
        })
    }

    fn gang(&self, snapshot: &Snapshot) -> Option<Gang> {
        let key = self.pod(snapshot).gang_key()?;
        Some(Gang {
            name: key.to_string(),
            min_members: snapshot.min_members(self.pod(snapshot)).ok(),
            started: snapshot.started_members(&key),
            waiting: snapshot.gang_members(&key).filter(|&id| self.is_waiting(&snapshot.pod(id).pod)).count(),
            fitting: None,
            stuck_member: None,
            stuck_member_refused: None,
            nearest_domain: None,
        })
    }

    fn bar(&self, job: &Job, snapshot: &Snapshot) -> Option<Bar> {
        if !self.profile.preemption.enabled {
            Some(Bar::Disabled)
        } else if self.pod(snapshot).shape.never_preempts {
            Some(Bar::Policy)
        } else {
            job.policy(&self.profile, self.now).is_filler().then_some(Bar::Filler)
        }
    }
}

/// The reason, if a filter refuses the pod before looking at any node.
fn refusal(pod: &Pod, snapshot: &Snapshot) -> Option<String> {
    PreparedFilters::new(pod, snapshot).err().map(|refusal| refusal.reasons(&pod.shape).join(", "))
}

/// The terminating pods on the assigned node, and those that block the assignment from other nodes.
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
