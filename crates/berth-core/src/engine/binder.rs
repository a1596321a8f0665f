//! A bind, from the decision until the watch shows it.
//!
//! ```text
//! Waiting ──── checked ───► Queued ─── sent ───► Sent ─── accepted ───► Accepted
//!  ▲  ▲                       │                   │
//!  │  └─ checked again, and ──┘                   │
//!  │     no longer ready                          │
//!  └──────────────── the outcome is unknown ──────┘
//! ```
//!
//! The pod is assumed on its node all that time. It waits for its volumes and devices, for contested room,
//! and for the pods that are bound along with it. If a reply is lost, the bind may land at any moment, so the
//! room is kept and the same bind is sent again: that is harmless, and gets a definite answer.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use rustc_hash::FxHashMap;

use super::{
    output::{Call, Output, Timer},
    pending::Pending,
    unconfirmed_writes::{LATEST_LANDING, UnconfirmedWrites},
};
use crate::{
    Time,
    model::{
        Name, Pod,
        devices::{ClaimEdit, ClaimWrite},
    },
    plugins::filter::{self, NodeView, PreparedFilters},
    policy::Rank,
    protocol::{EngineEvent, Outcome, Write},
    schedule::{Assignment, Job, Plan},
    snapshot::{Place, PodId, PreBindStep, Progress, Snapshot},
    time::backoff,
};

/// As long as kube-scheduler waits for a volume.
const CLAIM_TIMEOUT: Duration = Duration::from_secs(600);
/// How often a pod that waits for its claims is checked, and a write with an unknown outcome is sent again.
const CLAIM_RECHECK: Duration = Duration::from_secs(2);
const CONTEST_RECHECK: Duration = Duration::from_millis(200);

#[derive(Default)]
pub struct Binder {
    pub unconfirmed_writes: UnconfirmedWrites,
    bindings: FxHashMap<PodId, Binding>,
    /// One pod of each group that waits for a volume or a device.
    awaiting_claims: BTreeSet<PodId>,
    /// The binds that the server has accepted and the watch has yet to show, with when it accepted them.
    unseen: BTreeSet<(Time, PodId)>,
}

#[derive(Default)]
pub struct Binding {
    node: Name,
    decided: Time,
    pub steps: Vec<PreBindStep>,
    /// The pod stays nominated if its bind fails, since victims left for its room or its gang depends on it.
    pub keeps_room: bool,
    /// The pods whose reserved room it may use.
    backfills: Vec<PodId>,
    /// Whether a write that allocates devices has been sent. Such a write may land after the binding ends.
    has_sent_allocation: bool,
    /// The pods that are bound together or not at all, in the order in which they were placed.
    group: Arc<[PodId]>,
    stage: Stage,
    /// The [revision](Output::revision) at which the pod was last known to fit.
    checked: u64,
    /// The writes for its pre-bind steps that are yet to be sent, and those that are not to be sent again.
    unsent_writes: Vec<Write>,
    sent_writes: Vec<Write>,
    /// How many of its binds have ended with no definite answer.
    unanswered: u32,
    /// Until when a write whose outcome is unknown could still land.
    in_doubt_until: Time,
    announced: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Stage {
    #[default]
    Waiting,
    Queued,
    Sent,
    Accepted(Time),
}

/// What has gone wrong with a bind.
#[derive(Clone, Debug, PartialEq)]
pub enum Setback {
    /// The cluster has changed since the decision. The pod is decided again at once.
    Outdated,
    /// The pod loses its node, is told this, and backs off.
    Failed(String),
    /// A write has failed, but it or an earlier one could still land. The pod keeps its node.
    Unconfirmed(String),
}

/// What a group still waits for.
#[derive(Clone, Copy, PartialEq, PartialOrd, Ord, Eq)]
enum Wait {
    Nothing,
    Claims,
    Contest,
}

impl Binder {
    /// Begins the binds of tasks that have just been assumed. A [`review`](Self::review) must follow.
    pub fn start(&mut self, job: &Job, plan: Plan, snapshot: &mut Snapshot, checked: u64, decided: Time) {
        let group: Arc<[PodId]> = plan.assignments.iter().map(|assignment| assignment.pod).collect();
        for Assignment { pod, node, steps, backfills, .. } in plan.assignments {
            let keeps_room =
                job.gang.is_some() || job.tasks.iter().any(|task| task.before == Place::Nominated(node));
            let (node, group) = (snapshot.node(node).node.name.clone(), group.clone());
            for step in &steps {
                snapshot.reserve(step, &node);
            }
            let binding = Binding {
                node,
                decided,
                steps,
                keeps_room: keeps_room && backfills.is_empty(),
                backfills,
                group,
                checked,
                ..Binding::default()
            };
            self.bindings.insert(pod, binding);
        }
    }

    /// Whether the pod is assumed on a node, and certainly not bound there.
    pub fn is_unsent(&self, id: PodId) -> bool {
        self.bindings.get(&id).is_some_and(Binding::is_unsent)
    }

    /// The pods that are bound along with this one, if they have been waiting for their volumes or devices for a while.
    pub fn held_up_by_claims(&self, id: PodId, now: Time) -> Vec<PodId> {
        let binding = self
            .bindings
            .get(&id)
            .filter(|it| self.awaiting_claims.contains(&id) && now >= it.decided + CLAIM_RECHECK);
        binding.map(|binding| self.awaiting_sending(&binding.group)).unwrap_or_default()
    }

    /// Whether any bind may have landed, or may yet, that the watch has not shown.
    pub fn has_unconfirmed(&self) -> bool {
        self.bindings.keys().any(|&id| !self.is_unsent(id))
    }

    /// When the server accepted the oldest bind that the watch has yet to show.
    pub fn oldest_unseen(&self) -> Option<Time> {
        self.unseen.first().map(|&(accepted, _)| accepted)
    }

    /// Checks the pod, and the others of its group whose binds are yet to be sent. Their binds are queued if
    /// all still fit, `may_take_room` and have their claims. Returns the pods that have to give up their nodes.
    pub fn review(
        &mut self,
        id: PodId,
        mut may_take_room: impl FnMut(PodId, Time, &Snapshot) -> bool,
        snapshot: &mut Snapshot,
        out: &mut Output,
        now: Time,
    ) -> Vec<(PodId, Setback)> {
        let Some(binding) = self.bindings.get(&id).filter(|binding| binding.awaits_sending()) else {
            return Vec::new();
        };
        let (decided, group) = (binding.decided, binding.group.clone());
        let members = self.awaiting_sending(&group);
        let mut wait = Wait::Nothing;
        for (index, &member) in members.iter().enumerate() {
            match self.check(member, &members[index + 1..], snapshot, out.revision) {
                Err(setback) => return self.fail(&members, member, setback, out, now),
                Ok(_) if !may_take_room(member, decided, snapshot) => wait = Wait::Contest,
                Ok(awaited) => wait = wait.max(awaited),
            }
        }
        let has_node =
            |&other: &PodId| snapshot.get_pod(other).is_some_and(|it| it.place.resident_on().is_some());
        if !group.iter().all(has_node) {
            return members.into_iter().map(|member| (member, Setback::Outdated)).collect();
        }
        if wait == Wait::Claims && now >= decided + CLAIM_TIMEOUT {
            members.iter().for_each(|&member| self.give_up_unready_devices(member, snapshot));
            let late = Setback::Failed(format!("its claims were not ready within {CLAIM_TIMEOUT:?}"));
            return members.into_iter().map(|member| (member, late.clone())).collect();
        }
        self.proceed(&members, wait, snapshot, out, now);
        Vec::new()
    }

    /// The pod's next attempt deallocates the claims whose drivers have not made them ready, so that it gets other devices.
    fn give_up_unready_devices(&self, id: PodId, snapshot: &mut Snapshot) {
        for step in self.bindings.get(&id).iter().flat_map(|binding| &binding.steps) {
            if let PreBindStep::Devices(reservation) = step
                && let Some(claim) = snapshot.devices.claims.get(&reservation.claim)
                && claim.awaited_condition() != Ok(None)
                && snapshot.devices.claims.consumers(claim).count() == 1
            {
                snapshot.devices.claims.set_deallocating(&reservation.claim);
            }
        }
    }

    fn awaiting_sending(&self, group: &[PodId]) -> Vec<PodId> {
        group
            .iter()
            .copied()
            .filter(|&id| self.bindings.get(&id).is_some_and(Binding::awaits_sending))
            .collect()
    }

    /// Checks one pod's node, and works out the next writes for its pre-bind steps. `later` are the pods of its
    /// group that were placed after it.
    fn check(
        &mut self,
        id: PodId,
        later: &[PodId],
        snapshot: &mut Snapshot,
        revision: u64,
    ) -> Result<Wait, Setback> {
        let Some(binding) = self.bindings.get_mut(&id) else { return Err(Setback::Outdated) };
        if binding.steps.is_empty() {
            let fits = binding.checked == revision
                || still_fits(id, later, Wait::Nothing, &binding.backfills, snapshot);
            return if fits { Ok(Wait::Nothing) } else { Err(Setback::Outdated) };
        }
        let mut wait = Wait::Nothing;
        binding.unsent_writes.clear();
        for step in &binding.steps {
            match step.progress(snapshot, &binding.node) {
                Progress::Ready => continue,
                Progress::Write(write) if !binding.sent_writes.contains(&write) => {
                    binding.unsent_writes.push(*write)
                }
                Progress::Write(_) | Progress::Wait => {}
                Progress::Broken(why) => return Err(Setback::Failed(why)),
            }
            wait = Wait::Claims;
        }
        match still_fits(id, later, wait, &binding.backfills, snapshot) {
            true => Ok(wait),
            false => Err(Setback::Failed(format!("node {} no longer suits the pod", binding.node))),
        }
    }

    /// Queues what the group can send now, and sets a timer if it has to wait.
    fn proceed(&mut self, members: &[PodId], wait: Wait, snapshot: &Snapshot, out: &mut Output, now: Time) {
        for &id in members {
            let Some(binding) = self.bindings.get_mut(&id) else { continue };
            binding.checked = out.revision;
            binding.stage = if wait == Wait::Nothing { Stage::Queued } else { Stage::Waiting };
            self.awaiting_claims.remove(&id);
            match wait {
                Wait::Nothing => out.calls.push_for(Call::Bind(id), &snapshot.pod(id).pod),
                Wait::Claims => out.calls.push_for(Call::PreBind(id), &snapshot.pod(id).pod),
                // Another scheduler may be allocating the same devices.
                Wait::Contest => binding.unsent_writes.clear(),
            }
        }
        match (members.first(), wait) {
            (Some(&first), Wait::Contest) => out.timers.set(Timer::Bind(first), now + CONTEST_RECHECK),
            (Some(&first), Wait::Claims) => {
                self.awaiting_claims.insert(first);
                out.timers.set(Timer::Bind(first), now + CLAIM_RECHECK);
            }
            _ => {}
        }
    }

    /// Fails the whole group along with the `culprit`, unless an earlier bind of the culprit may still land.
    fn fail(
        &mut self,
        members: &[PodId],
        culprit: PodId,
        setback: Setback,
        out: &mut Output,
        now: Time,
    ) -> Vec<(PodId, Setback)> {
        if let Some(binding) = self.bindings.get_mut(&culprit).filter(|binding| binding.unanswered > 0) {
            if binding.in_doubt_until <= now {
                return vec![(culprit, Setback::Failed("the API server gave no definite answer".into()))];
            }
            binding.stage = Stage::Waiting;
            out.timers.set(Timer::Bind(culprit), now + backoff(binding.unanswered));
            return Vec::new();
        }
        let of_others = match setback {
            Setback::Outdated => Setback::Outdated,
            _ => Setback::Failed("another member of its gang has lost its place".into()),
        };
        let others = members.iter().filter(|&&id| id != culprit).map(|&id| (id, of_others.clone()));
        std::iter::once((culprit, setback)).chain(others).collect()
    }

    /// Has every group that waits for a claim reviewed at once.
    pub fn claims_changed(&self, out: &mut Output, now: Time) {
        for &id in &self.awaiting_claims {
            out.timers.set(Timer::Bind(id), now);
        }
    }

    /// Whether the pod's bind is queued, and needs a [`review`](Self::review) before it may be sent.
    pub fn is_outdated(&self, id: PodId, revision: u64) -> bool {
        self.bindings
            .get(&id)
            .is_some_and(|binding| binding.stage == Stage::Queued && binding.checked != revision)
    }

    /// The write for a [`Call::Bind`] that is not outdated.
    pub fn take_bind(&mut self, id: PodId, snapshot: &Snapshot) -> Option<Write> {
        let binding = self.bindings.get_mut(&id).filter(|binding| binding.stage == Stage::Queued)?;
        binding.stage = Stage::Sent;
        Some(Write::Bind { pod: (&snapshot.pod(id).pod).into(), node: binding.node.clone() })
    }

    /// The write for a [`Call::PreBind`]. The call is queued again if more follow.
    pub fn take_pre_bind(&mut self, id: PodId, snapshot: &Snapshot, out: &mut Output) -> Option<Write> {
        let binding = self.bindings.get_mut(&id).filter(|binding| !binding.unsent_writes.is_empty())?;
        let write = binding.unsent_writes.remove(0);
        binding.sent_writes.push(write.clone());
        if let Write::DeviceClaim(ClaimWrite {
            edit: ClaimEdit::Reserve { allocation: Some(_), .. }, ..
        }) = write
        {
            binding.has_sent_allocation = true;
        }
        if !binding.unsent_writes.is_empty() {
            out.calls.push_for(Call::PreBind(id), &snapshot.pod(id).pod);
        }
        Some(write)
    }

    pub fn end_bind(&mut self, id: PodId, outcome: Outcome, out: &mut Output, now: Time) -> Option<Setback> {
        let binding = self.bindings.get_mut(&id).filter(|binding| binding.stage == Stage::Sent)?;
        let (error, may_land) = match outcome {
            Outcome::Done => {
                binding.stage = Stage::Accepted(now);
                self.unseen.insert((now, id));
                return None;
            }
            Outcome::Gone => ("the pod was not found".to_owned(), false),
            // Often our own earlier bind, so the room stays taken until the watch tells.
            Outcome::Conflict => ("the pod is already bound, or is being deleted".to_owned(), true),
            Outcome::Refused(error) | Outcome::Throttled(error) => (error, false),
            Outcome::Unknown(error) => (error, true),
        };
        let setback = binding.write_failed(error, may_land, now);
        if let Setback::Unconfirmed(_) = setback {
            (binding.stage, binding.group) = (Stage::Waiting, Arc::new([id]));
            binding.unanswered = binding.unanswered.saturating_add(1);
            out.timers.set(Timer::Bind(id), now + backoff(binding.unanswered));
        }
        Some(setback)
    }

    pub fn end_pre_bind(&mut self, id: PodId, write: &Write, outcome: Outcome, now: Time) -> Option<Setback> {
        let binding = self.bindings.get_mut(&id).filter(|binding| binding.is_unsent())?;
        let may_land = matches!(outcome, Outcome::Unknown(_));
        let error = outcome.into_error()?;
        binding.sent_writes.retain(|sent| sent != write);
        Some(binding.write_failed(error, may_land, now))
    }

    /// Reports a bind once, when either the server's reply or the watch first shows that it has succeeded.
    pub fn announce(
        &mut self,
        id: PodId,
        pod: &Pod,
        pending: &Pending,
        snapshot: &Snapshot,
        out: &mut Output,
    ) {
        let Some(binding) = self.bindings.get_mut(&id) else { return };
        let is_bound =
            matches!(binding.stage, Stage::Accepted(_)) || pod.node_name.as_ref() == Some(&binding.node);
        if is_bound && !std::mem::replace(&mut binding.announced, true) {
            let claims = binding.steps.iter().filter_map(|step| match step {
                PreBindStep::Devices(reservation) => snapshot.devices.claims.get(&reservation.claim),
                _ => None,
            });
            let allocated = claims
                .filter_map(|claim| snapshot.devices.claims.allocation(claim))
                .flat_map(|it| &it.devices);
            out.emit(EngineEvent::Bound {
                devices: allocated.map(|it| it.device.clone()).collect(),
                pod: pod.into(),
                node: binding.node.clone(),
                attempts: pending.attempts,
                queued: pending.queued.unwrap_or(binding.decided),
                decided: binding.decided,
                nominated: pending.nomination().map(|nomination| nomination.since),
            });
        }
    }

    /// Forgets a pod's binding, and releases the volumes and devices that it had reserved.
    pub fn remove(
        &mut self,
        id: PodId,
        snapshot: &mut Snapshot,
        out: &mut Output,
        now: Time,
    ) -> Option<Binding> {
        let binding = self.bindings.remove(&id)?;
        self.awaiting_claims.remove(&id);
        out.calls.remove(&Call::Bind(id));
        out.calls.remove(&Call::PreBind(id));
        out.timers.cancel(Timer::Bind(id));
        if let Stage::Accepted(accepted) = binding.stage {
            self.unseen.remove(&(accepted, id));
        } else if binding.stage == Stage::Waiting
            && let Some(&next) = self.awaiting_sending(&binding.group).first()
        {
            // The group's timer may have been this pod's.
            out.timers.set(Timer::Bind(next), now);
        }
        if binding.has_sent_allocation {
            self.unconfirmed_writes.keep(&binding.steps, snapshot, out, now);
        }
        for step in &binding.steps {
            snapshot.release(step, &binding.node);
        }
        Some(binding)
    }
}

impl Binding {
    fn is_unsent(&self) -> bool {
        self.awaits_sending() && self.unanswered == 0
    }

    fn awaits_sending(&self) -> bool {
        matches!(self.stage, Stage::Waiting | Stage::Queued)
    }

    fn write_failed(&mut self, error: String, may_land: bool, now: Time) -> Setback {
        if may_land {
            self.in_doubt_until = now + LATEST_LANDING;
        }
        if self.in_doubt_until > now { Setback::Unconfirmed(error) } else { Setback::Failed(error) }
    }
}

/// Filters an assumed pod's node as if the pod were not on it yet. The pods that were placed `later` may count
/// or not: they were absent when it was placed, and are checked themselves with this pod present.
fn still_fits(id: PodId, later: &[PodId], wait: Wait, backfills: &[PodId], snapshot: &mut Snapshot) -> bool {
    let snapshot = &mut snapshot.without_reservations(backfills.iter().copied());
    let Some(node) = snapshot.pod(id).place.node().filter(|&node| snapshot.existing_node(node).is_some())
    else {
        return false;
    };
    snapshot.set_place(id, Place::Nowhere);
    let state = snapshot.pod(id);
    let view = NodeView::new(snapshot, snapshot.node(node), Rank::of(&state.pod.shape));
    match wait {
        _ if state.eviction.is_some() => false,
        // A volume that is half made can confuse the other filters, so they wait until it is ready.
        Wait::Claims => filter::check_local(&state.pod.shape, &view).is_ok(),
        _ => PreparedFilters::new(&state.pod, snapshot)
            .is_ok_and(|filters| filters.check(&view).is_ok() || filters.check(&view.without(later)).is_ok()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::*;

    struct Fixture {
        binder: Binder,
        snapshot: Snapshot,
        out: Output,
        pods: [PodId; 2],
    }

    /// Two pods that are bound together, and fill their node.
    fn group() -> Fixture {
        let (mut binder, mut snapshot) = (Binder::default(), one_node(4));
        let pods = ["p", "q"].map(|name| add(&mut snapshot, pod(name, 2), Place::Assumed(NODE)));
        let job = Job::default();
        let plan = Plan { assignments: pods.map(|id| Assignment::new(id, NODE)).into() };
        binder.start(&job, plan, &mut snapshot, 0, at(0));
        Fixture { binder, snapshot, out: Output::default(), pods }
    }

    impl Fixture {
        fn review(&mut self, contested: Option<PodId>, second: i64) -> Vec<(PodId, Setback)> {
            let may_take_room = |id, _, _: &Snapshot| Some(id) != contested;
            self.binder.review(self.pods[0], may_take_room, &mut self.snapshot, &mut self.out, at(second))
        }

        fn fill_node(&mut self) {
            add(&mut self.snapshot, pod("other", 4), Place::Bound(NODE));
            self.out.revision += 1;
        }
    }

    #[test]
    fn no_member_is_bound_while_the_room_of_one_is_contested() {
        let mut it = group();
        assert_eq!(it.review(Some(it.pods[1]), 0), []);
        assert_eq!(it.binder.take_bind(it.pods[0], &it.snapshot), None);
        it.review(None, 1);
        assert!(it.pods.iter().all(|&id| it.binder.take_bind(id, &it.snapshot).is_some()));
    }

    #[test]
    fn queued_binds_are_given_up_together_when_the_room_has_gone() {
        let mut it = group();
        it.review(None, 0);
        it.fill_node();
        assert!(it.binder.is_outdated(it.pods[0], it.out.revision));
        assert_eq!(it.review(None, 1), it.pods.map(|id| (id, Setback::Outdated)));
    }

    #[test]
    fn a_bind_with_no_answer_keeps_its_room_for_as_long_as_it_could_land() {
        let mut it = group();
        it.review(None, 0);
        it.binder.take_bind(it.pods[0], &it.snapshot);
        let unknown = Outcome::Unknown("timed out".into());
        let setback = it.binder.end_bind(it.pods[0], unknown, &mut it.out, at(0));
        assert_eq!(setback, Some(Setback::Unconfirmed("timed out".into())));
        it.fill_node();
        assert_eq!((it.review(None, 69), it.binder.has_unconfirmed()), (vec![], true));
        assert!(matches!(it.review(None, 70)[..], [(_, Setback::Failed(_))]));
    }
}
