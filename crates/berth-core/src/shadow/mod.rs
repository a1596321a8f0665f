//! Runs the engine beside the cluster's real scheduler, and carries out none of its writes.
//!
//! A decision stands in the snapshot until the watch shows what became of the pod, so that the pods of
//! a burst do not all count on the same room or the same victims.

mod finding;

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

pub use self::finding::{Finding, Loss};
use crate::{
    Change, Config, Engine, EngineEvent, Outcome, Time, Write,
    model::{Key, Kind, Name, Object, Pod, Status},
    policy::Rank,
    protocol::PodRef,
    snapshot::PodState,
};

/// How many of the real scheduler's victims are remembered until their preemptor is bound.
const MAX_VICTIMS: usize = 10_000;

pub struct Shadow {
    engine: Engine,
    pending: FxHashMap<Key, Tracked>,
    /// The real scheduler's victims whose preemptor is not known yet, and when each was seen.
    victims: VecDeque<(Time, Loss)>,
    findings: VecDeque<Finding>,
}

/// A pending pod.
#[derive(Default)]
struct Tracked {
    uid: Name,
    since: Time,
    /// The last reason for waiting that was reported.
    reported: Option<Name>,
    /// The node of berth's first decision for the pod, and the victims of that.
    node: Option<Name>,
    victims: Vec<Loss>,
}

impl Tracked {
    /// Whether one of the real scheduler's victims may be this pod's. A victim's condition does not name its preemptor.
    fn has_had_way_made(&self, pod: &PodRef, node: &Name, (time, victim): &(Time, Loss)) -> bool {
        victim.node == *node
            && Rank::of_priority(pod.priority).is_above(Rank::of_priority(victim.pod.priority))
            && *time >= self.since
    }
}

impl Shadow {
    pub fn new(config: Config) -> Self {
        let engine = Engine::new(Config { adopt_all: true, ..config });
        Self { engine, pending: FxHashMap::default(), victims: VecDeque::new(), findings: VecDeque::new() }
    }

    pub fn engine(&self) -> &Engine {
        &self.engine
    }

    /// After each change, call [`step`](Self::step) until it returns false: the next change may be the real bind.
    pub fn handle_change(&mut self, mut change: Change, now: Time) {
        match &mut change {
            Change::Applied(Object::Pod(pod)) => self.observe(pod, now),
            Change::Deleted { kind: Kind::Pod, key } => _ = self.pending.remove(key),
            Change::Listed { kind: Kind::Pod, keys } => self.pending.retain(|key, _| keys.contains(key)),
            _ => {}
        }
        self.engine.handle_change(change, now);
        self.collect(now);
    }

    pub fn step(&mut self, now: Time) -> bool {
        let stepped = self.engine.step(now);
        self.collect(now);
        stepped
    }

    pub fn poll_finding(&mut self) -> Option<Finding> {
        self.findings.pop_front()
    }

    /// Records what the real scheduler has done with a pod, before the engine sees it.
    fn observe(&mut self, pod: &mut Pod, now: Time) {
        let tracked = self.pending.remove(&pod.key).filter(|tracked| tracked.uid == pod.uid);
        let Some(node) = pod.node_name.clone() else {
            // The real scheduler's nomination is not berth's.
            pod.status = Status::default();
            let tracked =
                tracked.unwrap_or_else(|| Tracked { uid: pod.uid.clone(), since: now, ..Tracked::default() });
            self.pending.insert(pod.key.clone(), tracked);
            return;
        };
        if let Some(tracked) = tracked {
            self.compare(pod, node, tracked);
        } else if pod.preempted && self.state(&(&*pod).into()).is_some_and(|known| !known.pod.preempted) {
            let victim = Loss::of(pod, node, self.engine.snapshot(), now);
            let mut our_victims = self.pending.values().flat_map(|tracked| &tracked.victims);
            let agreed = our_victims.any(|ours| ours.pod.uid == pod.uid);
            if self.victims.len() == MAX_VICTIMS {
                self.victims.pop_front();
            }
            self.victims.push_back((now, victim.clone()));
            self.findings.push_back(Finding::Preempted { victim, agreed });
        }
    }

    /// Compares the real scheduler's bind of a pod with berth's decision.
    fn compare(&mut self, pod: &Pod, node: Name, tracked: Tracked) {
        let pod = PodRef::from(pod);
        let made_way = |victim: &(Time, Loss)| tracked.has_had_way_made(&pod, &node, victim);
        let real_victims =
            self.victims.iter().filter(|it| made_way(it)).map(|(_, victim)| victim.clone()).collect();
        self.victims.retain(|it| !made_way(it));
        let Tracked { node: berth_node, victims: berth_victims, .. } = tracked;
        self.findings.push_back(Finding::Bound { pod, node, berth_node, berth_victims, real_victims });
    }

    /// Answers the engine's writes, and turns its events into findings.
    fn collect(&mut self, now: Time) {
        while let Some((id, write)) =
            self.engine.poll_write(|_| true, now).or_else(|| self.engine.poll_report(|_| true, now))
        {
            let outcome = self.pretend(write);
            self.engine.handle_outcome(id, outcome, now);
        }
        while let Some(event) = self.engine.poll_event() {
            match event {
                EngineEvent::Bound { pod, node, .. } if self.record_first_node(&pod, &node) => {
                    self.findings.push_back(Finding::WouldBind { pod, node })
                }
                EngineEvent::Preempting { nominees, victims } => self.record_plan(nominees, &victims, now),
                _ => {}
            }
        }
    }

    fn pretend(&mut self, write: Write) -> Outcome {
        match write {
            // The engine evicts only once a nomination is stored, so `Gone` leaves the victims chosen but running.
            Write::Status { pod, status, .. } => {
                if status.nominated_node_name.is_none()
                    && let Some(why) = status.condition.map(|condition| condition.message)
                    && let Some(tracked) = self.pending.get_mut(&pod.key)
                    && tracked.reported.replace(why.clone()).as_ref() != Some(&why)
                {
                    self.findings.push_back(Finding::WouldWait { pod, why });
                }
                Outcome::Gone
            }
            Write::Evict(_) => Outcome::Refused("a shadow evicts nobody".into()),
            _ => Outcome::Done,
        }
    }

    /// A gang's plan is reported under its first member.
    fn record_plan(&mut self, nominees: Vec<(PodRef, Name)>, victims: &[PodRef], now: Time) {
        let loss = |victim| {
            Some(Loss::of(&self.state(victim)?.pod, self.node_of(victim)?, self.engine.snapshot(), now))
        };
        let victims: Vec<_> = victims.iter().filter_map(loss).collect();
        let first: Vec<_> =
            nominees.into_iter().filter(|(pod, node)| self.record_first_node(pod, node)).collect();
        if !victims.is_empty()
            && let Some((pod, node)) = first.into_iter().next()
            && let Some(tracked) = self.pending.get_mut(&pod.key)
        {
            tracked.victims = victims.clone();
            self.findings.push_back(Finding::WouldPreempt { pod, node, victims });
        }
    }

    /// False if berth has had a node for the pod before, or if the real scheduler has evicted for it on this one.
    fn record_first_node(&mut self, pod: &PodRef, node: &Name) -> bool {
        let Some(tracked) = self.pending.get_mut(&pod.key) else { return false };
        let is_first =
            tracked.node.is_none() && !self.victims.iter().any(|it| tracked.has_had_way_made(pod, node, it));
        if is_first {
            tracked.node = Some(node.clone());
        }
        is_first
    }

    fn state(&self, pod: &PodRef) -> Option<&PodState> {
        let snapshot = self.engine.snapshot();
        Some(snapshot.pod(snapshot.pod_id(&pod.key)?)).filter(|state| state.pod.uid == pod.uid)
    }

    fn node_of(&self, pod: &PodRef) -> Option<Name> {
        let place = self.state(pod)?.place;
        let node = place.resident_on().or(place.nominated_to())?;
        Some(self.engine.snapshot().node(node).node.name.clone())
    }
}
