//! Observes a simulated cluster, and has the checker verify each of the engine's decisions against what the
//! engine could know at the time.

mod fences;
mod limits;
mod observed_state;

use std::{any::Any, collections::HashMap, sync::Arc};

use berth_check::{Assignment, CheckResult, History, Invariant, Violation, World, gangs};
use berth_core::{
    Config, EngineEvent, Outcome, Write,
    model::Name,
    protocol::{Eviction, EvictionReason, PodRef},
    snapshot::Snapshot,
};
use berth_objects::raw;
use berth_sim::cluster::{Cluster, Observation, Observer, WatchEvent};
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use self::{
    fences::Fences,
    limits::Limits,
    observed_state::{Intentions, ObservedState, node_of},
};

/// More calls of the engine at one instant than any audited cluster needs.
const MAX_CALLS: usize = 20_000;
/// The longest that a pod may stay assumed because its room is contested.
const LONGEST_CONTEST: SignedDuration = SignedDuration::from_secs(61);

/// Where the engine is in its term as leader.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Phase {
    /// Its predecessor's last writes may still land.
    Holding,
    Leading,
    Stopping,
}

/// A cluster with an [`Auditor`]. The checker is too slow for thousands of pods.
pub trait Audited {
    fn audited(config: Config, now: Timestamp) -> Self;

    fn auditor(&mut self) -> &mut Auditor;

    /// The first invariant that was broken.
    fn violation(&mut self) -> Option<Violation> {
        self.auditor().violation.clone()
    }

    /// Tells both the engine and the auditor of a new phase.
    fn enter(&mut self, phase: Phase);

    /// Checks the pods that still wait. The cluster must be settled, with no back-off running.
    fn check_rest(&mut self);

    /// Has a new engine plan everything again, and checks that nothing changes.
    fn check_fixed_point(&mut self);
}

impl Audited for Cluster {
    fn audited(config: Config, now: Timestamp) -> Self {
        let auditor = Auditor::new(&config, now);
        let mut cluster = Self::new(config, now);
        cluster.observer = Some(Box::new(auditor));
        cluster
    }

    fn auditor(&mut self) -> &mut Auditor {
        (self.observer.as_deref_mut().unwrap() as &mut dyn Any).downcast_mut().unwrap()
    }

    fn enter(&mut self, phase: Phase) {
        self.auditor().phase = phase;
        self.drive(|engine, now| match phase {
            Phase::Holding => engine.hold(),
            Phase::Leading => engine.release(now),
            Phase::Stopping => engine.stop(),
        });
    }

    fn check_rest(&mut self) {
        let auditor = self.auditor();
        auditor.record(auditor.check_waits().and(auditor.check_fences()));
    }

    fn check_fixed_point(&mut self) {
        self.auditor().frozen = self.auditor().survives_restart();
        self.restart();
        self.settle();
        self.auditor().frozen = false;
    }
}

pub struct Auditor {
    pub phase: Phase,
    violation: Option<Violation>,
    /// Nothing may be decided, because nothing has changed.
    frozen: bool,
    state: ObservedState,
    history: History,
    fences: Fences,
    limits: Limits,
    /// By UID, when each pod was last assumed.
    assumed_at: HashMap<String, Timestamp>,
    /// When another scheduler last had a pod pending.
    last_foreign: Timestamp,
    /// When the engine last planned an eviction.
    last_plan: Timestamp,
    now: Timestamp,
    /// How often the engine has been called since the clock last moved.
    calls: usize,
}

impl Observer for Auditor {
    fn observe(&mut self, observation: Observation, snapshot: &Snapshot, now: Timestamp) {
        if std::mem::replace(&mut self.now, now) != now {
            self.calls = 0;
        }
        match observation {
            Observation::Delivered(event) => self.delivered(event),
            Observation::Relisting(kind) => self.state.forget_kind(kind),
            Observation::Landed(Write::Bind { pod, node }) => {
                self.state.binds_landed.insert(pod.uid.to_string(), node.to_string());
            }
            Observation::Landed(_) => {}
            Observation::Answered(write, outcome) => self.answered(write, outcome),
            Observation::Restarted => {
                self.phase = Phase::Leading;
                self.fences.restart(now);
                self.limits = Limits::default();
                self.state.binds_in_flight.clear();
                self.state.evictions.clear();
            }
            Observation::Polling => {
                self.calls += 1;
                assert!(self.calls < MAX_CALLS, "the engine never comes to rest: {:?}", self.violation);
                self.state.before = Intentions::of(snapshot);
            }
            Observation::Polled(events, writes) => {
                self.state.after = Intentions::of(snapshot);
                let result = self.check_output(snapshot, events, &writes);
                self.record(result);
            }
        }
    }
}

impl Auditor {
    fn new(config: &Config, now: Timestamp) -> Self {
        let (violation, frozen, fences, limits, assumed_at, last_foreign, last_plan, calls) =
            Default::default();
        let caps = config.profiles.iter().filter_map(|profile| profile.preemption.max_grace_period);
        let mut history = History::default();
        history.max_grace = caps.min().map(|cap| cap.as_secs() as i64);
        let state = ObservedState::new(config);
        Self {
            violation,
            frozen,
            state,
            history,
            fences,
            limits,
            assumed_at,
            last_foreign,
            last_plan,
            phase: Phase::Leading,
            now,
            calls,
        }
    }

    /// Whether a new engine would know all that this one does. Reservations, contests, pauses, the count
    /// of recent evictions and the runs of finished members are not stored in the cluster.
    fn survives_restart(&self) -> bool {
        let Intentions { assumed, reserved, .. } = &self.state.after;
        let is_limited = |pod: &Value| {
            self.state.profile(pod).map(|profile| &profile.preemption).is_some_and(|settings| {
                let is_rate_limited = settings.max_evictions_per_minute.is_some()
                    && self.now < self.last_plan + SignedDuration::from_mins(1);
                is_rate_limited || self.limits.may_hold_back(pod, settings, self.now)
            })
        };
        reserved.is_empty()
            && !self.state.has_finished_members()
            && (assumed.is_empty() || !self.may_be_contested())
            && !self.state.pods().any(|pod| raw::is_pending(pod) && is_limited(pod))
    }

    /// The engine may take a second to notice that a contest is over.
    fn may_be_contested(&self) -> bool {
        self.now.duration_since(self.last_foreign) < SignedDuration::from_secs(1)
    }

    fn delivered(&mut self, event: &WatchEvent) {
        self.state.delivered(event);
        let object = &event.object;
        if raw::kind(object) == "Node" {
            let is_up = fences::is_up(object, &self.state.config.instance());
            self.fences.seen(raw::name(object), is_up, self.now);
        } else if raw::kind(object) == "Pod" {
            let unchanged = if self.frozen { self.history.check_unchanged(object) } else { Ok(()) };
            let result = unchanged.and(self.history.observe(object));
            self.record(result);
        }
    }

    fn answered(&mut self, write: &Write, outcome: &Outcome) {
        match write {
            Write::Bind { pod, .. } => _ = self.state.binds_in_flight.remove(pod.uid.as_str()),
            Write::Fence { node, up, .. } => self.fences.answered(node, *up, outcome, self.now),
            Write::Evict(eviction) if *outcome != Outcome::Done => {
                self.state.evictions.remove(eviction.victim.uid.as_str());
            }
            _ => {}
        }
    }

    fn check_output(
        &mut self,
        snapshot: &Snapshot,
        events: &[EngineEvent],
        writes: &[&Write],
    ) -> CheckResult {
        if self.state.pods().any(|pod| self.state.profile(pod).is_none() && raw::is_pending(pod)) {
            self.last_foreign = self.now;
        }
        let Intentions { assumed, nominated, reserved } = &self.state.after;
        let claimed = assumed.iter().chain(nominated).chain(reserved);
        self.fences.claimed(claimed.map(|(_, node)| node.to_string()).collect(), self.now);
        self.check_phase(events, writes)?;
        for event in events {
            self.limits.observe(event, self.now);
            if let EngineEvent::Preempting { nominees, victims } = event {
                self.check_plan(snapshot, nominees, victims)?;
            }
        }
        self.check_start(snapshot)?;
        let (mut binds, mut evictions) = (Vec::new(), Vec::new());
        for write in writes {
            match write {
                Write::Bind { pod, node } => binds.push((pod.clone(), node.clone())),
                Write::Evict(eviction) => evictions.push(&**eviction),
                // A write that has waited was checked against an earlier cluster.
                Write::SelectNode { claim, node, .. } if self.has_just_assumed() => {
                    self.state.world(self.now).check_provisioning(&claim.namespace, &claim.name, node)?;
                }
                Write::DeviceClaim(write) => {
                    self.state
                        .claim_writes
                        .insert(write.claim.to_string(), (write.resource_version.clone(), self.now));
                }
                _ => {}
            }
        }
        self.check_binds(snapshot, &binds)?;
        self.check_evictions(snapshot, &evictions)
    }

    fn has_just_assumed(&self) -> bool {
        self.state.after.assumed.iter().any(|pod| !self.state.before.assumed.contains(pod))
    }

    fn check_phase(&self, events: &[EngineEvent], writes: &[&Write]) -> CheckResult {
        let is_forbidden = |write: &Write| match self.phase {
            Phase::Holding => !matches!(write, Write::Status { .. } | Write::Fence { .. }),
            Phase::Leading => false,
            Phase::Stopping => !matches!(write, Write::Bind { .. } | Write::Fence { up: false, .. }),
        };
        let has_decided = || {
            events.iter().any(|event| matches!(event, EngineEvent::Preempting { .. }))
                || self.has_just_assumed()
        };
        let detail = match writes.iter().find(|write| is_forbidden(write)) {
            Some(write) => format!("sends {write:?} while {:?}", self.phase),
            None if self.phase == Phase::Stopping && has_decided() => "decides while Stopping".into(),
            None => return Ok(()),
        };
        Err(Violation { invariant: Invariant::Handover, pod: "the engine".into(), detail })
    }

    fn check_plan(
        &mut self,
        snapshot: &Snapshot,
        nominees: &[(PodRef, Name)],
        victims: &[PodRef],
    ) -> CheckResult {
        for (pod, _) in nominees {
            self.fences.nominated(&pod.uid, self.now);
        }
        for victim in victims {
            self.state.victims.insert(victim.uid.to_string());
            self.last_plan = self.now;
        }
        self.check(snapshot, nominees, &Vec::from_iter(victims), World::check_plan)
    }

    /// Checks that the pods that this step has assumed are enough for their gang.
    fn check_start(&mut self, snapshot: &Snapshot) -> CheckResult {
        let mut assumed = self.state.after.assumed.clone();
        assumed.retain(|(pod, _)| node_of(&self.state.before.assumed, &pod.uid).is_none());
        self.assumed_at.extend(assumed.iter().map(|(pod, _)| (pod.uid.to_string(), self.now)));
        self.check(snapshot, &assumed, &[], |world, assignments, _| {
            world.check_start(&assignments.iter().map(|(pod, _)| *pod).collect::<Vec<_>>())
        })
    }

    /// Checks each bind with the earlier ones in place.
    fn check_binds(&mut self, snapshot: &Snapshot, binds: &[(PodRef, Name)]) -> CheckResult {
        for (index, (pod, node)) in binds.iter().enumerate() {
            let in_flight = self.state.binds_in_flight.insert(pod.uid.to_string(), node.to_string());
            let landed = self.state.binds_landed.get(pod.uid.as_str()).filter(|other| *other != node);
            if let Some(other) = in_flight.as_ref().or(landed) {
                return Err(violation(
                    Invariant::NothingTwice,
                    pod,
                    &format!("has a bind to {other} already"),
                ));
            }
            self.check(snapshot, &binds[index..], &[], |world, assignments, _| {
                let (pod, node) = assignments[0];
                world.check_bind(pod, node)?;
                let has_waited = self.assumed_at.get(raw::uid(pod)).is_some_and(|&since| since < self.now);
                if has_waited || self.fences.is_known(node, self.now) {
                    return Ok(());
                }
                world.check_uncontested(pod, node, |other| self.state.profile(other).is_none())
            })?;
        }
        Ok(())
    }

    /// The cluster may have changed since the plan, so the victims are checked again as they are evicted.
    fn check_evictions(&mut self, snapshot: &Snapshot, evictions: &[&Eviction]) -> CheckResult {
        let Some(Eviction { preemptor, reason, node, .. }) = evictions.first() else { return Ok(()) };
        let victims: Vec<_> = evictions.iter().map(|eviction| &eviction.victim).collect();
        for Eviction { victim, grace_period, .. } in evictions {
            self.state.victims.insert(victim.uid.to_string());
            if self.state.evictions.insert(victim.uid.to_string(), self.now + *grace_period).is_some() {
                return Err(violation(Invariant::NothingTwice, victim, "is evicted a second time"));
            }
        }
        if *reason == EvictionReason::PartialGang {
            let member = [(preemptor.clone(), node.clone())];
            return self.check(snapshot, &member, &victims, |world, assignments, victims| {
                world.check_partial_gang_eviction(assignments[0].0, victims)
            });
        }
        let world = self.state.world_before(snapshot, self.now, &[preemptor], &victims);
        let pod = find(&world, preemptor)?;
        let mut nominees = self.state.after.nominated.clone();
        nominees.retain(|(other, _)| find(&world, other).is_ok_and(|other| world.start_together(pod, other)));
        nominees.retain(|(other, _)| other.scheduler_name == preemptor.scheduler_name);
        if nominees.is_empty() {
            return Err(violation(Invariant::NeededVictim, preemptor, "evicts with no nomination"));
        }
        self.check(snapshot, &nominees, &victims, |world, assignments, victims| {
            world.check_victims(assignments, victims)?;
            (assignments.iter())
                .try_for_each(|&it| self.fences.check_evictions(&self.state.config, world, it, victims))
        })
    }

    fn check_waits(&self) -> CheckResult {
        let mut world = self.state.world(self.now);
        let assumed = |pod: &Value| node_of(&self.state.after.assumed, raw::uid(pod));
        // A pod may stay assumed only while it, or a member of its gang, waits for a volume or for contested room.
        let is_contested = |pod: &Value| {
            let is_recent = |since: &Timestamp| self.now.duration_since(*since) <= LONGEST_CONTEST;
            self.may_be_contested() && self.assumed_at.get(raw::uid(pod)).is_some_and(is_recent)
        };
        let is_excused =
            |pod: &&Value| assumed(pod).is_some() && (world.awaits_volume(pod) || is_contested(pod));
        let excused: Vec<_> = self.state.pods().filter(is_excused).collect();
        for pod in &mut world.pods {
            if let Some(node) = assumed(pod)
                && excused.iter().any(|other| gangs::together(other, pod))
            {
                raw::set(Arc::make_mut(pod), "spec.nodeName", node);
            }
        }
        for pod in world.pods.clone().iter().filter(|pod| raw::is_pending(pod)) {
            let Some(profile) = self.state.profile(pod) else { continue };
            let settings = &profile.preemption;
            // Whether a plan is within a rate limit depends on its size, which the checker does not work out.
            let may_preempt = settings.enabled
                && settings.max_evictions_per_minute.is_none()
                && !world.members(pod).any(|member| self.limits.may_hold_back(member, settings, self.now));
            world.policy = self.state.policy(profile);
            world.check_wait(pod, may_preempt)?;
        }
        Ok(())
    }

    /// At rest, a fence stays up only on a node that a pod claims, or did a moment ago.
    fn check_fences(&self) -> CheckResult {
        let world = self.state.world(self.now);
        let needless = world.nodes().find(|node| self.fences.is_needless(raw::name(node), self.now));
        needless.map_or(Ok(()), |node| Invariant::Fenced.broken(node, "is fenced for nobody"))
    }

    /// Runs a check on the world as it was before the decision about these pods and victims.
    fn check(
        &self,
        snapshot: &Snapshot,
        assignments: &[(PodRef, Name)],
        victims: &[&PodRef],
        check: impl Fn(&World, &[Assignment], &[&Value]) -> CheckResult,
    ) -> CheckResult {
        if assignments.is_empty() {
            return Ok(());
        }
        let decided: Vec<_> = assignments.iter().map(|(pod, _)| pod).collect();
        let world = self.state.world_before(snapshot, self.now, &decided, victims);
        let assignments: Result<Vec<_>, _> =
            assignments.iter().map(|(pod, node)| Ok((find(&world, pod)?, node.as_str()))).collect();
        let victims: Result<Vec<_>, _> = victims.iter().map(|victim| find(&world, victim)).collect();
        check(&world, &assignments?, &victims?)
    }

    /// Keeps only the first violation, since later ones may follow from it.
    fn record(&mut self, result: CheckResult) {
        if let (None, Err(violation)) = (&self.violation, result) {
            let detail = format!("{} (at {})", violation.detail, self.now);
            self.violation = Some(Violation { detail, ..violation });
        }
    }
}

fn find<'a>(world: &'a World, wanted: &PodRef) -> Result<&'a Value, Violation> {
    let found = world.pods().find(|pod| raw::uid(pod) == wanted.uid);
    found.ok_or_else(|| violation(Invariant::NothingTwice, wanted, "is part of a decision, but is gone"))
}

fn violation(invariant: Invariant, pod: &PodRef, detail: &str) -> Violation {
    Violation { invariant, pod: pod.key.to_string(), detail: detail.into() }
}
