//! A gang starts whenever it can, with the cheapest victims. A brute force over every placement says what that is.

use berth_core::{Config, EngineEvent};
use berth_sim::cluster::{Cluster, Entry};
use serde_json::{Value, json};

use crate::{
    build::*,
    random::{Dice, seeds},
};

const CORES: i64 = 8;

#[derive(Debug)]
struct Resident {
    node: usize,
    cores: i64,
    priority: i32,
    age: i64,
    /// The residents that have this are one gang, which needs them all.
    is_member: bool,
}

#[derive(Debug)]
struct Puzzle {
    /// The rack of each node.
    racks: Vec<usize>,
    residents: Vec<Resident>,
    /// The cores and the role of each member of the waiting gang.
    members: Vec<(i64, usize)>,
    min: usize,
    role_minimums: [usize; 2],
    /// Whether the gang, and each of its roles, must be within one rack.
    gang_in_rack: bool,
    role_in_rack: [bool; 2],
}

/// Core-seconds for the priorities 1 and 0.
type Cost = [i64; 2];

impl Puzzle {
    fn random(dice: &mut Dice) -> Self {
        let racks: Vec<_> = (0..3 + dice.below(2)).map(|_| dice.below(2)).collect();
        let members: Vec<_> =
            (0..2 + dice.below(3)).map(|_| (dice.pick(&[2, 3, 4, 5, 8]), dice.below(2))).collect();
        let min = members.len() - usize::from(members.len() > 2 && dice.one_in(3));
        let role_minimums =
            [0, 1].map(|role| usize::from(members.iter().any(|it| it.1 == role) && dice.one_in(2)));
        let (gang_in_rack, role_in_rack) = (dice.one_in(3), [dice.one_in(3), dice.one_in(3)]);
        let mut puzzle =
            Self { racks, residents: Vec::new(), members, min, role_minimums, gang_in_rack, role_in_rack };
        for _ in 0..dice.below(10) {
            let (node, cores, is_member) =
                (dice.below(puzzle.racks.len()), dice.pick(&[1, 2, 3, 4, 6]), dice.one_in(4));
            let priority = if is_member { 0 } else { dice.pick(&[0, 0, 0, 1, 10]) };
            if puzzle.free(&[])[node] >= cores {
                puzzle.residents.push(Resident {
                    node,
                    cores,
                    priority,
                    age: dice.pick(&[0, 600, 7200]),
                    is_member,
                });
            }
        }
        puzzle
    }

    fn free(&self, victims: &[usize]) -> Vec<i64> {
        let mut free = vec![CORES; self.racks.len()];
        let staying = self.residents.iter().enumerate().filter(|(index, _)| !victims.contains(index));
        staying.for_each(|(_, resident)| free[resident.node] -= resident.cores);
        free
    }

    /// `nodes` has the node of each member, if it gets one.
    fn allows(&self, nodes: &[Option<usize>], mut free: Vec<i64>) -> bool {
        let placed = || {
            self.members.iter().zip(nodes).filter_map(|(&(cores, role), node)| Some((cores, role, (*node)?)))
        };
        placed().for_each(|(cores, _, node)| free[node] -= cores);
        let racks = |role: Option<usize>| {
            placed()
                .filter(|it| role.is_none_or(|role| it.1 == role))
                .map(|it| self.racks[it.2])
                .collect::<Vec<_>>()
        };
        let is_one_rack = |role| racks(role).windows(2).all(|pair| pair[0] == pair[1]);
        free.iter().all(|&cores| cores >= 0)
            && placed().count() >= self.min
            && (!self.gang_in_rack || is_one_rack(None))
            && (0..2).all(|role| {
                racks(Some(role)).len() >= self.role_minimums[role]
                    && (!self.role_in_rack[role] || is_one_rack(Some(role)))
            })
    }

    fn fits(&self, victims: &[usize]) -> bool {
        let (choices, free) = (self.racks.len() + 1, self.free(victims));
        (0..choices.pow(self.members.len() as u32)).any(|code| {
            let digits = (0..self.members.len() as u32)
                .map(|place| (code / choices.pow(place) % choices).checked_sub(1));
            self.allows(&digits.collect::<Vec<_>>(), free.clone())
        })
    }

    /// `None` if these victims may not be evicted.
    fn cost(&self, victims: &[usize]) -> Option<Cost> {
        let (mut cost, free) = ([0; 2], self.free(&[]));
        for Resident { node, cores, priority, age, .. } in victims.iter().map(|&index| &self.residents[index])
        {
            let can_move = (0..free.len()).any(|other| other != *node && free[other] >= *cores);
            *cost.get_mut(usize::try_from(1 - priority).ok()?)? +=
                cores * (age + 300 + if can_move { 0 } else { 3600 }) + 60;
        }
        let lost = victims.iter().filter(|&&index| self.residents[index].is_member).count();
        [0, self.resident_members()].contains(&lost).then_some(cost)
    }

    fn resident_members(&self) -> usize {
        self.residents.iter().filter(|it| it.is_member).count()
    }

    fn brute_force(&self) -> Option<Cost> {
        let subset =
            |bits: u32| (0..self.residents.len()).filter(|index| bits >> index & 1 == 1).collect::<Vec<_>>();
        let mut priced: Vec<_> =
            (0..1 << self.residents.len()).map(subset).filter_map(|it| Some((self.cost(&it)?, it))).collect();
        priced.sort();
        priced.into_iter().find(|(_, victims)| self.fits(victims)).map(|(cost, _)| cost)
    }

    fn objects(&self) -> Vec<Value> {
        let nodes = self
            .racks
            .iter()
            .enumerate()
            .map(|(index, rack)| node(&index.to_string(), "cpu=8").label("rack", &rack.to_string()));
        let residents = self.residents.iter().enumerate().map(|(index, it)| {
            let pod = pod(&index.to_string(), &format!("cpu={}", it.cores))
                .priority(it.priority)
                .grace(0)
                .started(-it.age);
            if it.is_member { pod.member("h", self.resident_members()) } else { pod }.on(&it.node.to_string())
        });
        let members = self.members.iter().enumerate().map(|(index, &(cores, role))| {
            let member = pod(&format!("g{index}"), &format!("cpu={cores}")).priority(10);
            let levels =
                [(self.gang_in_rack, "berth.dev/"), (self.role_in_rack[role], "kueue.x-k8s.io/podset-")];
            let levels = levels
                .into_iter()
                .filter(|it| it.0)
                .map(|(_, prefix)| format!("{prefix}required-topology=rack"));
            levels
                .fold(member, |member, level| member.notes(&level))
                .notes(&format!("scheduling.k8s.io/group-name=g volcano.sh/task-spec={role}"))
        });
        let spec = json!({"minMember": self.min, "minTaskMember": {"0": self.role_minimums[0], "1": self.role_minimums[1]}});
        let group =
            object("PodGroup", "g", json!({"apiVersion": "scheduling.volcano.sh/v1beta1", "spec": spec}));
        nodes.chain(residents).chain(members).chain([group]).collect()
    }

    /// The cost of the engine's first decision, if that starts the gang.
    fn engine(&self) -> Option<Cost> {
        let mut cluster = Cluster::new(Config::default(), at(0));
        self.objects().into_iter().for_each(|object| cluster.store.apply(object));
        cluster.settle();
        let victims: Vec<usize> = cluster.log.iter().find_map(|(_, entry)| match entry {
            Entry::Engine(EngineEvent::Preempting { victims, .. }) => {
                Some(victims.iter().map(|it| it.key.name.parse().unwrap()).collect())
            }
            Entry::Engine(EngineEvent::Bound { .. }) => Some(Vec::new()),
            _ => None,
        })?;
        cluster.run_to_end();
        let node_of = |index| {
            cluster.pod(&format!("default/g{index}")).unwrap()["spec"]["nodeName"]
                .as_str()
                .map(|it| it.parse().unwrap())
        };
        let gone: Vec<_> = (0..self.residents.len())
            .filter(|index| cluster.pod(&format!("default/{index}")).is_none())
            .collect();
        assert!(
            self.allows(&Vec::from_iter((0..self.members.len()).map(node_of)), self.free(&gone)),
            "{self:?}"
        );
        Some(self.cost(&victims).unwrap())
    }
}

#[test]
fn a_gang_starts_whenever_brute_force_can_start_it_and_at_the_same_cost() {
    let (seeds, mut plans) = (seeds(600), 0);
    for seed in seeds.clone() {
        let puzzle = Puzzle::random(&mut Dice::new(seed));
        let cheapest = puzzle.brute_force();
        assert_eq!(puzzle.engine(), cheapest, "{puzzle:?}\nBERTH_SEED={seed}");
        plans += usize::from(cheapest.is_some_and(|cost| cost != [0, 0]));
    }
    assert!(plans >= seeds.count() / 6, "only {plans} puzzles need a victim");
}
