//! The engine beside the scheduler that really decides, with none of its writes carried out.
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

/// Real victims that are remembered until their preemptor is bound.
const MAX_UNCLAIMED: usize = 10_000;

pub struct Shadow {
    engine: Engine,
    tracked_pods: FxHashMap<Key, Tracked>,
    /// The real scheduler's victims whose preemptor is not known yet, and when each was seen.
    unclaimed: VecDeque<(Time, Loss)>,
    findings: VecDeque<Finding>,
}

/// A pending pod.
#[derive(Default)]
struct Tracked {
    uid: Name,
    since: Time,
    /// The last reason for waiting that was reported.
    told: Option<Name>,
    /// Those of berth's first plan for it.
    victims: Vec<Loss>,
}

impl Shadow {
    pub fn new(config: Config) -> Self {
        let engine = Engine::new(Config { adopt_all: true, ..config });
        Self {
            engine,
            tracked_pods: FxHashMap::default(),
            unclaimed: VecDeque::new(),
            findings: VecDeque::new(),
        }
    }

    pub fn engine(&self) -> &Engine {
        &self.engine
    }

    /// Step until there is nothing to do after each change, since the next may be the real decision.
    pub fn handle_change(&mut self, mut change: Change, now: Time) {
        match &mut change {
            Change::Applied(Object::Pod(pod)) => self.observe(pod, now),
            Change::Deleted { kind: Kind::Pod, key } => _ = self.tracked_pods.remove(key),
            Change::Listed { kind: Kind::Pod, keys } => self.tracked_pods.retain(|key, _| keys.contains(key)),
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

    /// Notes what the real scheduler has done with a pod, before the engine sees it.
    fn observe(&mut self, pod: &mut Pod, now: Time) {
        let tracked = self.tracked_pods.remove(&pod.key).filter(|tracked| tracked.uid == pod.uid);
        let Some(node) = pod.node_name.clone() else {
            // The real scheduler's nomination is not berth's.
            pod.status = Status::default();
            let tracked =
                tracked.unwrap_or_else(|| Tracked { uid: pod.uid.clone(), since: now, ..Tracked::default() });
            self.tracked_pods.insert(pod.key.clone(), tracked);
            return;
        };
        if let Some(tracked) = tracked {
            self.compare(pod, node, tracked);
        } else if pod.preempted && self.state(&(&*pod).into()).is_some_and(|known| !known.pod.preempted) {
            let victim = Loss::of(pod, node, self.engine.snapshot(), now);
            let agreed = self
                .tracked_pods
                .values()
                .flat_map(|tracked| &tracked.victims)
                .any(|ours| ours.pod.uid == pod.uid);
            if self.unclaimed.len() == MAX_UNCLAIMED {
                self.unclaimed.pop_front();
            }
            self.unclaimed.push_back((now, victim.clone()));
            self.findings.push_back(Finding::Preempted { victim, agreed });
        }
    }

    /// For a pod that the real scheduler has just bound.
    fn compare(&mut self, pod: &Pod, node: Name, tracked: Tracked) {
        let (pod, mut real_victims) = (PodRef::from(pod), Vec::new());
        // A victim's condition does not name its preemptor.
        self.unclaimed.retain(|(time, victim)| {
            let made_way = victim.node == node
                && Rank::of_priority(pod.priority) > Rank::of_priority(victim.pod.priority)
                && *time >= tracked.since;
            real_victims.extend(made_way.then(|| victim.clone()));
            !made_way
        });
        let berth_node = self.node_of(&pod);
        self.findings.push_back(Finding::Bound {
            pod,
            node,
            berth_node,
            berth_victims: tracked.victims,
            real_victims,
        });
    }

    /// Answers the engine's writes, and turns its notes into findings.
    fn collect(&mut self, now: Time) {
        while let Some((id, write)) =
            self.engine.poll_write(|_| true, now).or_else(|| self.engine.poll_report(|_| true, now))
        {
            let outcome = self.pretend(write);
            self.engine.handle_outcome(id, outcome, now);
        }
        while let Some(note) = self.engine.poll_event() {
            match note {
                EngineEvent::Bound { pod, node, .. } => {
                    self.findings.push_back(Finding::WouldBind { pod, node })
                }
                EngineEvent::Preempting { nominees, victims } => self.record_plan(nominees, &victims, now),
                _ => {}
            }
        }
    }

    fn pretend(&mut self, write: Write) -> Outcome {
        match write {
            // A nomination that is never stored keeps its victims chosen, and evicts none of them.
            Write::Status { pod, status, .. } => {
                let why =
                    status.condition.filter(|_| status.nominated_node_name.is_none()).map(|it| it.message);
                if let Some((tracked, why)) = self.tracked_pods.get_mut(&pod.key).zip(why)
                    && tracked.told.replace(why.clone()).as_ref() != Some(&why)
                {
                    self.findings.push_back(Finding::WouldWait { pod, why });
                }
                Outcome::Gone
            }
            Write::Evict(_) => Outcome::Refused("a shadow evicts nobody".into()),
            _ => Outcome::Done,
        }
    }

    /// A gang's plan is put down to its first member.
    fn record_plan(&mut self, nominees: Vec<(PodRef, Name)>, victims: &[PodRef], now: Time) {
        let loss = |victim| {
            Some(Loss::of(&self.state(victim)?.pod, self.node_of(victim)?, self.engine.snapshot(), now))
        };
        let victims: Vec<_> = victims.iter().filter_map(loss).collect();
        if let Some((pod, node)) = nominees.into_iter().next().filter(|_| !victims.is_empty())
            && let Some(tracked) =
                self.tracked_pods.get_mut(&pod.key).filter(|tracked| tracked.victims.is_empty())
        {
            tracked.victims = victims.clone();
            self.findings.push_back(Finding::WouldPreempt { pod, node, victims });
        }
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
