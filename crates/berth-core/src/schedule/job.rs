//! The pods that are decided together. A lone pod is a job of one.

use std::cmp::Reverse;

use super::{
    groups::{GroupTree, ROOT},
    preempt::Victim,
    preemption_limits::{AbandonedPlans, LostNominations},
    prospect::ReservationHistory,
};
use crate::{
    Time,
    config::Profile,
    model::{Amount, Key, Minimums, Pod},
    policy::{Policy, Rank},
    snapshot::{Place, PodId, Snapshot},
};

#[derive(Default)]
pub struct Job {
    /// The highest rank first, and then the hardest to place.
    pub tasks: Vec<Task>,
    /// How many of them at least must get a node for any to get one.
    pub needed: usize,
    /// The highest rank whose tasks and those above can make the minimum. Spare members below do not lower it.
    pub rank: Rank,
    /// `None` for a pod that starts by itself, as does a member of a gang that has its minimum already.
    pub gang: Option<Key>,
    /// The job is complete when the root has its minimum. `None` if any node will do for its one pod.
    pub(super) groups: Option<GroupTree>,
    /// Its gang runs without it.
    pub is_surplus: bool,
    /// The gang of its pods in any case. They never evict its members.
    own_gang: Option<Key>,
    /// Why its gang cannot be tried yet.
    pub incomplete: Option<String>,
}

/// A pod that waits for a node.
pub struct Task {
    pub id: PodId,
    /// Where it is nominated or has reserved room.
    pub before: Place,
    /// The victims that were chosen for it earlier, and are not evicted yet.
    pub planned: Vec<Victim>,
    pub history: History,
}

/// What a pod's earlier attempts leave to its next one.
#[derive(Clone, Copy, Default)]
pub struct History {
    /// When it first found no room.
    pub waiting_since: Option<Time>,
    /// When the last pod that it has waited for was due to be gone.
    pub room_due: Time,
    /// Another scheduler has given room that it could have used to a pod that should have come after it.
    pub overtaken: bool,
    /// How many of its attempts in a row have used up their budget of work.
    pub over_budget: u32,
    pub lost_nominations: LostNominations,
    pub abandoned_plans: AbandonedPlans,
    pub reservation: ReservationHistory,
}

impl Job {
    /// The job that a waiting pod belongs to. `is_waiting` tells which other pods may be decided along with it.
    pub fn of(
        id: PodId,
        snapshot: &Snapshot,
        is_waiting: impl Fn(PodId) -> bool,
        task: impl Fn(PodId) -> Task,
    ) -> Self {
        let pod = &snapshot.pod(id).pod;
        let mut job = Self { needed: 1, own_gang: pod.gang_key(), ..Self::default() };
        let mut ids = vec![id];
        if let Some(gang) = pod.gang_key() {
            ids = job.gather(id, &gang, snapshot, &is_waiting).unwrap_or_else(|problem| {
                job.incomplete = Some(problem);
                // The other members have been told already, unless they still claim a node.
                let is_fellow =
                    |&other: &PodId| other != id && snapshot.pod(other).pod.gang_key() == job.own_gang;
                snapshot.nominees().filter(|it| is_fellow(it) && is_waiting(*it)).chain([id]).collect()
            });
            sort_hardest_first(&mut ids, snapshot);
            if job.incomplete.is_none()
                && ids.iter().any(|&id| snapshot.pod(id).pod.shape.queue != pod.shape.queue)
            {
                job.incomplete = Some(format!("the members of gang {gang} are in different queues"));
            }
        }
        job.rank = job.rank_of_minimum(&ids, snapshot);
        Self { tasks: ids.into_iter().map(task).collect(), ..job }
    }

    /// Finds the members that start along with this one, or why they cannot yet.
    fn gather(
        &mut self,
        id: PodId,
        gang: &Key,
        snapshot: &Snapshot,
        is_waiting: impl Fn(PodId) -> bool,
    ) -> Result<Vec<PodId>, String> {
        let pod = &snapshot.pod(id).pod;
        let (min, is_advisory) = (snapshot.min_members(pod)?, pod.gang.iter().any(|it| it.is_advisory));
        if let Some(unsupported) = snapshot.pod_group_of(pod).and_then(|group| group.unsupported) {
            return Err(unsupported.message(&format!(" of PodGroup {gang}")));
        }
        // While a gang is being created, its members need no counting one by one.
        if snapshot.gang_size(gang) < min {
            return Err(too_few(gang, min, pod, snapshot));
        }
        if snapshot.is_plain_gang(pod) {
            let wanted = min.saturating_sub(snapshot.finished_members(gang));
            self.is_surplus = !is_advisory && snapshot.running_members(gang).take(wanted).count() == wanted;
            if self.is_surplus || min == 1 {
                return Ok(vec![id]);
            }
        }
        let mut tree = match is_advisory {
            true => GroupTree::flat(gang, Minimums::of_members(1), snapshot),
            false => GroupTree::declared(pod, snapshot)?,
        };
        tree.add_levels(pod, snapshot)?;
        let running = tree.counts(|id| snapshot.is_running(id));
        self.is_surplus = !is_advisory && tree.is_met(ROOT, &running);
        if tree.group_of(id).is_none() {
            let waits = || format!("the pod submits a job to gang {gang}, and waits for that to start");
            return (self.is_surplus || is_advisory).then(|| vec![id]).ok_or_else(waits);
        }
        let Some(starting) = tree.groups_of(id).filter(|&group| !tree.is_met(group, &running)).last() else {
            tree.groups[ROOT].minimums.members = running[ROOT] + 1;
            self.groups = Some(tree);
            return Ok(vec![id]);
        };
        tree.require(starting);
        let ids: Vec<_> = tree.groups[starting].pods.iter().copied().filter(|&id| is_waiting(id)).collect();
        let possible = tree.counts(|id| snapshot.is_running(id) || is_waiting(id));
        if !tree.is_met(ROOT, &possible) {
            let is_gated = |id| snapshot.pod(id).pod.gated;
            if tree.is_met(ROOT, &tree.counts(|id| snapshot.is_running(id) || is_waiting(id) || is_gated(id)))
            {
                return Err(gated_members(gang, snapshot));
            }
            let is_short = |&group: &usize| !tree.groups[group].is_optional && !tree.is_met(group, &possible);
            let mut short = (1..tree.groups.len()).rev().filter(is_short).map(|group| &tree.groups[group]);
            return Err(match short.find(|group| !group.name.is_empty()) {
                Some(group) => {
                    format!("gang {gang} waits for more pods of its sub-group {} to be created", group.name)
                }
                None => too_few(gang, min, pod, snapshot),
            });
        }
        if running[ROOT] == 0 {
            let minimums = &mut tree.groups[ROOT].minimums;
            minimums.members = minimums.members.max(enough_for_min_resources(pod, &ids, snapshot));
        }
        self.needed = tree.lacking(ROOT, &|group| running[group]);
        (self.gang, self.groups) = (Some(gang.clone()), Some(tree));
        Ok(ids)
    }

    /// The `ids` are sorted by rank.
    fn rank_of_minimum(&self, ids: &[PodId], snapshot: &Snapshot) -> Rank {
        let rank = |id: PodId| Rank::of(&snapshot.pod(id).pod.shape);
        let (Some(tree), [_, _, ..]) = (&self.groups, ids) else {
            return ids.first().map(|&id| rank(id)).unwrap_or_default();
        };
        let mut counts = tree.counts(|id| snapshot.is_running(id));
        let enough = ids.chunk_by(|&a, &b| rank(a) == rank(b)).find(|equals| {
            equals.iter().flat_map(|&id| tree.groups_of(id)).for_each(|group| counts[group] += 1);
            tree.is_met(ROOT, &counts)
        });
        enough.map(|equals| rank(equals[0])).unwrap_or_default()
    }

    pub fn ids(&self) -> impl Iterator<Item = PodId> {
        self.tasks.iter().map(|task| task.id)
    }

    pub fn policy<'a>(&'a self, profile: &'a Profile, now: Time) -> Policy<'a> {
        Policy::new(profile, self.rank, self.own_gang.as_ref(), now)
    }

    /// The tasks that would make the job's minimum, taken in their order: first for its sub-groups, and then for itself.
    pub fn needed_tasks(&self, snapshot: &Snapshot) -> Vec<PodId> {
        let Some(tree) = self.groups.as_ref().filter(|_| self.needed < self.tasks.len()) else {
            return self.ids().collect();
        };
        let (mut counts, mut needed, mut spare) =
            (tree.counts(|id| snapshot.is_running(id)), Vec::new(), Vec::new());
        for id in self.ids() {
            let is_required = tree.groups_of(id).all(|group| !tree.groups[group].is_optional);
            if is_required && tree.groups_of(id).any(|group| group != ROOT && !tree.is_met(group, &counts)) {
                tree.groups_of(id).for_each(|group| counts[group] += 1);
                needed.push(id);
            } else {
                spare.push(id);
            }
        }
        needed.extend(spare.into_iter().take(self.needed.saturating_sub(needed.len())));
        needed
    }

    /// Whether its tasks are all alike and ask nothing of each other, so that what holds for one holds for all.
    pub(super) fn is_of_replicas(&self, snapshot: &Snapshot) -> bool {
        let pods = || self.ids().map(|id| &snapshot.pod(id).pod);
        self.groups.iter().all(|tree| matches!(&tree.groups[..], [root] if root.required.is_none()))
            && pods().zip(pods().skip(1)).all(|(pod, next)| pod.is_replica_of(next))
            && pods().take(1).all(|pod| pod.relations.is_empty())
    }
}

fn too_few(gang: &Key, min: usize, pod: &Pod, snapshot: &Snapshot) -> String {
    let waits = format!("gang {gang} needs {min} members, and waits for the rest to be created");
    // A Job that has all its pods makes no more. Listing the Jobs would be slow while a large gang is being created.
    let size = snapshot.gang_size(gang);
    if snapshot.job_of(pod).is_none_or(|(_, job)| job.parallelism > size) || size >= min || size > 256 {
        return waits;
    }
    let jobs = snapshot.count_by_job(snapshot.gang_members(gang));
    let is_full =
        |id| snapshot.job_of(&snapshot.pod(id).pod).is_some_and(|(key, job)| jobs[&key] >= job.parallelism);
    if !snapshot.gang_members(gang).all(is_full) {
        return waits;
    }
    format!(
        "{waits}. Its Jobs have all their pods: if the rest come only once these have run, the gang can never be \
         complete, and each stage needs a gang of its own"
    )
}

fn gated_members(gang: &Key, snapshot: &Snapshot) -> String {
    let members = snapshot.gang_members(gang).map(|id| &snapshot.pod(id).pod);
    let first = members.filter(|pod| pod.gated).map(|pod| pod.key.name.as_str()).min().unwrap_or_default();
    format!("gang {gang} waits for members that are gated, such as {first}, to lose their scheduling gates")
}

/// How many of these members, the largest first, request the gang's `minResources`. All, if that takes more pods.
fn enough_for_min_resources(member: &Pod, ids: &[PodId], snapshot: &Snapshot) -> usize {
    let enough_for = |(resource, mut missing): (&str, Amount)| {
        let mut requests: Vec<_> =
            ids.iter().map(|&id| snapshot.pod(id).pod.shape.requests.get(resource)).collect();
        requests.sort_unstable_by_key(|&request| Reverse(request));
        let is_needed = |request: &Amount| {
            missing -= request;
            *request > 0 && missing + request > 0
        };
        requests.into_iter().take_while(is_needed).count()
    };
    snapshot.min_resources(member).iter().map(enough_for).max().unwrap_or(0)
}

/// Small and unconstrained pods fit in more places, so they can go last.
fn sort_hardest_first(ids: &mut [PodId], snapshot: &Snapshot) {
    ids.sort_by_cached_key(|&id| {
        let (state, shape) = (snapshot.pod(id), &snapshot.pod(id).pod.shape);
        let is_unconstrained = shape.node_selector.is_empty() && shape.required_node_affinity.is_none();
        let size = (1000.0 * snapshot.footprint(&state.pod).size()) as u64;
        let index = state.pod.gang.as_ref().and_then(|gang| gang.index);
        (Reverse(shape.priority), is_unconstrained, Reverse(size), index, &state.pod.key)
    });
}

impl Task {
    /// Whether it has no node of its own to try, and asks for just what the other pod does.
    pub(super) fn is_like(&self, other: PodId, snapshot: &Snapshot) -> bool {
        self.before == Place::Nowhere && snapshot.pod(self.id).pod.is_replica_of(&snapshot.pod(other).pod)
    }

    /// When it first found no room, given that it has found none now. Its condition remembers across a restart.
    pub fn waiting_since(&self, snapshot: &Snapshot, now: Time) -> Time {
        let pod = &snapshot.pod(self.id).pod;
        let stored = if pod.is_unschedulable() { pod.unscheduled_since } else { None };
        self.history.waiting_since.unwrap_or(stored.map_or(now, |since| since.min(now)))
    }
}
