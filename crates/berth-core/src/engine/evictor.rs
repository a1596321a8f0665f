//! A victim, from the plan until it is terminating.
//!
//! A victim is marked in the snapshot at once, so that no other plan counts on its room too. It stays part of
//! its preemptor's plan until its eviction is sent, and that happens only at the [revision](Output::revision) at
//! which the plan was last checked. So a plan that has become needless or unfair evicts nobody more.

use std::{sync::Arc, time::Duration};

use rustc_hash::FxHashMap;

use super::{
    LATEST_LANDING,
    output::{Call, Output},
};
use crate::{
    Profile, Time,
    model::{CHECKPOINTED_AT, Checkpoint, Pod},
    policy::{Policy, Rank},
    protocol::{EngineEvent, Eviction, EvictionReason, Outcome},
    schedule::preempt::{Cost, Victim},
    snapshot::{PendingEviction, PodId, Snapshot},
};

/// How long a pod whose eviction keeps being refused is nobody's victim.
const LEFT_ALONE: Duration = Duration::from_secs(10);
/// A refused eviction is sent this often before another victim is chosen.
const TRIES: u32 = 3;

#[derive(Default)]
pub struct Evictor {
    /// By preemptor. Every member of a gang has one, with or without victims of its own.
    plans: FxHashMap<PodId, PlannedVictims>,
    /// By victim, the evictions that wait in the outbox.
    queued: FxHashMap<PodId, Request>,
    /// By victim, the evictions that got no answer. The watch will show whether they landed.
    unconfirmed: FxHashMap<PodId, Request>,
}

#[derive(Default)]
struct PlannedVictims {
    /// The victims whose evictions are yet to be sent.
    victims: Vec<Victim>,
    /// The revision at which the plan was checked. `None` while its evictions are blocked.
    checked: Option<u64>,
}

/// An eviction, with the pods that it concerns.
#[derive(Clone)]
pub struct Request {
    pub eviction: Eviction,
    pub victim: PodId,
    pub preemptor: PodId,
    /// The pods that are evicted together, the victim included. There are several if a gang is evicted whole.
    together: Arc<[PodId]>,
    /// The eviction of one of those pods has been sent.
    committed: bool,
    /// Until when an earlier try that got no answer could still land.
    in_doubt_until: Time,
}

impl Evictor {
    /// Marks a preemptor's victims, and blocks their evictions until [`queue`](Self::queue). Returns the
    /// preemptors of lower priority that had chosen any of the same victims.
    pub fn plan(
        &mut self,
        preemptor: PodId,
        policy: Policy,
        victims: &[Victim],
        snapshot: &mut Snapshot,
    ) -> Vec<PodId> {
        let mut outbid = Vec::new();
        for &id in victims.iter().flat_map(|victim| &victim.pods) {
            outbid.extend(snapshot.planned_by(id));
            let gone_by = policy.now + policy.grace_period(&snapshot.pod(id).pod);
            mark(id, Some((preemptor, policy.rank)), gone_by, snapshot);
        }
        self.plans.insert(preemptor, PlannedVictims { victims: victims.to_vec(), checked: None });
        outbid
    }

    /// The victims in a pod's plan that are yet to be evicted.
    pub fn victims_of(&self, preemptor: PodId) -> &[Victim] {
        self.plans.get(&preemptor).map_or(&[], |plan| &plan.victims)
    }

    pub fn has_plan(&self, preemptor: PodId) -> bool {
        self.plans.contains_key(&preemptor)
    }

    /// Whether the pod's plan is waiting for a nomination, a fence or a back-off.
    pub fn is_blocked(&self, preemptor: PodId) -> bool {
        self.plans.get(&preemptor).is_some_and(|plan| plan.checked.is_none())
    }

    /// Queues the evictions of one victim. The members of a partial gang are in no plan.
    pub fn queue(
        &mut self,
        victim: &Victim,
        preemptor: PodId,
        Terms { reason, within_budget, max_grace_period }: Terms,
        snapshot: &mut Snapshot,
        out: &mut Output,
        now: Time,
    ) {
        let together: Arc<[PodId]> = victim.pods.as_slice().into();
        let grace_of = |pod: &Pod| max_grace_period.map_or(pod.grace_period, |max| max.min(pod.grace_period));
        if reason == EvictionReason::PartialGang {
            victim
                .pods
                .iter()
                .for_each(|&id| mark(id, None, now + grace_of(&snapshot.pod(id).pod), snapshot));
        }
        let has_job = victim.pods.iter().any(|&id| snapshot.job_of(&snapshot.pod(id).pod).is_some());
        let victims_by_job = if has_job { snapshot.victims_by_job() } else { FxHashMap::default() };
        for (index, &id) in victim.pods.iter().enumerate() {
            let (state, preempting) = (snapshot.pod(id), &snapshot.pod(preemptor).pod);
            let Some(node) = state.place.resident_on() else { continue };
            let grace_period = grace_of(&state.pod);
            let unreadable = (state.pod.checkpoint == Checkpoint::Unreadable)
                .then(|| format!("its annotation {CHECKPOINTED_AT} is no RFC 3339 time"));
            let notes = snapshot.job_failure(&state.pod, &victims_by_job).into_iter().chain(unreadable);
            let eviction = Eviction {
                victim: (&state.pod).into(),
                preemptor: preempting.into(),
                node: snapshot.node(node).node.name.clone(),
                queue: snapshot.queue_name(state.pod.shape.queue).cloned(),
                // An eviction that is sent again has its notes already.
                why: notes.fold(victim.why.clone(), |why, note| {
                    if why.contains(&note) { why } else { format!("{why}; {note}").into() }
                }),
                grace_period,
                is_grace_capped: grace_period < state.pod.grace_period,
                within_budget,
                breaks_budget: index < victim.cost.violations,
                reason,
                footprint: snapshot.footprint(&state.pod),
                unsaved: state.pod.unsaved_time(now),
            };
            out.calls.push(Call::Evict(id), &state.pod.key.namespace, preempting.priority());
            let (together, committed) = (together.clone(), victim.committed);
            let in_doubt_until = Time::default();
            let request = Request { eviction, victim: id, preemptor, together, committed, in_doubt_until };
            self.queued.insert(id, request);
        }
    }

    /// Lets the queued evictions of a plan be sent, for as long as the revision stays.
    pub fn approve(&mut self, preemptor: PodId, revision: u64) {
        self.plans.entry(preemptor).and_modify(|plan| plan.checked = Some(revision));
    }

    /// Takes back the victims that a pod has not evicted yet, and that no other has taken over.
    pub fn cancel_plan(&mut self, preemptor: PodId, snapshot: &mut Snapshot) -> Vec<Victim> {
        let victims = self.plans.remove(&preemptor).map(|plan| plan.victims).unwrap_or_default();
        for &id in victims.iter().flat_map(|victim| &victim.pods) {
            if snapshot.planned_by(id) == Some(preemptor) {
                snapshot.set_eviction(id, None);
                self.queued.remove(&id);
            }
        }
        victims
    }

    /// The preemptor whose plan must be checked again before this victim's eviction is sent.
    pub fn outdated_plan(&self, victim: PodId, snapshot: &Snapshot, revision: u64) -> Option<PodId> {
        let preemptor = self.queued.get(&victim).and(snapshot.planned_by(victim))?;
        self.plans.get(&preemptor)?.checked.is_some_and(|checked| checked != revision).then_some(preemptor)
    }

    /// The eviction for a [`Call::Evict`] whose plan is not outdated. `None` if it is no longer wanted.
    pub fn take(&mut self, victim: PodId, snapshot: &mut Snapshot, now: Time) -> Option<Request> {
        let mut request = self.queued.get(&victim)?.clone();
        let is_running = snapshot.get_pod(victim).is_some_and(|it| {
            it.eviction.is_some() && it.pod.deletion.is_none() && it.place.resident_on().is_some()
        });
        let is_wanted = match snapshot.planned_by(victim) {
            _ if !is_running => false,
            Some(preemptor) => preemptor == request.preemptor && !self.is_blocked(preemptor),
            None => self.gang_must_go(&request, snapshot),
        };
        self.queued.remove(&victim);
        if !is_wanted {
            if is_running && snapshot.planned_by(victim).is_none() {
                snapshot.set_eviction(victim, None);
            }
            return None;
        }
        if snapshot.planned_by(victim).is_some() || !request.committed {
            self.commit(&request, snapshot, now);
        }
        mark(victim, None, now + request.eviction.grace_period, snapshot);
        request.in_doubt_until =
            self.unconfirmed.remove(&victim).map(|it| it.in_doubt_until).unwrap_or_default();
        request.eviction.unsaved = snapshot.pod(victim).pod.unsaved_time(now);
        Some(request)
    }

    /// Takes a victim out of its plan. Once one member of a whole gang goes, the rest can no longer be spared.
    fn commit(&mut self, request: &Request, snapshot: &mut Snapshot, now: Time) {
        if let Some(plan) = self.plans.get_mut(&request.preemptor) {
            plan.victims.retain(|victim| !victim.pods.contains(&request.victim));
        }
        for &id in request.together.iter() {
            if let Some(other) = self.queued.get_mut(&id) {
                other.committed = true;
                mark(id, None, now + other.eviction.grace_period, snapshot);
            }
        }
    }

    /// For an eviction that is in no plan: whether its room is still awaited, or its gang still cannot run.
    fn gang_must_go(&self, request: &Request, snapshot: &Snapshot) -> bool {
        let preemptor = snapshot.get_pod(request.preemptor).filter(|state| state.pod.node_name.is_none());
        if request.eviction.reason != EvictionReason::PartialGang
            && preemptor.is_some_and(|state| state.place.nominated_to().is_some())
        {
            return true;
        }
        let pod = &snapshot.pod(request.victim).pod;
        let Some((gang, min)) = pod.gang_key().zip(snapshot.min_members(pod).ok()) else { return false };
        let min = if snapshot.min_to_keep(pod).is_none() && request.committed { usize::MAX } else { min };
        let could_stay = |id: &PodId| {
            let state = snapshot.pod(*id);
            state.place.resident_on().is_some()
                && state.pod.deletion.is_none()
                && (state.eviction.is_none() || self.queued.contains_key(id))
        };
        let members =
            snapshot.gang_members(&gang).filter(could_stay).count() + snapshot.finished_members(&gang);
        members < min && (request.committed || preemptor.is_some())
    }

    /// Takes in how an eviction has ended.
    pub fn ended(
        &mut self,
        request: &mut Request,
        outcome: Outcome,
        snapshot: &Snapshot,
        out: &mut Output,
        now: Time,
    ) -> Ending {
        let staying = snapshot.get_pod(request.victim).filter(|state| state.pod.deletion.is_none());
        if let Outcome::Unknown(_) = outcome {
            request.in_doubt_until = now + LATEST_LANDING;
        }
        let in_doubt = now < request.in_doubt_until;
        if outcome == Outcome::Done || (in_doubt && staying.is_none()) {
            out.emit(EngineEvent::Evicted(Box::new(request.eviction.clone())));
            return Ending::Evicted;
        }
        if in_doubt {
            self.unconfirmed.insert(request.victim, request.clone());
        }
        let refused = matches!(outcome, Outcome::Refused(_));
        // A conflict is no error: it means that the name now belongs to another pod.
        let Some(error) = outcome.into_error() else { return Ending::Moot };
        out.emit(EngineEvent::Failed { pod: request.eviction.victim.clone(), write: "evict", error });
        match staying {
            Some(state) if state.eviction.is_some() => Ending::Failed { refused },
            _ => Ending::Moot,
        }
    }

    /// The watch shows a pod terminating or gone. Returns its eviction, if the reply to that was lost.
    pub fn victim_left(&mut self, victim: PodId, out: &mut Output, now: Time) -> Option<Request> {
        self.queued.remove(&victim);
        out.calls.remove(&Call::Evict(victim));
        let request = self.unconfirmed.remove(&victim).filter(|request| now < request.in_doubt_until)?;
        out.emit(EngineEvent::Evicted(Box::new(request.eviction.clone())));
        Some(request)
    }

    /// Puts the victim of a failed eviction back in its plan, which is blocked until it is checked again, or else
    /// spares it. `failures` counts the preemptor's failed writes, and is `None` if it no longer waits.
    pub fn retry_or_spare(
        &mut self,
        request: Request,
        refused: bool,
        failures: Option<u32>,
        snapshot: &mut Snapshot,
        now: Time,
    ) {
        let Request { eviction, victim, preemptor, together, committed, .. } = request;
        // Choosing another victim now could end with two evicted, or waste those that have gone.
        let keeps_victim = failures.is_some_and(|failures| !refused || failures < TRIES);
        if !keeps_victim || eviction.reason == EvictionReason::PartialGang {
            if refused {
                snapshot.leave_alone(victim, now + LEFT_ALONE);
            }
            return snapshot.set_eviction(victim, None);
        }
        let rank = Rank::of(&snapshot.pod(preemptor).pod.shape);
        mark(victim, Some((preemptor, rank)), now + eviction.grace_period, snapshot);
        let plan = self.plans.entry(preemptor).or_default();
        plan.checked = None;
        plan.victims.push(Victim {
            pods: vec![victim],
            why: eviction.why,
            reason: eviction.reason,
            destination: None,
            cost: Cost::of_violations(eviction.breaks_budget.into()),
            committed: committed || together.len() > 1,
            reclaimed: None,
        });
    }
}

/// How the evictions of a victim are made.
#[derive(Clone, Copy)]
pub struct Terms {
    pub reason: EvictionReason,
    /// Go through the Eviction API, which enforces disruption budgets.
    pub within_budget: bool,
    pub max_grace_period: Option<Duration>,
}

impl Terms {
    pub fn new(reason: EvictionReason, Profile { preemption, .. }: &Profile) -> Self {
        Self {
            reason,
            within_budget: preemption.strict_budgets || reason == EvictionReason::Consolidation,
            max_grace_period: preemption.max_grace_period,
        }
    }
}

#[derive(Debug, PartialEq)]
pub enum Ending {
    /// The eviction has landed.
    Evicted,
    /// The victim is leaving anyway, or is no victim any more.
    Moot,
    /// Only a refusal is a reason to choose another victim.
    Failed { refused: bool },
}

/// Marks a pod as about to leave. `planned_by` is its preemptor and that one's rank, while it can be spared.
pub fn mark(victim: PodId, planned_by: Option<(PodId, Rank)>, gone_by: Time, snapshot: &mut Snapshot) {
    snapshot.set_eviction(victim, Some(PendingEviction { gone_by, planned_by }));
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        fixtures::*,
        model::{Gang, MinMembers},
        snapshot::Place,
    };

    struct Fixture {
        evictor: Evictor,
        snapshot: Snapshot,
        out: Output,
        preemptor: PodId,
        victims: [PodId; 2],
    }

    /// An approved plan to evict two pods: each by itself, or as a gang that has this minimum.
    fn approved(gang_minimum: Option<usize>) -> Fixture {
        let (mut evictor, mut out, mut snapshot) = (Evictor::default(), Output::default(), one_node(4));
        let gang = gang_minimum.map(|min| Box::new(Gang::new("g", MinMembers::Stated(min))));
        let victims = ["x", "y"]
            .map(|name| add(&mut snapshot, Pod { gang: gang.clone(), ..pod(name, 2) }, Place::Bound(NODE)));
        let preemptor = add(&mut snapshot, pod("p", 4), Place::Nominated(NODE));
        let victim = |pods: &[PodId]| Victim { pods: pods.into(), ..Victim::default() };
        let plan: Vec<_> = victims.chunks(if gang.is_some() { 2 } else { 1 }).map(victim).collect();
        let profile = Profile::named("berth");
        let policy = Policy::new(&profile, Rank::default(), None, at(0));
        evictor.plan(preemptor, policy, &plan, &mut snapshot);
        let terms = Terms::new(EvictionReason::Preemption, &profile);
        for victim in &plan {
            evictor.queue(victim, preemptor, terms, &mut snapshot, &mut out, at(0));
        }
        evictor.approve(preemptor, 0);
        Fixture { evictor, snapshot, out, preemptor, victims }
    }

    impl Fixture {
        fn take(&mut self, index: usize) -> Option<Request> {
            self.evictor.take(self.victims[index], &mut self.snapshot, at(0))
        }

        fn delete_preemptor(&mut self) {
            self.evictor.cancel_plan(self.preemptor, &mut self.snapshot);
            self.snapshot.remove_pod(self.preemptor);
        }
    }

    #[test]
    fn a_plan_is_outdated_by_any_later_revision() {
        let it = approved(None);
        let outdated = |revision| it.evictor.outdated_plan(it.victims[0], &it.snapshot, revision);
        assert_eq!((outdated(0), outdated(1)), (None, Some(it.preemptor)));
    }

    #[test]
    fn a_deleted_preemptor_evicts_nobody_more() {
        let mut it = approved(None);
        assert!(it.take(0).is_some());
        it.delete_preemptor();
        assert!(it.take(1).is_none() && it.snapshot.pod(it.victims[1]).eviction.is_none());
    }

    #[test]
    fn a_gang_that_has_begun_to_go_goes_whole_unless_it_can_still_run() {
        for (minimum, goes) in [(2, true), (1, false)] {
            let mut it = approved(Some(minimum));
            it.take(0).unwrap();
            it.delete_preemptor();
            assert_eq!(it.take(1).is_some(), goes);
            assert_eq!(it.snapshot.pod(it.victims[1]).eviction.is_some(), goes);
        }
    }

    #[test]
    fn a_victim_is_spared_only_after_three_refusals_or_when_its_preemptor_has_gone() {
        for (refused, failures, stays_victim) in
            [(true, Some(2), true), (true, Some(3), false), (false, Some(3), true), (false, None, false)]
        {
            let mut it = approved(None);
            let request = it.take(0).unwrap();
            it.evictor.retry_or_spare(request, refused, failures, &mut it.snapshot, at(0));
            assert_eq!(it.snapshot.pod(it.victims[0]).eviction.is_some(), stays_victim);
            assert_eq!(it.evictor.is_blocked(it.preemptor), stays_victim);
        }
    }

    #[test]
    fn an_eviction_with_no_answer_is_reported_once_when_the_watch_shows_it() {
        let mut it = approved(None);
        let (mut request, unknown) = (it.take(0).unwrap(), Outcome::Unknown("timed out".into()));
        let ending = it.evictor.ended(&mut request, unknown, &it.snapshot, &mut it.out, at(0));
        assert_eq!(ending, Ending::Failed { refused: false });
        let mut left = || it.evictor.victim_left(it.victims[0], &mut it.out, at(1)).is_some();
        assert_eq!([left(), left()], [true, false]);
        assert_eq!(it.out.events.iter().filter(|event| matches!(event, EngineEvent::Evicted(_))).count(), 1);
    }
}
