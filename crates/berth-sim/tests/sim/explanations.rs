//! On random clusters, an explanation agrees with what the engine does, and every suggestion holds when
//! it is made on the raw objects.

use std::{
    collections::{BTreeSet, HashSet},
    mem::discriminant,
};

use berth_core::{
    Config, EngineEvent,
    explain::{Explanation, Landing, Remedy, Term, Verdict, explain},
    model::{Key, LabelSelector},
    snapshot::Place,
};
use berth_objects::raw;
use berth_sim::cluster::{Cluster, Entry};
use serde_json::{Value, json};

use crate::{
    build::*,
    random::{Dice, seeds},
    relations::*,
    storage::classes,
};

const SEEDS: u64 = 300;
const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";

/// A node, and the victims.
type Fate = Option<(String, BTreeSet<String>)>;

#[test]
fn verdicts_agree_with_the_engine_and_suggestions_hold() {
    let (mut verdicts, mut remedies) = (HashSet::new(), HashSet::new());
    for seed in seeds(SEEDS) {
        let case = Case::new(seed);
        let explanation = case.explain();
        let context = format!("BERTH_SEED={seed}: {explanation:#?}");
        let expected = match &explanation.verdict {
            Verdict::Fits(landing) | Verdict::Preempts(landing) | Verdict::Waits(landing) => fate(landing),
            _ => None,
        };
        assert_eq!(case.run(), expected, "{context}");
        verdicts.insert(discriminant(&explanation.verdict));
        if let Some(ranking) = &explanation.ranking {
            let best: Vec<_> = ranking.best.iter().filter(|ranked| !ranked.passed_over).collect();
            assert_eq!(best[0].node, expected.unwrap().0, "{context}");
            assert!(best.iter().all(|ranked| ranked.total <= best[0].total), "{context}");
            let missed: usize = explanation.survey.groups.iter().map(|group| group.nodes.count).sum();
            assert_eq!(ranking.feasible + missed, explanation.nodes, "{context}");
        }
        for suggestion in &explanation.suggestions {
            let changes = &suggestion.changes;
            assert_eq!(case.changed(changes).run(), fate(&suggestion.landing), "{changes:?} {context}");
            for left_out in changes {
                let rest = changes.iter().filter(|change| *change != left_out);
                assert_eq!(case.changed(rest).run(), None, "{left_out:?} is needless. {context}");
            }
            remedies.extend(changes.iter().map(discriminant));
        }
    }
    assert!(
        seeds(SEEDS).count() < SEEDS as usize || (verdicts.len() >= 5 && remedies.len() >= 10),
        "{verdicts:?} {remedies:?}"
    );
}

fn fate(Landing { node, victims, .. }: &Landing) -> Fate {
    Some((node.to_string(), victims.iter().map(|victim| victim.pod.clone()).collect()))
}

#[derive(Clone)]
struct Case {
    config: Config,
    objects: Vec<Value>,
    /// The pod in question, and then the rest of its gang.
    subjects: Vec<Value>,
}

impl Case {
    fn new(seed: u64) -> Self {
        let mut dice = Dice::new(seed);
        let mut objects: Vec<_> =
            ["a", "b", "c", "d"][..2 + dice.below(3)].iter().map(|name| dice.node(name)).collect();
        objects.extend(classes());
        objects.extend((0..dice.below(12)).map(|_| dice.surrounding()));
        objects.push(budget("db", "app=db").with("spec.minAvailable", dice.below(3)));
        for index in 0..dice.below(16) {
            let name = format!("r{index}");
            objects.push(match dice.below(12) {
                0 => dice.pod(&name).foreign().nominated(dice.node_name()),
                1 => dice.resident(&name).leaving_at(20),
                _ => dice.resident(&name),
            });
        }
        // Suggestions speak of a pod's total, so the subject has it all in one container.
        let mut pod = dice.pod("p");
        for field in ["initContainers", "overhead", "resources", "schedulingGates"] {
            raw::unset(&mut pod, &format!("spec.{field}"));
        }
        let subjects = match dice.gang() {
            None => vec![pod],
            Some((gang, _, min)) => (0..min.max(2) - usize::from(dice.one_in(8)))
                .map(|index| renamed(pod.clone().member(gang, min), &format!("p{index}")))
                .collect(),
        };
        Self { config: dice.config(), objects, subjects }
    }

    fn key(&self) -> Key {
        Key::new(raw::namespace(&self.subjects[0]), raw::name(&self.subjects[0]))
    }

    fn cluster(&self) -> Cluster {
        let mut cluster = Cluster::new(self.config.clone(), at(0));
        self.objects.iter().chain(&self.subjects).for_each(|object| cluster.store.apply(object.clone()));
        cluster
    }

    fn explain(&self) -> Explanation {
        let (engine, now) = self.cluster().into_engine();
        explain(engine, &self.key(), now).unwrap()
    }

    /// What the engine's first attempt does. Every other pending pod is another scheduler's.
    fn run(&self) -> Fate {
        let mut cluster = self.cluster();
        while cluster.deliver() {}
        let is_refusal =
            |(_, entry): &(_, Entry)| matches!(entry, Entry::Engine(EngineEvent::Unschedulable { .. }));
        while !cluster.log.iter().any(is_refusal) && cluster.step() {}
        let victims = cluster.log.iter().find_map(|(_, entry)| match entry {
            Entry::Engine(EngineEvent::Preempting { victims, .. }) => {
                Some(victims.iter().map(|pod| pod.key.to_string()).collect())
            }
            _ => None,
        });
        let (engine, _) = cluster.into_engine();
        let snapshot = engine.snapshot();
        let name = |node| snapshot.node(node).node.name.to_string();
        match snapshot.pod(snapshot.pod_id(&self.key()).unwrap()).place {
            Place::Assumed(node) => Some((name(node), BTreeSet::new())),
            Place::Nominated(node) => Some((name(node), victims.unwrap())),
            _ => None,
        }
    }

    fn changed<'a>(&self, remedies: impl IntoIterator<Item = &'a Remedy>) -> Self {
        let mut case = self.clone();
        for remedy in remedies {
            match remedy {
                Remedy::Uncordon { node } => raw::unset(case.node(node), "spec.unschedulable"),
                Remedy::AddNodes { like, count } => (1..=*count).for_each(|nth| case.add_node(like, nth)),
                _ => case.subjects.iter_mut().for_each(|pod| *pod = edited(pod.take(), remedy)),
            }
        }
        case
    }

    fn node(&mut self, name: &str) -> &mut Value {
        self.objects
            .iter_mut()
            .find(|object| raw::kind(object) == "Node" && raw::name(object) == name)
            .unwrap()
    }

    fn add_node(&mut self, like: &str, nth: usize) {
        let name = format!("new node {nth}");
        let node =
            renamed(self.node(like).clone(), &name).label(HOST, &name).with("spec.unschedulable", false);
        let is_daemon = |pod: &&Value| raw::controller(pod).is_some() && raw::deletion_time(pod).is_none();
        let daemons = self.objects.iter().filter(|pod| raw::node_name(pod) == Some(like)).filter(is_daemon);
        let copy = |pod: &Value| renamed(pod.clone(), &format!("{} on {name}", raw::name(pod))).on(&name);
        self.objects.extend(daemons.map(copy).chain([node]).collect::<Vec<_>>());
    }
}

fn renamed(object: Value, name: &str) -> Value {
    object.with("metadata.name", name).with("metadata.uid", name)
}

fn edited(mut pod: Value, remedy: &Remedy) -> Value {
    let spec = &mut pod["spec"];
    let is_term = |own: &Value, term: &Term| {
        let selector: LabelSelector = serde_json::from_value(own["labelSelector"].clone()).unwrap();
        own["topologyKey"] == term.topology_key.as_str() && term.selector == Some(selector.0)
    };
    let drop =
        |list: &mut Value, goes: &dyn Fn(&Value) -> bool| list.as_array_mut().unwrap().retain(|it| !goes(it));
    match remedy {
        Remedy::LowerRequest { resource, to, .. } => {
            let unit = if resource == "cpu" { "m" } else { "" };
            spec["containers"][0]["resources"]["requests"][resource.as_str()] = format!("{to}{unit}").into();
        }
        Remedy::Tolerate(taint) => return pod.push("spec.tolerations", json!(taint)),
        // The random pods have one label to select by, and one requirement in each term.
        Remedy::DropNodeSelector(_) => raw::unset(spec, "nodeSelector"),
        Remedy::DropNodeAffinity(_) => raw::unset(spec, "affinity.nodeAffinity"),
        Remedy::DropHostPort { protocol, .. } => {
            drop(&mut spec["containers"], &|container| {
                container["ports"][0]["protocol"] == protocol.as_str()
            });
        }
        Remedy::DropPodAffinity(term) => {
            drop(&mut spec["affinity"]["podAffinity"][REQUIRED], &|own| is_term(own, term))
        }
        Remedy::DropPodAntiAffinity(term) => {
            drop(&mut spec["affinity"]["podAntiAffinity"][REQUIRED], &|own| is_term(own, term));
        }
        Remedy::RelaxSpread(term) => {
            let labels = pod["metadata"]["labels"].clone();
            for own in pod["spec"]["topologySpreadConstraints"].as_array_mut().unwrap() {
                let mut merged = own.clone();
                if let Some(rev) = labels["rev"].as_str().filter(|_| own["matchLabelKeys"].is_array()) {
                    merged["labelSelector"]["matchExpressions"] =
                        json!([{"key": "rev", "operator": "In", "values": [rev]}]);
                }
                if is_term(&merged, term) {
                    own["whenUnsatisfiable"] = "ScheduleAnyway".into();
                }
            }
        }
        Remedy::RaisePriority { to } => return pod.priority(*to),
        Remedy::AllowPreemption => raw::unset(spec, "preemptionPolicy"),
        Remedy::LowerGangMinimum { to } => {
            return pod.label("pod-group.scheduling.sigs.k8s.io/min-available", &to.to_string());
        }
        Remedy::Uncordon { .. } | Remedy::AddNodes { .. } => {}
    }
    pod
}
