//! The plan is the cheapest there is, by the costs in `docs/explanation/preemption.md`, worked out here afresh.

use std::collections::BTreeMap;

use berth_core::{Config, EngineEvent};
use berth_sim::cluster::{Cluster, Entry};
use serde_json::{Value, json};

use crate::{
    autopilot::extended,
    build::*,
    random::{Dice, seeds},
    relations::*,
};

const PRIORITY: i32 = 10;
const ZONES: [&str; 3] = ["x", "x", "y"];

#[derive(Clone, Debug, Default)]
struct Pod {
    node: usize,
    millicores: i64,
    gpus: i64,
    priority: i32,
    age: i64,
    grace: i64,
    daemon: bool,
    /// Within its extended duration.
    extended: bool,
    budgeted: bool,
    listens: bool,
    /// The preemptor's anti-affinity selects it.
    foe: bool,
    gang: Option<usize>,
}

#[derive(Debug, Default)]
struct Puzzle {
    nodes: usize,
    /// Of each node: millicores and GPUs.
    capacity: (i64, i64),
    pods: Vec<Pod>,
    preemptor: Pod,
    avoids: Option<&'static str>,
    minimums: [usize; 2],
    disruptions_allowed: usize,
    strict: bool,
    max_remote: usize,
}

/// Budget violations, DaemonSet pods, and millicore-seconds by priority, extended duration and whether the pods were
/// needed, highest first.
type Cost = (usize, usize, Vec<((i32, bool, bool), i64)>);

impl Pod {
    fn size(&self) -> i64 {
        self.millicores + 64_000 * self.gpus
    }

    fn object(&self, name: &str) -> Value {
        let object = pod(name, &format!("cpu={}m gpu={}", self.millicores, self.gpus))
            .priority(self.priority)
            .grace(self.grace)
            .labels(&format!("budgeted={} foe={}", self.budgeted, self.foe));
        let object = if self.daemon { object.daemon() } else { object };
        // The rules refuse pod-level resources, so the bound pod is charged just what it asks.
        let object =
            if self.extended { extended(object).with("spec.resources.limits.cpu", 8) } else { object };
        if self.listens { object.listens(json!({"hostPort": 80})) } else { object }
    }
}

impl Puzzle {
    fn random(dice: &mut Dice) -> Self {
        let mut puzzle = Self {
            nodes: 2 + dice.below(2),
            capacity: (8000, 4),
            avoids: dice.pick(&[None, None, Some(HOST), Some("zone")]),
            minimums: [2, 2 + dice.below(2)],
            disruptions_allowed: dice.below(3),
            strict: dice.one_in(3),
            max_remote: dice.pick(&[0, 1, 3]),
            preemptor: Pod {
                millicores: dice.pick(&[3000, 4000, 6000, 8000]),
                gpus: dice.pick(&[0, 0, 2, 4]),
                priority: PRIORITY,
                listens: dice.one_in(4),
                ..Pod::default()
            },
            ..Self::default()
        };
        while puzzle.pods.len() < 10 && !dice.one_in(40) {
            let gang = dice.pick(&[None, None, None, Some(0), Some(1)]);
            let pod = Pod {
                node: dice.below(puzzle.nodes),
                millicores: dice.pick(&[1000, 2000, 2000, 3000, 4000]),
                gpus: dice.pick(&[0, 0, 0, 1, 2]),
                priority: gang.map_or(dice.pick(&[0, 0, 0, 1, 1, 5, PRIORITY]), |gang| gang as i32),
                age: dice.pick(&[0, 60, 600, 3000, 7200, 200_000]),
                grace: dice.pick(&[0, 30, 30, 900]),
                daemon: gang.is_none() && dice.one_in(8),
                extended: gang.is_none() && dice.one_in(4),
                budgeted: dice.one_in(3),
                listens: dice.one_in(6),
                foe: dice.one_in(4),
                gang,
            };
            if puzzle.has_room(&pod, pod.node, &[]) {
                puzzle.pods.push(pod);
            }
        }
        puzzle
    }

    fn staying<'a>(&'a self, victims: &'a [usize]) -> impl Iterator<Item = &'a Pod> + Clone {
        self.pods.iter().enumerate().filter(|(index, _)| !victims.contains(index)).map(|(_, pod)| pod)
    }

    fn has_room(&self, pod: &Pod, node: usize, victims: &[usize]) -> bool {
        let all = self.staying(victims).filter(|other| other.node == node).chain([pod]);
        all.clone().map(|pod| pod.millicores).sum::<i64>() <= self.capacity.0
            && all.clone().map(|pod| pod.gpus).sum::<i64>() <= self.capacity.1
            && all.filter(|pod| pod.listens).count() <= 1
    }

    /// `None` if the plan is not allowed, or does not let the preemptor run.
    fn cost(&self, node: usize, victims: &[usize]) -> Option<Cost> {
        let is_near = |other: &Pod| match self.avoids {
            Some(HOST) => other.node == node,
            Some(_) => ZONES[other.node] == ZONES[node],
            None => false,
        };
        if !self.has_room(&self.preemptor, node, victims)
            || self.staying(victims).any(|it| it.foe && is_near(it))
        {
            return None;
        }
        let evicted: Vec<_> = victims.iter().map(|&index| &self.pods[index]).collect();
        let mut units: Vec<_> =
            evicted.iter().filter(|pod| pod.gang.is_none()).map(|&pod| vec![pod]).collect();
        for (gang, &minimum) in self.minimums.iter().enumerate() {
            let lost: Vec<_> = evicted.iter().copied().filter(|pod| pod.gang == Some(gang)).collect();
            match self.staying(victims).filter(|pod| pod.gang == Some(gang)).count() {
                _ if lost.is_empty() => {}
                0 => units.push(lost),
                left if left >= minimum => units.extend(lost.into_iter().map(|pod| vec![pod])),
                _ => return None,
            }
        }
        let violations =
            evicted.iter().filter(|pod| pod.budgeted).count().saturating_sub(self.disruptions_allowed);
        units.retain(|unit| unit.iter().all(|pod| pod.node != node));
        if evicted.iter().any(|pod| pod.priority >= PRIORITY)
            || units.len() > self.max_remote
            || (violations > 0 && (self.strict || units.iter().flatten().any(|pod| pod.budgeted)))
        {
            return None;
        }

        let mut tiers = BTreeMap::<_, i64>::new();
        for pod in &evicted {
            let can_move = !pod.daemon
                && (0..self.nodes).any(|other| other != pod.node && self.has_room(pod, other, &[]));
            let seconds = pod.age + 300 + if can_move { 0 } else { 3600 };
            let is_needed = pod.gang.is_none() || self.staying(victims).all(|other| other.gang != pod.gang);
            *tiers.entry((pod.priority, pod.extended, is_needed)).or_default() +=
                pod.size() * seconds + 60_000;
        }
        if let Some(mut top) = tiers.last_entry() {
            *top.get_mut() += self.preemptor.size() * evicted.iter().map(|pod| pod.grace).max()?;
        }
        Some((violations, evicted.iter().filter(|pod| pod.daemon).count(), tiers.into_iter().rev().collect()))
    }

    fn brute_force(&self) -> Option<Cost> {
        let subset =
            |bits: u32| (0..self.pods.len()).filter(|index| bits >> index & 1 == 1).collect::<Vec<_>>();
        let subsets = (0..1 << self.pods.len()).map(subset);
        subsets.filter_map(|victims| (0..self.nodes).filter_map(|node| self.cost(node, &victims)).min()).min()
    }

    /// The cost of what the engine does, if it finds the preemptor a node.
    fn engine(&self) -> Option<Cost> {
        let mut config = Config::default();
        config.profiles[0].preemption.strict_budgets = self.strict;
        config.profiles[0].preemption.max_remote_victims = self.max_remote;
        let mut cluster = Cluster::new(config, at(0));
        let allocatable = format!("cpu={}m gpu={} pods=300", self.capacity.0, self.capacity.1);
        for (index, zone) in ZONES[..self.nodes].iter().enumerate() {
            cluster.store.apply(node(&index.to_string(), &allocatable).label("zone", zone));
        }
        for (index, pod) in self.pods.iter().enumerate() {
            let object = pod.object(&index.to_string()).on(&pod.node.to_string()).started(-pod.age);
            let member =
                |object: Value, gang: &usize| object.member(&format!("g{gang}"), self.minimums[*gang]);
            cluster.store.apply(pod.gang.iter().fold(object, member));
        }
        cluster
            .store
            .apply(budget("b", "budgeted=true").with("spec.maxUnavailable", self.disruptions_allowed));
        let preemptor = self.preemptor.object("p");
        cluster.store.apply(self.avoids.iter().fold(preemptor, |pod, key| pod.avoids(term(key, "foe=true"))));
        cluster.settle();

        let (node, victims) = cluster.log.iter().find_map(|(_, entry)| match entry {
            Entry::Engine(EngineEvent::Preempting { nominees, victims }) => {
                Some((&nominees[0].1, victims.as_slice()))
            }
            Entry::Engine(EngineEvent::Bound { node, .. }) => Some((node, &[])),
            _ => None,
        })?;
        let victims: Vec<_> = victims.iter().map(|victim| victim.key.name.parse().unwrap()).collect();
        let cost = self.cost(node.parse().unwrap(), &victims);
        Some(
            cost.unwrap_or_else(|| {
                panic!("evicting {victims:?} for node {node} is not allowed in {self:#?}")
            }),
        )
    }
}

#[test]
fn the_plan_costs_what_brute_force_finds() {
    let (seeds, mut plans) = (seeds(300), 0);
    for seed in seeds.clone() {
        let puzzle = Puzzle::random(&mut Dice::new(seed));
        let cheapest = puzzle.brute_force();
        assert_eq!(puzzle.engine(), cheapest, "{puzzle:#?}\nBERTH_SEED={seed}");
        plans += usize::from(cheapest.is_some_and(|(_, _, tiers)| !tiers.is_empty()));
    }
    assert!(plans >= seeds.count() / 3, "only {plans} puzzles need a victim");
}

#[test]
fn among_250_small_victims_the_plan_is_no_worse_than_greedy() {
    let mut dice = Dice::new(0);
    let small = |_| Pod {
        millicores: dice.pick(&[125, 250, 375, 500]),
        priority: dice.pick(&[0, 1, 2]),
        age: dice.below(20_000) as i64,
        grace: 30,
        ..Pod::default()
    };
    let pods: Vec<_> = (0..250).map(small).collect();
    let total = pods.iter().map(|pod| pod.millicores).sum();
    let preemptor = Pod { millicores: 40_000, priority: PRIORITY, ..Pod::default() };
    let puzzle = Puzzle { nodes: 1, capacity: (total, 0), pods, preemptor, ..Puzzle::default() };

    // As kube-scheduler does: take everyone, then spare whom it can, the highest and oldest first.
    let mut victims: Vec<_> = (0..250).collect();
    victims.sort_by_key(|&index| (-puzzle.pods[index].priority, -puzzle.pods[index].age));
    for spared in victims.clone() {
        let rest: Vec<_> = victims.iter().copied().filter(|&index| index != spared).collect();
        if puzzle.has_room(&puzzle.preemptor, 0, &rest) {
            victims = rest;
        }
    }
    let (plan, greedy) = (puzzle.engine().unwrap(), puzzle.cost(0, &victims).unwrap());
    assert!(plan <= greedy, "{plan:?} against {greedy:?}");
}
