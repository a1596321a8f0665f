//! Turns pods into candidates, by working out what losing each would cost.

use rustc_hash::FxHashMap;

use super::{
    budgets::Allowances,
    candidate::{Candidate, Role},
    cost::{self, Tier, Work},
    reschedulable::Reschedulable,
};
use crate::{
    model::{Key, Pod},
    policy::{Eligibility, Policy},
    snapshot::{NodeId, PodId, Snapshot},
};

pub struct Candidates<'a> {
    snapshot: &'a Snapshot,
    policy: Policy<'a>,
    pub reschedulable: &'a mut Reschedulable,
    /// A gang has members on many nodes, and is priced once for them all.
    gangs: FxHashMap<Key, GangCandidates>,
}

struct GangCandidates {
    /// How many members it has above its minimum.
    spare: usize,
    /// `None` if some member may not be evicted.
    whole: Option<Candidate>,
    /// For a gang that the preemptor does not outrank as a whole, the work of the members that it does outrank.
    outranked_work: Option<Work>,
}

impl<'a> Candidates<'a> {
    pub fn new(snapshot: &'a Snapshot, policy: Policy<'a>, reschedulable: &'a mut Reschedulable) -> Self {
        Self { snapshot, policy, reschedulable, gangs: FxHashMap::default() }
    }

    /// The candidates that remove these pods, which are leaving or evictable, for a preemptor on `node`.
    pub fn candidates(
        &mut self,
        pods: &[PodId],
        node: NodeId,
        allowances: &mut Allowances<'a>,
    ) -> Vec<Candidate> {
        let mut candidates: Vec<Candidate> = Vec::new();
        for &id in pods {
            let state = self.snapshot.pod(id);
            let remote = state.place.node() != Some(node);
            let Some(alone) = self.candidate(id, allowances) else { continue };
            let needs_its_gang =
                alone.role == Role::Alone && self.snapshot.min_to_keep(&state.pod) != Some(1);
            let (Some(gang), true) = (state.pod.gang_key(), needs_its_gang) else {
                candidates.push(Candidate { remote, ..alone });
                continue;
            };
            let GangCandidates { spare, whole, outranked_work } = self.gang(&gang, &state.pod, allowances);
            // The other members lose their work too, if the gang does not get this one back.
            if let Some(work) = *outranked_work {
                let (role, work) = (Role::Outranked(gang.clone()), work.max(alone.work).saturating_add(1));
                candidates.push(Candidate { remote, role, work, ..alone.clone() });
            }
            if *spare > 0 {
                candidates.push(Candidate { remote, role: Role::Surplus(gang, *spare), ..alone });
            }
            // Local pods come first, so a gang is remote only if it has no member here.
            let whole =
                whole.as_ref().filter(|whole| candidates.iter().all(|other| other.role != whole.role));
            candidates.extend(whole.map(|whole| Candidate { remote, ..whole.clone() }));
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
                tier: Tier::of_leaving(&state.pod),
                // Only the wait is lost. One unit of work keeps a pod that is not needed out of the plan.
                work: 1,
                wait,
                daemons: 0,
                budgets: Vec::new(),
                remote: false,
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
        Some(Candidate {
            pods: vec![id],
            role: Role::Alone,
            tier: Tier::of_victim(pod, now),
            work: cost::work_lost(pod, unreschedulable, snapshot, now),
            wait: self.policy.grace_period(pod),
            daemons: pod.is_daemon().into(),
            budgets,
            remote: false,
        })
    }

    fn gang(&mut self, gang: &Key, member: &Pod, allowances: &mut Allowances<'a>) -> &GangCandidates {
        if !self.gangs.contains_key(gang) {
            let snapshot = self.snapshot;
            let active = snapshot.started_members(gang);
            let spare = snapshot.min_to_keep(member).map_or(0, |min| active.saturating_sub(min));
            let whole = self.whole(gang, allowances);
            let outranked_work = (!self.policy.rank.outranks_gang(gang, snapshot)).then(|| {
                let members = self.policy.rank.staying_members(gang, snapshot);
                let works = members.filter_map(|id| Some(self.candidate(id, allowances)?.work));
                works.fold(0, Work::saturating_add)
            });
            self.gangs.insert(gang.clone(), GangCandidates { spare, whole, outranked_work });
        }
        &self.gangs[gang]
    }

    fn whole(&mut self, gang: &Key, allowances: &mut Allowances<'a>) -> Option<Candidate> {
        let snapshot = self.snapshot;
        let mut members: Vec<_> = self.policy.rank.staying_members(gang, snapshot).collect();
        members.sort_by_key(|&id| &snapshot.pod(id).pod.key);
        let members: Vec<_> =
            members.into_iter().map(|id| self.candidate(id, allowances)).collect::<Option<_>>()?;
        let whole = members.into_iter().reduce(|mut whole, member| {
            whole.pods.extend(member.pods);
            whole.tier = whole.tier.max(member.tier);
            whole.work = whole.work.saturating_add(member.work);
            whole.wait = whole.wait.max(member.wait);
            whole.daemons += member.daemons;
            whole.budgets.extend(member.budgets);
            whole
        })?;
        Some(Candidate { role: Role::WholeGang(gang.clone()), ..whole })
    }
}
