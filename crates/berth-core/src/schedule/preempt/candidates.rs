//! Turns pods into candidates, by working out what losing each would cost.

use rustc_hash::FxHashMap;

use super::{
    budgets::Allowances,
    candidate::{Candidate, Collateral, Location, Role},
    cost::{self, Tier, Work},
    reschedulable::Reschedulable,
};
use crate::{
    model::{Key, Pod, WorkloadRef},
    policy::{Eligibility, Ground, Policy},
    schedule::groups::{GroupTree, Surplus},
    snapshot::{PodId, Snapshot},
};

pub struct Candidates<'a> {
    snapshot: &'a Snapshot,
    policy: Policy<'a>,
    pub reschedulable: &'a mut Reschedulable,
    /// A gang has members on many nodes, and is priced once for them all.
    gangs: FxHashMap<Key, GangCandidates>,
    /// Counted when the first pod of a Job is priced.
    victims_by_job: Option<FxHashMap<Key, usize>>,
}

struct GangCandidates {
    /// Its groups, and how many running pods each has. `None` if it can spare no member.
    groups: Option<(GroupTree, Vec<usize>)>,
    /// `None` if some member may not be evicted.
    whole: Option<Candidate>,
    /// For a gang that the preemptor does not outrank as a whole, the work of the members that it does outrank.
    outranked_work: Option<Work>,
    /// For an advisory gang, the work of all its members. It is zero if one is leaving, and all restart anyway.
    restarted_work: Work,
}

impl<'a> Candidates<'a> {
    pub fn new(snapshot: &'a Snapshot, policy: Policy<'a>, reschedulable: &'a mut Reschedulable) -> Self {
        Self { snapshot, policy, reschedulable, gangs: FxHashMap::default(), victims_by_job: None }
    }

    /// The candidates that remove these pods, which are leaving or evictable.
    pub fn candidates(
        &mut self,
        pods: &[PodId],
        location_of: impl Fn(PodId) -> Location,
        allowances: &mut Allowances<'a>,
    ) -> Vec<Candidate> {
        let mut candidates: Vec<Candidate> = Vec::new();
        for &id in pods {
            let state = self.snapshot.pod(id);
            let location = location_of(id);
            let Some(alone) = self.candidate(id, allowances) else { continue };
            let Some(gang) = state.pod.gang_key().filter(|_| alone.role == Role::Alone) else {
                candidates.push(Candidate { location, ..alone });
                continue;
            };
            for candidate in self.of_member(alone, gang, allowances) {
                // Local pods come first, so a set of members is remote only if it has none here.
                let is_known =
                    |other: &Candidate| other.role == candidate.role && other.pods == candidate.pods;
                if candidate.pods == [id] || !candidates.iter().any(is_known) {
                    candidates.push(Candidate { location, ..candidate });
                }
            }
        }
        if let Some(reclaim) = self.policy.reclaim {
            for victim in
                candidates.iter_mut().filter(|it| it.evictions() > 0 && it.tier.ground > Ground::Guest)
            {
                victim.reclaimed = reclaim.reclaimed(&victim.pods, self.snapshot);
                victim.work = victim
                    .work
                    .saturating_mul(victim.reclaimed.as_ref().map_or(1, |it| reclaim.weight_of(it)));
            }
        }
        candidates
    }

    /// The ways to evict one member of a gang.
    fn of_member(
        &mut self,
        mut alone: Candidate,
        gang: Key,
        allowances: &mut Allowances<'a>,
    ) -> Vec<Candidate> {
        let (snapshot, id) = (self.snapshot, alone.pods[0]);
        let pod = &snapshot.pod(id).pod;
        let GangCandidates { groups, whole, outranked_work, restarted_work } =
            self.gang(&gang, pod, allowances);
        let surplus = groups
            .as_ref()
            .and_then(|(tree, counts)| tree.surplus_with(id, counts, |id| snapshot.is_running(id)));
        if is_advisory(pod) {
            let work = restarted_work.saturating_sub(alone.work);
            alone.collateral.extend(surplus.is_none().then_some(Collateral {
                of: gang,
                pods: 1,
                tolerated: 0,
                work,
            }));
            return vec![alone];
        }
        // The last member that a gang of one needs is like any other pod.
        if surplus.is_none()
            && snapshot.min_to_keep(pod) == Some(1)
            && snapshot.running_members(&gang).nth(1).is_none()
        {
            return vec![alone];
        }
        let mut candidates = Vec::from_iter(whole.clone());
        // The other members lose their work too, if the gang does not get this one back.
        if let Some(work) = *outranked_work {
            let (role, work) = (Role::Outranked(gang.clone()), work.max(alone.work).saturating_add(1));
            candidates.push(Candidate { role, work, ..alone });
        }
        if let Some(Surplus { pods, draws }) = surplus
            && let Some(spare) = self.together(pods, allowances)
        {
            let tier = Tier { is_needed: false, ..spare.tier };
            candidates.push(Candidate { role: Role::Surplus(gang, draws), tier, ..spare });
        }
        candidates
    }

    /// One pod, as if it had no gang. `None` if it has to stay.
    fn candidate(&mut self, id: PodId, allowances: &mut Allowances<'a>) -> Option<Candidate> {
        let state = self.snapshot.pod(id);
        match self.policy.eligibility_in(self.snapshot, state) {
            Eligibility::Stays | Eligibility::EvictableFrom(_) => None,
            Eligibility::Evictable => self.victim(id, allowances),
            Eligibility::LeavesIn(wait) => Some(Candidate {
                pods: vec![id],
                role: Role::Leaving,
                tier: Tier::of_leaving(state, &self.policy),
                // Only the wait is lost. One unit of work keeps a pod that is not needed out of the plan.
                work: 1,
                wait,
                daemons: 0,
                budgets: Vec::new(),
                location: Location::Local,
                reclaimed: None,
                collateral: Vec::new(),
            }),
        }
    }

    fn victim(&mut self, id: PodId, allowances: &mut Allowances<'a>) -> Option<Candidate> {
        let (snapshot, now) = (self.snapshot, self.policy.now);
        let state = snapshot.pod(id);
        let pod = &state.pod;
        let budgets = allowances.charged_for(pod);
        // The Eviction API refuses a pod that more than one budget selects.
        if self.policy.preemption().strict_budgets
            && !budgets.is_empty()
            && snapshot.budgets_of(pod).count() > 1
        {
            return None;
        }
        let unreschedulable = pod.is_daemon() || !self.reschedulable.has_room_elsewhere(state, snapshot);
        let work = cost::work_lost(state, unreschedulable, snapshot, now);
        Some(Candidate {
            pods: vec![id],
            role: Role::Alone,
            tier: Tier::of_victim(state, &self.policy),
            work,
            wait: self.policy.grace_period(pod),
            daemons: pod.is_daemon().into(),
            budgets,
            location: Location::Local,
            reclaimed: None,
            collateral: Vec::from_iter(self.failure_of_job(pod, work)),
        })
    }

    /// What is lost if the pod's Job fails. Its other pods are taken to have done as much `work` as this one.
    fn failure_of_job(&mut self, pod: &Pod, work: Work) -> Option<Collateral> {
        let (key, job) = self.snapshot.job_of(pod)?;
        let failures_left = job.failures_left?;
        let chosen = self.victims_by_job.get_or_insert_with(|| self.snapshot.victims_by_job());
        let tolerated = failures_left.checked_sub(chosen.get(&key).copied().unwrap_or(0))?;
        let each = work.saturating_add(cost::work(self.snapshot.footprint(pod).size(), cost::FAILED_JOB));
        let of = Key::new(key.namespace, WorkloadRef { kind: WorkloadRef::JOB, name: key.name }.gang_name());
        Some(Collateral {
            of,
            pods: 1,
            tolerated,
            work: each.saturating_mul(job.parallelism.max(1) as Work) - work,
        })
    }

    fn gang(&mut self, gang: &Key, member: &Pod, allowances: &mut Allowances<'a>) -> &GangCandidates {
        if !self.gangs.contains_key(gang) {
            let snapshot = self.snapshot;
            let tree =
                snapshot.is_elastic(member).then(|| GroupTree::declared(member, snapshot).ok()).flatten();
            let groups = tree.map(|tree| {
                let counts = tree.counts(|id| snapshot.is_running(id));
                (tree, counts)
            });
            let mut members: Vec<_> = self.policy.rank.staying_members(gang, snapshot).collect();
            members.sort_by_key(|&id| &snapshot.pod(id).pod.key);
            let is_intact = || snapshot.gang_members(gang).all(|id| snapshot.pod(id).leaves_by().is_none());
            let restarted = if is_advisory(member) && is_intact() { members.as_slice() } else { &[] };
            let works = restarted
                .iter()
                .map(|&id| cost::work_lost(snapshot.pod(id), false, snapshot, self.policy.now));
            let restarted_work = works.fold(0, Work::saturating_add);
            let whole = self
                .together(members, allowances)
                .map(|it| Candidate { role: Role::WholeGang(gang.clone()), ..it });
            let outranked_work = (!self.policy.has_ground_against_gang(gang, snapshot)).then(|| {
                let members = self.policy.rank.staying_members(gang, snapshot);
                let works = members.filter_map(|id| Some(self.candidate(id, allowances)?.work));
                works.fold(0, Work::saturating_add)
            });
            self.gangs.insert(gang.clone(), GangCandidates { groups, whole, outranked_work, restarted_work });
        }
        &self.gangs[gang]
    }

    /// `None` if one of the members may not be evicted.
    fn together(&mut self, members: Vec<PodId>, allowances: &mut Allowances<'a>) -> Option<Candidate> {
        let members: Vec<_> =
            members.into_iter().map(|id| self.candidate(id, allowances)).collect::<Option<_>>()?;
        members.into_iter().reduce(|mut whole, member| {
            whole.pods.extend(member.pods);
            whole.tier = whole.tier.max(member.tier);
            whole.work = whole.work.saturating_add(member.work);
            whole.wait = whole.wait.max(member.wait);
            whole.daemons += member.daemons;
            whole.budgets.extend(member.budgets);
            for loss in member.collateral {
                match whole.collateral.iter_mut().find(|known| known.of == loss.of) {
                    Some(known) => known.pods += loss.pods,
                    None => whole.collateral.push(loss),
                }
            }
            whole
        })
    }
}

fn is_advisory(pod: &Pod) -> bool {
    pod.gang.as_ref().is_some_and(|gang| gang.is_advisory)
}
