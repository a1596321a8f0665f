//! Random clusters, with churn, a bad network and restarts, never break an invariant.

use std::{
    collections::{BTreeSet, HashMap},
    panic::catch_unwind,
};

use berth_core::{EngineEvent, Outcome, Write, WriteId, model::FENCE_TAINT};
use berth_objects::raw;
use berth_sim::cluster::{Cluster, Entry};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::{
    auditor::{Audited, Phase},
    build::*,
    random::{
        Dice, Theme, seeds,
        situations::{
            self,
            Situation::{self, *},
        },
    },
    storage::classes,
};

/// A live driver stops when its watches are stale, and the API server gives up on old requests.
const MAX_LAG: SignedDuration = SignedDuration::from_secs(20);
/// Longer than any back-off or bind in doubt, and far shorter than the retry of unschedulable pods.
const CALM: SignedDuration = SignedDuration::from_secs(95);

#[test]
fn invariants_hold_on_a_perfect_network() {
    for_each_seed(80, &[Eviction], Dice::new, play_on_a_perfect_network);
}

#[test]
fn invariants_hold_with_late_events_failed_writes_and_restarts() {
    for_each_seed(80, &[Eviction], Dice::new, play_on_a_bad_network);
}

#[test]
fn invariants_hold_for_pods_with_devices() {
    let goals = [BindWithDevices, PreemptionForDevices];
    for_each_seed(12, &goals, |seed| Dice::themed(seed, Theme::Devices), play_on_a_perfect_network);
}

#[test]
fn no_shared_or_partitioned_device_is_overdrawn() {
    let goals = [BindWithDevices, PreemptionForDevices];
    for_each_seed(12, &goals, |seed| Dice::themed(seed, Theme::Shares), play_on_a_bad_network);
}

#[test]
fn invariants_hold_for_gangs_in_racks() {
    let goals = [GangBoundInRack, GangPreemptsInRack];
    for_each_seed(12, &goals, |seed| Dice::themed(seed, Theme::Racks), play_on_a_perfect_network);
}

#[test]
fn invariants_hold_for_gangs_that_lose_members() {
    let dice = |seed| Dice::themed(seed, Theme::Runs);
    for_each_seed(16, &[Eviction, ShortGangGivenUp], dice, play_on_a_perfect_network);
    for_each_seed(8, &[Eviction], dice, play_on_a_bad_network);
}

#[test]
fn invariants_hold_in_random_trees_of_queues() {
    let dice = |seed| Dice::themed(seed, Theme::Queues);
    for_each_seed(30, &[Eviction, Reclaim, EvictionForLimit], dice, play_on_a_perfect_network);
    for_each_seed(20, &[Reclaim], dice, play_on_a_bad_network);
}

#[test]
fn invariants_hold_in_a_pool_with_two_profiles() {
    let goals = [SecondProfilePreempts, WaitBesideEmptyNode];
    for_each_seed(12, &goals, |seed| Dice::themed(seed, Theme::Pools), play_on_a_perfect_network);
}

#[test]
fn invariants_hold_for_larger_clusters_on_a_bad_network() {
    let goals = [PreemptionForDevices, GangPreemptsInRack, SecondProfilePreempts];
    for_each_seed(12, &goals, larger, play_on_a_bad_network);
}

#[test]
fn invariants_hold_across_changes_of_leader() {
    let dice = |seed| if seed % 2 == 0 { Dice::new(seed) } else { larger(seed) };
    let goals = [Eviction, WriteAfterHandover, StopWithWritesInFlight, FenceLiftedAtStop, BindAfterHold];
    for_each_seed(18, &goals, dice, |run| {
        for _ in 0..6 {
            for _ in 0..3 {
                run.churn();
            }
            run.change_leader();
            run.check_rest();
            run.cluster.run_for(SignedDuration::from_secs(run.dice.pick(&[0, 20, 70])));
        }
    });
}

fn larger(seed: u64) -> Dice {
    Dice::themed(seed, [Theme::Devices, Theme::Racks, Theme::Pools][seed as usize % 3])
}

fn play_on_a_bad_network(run: &mut Run) {
    for _ in 0..400 {
        run.make_a_move();
    }
    run.cluster.store.stall_volumes(false);
    run.cluster.pause_writes(false);
    run.catch_up();
    run.cluster.run_for(CALM);
    run.cluster.check_rest();
}

/// The cluster at the end of one seed's history on a perfect network.
pub fn churn(seed: u64) -> Cluster {
    let mut run = Run::new(seed, Dice::new(seed));
    play_on_a_perfect_network(&mut run);
    run.cluster
}

fn play_on_a_perfect_network(run: &mut Run) {
    for _ in 0..25 {
        run.churn();
        run.cluster.settle();
        run.check_rest();
        let pause = run.dice.pick(&[0, 0, 1, 20, 70]);
        run.cluster.run_for(SignedDuration::from_secs(pause));
        run.check_rest();
    }
}

/// Fails if a seed breaks an invariant, or if one of the `goals` is reached by no seed.
fn for_each_seed(count: u64, goals: &[Situation], dice: fn(u64) -> Dice, play: fn(&mut Run)) {
    let seeds = seeds(count);
    let (mut reached, mut failed) = (BTreeSet::new(), Vec::new());
    for seed in seeds.clone() {
        let outcome = catch_unwind(|| {
            let mut run = Run::new(seed, dice(seed));
            play(&mut run);
            run.cluster.check_fixed_point();
            run.note("end");
            &run.reached | &situations::in_log(&run.cluster, &run.pods)
        });
        match outcome {
            Ok(situations) => reached.extend(situations),
            Err(_) => failed.push(seed),
        }
    }
    assert!(failed.is_empty(), "these seeds fail: {failed:?}");
    let missed: Vec<_> = goals.iter().filter(|goal| !reached.contains(*goal)).collect();
    assert!(missed.is_empty() || seeds.count() < count as usize, "no seed reaches {missed:?}");
}

struct Run {
    seed: u64,
    dice: Dice,
    cluster: Cluster,
    /// Each pod as it was created, by UID.
    pods: HashMap<String, Value>,
    /// The situations that the log does not show.
    reached: BTreeSet<Situation>,
    /// Writes on their way to the API server. One without an ID was answered as unknown already.
    requests: Vec<(Option<WriteId>, Write)>,
    replies: Vec<(WriteId, Write, Outcome)>,
    caught_up: Timestamp,
    trace: Vec<String>,
    traced: usize,
}

impl Run {
    fn new(seed: u64, mut dice: Dice) -> Self {
        let cluster = Cluster::audited(dice.config(), at(0));
        let (pods, reached, requests, replies, trace) = Default::default();
        let mut run = Self {
            seed,
            dice,
            cluster,
            pods,
            reached,
            requests,
            replies,
            caught_up: at(0),
            trace,
            traced: 0,
        };
        if run.dice.is_large() {
            for object in run.dice.large_cluster() {
                if raw::kind(&object) == "Pod" {
                    run.pods.insert(raw::uid(&object).to_owned(), object.clone());
                }
                run.apply(object);
            }
            for _ in 0..10 {
                run.create(Dice::pod);
                run.cluster.settle();
            }
            return run;
        }
        if run.dice.has_queues() {
            run.dice.tree_of_queues().into_iter().for_each(|queue| run.apply(queue));
            let node = run.dice.node("d");
            run.apply(node);
        }
        for name in &["a", "b", "c"][..=run.dice.below(3)] {
            let node = run.dice.node(name);
            run.apply(node);
        }
        classes().into_iter().for_each(|class| run.apply(class));
        for _ in 0..run.dice.below(20) {
            run.change_surroundings();
        }
        if run.dice.one_in(2) {
            run.apply(budget("db", "app=db").with("spec.minAvailable", 1));
        }
        for _ in 0..run.dice.below(8) {
            run.create(Dice::resident);
        }
        run
    }

    /// Adds to the trace, and fails with it once an invariant is broken.
    fn note(&mut self, line: impl AsRef<str>) {
        let entries = self.cluster.log[self.traced..].iter().filter_map(|(time, entry)| match entry {
            Entry::Engine(event) => Some(format!("{time}   {event:?}")),
            _ => None,
        });
        self.trace.extend(entries);
        self.traced = self.cluster.log.len();
        if let Some(violation) = self.cluster.violation() {
            panic!("{}\nBERTH_SEED={}: {violation}", self.trace.join("\n"), self.seed);
        }
        self.trace.push(format!("{} {}", self.cluster.store.now(), line.as_ref()));
    }

    /// Even on a perfect network a pod backs off, if the volume that it got does not suit its node.
    fn check_rest(&mut self) {
        let now = self.cluster.store.now();
        let mut recent =
            self.cluster.log.iter().rev().take_while(|(time, _)| now.duration_since(*time) < MAX_LAG);
        if recent.any(|(_, entry)| matches!(entry, Entry::Engine(EngineEvent::Failed { .. }))) {
            self.cluster.run_for(CALM);
        }
        self.cluster.check_rest();
        if self.waits_beside_empty_node() {
            self.reached.insert(WaitBesideEmptyNode);
        }
    }

    fn waits_beside_empty_node(&self) -> bool {
        let pods = || self.cluster.store.list("Pod");
        let is_empty = |node: &Value| pods().all(|pod| raw::node_name(pod) != Some(raw::name(node)));
        self.cluster.store.list("Node").any(|node| raw::labels(node)["pool"] == "theirs" && is_empty(node))
            && pods().any(|pod| raw::is_pending(pod) && pod["spec"]["schedulerName"] == "berth")
    }

    fn apply(&mut self, object: Value) {
        self.note(format!("apply {object}"));
        self.cluster.store.apply(object);
    }

    /// Makes a pod, or some members of a gang. Names recur, as a StatefulSet's do.
    fn create(&mut self, make: fn(&mut Dice, &str) -> Value) {
        let (gang, is_uniform) = (self.dice.gang(), self.dice.one_in(2));
        let template = make(&mut self.dice, "p");
        for _ in 0..gang.map_or(1, |(_, _, min)| min - 1 + self.dice.below(3)) {
            let number = self.pods.len() + 1;
            let mut pod = if is_uniform { template.clone() } else { make(&mut self.dice, "p") };
            if let Some((name, priority, min)) = gang {
                pod = self.dice.adapt_member(pod, name).member(name, min).priority(priority);
                pod = self.dice.in_a_run(pod, name, number);
            }
            let name = format!("p{}", number % if self.dice.is_large() { 40 } else { 16 });
            let pod = pod.with("metadata.name", name).with("metadata.uid", format!("u{number}"));
            self.pods.insert(raw::uid(&pod).to_owned(), pod.clone());
            self.apply(pod);
        }
    }

    /// Someone other than the engine changes the cluster.
    fn churn(&mut self) {
        let name = self.dice.node_name();
        match self.dice.below(24) {
            0..=8 => self.create(Dice::pod),
            9 => self.create(Dice::resident),
            10 => self.create(|dice, name| {
                dice.pod(name).with("spec.schedulerName", "other").nominated(dice.node_name())
            }),
            11 | 12 => {
                let node = self.dice.node(name);
                self.apply(node);
            }
            13 if self.dice.one_in(2) => {
                self.note(format!("remove {name}"));
                self.cluster.store.remove("Node", name);
            }
            13 => {
                let field = self.dice.pick(&["spec.minAvailable", "spec.maxUnavailable"]);
                self.apply(budget("db", "app=db").with(field, 1));
            }
            14..=17 => self.change_surroundings(),
            _ => self.change_pod(),
        }
    }

    fn change_surroundings(&mut self) {
        let object = self.dice.surrounding();
        let (kind, key) = (raw::kind(&object), raw::key(&object));
        let exists = self.cluster.store.get(kind, &key).is_some();
        // Claims and volumes can hardly be edited, and finalizers keep those that are in use.
        if exists && kind.starts_with("PersistentVolume") {
            return;
        }
        // The checker takes every Queue's parent to exist.
        if exists && kind != "Namespace" && kind != "Queue" && self.dice.one_in(2) {
            self.note(format!("remove {kind} {key}"));
            self.cluster.store.remove(kind, &key);
        } else {
            self.apply(object);
        }
    }

    fn change_pod(&mut self) {
        let pods: Vec<_> = self.cluster.store.list("Pod").filter(|pod| !raw::is_finished(pod)).collect();
        if pods.is_empty() {
            return;
        }
        let pod = Value::clone(pods[self.dice.below(pods.len())]);
        let key = raw::key(&pod);
        match (self.dice.below(7), raw::node_name(&pod)) {
            (_, None) if raw::is_gated(&pod) => self.apply(pod.with("spec.schedulingGates", json!([]))),
            (0..=2, None) => self.apply(pod.tolerates("")),
            (0, Some(_)) => {
                let pod = self.dice.ended(pod);
                self.apply(pod);
            }
            (1, Some(_)) => {
                let pod = self.dice.resized(pod);
                self.apply(pod);
            }
            (3, Some(_)) => {
                let app = self.dice.pick(&["web", "db"]);
                self.apply(pod.label("app", app));
            }
            (2, Some(_)) => {
                self.note(format!("hang {key}"));
                self.cluster.store.hang(&key);
            }
            _ => {
                self.note(format!("terminate {key}"));
                self.cluster.store.terminate(&key);
            }
        }
    }

    /// One small step by the engine, the network, the API server or a user.
    fn make_a_move(&mut self) {
        match self.dice.below(107) {
            0..8 => self.churn(),
            8..34 => {
                if self.cluster.deliver() {
                    self.note("delivered an event");
                }
            }
            34..54 => _ = self.cluster.step(),
            54..68 => self.requests.extend(self.cluster.send().map(|(id, write)| (Some(id), write))),
            68..82 => self.serve(),
            82..94 => self.reply(),
            94..99 => self.pass_time(),
            99 | 100 => {
                let kind = self.dice.pick(&[
                    "Pod",
                    "Pod",
                    "Node",
                    "PersistentVolumeClaim",
                    "CSINode",
                    "VolumeAttachment",
                ]);
                self.note(format!("relist {kind}"));
                self.cluster.relist(kind);
            }
            101 => {
                let stalled = self.dice.one_in(2);
                self.note(format!("stall volumes: {stalled}"));
                self.cluster.store.stall_volumes(stalled);
            }
            102..106 => {
                let paused = self.dice.one_in(2);
                self.note(format!("pause writes: {paused}"));
                self.cluster.pause_writes(paused);
            }
            _ => {
                self.note("restart");
                self.requests.clear();
                self.replies.clear();
                self.cluster.restart();
            }
        }
    }

    /// The leader stops in the middle of its work, cleanly or not, and a new one starts with a hold.
    fn change_leader(&mut self) {
        for _ in 0..self.dice.below(30) {
            match self.dice.below(4) {
                0 => self.cluster.deliver_all(),
                1 => _ = self.cluster.step(),
                2 => self.requests.extend(self.cluster.send().map(|(id, write)| (Some(id), write))),
                _ => self.serve_at_once(),
            }
        }
        if self.dice.one_in(2) {
            self.stop();
        }
        self.note("a new leader holds");
        self.cluster.restart();
        self.cluster.enter(Phase::Holding);
        self.cluster.settle();
        for (_, write) in std::mem::take(&mut self.requests) {
            self.note(format!("the old leader's write lands: {write:?}"));
            let outcome = self.cluster.land(&write);
            if outcome == Outcome::Done && matches!(write, Write::Bind { .. } | Write::Evict(_)) {
                self.reached.insert(WriteAfterHandover);
            }
            self.cluster.settle();
        }
        for _ in 0..self.dice.below(3) {
            self.churn();
            self.cluster.run_for(SignedDuration::from_secs(self.dice.pick(&[0, 2, 10])));
        }
        self.note("release");
        let before = self.cluster.log.len();
        self.cluster.enter(Phase::Leading);
        self.cluster.settle();
        let mut entries = self.cluster.log[before..].iter();
        if entries.any(|(_, entry)| matches!(entry, Entry::Engine(EngineEvent::Bound { .. }))) {
            self.reached.insert(BindAfterHold);
        }
    }

    /// Stops the engine as SIGTERM does: its writes in flight end, and it leaves no fence behind.
    fn stop(&mut self) {
        self.note("stop");
        self.cluster.enter(Phase::Stopping);
        while !self.requests.is_empty() {
            self.reached.insert(StopWithWritesInFlight);
            self.serve_at_once();
        }
        self.cluster.settle();
        if self.has_fence() {
            self.reached.insert(FenceLiftedAtStop);
        }
        self.cluster.drive(|engine, now| engine.lift_fences(now));
        self.cluster.settle();
        assert!(!self.has_fence(), "BERTH_SEED={}: a fence outlives its leader", self.seed);
    }

    fn has_fence(&self) -> bool {
        let mut taints = self.cluster.store.list("Node").flat_map(|node| raw::items(&node["spec"]["taints"]));
        taints.any(|taint| taint["key"] == FENCE_TAINT)
    }

    fn serve_at_once(&mut self) {
        if let Some((Some(id), write)) = self.requests.pop() {
            let outcome = self.cluster.land(&write);
            self.note(format!("landed {outcome:?} {write:?}"));
            self.cluster.answer(id, &write, outcome);
        }
    }

    fn serve(&mut self) {
        if self.requests.is_empty() {
            return;
        }
        let (id, write) = self.requests.swap_remove(self.dice.below(self.requests.len()));
        let unknown = Outcome::Unknown("timed out".into());
        let (fate, outcome) = match self.dice.below(12) {
            0 => ("refused", Outcome::Refused("denied".into())),
            1 => ("lost", unknown),
            2 => {
                self.requests.push((None, write.clone()));
                ("delayed", unknown)
            }
            3 => {
                self.cluster.land(&write);
                ("landed", unknown)
            }
            _ => ("landed", self.cluster.land(&write)),
        };
        self.note(format!("{fate} {id:?} {outcome:?} {write:?}"));
        self.replies.extend(id.map(|id| (id, write, outcome)));
    }

    fn reply(&mut self) {
        if !self.replies.is_empty() {
            let (id, write, outcome) = self.replies.swap_remove(self.dice.below(self.replies.len()));
            self.note(format!("answer {id:?}"));
            self.cluster.answer(id, &write, outcome);
        }
    }

    fn pass_time(&mut self) {
        let later = self.cluster.store.now() + SignedDuration::from_secs(self.dice.pick(&[1, 2, 5, 15]));
        if later.duration_since(self.caught_up) > MAX_LAG {
            self.catch_up();
        }
        self.cluster.store.advance_to(later);
    }

    fn catch_up(&mut self) {
        while !(self.requests.is_empty() && self.replies.is_empty()) {
            self.serve();
            self.reply();
        }
        while self.cluster.deliver() {}
        self.note("caught up");
        self.caught_up = self.cluster.store.now();
    }
}
