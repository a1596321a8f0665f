//! The jobs that wait, in the order in which the engine takes them, each with what holds it back.
//!
//! The engine decides them one after another, as it does when it starts, and none of its writes is sent.

mod reason;

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;

pub use self::reason::{Hold, Reason};
use crate::{
    Engine, Time,
    model::{Key, Name, Pod},
    schedule::{Decision, Job},
    snapshot::{NodeId, Place, PodId, Snapshot},
};

/// One decision can cause others to be made again. That ends, but a report must not depend on it.
const MAX_DECISIONS_PER_POD: usize = 4;

/// The pending pods of one job that wait for the same reason.
#[derive(Debug)]
pub struct WaitingJob {
    /// That of its gang, or of its one pod.
    pub key: Key,
    pub pods: Vec<Name>,
    pub gpus: f64,
    pub queue: Option<Name>,
    pub priority: i32,
    /// Of its oldest pod.
    pub created: Time,
    pub reason: Reason,
}

/// Each pod's latest reason, and the number of its first decision.
type Reasons = FxHashMap<PodId, (usize, Reason)>;

/// The engine must have loaded a cluster and not yet been stepped. Pods that it does not decide come last.
pub fn jobs(mut engine: Engine, now: Time) -> Vec<WaitingJob> {
    engine.catch_up(now);
    let pending = pending(engine.snapshot());
    let (mut reasons, mut without_room) = (Reasons::default(), BTreeMap::new());
    for turn in 0..MAX_DECISIONS_PER_POD * pending.len() {
        let Some(id) = engine.next_in_line(now) else { break };
        let Some((job, decision)) = engine.decide(id, now) else { continue };
        let Some(reason) = Reason::of(&job, &decision, engine.config(), engine.snapshot(), now) else {
            continue;
        };
        let pods: Vec<_> = match &decision {
            Decision::Bind(plan) => plan.assignments.iter().map(|assignment| assignment.pod).collect(),
            _ => job.ids().collect(),
        };
        for &pod in &pods {
            reasons.entry(pod).or_insert((turn, reason.clone())).1 = reason.clone();
        }
        engine.carry_out(id, &job, decision, now);
        let first = pods.first().copied().unwrap_or(id);
        _ = if reason.lacks_room() { without_room.insert(first, job) } else { without_room.remove(&first) };
    }

    let (config, mut snapshot, mut scheduler) = engine.into_parts(now);
    let ahead = take_places(&pending, &mut snapshot);
    for job in without_room.into_values().filter(|_| !ahead.is_empty()) {
        let Some(pod) = job.ids().next().map(|id| &snapshot.pod(id).pod) else { continue };
        let (own, Some(profile)) = (pod.job_key(), config.profile(&pod.shape.scheduler_name)) else {
            continue;
        };
        let plan = scheduler.place_now(&job, job.policy(profile, now), &mut snapshot).unwrap_or_default();
        let others = plan.assignments.iter().filter_map(|it| ahead.get(&it.node)).flatten();
        wait_behind(&job, others.filter(|other| **other != own).collect(), &mut reasons);
    }
    let undecided = |pod: &Pod| Reason::of_undecided(pod, &config);
    group(&pending, &snapshot, |id| {
        reasons.remove(&id).unwrap_or_else(|| (usize::MAX, undecided(&snapshot.pod(id).pod)))
    })
}

/// For a reader who sees only some pods, and no nodes: what their schedulers have written on them, by priority and age.
pub fn as_reported(snapshot: &Snapshot) -> Vec<WaitingJob> {
    group(&pending(snapshot), snapshot, |id| (0, Reason::as_reported(&snapshot.pod(id).pod)))
}

fn pending(snapshot: &Snapshot) -> Vec<PodId> {
    let is_pending = |pod: &Pod| pod.node_name.is_none() && pod.deletion.is_none();
    snapshot.pods().filter(|(_, state)| is_pending(&state.pod)).map(|(id, _)| id).collect()
}

/// Takes the pending pods off the nodes that they are promised. Returns the jobs that each node was promised to.
fn take_places(pending: &[PodId], snapshot: &mut Snapshot) -> BTreeMap<NodeId, BTreeSet<Key>> {
    let mut promised = BTreeMap::<_, BTreeSet<_>>::new();
    for &id in pending {
        if let Some(node) = snapshot.set_place(id, Place::Nowhere).node() {
            promised.entry(node).or_default().insert(snapshot.pod(id).pod.job_key());
        }
    }
    promised
}

/// Notes that the job would fit, were its room not promised to these others.
fn wait_behind(job: &Job, others: BTreeSet<&Key>, reasons: &mut Reasons) {
    for id in job.ids() {
        reasons.entry(id).and_modify(|(_, reason)| reason.wait_behind(&others));
    }
}

fn group(
    pending: &[PodId],
    snapshot: &Snapshot,
    mut reason_of: impl FnMut(PodId) -> (usize, Reason),
) -> Vec<WaitingJob> {
    let mut pods: Vec<_> = pending.iter().map(|&id| (reason_of(id), &snapshot.pod(id).pod)).collect();
    pods.sort_by_key(|&((turn, _), pod)| (turn, std::cmp::Reverse(pod.priority()), pod.created, &pod.key));
    let (mut jobs, mut positions) = (Vec::new(), FxHashMap::default());
    for ((_, reason), pod) in pods {
        let position = *positions.entry((pod.job_key(), reason.clone())).or_insert_with(|| {
            let (key, queue) = (pod.job_key(), snapshot.queue_name(pod.shape.admitted_to()).cloned());
            let (priority, created) = (pod.priority(), pod.created);
            jobs.push(WaitingJob { key, pods: Vec::new(), gpus: 0.0, queue, priority, created, reason });
            jobs.len() - 1
        });
        let job = &mut jobs[position];
        job.pods.push(pod.key.name.clone());
        (job.gpus, job.created) = (job.gpus + snapshot.footprint(pod).gpus, job.created.min(pod.created));
    }
    jobs
}
