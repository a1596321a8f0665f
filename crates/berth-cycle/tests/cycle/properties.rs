//! Random pools and budgets, with slow providers, nodes that are down or vanish, and a process that keeps dying.
//! [`Cloud`] checks the bounds, the drains and the calls at every step.

use berth_cycle::{pool::Marks, record::Stage, rules::Mode};
use rand::{Rng, SeedableRng, rngs::SmallRng, seq::IndexedRandom};

use crate::cloud::{Cloud, rules};

#[test]
fn every_cycle_keeps_its_bounds_and_ends_with_a_new_pool_of_its_size() {
    let only = std::env::var("BERTH_SEED").ok().map(|seed| seed.parse().unwrap());
    for seed in only.map_or(0..400, |seed| seed..seed + 1) {
        println!("BERTH_SEED={seed}");
        let mut cloud = random_cloud(seed);
        let mut shrinks =
            cloud.dice.random_bool(0.4) && cloud.size > 1 && cloud.machine.rules.mode == Mode::Replace;
        let zones = |cloud: &Cloud| {
            let mut zones: Vec<_> = cloud.pool.nodes.values().map(|node| node.zone.clone()).collect();
            zones.sort();
            zones
        };
        let zones_before = zones(&cloud);
        let ended = cloud.run_with(|cloud| {
            let old = cloud.in_stage(|stage| *stage == Stage::Old);
            if shrinks && !old.is_empty() && !cloud.calls.is_empty() && cloud.dice.random_bool(0.05) {
                cloud.shrink(&old[0]);
                shrinks = false;
            }
        });
        assert_eq!(ended, Ok(()));
        assert_eq!([cloud.pool.nodes.len(), cloud.target, cloud.usable()], [cloud.size; 3]);
        assert_eq!(zones(&cloud), zones_before);
        for node in cloud.pool.nodes.values() {
            assert!(node.name.starts_with("new") || node.boot == "second", "{} was left out", node.name);
            assert_eq!(node.marks, Marks::None);
        }
    }
}

fn random_cloud(seed: u64) -> Cloud {
    let mut dice = SmallRng::seed_from_u64(seed);
    let budgets = [
        (Mode::Replace, "1", "0"),
        (Mode::Replace, "0", "1"),
        (Mode::Replace, "2", "1"),
        (Mode::Replace, "30%", "0"),
        (Mode::Replace, "100%", "50%"),
        (Mode::Reimage, "", "1"),
        (Mode::Reimage, "", "40%"),
    ];
    let &(mode, surge, unavailable) = budgets.choose(&mut dice).unwrap();
    let mut cloud = Cloud::new(seed, dice.random_range(1..8), rules(mode, surge, unavailable));
    cloud.mortality = *[0.0, 0.02, 0.1].choose(&mut dice).unwrap();
    for node in cloud.pool.nodes.values_mut() {
        (node.ready, node.zone) = (dice.random_bool(0.85), format!("zone-{}", dice.random_range(0..3)));
    }
    cloud
}
