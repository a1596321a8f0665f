//! Who is evicted between queues, and that it ends.

use std::collections::{BTreeSet, HashMap};

use berth_check::Turns;
use berth_core::{
    Config, EngineEvent,
    config::{Backfill, ReclaimUpTo},
};
use berth_objects::raw;
use berth_sim::cluster::{Cluster, Entry};
use serde_json::{Value, json};

use crate::{
    build::*,
    queues::{gpu_node, job, limited, parent, queue},
    random::{Dice, Theme, seeds},
    scenario::Scenario,
};

fn up_to(reclaim: ReclaimUpTo) -> Config {
    Config { reclaim, ..Config::default() }
}

/// Pods `team/0`, `team/1` and so on, each of which has run longer than the one before.
fn running(team: &str, node: &str, sizes: &[u32]) -> Vec<Value> {
    let pod = |(number, &gpus): (usize, &u32)| {
        job(&format!("{team}/{number}"), gpus).on(node).started(-1000 * number as i64)
    };
    sizes.iter().enumerate().map(pod).collect()
}

fn two_teams(config: Config, of_a: &[u32]) -> Scenario {
    Scenario::with_config(
        config,
        [queue("a", "gpu=4"), queue("b", "gpu=4"), gpu_node("n", 8)]
            .into_iter()
            .chain(running("a", "n", of_a)),
    )
}

#[test]
fn a_job_within_its_quota_takes_the_cheapest_borrowed_room_whatever_the_priorities() {
    let mut scenario = two_teams(Config::default(), &[2, 2, 2, 2]);
    for number in 0..4 {
        scenario.edit(&format!("a/{number}"), |pod| pod.priority(1000));
    }
    scenario.add(job("b/1", 4)).expect("b/1=n a/0=gone a/1=gone a/2=n a/3=n");
    assert!(scenario.first_eviction().starts_with("queue b reclaims what queue a has borrowed"));
    scenario.add(job("b/2", 1).priority(0)).wait(700).expect("b/2=waits a/2=n a/3=n");
    scenario.expect_message("b/2", "queue b: the job is above the queue's quota of 4 nvidia.com/gpu");
    assert_eq!(scenario.0.snapshot().reserved_nodes(), 0);
}

#[test]
fn a_high_priority_takes_nothing_from_another_queue() {
    two_teams(Config::default(), &[4])
        .add(job("b/1", 4))
        .add(job("a/boss", 8).priority(9999))
        .expect("a/boss=waits a/0=n b/1=n");
    two_teams(up_to(ReclaimUpTo::Never), &[8])
        .add(job("b/1", 1).priority(9))
        .expect("b/1=waits")
        .expect_message("b/1", "reclaim is off");
}

#[test]
fn a_job_that_straddles_its_quota_is_reclaimed_and_does_not_come_back() {
    two_teams(Config::default(), &[6])
        .add(job("b/1", 4))
        .add(job("a/again", 6))
        .expect("a/0=gone b/1=n a/again=waits");
}

#[test]
fn the_freed_room_is_held_against_the_victims_replacement_and_across_a_restart() {
    two_teams(Config::default(), &[4, 2, 2])
        .edit("a/1", |pod| pod.grace(30))
        .edit("a/0", |pod| pod.priority(50))
        .add(job("b/1", 4))
        .expect("b/1=nominated:n a/1=leaving a/2=gone")
        .add(job("a/replacement", 2).priority(40))
        .restart()
        .wait(30)
        .expect("b/1=n a/0=n a/replacement=waits");
}

#[test]
fn a_job_reclaims_once_its_queue_has_room_for_it_or_another_starts_to_borrow() {
    let elsewhere = |name| gpu_node(name, 4).label("pool", "other");
    let team = [
        queue("a", "gpu=4"),
        queue("b", "gpu=4"),
        gpu_node("n", 4).label("pool", "main"),
        job("a/x", 4).on("n"),
    ];
    Scenario::new(team.iter().cloned().chain([elsewhere("m"), job("b/1", 4).selects("pool=main")]))
        .expect("b/1=waits")
        .expect_message("b/1", "queue b: the job is within the queue's quota of 4")
        .add(job("a/y", 4))
        .expect("a/y=m a/x=gone b/1=n");
    let others = [
        elsewhere("l"),
        elsewhere("m"),
        job("a/y", 4).on("l"),
        job("b/x", 1).on("m"),
        job("b/1", 4).selects("pool=main"),
    ];
    Scenario::new(team.into_iter().chain(others)).expect("b/1=waits").delete("b/x").expect("b/1=n a/x=gone");
}

#[test]
fn a_queue_above_its_share_gives_first_and_gives_its_lowest_priority() {
    let reclaim_from = |age: i64| {
        let queues = [queue("a", "gpu=1"), queue("b", "gpu=1"), queue("c", "gpu=6"), gpu_node("n", 8)];
        let of_a = [
            job("a/new", 5).priority(9).on("n").started(0),
            job("a/old", 1).priority(5).on("n").started(-age),
        ];
        Scenario::new(queues.into_iter().chain(of_a).chain([job("b/0", 2).on("n").started(0), job("c/1", 1)]))
    };
    // With its restart and its wait for room, b/0 would lose 2 × 3,900 GPU-seconds, and those count twice.
    reclaim_from(11_000).expect("c/1=n a/old=gone a/new=n b/0=n");
    reclaim_from(12_000).expect("c/1=n a/old=n a/new=n b/0=gone");
}

#[test]
fn a_gang_reclaims_whole_gangs_and_leaves_each_queue_its_quota() {
    let nodes = (0..8).map(|number| gpu_node(&format!("n{number}"), 2));
    let member = |team: &str, number: usize| {
        job(&format!("{team}/{number}"), 2).on(&format!("n{number}")).member(&format!("g{}", number / 2), 2)
    };
    let victims = (0..8)
        .map(|number| member(if number < 4 { "b" } else { "c" }, number).started(-(number as i64) * 1000));
    let takers = (0..4).map(|number| job(&format!("a/{number}"), 2).member("g", 4));
    Scenario::new(
        [queue("a", "gpu=8"), queue("b", "gpu=4"), queue("c", "gpu=4")]
            .into_iter()
            .chain(nodes)
            .chain(victims)
            .chain(takers),
    )
    .expect("b/0=gone b/1=gone b/2=n2 b/3=n3 c/4=gone c/5=gone c/6=n6 c/7=n7");
}

#[test]
fn nothing_is_reclaimed_for_a_gang_that_would_not_start() {
    let takers = (0..2).map(|number| job(&format!("b/{number}"), 2).member("g", 2).selects("pool=main"));
    let nodes = [gpu_node("n", 3).label("pool", "main"), gpu_node("m", 5)];
    Scenario::new(
        [queue("a", "gpu=1"), queue("b", "gpu=4"), job("a/x", 3).on("n")]
            .into_iter()
            .chain(nodes)
            .chain(takers),
    )
    .expect("a/x=n b/0=waits b/1=waits");
}

#[test]
fn reclaim_frees_a_parents_limit_as_it_frees_nodes() {
    let queues = [
        limited(parent("top", "gpu=4"), "gpu=4"),
        queue("a", "gpu=2").with("spec.parent", "top"),
        queue("b", "gpu=2").with("spec.parent", "top"),
    ];
    Scenario::new(
        queues
            .into_iter()
            .chain([gpu_node("n", 8)])
            .chain(running("a", "n", &[1, 1, 1, 1]))
            .chain([job("b/1", 2)]),
    )
    .expect("b/1=n a/0=gone a/1=gone a/2=n a/3=n");
}

#[test]
fn what_is_borrowed_within_a_parents_quota_is_safe_from_outsiders() {
    let queues = [
        parent("top", "gpu=4"),
        queue("a", "gpu=1").with("spec.parent", "top"),
        queue("b", "gpu=2"),
        queue("c", "gpu=2"),
    ];
    let pods = [running("a", "n", &[2, 2]), vec![job("b/old", 4).on("n").started(-90_000), job("c/1", 2)]];
    Scenario::new(queues.into_iter().chain([gpu_node("n", 8)]).chain(pods.concat()))
        .expect("c/1=n b/old=gone a/0=n a/1=n");
}

#[test]
fn quotas_shrink_with_the_cluster() {
    let objects = [queue("a", "gpu=8"), queue("b", "gpu=8"), gpu_node("n", 8)].into_iter().chain(running(
        "a",
        "n",
        &[4, 4],
    ));
    Scenario::new(objects).add(job("b/1", 4)).add(job("b/2", 1)).expect("b/1=n b/2=waits a/0=gone a/1=n");
}

#[test]
fn with_reclaim_by_share_a_team_gets_its_half() {
    let objects = || {
        [queue("a", "gpu=1"), queue("b", "gpu=1"), gpu_node("n", 8)].into_iter().chain(running(
            "a",
            "n",
            &[2, 2, 2, 2],
        ))
    };
    let jobs = || (1..4).map(|number| job(&format!("b/{number}"), 2));
    Scenario::with_config(up_to(ReclaimUpTo::Share), objects().chain(jobs()))
        .expect("b/1=n b/2=n b/3=waits a/2=n a/3=n");
    Scenario::new(objects().chain(jobs())).expect("b/1=waits a/0=n");
}

#[test]
fn pods_in_no_queue_go_by_priority_except_that_a_borrower_evicts_only_fillers() {
    let cluster = |own: Value, gpus| {
        Scenario::new([queue("a", "gpu=2"), gpu_node("n", 4), own.on("n"), job("a/1", gpus).priority(50)])
    };
    cluster(job("default/own", 4), 2)
        .expect("a/1=n own=gone")
        .add(job("default/urgent", 4).priority(99))
        .expect("urgent=n a/1=gone");
    cluster(job("default/own", 4), 3).expect("a/1=waits own=n");
    cluster(job("default/own", 4).priority(-1), 3).expect("a/1=n own=gone");
    cluster(job("default/own", 4).priority(60), 2).expect("a/1=waits own=n");
}

#[test]
fn another_schedulers_pod_is_reclaimed_unless_it_would_evict_back() {
    for (priority, outcome) in [(0, "b/1=n"), (1, "b/1=waits")] {
        two_teams(Config::default(), &[])
            .add(job("a/x", 8).foreign().priority(priority).on("n"))
            .add(job("b/1", 4))
            .expect(outcome);
    }
}

#[test]
fn queues_that_name_different_resources_do_not_take_turns() {
    let objects =
        [queue("a", "gpu=4"), queue("b", "cpu=200"), gpu_node("n", 4), job("b/1", 4).on("n"), job("a/1", 4)];
    Scenario::new(objects).add(job("b/2", 4)).expect("a/1=n b/1=gone b/2=waits");
}

#[test]
fn a_quota_by_model_is_reclaimed_on_that_model_alone() {
    let of_model = |name, model| gpu_node(name, 4).label("nvidia.com/gpu.product", model);
    let queues =
        [queue("a", "gpu=4"), queue("b", "").with("spec.models", json!([{"model": "H100", "quota": 4}]))];
    let objects = queues.into_iter().chain([
        of_model("fast", "H100"),
        of_model("slow", "T4"),
        job("a/1", 4).on("fast"),
    ]);
    let picky = |key, model: &str| job(key, 4).selects(&format!("nvidia.com/gpu.product={model}"));
    Scenario::unchecked(Config::default(), objects.chain([picky("b/1", "H100")]))
        .expect("b/1=fast a/1=gone")
        .add(job("b/2", 4))
        .add(picky("a/2", "H100"))
        .expect("b/2=slow a/2=waits")
        .add(job("a/3", 4))
        .expect("a/3=slow b/1=fast b/2=gone");
}

#[test]
fn a_borrower_leaves_alone_the_room_that_a_pod_in_no_queue_is_nominated_to() {
    let objects = [queue("a", "gpu=1"), queue("b", ""), gpu_node("n", 1), job("a/low", 1).grace(30).on("n")];
    Scenario::new(objects.into_iter().chain([job("default/own", 1).priority(5)]))
        .add(job("b/high", 1).priority(9))
        .wait(30)
        .expect("own=n a/low=gone b/high=waits");
}

#[test]
fn a_reclaim_stands_when_a_borrower_of_its_queue_is_nominated_to_what_is_left_over() {
    let objects = [queue("a", "gpu=0"), queue("b", "gpu=1"), gpu_node("n", 4), job("a/wide", 4).on("n")];
    Scenario::new(objects.into_iter().chain([job("b/1", 1).created(-20), job("b/2", 2).created(-10)]))
        .expect("a/wide=gone b/1=n b/2=n");
}

#[test]
fn a_surplus_member_is_not_spared_when_the_rest_of_its_gang_goes() {
    let low = (0..3).map(|number| job(&format!("a/low-{number}"), 2).member("low", 2).on("n"));
    let high = (0..2).map(|number| job(&format!("a/high-{number}"), 2).member("high", 2).priority(9));
    Scenario::new([queue("a", ""), gpu_node("n", 6)].into_iter().chain(low).chain(high))
        .expect("a/high-0=n a/high-1=n a/low-0=gone a/low-1=gone a/low-2=gone");
}

/// Every job comes at the start or a little later, none ends, and each evicted pod is replaced. Half of the clusters
/// have guests and consolidation.
#[test]
fn with_no_arrivals_and_no_endings_evictions_stop() {
    let mut evictions = 0;
    for seed in seeds(150) {
        let mut dice = Dice::themed(seed, Theme::Queues);
        let mut config = dice.config();
        if seed % 2 == 0 {
            (config.profiles[0].backfill, config.profiles[0].consolidate) = (Backfill::Any, true);
        }
        let mut cluster = Cluster::new(config, at(0));
        cluster.replace_victims();
        let objects =
            [dice.tree_of_queues(), Vec::from(["a", "b", "c"].map(|name| dice.gpu_node(name)))].concat();
        objects.into_iter().for_each(|object| cluster.store.apply(object));
        for number in 0..16 {
            let (name, size, template) =
                (format!("job-{number}"), dice.pick(&[1, 1, 1, 2, 3]), dice.team_pod("p"));
            for member in (0..size).map(|index| format!("{name}-{index}")) {
                let pod = template
                    .clone()
                    .of_job(&name)
                    .with("metadata.name", member.as_str())
                    .with("metadata.uid", member);
                cluster.store.apply(if size > 1 { pod.member(&name, size - number % 2) } else { pod });
            }
            if dice.one_in(2) {
                cluster.run_to_end();
                evictions += check_turns(&mut cluster, seed);
            }
        }
        cluster.run_to_end();
        evictions += check_turns(&mut cluster, seed);
    }
    assert!(evictions > 100 || seeds(150).count() < 150, "only {evictions} plans");
}

/// Returns how many plans the log has, and empties it.
fn check_turns(cluster: &mut Cluster, seed: u64) -> usize {
    let (mut turns, mut plans) = (Turns::default(), 0);
    let job_of = |pod: &str| pod.rsplit_once('-').unwrap().0.to_owned();
    let stand_in = |job: &str| pod(job, "").of_job(job);
    for (_, entry) in std::mem::take(&mut cluster.log) {
        assert!(!matches!(entry, Entry::EvictionLoop { .. }), "BERTH_SEED={seed}: {entry:?}");
        let Entry::Engine(EngineEvent::Preempting { nominees, victims }) = entry else { continue };
        plans += usize::from(!victims.is_empty());
        for victim in victims.iter().map(|victim| job_of(&victim.key.name)).collect::<BTreeSet<_>>() {
            assert_eq!(
                turns.observe(&stand_in(&job_of(&nominees[0].0.key.name)), &stand_in(&victim)),
                Ok(()),
                "BERTH_SEED={seed}"
            );
        }
    }
    plans
}

struct Borrowed {
    key: String,
    team: usize,
    node: usize,
    gpus: i64,
    priority: i64,
    seconds: i64,
}

/// Two teams fill three nodes, and a third wants a part of its quota. Every set of victims is tried.
#[test]
fn a_brute_force_agrees_on_who_is_reclaimed() {
    let mut reclaims = 0;
    for seed in seeds(300) {
        let mut dice = Dice::new(seed);
        let (quotas, wanted) = ([dice.below(6) as i64, dice.below(3) as i64], 1 + dice.below(4) as i64);
        let mut pods = Vec::new();
        for node in 0..3 {
            for gpus in dice.pick(&[&[4][..], &[2, 2], &[1, 3], &[1, 1, 2], &[1, 1, 1, 1]]).iter().copied() {
                let (team, priority, seconds) =
                    (dice.below(2), dice.pick(&[0, 0, 0, 7, 9]), dice.below(90_000) as i64);
                pods.push(Borrowed {
                    key: format!("t{team}/{}", pods.len()),
                    team,
                    node,
                    gpus,
                    priority,
                    seconds,
                });
            }
        }
        let queues = [0, 1].map(|team| queue(&format!("t{team}"), &format!("gpu={}", quotas[team])));
        let running = pods.iter().map(|it| {
            job(&it.key, it.gpus as u32)
                .on(&format!("n{}", it.node))
                .priority(it.priority as i32)
                .started(-it.seconds)
        });
        let others = (0..3)
            .map(|node| gpu_node(&format!("n{node}"), 4))
            .chain([queue("own", "gpu=4"), job("own/taker", wanted as u32)]);
        let scenario = Scenario::new(queues.into_iter().chain(running).chain(others));
        let left: BTreeSet<_> = scenario.0.store.scan("Pod").map(|pod| raw::key(&pod)).collect();
        let reclaimed: Vec<_> =
            pods.iter().map(|it| it.key.as_str()).filter(|key| !left.contains(*key)).collect();
        assert_eq!(reclaimed, cheapest(&pods, quotas, wanted), "BERTH_SEED={seed}");
        reclaims += usize::from(!reclaimed.is_empty());
    }
    assert!(reclaims > 200 || seeds(300).count() < 300, "only {reclaims} reclaims");
}

fn cheapest(pods: &[Borrowed], quotas: [i64; 2], wanted: i64) -> Vec<&str> {
    let used =
        |team, set: &[&Borrowed]| set.iter().filter(|it| it.team == team).map(|it| it.gpus).sum::<i64>();
    let all: Vec<_> = pods.iter().collect();
    // The shares, found by handing out half a GPU at a time to the team that has got less of the spare ones.
    let mut halves = [0, 1].map(|team| 2 * quotas[team].min(used(team, &all)));
    let guaranteed = halves;
    while halves[0] + halves[1] < 2 * (12 - wanted) {
        let open = (0..2).filter(|&team| halves[team] < 2 * used(team, &all));
        halves[open.min_by_key(|&team| halves[team] - guaranteed[team]).unwrap()] += 1;
    }
    let tier = |it: &Borrowed| {
        let lower: BTreeSet<_> = pods
            .iter()
            .filter(|other| other.team == it.team && other.priority < it.priority)
            .map(|it| it.priority)
            .collect();
        lower.len()
    };
    let weight = |team| if used(team, &all) > halves[team] / 2 { 1 } else { 2 };
    let sets = (1..1_u32 << pods.len()).map(|bits| {
        (0..pods.len()).filter(|bit| bits >> bit & 1 == 1).map(|bit| &pods[bit]).collect::<Vec<_>>()
    });
    let allowed = sets.filter(|set| {
        set.iter().all(|it| {
            it.node == set[0].node && used(it.team, &all) - used(it.team, set) + it.gpus > quotas[it.team]
        }) && set.iter().map(|it| it.gpus).sum::<i64>() >= wanted
    });
    let cost = |set: &Vec<&Borrowed>| {
        let mut by_tier = HashMap::<_, i64>::new();
        // A GPU counts as 64 cores. Restarting takes 300 s, and waiting for room an hour.
        set.iter().for_each(|it| {
            *by_tier.entry(tier(it)).or_default() +=
                weight(it.team) * ((64 * it.gpus + 1) * (it.seconds + 3900) + 60)
        });
        by_tier.into_iter().collect::<BTreeSet<_>>().into_iter().rev().collect::<Vec<_>>()
    };
    allowed.min_by_key(cost).into_iter().flatten().map(|it| it.key.as_str()).collect()
}
