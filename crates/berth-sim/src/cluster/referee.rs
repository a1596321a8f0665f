//! Puts each decision before the checker, in the world that the engine could know.

use std::collections::{HashMap, HashSet};

use berth_core::{
    Config, EngineEvent, Outcome, Write,
    model::Name,
    protocol::{Eviction, EvictionReason, PodRef},
    snapshot::{NodeId, Place, Snapshot},
};
use berth_objects::{decode::Decoder, raw};
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use super::{
    Entry,
    fences::{self, Fences},
    knowledge::{Knowledge, assumed_on, held_on, places},
    store::Event,
};
use crate::check::{History, Invariant, Seat, Verdict, Violation, World, gangs};

/// More decisions at one instant than any checked cluster needs.
const MAX_ROUNDS: usize = 2000;
/// The longest that a pod may stay assumed because its room is contested.
const LONGEST_CONTEST: SignedDuration = SignedDuration::from_secs(61);

#[derive(Default)]
pub struct Referee {
    pub violation: Option<Violation>,
    /// Nothing may be decided, because nothing has changed.
    pub frozen: bool,
    pub knowledge: Knowledge,
    history: History,
    fences: Fences,
    /// The UIDs of pods whose eviction is under way or has succeeded.
    evicted: HashSet<String>,
    /// By UID, when each pod was last assumed.
    assumed_at: HashMap<String, Timestamp>,
    /// When another scheduler last had a pod pending.
    last_foreign: Timestamp,
}

/// The moment just after a step.
#[derive(Clone, Copy)]
struct Moment<'a> {
    snapshot: &'a Snapshot,
    now: Timestamp,
}

impl Referee {
    pub fn new(config: &Config) -> Self {
        Self { knowledge: Knowledge::new(config), ..Self::default() }
    }

    pub fn restart(&mut self, now: Timestamp) {
        self.fences.restart(now);
        self.knowledge.sent.clear();
        self.evicted.clear();
    }

    /// Holds, contests, pauses and the count of evictions are not stored, so with those a restart is a change.
    pub fn freeze(&mut self, snapshot: &Snapshot, now: Timestamp) {
        let is_contested = !places(snapshot, assumed_on).is_empty() && self.may_be_contested(now);
        self.frozen = places(snapshot, held_on).is_empty()
            && !is_contested
            && !self.knowledge.all("Pod").any(is_braked);
    }

    /// The engine may take a moment to notice that a contest is over.
    fn may_be_contested(&self, now: Timestamp) -> bool {
        now.duration_since(self.last_foreign) < SignedDuration::from_secs(1)
    }

    pub fn told(&mut self, event: &Event, decoder: &Decoder, now: Timestamp) {
        self.knowledge.told(event, decoder);
        let object = &event.object;
        if raw::kind(object) == "Node" {
            self.fences.seen(
                raw::name(object),
                fences::is_up(object, &self.knowledge.config.instance()),
                now,
            );
        } else if raw::kind(object) == "Pod" {
            let unchanged = if self.frozen { self.history.check_unchanged(object) } else { Ok(()) };
            let verdict = unchanged.and(self.history.observe(object));
            self.record(verdict);
        }
    }

    pub fn answered(&mut self, write: &Write, outcome: &Outcome, now: Timestamp) {
        match write {
            Write::Bind { pod, .. } => _ = self.knowledge.sent.remove(pod.uid.as_str()),
            Write::Fence { node, up, .. } => self.fences.answered(node, *up, outcome, now),
            Write::Evict(eviction) if *outcome != Outcome::Done => {
                _ = self.evicted.remove(eviction.victim.uid.as_str())
            }
            _ => {}
        }
    }

    pub fn after_step<'a>(
        &mut self,
        snapshot: &Snapshot,
        now: Timestamp,
        entries: impl Iterator<Item = &'a Entry>,
        writes: impl Iterator<Item = &'a Write>,
    ) {
        let moment = Moment { snapshot, now };
        for entry in entries {
            let Entry::Engine(EngineEvent::Preempting { nominees, victims }) = entry else { continue };
            nominees.iter().for_each(|(pod, _)| self.fences.nominated(&pod.uid, now));
            self.record(self.judge(moment, nominees, &Vec::from_iter(victims), World::check_plan));
        }
        if self.knowledge.has_foreign_pending() {
            self.last_foreign = now;
        }
        let started = self.judge_start(moment);
        self.record(started);
        self.fences.claimed(
            places(snapshot, |place| place.nominated_to().or(assumed_on(place)).or(held_on(place))),
            now,
        );
        let (mut binds, mut evictions) = (Vec::new(), Vec::new());
        for write in writes {
            match write {
                Write::Bind { pod, node } => binds.push((pod.clone(), node.clone())),
                Write::Evict(eviction) => evictions.push(&**eviction),
                _ => {}
            }
        }
        let verdict = self.judge_binds(moment, &binds).and(self.judge_evictions(moment, &evictions));
        self.record(verdict);
    }

    /// The pods that this step has assumed are enough for their gang.
    fn judge_start(&mut self, moment: Moment) -> Verdict {
        let mut seats = seats(moment.snapshot, assumed_on);
        seats.retain(|(pod, _)| !self.knowledge.assumed.contains_key(pod.uid.as_str()));
        self.assumed_at.extend(seats.iter().map(|(pod, _)| (pod.uid.to_string(), moment.now)));
        self.judge(moment, &seats, &[], |world, seats, _| {
            world.check_start(&seats.iter().map(|(pod, _)| *pod).collect::<Vec<_>>())
        })
    }

    /// Each bind of a gang is judged with those before it in place.
    fn judge_binds(&mut self, moment: Moment, binds: &[(PodRef, Name)]) -> Verdict {
        for (index, (pod, node)) in binds.iter().enumerate() {
            let Knowledge { sent, landed, .. } = &mut self.knowledge;
            let earlier = sent.insert(pod.uid.to_string(), node.to_string());
            let earlier = earlier.or(landed.get(pod.uid.as_str()).filter(|other| *other != node).cloned());
            self.judge(moment, &binds[index..], &[], |world, seats, _| match (&earlier, seats[0]) {
                (Some(other), (pod, _)) => {
                    Invariant::NothingTwice.broken(pod, format!("has a bind to {other} already"))
                }
                (None, (pod, node)) => world.check_bind(pod, node).and_then(|()| {
                    let waited = self.assumed_at.get(raw::uid(pod)).is_some_and(|&since| since < moment.now);
                    let is_foreign = |other: &Value| self.knowledge.profile(other).is_none();
                    if waited || self.fences.is_known(node, moment.now) {
                        Ok(())
                    } else {
                        world.check_uncontested(pod, node, is_foreign)
                    }
                }),
            })?;
        }
        Ok(())
    }

    /// The cluster may have changed since the plan, so the victims are judged again as they go.
    fn judge_evictions(&mut self, moment: Moment, evictions: &[&Eviction]) -> Verdict {
        let Some(Eviction { preemptor, reason, node, .. }) = evictions.first() else { return Ok(()) };
        let victims: Vec<_> = evictions.iter().map(|eviction| &eviction.victim).collect();
        if !victims.iter().all(|victim| self.evicted.insert(victim.uid.to_string())) {
            return Err(violation(Invariant::NothingTwice, preemptor, "evicts a pod a second time"));
        }
        if *reason == EvictionReason::PartialGang {
            return self.judge(
                moment,
                &[(preemptor.clone(), node.clone())],
                &victims,
                |world, seats, victims| world.check_disbanding(seats[0].0, victims),
            );
        }
        let world = self.knowledge.world_before(moment.snapshot, moment.now, &[preemptor], &victims);
        let pod = find(&world, preemptor)?;
        let mut nominees = seats(moment.snapshot, Place::nominated_to);
        nominees.retain(|(other, _)| find(&world, other).is_ok_and(|other| world.start_together(pod, other)));
        nominees.retain(|(other, _)| other.scheduler_name == preemptor.scheduler_name);
        if nominees.is_empty() {
            return Err(violation(Invariant::NeededVictim, preemptor, "evicts with no nomination"));
        }
        self.judge(moment, &nominees, &victims, |world, seats, victims| {
            world.check_victims(seats, victims)?;
            (seats.iter()).try_for_each(|&seat| {
                self.fences.check_evictions(&self.knowledge.config, world, seat, victims)
            })
        })
    }

    /// Judges the pods that still wait and the fences that are still up, once nothing more happens.
    pub fn check_rest(&mut self, snapshot: &Snapshot, now: Timestamp) {
        let mut world = self.knowledge.world(snapshot, now);
        let assumed = places(snapshot, assumed_on);
        // Only a wait for a volume or for contested room, its own or its gang's, excuses a pod that is assumed.
        let is_contested = |pod: &Value| {
            let is_recent = |since: &Timestamp| now.duration_since(*since) <= LONGEST_CONTEST;
            self.may_be_contested(now) && self.assumed_at.get(raw::uid(pod)).is_some_and(is_recent)
        };
        let awaits = |pod: &&Value| {
            assumed.contains_key(raw::uid(pod)) && (world.awaits_volume(pod) || is_contested(pod))
        };
        let awaiting: Vec<_> = world.pods.iter().filter(awaits).cloned().collect();
        for pod in &mut world.pods {
            if let Some(node) =
                assumed.get(raw::uid(pod)).filter(|_| awaiting.iter().any(|it| gangs::together(it, pod)))
            {
                raw::set(pod, "spec.nodeName", node.as_str());
            }
        }
        let verdict = world.pods.iter().try_for_each(|pod| {
            let Some(settings) = self.knowledge.profile(pod).map(|it| &it.preemption) else { return Ok(()) };
            let is_unlimited = settings.max_evictions_per_minute.is_none();
            world.check_wait(pod, settings.enabled && is_unlimited && !is_braked(pod))
        });
        self.record(verdict);
        self.record(self.judge_fences(now));
    }

    /// At rest, a fence stays up only on a node that a pod claims, or did a moment ago.
    fn judge_fences(&self, now: Timestamp) -> Verdict {
        let instance = self.knowledge.config.instance();
        let left = self
            .knowledge
            .all("Node")
            .find(|node| fences::is_up(node, &instance) && !self.fences.may_stay(raw::name(node), now));
        left.map_or(Ok(()), |node| Invariant::Fenced.broken(node, "is fenced for nobody"))
    }

    pub fn check_progress(&mut self, rounds: usize) {
        if rounds > MAX_ROUNDS {
            let (pod, detail) = ("the engine".into(), "never comes to rest".into());
            self.record(Err(Violation { invariant: Invariant::FixedPoint, pod, detail }));
        }
    }

    /// Runs a check on the world as it was before the decision about these pods and these victims.
    fn judge(
        &self,
        Moment { snapshot, now }: Moment,
        seats: &[(PodRef, Name)],
        victims: &[&PodRef],
        check: impl Fn(&World, &[Seat], &[&Value]) -> Verdict,
    ) -> Verdict {
        if seats.is_empty() {
            return Ok(());
        }
        let decided: Vec<_> = seats.iter().map(|(pod, _)| pod).collect();
        let world = self.knowledge.world_before(snapshot, now, &decided, victims);
        let seats: Result<Vec<_>, _> =
            seats.iter().map(|(pod, node)| Ok((find(&world, pod)?, node.as_str()))).collect();
        let victims: Result<Vec<_>, _> = victims.iter().map(|victim| find(&world, victim)).collect();
        check(&world, &seats?, &victims?)
    }

    /// Only the first violation is kept.
    fn record(&mut self, verdict: Verdict) {
        self.violation = self.violation.take().or(verdict.err());
    }
}

fn seats(snapshot: &Snapshot, pick: fn(Place) -> Option<NodeId>) -> Vec<(PodRef, Name)> {
    let name = |node| snapshot.node(node).node.name.clone();
    snapshot.pods().filter_map(|(_, state)| Some(((&state.pod).into(), name(pick(state.place)?)))).collect()
}

fn find<'a>(world: &'a World, wanted: &PodRef) -> Result<&'a Value, Violation> {
    let found = world.pods.iter().find(|pod| raw::uid(pod) == wanted.uid);
    found.ok_or_else(|| violation(Invariant::NothingTwice, wanted, "is part of a decision, but is gone"))
}

fn violation(invariant: Invariant, pod: &PodRef, detail: &str) -> Violation {
    Violation { invariant, pod: pod.key.to_string(), detail: detail.into() }
}

/// Whether a delay, a pause or the rate limit holds the pod's preemption back. This is taken on the pod's
/// word, and scenarios check how long each lasts.
fn is_braked(pod: &Value) -> bool {
    let message = raw::text(&raw::condition(pod, "PodScheduled")["message"]);
    ["preemption: delayed", "preemption: paused", "evictions per minute"]
        .iter()
        .any(|it| message.contains(it))
}
